//! Collects the labels of one box's ghosts, and passes them on to the boxes that wait for them.

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Context, Loader, Saver, Spill};

use crate::engine::BlockIds;
use crate::flood::layout::{Update, send_updates};

/// The kinds of block.
pub(super) const VOXELS: u32 = 0;
pub(super) const RELAY: u32 = 1;
pub(super) const KIND_COUNT: u32 = 2;

/// Says that a ghost of a neighbour has the same label as a ghost of this box.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Forward {
    pub(super) ghost: u32,
    pub(super) neighbour: u32,
    /// The place of the neighbour's ghost.
    pub(super) place: u32,
}

#[derive(Default)]
pub(super) struct Relay {
    /// The forwards of this box, sorted by their ghosts.
    forwards: Vec<Forward>,
    labelled: Vec<Update>,
}

/// Appends `items` without any spare room, which would count against the budget.
fn append<V: Copy>(list: &mut Vec<V>, items: &[V]) {
    list.reserve_exact(items.len());
    list.extend_from_slice(items);
}

impl Relay {
    /// The most memory that a relay keeps for each voxel on a face.
    pub(super) const KEPT_BYTES: u64 = (size_of::<Forward>() + size_of::<Update>()) as u64;

    /// Takes the forwards of its own box and the labels that have arrived, and passes those on.
    pub(super) fn pass_on(&mut self, ids: BlockIds, context: &mut Context<'_>) -> Result<()> {
        let own_voxels = ids.id(VOXELS, ids.index(context.id()));
        let forward_count = self.forwards.len();
        let first_new = self.labelled.len();
        for message in context.messages()? {
            let message = message?;
            if message.sender().block() == own_voxels {
                append(&mut self.forwards, message.as_slice()?);
            } else {
                append(&mut self.labelled, message.as_slice()?);
            }
        }
        if self.forwards.len() > forward_count {
            self.forwards.sort_unstable_by_key(|forward| forward.ghost);
        }
        // The `detail` of these is the neighbour that they go to.
        let mut outgoing = Vec::new();
        for &Update { place: ghost, value, .. } in &self.labelled[first_new..] {
            let first = self.forwards.partition_point(|forward| forward.ghost < ghost);
            let waiting =
                self.forwards[first..].iter().take_while(|forward| forward.ghost == ghost);
            outgoing.extend(waiting.map(|to| Update {
                place: to.place,
                detail: to.neighbour,
                value,
            }));
        }
        outgoing.sort_unstable_by_key(|update| update.detail);
        for updates in outgoing.chunk_by(|a, b| a.detail == b.detail) {
            send_updates(context, ids.id(RELAY, updates[0].detail), updates.iter().copied())?;
        }
        Ok(())
    }

    /// Hands all labels to the voxels of its box.
    pub(super) fn finish(self, ids: BlockIds, context: &mut Context<'_>) -> Result<()> {
        send_updates(context, ids.id(VOXELS, ids.index(context.id())), self.labelled.into_iter())
    }
}

impl Spill for Relay {
    fn memory_bytes(&self) -> u64 {
        self.forwards.memory_bytes() + self.labelled.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.forwards)?;
        out.put_slice(&self.labelled)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self { forwards: input.take_vec()?, labelled: input.take_vec()? })
    }
}
