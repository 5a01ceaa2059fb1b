//! The memory and the threads that each rank may use. All ranks have the same figures, so that
//! ranks on unequal nodes still cut a volume alike.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion::{Result, World};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::Runtime;

/// The fixed memory of a rank: its stacks, its endpoint and its I/O threads.
const RANK_BYTES: u64 = 512 << 10;
/// Overhead up to this size is part of the allowance that a process has beyond its budget.
const FREE_OVERHEAD_BYTES: u64 = 6 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Budget {
    /// The least budget of any process.
    pub(crate) process_bytes: u64,
    /// The most threads that any rank is to run.
    pub(crate) thread_count: usize,
    /// The most threads that any rank has cores for.
    pub(crate) core_count: usize,
    /// The ranks that share the budget of a process.
    process_rank_count: u64,
}

impl Budget {
    /// Finds the budget that suits all ranks. *Collective.*
    pub(crate) fn agree_on(runtime: &Runtime) -> Result<Self> {
        let world = &runtime.world;
        let own = Self {
            process_bytes: runtime.memory_bytes.unwrap_or_else(|| default_bytes(world)),
            thread_count: runtime.thread_count.unwrap_or(world.thread_share()),
            core_count: world.thread_share(),
            process_rank_count: world.process_rank_count().into(),
        };
        world.all_reduce_pairwise(own, |a, b| Self {
            process_bytes: a.process_bytes.min(b.process_bytes),
            thread_count: a.thread_count.max(b.thread_count),
            core_count: a.core_count.max(b.core_count),
            ..a
        })
    }

    /// Returns what a rank can spend on voxels, if it also has `overhead_bytes` of tables and
    /// stacks.
    pub(crate) fn rank_bytes(&self, overhead_bytes: u64) -> u64 {
        let charged_bytes = self.charged_bytes(overhead_bytes);
        self.process_bytes.saturating_sub(charged_bytes) / self.process_rank_count
    }

    /// Returns the least budget of a process that gives each rank `bytes` and its `overhead_bytes`.
    pub(crate) fn process_bytes_for(&self, bytes: u64, overhead_bytes: u64) -> u64 {
        let all_bytes = bytes.saturating_mul(self.process_rank_count);
        all_bytes.saturating_add(self.charged_bytes(overhead_bytes))
    }

    fn charged_bytes(&self, overhead_bytes: u64) -> u64 {
        let rank_bytes = overhead_bytes.saturating_add(RANK_BYTES);
        rank_bytes.saturating_mul(self.process_rank_count).saturating_sub(FREE_OVERHEAD_BYTES)
    }
}

/// Returns the memory that the machine, or the process's cgroup, allows.
fn host_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A batch job's limit is on its own cgroup, and a container's on the root that it sees.
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        let pids = sysinfo::ProcessesToUpdate::Some(&[pid]);
        let nothing = sysinfo::ProcessRefreshKind::nothing();
        system.refresh_processes_specifics(pids, false, nothing);
        system.process(pid)?.cgroup_limits()
    });
    let limits = own.into_iter().chain(system.cgroup_limits()).map(|limits| limits.total_memory);
    limits.fold(system.total_memory(), u64::min)
}

fn default_bytes(world: &World) -> u64 {
    // Finding the host's memory takes longer than a small job does, so it is cached. Zero means
    // that it is not yet known.
    static HOST_BYTES: AtomicU64 = AtomicU64::new(0);
    if HOST_BYTES.load(Relaxed) == 0 {
        HOST_BYTES.store(host_bytes(), Relaxed);
    }
    let host_bytes = HOST_BYTES.load(Relaxed);
    let share_bytes =
        host_bytes / u64::from(world.host_rank_count()) * u64::from(world.process_rank_count());
    let caps = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    let allowed_bytes = caps.into_iter().flatten().fold(share_bytes, u64::min);
    // The other half is left to the page cache and to other programs.
    allowed_bytes / 2
}
