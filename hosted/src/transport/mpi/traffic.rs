//! Packets as MPI messages, without a call that blocks.
//!
//! A packet is one header message. A short body rides in it; a long one follows in messages of its
//! own, straight from the sender's buffer into the receiver's. Packets that arrive behind a long
//! body wait for it, so each sender's order is kept, and a slow sender delays nobody else's.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;

use gabion_core::Rank;
use hashbrown::HashMap;

use super::communicator::{Communicator, PIECE_BYTES, Request, Tag};
use crate::transport::{Activity, Buffer, Channel, Packet, Pool};
use crate::{Error, Result};

/// The channel, the body's length and the head, as little-endian words.
const HEADER_BYTES: usize = 48;
const MAX_INLINE_BYTES: usize = 16 << 10;
/// More long bodies wait at their senders, so that many ranks cannot flood one.
const MAX_RECEIVE_COUNT: usize = 4;
const MAX_HEADERS_PER_POLL: usize = 64;
const IDLE_POOL_BYTES: u64 = 1 << 20;

type BufferFor<'a> = &'a dyn Fn(Channel, usize) -> Buffer;

/// A packet whose memory MPI is using.
struct Transfer {
    /// The sender, if this is a receive.
    from: Option<Rank>,
    packet: Packet,
    /// The requests for the pieces after the one that is being watched.
    later: Vec<Request>,
}

/// The packets of one sender that are held up by a long body, each with the body that it lacks.
type Line = VecDeque<(Packet, usize)>;

pub(super) struct Traffic {
    link: Link,
    communicator: Communicator,
}

/// All of [`Traffic`] but the communicator, so that both can be borrowed at once.
struct Link {
    pool: Arc<Pool>,
    outbox: VecDeque<(Rank, Packet)>,
    listener: Request,
    listener_buffer: Buffer,
    /// One request for each of `transfers`.
    requests: Vec<Request>,
    transfers: Vec<Transfer>,
    scratch: Vec<c_int>,
    lines: HashMap<Rank, Line>,
    /// Senders whose line starts with a long body that has no receive yet.
    stalled: VecDeque<Rank>,
    receive_count: usize,
    /// Packets sent minus packets received. Over all ranks, it counts the packets in flight.
    balance: i64,
    error: Option<Error>,
}

impl Traffic {
    pub(super) fn new(communicator: Communicator) -> Result<Self> {
        let mut listener_buffer = Buffer::with_capacity(HEADER_BYTES + MAX_INLINE_BYTES);
        let bytes = listener_buffer.grow(HEADER_BYTES + MAX_INLINE_BYTES);
        let link = Link {
            // SAFETY: The link owns the buffer, and is leaked unless the receive was cancelled.
            listener: unsafe { communicator.receive(None, Tag::Header, bytes) }?,
            listener_buffer,
            pool: Pool::new(IDLE_POOL_BYTES),
            outbox: VecDeque::new(),
            requests: Vec::new(),
            transfers: Vec::new(),
            scratch: Vec::new(),
            lines: HashMap::new(),
            stalled: VecDeque::new(),
            receive_count: 0,
            balance: 0,
            error: None,
        };
        Ok(Self { link, communicator })
    }

    /// Queues a packet without calling MPI.
    pub(super) fn enqueue(&mut self, to: Rank, packet: Packet) {
        self.link.outbox.push_back((to, packet));
    }

    pub(super) fn flush(&mut self) {
        while let Some((to, packet)) = self.link.outbox.pop_front() {
            if let Err(error) = self.link.send(&self.communicator, to, packet) {
                self.link.error = Some(error);
            }
        }
    }

    pub(super) fn poll(
        &mut self,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        self.flush();
        self.link.poll(&self.communicator, buffer_for, arrived)
    }

    /// Receives and drops packets until none is in flight anywhere, and frees the communicator. A
    /// stray message could otherwise reach the next communicator that gets the same context.
    /// Returns false if `keep_waiting` gave up.
    pub(super) fn drain(&mut self, keep_waiting: &mut dyn FnMut() -> bool) -> Result<bool> {
        self.flush();
        let Self { link, communicator } = self;
        let mut step = |link: &mut Link| {
            link.poll(communicator, &|_, bytes| Buffer::with_capacity(bytes), &mut Vec::new())?;
            Ok(keep_waiting())
        };
        loop {
            match communicator.sum(link.balance, || step(link))? {
                Some(0) => break,
                Some(_) if step(link)? => {}
                _ => return Ok(false),
            }
        }
        while !link.transfers.is_empty() {
            if !step(link)? {
                return Ok(false);
            }
        }
        link.listener.cancel()?;
        communicator.free().map(|()| true)
    }
}

impl Link {
    fn send(&mut self, communicator: &Communicator, to: Rank, packet: Packet) -> Result<()> {
        let Packet { channel, head, body } = &packet;
        let inline = if body.len() <= MAX_INLINE_BYTES { &body[..] } else { &[] };
        let mut header = self.pool.take(HEADER_BYTES + inline.len());
        for word in [channel.0.into(), body.len() as u64].iter().chain(head) {
            header.extend(&word.to_le_bytes());
        }
        header.extend(inline);
        let is_inline = inline.len() == body.len();
        let header = Packet { channel: *channel, head: *head, body: header };
        self.balance += 1;
        // SAFETY: `watch` keeps each buffer until its requests are done.
        self.watch(None, header, |piece| unsafe { communicator.send(to, Tag::Header, piece) })?;
        if !is_inline {
            // SAFETY: As above.
            self.watch(None, packet, |piece| unsafe { communicator.send(to, Tag::Body, piece) })?;
        }
        Ok(())
    }

    /// Starts a request for each piece of the body, and keeps the packet until all are done.
    fn watch(
        &mut self,
        from: Option<Rank>,
        packet: Packet,
        mut start: impl FnMut(&mut [u8]) -> Result<Request>,
    ) -> Result<()> {
        // After an error the packet is leaked, because earlier pieces may be under way.
        let mut packet = std::mem::ManuallyDrop::new(packet);
        let mut requests = packet.body.chunks_mut(PIECE_BYTES).map(&mut start);
        let first = requests.next().expect("no message is empty")?;
        let later = requests.collect::<Result<_>>()?;
        self.requests.push(first);
        self.transfers.push(Transfer {
            from,
            packet: std::mem::ManuallyDrop::into_inner(packet),
            later,
        });
        Ok(())
    }

    fn poll(
        &mut self,
        communicator: &Communicator,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let mut has_moved = false;
        for _ in 0..MAX_HEADERS_PER_POLL {
            let Some(from) = self.listener.test()? else { break };
            has_moved = true;
            self.accept_header(from, buffer_for, arrived);
            let bytes = &mut self.listener_buffer;
            // SAFETY: As in `Traffic::new`.
            self.listener = unsafe { communicator.receive(None, Tag::Header, bytes) }?;
        }
        if !self.requests.is_empty() && Request::test_all(&mut self.requests, &mut self.scratch)? {
            has_moved = true;
            self.reap(arrived);
        }
        while self.receive_count < MAX_RECEIVE_COUNT
            && let Some(from) = self.stalled.pop_front()
        {
            let line = self.lines.get(&from).and_then(Line::front);
            let &(Packet { channel, head, .. }, bytes) = line.expect("a stalled line has a front");
            let mut body = buffer_for(channel, bytes);
            body.grow(bytes);
            self.receive_count += 1;
            // SAFETY: `watch` keeps the buffer until its requests are done.
            self.watch(Some(from), Packet { channel, head, body }, |piece| unsafe {
                communicator.receive(Some(from), Tag::Body, piece)
            })?;
        }
        let rest = if self.transfers.is_empty() { Activity::Quiet } else { Activity::Transferring };
        Ok(if has_moved { Activity::Moved } else { rest })
    }

    fn accept_header(
        &mut self,
        from: Rank,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) {
        let (words, inline) = self.listener_buffer.split_at(HEADER_BYTES);
        let [channel, bytes, head @ ..]: [u64; 6] =
            std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
        let (channel, bytes) = (Channel(channel as u32), bytes as usize);
        let mut packet = Packet { channel, head, body: Buffer::default() };
        if let Some(inline) = inline.get(..bytes) {
            packet.body = buffer_for(channel, bytes);
            packet.body.extend(inline);
        }
        let missing_bytes = bytes - packet.body.len();
        self.lines.entry(from).or_default().push_back((packet, missing_bytes));
        if self.lines[&from].len() == 1 {
            self.advance_line(from, arrived);
        }
    }

    /// Delivers a sender's packets up to the next one that lacks its body.
    fn advance_line(&mut self, from: Rank, arrived: &mut Vec<(Rank, Packet)>) {
        let line = self.lines.entry(from).or_default();
        while let Some((_, 0)) = line.front() {
            arrived.extend(line.pop_front().map(|(packet, _)| (from, packet)));
            self.balance -= 1;
        }
        if !line.is_empty() {
            self.stalled.push_back(from);
        }
    }

    fn reap(&mut self, arrived: &mut Vec<(Rank, Packet)>) {
        for index in (0..self.requests.len()).rev() {
            if !self.requests[index].is_done() {
                continue;
            }
            if let Some(next) = self.transfers[index].later.pop() {
                self.requests[index] = next;
                continue;
            }
            self.requests.swap_remove(index);
            if let Transfer { from: Some(from), packet, .. } = self.transfers.swap_remove(index) {
                self.receive_count -= 1;
                self.lines.entry(from).or_default()[0] = (packet, 0);
                self.advance_line(from, arrived);
            }
        }
    }
}
