//! Packets as MPI messages, without a call that blocks.
//!
//! A packet is one header message. A short body rides in it, and so does the address of a body in
//! the host's window. Any other follows in messages of its own, straight from the sender's buffer
//! into the receiver's. Packets that arrive behind such a body on its channel wait for it. That
//! keeps their order, and delays no other sender or channel.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use gabion_core::Rank;
use hashbrown::{HashMap, HashSet};

use super::communicator::{Communicator, PIECE_BYTES, Request, Tag};
use crate::transport::arena::Place;
use crate::transport::buffer::Allocation;
use crate::transport::{Activity, Body, Buffer, BufferFor, Channel, Packet, Pool, Window};
use crate::{Error, Result};

/// The channel, the body's length and the head, as little-endian words.
const HEADER_BYTES: usize = 48;
/// Beside the channel, this says that the header is followed by an offset and a size in the window.
const IS_IN_WINDOW: u64 = 1 << 32;
const SHORT_BYTES: usize = 256;
const MAX_INLINE_BYTES: usize = 16 << 10;
pub(super) const MAX_HEADER_MESSAGE_BYTES: usize = HEADER_BYTES + MAX_INLINE_BYTES;
/// More long bodies wait at their senders, so that many ranks cannot flood one.
const MAX_RECEIVE_COUNT: usize = 4;
const MAX_HEADERS_PER_POLL: usize = 64;
const IDLE_POOL_BYTES: u64 = 1 << 20;

/// A packet whose memory MPI is using.
struct InFlight {
    peer: Rank,
    is_receive: bool,
    packet: Packet,
    /// The requests for the pieces after the one that is being watched.
    later: Vec<Request>,
}

/// The packets that are held up by a long body, each with the length of the body that it lacks.
type Line = VecDeque<(Packet, usize)>;
/// A line's sender, and the tag of its bodies.
type LineKey = (Rank, Tag);

pub(super) struct Link {
    pool: Arc<Pool>,
    window: Option<Arc<Window>>,
    outbox: VecDeque<(Rank, Packet)>,
    /// The receive for the next header. After a header it is renewed only by the next poll, so that
    /// an answer leaves first.
    listener: Request,
    listener_buffer: Buffer,
    /// Whether the last poll found a header that got no answer, so that more are likely to follow.
    is_streaming: bool,
    /// A buffer for short packets, which MPI usually copies out at once.
    short_buffer: Buffer,
    /// One request for each of `transfers`.
    requests: Vec<Request>,
    transfers: Vec<InFlight>,
    scratch: Vec<c_int>,
    lines: HashMap<LineKey, Line>,
    /// The lines that start with a long body that has no receive yet.
    stalled: VecDeque<LineKey>,
    receive_count: usize,
    /// Packets sent minus packets received. Over all ranks, it counts the packets in flight.
    balance: i64,
    dead: HashSet<Rank>,
    error: Option<Error>,
}

/// The request for a body's first piece, and those for the others.
type Requests = (Request, Vec<Request>);

fn start_all(mut requests: impl Iterator<Item = Result<Request>>) -> Result<Requests> {
    Ok((requests.next().expect("no message is empty")?, requests.collect::<Result<_>>()?))
}

/// # Safety
/// `bytes` must stay alive and unchanged until the requests are done.
unsafe fn send(communicator: &Communicator, to: Rank, tag: Tag, bytes: &[u8]) -> Result<Requests> {
    // SAFETY: The caller keeps the bytes.
    start_all(bytes.chunks(PIECE_BYTES).map(|piece| unsafe { communicator.send(to, tag, piece) }))
}

fn encode<const N: usize>(words: [u64; N], buffer: &mut Buffer) {
    buffer.extend(words.map(u64::to_le_bytes).as_flattened());
}

fn decode<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

impl Link {
    /// Creates a link. MPI writes to its buffers, so it must be leaked unless it has
    /// [stopped](Self::stop_listening).
    pub(super) fn new(window: Option<Arc<Window>>) -> Self {
        let mut listener_buffer = Buffer::with_capacity(MAX_HEADER_MESSAGE_BYTES);
        listener_buffer.grow(MAX_HEADER_MESSAGE_BYTES);
        Self {
            listener: Request::none(),
            listener_buffer,
            is_streaming: false,
            short_buffer: Buffer::with_capacity(SHORT_BYTES),
            pool: Pool::new(IDLE_POOL_BYTES),
            window,
            outbox: VecDeque::new(),
            requests: Vec::new(),
            transfers: Vec::new(),
            scratch: Vec::new(),
            lines: HashMap::new(),
            stalled: VecDeque::new(),
            receive_count: 0,
            balance: 0,
            dead: HashSet::new(),
            error: None,
        }
    }

    pub(super) fn balance(&self) -> i64 {
        self.balance
    }

    pub(super) fn is_transferring(&self) -> bool {
        !self.transfers.is_empty() || !self.stalled.is_empty()
    }

    pub(super) fn knows_a_death(&self) -> bool {
        !self.dead.is_empty()
    }

    pub(super) fn stop_listening(&mut self) -> Result<()> {
        if self.listener.is_done() { Ok(()) } else { self.listener.cancel() }
    }

    pub(super) fn enqueue(&mut self, to: Rank, packet: Packet) {
        self.outbox.push_back((to, packet));
    }

    pub(super) fn flush(&mut self, communicator: &Communicator) {
        while let Some((to, packet)) = self.outbox.pop_front() {
            if !self.dead.contains(&to)
                && let Err(error) = self.send(communicator, to, packet)
            {
                self.error = Some(error);
            }
        }
    }

    /// Gives up all that is under way with the `dead`, and reports those that are new. Says whether
    /// there were any.
    pub(super) fn forget_dead(
        &mut self,
        mut dead: Vec<Rank>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> bool {
        dead.retain(|&rank| self.dead.insert(rank));
        if dead.is_empty() {
            return false;
        }
        for index in (0..self.transfers.len()).rev() {
            if dead.contains(&self.transfers[index].peer) {
                self.requests.swap_remove(index);
                // Its request may never end, so its memory stays with MPI.
                let transfer = ManuallyDrop::new(self.transfers.swap_remove(index));
                self.receive_count -= usize::from(transfer.is_receive);
            }
        }
        self.lines.retain(|(rank, _), _| !dead.contains(rank));
        self.stalled.retain(|(rank, _)| !dead.contains(rank));
        // The call that failed may have finished other requests.
        self.reap(arrived);
        arrived.extend(dead.into_iter().map(|rank| (rank, Packet::loss())));
        true
    }

    fn send(&mut self, communicator: &Communicator, to: Rank, mut packet: Packet) -> Result<()> {
        let channel = packet.channel;
        let head = packet.head;
        let bytes = packet.body.len();
        let shared = match (&mut packet.body, &self.window) {
            (Body::Owned(body), Some(window)) if window.reaches(to) => body.take_shared(window),
            _ => None,
        };
        let inline = if packet.body.len() <= MAX_INLINE_BYTES { &packet.body[..] } else { &[] };
        let is_short = HEADER_BYTES + inline.len() <= self.short_buffer.spare_bytes();
        let mut header = if is_short {
            std::mem::take(&mut self.short_buffer)
        } else {
            self.pool.take((HEADER_BYTES + inline.len()).max(SHORT_BYTES))
        };
        let flags = if shared.is_some() { IS_IN_WINDOW } else { 0 };
        encode([u64::from(channel.0) | flags, bytes as u64], &mut header);
        encode(head, &mut header);
        if let Some(shared) = shared {
            let Place { offset, bytes } = shared.into_place();
            encode([offset as u64, bytes as u64], &mut header);
            fence(Release);
        } else if !inline.is_empty() {
            header.extend(inline);
        }
        self.balance += 1;
        self.is_streaming = false;
        // SAFETY: The buffer is kept until the request is done.
        let mut request = unsafe { communicator.send(to, Tag::HEADER, &header) }?;
        if header.len() <= SHORT_BYTES && request.test().is_ok_and(|done| done.is_some()) {
            header.clear();
            self.short_buffer = header;
        } else {
            let header = Packet { channel, head, body: header.into() };
            self.watch(to, false, header, |_| Ok((request, Vec::new())))?;
        }
        if inline.len() < packet.body.len() {
            let tag = Tag::of_bodies(channel);
            // SAFETY: `watch` keeps the buffer until its requests are done.
            self.watch(to, false, packet, |body| unsafe { send(communicator, to, tag, body) })?;
        }
        Ok(())
    }

    /// Starts the requests for a body, and keeps the packet until all are done.
    fn watch(
        &mut self,
        peer: Rank,
        is_receive: bool,
        packet: Packet,
        start: impl FnOnce(&mut Body) -> Result<Requests>,
    ) -> Result<()> {
        // After an error the packet is leaked, because earlier pieces may be under way.
        let mut packet = ManuallyDrop::new(packet);
        let (first, later) = start(&mut packet.body)?;
        self.requests.push(first);
        let packet = ManuallyDrop::into_inner(packet);
        self.transfers.push(InFlight { peer, is_receive, packet, later });
        Ok(())
    }

    pub(super) fn poll(
        &mut self,
        communicator: &Communicator,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        self.flush(communicator);
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let mut has_moved = false;
        for _ in 0..if self.is_streaming { MAX_HEADERS_PER_POLL } else { 1 } {
            let Some(from) = self.listen(communicator)? else { break };
            has_moved = true;
            if !self.dead.contains(&from) {
                self.accept_header(from, buffer_for, arrived)?;
            }
        }
        self.is_streaming = has_moved;
        if !self.stalled.is_empty() {
            self.start_receives(communicator, buffer_for)?;
        }
        if !self.requests.is_empty() && Request::test_all(&mut self.requests, &mut self.scratch)? {
            has_moved = true;
            self.reap(arrived);
        }
        let rest = if self.is_transferring() { Activity::Transferring } else { Activity::Quiet };
        Ok(if has_moved { Activity::Moved } else { rest })
    }

    /// Returns the sender of a header, if one has come.
    fn listen(&mut self, communicator: &Communicator) -> Result<Option<Rank>> {
        if self.listener.is_done() {
            let bytes = &mut self.listener_buffer;
            // SAFETY: The link owns the buffer, and is leaked unless the receive was cancelled.
            self.listener = unsafe { communicator.receive(None, Tag::HEADER, bytes) }?;
        }
        match self.listener.test() {
            // A rank has died in the middle of a header. If that is news, the next test says so.
            Err(_) if self.knows_a_death() && self.listener.is_done() => Ok(None),
            outcome => outcome,
        }
    }

    fn start_receives(
        &mut self,
        communicator: &Communicator,
        buffer_for: BufferFor<'_>,
    ) -> Result<()> {
        for _ in 0..self.stalled.len() {
            if self.receive_count == MAX_RECEIVE_COUNT {
                break;
            }
            let key @ (from, tag) = self.stalled.pop_front().expect("they have been counted");
            let (Packet { channel, head, .. }, bytes) = self.lines[&key][0];
            let Some(mut body) = buffer_for(channel, bytes) else {
                self.stalled.push_back(key);
                continue;
            };
            body.grow(bytes);
            self.watch(from, true, Packet { channel, head, body: body.into() }, |body| {
                let Body::Owned(body) = body else { unreachable!("it has just been made") };
                // SAFETY: `watch` keeps the buffer until its requests are done.
                let receive = |piece| unsafe { communicator.receive(Some(from), tag, piece) };
                start_all(body.chunks_mut(PIECE_BYTES).map(receive))
            })?;
            self.receive_count += 1;
        }
        Ok(())
    }

    fn accept_header(
        &mut self,
        from: Rank,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<()> {
        let (words, rest) = self.listener_buffer.split_at(HEADER_BYTES);
        let [first, bytes, head @ ..] = decode::<6>(words);
        let channel = Channel(first as u32);
        let bytes = bytes as usize;
        let mut body = Buffer::default();
        if first & IS_IN_WINDOW != 0 {
            body = self.adopt(decode(rest), bytes)?;
        } else if let Some(inline @ [_, ..]) = rest.get(..bytes) {
            body = buffer_for(channel, bytes).unwrap_or_else(|| Buffer::with_capacity(bytes));
            body.extend(inline);
        }
        let key = (from, Tag::of_bodies(channel));
        let missing_bytes = bytes - body.len();
        let packet = Packet { channel, head, body: body.into() };
        if let Some(line) = self.lines.get_mut(&key) {
            line.push_back((packet, missing_bytes));
        } else if missing_bytes > 0 {
            self.lines.insert(key, [(packet, missing_bytes)].into());
            self.stalled.push_back(key);
        } else {
            arrived.push((from, packet));
            self.balance -= 1;
        }
        Ok(())
    }

    /// Returns the body of `len` bytes that a peer has left in the window.
    fn adopt(&self, [offset, bytes]: [u64; 2], len: usize) -> Result<Buffer> {
        fence(Acquire);
        let place = Place { offset: offset as usize, bytes: bytes as usize };
        let shared = self.window.as_ref().and_then(|window| window.adopt(place));
        let shared = shared.filter(|shared| len <= shared.capacity());
        let shared = shared.ok_or_else(|| Error::transport("a body lies outside the window"))?;
        let mut body = Buffer::new(Allocation::shared(shared), None);
        body.grow(len);
        Ok(body)
    }

    /// Delivers the first packet of a line, and those behind it up to the next that lacks its body.
    fn advance_line(&mut self, from: Rank, whole: Packet, arrived: &mut Vec<(Rank, Packet)>) {
        let key = (from, Tag::of_bodies(whole.channel));
        let line = self.lines.get_mut(&key).expect("a body has its line");
        line[0] = (whole, 0);
        while let Some((packet, _)) = line.pop_front_if(|(_, missing_bytes)| *missing_bytes == 0) {
            arrived.push((from, packet));
            self.balance -= 1;
        }
        if line.is_empty() {
            self.lines.remove(&key);
        } else {
            self.stalled.push_back(key);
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
            let InFlight { peer, is_receive, packet, .. } = self.transfers.swap_remove(index);
            if is_receive {
                self.receive_count -= 1;
                self.advance_line(peer, packet, arrived);
            }
        }
    }
}
