//! The messages that have arrived for one round, in no order.

use std::sync::Arc;

use gabion_core::blocks::{BlockId, Envelope, Record, Records};
use hashbrown::HashMap;

use super::chain::{STAGING_BYTES, Spilled};
use super::{Body, Post};
use crate::Result;
use crate::blocks::spill::Store;
use crate::transport::{Buffer, Pool};

/// What it will cost to index a record, for a spill or for the inbox.
const INDEX_BYTES_PER_RECORD: u64 = 16;
const MIN_CHUNK_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Pile {
    pub(super) chunks: Vec<Buffer>,
    /// The number of records in `chunks`.
    pub(super) record_count: u64,
    pub(super) chains: HashMap<BlockId, Spilled>,
    pub(super) parcels: Vec<(Envelope, Body)>,
    /// The parcels before this index are spilled.
    spilled_parcel_count: usize,
    chunk_bytes: u64,
    parcel_bytes: u64,
}

impl Pile {
    pub(super) fn add_chunk(&mut self, chunk: Buffer, record_count: u64) {
        self.chunk_bytes += chunk.memory_bytes();
        self.record_count += record_count;
        self.chunks.push(chunk);
    }

    /// Copies one record into the pile. Each chunk for that is twice as long as those before.
    #[inline]
    pub(super) fn add_record(&mut self, record: &Record<'_>, pool: &Arc<Pool>) {
        let bytes = record.bytes();
        if self.chunks.last().is_none_or(|last| last.spare_bytes() < bytes.len()) {
            let capacity = (2 * self.chunk_bytes as usize).clamp(MIN_CHUNK_BYTES, STAGING_BYTES);
            self.add_chunk(pool.take(capacity.max(bytes.len())), 0);
        }
        self.chunks.last_mut().expect("there is room now").extend(bytes);
        self.record_count += 1;
    }

    pub(super) fn add_parcel(&mut self, envelope: Envelope, body: Buffer) {
        self.parcel_bytes += body.memory_bytes();
        self.parcels.push((envelope, Body::Resident(body)));
    }

    /// Takes over the messages of `other`, which are for other blocks than its own.
    pub(super) fn append(&mut self, other: Self) {
        self.chunks.extend(other.chunks);
        self.chains.extend(other.chains);
        self.parcels.extend(other.parcels);
        self.record_count += other.record_count;
        self.chunk_bytes += other.chunk_bytes;
        self.parcel_bytes += other.parcel_bytes;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.chains.is_empty() && self.parcels.is_empty()
    }

    /// The memory that is not in use yet, but will be when the pile is indexed.
    pub(super) fn promised_bytes(&self) -> u64 {
        self.record_count * INDEX_BYTES_PER_RECORD
    }

    /// What spilling the chunks would free.
    pub(super) fn small_bytes(&self) -> u64 {
        self.chunk_bytes + self.promised_bytes()
    }

    /// What spilling everything would free.
    pub(super) fn memory_bytes(&self) -> u64 {
        self.small_bytes() + self.parcel_bytes
    }

    pub(super) fn spill_parcels(&mut self, store: &Arc<Store>) -> Result<()> {
        for (_, body) in &mut self.parcels[self.spilled_parcel_count..] {
            self.parcel_bytes -= body.spill(store)?;
            self.spilled_parcel_count += 1;
        }
        Ok(())
    }

    /// Sorts the records by receiver, so that a block can later load its own and no others.
    pub(super) fn spill_chunks(&mut self, post: &Post) -> Result<()> {
        if self.chunks.is_empty() {
            return Ok(());
        }
        let mut places = Vec::with_capacity(self.record_count as usize);
        for (index, chunk) in (0u32..).zip(&self.chunks) {
            places.extend(Records::new(chunk).map(|(at, r)| (r.envelope().to, index, at as u32)));
        }
        places.sort_unstable();
        let mut staging = post.pool.take(STAGING_BYTES);
        for run in places.chunk_by(|a, b| a.0 == b.0) {
            let record = |&(_, chunk, at): &(_, u32, u32)| {
                Record::parse(&self.chunks[chunk as usize][at as usize..])
            };
            let chain = self.chains.entry(run[0].0).or_default();
            chain.append(run.iter().filter_map(record), post, &mut staging)?;
        }
        self.chunks.clear();
        (self.chunk_bytes, self.record_count) = (0, 0);
        Ok(())
    }

    /// Empties the pile, and keeps its lists' memory for another round.
    pub(super) fn clear(&mut self) {
        self.chunks.clear();
        self.chains.clear();
        self.parcels.clear();
        (self.record_count, self.spilled_parcel_count) = (0, 0);
        (self.chunk_bytes, self.parcel_bytes) = (0, 0);
    }
}
