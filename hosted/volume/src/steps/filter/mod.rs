//! Filters over a box around each voxel.

mod median;
mod sliding;

use std::sync::Arc;

use gabion::Result;

use self::median::Median;
use self::sliding::{Reduce, Sliding};
use super::ToReal;
use crate::chain::{Operation, Walk};
use crate::dtype::with_bits;
use crate::engine::Stream;
use crate::error::argument;
use crate::region::spatial;
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Step, Tile, Window};

const MAX_SIZE: u64 = 1 << 20;
/// A mean reads all of a box, however small the volume.
const MAX_MEAN_SIZE: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Median,
    Minimum,
    Maximum,
    Mean,
    Tophat,
}

/// A filter over a box, which has one size for all spatial axes or one for each. A box of an even
/// size reaches one voxel further back than forward, as in SciPy. A box with a NaN gives NaN.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct BoxFilter {
    kind: Kind,
    sizes: Vec<u64>,
    mode: Mode,
}

impl BoxFilter {
    fn new(kind: Kind, sizes: Vec<u64>) -> Self {
        Self { kind, sizes, mode: Mode::Reflect }
    }

    /// Creates the step that equals `scipy.ndimage.median_filter`.
    pub fn median(sizes: impl Into<Vec<u64>>) -> Self {
        Self::new(Kind::Median, sizes.into())
    }

    /// Creates the step that equals `scipy.ndimage.minimum_filter`.
    pub fn minimum(sizes: impl Into<Vec<u64>>) -> Self {
        Self::new(Kind::Minimum, sizes.into())
    }

    /// Creates the step that equals `scipy.ndimage.maximum_filter`.
    pub fn maximum(sizes: impl Into<Vec<u64>>) -> Self {
        Self::new(Kind::Maximum, sizes.into())
    }

    /// Creates the step that equals `scipy.ndimage.uniform_filter`. It adds in float64, and writes
    /// float32.
    pub fn mean(sizes: impl Into<Vec<u64>>) -> Self {
        Self::new(Kind::Mean, sizes.into())
    }

    /// Creates the step that equals `scipy.ndimage.white_tophat`: the volume less its opening.
    pub fn tophat(sizes: impl Into<Vec<u64>>) -> Self {
        Self::new(Kind::Tophat, sizes.into())
    }

    /// Sets what lies beyond the edges. The default is [`Mode::Reflect`].
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    fn step_name(&self) -> &'static str {
        match self.kind {
            Kind::Median => "median",
            Kind::Minimum => "minimum",
            Kind::Maximum => "maximum",
            Kind::Mean => "mean",
            Kind::Tophat => "tophat",
        }
    }

    /// Reduces each box of `stream`, one axis after the other.
    fn slide(&self, mut stream: Stream, sizes: [u64; 3], reduce: Reduce) -> Result<Stream> {
        // The dilation of an opening undoes the shift that a box of an even size gave the erosion.
        let is_mirrored = self.kind == Kind::Tophat && reduce == Reduce::Maximum;
        let name = self.step_name();
        let mode = self.mode;
        let dtype = stream.metadata.dtype;
        let shape = spatial(&stream.metadata.full_shape());
        for axis in [2, 1, 0] {
            // A window of this size has the whole axis and what lies beyond, wherever it stands.
            let whole_size = 2 * shape[axis] + 1;
            let size =
                if reduce == Reduce::Sum { sizes[axis] } else { sizes[axis].min(whole_size) };
            let size = size as usize;
            if size > 1 {
                stream =
                    stream.then(Sliding { name, axis, size, is_mirrored, mode, reduce, dtype })?;
            }
        }
        Ok(stream)
    }
}

impl Operation for BoxFilter {
    fn name(&self) -> &str {
        self.step_name()
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        input.metadata.require_named_axes()?;
        let sizes = input.metadata.spread(&self.sizes, 1, "sizes")?;
        let max_size = if self.kind == Kind::Mean { MAX_MEAN_SIZE } else { MAX_SIZE };
        if !sizes.iter().all(|size| (1..=max_size).contains(size)) {
            return Err(argument(format!("a size is 1 to {max_size}")));
        }
        match self.kind {
            Kind::Median => input.then(Median::new(sizes, self.mode)?),
            Kind::Minimum => self.slide(input, sizes, Reduce::Minimum),
            Kind::Maximum => self.slide(input, sizes, Reduce::Maximum),
            Kind::Mean => {
                let sums =
                    self.slide(ToReal::of(input, Dtype::F64, "mean")?, sizes, Reduce::Sum)?;
                sums.then(Quotient(sizes.iter().product::<u64>() as f64))
            }
            Kind::Tophat => {
                let eroded = self.slide(input.clone(), sizes, Reduce::Minimum)?;
                let opened = self.slide(eroded, sizes, Reduce::Maximum)?;
                let mut result = Stream::of_step(Arc::new(Difference), vec![input, opened])?;
                result.metadata = result.metadata.with_new_values(result.metadata.dtype);
                Ok(result)
            }
        }
    }
}

impl From<BoxFilter> for Step {
    fn from(filter: BoxFilter) -> Self {
        Self(Arc::new(filter))
    }
}

/// Divides float64 by a number, and rounds to float32.
#[derive(Debug)]
struct Quotient(f64);

impl LocalStep for Quotient {
    fn name(&self) -> &str {
        "mean"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(Dtype::F32))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        output.map_from(&inputs[0], |sums: &[f64], means: &mut [f32]| {
            for (mean, sum) in means.iter_mut().zip(sums) {
                *mean = (sum / self.0) as f32;
            }
        });
        Ok(())
    }
}

/// The first input less the second. Integers wrap, as NumPy's do.
#[derive(Debug)]
struct Difference;

impl LocalStep for Difference {
    fn name(&self) -> &str {
        "tophat"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        match output.dtype() {
            Dtype::Bool => subtract(inputs, output, |a: u8, b| a ^ b),
            Dtype::F32 => subtract(inputs, output, |a: f32, b| a - b),
            Dtype::F64 => subtract(inputs, output, |a: f64, b| a - b),
            integer => with_bits!(integer, B => subtract(inputs, output, B::wrapping_sub)),
        }
        Ok(())
    }
}

fn subtract<V: bytemuck::Pod>(
    inputs: &[Window<'_>],
    output: &mut Tile<'_>,
    difference: impl Fn(V, V) -> V,
) {
    let [depth, height, _] = output.shape();
    for z in 0..depth {
        for y in 0..height {
            let pairs = inputs[0].row(z, y).iter().zip(inputs[1].row(z, y));
            for (to, (&a, &b)) in output.row_mut(z, y).iter_mut().zip(pairs) {
                *to = difference(a, b);
            }
        }
    }
}
