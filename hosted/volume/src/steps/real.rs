//! Turns voxels into the floats that a later step computes in.

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::{Kernels, Real};

use crate::dtype::with_sample;
use crate::engine::Stream;
use crate::{Dtype, LocalStep, Metadata, Stencil, Tile, Window};

/// The nearest float of each voxel, times a factor.
#[derive(Debug)]
pub(crate) struct ToReal {
    /// The name of the step that this conversion is a part of.
    pub(crate) name: &'static str,
    /// The type of the result: float32 or float64.
    pub(crate) dtype: Dtype,
    pub(crate) factor: f64,
}

impl ToReal {
    /// Converts `stream` to floats of this `dtype`, for the step `name`.
    pub(crate) fn of(stream: Stream, dtype: Dtype, name: &'static str) -> Result<Stream> {
        if stream.metadata.dtype == dtype {
            return Ok(stream);
        }
        stream.then(Self { name, dtype, factor: 1.0 })
    }

    fn convert<R: Real + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>) {
        let kernels = Kernels::best();
        with_sample!(input.dtype(), T => output.map_from(input, |from: &[T], to: &mut [R]| {
            kernels.convert(from, to);
            if self.factor != 1.0 {
                scale(to, self.factor);
            }
        }));
    }
}

fn scale<R: Real>(values: &mut [R], factor: f64) {
    for value in values {
        *value = R::from_sample(value.to_f64() * factor);
    }
}

impl LocalStep for ToReal {
    fn name(&self) -> &str {
        self.name
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(self.dtype))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        match self.dtype {
            Dtype::F64 => self.convert::<f64>(&inputs[0], output),
            _ => self.convert::<f32>(&inputs[0], output),
        }
        Ok(())
    }
}
