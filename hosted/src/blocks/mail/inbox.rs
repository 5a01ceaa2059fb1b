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
use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Envelope, Record, Records};
use parking_lot::Mutex;

use super::chain::{STAGING_BYTES, Spilled, free_payloads, target};
use super::queue::MessageQueue;
use super::{Body, Message, Messages, Router};
use crate::blocks::locals::Locals;
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// At most this many records are prefetched, since no more stay in the nearest cache.
const MAX_WARM_COUNT: usize = 128;
const CACHE_LINE_BYTES: usize = 64;

/// Where a record lies in a queue's batches, as in an [`Entry`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Address {
    source: u32,
    place: u32,
}

impl Address {
    #[inline]
    fn record<'a>(&self, batches: &'a [Buffer]) -> Record<'a> {
        record_at(&batches[self.source as usize], self.place)
    }
}

#[inline]
fn record_at(batch: &[u8], place: u32) -> Record<'_> {
    let record = Record::parse(&batch[place as usize * Record::HEADER_BYTES..]);
    record.expect("an index points at a record")
}

/// Where one message lies, and its key among those of its block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    order: u64,
    /// The index of a batch, or one of the constants below.
    source: u32,
    /// A record's offset in units of its alignment, or the index of a large message.
    place: u32,
}

impl Entry {
    const RELOADED: u32 = u32::MAX;
    const STUB: u32 = u32::MAX - 1;
    const LARGE: u32 = u32::MAX - 2;

    #[inline]
    fn of_record(source: u32, offset: usize, record: &Record<'_>) -> Self {
        Self {
            order: record.envelope().order(),
            source,
            place: (offset / Record::HEADER_BYTES) as u32,
        }
    }

    #[inline]
    fn record<'a>(&self, batch: &'a [u8]) -> Record<'a> {
        record_at(batch, self.place)
    }
}

/// One block's messages.
#[derive(Default)]
struct Mail {
    entries: Range<usize>,
    large_messages: Range<usize>,
    spilled: Spilled,
    /// Whether the block is in the list of those that have messages.
    is_listed: bool,
    payload_bytes: u64,
    is_taken: AtomicBool,
}

/// A worker's scratch space for the messages of the block that it runs.
#[derive(Default)]
pub(crate) struct ReceiveScratch {
    entries: Vec<Entry>,
    /// Each chain, and where its records start.
    reloaded: [(Buffer, usize); 2],
}

/// A block's spilled records, and its stubs.
pub(super) type Reloaded<'a> = [&'a [u8]; 2];

pub(crate) struct Inbox {
    router: Arc<Router>,
    queue: MessageQueue,
    /// The [`Address`]es of the records in the queue's batches, grouped by block.
    index: Buffer,
    large_messages: Vec<(Envelope, Mutex<Option<Body>>)>,
    mails: Vec<Mail>,
    /// The blocks that have messages. With this list, a round costs nothing for the blocks that
    /// have none.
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

    /// Returns a block's local index, and its mail.
    #[inline(always)]
    fn find(&mut self, to: BlockId) -> Result<(u32, &mut Mail)> {
        let local = self.locals.get(to).ok_or_else(|| self.refusal(to))?;
        let mail = &mut self.mails[local];
        if !mail.is_listed {
            mail.is_listed = true;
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

    /// Returns the [`Address`] of each record in the batches of `queue`, grouped by block. The
    /// batches are read only once, because they may be far larger than the cache.
    fn index(mut self, queue: &MessageQueue, router: &Router) -> Result<Buffer> {
        let bytes = queue.record_count as usize * size_of::<Address>();
        let mut unsorted = router.pool.take(bytes);
        let mut sorted = router.pool.take(bytes);
        let damaged = || Error::transport("a batch of messages is damaged");
        // This list has each record's block and place. A place of 0 starts the next batch.
        let finds: &mut [[u32; 2]] = bytemuck::cast_slice_mut(unsorted.grow(bytes));
        let mut free = finds.iter_mut();
        for batch in &queue.batches {
            let mut records = Records::new(batch);
            for (offset, record) in &mut records {
                let (local, mail) = self.find(record.envelope().to)?;
                mail.entries.end += 1;
                mail.payload_bytes += record.bytes().len() as u64;
                *free.next().ok_or_else(damaged)? = [local, (offset / Record::HEADER_BYTES) as u32];
            }
            if batch.is_empty() || !records.is_exhausted() {
                return Err(damaged());
            }
        }
        let mut total = 0;
        for &local in self.addressed.iter() {
            let entries = &mut self.mails[local as usize].entries;
            let count = entries.end;
            *entries = total..total;
            total += count;
        }
        let index: &mut [Address] = bytemuck::cast_slice_mut(sorted.grow(bytes));
        let mut batch_count = 0;
        for &[local, place] in &finds[..total] {
            batch_count += u32::from(place == 0);
            let entries = &mut self.mails[local as usize].entries;
            index[entries.end] = Address { source: batch_count - 1, place };
            entries.end += 1;
        }
        Ok(sorted)
    }
}

impl Inbox {
    pub(crate) fn new(router: &Arc<Router>) -> Self {
        let queue = MessageQueue::default();
        let index = Buffer::default();
        let (large_messages, mails, addressed) = Default::default();
        Self {
            router: router.clone(),
            queue,
            index,
            large_messages,
            mails,
            addressed,
            is_shuffled: false,
        }
    }

    /// Makes room for one more block, which has no messages.
    pub(crate) fn push(&mut self) {
        self.mails.push(Mail::default());
    }

    /// Drops a block's messages, and gives its index to the last block.
    pub(crate) fn swap_remove(&mut self, local: usize) -> Result<()> {
        let mail = self.mails.swap_remove(local);
        self.is_shuffled = true;
        for (_, body) in &self.large_messages[mail.large_messages.clone()] {
            *body.lock() = None;
        }
        if mail.is_taken.into_inner() { Ok(()) } else { mail.spilled.discard(&self.router.store) }
    }

    pub(crate) fn addressed(&self) -> &[u32] {
        &self.addressed
    }

    /// Drops the messages that nobody took, has `fetch` fill the empty queue, and indexes that.
    pub(crate) fn refill(
        &mut self,
        world: &World,
        locals: &Locals,
        fetch: impl FnOnce(&mut MessageQueue) -> Result<()>,
    ) -> Result<()> {
        let Self { router, queue, index, large_messages, mails, addressed, is_shuffled } = self;
        queue.clear();
        *index = Buffer::default();
        large_messages.clear();
        if *is_shuffled {
            *is_shuffled = false;
            *addressed = (0..mails.len() as u32).collect();
        }
        for local in addressed.drain(..) {
            let mail = mem::take(&mut mails[local as usize]);
            if !mail.is_taken.into_inner() {
                mail.spilled.discard(&router.store)?;
            }
        }
        fetch(queue)?;
        let mut sorter = Sorter { world, locals, mails, addressed };
        for (to, spilled) in queue.chains.drain() {
            let mail = sorter.mail(to)?;
            (mail.spilled, mail.payload_bytes) = (spilled, spilled.bytes);
        }
        queue.large_messages.sort_unstable_by_key(|(envelope, _)| envelope.to);
        for (envelope, body) in queue.large_messages.drain(..) {
            let mail = sorter.mail(envelope.to)?;
            mail.large_messages =
                large_messages.len() - mail.large_messages.len()..large_messages.len() + 1;
            mail.payload_bytes += match &body {
                Body::Resident(buffer) => buffer.len() as u64,
                Body::Spilled(blob) => blob.len() as u64,
            };
            large_messages.push((envelope, Mutex::new(Some(body))));
        }
        *index = sorter.index(queue, router)?;
        Ok(())
    }

    fn waiting(&self, local: usize) -> Option<&Mail> {
        Some(&self.mails[local]).filter(|mail| mail.is_listed && !mail.is_taken.load(Relaxed))
    }

    /// Returns the number of a block's waiting messages, and their size.
    pub(crate) fn count(&self, local: usize) -> (usize, u64) {
        self.waiting(local).map_or((0, 0), |mail| {
            (
                mail.entries.len() + mail.large_messages.len() + mail.spilled.record_count(),
                mail.payload_bytes,
            )
        })
    }

    /// Returns the memory that reading a block's spilled messages takes.
    pub(crate) fn reload_bytes(&self, local: usize) -> u64 {
        let Some(mail) = self.waiting(local) else { return 0 };
        let large_messages = self.large_messages[mail.large_messages.clone()].iter();
        let largest = large_messages
            .filter_map(|(_, body)| body.lock().as_ref().map(Body::spilled_bytes))
            .max();
        mail.spilled.reload_bytes(largest.unwrap_or(0))
    }

    /// Returns the memory that reading the spilled messages of a block's step without a barrier
    /// takes.
    pub(crate) fn step_reload_bytes(&self, local: usize, step: u32) -> u64 {
        self.router.with_step_queues(|step_queues| step_queues.reload_bytes(local, step))
    }

    /// Fills an inbox for one block with the messages of that block's step without a barrier.
    pub(crate) fn refill_for_step(
        &mut self,
        world: &World,
        id: BlockId,
        local: usize,
        step: u32,
    ) -> Result<()> {
        let own = self.router.with_step_queues(|step_queues| step_queues.take(local, step));
        self.refill(world, &Locals::of(id), |queue| {
            *queue = own;
            Ok(())
        })
    }

    /// Hands out a block's messages, once.
    pub(crate) fn take<'a>(
        &'a self,
        local: usize,
        scratch: &'a mut ReceiveScratch,
    ) -> Result<Messages<'a>> {
        let Some(mail) = self.waiting(local) else { return Ok(Messages::none(self)) };
        mail.is_taken.store(true, Relaxed);
        let ReceiveScratch { entries, reloaded } = scratch;
        let addresses: &[Address] = &bytemuck::cast_slice(&self.index)[mail.entries.clone()];
        self.warm(addresses);
        entries.extend(addresses.iter().map(|address @ &Address { source, place }| Entry {
            order: address.record(&self.queue.batches).envelope().order(),
            source,
            place,
        }));
        entries.extend(mail.large_messages.clone().map(|place| Entry {
            order: self.large_messages[place].0.order(),
            source: Entry::LARGE,
            place: place as u32,
        }));
        let chains = mail.spilled.chains.iter().zip([Entry::RELOADED, Entry::STUB]);
        for ((chain, source), (buffer, start)) in chains.zip(&mut *reloaded) {
            if chain.record_count > 0 {
                *buffer = self.router.pool.take(chain.buffer_bytes());
                *start = chain.drain_into(&self.router.store, buffer)?;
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
            let batch = &self.queue.batches[address.source as usize];
            let start = address.place as usize * Record::HEADER_BYTES;
            batch[start] ^ batch[(start + CACHE_LINE_BYTES).min(batch.len() - 1)]
        };
        black_box(addresses.iter().take(MAX_WARM_COUNT).map(touch).fold(0, u8::wrapping_add));
    }

    /// Lets go of the messages that were taken into `scratch`.
    pub(crate) fn clear(&self, scratch: &mut ReceiveScratch) {
        scratch.entries.clear();
        if scratch.reloaded.iter().any(|(chain, _)| !chain.is_empty()) {
            let [_, (stubs, start)] = mem::take(&mut scratch.reloaded);
            free_payloads(&stubs[start..], &self.router.store);
        }
    }

    #[inline]
    pub(super) fn open<'a>(&'a self, entry: &Entry, reloaded: Reloaded<'a>) -> Result<Message<'a>> {
        let batch = match entry.source {
            Entry::LARGE => {
                let (envelope, body) = &self.large_messages[entry.place as usize];
                let body = body.lock().take().expect("a large message is taken once");
                return Ok(Message::owned(*envelope, body.load(&self.router.pool)?));
            }
            Entry::STUB => {
                let stub = entry.record(reloaded[1]);
                let mut body = self.router.pool.take(target(&stub).len());
                self.router.store.get(target(&stub), body.grow(target(&stub).len()))?;
                return Ok(Message::owned(stub.envelope(), body));
            }
            Entry::RELOADED => reloaded[0],
            source => &self.queue.batches[source as usize],
        };
        let record = entry.record(batch);
        Ok(Message::borrowed(record.envelope(), record.payload()))
    }

    /// Spills large messages, last block first, until `wanted_bytes` are free. Returns the bytes
    /// that it freed.
    pub(crate) fn spill_large(&self, wanted_bytes: u64) -> Result<u64> {
        let mut freed_bytes = 0;
        for (_, body) in self.large_messages.iter().rev() {
            if freed_bytes >= wanted_bytes {
                break;
            }
            freed_bytes +=
                body.lock().as_mut().map_or(Ok(0), |body| body.spill(&self.router.store))?;
        }
        Ok(freed_bytes)
    }

    /// Spills the small messages that are still waiting. Returns the bytes that it freed.
    pub(crate) fn spill_batches(&mut self) -> Result<u64> {
        let freed_bytes = self.queue.small_bytes();
        if freed_bytes == 0 {
            return Ok(0);
        }
        let index = mem::take(&mut self.index);
        let mut staging = self.router.pool.take(STAGING_BYTES);
        for mail in &mut self.mails {
            let addresses: &[Address] = &bytemuck::cast_slice(&index)[mem::take(&mut mail.entries)];
            if !*mail.is_taken.get_mut() {
                let records = addresses.iter().map(|address| address.record(&self.queue.batches));
                mail.spilled.append(records, &self.router, &mut staging)?;
            }
        }
        self.queue.clear();
        Ok(freed_bytes)
    }
}
