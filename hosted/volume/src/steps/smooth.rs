//! Gaussian smoothing, as `scipy.ndimage.gaussian_filter` defines it: one local step for each axis.
//!
//! Each voxel gets the same operations in the same order whichever tile it lies in, which makes the
//! result the same to the bit.

use std::path::Path;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::steps::Weights;
use gabion_accel::{Kernels, Real};

use super::ToReal;
use super::gaussian::{GaussianOptions, result_dtype};
use crate::chain::{Operation, Walk};
use crate::dtype::with_sample;
use crate::engine::Stream;
use crate::region::spatial;
use crate::{Dtype, Input, Lengths, LocalStep, Metadata, Mode, Output, Run, Runtime};
use crate::{Stencil, Step, Tile, Volume, Window};

/// Along y and z, this many lines of output are computed together. They share most of their input.
const GROUP_LEN: usize = 8;

/// Smoothing with a Gaussian. It writes float32, or float64 for float64 input.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Smooth {
    options: GaussianOptions,
}

impl Smooth {
    /// Creates the smoothing with one standard deviation for all spatial axes, or one for each, in
    /// voxels. Zero leaves an axis alone.
    pub fn new(sigmas: impl Into<Vec<f64>>) -> Self {
        Self::with_lengths(Lengths::new(sigmas, None))
    }

    /// As [`new`](Self::new), but `sigmas` may have a unit. The voxel size must then be known.
    pub fn with_lengths(sigmas: Lengths) -> Self {
        Self { options: GaussianOptions::new(sigmas) }
    }

    /// Cuts the Gaussian at this many standard deviations. The default is 4.
    pub fn truncate(mut self, truncate: f64) -> Self {
        self.options.truncate = truncate;
        self
    }

    /// Sets what lies beyond the edges. The default is [`Mode::Reflect`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.mode = mode;
        self
    }

    /// Smooths `input` into `output`, whose extension names its format.
    ///
    /// # Errors
    /// If an option is out of range, a file cannot be used, or the budget is too small.
    pub fn run(&self, runtime: &Runtime, input: &Input, output: impl AsRef<Path>) -> Result<Run> {
        let volume = Volume::open(input.clone()).then(self.clone());
        Ok(volume.write(runtime, &Output::new(output.as_ref()))?.run)
    }

    /// Smooths `input`. The axes that `periodic` marks wrap, whatever the mode.
    pub(crate) fn smooth(&self, input: Stream, periodic: [bool; 3]) -> Result<Stream> {
        let gaussians = self.options.along_axes(&input.metadata)?;
        let dtype = result_dtype(&input.metadata);
        let shape = spatial(&input.metadata.full_shape());
        let (mut stream, mut scale) = (input, 1.0);
        for axis in [2, 1, 0] {
            let mode = if periodic[axis] { Mode::Wrap } else { self.options.mode };
            let mut weights = gaussians[axis].weights();
            // An axis of length one changes a value only between zeros.
            if shape[axis] == 1 {
                scale *= if mode == Mode::Constant { weights[weights.len() / 2] } else { 1.0 };
                weights = vec![1.0];
            }
            // The step along x also converts the type.
            if axis == 2 || weights.len() > 1 {
                stream = stream.then(AxisFilter { axis, weights, mode, dtype })?;
            }
        }
        stream.metadata.is_labels = false;
        if scale == 1.0 {
            return Ok(stream);
        }
        stream.then(ToReal { name: "smooth", dtype, factor: scale })
    }
}

impl Operation for Smooth {
    fn name(&self) -> &str {
        "smooth"
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        self.smooth(input, [false; 3])
    }
}

impl From<Smooth> for Step {
    fn from(smooth: Smooth) -> Self {
        Self(Arc::new(smooth))
    }
}

/// The filter along one of z, y and x.
#[derive(Debug)]
struct AxisFilter {
    axis: usize,
    weights: Vec<f64>,
    mode: Mode,
    dtype: Dtype,
}

impl LocalStep for AxisFilter {
    fn name(&self) -> &str {
        "smooth"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let mut halo = [0; 3];
        halo[self.axis] = self.weights.len() as u64 / 2;
        Ok(Stencil::new(self.dtype).halo(halo).modes([self.mode; 3]))
    }

    /// Returns one row with its ghosts, in the type that is computed in.
    fn scratch_bytes(&self, [_, _, width]: [u64; 3]) -> u64 {
        (width + self.weights.len() as u64) * self.dtype.bytes() as u64
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        match self.dtype {
            Dtype::F64 => self.filter::<f64>(&inputs[0], output, scratch),
            _ => self.filter::<f32>(&inputs[0], output, scratch),
        }
        Ok(())
    }
}

impl AxisFilter {
    fn filter<R: Real + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let values = Vec::from_iter(self.weights.iter().copied().map(R::from_sample));
        let weights = Weights { values: &values, total: R::from_sample(1u8) };
        match self.axis {
            2 => along_x(input, output, weights, bytemuck::cast_slice_mut(scratch)),
            axis => across_rows(input, output, weights, axis),
        }
    }
}

fn along_x<R: Real + Pod>(
    input: &Window<'_>,
    output: &mut Tile<'_>,
    weights: Weights<'_, R>,
    converted: &mut [R],
) {
    let kernels = Kernels::best();
    let [depth, height, padded_width] = input.shape();
    let converted = &mut converted[..padded_width];
    let offsets = Vec::from_iter(0..weights.values.len());
    for z in 0..depth {
        for y in 0..height {
            let row = if input.dtype() == output.dtype() {
                input.row(z, y)
            } else {
                with_sample!(input.dtype(), T => kernels.convert(input.row::<T>(z, y), converted));
                &*converted
            };
            kernels.filter_lines(row, &offsets, weights, output.lines_from(z, y, 1));
        }
    }
}

/// Filters along z or y, which are the `axis` 0 or 1.
fn across_rows<R: Real + Pod>(
    input: &Window<'_>,
    output: &mut Tile<'_>,
    weights: Weights<'_, R>,
    axis: usize,
) {
    let kernels = Kernels::best();
    let shape = output.shape();
    let mut offsets = Vec::new();
    for other in 0..shape[1 - axis] {
        let row_at = |place: usize| if axis == 0 { [place, other] } else { [other, place] };
        for first in (0..shape[axis]).step_by(GROUP_LEN) {
            let end = shape[axis].min(first + GROUP_LEN) + weights.values.len() - 1;
            offsets.clear();
            offsets.extend((first..end).map(row_at).map(|[z, y]| input.offset(z, y)));
            let [z, y] = row_at(first);
            kernels.filter_lines(input.values(), &offsets, weights, output.lines_from(z, y, axis));
        }
    }
}
