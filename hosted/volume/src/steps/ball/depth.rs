//! The distance along z to the nearest seed, at a cost that does not grow with the reach.
//!
//! The distance to the seeds behind is carried from plane to plane. That to the seeds ahead is
//! found for a whole segment of planes at once, by going backward from the end of the window. The
//! planes that come into the window after that are tracked by themselves.

use gabion::Result;
use gabion_accel::Kernels;
use gabion_accel::steps::{self, Minimum};

use crate::region::voxel_count;
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};

/// Makes uint16 of a mask. A result above `reach` only says that no seed is within that.
#[derive(Debug)]
pub(super) struct DepthDistance {
    pub(super) name: &'static str,
    /// The value of a seed.
    pub(super) seed: u8,
    pub(super) reach: u16,
}

/// The distances that one row carries along z.
struct RowState<'a> {
    behind: &'a mut [u16],
    /// The distance to the seeds that have come into the window during the current segment.
    entered: &'a mut [u16],
    /// For each plane of the segment, the distance to the seeds that were in the window at its
    /// start.
    ahead: &'a mut [u16],
}

impl DepthDistance {
    fn segment_len(&self) -> usize {
        usize::from(self.reach) + 1
    }

    /// Returns the rows of a [`RowState`].
    fn state_row_count(&self) -> usize {
        self.segment_len() + 2
    }

    /// Starts a segment at its plane `phase`. `marks` gives the rows from that plane on.
    fn look_ahead<'m>(
        &self,
        state: &mut RowState<'_>,
        phase: usize,
        marks: impl Fn(usize) -> &'m [u8],
    ) {
        let running = &mut *state.entered;
        let width = running.len();
        running.fill(u16::MAX);
        for index in (0..self.segment_len()).rev() {
            steps::step_away(Kernels::best(), marks(index), self.seed, running);
            if phase + index < self.segment_len() {
                state.ahead[(phase + index) * width..][..width].copy_from_slice(running);
            }
        }
        running.fill(u16::MAX);
    }
}

impl LocalStep for DepthDistance {
    fn name(&self) -> &str {
        self.name
    }

    /// Repeats the edge beyond the volume, because a copy of the edge is never nearer than the edge
    /// itself.
    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let halo = [self.reach.into(), 0, 0];
        Ok(Stencil::new(Dtype::U16).halo(halo).modes([Mode::Nearest; 3]).with_fixed_cost())
    }

    fn scratch_bytes(&self, [_, height, width]: [u64; 3]) -> u64 {
        voxel_count(&[height, self.state_row_count() as u64, width, size_of::<u16>() as u64])
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let input = &inputs[0];
        let kernels = Kernels::best();
        let [depth, _, width] = output.shape();
        let reach = usize::from(self.reach);
        let first_phase = (output.corner()[0] % self.segment_len() as u64) as usize;
        let states = bytemuck::cast_slice_mut(scratch).chunks_mut(self.state_row_count() * width);
        for (y, rows) in states.enumerate() {
            let (behind, rows) = rows.split_at_mut(width);
            let (entered, ahead) = rows.split_at_mut(width);
            let mut state = RowState { behind, entered, ahead };
            if !input.is_continued() {
                state.behind.fill(u16::MAX);
                for z in 0..reach {
                    steps::step_away(kernels, input.row(z, y), self.seed, state.behind);
                }
            }
            for z in 0..depth {
                let marks = |index: usize| input.row(z + reach + index, y);
                let phase = (first_phase + z) % self.segment_len();
                if phase == 0 || (z == 0 && !input.is_continued()) {
                    self.look_ahead(&mut state, phase, marks);
                } else {
                    steps::step_nearer(kernels, marks(reach), self.seed, self.reach, state.entered);
                }
                steps::step_away(kernels, marks(0), self.seed, state.behind);
                let ahead = &state.ahead[phase * width..];
                let out = output.row_mut(z, y);
                steps::combine::<u16, Minimum>(kernels, state.behind, ahead, out);
                steps::accumulate::<u16, Minimum>(kernels, state.entered, out);
            }
        }
        Ok(())
    }
}
