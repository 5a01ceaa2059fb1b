//! Finds the voxels of a plane that a ball around some seed reaches.

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::Kernels;
use gabion_accel::steps::{self, Float};

use super::Ball;
use crate::parabolas::{Metric, PlaneTransform, plane_scratch_len};
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};

/// Makes a mask of the distances along z to the nearest seed. A voxel that is reached gets the
/// value of a seed, and the others the opposite.
#[derive(Debug)]
pub(super) struct PlaneReach {
    pub(super) name: &'static str,
    pub(super) seed: u8,
    pub(super) ball: Ball,
}

impl PlaneReach {
    fn mark<R: Float + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let Ball { weights, limit, reach, .. } = self.ball;
        let (kernels, [depth, height, width]) = (Kernels::best(), output.shape());
        let [_, padded_height, padded_width] = input.shape();
        let metrics = [1, 2].map(|axis| Metric { weight: weights[axis], reach: reach[axis] });
        let (limit, depth_weight) = (R::from_sample(limit), R::from_sample(weights[0]));
        let shape = [padded_height, padded_width];
        let mut plane = PlaneTransform::<R>::new(shape, metrics, bytemuck::cast_slice_mut(scratch));
        plane.stop_at(limit);
        let (top, left, depth_reach) = (reach[1] as usize, reach[2] as usize, reach[0] as u16);
        for z in 0..depth {
            for (y, squares) in plane.squares_mut().chunks_mut(padded_width).enumerate() {
                steps::square_within(kernels, input.row(z, y), depth_reach, depth_weight, squares);
            }
            plane.transform(top..top + height, |y, squares| {
                let marks: &mut [u8] = output.row_mut(z, y - top);
                let (squares, opposite) = (&squares[left..left + width], self.seed ^ 1);
                kernels.vectorize(
                    #[inline(always)]
                    move || {
                        for (mark, &square) in marks.iter_mut().zip(squares) {
                            *mark = u8::from(square <= limit) ^ opposite;
                        }
                    },
                );
            });
        }
    }
}

impl LocalStep for PlaneReach {
    fn name(&self) -> &str {
        self.name
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let halo = [0, self.ball.reach[1], self.ball.reach[2]];
        Ok(Stencil::new(Dtype::Bool).halo(halo).modes([Mode::Nearest; 3]).with_fixed_cost())
    }

    fn scratch_bytes(&self, [_, height, width]: [u64; 3]) -> u64 {
        let padded = [height + 2 * self.ball.reach[1], width + 2 * self.ball.reach[2]];
        let value_bytes = if self.ball.is_wide { size_of::<f64>() } else { size_of::<f32>() };
        plane_scratch_len(padded).saturating_mul(value_bytes as u64)
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        if self.ball.is_wide {
            self.mark::<f64>(&inputs[0], output, scratch);
        } else {
            self.mark::<f32>(&inputs[0], output, scratch);
        }
        Ok(())
    }
}
