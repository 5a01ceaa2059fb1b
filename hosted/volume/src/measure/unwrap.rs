//! Puts an object that crosses a periodic boundary together again.
//!
//! Such an object has voxels at both ends of an axis. It is cut at its widest gap along that axis,
//! and the parts before the gap move on by one period. Without a gap it stays as it is.

use std::ops::Range;

use super::Space;
use super::part::{Geometry, Part};
use gabion_accel::steps::Sum;

/// Gaps are looked for among at most this many equal *cells* of an axis.
const MAX_CELL_COUNT: u64 = 4096;

fn cell_count(len: u64) -> u64 {
    len.min(MAX_CELL_COUNT)
}

/// Returns the cells that a part covers along an `axis`.
fn cells_of(space: &Space, part: &Geometry, axis: usize) -> Range<u64> {
    let len = space.shape[axis];
    let cell =
        |place: u64| (u128::from(place) * u128::from(cell_count(len)) / u128::from(len)) as u64;
    cell(part.starts[axis])..cell(part.stops[axis] - 1) + 1
}

/// The cells that an object covers, as a bit for each along each periodic axis.
pub(super) struct Projection([Vec<u64>; 3]);

impl Projection {
    fn word_counts(space: &Space) -> [usize; 3] {
        let count = |axis: usize| cell_count(space.shape[axis]).div_ceil(64) as usize;
        [0, 1, 2].map(|axis| if space.periodic[axis] { count(axis) } else { 0 })
    }

    /// Returns the memory of one projection, with its place in a table.
    pub(super) fn bytes(space: &Space) -> u64 {
        // A hash table that grows has up to three places for each entry.
        let entry_bytes = 3 * size_of::<Self>();
        let word_count: usize = Self::word_counts(space).iter().sum();
        (entry_bytes + size_of::<u64>() * word_count) as u64
    }

    pub(super) fn new(space: &Space) -> Self {
        Self(Self::word_counts(space).map(|count| vec![0; count]))
    }

    pub(super) fn add(&mut self, space: &Space, part: &Geometry) {
        for axis in (0..3).filter(|&axis| space.periodic[axis]) {
            for cell in cells_of(space, part, axis) {
                self.0[axis][cell as usize / 64] |= 1 << (cell % 64);
            }
        }
    }

    /// Returns, for each axis, the cell before which parts move. It is zero if none does.
    pub(super) fn cuts(&self, space: &Space) -> [u64; 3] {
        [0, 1, 2].map(|axis| {
            let count = cell_count(space.shape[axis]);
            let is_covered = |cell: u64| self.0[axis][cell as usize / 64] >> (cell % 64) & 1 == 1;
            if !space.periodic[axis] || !is_covered(0) || !is_covered(count - 1) {
                return 0;
            }
            let (mut widest, mut gap_start) = (0..0, 0);
            for cell in (0..count).filter(|&cell| is_covered(cell)) {
                if cell - gap_start > widest.end - widest.start {
                    widest = gap_start..cell;
                }
                gap_start = cell + 1;
            }
            widest.start
        })
    }
}

/// All parts of one object.
pub(super) struct Object {
    pub(super) whole: Part,
    /// For each axis, the sum of the intensities that have moved along it.
    moved_sums: [Sum; 3],
}

impl Object {
    pub(super) fn new(key: u64) -> Self {
        Self { whole: Part::empty(key), moved_sums: Default::default() }
    }

    /// Adds a `part`, which moves if it lies before the object's [cuts](Projection::cuts).
    pub(super) fn add(&mut self, space: &Space, cuts: [u64; 3], mut part: Part) {
        for axis in 0..3 {
            if cuts[axis] == 0 || cells_of(space, &part.geometry, axis).start >= cuts[axis] {
                continue;
            }
            let mut offsets = [0; 3];
            offsets[axis] = space.shape[axis].into();
            part.geometry.shift_moments(offsets);
            part.geometry.starts[axis] += space.shape[axis];
            part.geometry.stops[axis] += space.shape[axis];
            self.moved_sums[axis].absorb(part.intensity.sum);
        }
        self.whole.add(&part);
    }

    /// Returns the mean place along an `axis`, weighted by the intensity.
    pub(super) fn weighted_centroid(&self, space: &Space, axis: usize) -> f64 {
        let intensity = &self.whole.intensity;
        let moved = self.moved_sums[axis].value() * space.shape[axis] as f64;
        (intensity.weighted_sums[axis].value() + moved) / intensity.sum.value()
    }
}
