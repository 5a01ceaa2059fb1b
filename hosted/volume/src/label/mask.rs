//! One bit for each voxel of a block, in C order, and the runs of ones in it.

use std::ops::Range;

use gabion_accel::Kernels;
use gabion_accel::steps::pack;

/// A bit for each voxel. The words end in a spare one, so that 64 bits can be read from any place.
/// The mask of a block without any foreground may have no words at all.
#[derive(Default)]
pub(super) struct Mask(pub(super) Vec<u64>);

impl Mask {
    /// Creates the empty mask of `len` voxels.
    pub(super) fn new(len: usize) -> Self {
        Self(vec![0; len.div_ceil(64) + 1])
    }

    /// Sets the bits from `start` on, which are clear, to `marks`. Each of those is 0 or 1.
    pub(super) fn paste(&mut self, start: usize, marks: &[u8]) {
        let (groups, rest) = marks.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let last = (!rest.is_empty()).then_some(&last);
        for (index, group) in (start / 64..).zip(groups.iter().chain(last)) {
            let bits = u128::from(pack(group)) << (start % 64);
            self.0[index] |= bits as u64;
            self.0[index + 1] |= (bits >> 64) as u64;
        }
    }

    /// Lists, for each word of the `row`, its place in the row and the bits at which a run starts
    /// or ends. A run that reaches the end of the row ends one past it.
    #[inline(always)]
    fn edges(&self, row: Range<usize>) -> impl Iterator<Item = (u32, u64)> {
        let mut carry = 0;
        (0..=row.len()).step_by(64).map(move |at| {
            let word = (row.start + at) / 64;
            let shift = (row.start + at) % 64;
            let rest = row.len() - at;
            let pair =
                u128::from(self.0[word]) | u128::from(*self.0.get(word + 1).unwrap_or(&0)) << 64;
            let bits = (pair >> shift) as u64 & if rest < 64 { (1 << rest) - 1 } else { u64::MAX };
            let edges = bits ^ (bits << 1 | carry);
            carry = bits >> 63;
            (at as u32, edges)
        })
    }

    /// Returns the number of runs in `row_count` rows of `width`.
    pub(super) fn run_count(&self, kernels: Kernels, row_count: usize, width: usize) -> usize {
        kernels.vectorize(
            #[inline(always)]
            || {
                let mut edge_count = 0;
                for row in 0..row_count {
                    for (_, edges) in self.edges(row * width..(row + 1) * width) {
                        edge_count += edges.count_ones() as usize;
                    }
                }
                edge_count / 2
            },
        )
    }

    /// Appends the start and the end of each run in `row`.
    #[inline(always)]
    pub(super) fn push_runs(&self, row: Range<usize>, ends: &mut Vec<u32>) {
        for (at, mut edges) in self.edges(row) {
            ends.extend((0..edges.count_ones()).map(|_| {
                let place = at + edges.trailing_zeros();
                edges &= edges - 1;
                place
            }));
        }
    }
}
