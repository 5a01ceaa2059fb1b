//! One pass over all finite values, whose sum is the same however the work is shared.
//!
//! The volume is cut into leaves, and these into pieces, by its size alone. A leaf is summed by one
//! thread, and the leaves' sums are added in order. Blocks only decide which thread gets which.

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Tally;
use gabion_accel::Sample;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::array::Array;
use crate::job::{Job, Sweeper};

pub(super) const PIECE_LEN: usize = 32 << 10;
const MAX_LEAF_COUNT: u64 = 1 << 16;
const BLOCKS_PER_WORKER: u64 = 8;
/// A block pays for its own counters, so by default it gets at least this many pieces.
const MIN_BLOCK_PIECES: u64 = 16;

/// What a pass counts. Merging must not depend on order.
pub(super) trait Counters: Serialize + DeserializeOwned + Send {
    fn merge(self, other: Self) -> Self;
}

/// The values that a pass leaves out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outliers {
    pub(super) nan_count: u64,
    /// Negative, and positive.
    pub(super) infinite_counts: [u64; 2],
}

impl<C: Counters> Counters for (C, Outliers) {
    fn merge(self, (counters, theirs): Self) -> Self {
        let infinite_counts =
            [0, 1].map(|sign| self.1.infinite_counts[sign] + theirs.infinite_counts[sign]);
        (
            self.0.merge(counters),
            Outliers { nan_count: self.1.nan_count + theirs.nan_count, infinite_counts },
        )
    }
}

pub(super) fn add_counts(mut counts: Vec<u64>, others: &[u64]) -> Vec<u64> {
    counts.iter_mut().zip(others).for_each(|(count, other)| *count += other);
    counts
}

pub(super) struct Scanner<'a> {
    job: &'a Job<'a>,
    array: &'a Array,
    sweeper: Sweeper,
    leaf_len: u64,
    pub(super) block_count: u64,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(job: &'a Job<'a>, array: &'a Array, scratch_bytes: u64) -> Result<Self> {
        let piece_count = array.frame().len().div_ceil(PIECE_LEN as u64);
        let leaf_len = piece_count.div_ceil(MAX_LEAF_COUNT).max(1) * PIECE_LEN as u64;
        let default_count =
            piece_count.div_ceil(MIN_BLOCK_PIECES).min(BLOCKS_PER_WORKER * job.worker_count());
        let block_count = job
            .wanted_blocks()
            .unwrap_or(default_count)
            .min(array.frame().len().div_ceil(leaf_len));
        let sweeper = job.sweeper(block_count, scratch_bytes)?;
        Ok(Self { job, array, sweeper, leaf_len, block_count })
    }

    /// Shows each piece's finite values to `count`, and adds up what `sum` makes of them. That must
    /// not be finite if a value is not. Every rank gets the totals.
    pub(super) fn scan<T: Sample + Pod, C: Counters>(
        &mut self,
        start: impl Fn() -> C + Sync,
        sum: impl Fn(&[T]) -> f64 + Sync,
        count: impl Fn(&mut C, &[T]) + Sync,
    ) -> Result<(f64, C, Outliers)> {
        let Self { job, array, leaf_len, block_count, .. } = *self;
        let (len, sums, total) = (array.frame().len(), Tally::new(), Mutex::new(None));
        let first_leaf = |block: u64| block * len.div_ceil(leaf_len) / block_count;
        self.sweeper.sweep(|id| {
            let (mut counters, mut outliers, mut values) =
                (start(), Outliers::default(), Vec::new());
            for leaf in first_leaf(id.0.into())..first_leaf(u64::from(id.0) + 1) {
                let (mut leaf_sum, end) = (Sum::default(), len.min((leaf + 1) * leaf_len));
                for piece in (leaf * leaf_len..end).step_by(PIECE_LEN) {
                    values.resize(PIECE_LEN.min((end - piece) as usize), T::default());
                    array.read(piece, &mut values)?;
                    job.advance(values.len())?;
                    let mut piece_sum = sum(&values);
                    if !piece_sum.is_finite() {
                        values.retain(|value| outliers.admit(value.to_f64()));
                        piece_sum = sum(&values);
                    }
                    leaf_sum = leaf_sum.plus(Sum(piece_sum, 0.0));
                    count(&mut counters, &values);
                }
                sums.add(id, leaf_sum);
            }
            let mut total = total.lock();
            *total = Some(total.take().into_iter().fold((counters, outliers), Counters::merge));
            Ok(())
        })?;
        let own = total.into_inner().unwrap_or_else(|| (start(), Outliers::default()));
        let (counters, outliers) = job.world.all_reduce(own, Counters::merge)?;
        Ok((sums.all_reduce(job.world, Sum::plus)?.unwrap_or_default().value(), counters, outliers))
    }
}

impl Outliers {
    /// Counts `value` unless it is finite, and says whether it is.
    fn admit(&mut self, value: f64) -> bool {
        self.nan_count += u64::from(value.is_nan());
        self.infinite_counts[usize::from(value > 0.0)] += u64::from(value.is_infinite());
        value.is_finite()
    }
}

/// A sum, and what rounding has taken from it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sum(f64, f64);

impl Sum {
    fn plus(self, other: Self) -> Self {
        let sum = self.0 + other.0;
        let (large, small) =
            if self.0.abs() >= other.0.abs() { (self.0, other.0) } else { (other.0, self.0) };
        Self(sum, self.1 + other.1 + ((large - sum) + small))
    }

    fn value(self) -> f64 {
        if self.0.is_finite() { self.0 + self.1 } else { self.0 }
    }
}
