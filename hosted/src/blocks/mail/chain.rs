//! The spilled small messages of one block.
//!
//! Each segment starts with the address of the one before it. The list therefore lives in the
//! storage, and a block's share of memory stays the same however often its queue is spilled.
//!
//! A chain is loaded whole. Once it is long, each further payload is therefore stored by itself,
//! and a *stub* in a second chain says where.

use gabion_core::driver::blocks::{Record, Records};

use super::inbox::Entry;
use super::{MIN_LARGE_BYTES, Router};
use crate::Result;
use crate::blocks::spill::{Segment, Store};
use crate::transport::Buffer;

const LINK_BYTES: usize = size_of::<Segment>();

/// A staging buffer of this size holds a link and any record.
pub(super) const STAGING_BYTES: usize = 4 * MIN_LARGE_BYTES;

/// A shorter payload is not worth a call to the storage.
const MIN_STUBBED_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spilled {
    /// The records, and the stubs.
    pub(super) chains: [Chain; 2],
    /// The size of all the messages, counted as records.
    pub(super) bytes: u64,
}

impl Spilled {
    pub(super) fn append<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        router: &Router,
        staging: &mut Buffer,
    ) -> Result<()> {
        let [whole, stubs] = &mut self.chains;
        let bytes: u64 = records.clone().map(|record| record.bytes().len() as u64).sum();
        let is_long = whole.record_bytes as u64 + bytes > router.chain_bytes();
        let needs_stub =
            |record: &Record<'_>| is_long && record.payload().len() >= MIN_STUBBED_BYTES;
        self.bytes += bytes;
        let mut pointers = Vec::new();
        for record in records.clone().filter(needs_stub) {
            pointers.extend(Record::header(&record.envelope(), size_of::<Segment>() as u16));
            pointers.extend(bytemuck::bytes_of(&router.store.put(record.payload())?));
        }
        stubs.append(Records::new(&pointers).map(|(_, stub)| stub), &router.store, staging)?;
        whole.append(records.filter(|record| !needs_stub(record)), &router.store, staging)
    }

    pub(super) fn record_count(&self) -> usize {
        self.chains.iter().map(|chain| chain.record_count).sum()
    }

    /// Returns the memory that reading the messages takes. The chains are loaded at once. The other
    /// payloads are loaded one by one, and so are spilled large messages of up to `large_bytes`.
    pub(super) fn reload_bytes(&self, large_bytes: u64) -> u64 {
        let [whole, stubs] = self.chains;
        let stubbed_bytes = if stubs.record_count > 0 { MIN_LARGE_BYTES as u64 } else { 0 };
        let index_bytes = self.record_count() * size_of::<Entry>();
        let chain_bytes = whole.buffer_bytes() + stubs.buffer_bytes() + index_bytes;
        chain_bytes as u64 + large_bytes.max(stubbed_bytes)
    }

    /// Frees the messages of a block that never read them.
    pub(super) fn discard(self, store: &Store) -> Result<()> {
        self.chains[0].discard(store, |_| {})?;
        self.chains[1].discard(store, |stubs| free_payloads(stubs, store))
    }
}

/// Returns where the payload of a stub lies.
pub(super) fn target(stub: &Record<'_>) -> Segment {
    bytemuck::pod_read_unaligned(stub.payload())
}

pub(super) fn free_payloads(stubs: &[u8], store: &Store) {
    for (_, stub) in Records::new(stubs) {
        store.remove(target(&stub));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Chain {
    /// The newest segment, which is empty if the chain is.
    last: Segment,
    pub(super) record_count: usize,
    record_bytes: usize,
}

impl Chain {
    fn append<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        store: &Store,
        staging: &mut Buffer,
    ) -> Result<()> {
        let mut records = records.peekable();
        while records.peek().is_some() {
            staging.clear();
            staging.extend(bytemuck::bytes_of(&self.last));
            let mut record_count = 0;
            while let Some(record) = records.next_if(|r| r.bytes().len() <= staging.spare_bytes()) {
                staging.extend(record.bytes());
                record_count += 1;
            }
            assert!(record_count > 0, "the staging buffer holds any record");
            self.last = store.put(staging)?;
            self.record_count += record_count;
            self.record_bytes += staging.len() - LINK_BYTES;
        }
        Ok(())
    }

    /// Returns the capacity that [`Self::drain_into`] needs.
    pub(super) fn buffer_bytes(&self) -> usize {
        if self.record_count == 0 { 0 } else { self.record_bytes + LINK_BYTES }
    }

    /// Frees the chain, and makes its records the batch that starts at the returned offset.
    pub(super) fn drain_into(self, store: &Store, buffer: &mut Buffer) -> Result<usize> {
        let mut segment = self.last;
        let mut end = self.buffer_bytes();
        buffer.grow(end);
        // Segments are read back to front, each one over the link of the one before.
        while segment.len() > 0 {
            let start = end - segment.len();
            segment = pop(store, segment, &mut buffer[start..end])?;
            end = start + LINK_BYTES;
        }
        Ok(end)
    }

    fn discard(self, store: &Store, mut see: impl FnMut(&[u8])) -> Result<()> {
        let mut segment = self.last;
        let mut bytes = Vec::new();
        while segment.len() > 0 {
            bytes.resize(segment.len(), 0);
            segment = pop(store, segment, &mut bytes)?;
            see(&bytes[LINK_BYTES..]);
        }
        Ok(())
    }
}

/// Reads and frees `segment`, and returns the one before it.
fn pop(store: &Store, segment: Segment, bytes: &mut [u8]) -> Result<Segment> {
    store.get(segment, bytes)?;
    store.remove(segment);
    Ok(bytemuck::pod_read_unaligned(&bytes[..LINK_BYTES]))
}
