//! Packets as MPI messages, without a call that blocks.
//!
//! A packet is one header message. A short body rides in it; a long one follows in messages of its
//! own, straight from the sender's buffer into the receiver's. Packets that arrive behind a long
//! body wait for it, so each sender's order is kept, and a slow sender delays nobody else's.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use gabion_core::Rank;
use hashbrown::HashMap;

use super::communicator::{Communicator, PIECE_BYTES, Request, Tag};
use crate::transport::{Activity, Body, Buffer, Channel, Packet, Pool};
use crate::{Error, Result};

/// The channel, the body's length and the head, as little-endian words.
const HEADER_BYTES: usize = 48;
const SHORT_BYTES: usize = 256;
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
    /// MPI may write to its buffers until a close has succeeded, so nothing else frees it.
    link: ManuallyDrop<Link>,
    communicator: Communicator,
}

/// All of [`Traffic`] but the communicator, so that both can be borrowed at once.
struct Link {
    pool: Arc<Pool>,
    outbox: VecDeque<(Rank, Packet)>,
    /// The receive for the next header. After a header it is renewed only by the next poll, so that
    /// an answer leaves first.
    listener: Request,
    listener_buffer: Buffer,
    /// Whether the last poll found a header that got no answer, so that more are likely to follow.
    is_streaming: bool,
    /// For short packets, which MPI usually copies out at once.
    short_buffer: Buffer,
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
            is_streaming: false,
            short_buffer: Buffer::with_capacity(SHORT_BYTES),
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
        Ok(Self { link: ManuallyDrop::new(link), communicator })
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
    pub(super) fn close(mut self, keep_waiting: &mut dyn FnMut() -> bool) -> Result<()> {
        if self.drain(keep_waiting)? {
            drop(ManuallyDrop::into_inner(self.link));
        }
        Ok(())
    }

    /// Returns false if `keep_waiting` gave up.
    fn drain(&mut self, keep_waiting: &mut dyn FnMut() -> bool) -> Result<bool> {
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
        if !link.listener.is_done() {
            link.listener.cancel()?;
        }
        communicator.free().map(|()| true)
    }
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

impl Link {
    fn send(&mut self, communicator: &Communicator, to: Rank, packet: Packet) -> Result<()> {
        let Packet { channel, head, body } = &packet;
        let inline = if body.len() <= MAX_INLINE_BYTES { &body[..] } else { &[] };
        let is_short = HEADER_BYTES + inline.len() <= self.short_buffer.spare_bytes();
        let mut header = match is_short {
            true => std::mem::take(&mut self.short_buffer),
            false => self.pool.take((HEADER_BYTES + inline.len()).max(SHORT_BYTES)),
        };
        let [a, b, c, d] = *head;
        header.extend(
            [channel.0.into(), body.len() as u64, a, b, c, d].map(u64::to_le_bytes).as_flattened(),
        );
        if !inline.is_empty() {
            header.extend(inline);
        }
        self.balance += 1;
        self.is_streaming = false;
        // SAFETY: The buffer is kept until the request is done.
        let mut request = unsafe { communicator.send(to, Tag::Header, &header) }?;
        if header.len() <= SHORT_BYTES && request.test().is_ok_and(|done| done.is_some()) {
            header.clear();
            self.short_buffer = header;
        } else {
            let header = Packet { channel: *channel, head: *head, body: header.into() };
            self.watch(None, header, |_| Ok((request, Vec::new())))?;
        }
        if inline.len() < body.len() {
            // SAFETY: `watch` keeps the buffer until its requests are done.
            self.watch(None, packet, |body| unsafe { send(communicator, to, Tag::Body, body) })?;
        }
        Ok(())
    }

    /// Starts the requests for a body, and keeps the packet until all are done.
    fn watch(
        &mut self,
        from: Option<Rank>,
        packet: Packet,
        start: impl FnOnce(&mut Body) -> Result<Requests>,
    ) -> Result<()> {
        // After an error the packet is leaked, because earlier pieces may be under way.
        let mut packet = ManuallyDrop::new(packet);
        let (first, later) = start(&mut packet.body)?;
        self.requests.push(first);
        self.transfers.push(Transfer { from, packet: ManuallyDrop::into_inner(packet), later });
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
        for _ in 0..if self.is_streaming { MAX_HEADERS_PER_POLL } else { 1 } {
            if self.listener.is_done() {
                let bytes = &mut self.listener_buffer;
                // SAFETY: As in `Traffic::new`.
                self.listener = unsafe { communicator.receive(None, Tag::Header, bytes) }?;
            }
            let Some(from) = self.listener.test()? else { break };
            has_moved = true;
            self.accept_header(from, buffer_for, arrived);
        }
        self.is_streaming = has_moved;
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
            self.watch(Some(from), Packet { channel, head, body: body.into() }, |body| {
                let Body::Owned(body) = body else { unreachable!("it has just been made") };
                // SAFETY: `watch` keeps the buffer until its requests are done.
                let receive = |piece| unsafe { communicator.receive(Some(from), Tag::Body, piece) };
                start_all(body.chunks_mut(PIECE_BYTES).map(receive))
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
        let mut body = Buffer::default();
        if let Some(inline @ [_, ..]) = inline.get(..bytes) {
            body = buffer_for(channel, bytes);
            body.extend(inline);
        }
        let missing_bytes = bytes - body.len();
        let line = self.lines.entry(from).or_default();
        line.push_back((Packet { channel, head, body: body.into() }, missing_bytes));
        if line.len() == 1 {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs the `mpi` feature"]
    fn mpi_never_writes_to_the_freed_memory_of_traffic_that_was_not_closed() {
        super::super::runtime::start().unwrap();
        // SAFETY: The bindings' constants are initialized before `main`, and never written.
        let own = Communicator::duplicate(unsafe { mpi::ffi::RSMPI_COMM_WORLD }).unwrap();
        // SAFETY: A communicator is a handle, and this test frees neither copy.
        let copy = unsafe { std::ptr::read(&own) };
        {
            let _traffic = Traffic::new(own).unwrap();
        }
        // The allocator gives out what has just been freed.
        let successors = [(); 8].map(|()| vec![0u8; HEADER_BYTES + MAX_INLINE_BYTES]);
        let header = [7; SHORT_BYTES];
        // SAFETY: The bytes outlive the loop.
        let mut request = unsafe { copy.send(Rank(0), Tag::Header, &header) }.unwrap();
        while request.test().unwrap().is_none() {}
        assert!(std::hint::black_box(successors).iter().flatten().all(|&byte| byte == 0));
    }
}
