//! Units of length, and lengths as people type them.

use std::fmt;
use std::str::FromStr;

use crate::VolumeError;

/// Each unit's length in metres, under its names. OME-Zarr uses the first, ImageJ the second, and
/// OME-TIFF the third.
const UNITS: [(f64, &[&str]); 7] = [
    (1.0, &["meter", "m", "m", "metre"]),
    (0.0254, &["inch", "inch", "in"]),
    (1e-2, &["centimeter", "cm", "cm", "centimetre"]),
    (1e-3, &["millimeter", "mm", "mm", "millimetre"]),
    (1e-6, &["micrometer", "micron", "µm", "micrometre", "microns", "um", "μm", "\\u00b5m"]),
    (1e-9, &["nanometer", "nm", "nm", "nanometre"]),
    (1e-10, &["angstrom", "angstrom", "Å", "\\u00c5"]),
];

/// A unit of length, from the ångström to the metre. It is shown under OME's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(usize);

impl Unit {
    pub(crate) const METRE: Self = Self(0);
    pub(crate) const MILLIMETRE: Self = Self(3);
    pub(crate) const MICROMETRE: Self = Self(4);
    pub(crate) const ANGSTROM: Self = Self(6);

    /// Returns the unit's length in metres.
    pub fn metres(self) -> f64 {
        UNITS[self.0].0
    }

    /// Creates the unit that a file or a user means by `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let has_name = |names: &[&str]| names.iter().any(|known| known.to_lowercase() == name);
        UNITS.iter().position(|(_, names)| has_name(names)).map(Self)
    }

    /// Returns how many of `other` make this unit.
    pub(crate) fn over(self, other: Self) -> f64 {
        self.metres() / other.metres()
    }

    pub(crate) fn imagej_name(self) -> &'static str {
        UNITS[self.0].1[1]
    }

    pub(crate) fn symbol(self) -> &'static str {
        UNITS[self.0].1[2]
    }
}

impl FromStr for Unit {
    type Err = VolumeError;

    fn from_str(name: &str) -> Result<Self, VolumeError> {
        let refusal =
            || format!("the unit {name:?} is none of m, cm, mm, um, nm, angstrom and inch");
        Self::named(name).ok_or_else(|| VolumeError::Argument(refusal()))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(UNITS[self.0].1[0])
    }
}

/// One length for all spatial axes, or one for each, with or without a unit.
///
/// It is read from text such as `2`, `1.5um` or `2,0.5,0.5um`. A unit on the last number serves
/// all.
#[derive(Clone, Debug, PartialEq)]
pub struct Lengths {
    pub(crate) values: Vec<f64>,
    pub(crate) unit: Option<Unit>,
}

impl Lengths {
    /// Creates lengths in this `unit`.
    pub fn new(values: impl Into<Vec<f64>>, unit: Option<Unit>) -> Self {
        Self { values: values.into(), unit }
    }
}

impl FromStr for Lengths {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        let list = text.trim().trim_start_matches(['(', '[']).replace([')', ']'], "");
        let items = list.trim_end().strip_suffix(',').unwrap_or(&list).split(',');
        let lengths = Result::<Vec<_>, _>::from_iter(items.map(|item| length(item.trim())))?;
        let unit = lengths.last().and_then(|&(_, unit)| unit);
        let mut values = Vec::new();
        for (value, own_unit) in lengths {
            values.push(match (own_unit, unit) {
                (None, _) => value,
                (Some(own), Some(last)) => value * own.over(last),
                (Some(_), None) => {
                    return Err(VolumeError::Argument("the unit goes on the last number".into()));
                }
            });
        }
        Ok(Self { values, unit })
    }
}

/// Reads a number, and the unit that may follow it.
fn length(text: &str) -> Result<(f64, Option<Unit>), VolumeError> {
    if let Ok(value) = text.parse() {
        return Ok((value, None));
    }
    let number = text.trim_end_matches(char::is_alphabetic);
    let refusal = |_| VolumeError::Argument(format!("{text:?} is no length, such as 2 or 0.5um"));
    let value = number.trim().parse().map_err(refusal)?;
    Ok((value, Some(text[number.len()..].parse()?)))
}

#[cfg(test)]
mod tests {
    use super::{Lengths, Unit};

    #[test]
    fn the_last_unit_serves_all_lengths() {
        let expected = Lengths::new([2.0, 0.5], Some(Unit::MICROMETRE));
        for text in ["2,0.5um", "2um, 0.5 µm", "(2, 5e-1) Micron", "2,.5UM,"] {
            assert_eq!(text.parse::<Lengths>().unwrap(), expected, "{text}");
        }
        for text in ["", "um", "2um,1", "2 parsec", "1;2"] {
            assert!(text.parse::<Lengths>().is_err(), "{text}");
        }
    }
}
