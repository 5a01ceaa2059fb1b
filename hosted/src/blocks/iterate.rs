//! Steps without a barrier. The core's `Dataflow` says which block may take which step.
//!
//! A worker claims a *batch* of blocks that are ready for the same step. It runs them, posts their
//! messages, and then tells their targets. The whole has the flow control of one round, and spills
//! in the same way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gabion_core::Rank;
use gabion_core::blocks::{BlockId, Pattern, Schedule, Step};
use gabion_core::driver::blocks::{Dataflow, NextStep, Notice, StepPlan, link_imbalance};

use super::locals::Locals;
use super::mail::{Inbox, Outbox, ReceiveScratch, Router, StepQueues};
use super::master::unassigned;
use super::pass::Work;
use super::scheduler::{StepView, Sweep, WorkerState};
use super::{Context, Master, Pass};
use crate::collective::Call;
use crate::{Error, Result, World};

/// A batch that takes about this long is worth its packets, and keeps no neighbour waiting.
const BATCH_TIME: Duration = Duration::from_micros(200);
const MAX_BATCH_COUNT: usize = 256;

type StepWork<'f, B> = dyn Fn(&mut B, &mut Context<'_>, u32) -> Result<()> + Sync + 'f;

/// Each of these is *collective*. Whatever was sent before must have been exchanged.
impl<B: Send> Master<B> {
    /// Runs `work` on every block for each step from 0 to `step_count - 1`, with the results of an
    /// [exchange](Self::exchange) between any two steps. There is no barrier before the end,
    /// though. A block takes its next step as soon as its neighbours have finished this one, so a
    /// slow block or rank delays only those near it.
    ///
    /// A block may send only to itself and to its neighbours, and each of those must have it as a
    /// neighbour in turn. As after a [`for_each`](Self::for_each), what the last step sends waits
    /// for the next exchange.
    ///
    /// ```
    /// # use gabion::blocks::{BlockId, Grid, Master};
    /// # let mut blocks = Master::builder(&gabion::World::from_env()?).build()?;
    /// let line = Grid::new([40]).blocks(4);
    /// blocks.add_grid(&line, |cell| Ok(cell.core.min[0]))?;
    /// blocks.iterate(3, |highest, context, _step| {
    ///     context.receive(|_, theirs: &[i64]| *highest = theirs[0].max(*highest))?;
    ///     context.neighbors().iter().try_for_each(|&to| context.send(to, &[*highest]))
    /// })?;
    /// assert_eq!(blocks.get(BlockId(0))?, &20);
    /// # Ok::<(), gabion::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `work` fails or panics, or sends to another block. The world stands if a link is not
    /// mutual, the ranks' counts differ, or messages wait for an exchange.
    pub fn iterate(
        &mut self,
        step_count: u32,
        work: impl Fn(&mut B, &mut Context<'_>, u32) -> Result<()> + Sync,
    ) -> Result<()> {
        self.follow(StepPlan::Links(step_count), &work)
    }

    /// Runs a reduction as [`reduce`](Self::reduce) does, without a barrier between the steps. A
    /// block goes on as soon as its incoming blocks have sent, so long messages are read while they
    /// are still in the cache.
    ///
    /// # Errors
    /// Also if a block sends to one that is not among the step's outgoing blocks.
    pub fn iterate_reduction(
        &mut self,
        pattern: Pattern,
        schedule: &Schedule,
        work: impl Fn(&mut B, &mut Context<'_>, &Step<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.begin_reduction(schedule)?;
        self.follow(StepPlan::Reduction(pattern, schedule), &|block, link, round| {
            let step = schedule.step(pattern, round, link.id());
            work(block, link, &step.expect("a block that rests is not run"))
        })
    }

    fn follow(&mut self, plan: StepPlan<'_>, work: &StepWork<'_, B>) -> Result<()> {
        let _span = tracing::info_span!("iterate", rank = self.world().rank().0).entered();
        let world = self.world().clone();
        let router = self.router.clone();
        // Another rank starts to send as soon as this one has agreed.
        let (dataflow, terms) = self.prepare(&plan);
        router.set_step_queues(Some(StepQueues::new(dataflow, self.table.locals.clone())));
        let outcome = terms.agree(&world, &router).and_then(|()| {
            self.guard(|this| {
                this.work_on_all(|sweep, worker_state| {
                    Stepper::new(&world, &router, plan, sweep, work).run(worker_state)
                })?;
                // No rank may leave while another still needs its receipts.
                router.await_arrival(&world)?;
                let untaken = router.with_step_queues(StepQueues::take_all);
                this.skip_exchanges(plan.step_count().saturating_sub(1), untaken)
            })
        });
        // After a failure, packets may still come.
        if world.endpoint().check().is_ok() {
            router.set_step_queues(None);
        }
        outcome
    }

    fn prepare(&mut self, plan: &StepPlan<'_>) -> (Dataflow, Terms) {
        let mut dataflow = Dataflow::new(plan);
        let mut targets = Vec::new();
        let mut imbalance = 0u64;
        let rank = self.world().rank();
        let rank_count = self.world().rank_count();
        for slot in &self.table.slots {
            plan.list_targets(slot.id, &slot.link, 0, &mut targets);
            if let StepPlan::Links(_) = plan {
                imbalance = imbalance.wrapping_add(link_imbalance(slot.id, &targets));
            }
            let is_remote = |&id: &BlockId| self.assigner.rank_of(id, rank_count) != Some(rank);
            let position = plan.position(slot.id, targets.iter().any(is_remote));
            dataflow.push(position, plan.next_step(slot.id, 0, 0));
        }
        let plan = Some(format!("{plan:?}"));
        let has_sent = self.table.has_sent();
        (dataflow, Terms { plan, has_sent, imbalance })
    }
}

/// What all ranks check together before the first step.
#[derive(serde::Serialize, serde::Deserialize)]
struct Terms {
    /// A description of the steps, or `None` if it is not the same on all ranks.
    plan: Option<String>,
    has_sent: bool,
    imbalance: u64,
}

impl Terms {
    fn agree(self, world: &World, router: &Router) -> Result<()> {
        let combine = |a: Self, b: Self| Self {
            plan: if a.plan == b.plan { a.plan } else { None },
            has_sent: a.has_sent || b.has_sent,
            imbalance: a.imbalance.wrapping_add(b.imbalance),
        };
        let all = world.decide(Call::Iterate.about(router.channel.0), self, combine, Ok)?;
        if all.plan.is_none() {
            return Err(Error::usage("the ranks disagree on the steps to take"));
        }
        if all.has_sent {
            return Err(Error::usage("what the blocks have sent must be exchanged first"));
        }
        if all.imbalance != 0 {
            return Err(Error::usage(
                "a block has a neighbour that does not exist, or whose own link does not name it",
            ));
        }
        Ok(())
    }
}

/// The state of one worker while it takes steps.
struct Stepper<'a, B> {
    world: &'a World,
    router: &'a Router,
    plan: StepPlan<'a>,
    sweep: &'a Sweep<'a, B>,
    work: &'a StepWork<'a, B>,
    /// The messages of the block that runs.
    inbox: Inbox,
    /// The targets of that block.
    targets: Vec<BlockId>,
    /// The targets of the whole batch, by their rank.
    to_tell: BTreeMap<Rank, Vec<BlockId>>,
    /// The blocks of the batch that have run, each with its next step.
    finished: Vec<(usize, Option<NextStep>)>,
}

impl<'a, B> Stepper<'a, B> {
    fn new(
        world: &'a World,
        router: &'a Arc<Router>,
        plan: StepPlan<'a>,
        sweep: &'a Sweep<'a, B>,
        work: &'a StepWork<'a, B>,
    ) -> Self {
        let mut inbox = Inbox::new(router);
        inbox.push();
        let (targets, to_tell, finished) = Default::default();
        Self { world, router, plan, sweep, work, inbox, targets, to_tell, finished }
    }

    fn run(mut self, worker_state: &mut WorkerState) -> Result<()> {
        let endpoint = self.world.endpoint();
        let mut limit = 1;
        let mut batch = Vec::new();
        while let Some(step) = self.claim(limit, worker_state.worker_count, &mut batch)? {
            let started = Instant::now();
            let is_last = step + 1 == self.plan.step_count();
            worker_state.outbox.step = (!is_last).then_some(step + 1);
            for local in batch.drain(..) {
                endpoint.check()?;
                self.visit(local as usize, step, worker_state)?;
            }
            worker_state.outbox.flush()?;
            worker_state.outbox.step = None;
            self.announce(step + 1)?;
            let is_brief = started.elapsed() < endpoint.interval(BATCH_TIME);
            limit = if is_brief { 2 * limit } else { limit / 2 }.clamp(1, MAX_BATCH_COUNT);
            if self.world.rank_count() > 1 {
                endpoint.progress();
            }
        }
        Ok(())
    }

    /// Waits for a batch, and returns its step. `None` once all blocks have finished.
    fn claim(
        &self,
        limit: usize,
        worker_count: usize,
        batch: &mut Vec<u32>,
    ) -> Result<Option<u32>> {
        self.world.endpoint().wait_for(|| {
            self.router.with_step_queues(|StepQueues { dataflow, .. }| {
                let share_count = dataflow.ready_count().div_ceil(worker_count);
                let step = dataflow.poll_batch(limit.min(share_count), batch);
                (step.is_some() || dataflow.is_finished()).then_some(step)
            })
        })
    }

    fn visit(&mut self, local: usize, step: u32, worker_state: &mut WorkerState) -> Result<()> {
        let Self { world, plan, sweep, work, inbox, targets, .. } = self;
        let slot = &sweep.table.slots[local];
        plan.list_targets(slot.id, &slot.link, step, targets);
        let view = StepView { step, inbox, targets };
        let turn = |block: &mut B, link: &mut Context<'_>| work(block, link, step);
        let passes = &[Pass::of(Work::ChangeBorrowed(&turn))];
        Sweep { passes, ..**sweep }.visit(world, local, &[true], Some(view), worker_state)?;
        if step + 1 == plan.step_count() && inbox.count(0).0 > 0 {
            keep_messages(inbox, world.rank(), step + 1, &mut worker_state.outbox)?;
        }
        // The buffers are free for the next block's messages while they are in the cache.
        inbox.refill(world, &Locals::default(), |_| Ok(()))?;

        if step + 1 < plan.step_count() {
            slot.held.lock().sent_count = 0;
            for &target in targets.iter() {
                let rank = sweep.assigner.rank_of(target, world.rank_count());
                self.to_tell
                    .entry(rank.ok_or_else(|| unassigned(target))?)
                    .or_default()
                    .push(target);
            }
        }
        self.finished.push((local, plan.next_step(slot.id, step + 1, targets.len() as u32)));
        Ok(())
    }

    /// Tells the targets of the batch that they have its messages for `step`.
    fn announce(&mut self, step: u32) -> Result<()> {
        let endpoint = self.world.endpoint();
        let own = self.world.rank();
        for (&rank, targets) in &mut self.to_tell {
            if rank != own && !targets.is_empty() {
                let mut body = self.router.pool.take(size_of_val(&targets[..]));
                for target in targets.drain(..) {
                    body.extend(&target.0.to_le_bytes());
                }
                self.router.submit(endpoint, rank, |_| Notice::Sources { step }, body)?;
            }
        }
        self.router.with_step_queues(|step_queues| {
            for (local, next) in self.finished.drain(..) {
                step_queues.dataflow.handle_finish(local, next);
            }
            step_queues.handle_sources(step, self.to_tell.entry(own).or_default().drain(..))
        })?;
        endpoint.notify();
        Ok(())
    }
}

/// Sets aside what a block has not taken in the last step, because a later pass may still take it.
fn keep_messages(inbox: &Inbox, rank: Rank, step: u32, outbox: &mut Outbox) -> Result<()> {
    outbox.flush()?;
    outbox.step = Some(step);
    let mut scratch = ReceiveScratch::default();
    for message in inbox.take(0, &mut scratch)? {
        let message = message?;
        let bytes = message.bytes();
        outbox.send(rank, message.envelope(), bytes.len(), |copy| copy.copy_from_slice(bytes))?;
    }
    inbox.clear(&mut scratch);
    outbox.flush()?;
    outbox.step = None;
    Ok(())
}
