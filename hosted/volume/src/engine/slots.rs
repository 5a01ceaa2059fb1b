//! Compressed chunks in one file, which workers write in any order.
//!
//! Each chunk has a slot that is large enough for the worst case, and a table after the slots says
//! how much of each is used. The rest of a slot is a hole, and takes no room. An output is then
//! [compacted](Slots::compact) in place, so its bytes do not depend on who wrote which chunk when.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use gabion::io::{File, MAX_FILE_BYTES};
use gabion::{Error, Result};

use crate::job::Job;

/// A rank moves about this much at a time.
const MOVE_BYTES: u64 = 256 << 10;
const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
/// The table is read this many entries at a time.
const PAGE_LEN: u64 = 1024;

/// An entry of the table. That of an empty slot is zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    bytes: u32,
    crc32: u32,
}

/// Where a chunk lies after compaction. One that was left out has no bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone)]
pub(crate) struct Slots {
    pub(crate) file: Arc<File>,
    /// Where the first slot lies.
    start: u64,
    slot_bytes: u64,
    count: u64,
}

impl Slots {
    /// Sizes `file` for `count` slots. *Collective.*
    pub(crate) fn create(
        job: &Job<'_>,
        file: Arc<File>,
        start: u64,
        slot_bytes: u64,
        count: u64,
    ) -> Result<Self> {
        let end = count.saturating_mul(slot_bytes + ENTRY_BYTES).saturating_add(start);
        if slot_bytes > u32::MAX.into() || end > MAX_FILE_BYTES {
            let path = file.path();
            return Err(Error::other(format!(
                "{count} chunks of {slot_bytes} bytes are too much for {path:?}"
            )));
        }
        job.at_head(|| file.set_size(end))?;
        Ok(Self { file, start, slot_bytes, count })
    }

    fn slot_offset(&self, index: u64) -> u64 {
        self.start + index * self.slot_bytes
    }

    fn entry_offset(&self, index: u64) -> u64 {
        self.slot_offset(self.count) + index * ENTRY_BYTES
    }

    pub(crate) fn put(&self, index: u64, bytes: &[u8]) -> Result<()> {
        assert!(index < self.count && bytes.len() as u64 <= self.slot_bytes);
        let entry = Entry { bytes: bytes.len() as u32, crc32: crc32fast::hash(bytes) };
        let entry = (self.entry_offset(index), bytemuck::bytes_of(&entry));
        self.file.write_vectored_at([(self.slot_offset(index), bytes), entry])
    }

    /// Replaces `bytes` by what the slot holds, which may be nothing.
    pub(crate) fn get(&self, index: u64, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.clear();
        self.append(index, self.entries(index..index + 1)?[0], bytes)
    }

    fn entries(&self, indices: Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = vec![Entry::zeroed(); (indices.end - indices.start) as usize];
        self.file
            .read_at(self.entry_offset(indices.start), bytemuck::cast_slice_mut(&mut entries))?;
        if entries.iter().any(|entry| u64::from(entry.bytes) > self.slot_bytes) {
            return Err(self.damage());
        }
        Ok(entries)
    }

    fn append(&self, index: u64, entry: Entry, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + entry.bytes as usize, 0);
        self.file.read_at(self.slot_offset(index), &mut bytes[start..])?;
        if crc32fast::hash(&bytes[start..]) == entry.crc32 { Ok(()) } else { Err(self.damage()) }
    }

    fn damage(&self) -> Error {
        Error::other(format!(
            "a chunk in {:?} did not come back as it was written",
            self.file.path()
        ))
    }

    /// Moves the chunks together in the order of their slots, and returns where the last one ends.
    /// The table stays. *Collective.*
    ///
    /// A chunk only moves towards the start. In each round every rank reads its chunks before any
    /// writes, so none is overwritten before it has been read.
    pub(crate) fn compact(&self, job: &Job<'_>) -> Result<u64> {
        let own_count = (MOVE_BYTES / self.slot_bytes.max(1)).clamp(1, PAGE_LEN);
        let round_count = own_count * u64::from(job.world.rank_count());
        let own_start = (own_count * u64::from(job.world.rank().0)) as usize;
        let total_bytes =
            |entries: &[Entry]| entries.iter().map(|entry| u64::from(entry.bytes)).sum::<u64>();
        let mut end = self.start;
        let mut moving = Vec::new();
        let mut written = Ok(());
        for first in (0..self.count).step_by(round_count as usize) {
            let mut read = || {
                job.check()?;
                let entries = self.entries(first..self.count.min(first + round_count))?;
                let (earlier, rest) = entries.split_at(own_start.min(entries.len()));
                let own = &rest[..rest.len().min(own_count as usize)];
                let own_first = first + earlier.len() as u64;
                let offset = end + total_bytes(earlier);
                end += total_bytes(&entries);
                moving.clear();
                let own_end = self.slot_offset(own_first + own.len() as u64);
                if offset + total_bytes(own) < own_end {
                    for (index, &entry) in (own_first..).zip(own) {
                        self.append(index, entry, &mut moving)?;
                    }
                }
                Ok(offset)
            };
            let offset = job.agree(written.and_then(|()| read()))?;
            written = self.file.write_at(offset, &moving);
        }
        job.agree(written).map(|()| end)
    }

    /// Returns a function that tells, for one chunk after the other, where it lies after
    /// [compaction](Self::compact).
    pub(crate) fn extents(&self) -> impl FnMut() -> Result<Extent> {
        let mut index = 0;
        let mut offset = self.start;
        let mut page = Vec::new();
        move || {
            if index % PAGE_LEN == 0 {
                page = self.entries(index..self.count.min(index + PAGE_LEN))?;
            }
            let extent = Extent { offset, bytes: page[(index % PAGE_LEN) as usize].bytes.into() };
            index += 1;
            offset += extent.bytes;
            Ok(extent)
        }
    }
}
