//! The delivered messages of a round, indexed by the local index of their block.
//!
//! The index is a counting sort, so its cost is linear in the messages. Putting one block's few
//! messages in order is left to the worker that runs the block.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use gabion_core::blocks::{BlockId, Envelope, Record, Records};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::chain::{Chain, STAGING_BYTES};
use super::pile::Pile;
use super::{Body, Message, Messages, Post};
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// Where one message lies.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    order: u64,
    /// The index of a chunk, or one of the constants below.
    source: u32,
    /// A record's offset in units of its alignment, or a parcel's index.
    place: u32,
}

impl Entry {
    const RELOADED: u32 = u32::MAX;
    const PARCEL: u32 = u32::MAX - 1;

    #[inline]
    fn of_record(source: u32, offset: usize, record: &Record<'_>) -> Self {
        Self {
            order: record.envelope().order(),
            source,
            place: (offset / Record::HEADER_BYTES) as u32,
        }
    }

    #[inline]
    fn record<'a>(&self, chunk: &'a [u8]) -> Record<'a> {
        let record = Record::parse(&chunk[self.place as usize * Record::HEADER_BYTES..]);
        record.expect("an entry points at a record")
    }
}

/// One block's messages.
#[derive(Default)]
struct Mail {
    entries: Range<usize>,
    parcels: Range<usize>,
    chain: Chain,
    payload_bytes: u64,
    is_taken: AtomicBool,
}

/// A worker's scratch space for the messages of the block that it runs.
#[derive(Default)]
pub(crate) struct Tray {
    entries: Vec<Entry>,
    reloaded: Buffer,
}

impl Tray {
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.reloaded = Buffer::default();
    }
}

pub(crate) struct Inbox {
    post: Arc<Post>,
    pile: Pile,
    /// [`Entry`]s for the records in the pile's chunks, grouped by block.
    index: Buffer,
    parcels: Vec<(Envelope, Mutex<Option<Body>>)>,
    mails: Vec<Mail>,
}

impl Inbox {
    pub(crate) fn new(post: &Arc<Post>) -> Self {
        let (pile, index) = (Pile::default(), Buffer::default());
        Self { post: post.clone(), pile, index, parcels: Vec::new(), mails: Vec::new() }
    }

    /// Makes room for one more block, which has no messages.
    pub(crate) fn push(&mut self) {
        self.mails.push(Mail::default());
    }

    /// Drops a block's messages, and gives its index to the last block.
    pub(crate) fn swap_remove(&mut self, local: usize) -> Result<()> {
        let mail = self.mails.swap_remove(local);
        self.parcels[mail.parcels.clone()].iter().for_each(|(_, body)| *body.lock() = None);
        if mail.is_taken.into_inner() { Ok(()) } else { mail.chain.discard(&self.post.store) }
    }

    /// Drops the messages that nobody took, ends the round on all ranks, and indexes the new ones.
    pub(crate) fn refill(&mut self, world: &World, locals: &HashMap<BlockId, u32>) -> Result<()> {
        self.pile.clear();
        self.index = Buffer::default();
        self.parcels.clear();
        for mail in self.mails.iter_mut().map(mem::take) {
            if !mail.is_taken.into_inner() {
                mail.chain.discard(&self.post.store)?;
            }
        }
        self.post.end_round(world, &mut self.pile)?;
        let local = |to: BlockId| match locals.get(&to) {
            Some(&local) => Ok(local as usize),
            None => Err(Error::Usage(format!(
                "a message was sent to block {to}, which its rank, {}, does not hold",
                world.rank()
            ))),
        };
        for (to, chain) in self.pile.chains.drain() {
            let mail = &mut self.mails[local(to)?];
            (mail.chain, mail.payload_bytes) = (chain, chain.record_bytes as u64);
        }
        self.pile.parcels.sort_unstable_by_key(|(envelope, _)| envelope.to);
        for (envelope, body) in self.pile.parcels.drain(..) {
            let mail = &mut self.mails[local(envelope.to)?];
            mail.parcels = self.parcels.len() - mail.parcels.len()..self.parcels.len() + 1;
            mail.payload_bytes += match &body {
                Body::Resident(buffer) => buffer.len() as u64,
                Body::Spilled(blob) => blob.len() as u64,
            };
            self.parcels.push((envelope, Mutex::new(Some(body))));
        }
        self.index_records(local)
    }

    fn index_records(&mut self, local: impl Fn(BlockId) -> Result<usize>) -> Result<()> {
        for chunk in &self.pile.chunks {
            let mut records = Records::new(chunk);
            for (_, record) in &mut records {
                let mail = &mut self.mails[local(record.envelope().to)?];
                mail.entries.end += 1;
                mail.payload_bytes += record.bytes().len() as u64;
            }
            if !records.is_exhausted() {
                return Err(Error::transport("a chunk of messages is cut short"));
            }
        }
        let mut total = 0;
        for mail in &mut self.mails {
            total += mem::replace(&mut mail.entries, total..total).end;
        }
        self.index = self.post.pool.take(total * size_of::<Entry>());
        let index: &mut [Entry] =
            bytemuck::cast_slice_mut(self.index.grow(total * size_of::<Entry>()));
        for (source, chunk) in (0..).zip(&self.pile.chunks) {
            for (offset, record) in Records::new(chunk) {
                let entries = &mut self.mails[local(record.envelope().to)?].entries;
                index[entries.end] = Entry::of_record(source, offset, &record);
                entries.end += 1;
            }
        }
        Ok(())
    }

    fn waiting(&self, local: usize) -> Option<&Mail> {
        Some(&self.mails[local]).filter(|mail| !mail.is_taken.load(Relaxed))
    }

    /// The number of a block's waiting messages, and their size.
    pub(crate) fn count(&self, local: usize) -> (usize, u64) {
        self.waiting(local).map_or((0, 0), |mail| {
            (mail.entries.len() + mail.parcels.len() + mail.chain.record_count, mail.payload_bytes)
        })
    }

    /// The memory that reading a block's spilled messages takes: all small ones at once, and the
    /// large ones one by one.
    pub(crate) fn reload_bytes(&self, local: usize) -> u64 {
        let Some(mail) = self.waiting(local) else { return 0 };
        let parcels = self.parcels[mail.parcels.clone()].iter();
        let largest =
            parcels.filter_map(|(_, body)| body.lock().as_ref().map(Body::spilled_bytes)).max();
        let chain_bytes = mail.chain.buffer_bytes() + mail.chain.record_count * size_of::<Entry>();
        chain_bytes as u64 + largest.unwrap_or(0)
    }

    /// Hands out a block's messages, once.
    pub(crate) fn take<'a>(&'a self, local: usize, tray: &'a mut Tray) -> Result<Messages<'a>> {
        let Some(mail) = self.waiting(local) else { return Ok(Messages::new(self, &[], &[])) };
        mail.is_taken.store(true, Relaxed);
        let Tray { entries, reloaded } = tray;
        entries.extend_from_slice(&bytemuck::cast_slice(&self.index)[mail.entries.clone()]);
        entries.extend(mail.parcels.clone().map(|place| Entry {
            order: self.parcels[place].0.order(),
            source: Entry::PARCEL,
            place: place as u32,
        }));
        let mut start = 0;
        if mail.chain.record_count > 0 {
            *reloaded = self.post.pool.take(mail.chain.buffer_bytes());
            start = mail.chain.drain_into(&self.post.store, reloaded)?;
            let records = Records::new(&reloaded[start..]);
            entries
                .extend(records.map(|(at, record)| Entry::of_record(Entry::RELOADED, at, &record)));
        }
        entries.sort_unstable_by_key(|entry| entry.order);
        Ok(Messages::new(self, entries, &reloaded[start..]))
    }

    #[inline]
    pub(super) fn open<'a>(&'a self, entry: &Entry, reloaded: &'a [u8]) -> Result<Message<'a>> {
        let chunk = match entry.source {
            Entry::PARCEL => {
                let (envelope, body) = &self.parcels[entry.place as usize];
                let body = body.lock().take().expect("a parcel is opened once");
                return Ok(Message::owned(envelope.from, body.load(&self.post.pool)?));
            }
            Entry::RELOADED => reloaded,
            source => &self.pile.chunks[source as usize],
        };
        let record = entry.record(chunk);
        Ok(Message::borrowed(record.envelope().from, record.payload()))
    }

    /// Spills parcels, last block first, until `wanted_bytes` are free. Returns what it freed.
    pub(crate) fn spill_parcels(&self, wanted_bytes: u64) -> Result<u64> {
        let mut freed_bytes = 0;
        for (_, body) in self.parcels.iter().rev() {
            if freed_bytes >= wanted_bytes {
                break;
            }
            freed_bytes +=
                body.lock().as_mut().map_or(Ok(0), |body| body.spill(&self.post.store))?;
        }
        Ok(freed_bytes)
    }

    /// Spills the small messages that are still waiting. Returns what it freed.
    pub(crate) fn spill_chunks(&mut self) -> Result<u64> {
        let freed_bytes = self.pile.small_bytes();
        if freed_bytes == 0 {
            return Ok(0);
        }
        let (index, mut staging) = (mem::take(&mut self.index), self.post.pool.take(STAGING_BYTES));
        for mail in &mut self.mails {
            let entries: &[Entry] = &bytemuck::cast_slice(&index)[mem::take(&mut mail.entries)];
            if !*mail.is_taken.get_mut() {
                let records =
                    entries.iter().map(|e| e.record(&self.pile.chunks[e.source as usize]));
                mail.chain.append(records, &self.post.store, &mut staging)?;
            }
        }
        self.pile.clear();
        Ok(freed_bytes)
    }
}
