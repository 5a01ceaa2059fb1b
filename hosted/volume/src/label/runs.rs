//! Runs of foreground along x, row by row, and which of them touch.

use std::ops::Range;

/// The first voxel of a run, and the one after its last.
pub(super) type Span = [u32; 2];

/// The runs of a box whose rows are numbered in C order.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    /// Where each row's runs start, and then where the last row's end.
    pub(super) row_starts: &'a [u32],
    pub(super) spans: &'a [Span],
}

impl Runs<'_> {
    #[inline(always)]
    pub(super) fn of_row(&self, row: usize) -> Range<usize> {
        self.row_starts[row] as usize..self.row_starts[row + 1] as usize
    }

    /// Calls `join` with each run of `row` and each run of `other_row` in `other` that overlap, or
    /// that would if they were `slack` longer.
    #[inline(always)]
    pub(super) fn for_each_touch(
        &self,
        row: usize,
        other: &Runs<'_>,
        other_row: usize,
        slack: u32,
        mut join: impl FnMut(usize, usize),
    ) {
        let (mut ours, mut theirs) = (self.of_row(row), other.of_row(other_row));
        while ours.start < ours.end && theirs.start < theirs.end {
            let ([start, end], [their_start, their_end]) =
                (self.spans[ours.start], other.spans[theirs.start]);
            if start.max(their_start) < end.min(their_end) + slack {
                join(ours.start, theirs.start);
            }
            // Runs of a row are at least one voxel apart, so the one that ends first is done.
            ours.start += usize::from(end <= their_end);
            theirs.start += usize::from(their_end <= end);
        }
    }
}

/// The rows that can touch a row, as steps along z and y, each with its slack along x. Voxels may
/// differ along `reach` of the axes that `is_free` marks.
pub(super) fn row_steps(reach: u32, is_free: [bool; 3]) -> impl Iterator<Item = ([isize; 2], u32)> {
    let steps = (0..9).map(|code| [code / 3 - 1, code % 3 - 1]);
    steps.filter(move |step| (0..2).all(|axis| is_free[axis] || step[axis] == 0)).filter_map(
        move |step: [isize; 2]| {
            let rest = reach.checked_sub((step[0].abs() + step[1].abs()) as u32)?;
            Some((step, u32::from(rest > 0 && is_free[2])))
        },
    )
}

/// The row that lies `step` from row `[z, y]` in a box of this `depth` and `height`.
#[inline(always)]
pub(super) fn step_row(
    [z, y]: [usize; 2],
    step: [isize; 2],
    [depth, height]: [usize; 2],
) -> Option<usize> {
    let (z, y) = (z.wrapping_add_signed(step[0]), y.wrapping_add_signed(step[1]));
    (z < depth && y < height).then(|| z * height + y)
}
