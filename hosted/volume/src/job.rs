//! One operation under way: its share of the machine, its progress and its report.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use gabion::blocks::{BlockId, Link, Master, MasterBuilder, Pass, Spill};
use gabion::{Rank, Result, World};
use gabion_accel::Kernels;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::array::Array;
use crate::error::argument;
use crate::{Runtime, VolumeError};

/// What a master keeps of a block outside its budget, with this crate's own tables.
pub(crate) const BOOKKEEPING_BYTES: u64 = 400;
/// Bookkeeping up to this size is part of the allowance that a process has beyond its budget.
const FREE_BOOKKEEPING_BYTES: u64 = 8 << 20;
/// The most blocks that can be asked for. A budget may need more.
const MAX_BLOCK_COUNT: u32 = 1 << 20;

/// How an operation ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The time from opening the input to having written the output.
    pub seconds: f64,
    /// The number of ranks.
    pub ranks: u32,
    /// The number of threads of a rank.
    pub threads: usize,
    /// The number of blocks that the volume was cut into.
    pub blocks: u64,
    /// What all ranks wrote to the spill folder.
    pub spilled_bytes: u64,
}

pub(crate) struct Job<'a> {
    pub(crate) world: &'a World,
    pub(crate) kernels: Kernels,
    runtime: &'a Runtime,
    started: Instant,
    /// The least budget of any process, and the most threads of any rank. Ranks on unequal nodes
    /// must still cut the volume alike.
    process_bytes: u64,
    thread_count: usize,
    spilled_bytes: AtomicU64,
    foreseen_bytes: AtomicU64,
    done_count: AtomicU64,
    total_count: AtomicU64,
}

impl<'a> Job<'a> {
    /// Runs `work`, and ends the world if it fails, so that no rank waits for one that has left.
    pub(crate) fn run<T>(runtime: &'a Runtime, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Self::start(runtime)
            .and_then(|job| work(&job))
            .inspect_err(|error| runtime.world.abort(error))
    }

    fn start(runtime: &'a Runtime) -> Result<Self> {
        let (world, started) = (&runtime.world, Instant::now());
        if runtime.block_count.is_some_and(|count| !(1..=MAX_BLOCK_COUNT).contains(&count)) {
            return Err(argument(format!(
                "the number of blocks must be between 1 and {MAX_BLOCK_COUNT}"
            )));
        }
        let own_bytes = runtime.memory_bytes.unwrap_or_else(|| default_budget(world));
        let own = (own_bytes, runtime.thread_count.unwrap_or(world.thread_share()));
        let (process_bytes, thread_count) =
            world.all_reduce(own, |a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let [spilled_bytes, foreseen_bytes, done_count, total_count] = [0; 4].map(AtomicU64::new);
        let kernels = Kernels::best();
        Ok(Self {
            world,
            kernels,
            runtime,
            started,
            process_bytes,
            thread_count,
            spilled_bytes,
            foreseen_bytes,
            done_count,
            total_count,
        })
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.runtime.is_synced
    }

    pub(crate) fn is_striped(&self) -> bool {
        self.runtime.stripes.is_some()
    }

    pub(crate) fn io_options(&self) -> gabion::io::Options {
        let options = self.runtime.stripes.clone().unwrap_or_default();
        self.runtime.offload.iter().fold(options, |options, path| options.offload(path))
    }

    pub(crate) fn is_offloaded(&self) -> bool {
        self.runtime.offload.is_some()
    }

    pub(crate) fn spill_dir(&self) -> PathBuf {
        self.runtime.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// The number of blocks that the user asked for.
    pub(crate) fn wanted_blocks(&self) -> Option<u64> {
        self.runtime.block_count.map(u64::from)
    }

    /// The number of threads of all ranks.
    pub(crate) fn worker_count(&self) -> u64 {
        self.thread_count.max(1) as u64 * u64::from(self.world.rank_count())
    }

    /// The most memory that one block can have, when it runs alone among `block_count`.
    pub(crate) fn room_bytes(&self, block_count: u64) -> u64 {
        self.budget_bytes(self.process_bytes, block_count) / 8 * 7
    }

    /// The memory that a block can have while all threads run.
    pub(crate) fn share_bytes(&self) -> u64 {
        self.room_bytes(0) / self.thread_count.max(1) as u64
    }

    fn bookkeeping_bytes(&self, block_count: u64) -> u64 {
        let process_count = self.world.rank_count() / self.world.process_rank_count();
        let bytes = (block_count / u64::from(process_count)).saturating_mul(BOOKKEEPING_BYTES);
        bytes.saturating_sub(FREE_BOOKKEEPING_BYTES)
    }

    /// One rank's budget for a master of `block_count` blocks.
    fn budget_bytes(&self, process_bytes: u64, block_count: u64) -> u64 {
        let rest_bytes = process_bytes.saturating_sub(self.bookkeeping_bytes(block_count));
        rest_bytes / u64::from(self.world.process_rank_count())
    }

    /// The least budget of a process that gives one of `block_count` blocks `bytes`.
    pub(crate) fn sufficient_bytes(&self, bytes: u64, block_count: u64) -> u64 {
        let rank_bytes = bytes.div_ceil(7).saturating_mul(8);
        let process_bytes = rank_bytes.saturating_mul(self.world.process_rank_count().into());
        process_bytes.saturating_add(self.bookkeeping_bytes(block_count))
    }

    /// Notes what a block of a later step will need, so that a budget is refused before any work, and
    /// with one that does for all steps.
    pub(crate) fn foresee(&self, bytes: u64) {
        self.foreseen_bytes.fetch_max(bytes, Relaxed);
    }

    /// Fails unless one of `block_count` blocks can have `bytes`.
    pub(crate) fn require(&self, bytes: u64, block_count: u64) -> Result<()> {
        let bytes = bytes.max(self.foreseen_bytes.load(Relaxed));
        if bytes <= self.room_bytes(block_count) {
            return Ok(());
        }
        let sufficient_bytes = self.sufficient_bytes(bytes, block_count);
        Err(VolumeError::Memory { budget_bytes: self.process_bytes, sufficient_bytes }.into())
    }

    pub(crate) fn master<B: Spill + Send>(&self, block_count: u64) -> MasterBuilder<B> {
        let budget_bytes = self.budget_bytes(self.process_bytes, block_count);
        let mut builder = Master::builder(self.world).memory_bytes(budget_bytes);
        if let Some(thread_count) = self.runtime.thread_count {
            builder = builder.threads(thread_count);
        }
        if let Some(folder) = &self.runtime.spill_dir {
            builder = builder.spill_dir(folder);
        }
        builder
    }

    /// A master for work in which blocks keep nothing, and each needs `scratch_bytes`.
    pub(crate) fn sweeper(&self, block_count: u64, scratch_bytes: u64) -> Result<Sweeper> {
        self.require(scratch_bytes, block_count)?;
        let mut blocks = self.master(block_count).build()?;
        let block_count =
            u32::try_from(block_count).map_err(|_| argument("the volume needs too many blocks"))?;
        blocks.add_all(block_count, |_| Link::new(), |_| Ok(()))?;
        Ok(Sweeper { blocks, scratch_bytes })
    }

    /// Announces `count` more units of work, which all ranks share.
    pub(crate) fn expect(&self, count: u64) {
        self.total_count.fetch_add(count / u64::from(self.world.rank_count()), Relaxed);
    }

    /// Counts work as done. It is also where a long block learns that the world has ended.
    pub(crate) fn advance(&self, count: usize) -> Result<()> {
        if let Some(report) = &self.runtime.progress {
            let done_count = self.done_count.fetch_add(count as u64, Relaxed) + count as u64;
            report(
                done_count as f64 / self.total_count.load(Relaxed).max(done_count).max(1) as f64,
            );
        }
        self.world.check()
    }

    /// Tells the user `warning` about the file at `path`, once for all ranks.
    pub(crate) fn warn(&self, path: &Path, warning: &str) {
        if self.world.rank() == Rank::HEAD {
            (self.runtime.warnings)(&format!("{path:?}: {warning}"));
        }
    }

    pub(crate) fn count_spill(&self, bytes: u64) {
        self.spilled_bytes.fetch_add(bytes, Relaxed);
    }

    /// Counts a scratch file that all ranks have filled.
    pub(crate) fn count_scratch(&self, array: &Array) {
        if self.world.rank() == Rank::HEAD {
            self.count_spill(array.offset_of(array.frame().len()));
        }
    }

    pub(crate) fn report(&self, block_count: u64) -> Result<Run> {
        let spilled_bytes =
            self.world.all_reduce(self.spilled_bytes.load(Relaxed), |a, b| a + b)?;
        let (seconds, ranks) = (self.started.elapsed().as_secs_f64(), self.world.rank_count());
        Ok(Run { seconds, ranks, threads: self.thread_count, blocks: block_count, spilled_bytes })
    }
}

pub(crate) struct Sweeper {
    blocks: Master<()>,
    scratch_bytes: u64,
}

impl Sweeper {
    pub(crate) fn sweep(&mut self, work: impl Fn(BlockId) -> Result<()> + Sync) -> Result<()> {
        let scratch_bytes = self.scratch_bytes;
        self.blocks
            .run([Pass::read_only(|(), link| work(link.id())).scratch_bytes(|_| scratch_bytes)])
    }
}

fn default_budget(world: &World) -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A batch job's limit is on its own cgroup, and a container's on the root that it sees.
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        let (pids, nothing) =
            (sysinfo::ProcessesToUpdate::Some(&[pid]), sysinfo::ProcessRefreshKind::nothing());
        system.refresh_processes_specifics(pids, false, nothing);
        system.process(pid)?.cgroup_limits()
    });
    let limits = own.into_iter().chain(system.cgroup_limits()).map(|limits| limits.total_memory);
    let host_bytes = limits.fold(system.total_memory(), u64::min);
    let share_bytes =
        host_bytes / u64::from(world.host_rank_count()) * u64::from(world.process_rank_count());
    let caps = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    caps.into_iter().flatten().fold(share_bytes, u64::min) / 2
}
