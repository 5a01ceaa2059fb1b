//! One call of this crate under way: its share of the machine, its progress, and how it ends.
//!
//! A job fails in one of two ways. Where all ranks [agree](Job::agree) on the failure, the world
//! stands: that is so for wrong arguments and paths, for a cancellation, and for any failure of a
//! single rank. A failure in the middle of a pass of several ranks ends the world, as the others
//! would else work on for nothing.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use gabion::io::File;
use gabion::{Error, Rank, Result, World};
use gabion_accel::Kernels;
use parking_lot::Mutex;
use rustix::fs::Access;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::error::{argument, is_cancellation, volume_error};
use crate::{Runtime, VolumeError};

/// The most blocks that can be asked for. A budget may need more.
const MAX_BLOCK_COUNT: u32 = 1 << 20;
const MAX_THREAD_COUNT: usize = 4096;

/// How an operation ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The time from opening the input to having written the output.
    pub seconds: f64,
    /// The number of ranks.
    pub ranks: u32,
    /// The most threads of a rank. Fewer run if the budget demands it.
    pub threads: usize,
    /// The number of blocks that the volume was cut into.
    pub blocks: u64,
    /// The bytes that all ranks wrote to the spill folder.
    pub spilled_bytes: u64,
}

pub(crate) struct Job<'a> {
    pub(crate) world: &'a World,
    pub(crate) runtime: &'a Runtime,
    pub(crate) kernels: Kernels,
    pub(crate) budget: Budget,
    started: Instant,
    spilled_bytes: AtomicU64,
    done_count: AtomicU64,
    total_count: AtomicU64,
    /// The first error of this rank's current pass.
    failure: Mutex<Option<Error>>,
    /// Whether the rest of the current pass is to be skipped.
    is_stopped: AtomicBool,
    /// Whether all ranks know that the job has failed.
    has_failed: AtomicBool,
    warnings: Mutex<Vec<String>>,
}

/// One rank's error, as the others learn of it.
#[derive(Serialize, Deserialize)]
enum RemoteError {
    Argument(String),
    Cancelled,
    Other(String),
}

impl RemoteError {
    fn of(error: &Error, rank: Rank) -> Self {
        match (error, volume_error(error)) {
            (_, Some(VolumeError::Cancelled)) => Self::Cancelled,
            (Error::Usage(problem), _) | (_, Some(VolumeError::Argument(problem))) => {
                Self::Argument(problem.clone())
            }
            _ if rank == Rank::HEAD => Self::Other(error.to_string()),
            _ => Self::Other(format!("rank {rank}: {error}")),
        }
    }
}

impl From<RemoteError> for Error {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Argument(problem) => argument(problem),
            RemoteError::Cancelled => VolumeError::Cancelled.into(),
            RemoteError::Other(message) => Self::other(message),
        }
    }
}

impl<'a> Job<'a> {
    /// Runs `work`. It succeeds on all ranks or on none.
    pub(crate) fn run<T>(runtime: &'a Runtime, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let job = Self {
            world: &runtime.world,
            runtime,
            kernels: Kernels::best(),
            started: Instant::now(),
            budget: Budget::agree_on(runtime)?,
            spilled_bytes: AtomicU64::new(0),
            done_count: AtomicU64::new(0),
            total_count: AtomicU64::new(0),
            failure: Mutex::new(None),
            is_stopped: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            warnings: Mutex::default(),
        };
        let outcome = job.agree(job.check_options()).and_then(|()| work(&job));
        if job.has_failed.load(Relaxed) { outcome } else { job.agree(outcome) }
    }

    /// Checks this rank's own options, which the others need not share.
    fn check_options(&self) -> Result<()> {
        let Runtime { block_count, thread_count, spill_dir, .. } = self.runtime;
        if block_count.is_some_and(|count| !(1..=MAX_BLOCK_COUNT).contains(&count)) {
            let problem = format!("the number of blocks must be between 1 and {MAX_BLOCK_COUNT}");
            return Err(argument(problem));
        }
        if thread_count.is_some_and(|count| !(1..=MAX_THREAD_COUNT).contains(&count)) {
            return Err(argument(format!("a rank has 1 to {MAX_THREAD_COUNT} threads")));
        }
        if let Some(folder) = spill_dir {
            // A name that ends in a slash must be a folder's.
            let access = rustix::fs::access(folder.join(""), Access::WRITE_OK | Access::EXEC_OK);
            access.map_err(|cause| Error::other(format!("cannot spill to {folder:?}: {cause}")))?;
        }
        Ok(())
    }

    /// As [`World::all_reduce`], but a single rank does not encode its value. *Collective.*
    pub(crate) fn all_reduce<T: Serialize + DeserializeOwned>(
        &self,
        value: T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        if self.world.rank_count() == 1 {
            return self.world.check().map(|()| value);
        }
        self.world.all_reduce_pairwise(value, combine)
    }

    /// Makes `outcome` an error on every rank if it is one on any. *Collective.*
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| RemoteError::of(error, self.world.rank()));
        let error = match (self.all_reduce(own, Option::or), outcome) {
            (Ok(None), outcome) => return outcome,
            (_, Err(own)) => own,
            (Ok(Some(remote)), Ok(_)) => remote.into(),
            (Err(end_of_world), Ok(_)) => end_of_world,
        };
        self.has_failed.store(true, Relaxed);
        Err(error)
    }

    /// Gives every rank what `work` returns on rank 0, the only rank that runs it. *Collective.*
    pub(crate) fn at_head<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outcome = if self.is_head() { work().map(Some) } else { Ok(None) };
        let own = self.agree(outcome)?;
        let result = || Ok(own.expect("the head has done the work"));
        if self.world.rank_count() == 1 {
            // A broadcast would encode and decode the value for nothing.
            return result();
        }
        self.world.broadcast(Rank::HEAD, result)
    }

    pub(crate) fn is_head(&self) -> bool {
        self.world.rank() == Rank::HEAD
    }

    /// Runs one piece of a pass, unless an earlier piece has failed. An error that can leave the
    /// world standing is kept for [`end_pass`](Self::end_pass).
    pub(crate) fn attempt(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_stopped() {
            return Ok(());
        }
        let Err(error) = work() else { return Ok(()) };
        if self.world.rank_count() > 1 && !is_cancellation(&error) {
            return Err(error);
        }
        self.failure.lock().get_or_insert(error);
        self.is_stopped.store(true, Relaxed);
        Ok(())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// Waits for all ranks, and fails if a piece of the pass has failed on any. *Collective.*
    pub(crate) fn end_pass(&self) -> Result<()> {
        let failure = self.failure.lock().take();
        self.agree(failure.map_or(Ok(()), Err))
    }

    /// Fails if the work should stop. Long loops call it.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_stopped() {
            return Err(VolumeError::Cancelled.into());
        }
        self.runtime.check()
    }

    /// Announces `count` more units of work, which all ranks share.
    pub(crate) fn expect(&self, count: u64) {
        self.total_count.fetch_add(count / u64::from(self.world.rank_count()), Relaxed);
    }

    /// Counts work as done, and [checks](Self::check) whether to go on.
    pub(crate) fn advance(&self, count: usize) -> Result<()> {
        if let Some(report) = &self.runtime.progress {
            let done_count = self.done_count.fetch_add(count as u64, Relaxed) + count as u64;
            let total_count = self.total_count.load(Relaxed).max(done_count).max(1);
            report(done_count as f64 / total_count as f64);
        }
        self.check()
    }

    pub(crate) fn io_options(&self) -> gabion::io::Options {
        let options = self.runtime.stripes.clone().unwrap_or_default();
        match &self.runtime.offload {
            Some(path) => options.offload(path),
            None => options,
        }
    }

    pub(crate) fn spill_dir(&self) -> PathBuf {
        self.runtime.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// Creates a file without a name, of which each node keeps a part in its spill folder.
    /// *Collective.*
    pub(crate) fn scratch_file(&self) -> Result<File> {
        File::striped_scratch(self.world, self.spill_dir()).map_err(|error| match error {
            Error::File { path, cause, .. } => {
                Error::other(format!("cannot spill to {path:?}: {cause}"))
            }
            other => other,
        })
    }

    /// Tells the user `warning` about the file at `path`, once for all ranks and all passes.
    pub(crate) fn warn(&self, path: &Path, warning: &str) {
        self.warn_of_run(&format!("{path:?}: {warning}"));
    }

    /// As [`warn`](Self::warn), about no file.
    pub(crate) fn warn_of_run(&self, warning: &str) {
        let warning = warning.to_owned();
        let mut given = self.warnings.lock();
        if self.is_head() && !given.contains(&warning) {
            (self.runtime.warnings)(&warning);
            given.push(warning);
        }
    }

    pub(crate) fn count_spill(&self, bytes: u64) {
        self.spilled_bytes.fetch_add(bytes, Relaxed);
    }

    /// Sums up how the job has run on all ranks. *Collective.*
    pub(crate) fn report(&self, block_count: u64) -> Result<Run> {
        let own_bytes = self.spilled_bytes.load(Relaxed);
        Ok(Run {
            spilled_bytes: self.all_reduce(own_bytes, |a, b| a + b)?,
            seconds: self.started.elapsed().as_secs_f64(),
            ranks: self.world.rank_count(),
            threads: self.budget.thread_count,
            blocks: block_count,
        })
    }
}
