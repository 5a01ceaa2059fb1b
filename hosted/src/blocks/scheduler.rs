//! Runs passes: hands blocks to workers, resident ones first, and reads the next ones ahead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gabion_core::blocks::{AnyGrid, Assigner, BlockId};
use parking_lot::Mutex;

use super::keeper::Keeper;
use super::mail::{Inbox, Outbox, Tray};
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
pub(super) struct Desk {
    pub(super) outbox: Outbox,
    tray: Tray,
    pub(super) worker_count: usize,
}

/// What is different for a block that takes a step without a barrier.
pub(super) struct StepView<'a> {
    pub(super) step: u32,
    /// Gets its messages. Those of step 0 are the last exchange's, and stay where they are.
    pub(super) inbox: &'a mut Inbox,
    /// The blocks that it may send to, in ascending order.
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
    desks: Vec<Mutex<Desk>>,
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

/// One run of some passes, as all workers see it.
pub(super) struct Run<'a, B> {
    pub(super) table: &'a Table<B>,
    pub(super) keeper: Option<&'a Keeper<B>>,
    pub(super) grid: Option<&'a AnyGrid>,
    pub(super) assigner: &'a Assigner,
    pub(super) passes: &'a [Pass<'a, B>],
    /// The local indices to ask, if not all.
    pub(super) only: Option<&'a [u32]>,
}

impl Scheduler {
    pub(super) fn start(world: &World, outboxes: Vec<Outbox>) -> Result<Self> {
        let workers = Workers::start(world, outboxes.len())?;
        let worker_count = outboxes.len();
        let desk = |outbox| Mutex::new(Desk { outbox, tray: Tray::default(), worker_count });
        let desks = outboxes.into_iter().map(desk).collect();
        Ok(Self { world: world.clone(), workers, desks, plan: Plan::default() })
    }

    pub(super) fn worker_count(&self) -> usize {
        self.desks.len()
    }

    /// The calling thread's.
    pub(super) fn outbox(&mut self) -> &mut Outbox {
        &mut self.desks[0].get_mut().outbox
    }

    /// Calls `job` once on each worker.
    pub(super) fn employ(&mut self, job: impl Fn(&mut Desk) -> Result<()> + Sync) -> Result<()> {
        let desks = &self.desks;
        self.workers.run(true, &|worker| job(&mut desks[worker].lock()))
    }

    pub(super) fn run<B: Send>(&mut self, run: &Run<'_, B>) -> Result<()> {
        run.draw_up(&mut self.plan);
        let Self { world, workers, desks, plan } = self;
        let claim_count = match run.keeper {
            Some(_) if !plan.spilled_locals.is_empty() => 1,
            _ => (plan.locals.len() / (desks.len() * MIN_CLAIMS_PER_WORKER))
                .clamp(1, MAX_CLAIM_COUNT),
        };
        let next = AtomicUsize::new(0);
        let progress_interval = world.endpoint().interval(PROGRESS_INTERVAL);
        workers.run(plan.locals.len() > 1, &|worker| {
            let (mut desk, mut polled) = (desks[worker].lock(), Instant::now());
            desk.outbox.keeps_order = run.passes.iter().any(|pass| pass.keeps_order);
            loop {
                let first = next.fetch_add(claim_count, Relaxed);
                if first >= plan.locals.len() {
                    return desk.outbox.flush();
                }
                if !plan.spilled_locals.is_empty() {
                    plan.locals
                        .get(first + desks.len())
                        .inspect(|&&[local, _]| run.prefetch(local));
                }
                let mut now = polled;
                for &[local, row] in plan.locals[first..].iter().take(claim_count) {
                    world.endpoint().check()?;
                    let wanted = &plan.wanted[row as usize * run.passes.len()..];
                    now = run.visit(world, local as usize, wanted, None, &mut desk)?;
                }
                if world.rank_count() > 1 && now - polled >= progress_interval {
                    world.endpoint().progress();
                    polled = now;
                }
            }
        })
    }
}

impl<B> Run<'_, B> {
    /// The keeper, if blocks must be in memory for these passes.
    fn keeper(&self) -> Option<&Keeper<B>> {
        self.keeper.filter(|_| !matches!(self.passes, [Pass { work: Work::Mail(_), .. }]))
    }

    fn peek(&self, local: usize) -> Peek<'_> {
        let slot = &self.table.slots[local];
        let (message_count, message_bytes) = self.table.inbox.read().count(local);
        let (id, link, block_bytes) = (slot.id, &slot.link, slot.bytes.load(Relaxed));
        Peek { id, local_index: local, link, block_bytes, message_count, message_bytes }
    }

    fn draw_up(&self, Plan { locals, spilled_locals, wanted }: &mut Plan) {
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
                let is_spilled = self.keeper().is_some() && is_away(&slot.held.lock());
                if is_spilled { &mut *spilled_locals } else { &mut *locals }
                    .push([local as u32, row as u32]);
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

    /// Returns the time at which the passes ended.
    pub(super) fn visit(
        &self,
        world: &World,
        local: usize,
        wanted: &[bool],
        view: Option<StepView<'_>>,
        desk: &mut Desk,
    ) -> Result<Instant> {
        let passes =
            self.passes.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(pass, _)| pass);
        let slot = &self.table.slots[local];
        let (targets, mut spare) = (view.as_ref().map(|view| view.targets), None);
        let view = view.filter(|view| view.step > 0);
        let reload_bytes = || match &view {
            Some(view) => view.inbox.step_reload_bytes(local, view.step),
            None => self.table.inbox.read().reload_bytes(local),
        };
        if let Some(keeper) = self.keeper() {
            let scratch = passes.clone().filter_map(|pass| pass.scratch_bytes.as_ref());
            let scratch_bytes = scratch.map(|bytes| bytes(&self.peek(local))).max().unwrap_or(0);
            let is_unmade = slot.held.lock().is_unmade();
            spare = keeper.admit(self.table, slot.id, || match is_unmade {
                true => keeper.estimate_bytes(scratch_bytes),
                false => scratch_bytes.saturating_add(reload_bytes()),
            })?;
        }
        // Until now, these messages could be spilled to make room for their block.
        let refill = |view| StepView::refill(view, world, slot.id, local);
        let own_inbox = view.map(refill).transpose()?;
        let mut held = slot.held.lock();
        self.keeper().map_or(Ok(()), |keeper| keeper.load(slot.id, &mut held, spare))?;
        let (Held { block, spilled, sent_count }, delivered) =
            (&mut *held, self.table.inbox.read());
        let (inbox, inbox_index) = own_inbox.map_or((&*delivered, local), |inbox| (inbox, 0));
        let mut context = Context {
            id: slot.id,
            local,
            link: &slot.link,
            grid: self.grid,
            assigner: self.assigner,
            rank_count: world.rank_count(),
            sent_count,
            outbox: &mut desk.outbox,
            inbox,
            inbox_index,
            targets,
            tray: Some(&mut desk.tray),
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
        inbox.clear(&mut desk.tray);
        drop((span, delivered, held));
        self.keeper().map_or(Ok(()), |keeper| keeper.release(self.table, slot)).map(|()| ended)
    }
}
