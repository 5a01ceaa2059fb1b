//! Moments, a histogram and exact quantiles, as NumPy defines them.
//!
//! The first pass finds the sum, the extremes and a coarse count of the values' leading bits. That
//! is all that types of up to 16 bits need. For wider ones, the second finds the deviation and the
//! histogram, and narrows each quantile by further bits. Only 64-bit types, or very many quantiles,
//! need more passes. An offload service makes the passes itself where it can.

mod histogram;
mod passes;
mod scan;
mod selection;
mod stored;
mod survey;

use gabion::Result;
use serde::Serialize;

pub(crate) use self::histogram::Binning;
pub(crate) use self::passes::summarize;
pub(crate) use self::scan::{Counters, Scanner};
pub(crate) use self::survey::Survey;
use crate::chain::Walk;
use crate::engine::{Stream, Tiling};
use crate::error::argument;
use crate::job::Job;
use crate::{Dtype, Input, Metadata, Plan, Run, Runtime, Volume};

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
    /// The number of voxels that are NaN.
    pub nan_count: u64,
    /// The number of voxels that are infinite. They count in all figures but the histogram.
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
    /// The figures of each time point and channel, if the volume has such axes. Those above are of
    /// all together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<FrameSummary>,
    /// How the run went: its blocks, its time and its memory.
    pub run: Run,
}

/// The figures of one time point and channel.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the figures are those of a `Summary`")]
pub struct FrameSummary {
    /// The time point, if the volume has that axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub t: Option<u64>,
    /// The channel, if the volume has that axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub c: Option<u64>,
    pub count: u64,
    pub nan_count: u64,
    pub infinite_count: u64,
    pub min: Number,
    pub max: Number,
    pub sum: f64,
    pub mean: f64,
    pub std: f64,
    pub histogram: Histogram,
    pub quantiles: Quantiles,
}

/// A voxel's value, without the rounding that an `f64` would give a 64-bit integer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Number {
    /// A value of an integer or bool volume.
    Integer(i128),
    /// A value of a floating-point volume.
    Real(f64),
}

/// Counts in bins. A bin holds its lower edge, and the last bin both.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// The count of each bin.
    pub counts: Vec<u64>,
    /// The edges of the bins. There is one more than there are bins.
    pub edges: Vec<f64>,
}

/// Quantiles, in the order in which they were asked for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantiles {
    /// The fractions.
    pub q: Vec<f64>,
    /// The value at each fraction.
    pub values: Vec<f64>,
}

impl Default for Stats {
    fn default() -> Self {
        Self { bin_count: 64, quantiles: vec![0.05, 0.5, 0.95] }
    }
}

impl Stats {
    /// Creates the statistics with 64 bins, and the quantiles 0.05, 0.5 and 0.95.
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
    /// If an option is out of range, the file cannot be read, or the budget is too small.
    pub fn run(&self, runtime: &Runtime, input: &Input) -> Result<Summary> {
        self.of(runtime, &Volume::open(input.clone()))
    }

    /// As [`run`](Self::run), for the result of any chain.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn of(&self, runtime: &Runtime, volume: &Volume) -> Result<Summary> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            self.walk(&mut walk, volume)?;
            walk.end_dry_walk(None)?;
            walk.claim_side_files()?;
            let (Metadata { shape, dtype, .. }, summaries) = self.walk(&mut walk, volume)?;
            let Summaries { whole, frames } = summaries.expect("the walk is real");
            walk.close_inputs()?;
            let FrameSummary { count, nan_count, infinite_count, min, max, sum, mean, std, .. } =
                whole;
            let histogram = whole.histogram;
            let quantiles = whole.quantiles;
            let run = walk.finish()?.run;
            Ok(Summary {
                shape,
                dtype,
                count,
                nan_count,
                infinite_count,
                min,
                max,
                sum,
                mean,
                std,
                histogram,
                quantiles,
                frames,
                run,
            })
        })
    }

    /// Says what [`of`](Self::of) would do, and reads no voxels.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn plan(&self, runtime: &Runtime, volume: &Volume) -> Result<Plan> {
        Job::run(runtime, |job| {
            let mut walk = Walk::new(job);
            self.walk(&mut walk, volume)?;
            let plan = walk.end_dry_walk(None)?;
            walk.close_inputs().map(|()| plan)
        })
    }

    fn check(&self) -> Result<()> {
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
        Ok(())
    }

    /// Walks the chain of `volume`, and summarizes its result. A dry walk finds no summaries.
    fn walk(&self, walk: &mut Walk<'_>, volume: &Volume) -> Result<(Metadata, Option<Summaries>)> {
        self.check()?;
        let job = walk.planner.job;
        let stream = walk.stream(volume)?;
        if job.runtime.offload.is_some() {
            walk.require_offloaded()?;
        }
        let metadata = stream.metadata.clone();
        let has_frames = metadata.is_series() && metadata.axes().is_some();
        let scan_count = 1 + u32::from(has_frames);
        let read_count = Scanner::usual_pass_count(&metadata) * f64::from(scan_count);
        let inputs = [walk.planner.share(stream, read_count)?];
        let work_count = metadata.voxel_count().saturating_mul(scan_count.into());
        let run = |inputs: &[Stream], tiling: &Tiling| {
            let figures = |frame| summarize(&Scanner::new(job, inputs, tiling, frame), self);
            let mut frames = Vec::new();
            if has_frames {
                for frame in metadata.whole().frames() {
                    let [t, c] = metadata.frame_indices(&frame);
                    frames.push(FrameSummary { t, c, ..figures(Some(frame))? });
                }
            }
            Ok(Summaries { whole: figures(None)?, frames })
        };
        let demand = Scanner::demand(&metadata, self);
        let summaries = walk.planner.read("stats", &inputs, &demand, work_count, run)?;
        Ok((metadata, summaries))
    }
}

struct Summaries {
    whole: FrameSummary,
    frames: Vec<FrameSummary>,
}
