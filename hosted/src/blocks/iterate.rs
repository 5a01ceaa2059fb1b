//! Steps without a barrier. The core's `Dataflow` says which block may take which step.
//!
//! A worker claims a *batch* of blocks that are ready for the same step. It runs them, posts their
//! messages, and then tells their targets. The whole has the flow control of one round, and spills
//! in the same way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gabion_core::Rank;
use gabion_core::blocks::{
    BlockId, Course, Dataflow, NextStep, Notice, Pattern, Schedule, Step, link_imbalance,
};

use super::locals::Locals;
use super::mail::{Flow, Inbox, Outbox, Post, Tray};
use super::master::unassigned;
use super::pass::Work;
use super::scheduler::{Desk, Run, StepView};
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
    /// blocks.iterate(3, |highest, link, _step| {
    ///     link.receive(|_, theirs: &[i64]| *highest = theirs[0].max(*highest))?;
    ///     link.neighbors().iter().try_for_each(|&to| link.send(to, &[*highest]))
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
        self.follow(Course::Links(step_count), &work)
    }

    /// As [`reduce`](Self::reduce), without a barrier between the steps. A block goes on as soon as
    /// its incoming blocks have sent, so long messages are read while they are still in the cache.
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
        self.follow(Course::Reduction(pattern, schedule), &|block, link, round| {
            let step = schedule.step(pattern, round, link.id());
            work(block, link, &step.expect("a block that rests is not run"))
        })
    }

    fn follow(&mut self, course: Course<'_>, work: &StepWork<'_, B>) -> Result<()> {
        let _span = tracing::info_span!("iterate", rank = self.world().rank().0).entered();
        let (world, post) = (self.world().clone(), self.post.clone());
        // Another rank starts to send as soon as this one has agreed.
        let (dataflow, terms) = self.prepare(&course);
        post.set_flow(Some(Flow::new(dataflow, self.table.locals.clone())));
        let outcome = terms.agree(&world, &post).and_then(|()| {
            self.guard(|this| {
                this.work_on_all(|run, desk| {
                    Stepper::new(&world, &post, course, run, work).run(desk)
                })?;
                // No rank may leave while another still needs its receipts.
                post.await_arrival(&world)?;
                let untaken = post.with_flow(Flow::take_all);
                this.skip_exchanges(course.step_count().saturating_sub(1), untaken)
            })
        });
        // After a failure, packets may still come.
        if world.endpoint().check().is_ok() {
            post.set_flow(None);
        }
        outcome
    }

    fn prepare(&mut self, course: &Course<'_>) -> (Dataflow, Terms) {
        let (mut dataflow, mut targets, mut imbalance) = (Dataflow::new(course), Vec::new(), 0u64);
        let (rank, rank_count) = (self.world().rank(), self.world().rank_count());
        for slot in &self.table.slots {
            course.list_targets(slot.id, &slot.link, 0, &mut targets);
            if let Course::Links(_) = course {
                imbalance = imbalance.wrapping_add(link_imbalance(slot.id, &targets));
            }
            let is_remote = |&id: &BlockId| self.assigner.rank_of(id, rank_count) != Some(rank);
            let position = course.position(slot.id, targets.iter().any(is_remote));
            dataflow.push(position, course.next_step(slot.id, 0, 0));
        }
        let (course, has_sent) = (Some(format!("{course:?}")), self.table.has_sent());
        (dataflow, Terms { course, has_sent, imbalance })
    }
}

/// What all ranks check together before the first step.
#[derive(serde::Serialize, serde::Deserialize)]
struct Terms {
    /// `None` if it is not the same on all ranks.
    course: Option<String>,
    has_sent: bool,
    imbalance: u64,
}

impl Terms {
    fn agree(self, world: &World, post: &Post) -> Result<()> {
        let combine = |a: Self, b: Self| Self {
            course: if a.course == b.course { a.course } else { None },
            has_sent: a.has_sent || b.has_sent,
            imbalance: a.imbalance.wrapping_add(b.imbalance),
        };
        let all = world.decide(Call::Iterate.about(post.channel.0), self, combine, Ok)?;
        if all.course.is_none() {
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

/// One worker's part.
struct Stepper<'a, B> {
    world: &'a World,
    post: &'a Post,
    course: Course<'a>,
    run: &'a Run<'a, B>,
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
        post: &'a Arc<Post>,
        course: Course<'a>,
        run: &'a Run<'a, B>,
        work: &'a StepWork<'a, B>,
    ) -> Self {
        let (mut inbox, (targets, to_tell, finished)) = (Inbox::new(post), Default::default());
        inbox.push();
        Self { world, post, course, run, work, inbox, targets, to_tell, finished }
    }

    fn run(mut self, desk: &mut Desk) -> Result<()> {
        let (endpoint, mut limit, mut batch) = (self.world.endpoint(), 1, Vec::new());
        while let Some(step) = self.claim(limit, desk.worker_count, &mut batch)? {
            let (started, is_last) = (Instant::now(), step + 1 == self.course.step_count());
            desk.outbox.step = (!is_last).then_some(step + 1);
            for local in batch.drain(..) {
                endpoint.check()?;
                self.visit(local as usize, step, desk)?;
            }
            desk.outbox.flush()?;
            desk.outbox.step = None;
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
            self.post.with_flow(|Flow { dataflow, .. }| {
                let share_count = dataflow.ready_count().div_ceil(worker_count);
                let step = dataflow.poll_batch(limit.min(share_count), batch);
                (step.is_some() || dataflow.is_finished()).then_some(step)
            })
        })
    }

    fn visit(&mut self, local: usize, step: u32, desk: &mut Desk) -> Result<()> {
        let Self { world, course, run, work, inbox, targets, .. } = self;
        let slot = &run.table.slots[local];
        course.list_targets(slot.id, &slot.link, step, targets);
        let view = StepView { step, inbox, targets };
        let turn = |block: &mut B, link: &mut Context<'_>| work(block, link, step);
        let passes = &[Pass::of(Work::ChangeBorrowed(&turn))];
        Run { passes, ..**run }.visit(world, local, &[true], Some(view), desk)?;
        if step + 1 == course.step_count() && inbox.count(0).0 > 0 {
            keep_messages(inbox, world.rank(), step + 1, &mut desk.outbox)?;
        }
        // The buffers are free for the next block's messages while they are in the cache.
        inbox.refill(world, &Locals::default(), |_| Ok(()))?;

        if step + 1 < course.step_count() {
            slot.held.lock().sent_count = 0;
            for &target in targets.iter() {
                let rank = run.assigner.rank_of(target, world.rank_count());
                self.to_tell
                    .entry(rank.ok_or_else(|| unassigned(target))?)
                    .or_default()
                    .push(target);
            }
        }
        self.finished.push((local, course.next_step(slot.id, step + 1, targets.len() as u32)));
        Ok(())
    }

    /// Tells the targets of the batch that they have its messages for `step`.
    fn announce(&mut self, step: u32) -> Result<()> {
        let (endpoint, own) = (self.world.endpoint(), self.world.rank());
        for (&rank, targets) in &mut self.to_tell {
            if rank != own && !targets.is_empty() {
                let mut body = self.post.pool.take(size_of_val(&targets[..]));
                targets.drain(..).for_each(|target| body.extend(&target.0.to_le_bytes()));
                self.post.submit(endpoint, rank, |_| Notice::Sources { step }, body)?;
            }
        }
        self.post.with_flow(|flow| {
            for (local, next) in self.finished.drain(..) {
                flow.dataflow.handle_finish(local, next);
            }
            flow.handle_sources(step, self.to_tell.entry(own).or_default().drain(..))
        })?;
        endpoint.notify();
        Ok(())
    }
}

/// Sets aside what a block has not taken in the last step, because a later pass may still take it.
fn keep_messages(inbox: &Inbox, rank: Rank, step: u32, outbox: &mut Outbox) -> Result<()> {
    outbox.flush()?;
    outbox.step = Some(step);
    let mut tray = Tray::default();
    for message in inbox.take(0, &mut tray)? {
        let message = message?;
        let bytes = message.bytes();
        outbox.send(rank, message.envelope(), bytes.len(), |copy| copy.copy_from_slice(bytes))?;
    }
    inbox.clear(&mut tray);
    outbox.flush()?;
    outbox.step = None;
    Ok(())
}
