//! The messages of blocks that take steps without a barrier: one pile for each block and step.

use std::sync::Arc;

use gabion_core::blocks::{BlockId, Dataflow, Envelope, Records};
use hashbrown::{HashMap, HashSet};

use super::Post;
use super::pile::Pile;
use crate::blocks::locals::Locals;
use crate::transport::{Buffer, Pool};
use crate::{Error, Result};

/// A block's local index, and the step that gets the messages.
type Key = (usize, u32);

pub(crate) struct Flow {
    pub(crate) dataflow: Dataflow,
    locals: Locals,
    piles: HashMap<Key, Pile>,
    /// The piles that take memory, and their sum.
    resident: HashSet<Key>,
    pub(super) memory_bytes: u64,
}

impl Flow {
    pub(crate) fn new(dataflow: Dataflow, locals: Locals) -> Self {
        Self { dataflow, locals, piles: HashMap::new(), resident: HashSet::new(), memory_bytes: 0 }
    }

    /// Copies each record of `chunk` to its block, so that the blocks need not run together.
    pub(super) fn add_chunk(&mut self, step: u32, chunk: &[u8], pool: &Arc<Pool>) -> Result<()> {
        let mut records = Records::new(chunk);
        for (_, record) in &mut records {
            self.add(record.envelope().to, step, |pile| pile.add_record(&record, pool))?;
        }
        if !records.is_exhausted() {
            return Err(Error::transport("a chunk of messages is cut short"));
        }
        Ok(())
    }

    pub(super) fn add_parcel(&mut self, step: u32, envelope: Envelope, body: Buffer) -> Result<()> {
        self.add(envelope.to, step, |pile| pile.add_parcel(envelope, body))
    }

    /// Records that one source of each of `targets` has sent all that it has for `step`.
    pub(crate) fn handle_sources(
        &mut self,
        step: u32,
        targets: impl IntoIterator<Item = BlockId>,
    ) -> Result<()> {
        for target in targets {
            self.dataflow.handle_source(self.find(target)?, step);
        }
        Ok(())
    }

    /// The memory that reading the spilled messages of a block's `step` takes.
    pub(super) fn reload_bytes(&self, local: usize, step: u32) -> u64 {
        let Some(pile) = self.piles.get(&(local, step)) else { return 0 };
        let largest_bytes = pile.parcels.iter().map(|(_, body)| body.spilled_bytes()).max();
        let spilled = pile.chains.values().next().copied().unwrap_or_default();
        spilled.reload_bytes(largest_bytes.unwrap_or(0))
    }

    /// Takes out the messages of a block's `step`.
    pub(super) fn take(&mut self, local: usize, step: u32) -> Pile {
        let pile = self.piles.remove(&(local, step)).unwrap_or_default();
        self.resident.remove(&(local, step));
        self.memory_bytes -= pile.memory_bytes();
        pile
    }

    /// Takes out all messages that are left. They must be for one step.
    pub(crate) fn take_all(&mut self) -> Pile {
        let mut all = Pile::default();
        self.piles.drain().for_each(|(_, pile)| all.append(pile));
        self.resident.clear();
        self.memory_bytes = 0;
        all
    }

    pub(super) fn spill(&mut self, post: &Post) -> Result<()> {
        let mut keys = Vec::from_iter(self.resident.drain());
        keys.sort_unstable();
        for key in keys {
            let pile = self.piles.get_mut(&key).expect("a resident pile exists");
            let before_bytes = pile.memory_bytes();
            let spilled = pile.spill_parcels(&post.store).and_then(|()| pile.spill_chunks(post));
            self.memory_bytes -= before_bytes - pile.memory_bytes();
            spilled?;
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, to: BlockId, step: u32, add: impl FnOnce(&mut Pile)) -> Result<()> {
        let key = (self.find(to)?, step);
        let pile = self.piles.entry(key).or_default();
        let before_bytes = pile.memory_bytes();
        if before_bytes == 0 {
            self.resident.insert(key);
        }
        add(pile);
        self.memory_bytes += pile.memory_bytes() - before_bytes;
        Ok(())
    }

    #[inline]
    fn find(&self, id: BlockId) -> Result<usize> {
        let absent =
            || Error::Usage(format!("block {id} is not on the rank that its assigner names"));
        self.locals.get(id).ok_or_else(absent)
    }
}
