//! Runs of foreground along x, row by row, and which of them touch.

use std::ops::Range;

use super::values::{Equality, Value};

/// The first voxel of a run, and the one after its last.
pub(super) type Span = [u32; 2];

/// The runs of a box whose rows are numbered in C order.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    /// Where each row's runs start, and then where the last row's end.
    pub(super) row_starts: &'a [u32],
    pub(super) spans: &'a [Span],
    /// The value of each run. It is empty for a mask.
    pub(super) values: &'a [Value],
}

/// How the voxels of two rows touch.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    /// Along how many axes the rows differ.
    pub(super) axis_count: u32,
    /// How far along x two voxels that touch may differ.
    pub(super) slack: u32,
}

impl Runs<'_> {
    #[inline(always)]
    pub(super) fn of_row(&self, row: usize) -> Range<usize> {
        self.row_starts[row] as usize..self.row_starts[row + 1] as usize
    }

    /// Calls `join` with each run of `row` and each run of `other_row` in `other` that touch, and
    /// that `equality` lets join.
    #[inline(always)]
    pub(super) fn for_each_touch(
        &self,
        row: usize,
        other: &Runs<'_>,
        other_row: usize,
        contact: Contact,
        equality: Option<&Equality>,
        mut join: impl FnMut(usize, usize),
    ) {
        let (mut ours, mut theirs) = (self.of_row(row), other.of_row(other_row));
        let Contact { axis_count, slack } = contact;
        if let Some(equality) = equality {
            for run in ours {
                let [start, end] = self.spans[run];
                while theirs.start < theirs.end && other.spans[theirs.start][1] + slack <= start {
                    theirs.start += 1;
                }
                for other_run in theirs.clone().take_while(|&at| other.spans[at][0] < end + slack) {
                    let [their_start, their_end] = other.spans[other_run];
                    let is_diagonal = their_end <= start || end <= their_start;
                    let axis_count = axis_count + u32::from(is_diagonal);
                    if equality.joins(self.values[run], other.values[other_run], axis_count) {
                        join(run, other_run);
                    }
                }
            }
            return;
        }
        while ours.start < ours.end && theirs.start < theirs.end {
            let [start, end] = self.spans[ours.start];
            let [their_start, their_end] = other.spans[theirs.start];
            if start.max(their_start) < end.min(their_end) + slack {
                join(ours.start, theirs.start);
            }
            // Runs of a mask are at least one voxel apart, so the one that ends first is done.
            ours.start += usize::from(end <= their_end);
            theirs.start += usize::from(their_end <= end);
        }
    }
}

/// Returns the rows that can touch a row, as steps along z and y. Voxels may differ along `reach`
/// axes. They already do along those that `is_free` does not mark.
pub(super) fn row_steps(reach: u32, is_free: [bool; 3]) -> Vec<([isize; 2], Contact)> {
    let taken_count = is_free.iter().filter(|&&is_free| !is_free).count() as u32;
    let mut steps = Vec::new();
    for step in (0..9isize).map(|code| [code / 3 - 1, code % 3 - 1]) {
        let axis_count = taken_count + (step[0].abs() + step[1].abs()) as u32;
        if axis_count <= reach && (0..2).all(|axis| is_free[axis] || step[axis] == 0) {
            let slack = u32::from(axis_count < reach && is_free[2]);
            steps.push((step, Contact { axis_count, slack }));
        }
    }
    steps
}

/// Returns the row that lies `step` from row `[z, y]` in a box of this `depth` and `height`.
#[inline(always)]
pub(super) fn step_row(
    [z, y]: [usize; 2],
    step: [isize; 2],
    [depth, height]: [usize; 2],
) -> Option<usize> {
    let z = z.wrapping_add_signed(step[0]);
    let y = y.wrapping_add_signed(step[1]);
    (z < depth && y < height).then(|| z * height + y)
}
