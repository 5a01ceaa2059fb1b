//! The options of a master.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;

use gabion_core::blocks::Assigner;
use gabion_core::driver::blocks::Limits;

use super::Master;
use super::mail::{Outbox, Router, Settings};
use super::pager::{Methods, Pager};
use super::scheduler::Scheduler;
use super::spill::{DefaultPolicy, FileStorage, LoadContext, Spill, SpillPolicy, Storage, Store};
use crate::transport::Threading;
use crate::{Error, Result, World};

const MAX_THREAD_COUNT: usize = 4096;

/// The description of a [`Master`].
#[must_use]
pub struct MasterBuilder<B> {
    world: World,
    thread_count: usize,
    assigner: Option<Assigner>,
    limits: Limits,
    methods: Option<Methods<B>>,
    window_bytes: Option<u64>,
    spill_dir: Option<PathBuf>,
    storage: Option<Box<dyn Storage>>,
    policy: Box<dyn SpillPolicy>,
    load_context: Box<LoadContext>,
}

impl<B: Send> MasterBuilder<B> {
    pub(super) fn new(world: &World) -> Self {
        Self {
            world: world.clone(),
            thread_count: world.thread_share(),
            assigner: None,
            limits: Limits::NONE,
            methods: None,
            window_bytes: None,
            spill_dir: None,
            storage: None,
            policy: Box::new(DefaultPolicy),
            load_context: Box::new(()),
        }
    }

    /// Sets the number of threads that run blocks, the calling one included; at most 4,096. The
    /// default is [`World::thread_share`]. Where MPI allows no threads, it is always one.
    pub fn threads(self, thread_count: usize) -> Self {
        Self { thread_count, ..self }
    }

    /// Sets the rule that gives each block its rank; it must be the same on all ranks. By default
    /// [`Master::add_all`] and [`Master::add_grid`] assign contiguously, and [`Master::add`] in
    /// turn.
    pub fn assigner(self, assigner: Assigner) -> Self {
        Self { assigner: Some(assigner), ..self }
    }

    /// Sets this rank's budget for blocks, queues and buffers in flight. What does not fit is
    /// spilled. One block may take seven eighths of it.
    ///
    /// Links and about 250 bytes for each block stay in memory outside the budget. A single message
    /// is whole in memory while it travels, even if that exceeds the budget.
    pub fn memory_bytes(mut self, budget_bytes: u64) -> Self
    where
        B: Spill,
    {
        self.limits.budget_bytes = budget_bytes;
        Self { methods: Some(Methods::new()), ..self }
    }

    /// Keeps at most this many of this rank's blocks in memory, and spills the others.
    pub fn resident_blocks(mut self, block_count: usize) -> Self
    where
        B: Spill,
    {
        self.limits.block_count = block_count;
        Self { methods: Some(Methods::new()), ..self }
    }

    /// Bounds what this rank has sent and other ranks have not yet queued. A larger message travels
    /// alone. The default is 64 MiB, or a 32nd of the budget if that is less.
    pub fn in_flight_bytes(self, bytes: u64) -> Self {
        Self { window_bytes: Some(bytes), ..self }
    }

    /// Spills to a [`FileStorage`] in `folder`. The default is the system's temporary folder.
    pub fn spill_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_dir: Some(folder.into()), storage: None, ..self }
    }

    /// Spills to `storage`.
    pub fn storage(self, storage: impl Storage + 'static) -> Self {
        Self { storage: Some(Box::new(storage)), spill_dir: None, ..self }
    }

    /// Replaces the choice of what is spilled first.
    pub fn spill_policy(self, policy: impl SpillPolicy + 'static) -> Self {
        Self { policy: Box::new(policy), ..self }
    }

    /// Gives every [`Spill::load`] this value, through [`Loader::context`](super::Loader::context).
    /// It is for what blocks share and do not save, such as a table or an allocator.
    pub fn load_context(self, context: impl Any + Send + Sync) -> Self {
        Self { load_context: Box::new(context), ..self }
    }

    /// Starts the master. All ranks must build their masters in the same order, but none waits.
    ///
    /// # Errors
    /// If an option is out of range, or no file can be made in the spill folder. That ends the
    /// world.
    pub fn build(self) -> Result<Master<B>> {
        let world = self.world.clone();
        world.abort_on_error(self.start())
    }

    fn start(self) -> Result<Master<B>> {
        let Self { world, limits, window_bytes, policy, .. } = self;
        world.endpoint().check()?;
        if !(1..=MAX_THREAD_COUNT).contains(&self.thread_count) {
            return Err(Error::Usage(format!("a master has 1 to {MAX_THREAD_COUNT} threads")));
        }
        if limits.block_count == 0 {
            return Err(Error::Usage("at least one block must be allowed in memory".into()));
        }
        if let Some(folder) = &self.spill_dir {
            crate::io::create_scratch(folder)
                .map_err(|cause| Error::file("spill to", folder, cause))?;
        }
        let folder = self.spill_dir.unwrap_or_else(std::env::temp_dir);
        let storage = self.storage.unwrap_or_else(|| Box::new(FileStorage::new(folder)));
        let store = Store::new(storage, self.load_context);
        let settings = Settings { budget_bytes: limits.budget_bytes, window_bytes, store, policy };
        let router = Router::open(world.endpoint(), settings);
        if world.spans_hosts() {
            world.endpoint().advance_in_background()?;
        }
        let has_threads = world.endpoint().threading() > Threading::Forbidden;
        let thread_count = if has_threads { self.thread_count } else { 1 };
        let outboxes =
            (0..thread_count).map(|_| Outbox::new(&world, &router, thread_count)).collect();
        let scheduler = Scheduler::start(&world, outboxes)?;
        let pager = self.methods.map(|methods| Pager::new(&world, &router, methods, limits));
        Ok(Master::new(world, router, scheduler, pager, self.assigner))
    }
}

impl<B> fmt::Debug for MasterBuilder<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("MasterBuilder")
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
