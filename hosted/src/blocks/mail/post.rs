//! A rank's queues: it drives the core's exchange, and spills what the budget cannot hold.
//!
//! Packets are taken in by whichever thread moves them, at any time, and are never refused. A
//! sender therefore never waits for a receiver's blocks; a queue that grows too long is spilled.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion_core::Rank;
use gabion_core::blocks::{Exchange, Notice, Quiescence, Turn};
use parking_lot::Mutex;

use super::Body;
use super::pile::Pile;
use crate::blocks::spill::{QueueKind, QueueLoad, SpillPolicy, Store};
use crate::group::Call;
use crate::transport::{Buffer, Channel, Endpoint, Handler, Packet, Pool};
use crate::{Error, Result, World};

/// Idle buffers, bytes in flight and unfilled chunks each get one part in this many of a budget.
const BUFFER_PARTS: u64 = 32;
const MAX_WINDOW_BYTES: u64 = 64 << 20;

pub(crate) struct Settings {
    pub(crate) budget_bytes: u64,
    pub(crate) window_bytes: Option<u64>,
    pub(crate) store: Arc<Store>,
    pub(crate) policy: Box<dyn SpillPolicy>,
}

pub(crate) struct Post {
    pub(crate) channel: Channel,
    pub(crate) pool: Arc<Pool>,
    pub(crate) store: Arc<Store>,
    pub(crate) policy: Box<dyn SpillPolicy>,
    /// What blocks take of the budget. Their keeper sets it.
    pub(crate) block_bytes: AtomicU64,
    rank: Rank,
    budget_bytes: u64,
    promised_bytes: AtomicU64,
    queues: Mutex<Queues>,
}

struct Queues {
    exchange: Exchange<(Rank, Notice, Body)>,
    /// The memory of the exchange's backlog.
    outgoing_bytes: u64,
    /// For this round and for the next.
    piles: [Pile; 2],
    quiescence: Quiescence,
}

impl Post {
    pub(crate) fn open(endpoint: &Endpoint, settings: Settings) -> Arc<Self> {
        let Settings { budget_bytes, window_bytes, store, policy } = settings;
        let share_bytes = budget_bytes / BUFFER_PARTS;
        let exchange = Exchange::new(window_bytes.unwrap_or(share_bytes.min(MAX_WINDOW_BYTES)));
        endpoint.open(None, |channel| {
            Arc::new(Self {
                channel,
                pool: Pool::new(share_bytes),
                store,
                policy,
                block_bytes: AtomicU64::new(0),
                rank: endpoint.rank(),
                budget_bytes,
                promised_bytes: AtomicU64::new(0),
                queues: Mutex::new(Queues {
                    exchange,
                    outgoing_bytes: 0,
                    piles: Default::default(),
                    quiescence: Quiescence::default(),
                }),
            })
        })
    }

    /// What all workers together may hold in chunks that are not yet full.
    pub(crate) fn open_chunk_bytes(&self) -> u64 {
        self.budget_bytes / BUFFER_PARTS
    }

    /// All that queues and buffers take of the budget.
    pub(crate) fn queue_bytes(&self) -> u64 {
        self.pool.memory_bytes() + self.promised_bytes.load(Relaxed)
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget_bytes < u64::MAX
    }

    /// How much of one block's spilled small messages may be loaded at once.
    pub(super) fn chain_bytes(&self) -> u64 {
        self.budget_bytes / BUFFER_PARTS
    }

    /// Sends a chunk or parcel on its way. `notice` gets the round.
    pub(super) fn submit(
        &self,
        endpoint: &Endpoint,
        to: Rank,
        notice: impl FnOnce(u64) -> Notice,
        mut body: Buffer,
    ) -> Result<()> {
        body.set_home(Some(&self.pool));
        let mut queues = self.queues.lock();
        let notice = notice(queues.exchange.round());
        if to == self.rank {
            queues.heap(notice, body)?;
        } else {
            queues.outgoing_bytes += body.memory_bytes();
            let bytes = body.len() as u64;
            queues.exchange.handle_outgoing((to, notice, Body::Resident(body)), bytes);
            self.transmit(endpoint, &mut queues)?;
        }
        self.relieve(&mut queues)
    }

    /// Waits until the round's messages have arrived on all ranks, and swaps them into the empty
    /// `pile`.
    pub(crate) fn end_round(&self, world: &World, pile: &mut Pile) -> Result<()> {
        let endpoint = world.endpoint();
        endpoint.wait_for(|| self.queues.lock().exchange.is_drained().then_some(()))?;
        world.assembly().meet(endpoint, Call::Exchange, self.channel.0)?;
        self.turn_over(pile)
    }

    /// Starts the next round, once nothing of this one is in flight anywhere.
    pub(crate) fn turn_over(&self, pile: &mut Pile) -> Result<()> {
        self.take(pile, |queues| {
            queues.exchange.handle_barrier();
            queues.piles.swap(0, 1);
        })
    }

    /// Swaps what has arrived so far in this round into the empty `pile`.
    pub(crate) fn take_arrivals(&self, pile: &mut Pile) -> Result<()> {
        self.take(pile, |_| {})
    }

    pub(crate) fn has_arrivals(&self) -> bool {
        !self.queues.lock().piles[0].is_empty()
    }

    /// As [`Quiescence::poll_vote`], for a rank whose blocks are idle if `are_idle`.
    pub(crate) fn poll_vote(&self, are_idle: bool) -> Option<bool> {
        let Queues { quiescence, exchange, piles, .. } = &mut *self.queues.lock();
        quiescence.poll_vote(are_idle && piles[0].is_empty() && exchange.is_drained())
    }

    pub(crate) fn handle_wave(&self, was_any_disturbed: bool) -> bool {
        self.queues.lock().quiescence.handle_wave(was_any_disturbed)
    }

    fn take(&self, pile: &mut Pile, then: impl FnOnce(&mut Queues)) -> Result<()> {
        let mut queues = self.queues.lock();
        mem::swap(pile, &mut queues.piles[0]);
        then(&mut queues);
        self.promised_bytes.store(queues.promised_bytes(), Relaxed);
        drop(queues);
        // An inbox cannot be spilled while blocks read it, so it must leave room for their sends.
        if pile.small_bytes() > self.budget_bytes / 2 {
            let _span =
                tracing::info_span!("spill", rank = self.rank.0, queue = "incoming").entered();
            pile.spill_chunks(self)?;
        }
        Ok(())
    }

    /// Spills both kinds of queue, and returns the bytes that this freed.
    pub(crate) fn spill_all(&self) -> Result<u64> {
        let mut queues = self.queues.lock();
        let freed_bytes = queues.outgoing_bytes + queues.incoming_bytes();
        self.spill(&mut queues, QueueKind::Outgoing)?;
        self.spill(&mut queues, QueueKind::Incoming)?;
        Ok(freed_bytes)
    }

    fn transmit(&self, endpoint: &Endpoint, queues: &mut Queues) -> Result<()> {
        while let Some((to, notice, body)) = queues.exchange.poll_transmit() {
            queues.outgoing_bytes -= body.memory_bytes();
            let body = body.load(&self.pool)?.into();
            endpoint.send(to, Packet { channel: self.channel, head: notice.encode(), body });
        }
        Ok(())
    }

    fn relieve(&self, queues: &mut Queues) -> Result<()> {
        self.promised_bytes.store(queues.promised_bytes(), Relaxed);
        for kind in [QueueKind::Outgoing, QueueKind::Incoming] {
            let load = QueueLoad {
                kind,
                queue_bytes: queues.bytes_of(kind),
                used_bytes: self.block_bytes.load(Relaxed) + self.queue_bytes(),
                budget_bytes: self.budget_bytes,
            };
            let is_full = load.used_bytes > load.budget_bytes;
            if load.queue_bytes > 0 && (is_full || self.policy.should_spill(&load)) {
                self.spill(queues, kind)?;
            }
        }
        Ok(())
    }

    fn spill(&self, queues: &mut Queues, kind: QueueKind) -> Result<()> {
        if queues.bytes_of(kind) == 0 {
            return Ok(());
        }
        let queue = if kind == QueueKind::Outgoing { "outgoing" } else { "incoming" };
        let _span = tracing::info_span!("spill", rank = self.rank.0, queue).entered();
        if kind == QueueKind::Outgoing {
            let mut backlog = queues.exchange.backlog_mut();
            while queues.outgoing_bytes > 0
                && let Some((.., body)) = backlog.next()
            {
                queues.outgoing_bytes -= body.spill(&self.store)?;
            }
            return Ok(());
        }
        for pile in &mut queues.piles {
            pile.spill_parcels(&self.store)?;
            pile.spill_chunks(self)?;
        }
        self.promised_bytes.store(0, Relaxed);
        Ok(())
    }
}

impl Queues {
    fn promised_bytes(&self) -> u64 {
        self.piles.iter().map(Pile::promised_bytes).sum()
    }

    fn incoming_bytes(&self) -> u64 {
        self.piles.iter().map(Pile::memory_bytes).sum()
    }

    fn bytes_of(&self, kind: QueueKind) -> u64 {
        match kind {
            QueueKind::Incoming => self.incoming_bytes(),
            QueueKind::Outgoing => self.outgoing_bytes,
        }
    }

    fn pile(&mut self, round: u64) -> Result<&mut Pile> {
        let turn = self.exchange.turn_of(round).map_err(Error::transport)?;
        Ok(&mut self.piles[usize::from(turn == Turn::Next)])
    }

    fn heap(&mut self, notice: Notice, body: Buffer) -> Result<()> {
        match notice {
            Notice::Chunk { round, record_count } => {
                self.pile(round)?.add_chunk(body, record_count)
            }
            Notice::Parcel { round, envelope } => self.pile(round)?.add_parcel(envelope, body),
            Notice::Receipt { .. } => unreachable!("a receipt carries no message"),
        }
        Ok(())
    }
}

impl Handler for Post {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let notice = Notice::decode(packet.head).map_err(Error::transport)?;
        let mut queues = self.queues.lock();
        if let Notice::Receipt { bytes } = notice {
            queues.exchange.handle_receipt(bytes).map_err(Error::transport)?;
            return self.transmit(endpoint, &mut queues);
        }
        let head = Notice::Receipt { bytes: packet.body.len() as u64 }.encode();
        let mut body = packet.body.into_buffer();
        body.set_home(Some(&self.pool));
        queues.heap(notice, body)?;
        queues.quiescence.handle_arrival();
        self.relieve(&mut queues)?;
        endpoint.send(from, Packet { channel: self.channel, head, body: Buffer::default().into() });
        Ok(())
    }

    fn buffer(&self, bytes: usize) -> Buffer {
        self.pool.take(bytes)
    }
}
