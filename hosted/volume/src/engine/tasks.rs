//! Runs the tasks of a pass on all ranks and threads.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion::Result;
use gabion::blocks::{Link, Master};

use super::estimate::Footprint;
use super::{Reader, Stream, Tile, Tiling};
use crate::job::Job;
use crate::region::{Region, Z};

/// Gives each rank a range of `tasks`, which its workers take in order. `work` is one worker's
/// whole share: it gets the indices of its tasks, so that it can keep its buffers from one to the
/// next. *Collective.*
pub(crate) fn run_tasks(
    job: &Job<'_>,
    tiling: &Tiling,
    tasks: Range<u64>,
    work: impl Fn(&mut dyn Iterator<Item = u64>) -> Result<()> + Sync,
) -> Result<()> {
    let rank = job.world.rank().0;
    let rank_count = job.world.rank_count();
    let first_of = |rank: u32| {
        let share = u128::from(tasks.end - tasks.start) * u128::from(rank) / u128::from(rank_count);
        tasks.start + share as u64
    };
    let next = AtomicU64::new(first_of(rank));
    let end = first_of(rank + 1);
    let mut workers = Master::builder(job.world).threads(tiling.worker_count).build()?;
    workers.add_all(rank_count * tiling.worker_count as u32, |_| Link::new(), |_| Ok(()))?;
    workers.for_each(|(), _| {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let mut own = claims.take_while(|&index| index < end).peekable();
        if own.peek().is_none() {
            return Ok(());
        }
        job.attempt(|| work(&mut own))
    })?;
    job.end_pass()
}

/// One worker's readers of a stream: one for each frame of a task.
pub(crate) struct TaskReader<'a> {
    job: &'a Job<'a>,
    stream: &'a Stream,
    footprint: Footprint,
    batch_depth: u64,
    readers: Vec<Box<dyn Reader + 'a>>,
}

impl<'a> TaskReader<'a> {
    pub(crate) fn new(job: &'a Job<'a>, stream: &'a Stream, tiling: &Tiling) -> Self {
        Self {
            job,
            stream,
            footprint: tiling.footprint(),
            batch_depth: tiling.batch_depth,
            readers: Vec::new(),
        }
    }

    /// Fills `bytes` with some whole planes of a task, in C order. The frames advance together, so
    /// that a chunk which holds several of them is decoded once.
    pub(crate) fn read(&mut self, planes: &Region, bytes: &mut [u8]) -> Result<()> {
        let dtype = self.stream.metadata.dtype;
        let frame_bytes = planes.shape()[Z..].iter().product::<usize>() * dtype.bytes();
        while self.readers.len() < bytes.len() / frame_bytes {
            self.readers.push(self.stream.reader(self.job, &self.footprint));
        }
        let zs = &planes.0[Z];
        for z in zs.clone().step_by(self.batch_depth as usize) {
            let frames = planes.frames().zip(bytes.chunks_mut(frame_bytes));
            for ((frame, bytes), reader) in frames.zip(&mut self.readers) {
                let batch = frame.with(Z, z..zs.end.min(z + self.batch_depth));
                reader.read(&mut Tile::dense(bytes, dtype, frame).part(batch))?;
            }
            self.job.check()?;
        }
        Ok(())
    }
}

impl Tiling {
    /// Cuts a `task` along z into batches.
    pub(crate) fn batches(&self, task: &Region) -> impl Iterator<Item = Region> + use<> {
        let mut shape = [u64::MAX; 5];
        shape[Z] = self.batch_depth;
        task.tiles(shape)
    }

    /// Runs `pass` with the caches that the plan gives to the chunked leaves of `inputs`.
    pub(super) fn with_caches<V>(&self, inputs: &[Stream], pass: impl FnOnce() -> V) -> V {
        let leaves = Vec::from_iter(inputs.iter().flat_map(Stream::chunked_leaves));
        for leaf in &leaves {
            leaf.reset_cache(self.cache_bytes / leaves.len() as u64);
        }
        let outcome = pass();
        for leaf in &leaves {
            leaf.reset_cache(0);
        }
        outcome
    }
}
