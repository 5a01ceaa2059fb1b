//! Gaussian smoothing, as `scipy.ndimage.gaussian_filter` defines it.
//!
//! A block reads its ghosts from the input along with its own voxels, so blocks exchange nothing
//! and nothing is spilled. Each voxel gets the same operations in the same order whichever block
//! and tile it lies in, which makes the output the same to the bit.

mod filter;
mod reach;
mod tile;
mod tiling;

use std::path::Path;

use bytemuck::Pod;
pub(crate) use filter::Filter;
use gabion::Result;
use gabion_accel::Real;
pub use reach::Mode;
pub(crate) use tile::smooth_region;
pub(crate) use tiling::Tiling;

use crate::array::Array;
use crate::format::Output;
use crate::frame::Region;
use crate::job::Job;
use crate::{Dtype, Input, Run, Runtime};

/// Smoothing with a Gaussian. It writes float32, or float64 for float64 input.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Smooth {
    sigmas: Vec<f64>,
    truncate: f64,
    mode: Mode,
}

impl Smooth {
    /// A Gaussian with one standard deviation for all axes, or one for each, in voxels. Zero leaves
    /// an axis alone.
    pub fn new(sigmas: impl Into<Vec<f64>>) -> Self {
        Self { sigmas: sigmas.into(), truncate: 4.0, mode: Mode::Reflect }
    }

    /// Cuts the Gaussian at this many standard deviations. The default is 4.
    pub fn truncate(self, truncate: f64) -> Self {
        Self { truncate, ..self }
    }

    /// Sets what lies beyond the edges. The default is [`Mode::Reflect`].
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Smooths `input` into `output`, whose extension names its format.
    ///
    /// # Errors
    /// If an option is out of range, a file cannot be used, or the budget is too small. That ends
    /// the world, and leaves an older output as it was.
    pub fn run(&self, runtime: &Runtime, input: &Input, output: impl AsRef<Path>) -> Result<Run> {
        Job::run(runtime, |job| {
            let source = input.open(job)?;
            let filter = Filter::new(self, &source.array, &[])?;
            let output = Output::create(job, output.as_ref(), &source, filter.dtype)?;
            let sink = output.start(job, filter.dtype)?;
            let output = &sink.array;
            job.expect(output.frame().len());
            if output.frame().len() > 0 {
                job.foresee(Tiling::choose(&filter, &source.array, 0).bytes);
            }
            let source = source.stage(job)?;
            let block_count = match (output.frame().len(), filter.dtype) {
                (0, _) => 0,
                (_, Dtype::F64) => write_blocks::<f64>(job, &filter, &source.array, output)?,
                _ => write_blocks::<f32>(job, &filter, &source.array, output)?,
            };
            source.close(job)?;
            sink.commit(job)?;
            job.report(block_count)
        })
    }
}

fn write_blocks<R: Real + Pod>(
    job: &Job<'_>,
    filter: &Filter,
    input: &Array,
    output: &Array,
) -> Result<u64> {
    let (frame, tiling) = (input.frame(), Tiling::choose(filter, input, job.share_bytes()));
    let divisions = match job.wanted_blocks() {
        Some(count) => frame.slabs(count),
        None => tiling.divisions(filter, frame, job.worker_count()),
    };
    let block_count = divisions.iter().product();
    let (mut sweeper, grid) =
        (job.sweeper(block_count, tiling.bytes)?, frame.grid(divisions).decompose()?);
    sweeper.sweep(|id| {
        smooth_region::<R>(
            job,
            filter,
            &tiling,
            input,
            &Region::of(&grid.cell(id)),
            |part, values| {
                output.write_ranges(frame.rows(part), values)?;
                job.advance(values.len())
            },
        )
    })?;
    Ok(block_count)
}
