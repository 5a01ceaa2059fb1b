//! Gaussian smoothing, as `scipy.ndimage.gaussian_filter` defines it: one local step for each axis.
//!
//! Each voxel gets the same operations in the same order whichever tile it lies in, which makes the
//! result the same to the bit.

use std::path::Path;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::{Kernels, Real, Sample, Tap};

use crate::chain::{Operation, Walk};
use crate::dtype::with_sample;
use crate::engine::Stream;
use crate::error::argument;
use crate::region::spatial;
use crate::{Dtype, Input, Lengths, LocalStep, Metadata, Mode, Output, Run, Runtime};
use crate::{Stencil, Step, Tile, Volume, Window};

const MAX_RADIUS: f64 = 16_384.0;
/// SciPy leaves an axis alone below this.
const MIN_SIGMA: f64 = 1e-15;
/// A strip of this many values from each plane of a window fits the first-level cache.
const STRIP_LEN: usize = 256;

/// Smoothing with a Gaussian. It writes float32, or float64 for float64 input.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Smooth {
    sigmas: Lengths,
    truncate: f64,
    mode: Mode,
}

impl Smooth {
    /// A Gaussian with one standard deviation for all spatial axes, or one for each, in voxels.
    /// Zero leaves an axis alone.
    pub fn new(sigmas: impl Into<Vec<f64>>) -> Self {
        Self::with_lengths(Lengths::new(sigmas, None))
    }

    /// As [`new`](Self::new), but `sigmas` may have a unit. The voxel size must then be known.
    pub fn with_lengths(sigmas: Lengths) -> Self {
        Self { sigmas, truncate: 4.0, mode: Mode::Reflect }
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
    /// If an option is out of range, a file cannot be used, or the budget is too small.
    pub fn run(&self, runtime: &Runtime, input: &Input, output: impl AsRef<Path>) -> Result<Run> {
        let volume = Volume::open(input.clone()).then(self.clone());
        Ok(volume.write(runtime, &Output::new(output.as_ref()))?.run)
    }

    /// Smooths `input`. The axes that `periodic` marks wrap, whatever the mode.
    pub(crate) fn smooth(&self, input: Stream, periodic: [bool; 3]) -> Result<Stream> {
        input.metadata.require_named_axes()?;
        let sigmas = input.metadata.in_voxels(&self.sigmas, "sigmas")?;
        if !sigmas.iter().chain([&self.truncate]).all(|value| value.is_finite() && *value >= 0.0) {
            return Err(argument("sigma and truncate must be finite and not negative"));
        }
        if sigmas.iter().any(|sigma| sigma * self.truncate > MAX_RADIUS) {
            return Err(argument(format!(
                "sigma times truncate must be at most {MAX_RADIUS} voxels"
            )));
        }
        let dtype = if input.metadata.dtype == Dtype::F64 { Dtype::F64 } else { Dtype::F32 };
        let shape = spatial(&input.metadata.full_shape());
        let (mut stream, mut scale) = (input, 1.0);
        for axis in [2, 1, 0] {
            let mode = if periodic[axis] { Mode::Wrap } else { self.mode };
            let mut weights = gaussian(sigmas[axis], self.truncate);
            // An axis of length one changes a value only between zeros.
            if shape[axis] == 1 {
                scale *= if mode == Mode::Constant { weights[weights.len() / 2] } else { 1.0 };
                weights = vec![1.0];
            }
            // The step along x also converts the type.
            if axis == 2 || weights.len() > 1 {
                stream = stream.then(Gaussian { axis, weights, mode, dtype })?;
            }
        }
        stream.metadata.is_labels = false;
        if scale == 1.0 { Ok(stream) } else { stream.then(Scaling(scale)) }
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

/// An odd number of weights that add up to one.
fn gaussian(sigma: f64, truncate: f64) -> Vec<f64> {
    if sigma <= MIN_SIGMA {
        return vec![1.0];
    }
    let radius = (truncate * sigma + 0.5) as i32;
    let heights = (-radius..=radius).map(|at| (-0.5 / (sigma * sigma) * f64::from(at * at)).exp());
    let total: f64 = heights.clone().sum();
    heights.map(|height| height / total).collect()
}

/// The filter along one of z, y and x.
#[derive(Debug)]
struct Gaussian {
    axis: usize,
    weights: Vec<f64>,
    mode: Mode,
    dtype: Dtype,
}

impl LocalStep for Gaussian {
    fn name(&self) -> &str {
        "smooth"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let mut halo = [0; 3];
        halo[self.axis] = self.weights.len() as u64 / 2;
        Ok(Stencil::new(self.dtype).halo(halo).modes([self.mode; 3]))
    }

    /// One row with its ghosts, in the type that is computed in.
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

impl Gaussian {
    fn filter<R: Real + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let tap = |(offset, &weight)| Tap { offset, weight: R::from_sample(weight) };
        let taps = Vec::from_iter(self.weights.iter().enumerate().map(tap));
        match self.axis {
            0 => along_z(input, output, &taps),
            1 => along_y(input, output, taps),
            _ => along_x(input, output, &taps, bytemuck::cast_slice_mut(scratch)),
        }
    }
}

fn along_x<R: Real + Pod>(
    input: &Window<'_>,
    output: &mut Tile<'_>,
    taps: &[Tap<R>],
    line: &mut [R],
) {
    let (kernels, [depth, height, padded_width]) = (Kernels::best(), input.shape());
    let line = &mut line[..padded_width];
    for z in 0..depth {
        for y in 0..height {
            if input.dtype() == output.dtype() {
                kernels.filter(input.row(z, y), taps, output.row_mut(z, y));
            } else {
                with_sample!(input.dtype(), T => kernels.convert(input.row::<T>(z, y), line));
                kernels.filter(line, taps, output.row_mut(z, y));
            }
        }
    }
}

fn along_y<R: Real + Pod>(input: &Window<'_>, output: &mut Tile<'_>, mut taps: Vec<Tap<R>>) {
    let (kernels, [depth, height, _]) = (Kernels::best(), output.shape());
    for z in 0..depth {
        for y in 0..height {
            for (row, tap) in (y..).zip(&mut taps) {
                tap.offset = input.offset(z, row);
            }
            kernels.filter(input.values(), &taps, output.row_mut(z, y));
        }
    }
}

/// The planes of a batch share most of their input, so they advance together, strip by strip.
fn along_z<R: Real + Pod>(input: &Window<'_>, output: &mut Tile<'_>, taps: &[Tap<R>]) {
    let (kernels, [depth, height, width]) = (Kernels::best(), output.shape());
    let aim = |z: usize| {
        Vec::from_iter(
            (z..).zip(taps).map(|(plane, tap)| Tap { offset: input.offset(plane, 0), ..*tap }),
        )
    };
    let planes = Vec::from_iter((0..depth).map(aim));
    for y in 0..height {
        let row_start = input.offset(0, y) - input.offset(0, 0);
        for start in (0..width).step_by(STRIP_LEN) {
            let strip = start..width.min(start + STRIP_LEN);
            for (z, taps) in planes.iter().enumerate() {
                let source = &input.values()[row_start + start..];
                kernels.filter(source, taps, &mut output.row_mut(z, y)[strip.clone()]);
            }
        }
    }
}

/// Multiplies floats by a number.
#[derive(Debug)]
struct Scaling(f64);

impl LocalStep for Scaling {
    fn name(&self) -> &str {
        "smooth"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        fn scale<R: Real>(factor: f64, from: &[R], to: &mut [R]) {
            for (to, from) in to.iter_mut().zip(from) {
                *to = R::from_sample(Sample::to_f64(*from) * factor);
            }
        }
        match output.dtype() {
            Dtype::F64 => output.map_from(&inputs[0], |from, to| scale::<f64>(self.0, from, to)),
            _ => output.map_from(&inputs[0], |from, to| scale::<f32>(self.0, from, to)),
        }
        Ok(())
    }
}
