//! The messages that have arrived for one round, in no order.

use std::sync::Arc;

use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Envelope, Record, Records};
use hashbrown::HashMap;

use super::chain::{STAGING_BYTES, Spilled};
use super::{Body, Router};
use crate::Result;
use crate::blocks::spill::Store;
use crate::transport::{Buffer, Pool};

/// What it will cost to index a record, for a spill or for the inbox.
const INDEX_BYTES_PER_RECORD: u64 = 16;
const MIN_BATCH_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct MessageQueue {
    pub(super) batches: Vec<Buffer>,
    /// The number of records in `batches`.
    pub(super) record_count: u64,
    pub(super) chains: HashMap<BlockId, Spilled>,
    pub(super) large_messages: Vec<(Envelope, Body)>,
    /// The large messages before this index are spilled.
    spilled_large_count: usize,
    batch_bytes: u64,
    large_bytes: u64,
}

impl MessageQueue {
    pub(super) fn add_batch(&mut self, batch: Buffer, record_count: u64) {
        self.batch_bytes += batch.memory_bytes();
        self.record_count += record_count;
        self.batches.push(batch);
    }

    /// Copies one record into the queue. Each batch for that is twice as long as those before.
    #[inline]
    pub(super) fn add_record(&mut self, record: &Record<'_>, pool: &Arc<Pool>) {
        let bytes = record.bytes();
        if self.batches.last().is_none_or(|last| last.spare_bytes() < bytes.len()) {
            let capacity = (2 * self.batch_bytes as usize).clamp(MIN_BATCH_BYTES, STAGING_BYTES);
            self.add_batch(pool.take(capacity.max(bytes.len())), 0);
        }
        self.batches.last_mut().expect("there is room now").extend(bytes);
        self.record_count += 1;
    }

    pub(super) fn add_large(&mut self, envelope: Envelope, body: Buffer) {
        self.large_bytes += body.memory_bytes();
        self.large_messages.push((envelope, Body::Resident(body)));
    }

    /// Takes over the messages of `other`, which must be for other blocks than this queue's.
    pub(super) fn append(&mut self, other: Self) {
        self.batches.extend(other.batches);
        self.chains.extend(other.chains);
        self.large_messages.extend(other.large_messages);
        self.record_count += other.record_count;
        self.batch_bytes += other.batch_bytes;
        self.large_bytes += other.large_bytes;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.chains.is_empty() && self.large_messages.is_empty()
    }

    /// Returns the memory that is not in use yet, but will be when the queue is indexed.
    pub(super) fn promised_bytes(&self) -> u64 {
        self.record_count * INDEX_BYTES_PER_RECORD
    }

    /// Returns what spilling the batches would free.
    pub(super) fn small_bytes(&self) -> u64 {
        self.batch_bytes + self.promised_bytes()
    }

    /// Returns what spilling everything would free.
    pub(super) fn memory_bytes(&self) -> u64 {
        self.small_bytes() + self.large_bytes
    }

    pub(super) fn spill_large(&mut self, store: &Arc<Store>) -> Result<()> {
        for (_, body) in &mut self.large_messages[self.spilled_large_count..] {
            self.large_bytes -= body.spill(store)?;
            self.spilled_large_count += 1;
        }
        Ok(())
    }

    /// Sorts the records by receiver, so that a block can later load its own and no others.
    pub(super) fn spill_batches(&mut self, router: &Router) -> Result<()> {
        if self.batches.is_empty() {
            return Ok(());
        }
        let mut places = Vec::with_capacity(self.record_count as usize);
        for (index, batch) in (0u32..).zip(&self.batches) {
            places.extend(Records::new(batch).map(|(at, r)| (r.envelope().to, index, at as u32)));
        }
        places.sort_unstable();
        let mut staging = router.pool.take(STAGING_BYTES);
        for run in places.chunk_by(|a, b| a.0 == b.0) {
            let record = |&(_, batch, at): &(_, u32, u32)| {
                Record::parse(&self.batches[batch as usize][at as usize..])
            };
            let chain = self.chains.entry(run[0].0).or_default();
            chain.append(run.iter().filter_map(record), router, &mut staging)?;
        }
        self.batches.clear();
        (self.batch_bytes, self.record_count) = (0, 0);
        Ok(())
    }

    /// Empties the queue, and keeps its lists' memory for another round.
    pub(super) fn clear(&mut self) {
        self.batches.clear();
        self.chains.clear();
        self.large_messages.clear();
        (self.record_count, self.spilled_large_count) = (0, 0);
        (self.batch_bytes, self.large_bytes) = (0, 0);
    }
}
