//! One rank's part in one collective: it sends and receives along its edges.
//!
//! A short message to a rank that shares its memory goes through a ring, and any other as a packet.
//! Sending never waits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use gabion_core::driver::group::{CallLog, Comparison, Edge, Intent, Stamp};
use parking_lot::MutexGuard;

use super::call::describe;
use super::team::{PROBE, Team};
use crate::transport::{
    Buffer, Channel, Endpoint, MAX_RING_BYTES, Packet, Ring, RingReader, RingWriter,
};
use crate::{Error, Rank, Result};

/// How long a rank waits before it asks whether its partner is in the same call.
const PROBE_DELAY: Duration = Duration::from_millis(20);

/// What a rank keeps from one collective to the next.
pub(super) struct Progress {
    log: CallLog,
    /// The state of each edge.
    links: Vec<Link>,
    /// The payload of the last message from a ring, and its length.
    ring_payload: Buffer,
    ring_bytes: usize,
}

#[derive(Default)]
struct Link {
    sent_count: u64,
    received_count: u64,
    writer: RingWriter,
    reader: RingReader,
}

impl Progress {
    pub(super) fn new(edge_count: usize) -> Self {
        let mut ring_payload = Buffer::with_capacity(MAX_RING_BYTES);
        ring_payload.grow(MAX_RING_BYTES);
        let links = (0..edge_count).map(|_| Link::default()).collect();
        Self { log: CallLog::default(), links, ring_payload, ring_bytes: 0 }
    }
}

pub(super) struct Operation<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) team: &'a Team,
    pub(super) stamp: Stamp,
    progress: MutexGuard<'a, Progress>,
    /// The body of the last message, if that was a packet.
    packet_body: Option<Buffer>,
    /// The team's count of arrivals at the last search that found nothing.
    searched_count: Option<u64>,
}

impl<'a> Operation<'a> {
    #[inline]
    pub(super) fn new(
        endpoint: &'a Endpoint,
        team: &'a Team,
        mut progress: MutexGuard<'a, Progress>,
        intent: Intent,
    ) -> Self {
        let stamp = progress.log.handle_entry(intent);
        Self { endpoint, team, stamp, progress, packet_body: None, searched_count: None }
    }

    #[inline]
    pub(super) fn send(&mut self, edge: Edge, payload: &[u8]) {
        let to = self.partner(edge);
        let header = self.stamp.encode();
        let ring = self.ring(edge, to, self.endpoint.rank());
        let link = &mut self.progress.links[edge.index()];
        link.sent_count += 1;
        let number = link.sent_count;
        if let Some(ring) = ring
            && link.writer.try_write(ring, number, header, payload)
        {
            return self.endpoint.wake(to);
        }
        let mut body = self.endpoint.buffer_to(to, &self.team.pool, payload.len());
        body.extend(payload);
        self.send_packet(to, number, body);
    }

    /// Waits for the next message along `edge`. Its bytes are aligned for any number.
    #[inline]
    pub(super) fn receive(&mut self, edge: Edge) -> Result<&[u8]> {
        match self.await_message(edge) {
            Ok(()) => Ok(self.received()),
            // Ranks also disagree after a failure, whose notice then tells more.
            Err(disagreement @ Error::Usage(_)) => {
                self.endpoint.progress();
                Err(self.endpoint.failure().unwrap_or(disagreement))
            }
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn await_message(&mut self, edge: Edge) -> Result<()> {
        let endpoint = self.endpoint;
        if let Some(ring) = self.ring(edge, endpoint.rank(), self.partner(edge)) {
            let link = &self.progress.links[edge.index()];
            let team = self.team;
            let has_come = || link.reader.peek(ring, link.received_count + 1).is_some();
            let has_packets = || !team.arrivals.lock()[edge.index()].messages.is_empty();
            if !has_come() && !has_packets() {
                endpoint.spin_until(has_come);
            }
        }
        if !self.poll(edge)? {
            let probe_time = Some(self.probe_time());
            let poll = |this: &mut Self| this.poll(edge).map(|done| done.then_some(()));
            if endpoint.wait_until(probe_time, || poll(self).transpose())?.transpose()?.is_none() {
                self.probe(edge);
                endpoint.wait_for(|| poll(self).transpose())??;
            }
        }
        Ok(())
    }

    /// Takes the next message along `edge` if it is there, and says whether it was.
    #[inline]
    pub(super) fn poll(&mut self, edge: Edge) -> Result<bool> {
        let ring = self.ring(edge, self.endpoint.rank(), self.partner(edge));
        let link = &self.progress.links[edge.index()];
        let number = link.received_count + 1;
        if let Some(ring) = ring
            && let Some(header) = link.reader.peek(ring, number)
            && self.compare(edge, Stamp::decode(header))? == Comparison::Current
        {
            let Progress { links, ring_payload, ring_bytes, .. } = &mut *self.progress;
            *ring_bytes = links[edge.index()].reader.read(ring, ring_payload);
            self.packet_body = None;
            self.endpoint.count_packet();
        } else if let Some(body) = self.take_packet(edge, number)? {
            self.packet_body = Some(body);
        } else {
            return Ok(false);
        }
        self.progress.links[edge.index()].received_count = number;
        self.searched_count = None;
        Ok(true)
    }

    /// Returns the message that was taken last.
    #[inline]
    pub(super) fn received(&self) -> &[u8] {
        match &self.packet_body {
            Some(body) => body,
            None => &self.progress.ring_payload[..self.progress.ring_bytes],
        }
    }

    /// Returns when a wait that starts now should send its [probe](Self::probe).
    pub(super) fn probe_time(&self) -> Instant {
        Instant::now() + self.endpoint.interval(PROBE_DELAY)
    }

    /// Has the rank at the end of `edge` compare its call with this one.
    pub(super) fn probe(&self, edge: Edge) {
        self.send_packet(self.partner(edge), PROBE, Buffer::default());
    }

    fn take_packet(&mut self, edge: Edge, number: u64) -> Result<Option<Buffer>> {
        let arrival_count = Some(self.team.arrival_count.load(Ordering::Acquire));
        if self.searched_count == arrival_count {
            return Ok(None);
        }
        self.searched_count = arrival_count;
        let mut all = self.team.arrivals.lock();
        let messages = &mut all[edge.index()].messages;
        if let Some(first) = messages.front()
            && first.number == number
            && self.compare(edge, first.stamp)? == Comparison::Current
        {
            return Ok(messages.pop_front().map(|first| first.body));
        }
        for (index, arrivals) in (0..).zip(all.iter_mut()) {
            if let Some(probe) = arrivals.probe
                && self.compare(Edge(index), probe)? != Comparison::Future
            {
                arrivals.probe = None;
            }
        }
        Ok(None)
    }

    /// Compares a stamp that came along `edge`. A difference is an error that names both ranks.
    #[inline]
    fn compare(&self, edge: Edge, theirs: Stamp) -> Result<Comparison> {
        match self.progress.log.compare(theirs) {
            Comparison::Different(own) => Err(self.disagreement(edge, own, theirs.intent)),
            agreement => Ok(agreement),
        }
    }

    #[cold]
    fn disagreement(&self, edge: Edge, own: Intent, theirs: Intent) -> Error {
        let mut calls = [(self.endpoint.rank(), own), (self.partner(edge), theirs)];
        calls.sort_by_key(|&(rank, _)| rank);
        let [first, second] =
            calls.map(|(rank, call)| format!("rank {rank} is {}", describe(call)));
        Error::Usage(format!("the ranks disagree: {second}, while {first}"))
    }

    fn send_packet(&self, to: Rank, number: u64, body: Buffer) {
        let [first, second, third] = self.stamp.encode();
        let channel = self.team.channel;
        let head = [number, first, second, third];
        self.endpoint.send(to, Packet { channel, head, body: body.into() });
    }

    #[inline]
    fn partner(&self, edge: Edge) -> Rank {
        self.team.partners[edge.index()].expect("a route keeps to its rank's edges")
    }

    /// Returns the ring along `edge`, if the two ranks have one. Only a world's own team has any.
    #[inline]
    fn ring(&self, edge: Edge, reader: Rank, writer: Rank) -> Option<&'a Ring> {
        if self.team.channel != Channel::COLLECTIVES {
            return None;
        }
        self.endpoint.rings(reader, writer)?.get(edge.index())
    }
}
