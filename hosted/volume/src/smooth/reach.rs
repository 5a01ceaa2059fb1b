//! Which voxels a filter reaches along one axis, at and beyond the volume's edges.

use std::ops::Range;
use std::str::FromStr;

use crate::VolumeError;
use crate::frame::coalesce;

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
    /// The voxel that stands at `place` on an axis of `len`, or `None` for a zero.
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

/// The voxels that a range of one axis needs, each of them once, in ascending order.
pub(super) struct Reach {
    pub(super) ranges: Vec<Range<u64>>,
    /// Where the range itself lies among them.
    pub(super) core: Range<usize>,
    /// Where each ghost before and after the range lies among them; `None` for a zero.
    pub(super) ghosts: [Vec<Option<usize>>; 2],
}

impl Reach {
    pub(super) fn new(core: &Range<u64>, radius: u64, len: u64, mode: Mode) -> Self {
        let (start, end, radius) = (core.start as i64, core.end as i64, radius as i64);
        let sources = [start - radius..start, end..end + radius]
            .map(|side| side.map(|at| mode.source(at, len)));
        let singles =
            sources.clone().into_iter().flatten().flatten().map(|source| source..source + 1);
        let mut ranges: Vec<_> = singles.chain([core.clone()]).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let ranges: Vec<_> = coalesce(ranges.into_iter()).collect();
        let place = |source: u64| -> usize {
            ranges
                .iter()
                .map(|range| (source.clamp(range.start, range.end) - range.start) as usize)
                .sum()
        };
        let ghosts = sources.map(|side| side.map(|source| source.map(place)).collect());
        Self { core: place(core.start)..place(core.end), ghosts, ranges }
    }

    /// The number of voxels.
    pub(super) fn len(&self) -> usize {
        self.ranges.iter().map(|range| (range.end - range.start) as usize).sum()
    }

    /// Where each place lies among them, from the first ghost to the last.
    pub(super) fn places(&self) -> impl Iterator<Item = Option<usize>> {
        let [before, after] = self.ghosts.each_ref().map(|side| side.iter().copied());
        before.chain(self.core.clone().map(Some)).chain(after)
    }
}
