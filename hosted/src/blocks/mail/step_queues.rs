//! The messages of blocks that take steps without a barrier: one queue for each block and step.

use std::sync::Arc;

use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Dataflow, Envelope, Records};
use hashbrown::{HashMap, HashSet};

use super::Router;
use super::queue::MessageQueue;
use crate::blocks::locals::Locals;
use crate::transport::{Buffer, Pool};
use crate::{Error, Result};

/// A block's local index, and the step that gets the messages.
type Key = (usize, u32);

pub(crate) struct StepQueues {
    pub(crate) dataflow: Dataflow,
    locals: Locals,
    queues: HashMap<Key, MessageQueue>,
    /// The queues that take memory. `memory_bytes` is their total size.
    resident: HashSet<Key>,
    pub(super) memory_bytes: u64,
}

impl StepQueues {
    pub(crate) fn new(dataflow: Dataflow, locals: Locals) -> Self {
        Self { dataflow, locals, queues: HashMap::new(), resident: HashSet::new(), memory_bytes: 0 }
    }

    /// Copies each record of `batch` to its block, so that the blocks need not run together.
    pub(super) fn add_batch(&mut self, step: u32, batch: &[u8], pool: &Arc<Pool>) -> Result<()> {
        let mut records = Records::new(batch);
        for (_, record) in &mut records {
            self.add(record.envelope().to, step, |queue| queue.add_record(&record, pool))?;
        }
        if !records.is_exhausted() {
            return Err(Error::transport("a batch of messages is cut short"));
        }
        Ok(())
    }

    pub(super) fn add_large(&mut self, step: u32, envelope: Envelope, body: Buffer) -> Result<()> {
        self.add(envelope.to, step, |queue| queue.add_large(envelope, body))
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

    /// Returns the memory that reading the spilled messages of a block's `step` takes.
    pub(super) fn reload_bytes(&self, local: usize, step: u32) -> u64 {
        let Some(queue) = self.queues.get(&(local, step)) else { return 0 };
        let largest_bytes = queue.large_messages.iter().map(|(_, body)| body.spilled_bytes()).max();
        let spilled = queue.chains.values().next().copied().unwrap_or_default();
        spilled.reload_bytes(largest_bytes.unwrap_or(0))
    }

    /// Takes out the messages of a block's `step`.
    pub(super) fn take(&mut self, local: usize, step: u32) -> MessageQueue {
        let queue = self.queues.remove(&(local, step)).unwrap_or_default();
        self.resident.remove(&(local, step));
        self.memory_bytes -= queue.memory_bytes();
        queue
    }

    /// Takes out all messages that are left. They must be for one step.
    pub(crate) fn take_all(&mut self) -> MessageQueue {
        let mut all = MessageQueue::default();
        for (_, queue) in self.queues.drain() {
            all.append(queue);
        }
        self.resident.clear();
        self.memory_bytes = 0;
        all
    }

    pub(super) fn spill(&mut self, router: &Router) -> Result<()> {
        let mut keys = Vec::from_iter(self.resident.drain());
        keys.sort_unstable();
        for key in keys {
            let queue = self.queues.get_mut(&key).expect("a resident queue exists");
            let before_bytes = queue.memory_bytes();
            let spilled =
                queue.spill_large(&router.store).and_then(|()| queue.spill_batches(router));
            self.memory_bytes -= before_bytes - queue.memory_bytes();
            spilled?;
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, to: BlockId, step: u32, add: impl FnOnce(&mut MessageQueue)) -> Result<()> {
        let key = (self.find(to)?, step);
        let queue = self.queues.entry(key).or_default();
        let before_bytes = queue.memory_bytes();
        if before_bytes == 0 {
            self.resident.insert(key);
        }
        add(queue);
        self.memory_bytes += queue.memory_bytes() - before_bytes;
        Ok(())
    }

    #[inline]
    fn find(&self, id: BlockId) -> Result<usize> {
        let absent =
            || Error::Usage(format!("block {id} is not on the rank that its assigner names"));
        self.locals.get(id).ok_or_else(absent)
    }
}
