//! The spilled small messages of one block.
//!
//! Each segment starts with the address of the one before it. The list therefore lives in the
//! storage, and a block's share of memory stays the same however often its queue is spilled.

use gabion_core::blocks::Record;

use super::MIN_PARCEL_BYTES;
use crate::Result;
use crate::blocks::spill::{Segment, Store};
use crate::transport::Buffer;

const LINK_BYTES: usize = size_of::<Segment>();

/// A staging buffer of this size holds a link and any record.
pub(super) const STAGING_BYTES: usize = 4 * MIN_PARCEL_BYTES;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Chain {
    /// Empty at the end of the chain.
    last: Segment,
    pub(super) record_count: usize,
    pub(super) record_bytes: usize,
}

impl Chain {
    pub(super) fn append<'a>(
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

    /// The capacity that [`Self::drain_into`] needs.
    pub(super) fn buffer_bytes(&self) -> usize {
        if self.record_count == 0 { 0 } else { self.record_bytes + LINK_BYTES }
    }

    /// Frees the chain, and makes its records the chunk that starts at the returned offset.
    pub(super) fn drain_into(self, store: &Store, buffer: &mut Buffer) -> Result<usize> {
        let (mut segment, mut end) = (self.last, self.buffer_bytes());
        buffer.grow(end);
        // Segments are read back to front, each one over the link of the one before.
        while segment.len() > 0 {
            let start = end - segment.len();
            segment = pop(store, segment, &mut buffer[start..end])?;
            end = start + LINK_BYTES;
        }
        Ok(end)
    }

    /// Frees a chain that its block never read.
    pub(super) fn discard(self, store: &Store) -> Result<()> {
        let (mut segment, mut bytes) = (self.last, Vec::new());
        while segment.len() > 0 {
            bytes.resize(segment.len(), 0);
            segment = pop(store, segment, &mut bytes)?;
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
