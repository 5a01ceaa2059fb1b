//! The gradient's magnitude and the Laplacian of a volume that is smoothed with a Gaussian.
//!
//! Each has one term for each axis: the derivative along that axis, smoothed along the others. The
//! terms share their passes along z and y, and the input is read once.

use std::ops::Add;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::steps::{Lines, Weights};
use gabion_accel::{Kernels, Real};

use super::ToReal;
use super::gaussian::{Gaussian, GaussianOptions, result_dtype};
use crate::chain::{Operation, Walk};
use crate::engine::Stream;
use crate::error::argument;
use crate::{Dtype, Lengths, LocalStep, Metadata, Mode, Stencil, Step, Tile, Window};

/// A derivative at the scale of a Gaussian, per voxel. It writes float32, or float64 for float64
/// input. An axis whose sigma is zero is left out.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Derivative {
    options: GaussianOptions,
    is_second: bool,
}

impl Derivative {
    /// Creates the step that equals `scipy.ndimage.gaussian_gradient_magnitude`.
    pub fn gradient(sigmas: Lengths) -> Self {
        Self { options: GaussianOptions::new(sigmas), is_second: false }
    }

    /// Creates the step that equals `scipy.ndimage.gaussian_laplace`.
    pub fn laplace(sigmas: Lengths) -> Self {
        Self { options: GaussianOptions::new(sigmas), is_second: true }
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
}

fn name_of(is_second: bool) -> &'static str {
    if is_second { "laplace" } else { "gradient" }
}

impl Operation for Derivative {
    fn name(&self) -> &str {
        name_of(self.is_second)
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let gaussians = self.options.along_axes(&input.metadata)?;
        if gaussians.iter().all(|gaussian| gaussian.is_point()) {
            return Err(argument("a derivative needs a sigma above zero"));
        }
        let reals =
            ToReal::of(input.clone(), result_dtype(&input.metadata), name_of(self.is_second))?;
        let terms = Terms { gaussians, is_second: self.is_second, mode: self.options.mode };
        let mut result = reals.then(terms)?;
        result.metadata = result.metadata.with_new_values(result.metadata.dtype);
        Ok(result)
    }
}

impl From<Derivative> for Step {
    fn from(derivative: Derivative) -> Self {
        Self(Arc::new(derivative))
    }
}

/// Computes the terms from floats, and combines them.
#[derive(Debug)]
struct Terms {
    gaussians: [Gaussian; 3],
    is_second: bool,
    mode: Mode,
}

/// The weights along one axis, in the type that is computed in.
struct Filter<R> {
    values: Vec<R>,
    total: R,
}

impl<R: Real> Filter<R> {
    fn new(weights: &[f64], total: f64) -> Self {
        let values = weights.iter().copied().map(R::from_sample).collect();
        Self { values, total: R::from_sample(total) }
    }

    /// Filters across the lines of `source` that start at `offsets`.
    fn apply(&self, source: &[R], offsets: &[usize], out: &mut [R]) {
        let weights = Weights { values: &self.values, total: self.total };
        let out = Lines { len: out.len(), stride: 0, values: out };
        Kernels::best().filter_lines(source, offsets, weights, out);
    }
}

impl Terms {
    fn halo(&self) -> [u64; 3] {
        self.gaussians.map(|gaussian| gaussian.radius() as u64)
    }

    /// Returns the filter of the derivative along an `axis`, unless that is left out.
    fn deriving<R: Real>(&self, axis: usize) -> Option<Filter<R>> {
        if self.gaussians[axis].is_point() {
            return None;
        }
        let weights = self.gaussians[axis].derivative_weights(self.is_second);
        // The weights of a first derivative cancel exactly. Those of a second do not, as the
        // Gaussian is cut.
        let total = if self.is_second { weights.iter().sum() } else { 0.0 };
        Some(Filter::new(&weights, total))
    }

    fn compute<R>(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [R])
    where
        R: Real + Pod + Add<Output = R>,
    {
        let [depth, height, width] = output.shape();
        let [_, padded_height, padded_width] = input.shape();
        let smoothing = self.gaussians.map(|gaussian| Filter::<R>::new(&gaussian.weights(), 1.0));
        let deriving = [0, 1, 2].map(|axis| self.deriving::<R>(axis));
        let [depth_len, height_len, width_len] = smoothing.each_ref().map(|own| own.values.len());
        let (smoothed, scratch) = scratch.split_at_mut(padded_height * padded_width);
        let (derived, scratch) = scratch.split_at_mut(padded_height * padded_width);
        let (row, scratch) = scratch.split_at_mut(padded_width);
        let term = &mut scratch[..width];
        let row_offsets = Vec::from_iter((0..height_len).map(|y| y * padded_width));
        let column_offsets = Vec::from_iter(0..width_len);
        let mut plane_offsets = Vec::new();
        for z in 0..depth {
            for y in 0..padded_height {
                plane_offsets.clear();
                plane_offsets.extend((z..z + depth_len).map(|plane| input.offset(plane, y)));
                let range = y * padded_width..(y + 1) * padded_width;
                smoothing[0].apply(input.values(), &plane_offsets, &mut smoothed[range.clone()]);
                if let Some(filter) = &deriving[0] {
                    filter.apply(input.values(), &plane_offsets, &mut derived[range]);
                }
            }
            for y in 0..height {
                let totals: &mut [R] = output.row_mut(z, y);
                totals.fill(R::default());
                for (axis, own) in deriving.iter().enumerate() {
                    let Some(own) = own else { continue };
                    let along = |other: usize| if other == axis { own } else { &smoothing[other] };
                    let plane = if axis == 0 { &*derived } else { &*smoothed };
                    along(1).apply(&plane[y * padded_width..], &row_offsets, row);
                    along(2).apply(row, &column_offsets, term);
                    self.add_term(term, totals);
                }
            }
        }
    }

    fn add_term<R: Real + Add<Output = R>>(&self, terms: &[R], totals: &mut [R]) {
        let pairs = totals.iter_mut().zip(terms);
        Kernels::best().vectorize(
            #[inline(always)]
            || {
                if self.is_second {
                    for (total, &term) in pairs {
                        *total = *total + term;
                    }
                    return;
                }
                // Squares of float32 cannot overflow in float64.
                for (total, term) in pairs {
                    let [a, b] = [total.to_f64(), term.to_f64()];
                    *total = R::from_sample((a * a + b * b).sqrt());
                }
            },
        );
    }
}

impl LocalStep for Terms {
    fn name(&self) -> &str {
        name_of(self.is_second)
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype).halo(self.halo()).modes([self.mode; 3]))
    }

    /// Sets aside two planes and two rows, with their ghosts.
    fn scratch_bytes(&self, [_, height, width]: [u64; 3]) -> u64 {
        let halo = self.halo();
        let row_bytes = (width + 2 * halo[2]) * size_of::<f64>() as u64;
        (2 * (height + 2 * halo[1] + 1)).saturating_mul(row_bytes)
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        match output.dtype() {
            Dtype::F64 => {
                self.compute::<f64>(&inputs[0], output, bytemuck::cast_slice_mut(scratch))
            }
            _ => self.compute::<f32>(&inputs[0], output, bytemuck::cast_slice_mut(scratch)),
        }
        Ok(())
    }
}
