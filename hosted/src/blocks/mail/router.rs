//! A rank's queues: it drives the core's exchange, and spills what the budget cannot hold.
//!
//! Packets are taken in by whichever thread moves them, at any time, and are never refused. A
//! sender therefore never waits for a receiver's blocks; a queue that grows too long is spilled.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use gabion_core::Rank;
use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Exchange, Notice, Quiescence, Turn};
use parking_lot::Mutex;

use super::queue::MessageQueue;
use super::{Body, StepQueues};
use crate::blocks::spill::{QueueKind, QueueLoad, SpillPolicy, Store};
use crate::collective::Call;
use crate::transport::{Buffer, Channel, Endpoint, Packet, Pool};
use crate::{Error, Result, World};

/// Idle buffers, bytes in flight, unfilled batches and the host's shared window each get one part
/// in this many of a budget.
const BUFFER_PARTS: u64 = 32;
const MAX_WINDOW_BYTES: u64 = 64 << 20;

pub(crate) struct Settings {
    pub(crate) budget_bytes: u64,
    pub(crate) window_bytes: Option<u64>,
    pub(crate) store: Arc<Store>,
    pub(crate) policy: Box<dyn SpillPolicy>,
}

pub(crate) struct Router {
    pub(crate) channel: Channel,
    pub(crate) pool: Arc<Pool>,
    pub(crate) store: Arc<Store>,
    pub(crate) policy: Box<dyn SpillPolicy>,
    /// What blocks take of the budget. The pager sets it.
    pub(crate) block_bytes: AtomicU64,
    rank: Rank,
    budget_bytes: u64,
    promised_bytes: AtomicU64,
    /// What the buffers of all ranks in the host's window may add to this rank's resident memory.
    window_share_bytes: u64,
    /// The size of the packets that wait for the endpoint's helper thread.
    pub(super) deferred_bytes: AtomicU64,
    pub(super) queues: Mutex<Queues>,
    pub(super) own: Weak<Self>,
}

pub(super) struct Queues {
    pub(super) exchange: Exchange<(Rank, Notice, Body)>,
    /// The memory of the exchange's backlog.
    outgoing_bytes: u64,
    /// How many packets of that backlog are in the storage.
    pub(super) spilled_outgoing_count: usize,
    /// The messages that have arrived for this round, and those for the next.
    incoming: [MessageQueue; 2],
    step_queues: Option<StepQueues>,
    pub(super) quiescence: Quiescence,
}

impl Router {
    pub(crate) fn open(endpoint: &Endpoint, settings: Settings) -> Arc<Self> {
        let Settings { budget_bytes, window_bytes, store, policy } = settings;
        let share_bytes = budget_bytes / BUFFER_PARTS;
        let exchange = Exchange::new(window_bytes.unwrap_or(share_bytes.min(MAX_WINDOW_BYTES)));
        let has_budget = budget_bytes < u64::MAX;
        let sharer_count = if has_budget { endpoint.window_rank_count() } else { None };
        endpoint.open(None, |channel| {
            Arc::new_cyclic(|own| Self {
                channel,
                pool: Pool::with_limits(
                    share_bytes,
                    share_bytes / sharer_count.unwrap_or(1) as u64,
                ),
                store,
                policy,
                block_bytes: AtomicU64::new(0),
                rank: endpoint.rank(),
                budget_bytes,
                promised_bytes: AtomicU64::new(0),
                window_share_bytes: sharer_count.map_or(0, |_| share_bytes),
                deferred_bytes: AtomicU64::new(0),
                own: own.clone(),
                queues: Mutex::new(Queues {
                    exchange,
                    outgoing_bytes: 0,
                    spilled_outgoing_count: 0,
                    incoming: Default::default(),
                    step_queues: None,
                    quiescence: Quiescence::default(),
                }),
            })
        })
    }

    /// Returns what all workers together may hold in batches that are not yet full.
    pub(crate) fn open_batch_bytes(&self) -> u64 {
        self.budget_bytes / BUFFER_PARTS
    }

    /// Returns all that queues and buffers take of the budget.
    pub(crate) fn queue_bytes(&self) -> u64 {
        self.pool.memory_bytes() + self.promised_bytes.load(Relaxed) + self.window_share_bytes
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget_bytes < u64::MAX
    }

    /// Returns how much of one block's spilled small messages may be loaded at once.
    pub(super) fn chain_bytes(&self) -> u64 {
        self.budget_bytes / BUFFER_PARTS
    }

    /// Sends a batch or a large message on its way. `notice` gets the round.
    pub(crate) fn submit(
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
            queues.enqueue(notice, body, &self.pool)?;
        } else {
            queues.outgoing_bytes += body.memory_bytes();
            let bytes = body.len() as u64;
            queues.exchange.handle_outgoing((to, notice, Body::Resident(body)), bytes);
            self.transmit(endpoint, &mut queues)?;
        }
        self.spill_overfull(&mut queues)
    }

    /// Waits until the round's messages have arrived on all ranks, and swaps them into the empty
    /// `queue`.
    pub(crate) fn end_round(&self, world: &World, queue: &mut MessageQueue) -> Result<()> {
        self.await_arrival(world)?;
        self.start_next_round(queue)
    }

    /// Waits until all that any rank has sent has arrived. No worker may be sending. *Collective.*
    pub(crate) fn await_arrival(&self, world: &World) -> Result<()> {
        // The thread that holds the queues may be busy with the storage, and notifies when it is
        // done.
        world
            .endpoint()
            .wait_for(|| self.queues.try_lock()?.exchange.is_drained().then_some(()))?;
        world.team().meet(world.endpoint(), Call::Exchange, self.channel.0)
    }

    /// Starts or ends steps without a barrier.
    pub(crate) fn set_step_queues(&self, step_queues: Option<StepQueues>) {
        self.queues.lock().step_queues = step_queues;
    }

    pub(crate) fn with_step_queues<T>(&self, work: impl FnOnce(&mut StepQueues) -> T) -> T {
        work(self.queues.lock().step_queues.as_mut().expect("it is set while the steps run"))
    }

    /// Starts the next round, once nothing of this one is in flight anywhere.
    pub(crate) fn start_next_round(&self, queue: &mut MessageQueue) -> Result<()> {
        self.take(queue, |queues| {
            queues.exchange.handle_barrier();
            queues.incoming.swap(0, 1);
        })
    }

    /// Swaps what has arrived so far in this round into the empty `queue`.
    pub(crate) fn take_arrivals(&self, queue: &mut MessageQueue) -> Result<()> {
        self.take(queue, |_| {})
    }

    pub(crate) fn has_arrivals(&self) -> bool {
        !self.queues.lock().incoming[0].is_empty()
    }

    /// Yields this rank's vote, as [`Quiescence::poll_vote`] does. `are_idle` says whether its
    /// blocks are idle.
    pub(crate) fn poll_vote(&self, are_idle: bool) -> Option<bool> {
        let Queues { quiescence, exchange, incoming, .. } = &mut *self.queues.lock();
        quiescence.poll_vote(are_idle && incoming[0].is_empty() && exchange.is_drained())
    }

    pub(crate) fn handle_wave(&self, was_any_disturbed: bool) -> bool {
        self.queues.lock().quiescence.handle_wave(was_any_disturbed)
    }

    fn take(&self, queue: &mut MessageQueue, then: impl FnOnce(&mut Queues)) -> Result<()> {
        let mut queues = self.queues.lock();
        mem::swap(queue, &mut queues.incoming[0]);
        then(&mut queues);
        self.promised_bytes.store(queues.promised_bytes(), Relaxed);
        drop(queues);
        // An inbox cannot be spilled while blocks read it, so it must leave room for their sends.
        if queue.small_bytes() > self.budget_bytes / 2 {
            let _span =
                tracing::info_span!("spill", rank = self.rank.0, queue = "incoming").entered();
            queue.spill_batches(self)?;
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

    pub(super) fn transmit(&self, endpoint: &Endpoint, queues: &mut Queues) -> Result<()> {
        while let Some((to, notice, body)) = queues.exchange.poll_transmit() {
            queues.outgoing_bytes -= body.memory_bytes();
            if let Body::Spilled(_) = body {
                queues.spilled_outgoing_count -= 1;
            }
            let body = body.load(&self.pool)?.into();
            endpoint.send(to, Packet { channel: self.channel, head: notice.encode(), body });
        }
        Ok(())
    }

    pub(super) fn spill_overfull(&self, queues: &mut Queues) -> Result<()> {
        for kind in self.overfull_kinds(queues) {
            self.spill(queues, kind)?;
        }
        Ok(())
    }

    /// Returns the queues to spill, now that one has grown.
    pub(super) fn overfull_kinds(&self, queues: &Queues) -> Vec<QueueKind> {
        self.promised_bytes.store(queues.promised_bytes(), Relaxed);
        let mut kinds = Vec::new();
        let mut freed_bytes = 0;
        for kind in [QueueKind::Outgoing, QueueKind::Incoming] {
            let used_bytes = self.block_bytes.load(Relaxed) + self.queue_bytes();
            let load = QueueLoad {
                kind,
                queue_bytes: queues.bytes_of(kind),
                used_bytes: used_bytes.saturating_sub(freed_bytes),
                budget_bytes: self.budget_bytes,
            };
            let is_full = load.used_bytes > load.budget_bytes;
            if load.queue_bytes > 0 && (is_full || self.policy.should_spill(&load)) {
                kinds.push(kind);
                freed_bytes += load.queue_bytes;
            }
        }
        kinds
    }

    pub(super) fn spill(&self, queues: &mut Queues, kind: QueueKind) -> Result<()> {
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
                let freed_bytes = body.spill(&self.store)?;
                queues.outgoing_bytes -= freed_bytes;
                queues.spilled_outgoing_count += usize::from(freed_bytes > 0);
            }
            return Ok(());
        }
        for queue in &mut queues.incoming {
            queue.spill_large(&self.store)?;
            queue.spill_batches(self)?;
        }
        self.promised_bytes.store(0, Relaxed);
        if let Some(step_queues) = &mut queues.step_queues {
            step_queues.spill(self)?;
        }
        Ok(())
    }
}

impl Queues {
    fn promised_bytes(&self) -> u64 {
        self.incoming.iter().map(MessageQueue::promised_bytes).sum()
    }

    fn incoming_bytes(&self) -> u64 {
        let step_bytes =
            self.step_queues.as_ref().map_or(0, |step_queues| step_queues.memory_bytes);
        self.incoming.iter().map(MessageQueue::memory_bytes).sum::<u64>() + step_bytes
    }

    fn bytes_of(&self, kind: QueueKind) -> u64 {
        match kind {
            QueueKind::Incoming => self.incoming_bytes(),
            QueueKind::Outgoing => self.outgoing_bytes,
        }
    }

    fn round_queue(&mut self, round: u64) -> Result<&mut MessageQueue> {
        let turn = self.exchange.turn_of(round).map_err(Error::transport)?;
        Ok(&mut self.incoming[usize::from(turn == Turn::Next)])
    }

    fn step_queues(&mut self) -> Result<&mut StepQueues> {
        self.step_queues
            .as_mut()
            .ok_or_else(|| Error::transport("a step's packet came outside its steps"))
    }

    pub(super) fn enqueue(&mut self, notice: Notice, body: Buffer, pool: &Arc<Pool>) -> Result<()> {
        match notice {
            Notice::Batch { round, record_count } => {
                self.round_queue(round)?.add_batch(body, record_count)
            }
            Notice::Large { round, envelope } => self.round_queue(round)?.add_large(envelope, body),
            Notice::StepBatch { step } => self.step_queues()?.add_batch(step, &body, pool)?,
            Notice::StepLarge { step, envelope } => {
                self.step_queues()?.add_large(step, envelope, body)?
            }
            Notice::Sources { step } => {
                let targets = body.as_chunks().0.iter().map(|&id| BlockId(u32::from_le_bytes(id)));
                self.step_queues()?.handle_sources(step, targets)?;
            }
            Notice::Receipt { .. } => unreachable!("a receipt carries no message"),
        }
        Ok(())
    }
}
