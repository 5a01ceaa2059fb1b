//! Every volume as three axes, z, y and x, of which x is the fastest in memory.
//!
//! Axes of length one are moved to the front. That leaves the order of voxels as it is, and gives
//! the kernels the longest rows that there are.

use std::ops::Range;

use gabion::blocks::{Cell, Grid};

/// A box of voxels, as a range along z, y and x.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region(pub(crate) [Range<u64>; 3]);

impl Region {
    /// A grid's ids run fastest along its first axis, so its axes are x, y and z.
    pub(crate) fn of(cell: &Cell<i64, 3>) -> Self {
        Self([2, 1, 0].map(|axis| cell.core.min[axis] as u64..cell.core.max[axis] as u64))
    }

    pub(crate) fn shape(&self) -> [usize; 3] {
        self.0.each_ref().map(|range| (range.end - range.start) as usize)
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub(crate) fn corner(&self) -> [u64; 3] {
        self.0.each_ref().map(|range| range.start)
    }

    /// Fills its `bytes` where it overlaps `other`, from `theirs`. A voxel has `size` bytes.
    pub(crate) fn copy(&self, bytes: &mut [u8], other: &Self, theirs: &[u8], size: usize) {
        let [zs, ys, xs] = [0, 1, 2].map(|axis| {
            self.0[axis].start.max(other.0[axis].start)..self.0[axis].end.min(other.0[axis].end)
        });
        let start = |region: &Self, place: [u64; 3]| {
            let steps = (0..3).map(|axis| (place[axis] - region.0[axis].start) as usize);
            steps.zip(region.shape()).fold(0, |all, (step, width)| all * width + step) * size
        };
        let len = xs.end.saturating_sub(xs.start) as usize * size;
        for place in zs.flat_map(|z| ys.clone().map(move |y| [z, y, xs.start])) {
            bytes[start(self, place)..][..len]
                .copy_from_slice(&theirs[start(other, place)..][..len]);
        }
    }

    /// Cuts the region into tiles of at most this `shape`, in C order.
    pub(crate) fn tiles(&self, shape: [u64; 3]) -> impl Iterator<Item = Self> {
        let cut = move |axis: usize| {
            let (Range { start, end }, step) =
                (self.0[axis].clone(), shape[axis].min(self.0[axis].end).max(1));
            (start..end).step_by(step as usize).map(move |start| start..end.min(start + step))
        };
        let planes = cut(0).flat_map(move |z| cut(1).map(move |y| (z.clone(), y)));
        planes.flat_map(move |(z, y)| cut(2).map(move |x| Self([z.clone(), y.clone(), x])))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) shape: [u64; 3],
    /// The user's axis behind each of ours.
    axes: [Option<usize>; 3],
}

impl Frame {
    /// `shape` has at most three axes, and its product fits a file.
    pub(crate) fn new(shape: &[u64]) -> Self {
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let mut axes = [(); 3].map(|()| long_axes.next_back());
        axes.reverse();
        Self { shape: axes.map(|axis| axis.map_or(1, |axis| shape[axis])), axes }
    }

    /// As [`new`](Self::new), but the user's axes stay as they are, and come last.
    pub(crate) fn padded(shape: &[u64]) -> Self {
        let axes = [0, 1, 2].map(|axis: usize| (axis + shape.len()).checked_sub(3));
        Self { shape: axes.map(|axis| axis.map_or(1, |axis| shape[axis])), axes }
    }

    /// Picks, from one value for each of the user's axes, one for each of ours.
    pub(crate) fn arrange<T: Copy + Default>(&self, values: &[T]) -> [T; 3] {
        self.axes.map(|axis| axis.map_or(T::default(), |axis| values[axis]))
    }

    pub(crate) fn len(&self) -> u64 {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// The place of a voxel in C order.
    pub(crate) fn index(&self, [z, y, x]: [u64; 3]) -> u64 {
        (z * self.shape[1] + y) * self.shape[2] + x
    }

    /// The rows of `region`, as ranges in C order.
    pub(crate) fn rows(&self, Region([z, y, x]): &Region) -> impl Iterator<Item = Range<u64>> {
        let starts = z.clone().flat_map(move |z| y.clone().map(move |y| self.index([z, y, 0])));
        starts.map(|start| start + x.start..start + x.end)
    }

    /// Divisions into at least `count` blocks, as far as there are voxels, such that each block is
    /// one range in C order: whole planes, or rows of one plane, or a part of one row.
    pub(crate) fn slabs(&self, mut count: u64) -> [u64; 3] {
        self.shape.map(|width| {
            let divisions = count.clamp(1, width);
            count = count.div_ceil(width);
            divisions
        })
    }

    /// The grid with these `divisions`, whose ids run in C order.
    pub(crate) fn grid(&self, divisions: [u64; 3]) -> Grid<i64, 3> {
        let count = |axis: usize| u32::try_from(divisions[axis]).unwrap_or(u32::MAX);
        Grid::new([2, 1, 0].map(|axis| self.shape[axis])).divisions([2, 1, 0].map(count))
    }
}

/// Joins ranges that touch or overlap. They must come in order of their starts.
pub(crate) fn coalesce(
    ranges: impl Iterator<Item = Range<u64>>,
) -> impl Iterator<Item = Range<u64>> {
    let mut ranges = ranges.peekable();
    std::iter::from_fn(move || {
        let mut range = ranges.next()?;
        while let Some(next) = ranges.next_if(|next| next.start <= range.end) {
            range.end = range.end.max(next.end);
        }
        Some(range)
    })
}
