//! The tasks of one frame as the blocks of a master, for a global step.
//!
//! A task is a *box* of the frame. It may have several blocks, of different *kinds*, so that a
//! round which needs only a little of its state does not load the rest. The ranks take the boxes in
//! turn, and all blocks of a box lie on one rank.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gabion::Result;
use gabion::blocks::{Assigner, BlockId, Context, Link, Master, Pass, Peek, Spill};

use super::{Demand, Estimate, OutputShape, Tiling};
use crate::job::Job;
use crate::region::{Region, Shape, flatten, spatial, unflatten, voxel_count};

/// The memory that a master keeps outside its budget for the blocks of a box, and for each of their
/// messages.
const BOX_BYTES: u64 = 1024;
const MESSAGE_BYTES: u64 = 128;
/// The ids of all blocks must fit 32 bits, and so must the places in a box.
const MAX_BOX_COUNT: u64 = 1 << 29;
const MAX_BOX_LEN: u64 = 1 << 31;
/// The time to bring a box through all rounds, besides the time for its voxels.
const BOX_NS: f64 = 50_000.0;

/// A step to a neighbouring box or voxel, along z, y and x.
pub(crate) type Direction = [i8; 3];

/// Returns the direction with this `code`. The codes 0 to 26 count the directions in C order.
pub(crate) fn direction_of(code: u32) -> Direction {
    [9, 3, 1].map(|place| (code / place % 3) as i8 - 1)
}

/// Counts the axes along which `direction` steps.
fn axis_count(direction: Direction) -> u32 {
    direction.iter().map(|step| u32::from(step.unsigned_abs())).sum()
}

/// Returns the directions that step along 1 to `reach` of the axes that `is_open` marks, in their
/// order.
pub(crate) fn directions(reach: u32, is_open: [bool; 3]) -> impl Iterator<Item = Direction> {
    (0..27).map(direction_of).filter(move |&direction| {
        (1..=reach).contains(&axis_count(direction))
            && (0..3).all(|axis| direction[axis] == 0 || is_open[axis])
    })
}

impl<'a> Demand<'a> {
    /// Creates the demand of a global step on frames of this `shape`, each of whose boxes gets
    /// about `message_count` messages in a round. `estimate` gets a box and what it takes to write
    /// it to `output`, and must add that.
    pub(crate) fn of_boxes(
        shape: Shape,
        output: OutputShape<'a>,
        message_count: u64,
        estimate: impl Fn(Shape, u64, Estimate) -> Estimate + 'a,
    ) -> Self {
        let checked = move |task: Shape, batch_depth| {
            // A box may be padded by a voxel on each side.
            let padded_len = voxel_count(&spatial(&task).map(|len| len + 2 * u64::from(len > 1)));
            let box_count = voxel_count(&spatial(&shape)) / voxel_count(&task);
            if padded_len > MAX_BOX_LEN || box_count > MAX_BOX_COUNT {
                return Estimate::new(u64::MAX, 0.0);
            }
            let writing = output.estimate(task, batch_depth);
            estimate(task, batch_depth, writing) + Estimate::new(0, BOX_NS)
        };
        Self {
            alignment: output.alignment(),
            is_remote: output.is_remote(),
            ..Self::of_blocks(message_count, checked)
        }
    }

    /// As [`of_boxes`](Self::of_boxes), for a step that writes no volume.
    pub(crate) fn of_blocks(
        message_count: u64,
        estimate: impl Fn(Shape, u64) -> Estimate + 'a,
    ) -> Self {
        Self {
            is_per_frame: true,
            block_bytes: Some(BOX_BYTES + MESSAGE_BYTES * message_count),
            ..Self::new(estimate)
        }
    }
}

/// Names the blocks of a master by a kind and an index.
#[derive(Clone, Copy)]
pub(crate) struct BlockIds {
    rank_count: u32,
    kind_count: u32,
}

impl BlockIds {
    pub(crate) fn new(job: &Job<'_>, kind_count: u32) -> Self {
        Self { rank_count: job.world.rank_count(), kind_count }
    }

    /// Returns the id of a block. The ids of one kind rise with their indices.
    pub(crate) fn id(self, kind: u32, index: u32) -> BlockId {
        let row = index / self.rank_count * self.kind_count + kind;
        BlockId(row * self.rank_count + index % self.rank_count)
    }

    pub(crate) fn kind(self, BlockId(id): BlockId) -> u32 {
        id / self.rank_count % self.kind_count
    }

    pub(crate) fn index(self, BlockId(id): BlockId) -> u32 {
        id / self.rank_count / self.kind_count * self.rank_count + id % self.rank_count
    }
}

/// Where the boxes of a frame lie.
#[derive(Clone, Copy)]
pub(crate) struct BoxGrid<'a> {
    pub(crate) tiling: &'a Tiling,
    pub(crate) ids: BlockIds,
    first_task: u64,
}

impl<'a> BoxGrid<'a> {
    pub(crate) fn new(tiling: &'a Tiling, frame: &Region, ids: BlockIds) -> Self {
        Self { tiling, ids, first_task: tiling.tasks_of(frame).start }
    }

    /// Returns how many boxes the frame has along z, y and x.
    pub(crate) fn counts(&self) -> [u64; 3] {
        spatial(&self.tiling.counts())
    }

    pub(crate) fn box_count(&self) -> u32 {
        voxel_count(&self.counts()) as u32
    }

    /// Returns the box with this `index` in C order.
    pub(crate) fn task(&self, index: u32) -> Region {
        self.tiling.task_at(self.first_task + u64::from(index))
    }

    /// Returns the box that lies in `direction` of the one with this `index`.
    pub(crate) fn neighbour(&self, index: u32, direction: Direction) -> Option<u32> {
        let counts = self.counts();
        let mut place = unflatten(index.into(), counts);
        for axis in 0..3 {
            let moved = place[axis].checked_add_signed(direction[axis].into());
            place[axis] = moved.filter(|&moved| moved < counts[axis])?;
        }
        Some(flatten(place, counts) as u32)
    }
}

impl Job<'_> {
    /// Creates an empty master with the threads and the memory that `tiling` has for it.
    /// *Collective.*
    pub(crate) fn master<B: Spill + Send>(&self, tiling: &Tiling) -> Result<Master<B>> {
        let builder = Master::builder(self.world).assigner(Assigner::round_robin());
        let builder = builder.threads(tiling.worker_count).memory_bytes(tiling.rank_bytes);
        match &self.runtime.spill_dir {
            Some(folder) => builder.spill_dir(folder).build(),
            None => builder.build(),
        }
    }
}

/// Which blocks a round runs on.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    kind: u32,
    needs_messages: bool,
    scratch_bytes: u64,
}

impl Round {
    /// Creates the round of all blocks of a `kind`.
    pub(crate) fn of_all(kind: u32) -> Self {
        Self { kind, needs_messages: false, scratch_bytes: 0 }
    }

    /// Creates the round of the blocks of a `kind` that have messages.
    pub(crate) fn of_addressed(kind: u32) -> Self {
        Self { needs_messages: true, ..Self::of_all(kind) }
    }

    /// Sets aside this much for each block while it runs, for its buffers and its growth.
    pub(crate) fn scratch_bytes(self, scratch_bytes: u64) -> Self {
        Self { scratch_bytes, ..self }
    }
}

/// The blocks of one frame. All its calls are collective.
pub(crate) struct Boxes<'a, B: Send> {
    job: &'a Job<'a>,
    ids: BlockIds,
    master: Master<B>,
}

impl<'a, B: Spill + Send> Boxes<'a, B> {
    pub(crate) fn new(job: &'a Job<'a>, grid: &BoxGrid<'_>) -> Result<Self> {
        Ok(Self { job, ids: grid.ids, master: job.master(grid.tiling)? })
    }

    /// Adds `count` blocks of a `kind`, each as `empty` makes it.
    pub(crate) fn add(&mut self, kind: u32, count: u32, empty: impl Fn() -> B) -> Result<()> {
        let world = self.job.world;
        for index in (world.rank().0..count).step_by(world.rank_count() as usize) {
            self.master.add(self.ids.id(kind, index), empty(), Link::new())?;
        }
        Ok(())
    }

    /// Gives `work` each block of a `round`, with its index, and then delivers what they have sent.
    /// A message that its block does not take in the next round is lost.
    pub(crate) fn run(
        &mut self,
        round: Round,
        work: impl Fn(u32, &mut B, &mut Context<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let Self { job, ids, .. } = *self;
        let pass = Pass::new(|block, context| {
            job.attempt(|| job.check().and_then(|()| work(ids.index(context.id()), block, context)))
        });
        self.run_pass(round, pass)
    }

    /// As [`run`](Self::run), for `work` that needs only the messages of a block. No block changes,
    /// so none is spilled again.
    pub(crate) fn relay(
        &mut self,
        round: Round,
        work: impl Fn(u32, &mut Context<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let Self { job, ids, .. } = *self;
        let pass = Pass::read_only(|_, context| {
            job.attempt(|| job.check().and_then(|()| work(ids.index(context.id()), context)))
        });
        self.run_pass(round, pass)
    }

    fn run_pass(&mut self, round: Round, pass: Pass<'_, B>) -> Result<()> {
        let ids = self.ids;
        let is_skipped = move |peek: &Peek<'_>| {
            ids.kind(peek.id) != round.kind || (round.needs_messages && peek.message_count == 0)
        };
        self.master.run([pass.skip(is_skipped).scratch_bytes(move |_| round.scratch_bytes)])?;
        self.master.exchange()?;
        self.job.end_pass()
    }

    /// [Runs](Self::run) a `round` of the addressed blocks again and again, until there are none.
    pub(crate) fn settle(
        &mut self,
        round: Round,
        work: impl Fn(u32, &mut B, &mut Context<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let job = self.job;
        loop {
            let has_run = AtomicBool::new(false);
            self.run(round, |index, block, context| {
                has_run.store(true, Relaxed);
                work(index, block, context)
            })?;
            if !job.world.all_reduce_pairwise(has_run.into_inner(), |a, b| a || b)? {
                return Ok(());
            }
        }
    }
}

impl<B: Send> Drop for Boxes<'_, B> {
    fn drop(&mut self) {
        self.job.count_spill(self.master.statistics().spilled_bytes);
    }
}
