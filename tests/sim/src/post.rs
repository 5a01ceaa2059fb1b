//! A rank's side of the exchange between blocks.

use std::collections::BTreeMap;

use gabion_core::blocks::{Exchange, Notice, Quiescence, Record, Records, Turn};
use gabion_core::{Head, Rank};

use crate::plan::Message;
use crate::stage::{Packet, Stage};

/// A longer message travels by itself.
const MAX_RECORD_BYTES: usize = 200;

pub(crate) struct Post {
    rank: Rank,
    pub(crate) exchange: Exchange<(Rank, Notice, Vec<u8>)>,
    pub(crate) quiescence: Quiescence,
    /// What has arrived for this round, and for the next.
    pub(crate) piles: [Vec<Message>; 2],
    /// What queues take of the budget, since they were last spilled.
    pub(crate) queue_bytes: u64,
    /// The packets and the bytes that are not acknowledged.
    in_flight: (u64, u64),
}

impl Post {
    pub(crate) fn new(rank: Rank, window_bytes: u64) -> Self {
        let (quiescence, piles, queue_bytes, in_flight) = Default::default();
        Self {
            rank,
            exchange: Exchange::new(window_bytes),
            quiescence,
            piles,
            queue_bytes,
            in_flight,
        }
    }

    pub(crate) fn send(&mut self, messages: &[Message], stage: &mut Stage<'_>) {
        let (round, mut chunks) = (self.exchange.round(), BTreeMap::<_, (u64, Vec<u8>)>::new());
        for &(envelope, ref payload) in messages {
            let to = stage.plan.rank_of(envelope.to);
            if payload.len() > MAX_RECORD_BYTES {
                let parcel = (to, Notice::Parcel { round, envelope }, payload.clone());
                self.exchange.handle_outgoing(parcel, payload.len() as u64);
                continue;
            }
            let (record_count, chunk) = chunks.entry(to).or_default();
            let end = chunk.len() + Record::size_for(payload.len());
            chunk.extend(Record::header(&envelope, payload.len() as u16));
            chunk.extend(payload);
            chunk.resize(end, 0);
            *record_count += 1;
        }
        for (to, (record_count, chunk)) in chunks {
            let bytes = chunk.len() as u64;
            self.exchange
                .handle_outgoing((to, Notice::Chunk { round, record_count }, chunk), bytes);
        }
        self.transmit(stage);
    }

    fn transmit(&mut self, stage: &mut Stage<'_>) {
        while let Some((to, notice, body)) = self.exchange.poll_transmit() {
            self.in_flight = (self.in_flight.0 + 1, self.in_flight.1 + body.len() as u64);
            assert!(
                self.in_flight.0 == 1 || self.in_flight.1 <= stage.plan.window_bytes,
                "the window has no bound"
            );
            stage.send(self.rank, to, Packet::Blocks(notice.encode(), body));
        }
        stage.notes.extend(self.exchange.backlog_mut().next().map(|_| "a full window"));
    }

    pub(crate) fn handle_packet(
        &mut self,
        from: Rank,
        head: Head,
        body: Vec<u8>,
        stage: &mut Stage<'_>,
    ) {
        let bytes = body.len() as u64;
        let (round, messages) = match Notice::decode(head).expect("a peer sends what it can decode")
        {
            Notice::Receipt { bytes } => {
                self.exchange.handle_receipt(bytes).expect("it was sent");
                self.in_flight = (self.in_flight.0 - 1, self.in_flight.1 - bytes);
                return self.transmit(stage);
            }
            Notice::Parcel { round, envelope } => (round, vec![(envelope, body)]),
            Notice::Chunk { round, record_count } => {
                let mut records = Records::new(&body);
                let all = Vec::from_iter(
                    records.by_ref().map(|(_, own)| (own.envelope(), own.payload().into())),
                );
                assert!(records.is_exhausted() && all.len() as u64 == record_count);
                (round, all)
            }
        };
        let is_early =
            self.exchange.turn_of(round).expect("no rank is two rounds ahead") == Turn::Next;
        stage.notes.extend(is_early.then_some("a rank a round ahead"));
        self.piles[usize::from(is_early)].extend(messages);
        self.queue_bytes += bytes;
        self.quiescence.handle_arrival();
        stage.send(self.rank, from, Packet::Blocks(Notice::Receipt { bytes }.encode(), Vec::new()));
    }

    /// Ends the round, and returns its messages in the order in which blocks see them.
    pub(crate) fn turn_over(&mut self) -> Vec<Message> {
        self.exchange.handle_barrier();
        self.piles.swap(0, 1);
        let mut messages = std::mem::take(&mut self.piles[1]);
        messages.sort_by_key(|(envelope, _)| envelope.order());
        messages
    }
}
