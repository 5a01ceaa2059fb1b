//! Runs passes: hands blocks to workers, resident ones first, and reads the next ones ahead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gabion_core::blocks::{Assigner, BlockId};
use gabion_core::driver::blocks::AnyGrid;
use parking_lot::Mutex;

use super::mail::{Inbox, Outbox, ReceiveScratch};
use super::pager::Pager;
use super::pass::Work;
use super::table::{Held, Table};
use super::workers::Workers;
use super::{Context, Pass, Peek};
use crate::{Result, World};

/// Between blocks, a worker moves packets at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_micros(200);
/// Tiny blocks are claimed several at a time, but never so many that the workers end unevenly.
const MAX_CLAIM_COUNT: usize = 32;
const MIN_CLAIMS_PER_WORKER: usize = 64;

/// What one worker keeps from block to block.
#[repr(align(128))]
pub(super) struct WorkerState {
    pub(super) outbox: Outbox,
    scratch: ReceiveScratch,
    pub(super) worker_count: usize,
}

/// What is different for a block that takes a step without a barrier.
pub(super) struct StepView<'a> {
    pub(super) step: u32,
    /// The inbox that gets the block's messages. Those of step 0 are the last exchange's, and stay
    /// where they are.
    pub(super) inbox: &'a mut Inbox,
    /// The blocks that the block may send to, in ascending order.
    pub(super) targets: &'a [BlockId],
}

impl<'a> StepView<'a> {
    fn refill(self, world: &World, id: BlockId, local: usize) -> Result<&'a Inbox> {
        self.inbox.refill_for_step(world, id, local, self.step)?;
        Ok(self.inbox)
    }
}

pub(super) struct Scheduler {
    world: World,
    workers: Workers,
    worker_states: Vec<Mutex<WorkerState>>,
    plan: Plan,
}

/// The blocks that some pass wants, in the order in which they start.
#[derive(Default)]
struct Plan {
    /// Each block's local index, and its row in `wanted`.
    locals: Vec<[u32; 2]>,
    spilled_locals: Vec<[u32; 2]>,
    /// For each block that was asked and each pass, whether the pass runs on it.
    wanted: Vec<bool>,
}

/// One sweep of some passes over the blocks, as all workers see it.
pub(super) struct Sweep<'a, B> {
    pub(super) table: &'a Table<B>,
    pub(super) pager: Option<&'a Pager<B>>,
    pub(super) grid: Option<&'a AnyGrid>,
    pub(super) assigner: &'a Assigner,
    pub(super) passes: &'a [Pass<'a, B>],
    /// The local indices of the blocks to consider, if not all.
    pub(super) only: Option<&'a [u32]>,
}

impl Scheduler {
    pub(super) fn start(world: &World, outboxes: Vec<Outbox>) -> Result<Self> {
        let workers = Workers::start(world, outboxes.len())?;
        let worker_count = outboxes.len();
        let worker_state = |outbox| {
            Mutex::new(WorkerState { outbox, scratch: ReceiveScratch::default(), worker_count })
        };
        let worker_states = outboxes.into_iter().map(worker_state).collect();
        Ok(Self { world: world.clone(), workers, worker_states, plan: Plan::default() })
    }

    pub(super) fn worker_count(&self) -> usize {
        self.worker_states.len()
    }

    /// Returns the outbox of the calling thread.
    pub(super) fn outbox(&mut self) -> &mut Outbox {
        &mut self.worker_states[0].get_mut().outbox
    }

    /// Calls `callback` once on each worker.
    pub(super) fn run_on_each(
        &mut self,
        callback: impl Fn(&mut WorkerState) -> Result<()> + Sync,
    ) -> Result<()> {
        let worker_states = &self.worker_states;
        self.workers.run(true, &|worker| callback(&mut worker_states[worker].lock()))
    }

    pub(super) fn run<B: Send>(&mut self, sweep: &Sweep<'_, B>) -> Result<()> {
        sweep.make_plan(&mut self.plan);
        let Self { world, workers, worker_states, plan } = self;
        let claim_count = match sweep.pager {
            Some(_) if !plan.spilled_locals.is_empty() => 1,
            _ => (plan.locals.len() / (worker_states.len() * MIN_CLAIMS_PER_WORKER))
                .clamp(1, MAX_CLAIM_COUNT),
        };
        let next = AtomicUsize::new(0);
        let progress_interval = world.endpoint().interval(PROGRESS_INTERVAL);
        workers.run(plan.locals.len() > 1, &|worker| {
            let mut worker_state = worker_states[worker].lock();
            let mut polled = Instant::now();
            worker_state.outbox.keeps_order = sweep.passes.iter().any(|pass| pass.keeps_order);
            loop {
                let first = next.fetch_add(claim_count, Relaxed);
                if first >= plan.locals.len() {
                    return worker_state.outbox.flush();
                }
                if !plan.spilled_locals.is_empty()
                    && let Some(&[local, _]) = plan.locals.get(first + worker_states.len())
                {
                    sweep.prefetch(local);
                }
                let mut now = polled;
                for &[local, row] in plan.locals[first..].iter().take(claim_count) {
                    world.endpoint().check()?;
                    let wanted = &plan.wanted[row as usize * sweep.passes.len()..];
                    now = sweep.visit(world, local as usize, wanted, None, &mut worker_state)?;
                }
                if world.rank_count() > 1 && now - polled >= progress_interval {
                    world.endpoint().progress();
                    polled = now;
                }
            }
        })
    }
}

impl<B> Sweep<'_, B> {
    /// Returns the pager, if there is one and blocks must be in memory for these passes.
    fn pager(&self) -> Option<&Pager<B>> {
        let is_only_mail = matches!(self.passes, [Pass { work: Work::Mail(_), .. }]);
        if is_only_mail { None } else { self.pager }
    }

    fn peek(&self, local: usize) -> Peek<'_> {
        let slot = &self.table.slots[local];
        let (message_count, message_bytes) = self.table.inbox.read().count(local);
        let id = slot.id;
        let link = &slot.link;
        let block_bytes = slot.bytes.load(Relaxed);
        Peek { id, local_index: local, link, block_bytes, message_count, message_bytes }
    }

    fn make_plan(&self, Plan { locals, spilled_locals, wanted }: &mut Plan) {
        locals.clear();
        spilled_locals.clear();
        wanted.clear();
        for row in 0..self.only.map_or(self.table.slots.len(), <[u32]>::len) {
            let local = self.only.map_or(row, |only| only[row] as usize);
            let slot = &self.table.slots[local];
            let skips =
                |pass: &Pass<'_, B>| pass.skip.as_ref().is_some_and(|skip| skip(&self.peek(local)));
            let start = wanted.len();
            wanted.extend(self.passes.iter().map(|pass| !skips(pass)));
            if wanted[start..].contains(&true) {
                let is_away = |held: &Held<B>| held.block.is_none() && held.spilled.is_some();
                let is_spilled = self.pager().is_some() && is_away(&slot.held.lock());
                let list = if is_spilled { &mut *spilled_locals } else { &mut *locals };
                list.push([local as u32, row as u32]);
            }
        }
        locals.extend_from_slice(spilled_locals);
    }

    fn prefetch(&self, local: u32) {
        if let Some(held) = self.table.slots[local as usize].held.try_lock()
            && let (None, Some(blob)) = (&held.block, &held.spilled)
        {
            blob.prefetch();
        }
    }

    /// Waits until the block with the index `local` fits the budget, with what `passes` need for
    /// it. Returns an evicted block whose memory may be used again.
    fn admit<'p>(
        &self,
        local: usize,
        passes: impl Iterator<Item = &'p Pass<'p, B>>,
        view: Option<&StepView<'_>>,
    ) -> Result<Option<B>>
    where
        B: 'p,
    {
        let Some(pager) = self.pager() else { return Ok(None) };
        let slot = &self.table.slots[local];
        let scratch = passes.filter_map(|pass| pass.scratch_bytes.as_ref());
        let scratch_bytes = scratch.map(|bytes| bytes(&self.peek(local))).max().unwrap_or(0);
        let is_unmade = slot.held.lock().is_unmade();
        pager.admit(self.table, slot.id, || {
            if is_unmade {
                return pager.estimate_bytes(scratch_bytes);
            }
            let reload_bytes = match view {
                Some(view) => view.inbox.step_reload_bytes(local, view.step),
                None => self.table.inbox.read().reload_bytes(local),
            };
            scratch_bytes.saturating_add(reload_bytes)
        })
    }

    /// Runs the `wanted` passes on one block. Returns the time at which they ended.
    pub(super) fn visit(
        &self,
        world: &World,
        local: usize,
        wanted: &[bool],
        view: Option<StepView<'_>>,
        worker_state: &mut WorkerState,
    ) -> Result<Instant> {
        let passes =
            self.passes.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(pass, _)| pass);
        let slot = &self.table.slots[local];
        let targets = view.as_ref().map(|view| view.targets);
        let view = view.filter(|view| view.step > 0);
        let spare = self.admit(local, passes.clone(), view.as_ref())?;
        // Until now, these messages could be spilled to make room for their block.
        let refill = |view| StepView::refill(view, world, slot.id, local);
        let own_inbox = view.map(refill).transpose()?;
        let mut held = slot.held.lock();
        if let Some(pager) = self.pager() {
            pager.load(slot.id, &mut held, spare)?;
        }
        let Held { block, spilled, sent_count } = &mut *held;
        let delivered = self.table.inbox.read();
        let (inbox, inbox_index) = own_inbox.map_or((&*delivered, local), |inbox| (inbox, 0));
        let mut context = Context {
            id: slot.id,
            local,
            link: &slot.link,
            grid: self.grid,
            assigner: self.assigner,
            rank_count: world.rank_count(),
            sent_count,
            outbox: &mut worker_state.outbox,
            inbox,
            inbox_index,
            targets,
            scratch: Some(&mut worker_state.scratch),
            route: None,
        };
        let started = Instant::now();
        let span =
            tracing::info_span!("compute", rank = world.rank().0, block = slot.id.0).entered();
        for pass in passes {
            if !pass.is_read_only && !matches!(pass.work, Work::Mail(_)) {
                *spilled = None;
            }
            context.route = pass.route;
            match (&pass.work, &mut *block) {
                (Work::Make(make), block) => *block = Some(make(&mut context)?),
                (Work::Change(work), Some(block)) => work(block, &mut context)?,
                (Work::ChangeBorrowed(work), Some(block)) => work(block, &mut context)?,
                (Work::Mail(work), _) => work(&mut context)?,
                (_, None) => unreachable!("an admitted block is in memory"),
            }
        }
        let ended = Instant::now();
        if !matches!(self.passes, [Pass { work: Work::Make(_), .. }]) {
            slot.work_ns.fetch_add((ended - started).as_nanos() as u64, Relaxed);
        }
        inbox.clear(&mut worker_state.scratch);
        drop((span, delivered, held));
        if let Some(pager) = self.pager() {
            pager.release(self.table, slot)?;
        }
        Ok(ended)
    }
}
