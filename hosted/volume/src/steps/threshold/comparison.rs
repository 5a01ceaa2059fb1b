//! The local steps that turn values into a mask.

use gabion::Result;
use gabion_accel::{Kernels, Sample};

use crate::dtype::with_sample;
use crate::engine::Stream;
use crate::{Dtype, LocalStep, Metadata, Stencil, Tile, Window};

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) above: Option<f64>,
    pub(super) below: Option<f64>,
}

#[derive(Debug)]
pub(crate) struct Comparison {
    /// The bounds: one pair for all frames, or one for each.
    pub(super) bounds: Vec<Bounds>,
    pub(super) channel_count: u64,
}

impl Comparison {
    pub(crate) fn everywhere(above: Option<f64>, below: Option<f64>) -> Self {
        Self { bounds: vec![Bounds { above, below }], channel_count: 1 }
    }
}

/// Sets each voxel of `output` to whether its value in `input` passes `test`.
#[inline(always)]
fn mark<T: Sample + bytemuck::Pod>(
    input: &Window<'_>,
    output: &mut Tile<'_>,
    test: impl Fn(T) -> bool,
) {
    let kernels = Kernels::best();
    output.map_from(input, |values: &[T], marks: &mut [u8]| {
        kernels.vectorize(
            #[inline(always)]
            || {
                for (mark, &value) in marks.iter_mut().zip(values) {
                    *mark = test(value).into();
                }
            },
        );
    });
}

/// Returns the greatest value of a type that is not above `cutoff` as a float64, unless all are.
/// Comparing with that spares converting each voxel.
fn greatest_not_above<T: Sample>(cutoff: f64, [least, greatest]: [T; 2]) -> Option<T> {
    if least.to_f64() > cutoff {
        return None;
    }
    let (mut low, mut high) = (least.to_key(), greatest.to_key());
    while low < high {
        let middle = high - (high - low) / 2;
        if T::from_key(middle).to_f64() > cutoff {
            high = middle - 1;
        } else {
            low = middle;
        }
    }
    Some(T::from_key(low))
}

impl LocalStep for Comparison {
    fn name(&self) -> &str {
        "threshold"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(Dtype::Bool))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let frame = output.time() * self.channel_count + output.channel();
        let Bounds { above, below } = self.bounds[frame as usize % self.bounds.len()];
        let input = &inputs[0];
        with_sample!(input.dtype(), T => {
            // Each of these casts gives the end of the type's range.
            let ends = [f64::NEG_INFINITY as T, f64::INFINITY as T];
            let number = above.filter(|above| !above.is_nan());
            let native = number.and_then(|above| greatest_not_above(above, ends));
            match (native, below) {
                (Some(limit), None) => mark(input, output, |value: T| value > limit),
                _ => mark(input, output, |value: T| {
                    let value = value.to_f64();
                    let is_above = above.is_none_or(|above| value > above);
                    is_above & below.is_none_or(|below| value < below)
                }),
            }
        });
        Ok(())
    }
}

/// Reads any volume as a mask.
#[derive(Debug)]
pub(crate) struct NotZero;

impl NotZero {
    pub(crate) fn of(stream: Stream) -> Result<Stream> {
        if stream.metadata.dtype == Dtype::Bool { Ok(stream) } else { stream.then(Self) }
    }
}

impl LocalStep for NotZero {
    fn name(&self) -> &str {
        "threshold"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(Dtype::Bool))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let input = &inputs[0];
        with_sample!(input.dtype(), T => mark(input, output, |value: T| value != T::default()));
        Ok(())
    }
}

/// Makes the mask of the background of any volume.
#[derive(Debug)]
pub(crate) struct IsZero;

impl LocalStep for IsZero {
    fn name(&self) -> &str {
        "threshold"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(Dtype::Bool))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let input = &inputs[0];
        with_sample!(input.dtype(), T => mark(input, output, |value: T| value == T::default()));
        Ok(())
    }
}
