//! What the axes of an array count.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::VolumeError;

/// The name of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Axis {
    /// Time.
    T,
    /// Channels.
    C,
    /// Depth.
    Z,
    /// Height.
    Y,
    /// Width.
    X,
}

impl Axis {
    pub(crate) const ALL: [Self; 5] = [Self::T, Self::C, Self::Z, Self::Y, Self::X];

    /// Returns whether this axis is z, y or x.
    pub fn is_spatial(self) -> bool {
        !matches!(self, Self::T | Self::C)
    }

    /// Reads one letter for each axis, such as `tzyx`.
    ///
    /// # Errors
    /// If a letter is none of `tczyx` or comes twice, or none names an axis in space.
    pub fn parse_all(letters: &str) -> Result<Vec<Self>, VolumeError> {
        let is_separator = |letter: &char| *letter == ',' || letter.is_whitespace();
        let names = letters.chars().filter(|letter| !is_separator(letter));
        let axes = Option::<Vec<_>>::from_iter(names.map(|name| Self::named(&name.to_string())));
        axes.filter(|axes| Self::are_valid(axes)).ok_or_else(|| {
            VolumeError::Argument(format!(
                "{letters:?} are no axes: give each of t, c, z, y and x at most once, \
                and at least one of the last three"
            ))
        })
    }

    /// Returns whether no axis comes twice, and one is in space.
    pub(crate) fn are_valid(axes: &[Self]) -> bool {
        let are_distinct = (0..axes.len()).all(|index| !axes[..index].contains(&axes[index]));
        are_distinct && axes.iter().any(|axis| axis.is_spatial())
    }

    /// Creates the axis that a file means by `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match &*name.trim().to_lowercase() {
            "t" | "time" => Some(Self::T),
            "c" | "channel" | "channels" => Some(Self::C),
            "z" => Some(Self::Z),
            "y" => Some(Self::Y),
            "x" => Some(Self::X),
            _ => None,
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["t", "c", "z", "y", "x"][*self as usize])
    }
}

/// Returns the names of `axes` as one word.
pub(crate) fn letters(axes: &[Axis]) -> String {
    axes.iter().map(Axis::to_string).collect()
}

/// How far the names of an array's axes can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    /// The file, its format or the user has named them.
    Stated,
    /// The axes without a name are at most three, and so are taken to be in space.
    Usual,
    /// Nothing says which axes are in space.
    Guessed,
}

/// Names all axes of an array, of which its file has `stated` some. It has one to five axes.
pub(crate) fn complete(stated: &[Option<Axis>]) -> (Vec<Axis>, Naming) {
    let known = Vec::from_iter(stated.iter().copied().flatten());
    if known.len() == stated.len() && Axis::are_valid(&known) {
        return (known, Naming::Stated);
    }
    let is_frame_axis = |name: &Option<Axis>| name.is_some_and(|axis| !axis.is_spatial());
    let other_count = stated.iter().filter(|name| !is_frame_axis(name)).count();
    if (1..=3).contains(&other_count) {
        let mut usual = Axis::ALL[5 - other_count..].iter().copied();
        let mut axes = Vec::new();
        for name in stated {
            let axis = if is_frame_axis(name) { *name } else { usual.next() };
            axes.extend(axis);
        }
        if Axis::are_valid(&axes) {
            return (axes, Naming::Usual);
        }
    }
    let naming = if stated.len() <= 3 { Naming::Usual } else { Naming::Guessed };
    (Axis::ALL[5 - stated.len()..].into(), naming)
}
