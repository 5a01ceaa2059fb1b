//! Which voxels a step reaches along one axis, at and beyond the volume's edges.

use std::ops::Range;
use std::str::FromStr;

use crate::VolumeError;

/// What lies beyond the edges of a volume `a b c d`, under SciPy's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// `d c b a | a b c d | d c b a`
    #[default]
    Reflect,
    /// `a a a a | a b c d | d d d d`
    Nearest,
    /// `d c b | a b c d | c b a`
    Mirror,
    /// `a b c d | a b c d | a b c d`
    Wrap,
    /// `0 0 0 0 | a b c d | 0 0 0 0`
    Constant,
}

impl FromStr for Mode {
    type Err = VolumeError;

    fn from_str(name: &str) -> Result<Self, VolumeError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "reflect" => Ok(Self::Reflect),
            "nearest" => Ok(Self::Nearest),
            "mirror" => Ok(Self::Mirror),
            "wrap" => Ok(Self::Wrap),
            "constant" => Ok(Self::Constant),
            _ => Err(VolumeError::Argument(
                "the modes are reflect, nearest, mirror, wrap and constant".into(),
            )),
        }
    }
}

impl Mode {
    /// Returns the voxel that stands at `place` on an axis of `len`, or `None` for a zero.
    pub(super) fn source(self, place: i64, len: u64) -> Option<u64> {
        let len = len as i64;
        let source = match self {
            _ if (0..len).contains(&place) => place,
            Self::Constant => return None,
            Self::Nearest => place.clamp(0, len - 1),
            Self::Wrap => place.rem_euclid(len),
            Self::Reflect => place.rem_euclid(2 * len).min((-1 - place).rem_euclid(2 * len)),
            Self::Mirror => {
                let period = (2 * len - 2).max(1);
                place.rem_euclid(period).min((-place).rem_euclid(period))
            }
        };
        Some(source as u64)
    }
}

/// The voxels behind a range of places on one axis, of which some may lie beyond its ends.
#[derive(Default)]
pub(super) struct Reach {
    /// The places that lie inside the axis.
    pub(super) inner: Range<u64>,
    /// The voxels from the far end of the axis that a ghost stands for. Only wrapping needs any.
    pub(super) far: Range<u64>,
    /// For each ghost before `inner`, its index among the voxels of `inner` and then `far`. It is
    /// `None` for a zero.
    pub(super) before: Vec<Option<usize>>,
    /// The same for the ghosts after `inner`.
    pub(super) after: Vec<Option<usize>>,
}

impl Reach {
    pub(super) fn new(places: Range<i64>, len: u64, mode: Mode) -> Self {
        let inner = places.start.max(0) as u64..len.min(places.end as u64);
        let before = (places.start..0).map(|place| mode.source(place, len));
        let after = (len as i64..places.end).map(|place| mode.source(place, len));
        let ghosts = before.clone().chain(after.clone()).flatten();
        let outside = ghosts.filter(|source| !inner.contains(source));
        let far = outside.clone().min().unwrap_or(0)..outside.max().map_or(0, |last| last + 1);
        let index = |source: u64| {
            if inner.contains(&source) {
                (source - inner.start) as usize
            } else {
                (inner.end - inner.start + source - far.start) as usize
            }
        };
        let before = before.map(|source| source.map(index)).collect();
        let after = after.map(|source| source.map(index)).collect();
        Self { inner, far, before, after }
    }

    pub(super) fn inner_len(&self) -> usize {
        (self.inner.end - self.inner.start) as usize
    }

    /// Returns the number of voxels.
    pub(super) fn voxel_count(&self) -> usize {
        self.inner_len() + (self.far.end - self.far.start) as usize
    }

    pub(super) fn ghost_count(&self) -> usize {
        self.before.len() + self.after.len()
    }

    /// Returns the index of each place, from the first ghost to the last.
    pub(super) fn indices(&self) -> impl Iterator<Item = Option<usize>> {
        let inner = (0..self.inner_len()).map(Some);
        self.before.iter().copied().chain(inner).chain(self.after.iter().copied())
    }
}
