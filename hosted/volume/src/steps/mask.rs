//! Sets the voxels outside a mask to zero.

use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::Kernels;

use super::NotZero;
use crate::chain::{Operation, Walk};
use crate::dtype::with_bits;
use crate::engine::Stream;
use crate::{LocalStep, Metadata, Stencil, Step, Tile, Volume, Window};

/// Keeps the voxels where another volume is not zero, and sets the others to zero.
#[derive(Clone, Debug)]
#[must_use]
pub struct Mask {
    mask: Volume,
}

impl Mask {
    /// Creates the step. `mask` gets the selection of the chain's input, unless it has the selected
    /// shape. If it lacks time or channels, it serves each.
    pub fn with(mask: Volume) -> Self {
        Self { mask }
    }
}

impl Operation for Mask {
    fn name(&self) -> &str {
        "mask"
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        vec![&self.mask]
    }

    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let mask = NotZero::of(walk.side_input(&self.mask, &input.metadata, "--with")?)?;
        Stream::of_step(Arc::new(Masking), vec![input, mask])
    }
}

impl From<Mask> for Step {
    fn from(mask: Mask) -> Self {
        Self(Arc::new(mask))
    }
}

/// Its second input is bool.
#[derive(Debug)]
struct Masking;

impl LocalStep for Masking {
    fn name(&self) -> &str {
        "mask"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        with_bits!(output.dtype(), B => keep::<B>(inputs, output));
        Ok(())
    }
}

fn keep<V: Pod>(inputs: &[Window<'_>], output: &mut Tile<'_>) {
    let [depth, height, _] = output.shape();
    Kernels::best().vectorize(
        #[inline(always)]
        || {
            for z in 0..depth {
                for y in 0..height {
                    let pairs = inputs[0].row::<V>(z, y).iter().zip(inputs[1].row::<u8>(z, y));
                    for (to, (&value, &mark)) in output.row_mut(z, y).iter_mut().zip(pairs) {
                        *to = if mark == 0 { V::zeroed() } else { value };
                    }
                }
            }
        },
    );
}
