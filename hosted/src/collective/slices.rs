//! The collectives of a [`World`], on slices of plain values.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gabion_core::Rank;
use gabion_core::driver::group::{Action, Edge, Intent, Move};

use super::Call;
use super::operation::Operation;
use crate::transport::MAX_RING_BYTES;
use crate::{Error, Result, World};

/// From this length on, fewer bytes are worth twice the rounds.
const MIN_HALVED_BYTES: usize = 16 << 10;
/// A long slice goes in segments, which stay in the cache from one round to the next.
const SEGMENT_BYTES: usize = 512 << 10;
/// With many ranks a segment is longer, so that each rank's part of it is worth a message.
const MIN_PART_BYTES: usize = 4 << 10;
/// The root of a long broadcast waits for all ranks after this many segments.
const SEGMENTS_PER_BARRIER: usize = 8;

/// These are the fastest collectives, because their values travel as they are. Each is
/// *collective*, and fails if any rank has failed, is in another call, or has a slice of another
/// size. `T` must be aligned to at most 16 bytes.
impl World {
    /// Replaces each of `values` by the combination of all ranks' values at its index. They
    /// combine as in [`all_reduce_pairwise`](Self::all_reduce_pairwise), so every rank gets the
    /// same bits, on any hosts and for any length.
    ///
    /// ```
    /// gabion::World::builder().ranks(3).run(|world| {
    ///     let mut sums = [1.0, f64::from(world.rank().0)];
    ///     world.all_reduce_slice(&mut sums, |a, b| a + b)?;
    ///     assert_eq!(sums, [3.0, 3.0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), gabion::Error>(())
    /// ```
    #[inline]
    pub fn all_reduce_slice<T: Pod>(
        &self,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.run_operation(intent(Call::AllReduceSlice, 0, values)?, |operation| {
            let team = operation.team;
            if size_of_val(values) < MIN_HALVED_BYTES {
                let mut moves = team.butterfly.iter();
                return moves
                    .try_for_each(|one| operation.apply(one.edge, one.action, values, &combine));
            }
            let segment_bytes = SEGMENT_BYTES.max(MIN_PART_BYTES * self.rank_count() as usize);
            for segment in values.chunks_mut(segment_bytes.div_ceil(size_of::<T>())) {
                for Move { edge, action, range } in team.cube.all_reduce_by_halves(segment.len()) {
                    operation.apply(edge, action, &mut segment[range], &combine)?;
                }
            }
            Ok(())
        })
    }

    /// Fills `all` with every rank's `own` values, in rank order.
    ///
    /// # Errors
    /// Also if `all` has not exactly the room for that. The world stands then.
    #[inline]
    pub fn all_gather_slice<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        let len = own.len();
        let rank_count = self.rank_count() as usize;
        if len.checked_mul(rank_count) != Some(all.len()) {
            return Err(Error::Usage(format!(
                "{rank_count} ranks of {len} values do not fill a slice of {}",
                all.len()
            )));
        }
        all[self.rank().index() * len..][..len].copy_from_slice(own);
        self.run_operation(intent(Call::AllGatherSlice, 0, own)?, |operation| {
            for Move { edge, action, range } in &operation.team.all_gather {
                operation.copy(*edge, *action, &mut all[range.start * len..range.end * len])?;
            }
            Ok(())
        })
    }

    /// Replaces `values` by those of `root`.
    ///
    /// With up to 1 KiB, a rank may return before others have entered. If those then make another
    /// call, a later collective reports that.
    ///
    /// # Errors
    /// Also if there is no such rank. The world stands then.
    #[inline]
    pub fn broadcast_slice<T: Pod>(&self, root: Rank, values: &mut [T]) -> Result<()> {
        self.require_root(root)?;
        self.run_operation(intent(Call::BroadcastSlice, root.0, values)?, |operation| {
            let bytes: &mut [u8] = cast_slice_mut(values);
            if bytes.len() <= MAX_RING_BYTES {
                operation.pass_down(root, bytes)?;
                return if operation.stamp.must_synchronize() {
                    operation.barrier()
                } else {
                    Ok(())
                };
            }
            for segments in bytes.chunks_mut(SEGMENTS_PER_BARRIER * SEGMENT_BYTES) {
                segments
                    .chunks_mut(SEGMENT_BYTES)
                    .try_for_each(|own| operation.pass_down(root, own))?;
                operation.barrier()?;
            }
            Ok(())
        })
    }
}

#[inline]
fn intent<T>(call: Call, object: u32, values: &[T]) -> Result<Intent> {
    if align_of::<T>() > 16 {
        let name = std::any::type_name::<T>();
        return Err(Error::Encoding(format!("{name} is aligned to more than 16 bytes")));
    }
    Ok(Intent { bytes: size_of_val(values) as u64, ..call.about(object) })
}

impl Operation<'_> {
    #[inline]
    fn apply<T: Pod>(
        &mut self,
        edge: Edge,
        action: Action,
        values: &mut [T],
        combine: &impl Fn(T, T) -> T,
    ) -> Result<()> {
        if matches!(action, Action::Send | Action::Replace) {
            return self.copy(edge, action, values);
        }
        let theirs = self.receive_like(edge, values)?;
        let pairs = values.iter_mut().zip(theirs);
        if action == Action::CombineLower {
            pairs.for_each(|(own, &theirs)| *own = combine(theirs, *own));
        } else {
            pairs.for_each(|(own, &theirs)| *own = combine(*own, theirs));
        }
        Ok(())
    }

    /// Sends or replaces `values`.
    #[inline]
    fn copy<T: Pod>(&mut self, edge: Edge, action: Action, values: &mut [T]) -> Result<()> {
        let bytes: &mut [u8] = cast_slice_mut(values);
        if action == Action::Send {
            self.send(edge, bytes);
        } else {
            bytes.copy_from_slice(self.receive_like(edge, bytes)?);
        }
        Ok(())
    }

    #[inline]
    fn pass_down(&mut self, root: Rank, bytes: &mut [u8]) -> Result<()> {
        let cube = self.team.cube;
        if let Some(parent) = cube.parent(root) {
            self.copy(parent, Action::Replace, bytes)?;
        }
        for child in cube.children(root).rev() {
            self.send(child, bytes);
        }
        Ok(())
    }

    /// Receives as many values as `own` has.
    #[inline]
    fn receive_like<T: Pod>(&mut self, edge: Edge, own: &[T]) -> Result<&[T]> {
        let bytes = self.receive(edge)?;
        if bytes.len() != size_of_val(own) {
            return Err(Error::usage("the ranks disagree on the type of their values"));
        }
        Ok(if bytes.is_empty() { &[] } else { cast_slice(bytes) })
    }
}
