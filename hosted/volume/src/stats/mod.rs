//! Moments, a histogram and exact quantiles, as NumPy defines them.
//!
//! The first pass finds the sum, the extremes and a coarse count of the values' leading bits. The
//! second finds the deviation and the histogram, and narrows each quantile by further bits. Only
//! 64-bit types, or very many quantiles, need more passes.

mod histogram;
mod passes;
mod scan;
mod selection;

use gabion::Result;
use serde::Serialize;

use crate::dtype::with_sample;
use crate::error::argument;
use crate::job::Job;
use crate::{Dtype, Input, Run, Runtime};

const MAX_BIN_COUNT: u32 = 1 << 16;
const MAX_QUANTILE_COUNT: usize = 1024;

/// The statistics of a volume.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Stats {
    bin_count: u32,
    quantiles: Vec<f64>,
}

/// What [`Stats`] found. NaN is left out of every figure but its count, and a figure of no values
/// is NaN.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The volume's shape, slowest axis first.
    pub shape: Vec<u64>,
    /// The type of its voxels.
    pub dtype: Dtype,
    /// The number of voxels that are not NaN.
    pub count: u64,
    /// The number that are.
    pub nan_count: u64,
    /// The number that are infinite. They count in all figures but the histogram.
    pub infinite_count: u64,
    /// The least value.
    pub min: Number,
    /// The greatest value.
    pub max: Number,
    /// The sum.
    pub sum: f64,
    /// The mean.
    pub mean: f64,
    /// The standard deviation of the population.
    pub std: f64,
    /// Equal bins from the least to the greatest finite value.
    pub histogram: Histogram,
    /// Exact quantiles, interpolated linearly.
    pub quantiles: Quantiles,
    /// How it ran.
    pub run: Run,
}

/// A voxel's value, without the rounding that an `f64` would give a 64-bit integer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Number {
    /// Of an integer or bool volume.
    Integer(i128),
    /// Of a floating-point volume.
    Real(f64),
}

/// Counts in bins. A bin holds its lower edge, and the last bin both.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// One for each bin.
    pub counts: Vec<u64>,
    /// One more than there are bins.
    pub edges: Vec<f64>,
}

/// Quantiles, in the order in which they were asked for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantiles {
    /// The fractions.
    pub q: Vec<f64>,
    /// The value at each.
    pub values: Vec<f64>,
}

impl Default for Stats {
    fn default() -> Self {
        Self { bin_count: 64, quantiles: vec![0.05, 0.5, 0.95] }
    }
}

impl Stats {
    /// 64 bins, and the quantiles 0.05, 0.5 and 0.95.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of bins: 1 to 65,536.
    pub fn bins(self, bin_count: u32) -> Self {
        Self { bin_count, ..self }
    }

    /// Sets the quantiles: at most 1,024 fractions from 0 to 1.
    pub fn quantiles(self, fractions: impl Into<Vec<f64>>) -> Self {
        Self { quantiles: fractions.into(), ..self }
    }

    /// Reads `input`, and gives every rank its summary.
    ///
    /// # Errors
    /// If an option is out of range, the file cannot be read, or the budget is too small. That ends
    /// the world.
    pub fn run(&self, runtime: &Runtime, input: &Input) -> Result<Summary> {
        Job::run(runtime, |job| {
            if !(1..=MAX_BIN_COUNT).contains(&self.bin_count) {
                return Err(argument(format!(
                    "the number of bins must be between 1 and {MAX_BIN_COUNT}"
                )));
            }
            let are_fractions = self.quantiles.iter().all(|q| (0.0..=1.0).contains(q));
            if !are_fractions || self.quantiles.len() > MAX_QUANTILE_COUNT {
                return Err(argument(format!(
                    "quantiles are at most {MAX_QUANTILE_COUNT} numbers from 0 to 1"
                )));
            }
            let source = input.open(job)?;
            if job.is_offloaded() && !source.is_offloaded {
                let path = source.path();
                return Err(argument(format!(
                    "{path:?} is a folder, or is outside the root of the offload service"
                )));
            }
            job.expect(2 * source.array.frame().len());
            job.foresee(passes::scratch_bytes(self, source.array.dtype));
            let source = source.stage(job)?;
            let summary = with_sample!(source.array.dtype, T => passes::summarize::<T>(job, self, &source.array))?;
            source.close(job).map(|()| summary)
        })
    }
}
