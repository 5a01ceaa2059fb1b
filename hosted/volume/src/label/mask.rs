//! One bit for each voxel of a block, in C order, and the runs of ones in it.

use std::ops::Range;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::{Real, Sample};

use super::plan::{PIECE_LEN, Plan};
use crate::Dtype;
use crate::array::Array;
use crate::dtype::with_sample;
use crate::frame::Region;
use crate::job::Job;
use crate::smooth::{Filter, Tiling, smooth_region};

/// It ends in a spare word, so that 64 bits can be read from any place.
#[derive(Default)]
pub(super) struct Mask(pub(super) Vec<u64>);

impl Mask {
    /// Marks the voxels of `region` that are above the threshold.
    pub(super) fn threshold(
        job: &Job<'_>,
        plan: &Plan,
        input: &Array,
        region: &Region,
    ) -> Result<Self> {
        let mut mask = Self(vec![0; region.len().div_ceil(64) + 1]);
        let words = &mut mask.0[..region.len().div_ceil(64)];
        match &plan.smoothing {
            None => with_sample!(input.dtype, T => mark::<T>(job, plan, input, region, words))?,
            Some(smoothing) if smoothing.0.dtype == Dtype::F64 => {
                job.kernels.mark_above(
                    &smoothed::<f64>(job, smoothing, input, region)?,
                    plan.threshold,
                    words,
                );
            }
            Some(smoothing) => {
                job.kernels.mark_above(
                    &smoothed::<f32>(job, smoothing, input, region)?,
                    plan.threshold,
                    words,
                );
            }
        }
        Ok(mask)
    }

    /// For each word of the `row`, its place in the row and the bits at which a run starts or ends.
    /// A run that reaches the end of the row ends one past it.
    #[inline(always)]
    fn edges(&self, row: Range<usize>) -> impl Iterator<Item = (u32, u64)> {
        let mut carry = 0;
        (0..=row.len()).step_by(64).map(move |at| {
            let (word, shift, rest) =
                ((row.start + at) / 64, (row.start + at) % 64, row.len() - at);
            let pair =
                u128::from(self.0[word]) | u128::from(*self.0.get(word + 1).unwrap_or(&0)) << 64;
            let bits = (pair >> shift) as u64 & if rest < 64 { (1 << rest) - 1 } else { u64::MAX };
            let edges = bits ^ (bits << 1 | carry);
            carry = bits >> 63;
            (at as u32, edges)
        })
    }

    /// The number of runs in `row_count` rows of `width`.
    pub(super) fn run_count(&self, row_count: usize, width: usize) -> usize {
        let edges = (0..row_count).flat_map(|row| self.edges(row * width..(row + 1) * width));
        edges.map(|(_, edges)| edges.count_ones() as usize).sum::<usize>() / 2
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

fn mark<T: Sample + Pod>(
    job: &Job<'_>,
    plan: &Plan,
    input: &Array,
    region: &Region,
    words: &mut [u64],
) -> Result<()> {
    let (first, mut values) = (input.frame().index(region.corner()), Vec::new());
    for (start, words) in (0..region.len()).step_by(PIECE_LEN).zip(words.chunks_mut(PIECE_LEN / 64))
    {
        values.resize(PIECE_LEN.min(region.len() - start), T::default());
        input.read(first + start as u64, &mut values)?;
        job.kernels.mark_above(&values, plan.threshold, words);
        job.advance(values.len())?;
    }
    Ok(())
}

fn smoothed<R: Real + Pod>(
    job: &Job<'_>,
    (filter, tiling): &(Filter, Tiling),
    input: &Array,
    region: &Region,
) -> Result<Vec<R>> {
    let (frame, mut all) = (input.frame(), bytemuck::zeroed_vec(region.len()));
    let first = frame.index(region.corner());
    smooth_region(job, filter, tiling, input, region, |part, values: &[R]| {
        for (row, values) in frame.rows(part).zip(values.chunks(part.shape()[2])) {
            all[(row.start - first) as usize..][..values.len()].copy_from_slice(values);
        }
        job.advance(values.len())
    })?;
    Ok(all)
}
