//! The delivered messages of a round, indexed by the local index of their block.
//!
//! The index is a counting sort, so its cost is linear in the messages. Putting one block's few
//! messages in order is left to the worker that runs the block.

use std::hint::black_box;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use gabion_core::blocks::{BlockId, Envelope, Record, Records};
use parking_lot::Mutex;

use super::chain::{STAGING_BYTES, Spilled, free_payloads, target};
use super::pile::Pile;
use super::{Body, Message, Messages, Post};
use crate::blocks::locals::Locals;
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// The lines of this many records stay in the nearest cache.
const MAX_WARM_COUNT: usize = 128;

/// Where a record lies in a pile's chunks, as in an [`Entry`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Address {
    source: u32,
    place: u32,
}

impl Address {
    #[inline]
    fn record<'a>(&self, chunks: &'a [Buffer]) -> Record<'a> {
        record_at(&chunks[self.source as usize], self.place)
    }
}

#[inline]
fn record_at(chunk: &[u8], place: u32) -> Record<'_> {
    let record = Record::parse(&chunk[place as usize * Record::HEADER_BYTES..]);
    record.expect("an index points at a record")
}

/// Where one message lies, and its key among those of its block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    order: u64,
    /// The index of a chunk, or one of the constants below.
    source: u32,
    /// A record's offset in units of its alignment, or a parcel's index.
    place: u32,
}

impl Entry {
    const RELOADED: u32 = u32::MAX;
    const STUB: u32 = u32::MAX - 1;
    const PARCEL: u32 = u32::MAX - 2;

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
        record_at(chunk, self.place)
    }
}

/// One block's messages.
#[derive(Default)]
struct Mail {
    entries: Range<usize>,
    parcels: Range<usize>,
    spilled: Spilled,
    /// Whether the block is in the list of those that have messages.
    is_listed: bool,
    payload_bytes: u64,
    is_taken: AtomicBool,
}

/// A worker's scratch space for the messages of the block that it runs.
#[derive(Default)]
pub(crate) struct Tray {
    entries: Vec<Entry>,
    /// Each chain, and where its records start.
    reloaded: [(Buffer, usize); 2],
}

/// A block's spilled records, and its stubs.
pub(super) type Reloaded<'a> = [&'a [u8]; 2];

pub(crate) struct Inbox {
    post: Arc<Post>,
    pile: Pile,
    /// The [`Address`]es of the records in the pile's chunks, grouped by block.
    index: Buffer,
    parcels: Vec<(Envelope, Mutex<Option<Body>>)>,
    mails: Vec<Mail>,
    /// The blocks that have messages. With these, a round costs nothing for those that have none.
    addressed: Vec<u32>,
    /// Whether blocks have changed their indices since they were listed.
    is_shuffled: bool,
}

/// Finds the mail of each message's block, and lists the blocks that have any.
struct Sorter<'a> {
    world: &'a World,
    locals: &'a Locals,
    mails: &'a mut [Mail],
    addressed: &'a mut Vec<u32>,
}

impl Sorter<'_> {
    #[inline(always)]
    fn mail(&mut self, to: BlockId) -> Result<&mut Mail> {
        Ok(self.find(to)?.1)
    }

    /// A block's local index, and its mail.
    #[inline(always)]
    fn find(&mut self, to: BlockId) -> Result<(u32, &mut Mail)> {
        let local = self.locals.get(to).ok_or_else(|| self.refusal(to))?;
        let mail = &mut self.mails[local];
        if !mem::replace(&mut mail.is_listed, true) {
            self.addressed.push(local as u32);
        }
        Ok((local as u32, mail))
    }

    #[cold]
    fn refusal(&self, to: BlockId) -> Error {
        let rank = self.world.rank();
        Error::Usage(format!(
            "a message was sent to block {to}, which its rank, {rank}, does not hold"
        ))
    }

    /// The [`Address`] of each record in the chunks of `pile`, grouped by block. The chunks are
    /// read only once, because they may be far larger than the cache.
    fn index(mut self, pile: &Pile, post: &Post) -> Result<Buffer> {
        let bytes = pile.record_count as usize * size_of::<Address>();
        let (mut unsorted, mut sorted) = (post.pool.take(bytes), post.pool.take(bytes));
        let damaged = || Error::transport("a chunk of messages is damaged");
        // Each record's block and place. Place 0 starts the next chunk.
        let finds: &mut [[u32; 2]] = bytemuck::cast_slice_mut(unsorted.grow(bytes));
        let mut free = finds.iter_mut();
        for chunk in &pile.chunks {
            let mut records = Records::new(chunk);
            for (offset, record) in &mut records {
                let (local, mail) = self.find(record.envelope().to)?;
                mail.entries.end += 1;
                mail.payload_bytes += record.bytes().len() as u64;
                *free.next().ok_or_else(damaged)? = [local, (offset / Record::HEADER_BYTES) as u32];
            }
            if chunk.is_empty() || !records.is_exhausted() {
                return Err(damaged());
            }
        }
        let mut total = 0;
        for &local in self.addressed.iter() {
            total += mem::replace(&mut self.mails[local as usize].entries, total..total).end;
        }
        let index: &mut [Address] = bytemuck::cast_slice_mut(sorted.grow(bytes));
        let mut chunk_count = 0;
        for &[local, place] in &finds[..total] {
            chunk_count += u32::from(place == 0);
            let entries = &mut self.mails[local as usize].entries;
            index[entries.end] = Address { source: chunk_count - 1, place };
            entries.end += 1;
        }
        Ok(sorted)
    }
}

impl Inbox {
    pub(crate) fn new(post: &Arc<Post>) -> Self {
        let (pile, index) = (Pile::default(), Buffer::default());
        let (parcels, mails, addressed) = Default::default();
        Self { post: post.clone(), pile, index, parcels, mails, addressed, is_shuffled: false }
    }

    /// Makes room for one more block, which has no messages.
    pub(crate) fn push(&mut self) {
        self.mails.push(Mail::default());
    }

    /// Drops a block's messages, and gives its index to the last block.
    pub(crate) fn swap_remove(&mut self, local: usize) -> Result<()> {
        let mail = self.mails.swap_remove(local);
        self.is_shuffled = true;
        self.parcels[mail.parcels.clone()].iter().for_each(|(_, body)| *body.lock() = None);
        if mail.is_taken.into_inner() { Ok(()) } else { mail.spilled.discard(&self.post.store) }
    }

    pub(crate) fn addressed(&self) -> &[u32] {
        &self.addressed
    }

    /// Drops the messages that nobody took, has `fetch` fill the empty pile, and indexes that.
    pub(crate) fn refill(
        &mut self,
        world: &World,
        locals: &Locals,
        fetch: impl FnOnce(&mut Pile) -> Result<()>,
    ) -> Result<()> {
        let Self { post, pile, index, parcels, mails, addressed, is_shuffled } = self;
        pile.clear();
        *index = Buffer::default();
        parcels.clear();
        if mem::take(is_shuffled) {
            *addressed = (0..mails.len() as u32).collect();
        }
        for mail in addressed.drain(..).map(|local| mem::take(&mut mails[local as usize])) {
            if !mail.is_taken.into_inner() {
                mail.spilled.discard(&post.store)?;
            }
        }
        fetch(pile)?;
        let mut sorter = Sorter { world, locals, mails, addressed };
        for (to, spilled) in pile.chains.drain() {
            let mail = sorter.mail(to)?;
            (mail.spilled, mail.payload_bytes) = (spilled, spilled.bytes);
        }
        pile.parcels.sort_unstable_by_key(|(envelope, _)| envelope.to);
        for (envelope, body) in pile.parcels.drain(..) {
            let mail = sorter.mail(envelope.to)?;
            mail.parcels = parcels.len() - mail.parcels.len()..parcels.len() + 1;
            mail.payload_bytes += match &body {
                Body::Resident(buffer) => buffer.len() as u64,
                Body::Spilled(blob) => blob.len() as u64,
            };
            parcels.push((envelope, Mutex::new(Some(body))));
        }
        *index = sorter.index(pile, post)?;
        Ok(())
    }

    fn waiting(&self, local: usize) -> Option<&Mail> {
        Some(&self.mails[local]).filter(|mail| mail.is_listed && !mail.is_taken.load(Relaxed))
    }

    /// The number of a block's waiting messages, and their size.
    pub(crate) fn count(&self, local: usize) -> (usize, u64) {
        self.waiting(local).map_or((0, 0), |mail| {
            (
                mail.entries.len() + mail.parcels.len() + mail.spilled.record_count(),
                mail.payload_bytes,
            )
        })
    }

    /// The memory that reading a block's spilled messages takes.
    pub(crate) fn reload_bytes(&self, local: usize) -> u64 {
        let Some(mail) = self.waiting(local) else { return 0 };
        let parcels = self.parcels[mail.parcels.clone()].iter();
        let largest =
            parcels.filter_map(|(_, body)| body.lock().as_ref().map(Body::spilled_bytes)).max();
        mail.spilled.reload_bytes(largest.unwrap_or(0))
    }

    /// As [`Self::reload_bytes`], for the messages of a block's step without a barrier.
    pub(crate) fn step_reload_bytes(&self, local: usize, step: u32) -> u64 {
        self.post.with_flow(|flow| flow.reload_bytes(local, step))
    }

    /// Fills an inbox for one block with the messages of that block's step without a barrier.
    pub(crate) fn refill_for_step(
        &mut self,
        world: &World,
        id: BlockId,
        local: usize,
        step: u32,
    ) -> Result<()> {
        let own = self.post.with_flow(|flow| flow.take(local, step));
        self.refill(world, &Locals::of(id), |pile| {
            *pile = own;
            Ok(())
        })
    }

    /// Hands out a block's messages, once.
    pub(crate) fn take<'a>(&'a self, local: usize, tray: &'a mut Tray) -> Result<Messages<'a>> {
        let Some(mail) = self.waiting(local) else { return Ok(Messages::none(self)) };
        mail.is_taken.store(true, Relaxed);
        let Tray { entries, reloaded } = tray;
        let addresses: &[Address] = &bytemuck::cast_slice(&self.index)[mail.entries.clone()];
        self.warm(addresses);
        entries.extend(addresses.iter().map(|address @ &Address { source, place }| Entry {
            order: address.record(&self.pile.chunks).envelope().order(),
            source,
            place,
        }));
        entries.extend(mail.parcels.clone().map(|place| Entry {
            order: self.parcels[place].0.order(),
            source: Entry::PARCEL,
            place: place as u32,
        }));
        let chains = mail.spilled.chains.iter().zip([Entry::RELOADED, Entry::STUB]);
        for ((chain, source), (buffer, start)) in chains.zip(&mut *reloaded) {
            if chain.record_count > 0 {
                *buffer = self.post.pool.take(chain.buffer_bytes());
                *start = chain.drain_into(&self.post.store, buffer)?;
                let records = Records::new(&buffer[*start..]);
                entries.extend(records.map(|(at, record)| Entry::of_record(source, at, &record)));
            }
        }
        entries.sort_unstable_by_key(|entry| entry.order);
        Ok(Messages::new(self, entries, reloaded.each_ref().map(|(all, start)| &all[*start..])))
    }

    /// Reads the first two cache lines of some records. These misses overlap, where a closure that
    /// took the messages one by one would wait for each.
    fn warm(&self, addresses: &[Address]) {
        let touch = |address: &Address| {
            let chunk = &self.pile.chunks[address.source as usize];
            let start = address.place as usize * Record::HEADER_BYTES;
            chunk[start] ^ chunk[(start + 64).min(chunk.len() - 1)]
        };
        black_box(addresses.iter().take(MAX_WARM_COUNT).map(touch).fold(0, u8::wrapping_add));
    }

    /// Lets go of the messages that were taken into `tray`.
    pub(crate) fn clear(&self, tray: &mut Tray) {
        tray.entries.clear();
        if tray.reloaded.iter().any(|(chain, _)| !chain.is_empty()) {
            let [_, (stubs, start)] = mem::take(&mut tray.reloaded);
            free_payloads(&stubs[start..], &self.post.store);
        }
    }

    #[inline]
    pub(super) fn open<'a>(&'a self, entry: &Entry, reloaded: Reloaded<'a>) -> Result<Message<'a>> {
        let chunk = match entry.source {
            Entry::PARCEL => {
                let (envelope, body) = &self.parcels[entry.place as usize];
                let body = body.lock().take().expect("a parcel is opened once");
                return Ok(Message::owned(*envelope, body.load(&self.post.pool)?));
            }
            Entry::STUB => {
                let stub = entry.record(reloaded[1]);
                let mut body = self.post.pool.take(target(&stub).len());
                self.post.store.get(target(&stub), body.grow(target(&stub).len()))?;
                return Ok(Message::owned(stub.envelope(), body));
            }
            Entry::RELOADED => reloaded[0],
            source => &self.pile.chunks[source as usize],
        };
        let record = entry.record(chunk);
        Ok(Message::borrowed(record.envelope(), record.payload()))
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
            let addresses: &[Address] = &bytemuck::cast_slice(&index)[mem::take(&mut mail.entries)];
            if !*mail.is_taken.get_mut() {
                let records = addresses.iter().map(|address| address.record(&self.pile.chunks));
                mail.spilled.append(records, &self.post, &mut staging)?;
            }
        }
        self.pile.clear();
        Ok(freed_bytes)
    }
}
