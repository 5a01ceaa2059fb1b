//! Finds the voxels of a plane that a ball around some seed reaches.
//!
//! Each row first finds its squared distances along z and x. What those leave of the radius is a
//! number of steps along y: the row's *cover*. One sweep down the plane and one up carry that on.

use bytemuck::{Pod, cast_slice_mut};
use gabion::Result;
use gabion_accel::Kernels;
use gabion_accel::steps::{self, Float};

use super::Ball;
use crate::parabolas::{LineTransform, Metric, line_scratch_len};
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
    /// Sets each of `covers` to the number of voxels along y that the ball still reaches from its
    /// square on, with that voxel itself.
    fn find_covers<R: Float>(&self, squares: &[R], covers: &mut [u16]) {
        /// Adding this to a small whole number leaves that in the low bits.
        const SHIFTER: f32 = (1 << (f32::MANTISSA_DIGITS - 1)) as f32;
        let Ball { weights, limit, reach, .. } = self.ball;
        let limit = R::from_sample(limit);
        let scale = R::from_sample(1.0 / weights[1]);
        let most = reach[1] as f32;
        Kernels::best().vectorize(
            #[inline(always)]
            move || {
                for (cover, &square) in covers.iter_mut().zip(squares) {
                    let rest = (limit - square) * scale;
                    let step_count = if size_of::<R>() == size_of::<f32>() {
                        rest.to_f32().sqrt().floor()
                    } else {
                        rest.to_f64().sqrt().floor() as f32
                    };
                    let step_count = if step_count < most { step_count } else { most };
                    let count = if square <= limit { step_count + 1.0 } else { 0.0 };
                    *cover = (count + SHIFTER).to_bits() as u16;
                }
            },
        );
    }

    fn mark<R: Float + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let Ball { weights, reach, .. } = self.ball;
        let kernels = Kernels::best();
        let [depth, height, width] = output.shape();
        let [_, padded_height, padded_width] = input.shape();
        let [top, left] = [reach[1], reach[2]].map(|len| len as usize);
        let mut along_x =
            LineTransform::<R>::new(padded_width, Metric { weight: weights[2], reach: reach[2] });
        let depth_reach = reach[0] as u16;
        let depth_weight = R::from_sample(weights[0]);
        let mut squares = vec![R::default(); width];
        let covers: &mut [u16] = &mut cast_slice_mut(scratch)[..padded_height * width];
        for z in 0..depth {
            for y in 0..padded_height {
                let (above, own) = covers[..(y + 1) * width].split_at_mut(y * width);
                steps::square_within(
                    kernels,
                    input.row(z, y),
                    depth_reach,
                    depth_weight,
                    along_x.line_mut(),
                );
                along_x.transform_into(left, &mut squares);
                self.find_covers(&squares, own);
                if let Some(above) = above.rchunks(width).next() {
                    steps::carry_covers(kernels, above, own);
                }
            }
            for y in (top..padded_height).rev() {
                let (own, below) = covers[y * width..].split_at_mut(width);
                steps::carry_covers(kernels, below, own);
                if y < top + height {
                    steps::mark_covered(kernels, own, self.seed, output.row_mut(z, y - top));
                }
            }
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

    /// Sets aside the covers of a plane, and room for the lines, which have memory of their own.
    fn scratch_bytes(&self, [_, height, width]: [u64; 3]) -> u64 {
        let [_, top, left] = self.ball.reach;
        let covers_bytes = (height + 2 * top).saturating_mul(width * size_of::<u16>() as u64);
        let lines_len = line_scratch_len(width + 2 * left) + width;
        covers_bytes.saturating_add(lines_len * size_of::<f64>() as u64)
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
