//! Chooses the tasks of one pass, and how many workers run them.
//!
//! It tries many shapes, and takes the fastest that fits the budget. Where the budget is tight,
//! fewer workers with large tasks may beat more workers with small ones.

use std::array::from_fn;

use super::Stream;
use super::deep::TILE_LENS;
use super::estimate::{Estimate, Footprint, batch_depth};
use crate::job::Job;
use crate::region::{C, Region, Shape, T, X, Y, Z, flatten, tile_counts, unflatten, voxel_count};

/// Rows are not cut shorter than this, unless the user asks for that many blocks.
const MIN_WIDTH: u64 = 16;
/// A volume of at most this many voxels is not cut in space, if it fits.
const MAX_TINY_LEN: u64 = 8 << 10;
/// A worker's stack, and its share of the allocator's slack.
const THREAD_BYTES: u64 = 128 << 10;
/// Workers mostly wait for a remote store, so by default a rank runs at least this many.
const REMOTE_WORKER_COUNT: usize = 16;
/// A master gets up to this many times the threads that its worst blocks would leave room for.
const MAX_OVERSUBSCRIPTION: u64 = 4;
/// The eighths of a master's budget that one block may have.
const BLOCK_EIGHTHS: u64 = 7;
const MAX_CACHE_BYTES: u64 = 256 << 20;
/// A step that computes its halos gets a little faster with any more memory, and would fill the
/// largest budget. Its pass has no cache, and counts as twice as slow if a worker takes this much.
const FRUGAL_WORKER_BYTES: f64 = (256 << 20) as f64;
/// The time to start a task, and the time to touch a byte of fresh memory.
const TASK_NS: f64 = 20_000.0;
const FRESH_BYTE_NS: f64 = 0.4;
/// With the budget that an error suggests, a pass does at most this many times the work it must.
const MAX_SUGGESTED_SLOWDOWN: f64 = 4.0;
/// How much slower a tiling counts for each time that it has fewer tasks than are wanted.
const SHORTFALL_PENALTY: f64 = 1e6;

/// What a pass requires of its tiling.
pub(crate) struct Demand<'a> {
    /// Each task must be a multiple of this.
    pub(crate) alignment: Shape,
    /// Estimates what the pass takes, besides its reading, for a task's shape and a depth of batch.
    pub(crate) estimate: Box<dyn Fn(Shape, u64) -> Estimate + 'a>,
    /// Whether the pass goes through one frame after the other.
    pub(crate) is_per_frame: bool,
    /// The memory that a rank keeps for each of its tasks, if they are blocks with a state. Those
    /// may spill, and use all of the budget.
    pub(crate) block_bytes: Option<u64>,
    /// The memory that each rank needs for the whole pass.
    pub(crate) reserved_bytes: u64,
    pub(crate) is_remote: bool,
    pub(crate) min_task_count: u64,
    /// The only shape that a task may have.
    pub(crate) task: Option<Shape>,
}

impl<'a> Demand<'a> {
    pub(crate) fn new(estimate: impl Fn(Shape, u64) -> Estimate + 'a) -> Self {
        Self {
            alignment: [1; 5],
            estimate: Box::new(estimate),
            is_per_frame: false,
            block_bytes: None,
            reserved_bytes: 0,
            is_remote: false,
            min_task_count: 1,
            task: None,
        }
    }
}

/// How a pass is cut and run.
#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub(crate) shape: Shape,
    pub(crate) task: Shape,
    pub(crate) batch_depth: u64,
    /// The most voxels of a [deep tile](super::deep).
    tile_len: u64,
    /// The threads of each rank.
    pub(crate) worker_count: usize,
    /// The memory of the streams of one task.
    pub(crate) reader_bytes: u64,
    /// The memory that each rank has for its workers and blocks.
    pub(crate) rank_bytes: u64,
    pub(super) cache_bytes: u64,
    /// The most that a process takes.
    pub(super) peak_bytes: u64,
    /// The least budget of a process with which this tiling runs at all.
    pub(super) needed_bytes: u64,
    pub(super) fits: bool,
    pub(super) cost_ns: f64,
    /// How many times the work is that of a single task without any halo or waste.
    pub(super) waste: f64,
}

pub(super) fn least_common_multiple(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

impl Tiling {
    /// Chooses the fastest tiling of `inputs` that fits. If none does, it chooses the one whose
    /// budget is worth suggesting: the least with which the pass does not crawl.
    pub(super) fn choose(job: &Job<'_>, inputs: &[Stream], demand: &Demand<'_>) -> Self {
        let chooser = Chooser::new(job, inputs, demand);
        let lengths: [Vec<u64>; 5] = from_fn(|axis| chooser.lengths(axis));
        let choices = Region::whole(lengths.each_ref().map(|lengths| lengths.len() as u64));
        let task_of = |choice: Shape| from_fn(|axis| lengths[axis][choice[axis] as usize]);
        if chooser.is_tiny() {
            let largest = chooser.evaluate(task_of([0; 5]), TILE_LENS[0]);
            if largest.fits {
                return largest;
            }
        }
        let has_deep_tiles = inputs.iter().any(Stream::has_deep_tiles);
        let tile_lens = if has_deep_tiles { &TILE_LENS[..] } else { &TILE_LENS[..1] };
        let tilings_of = |choice: Shape| {
            let chooser = &chooser;
            let task = task_of(choice);
            tile_lens.iter().map(move |&tile_len| chooser.evaluate(task, tile_len))
        };
        let tilings = || choices.places().flat_map(tilings_of);
        let cost_ns = |tiling: &Self| tiling.cost_ns * chooser.penalty(tiling);
        let fitting = tilings().filter(|tiling| tiling.fits);
        if let Some(fastest) = fitting.min_by(|a, b| cost_ns(a).total_cmp(&cost_ns(b))) {
            return fastest;
        }
        let possible = tilings().filter(|tiling| tiling.needed_bytes < u64::MAX);
        let least_waste = possible.map(|tiling| tiling.waste).fold(f64::INFINITY, f64::min);
        let rank = |tiling: &Self| {
            let crawls = tiling.waste > MAX_SUGGESTED_SLOWDOWN * least_waste;
            (crawls, tiling.needed_bytes)
        };
        tilings().min_by_key(rank).expect("each axis has a length")
    }

    /// Returns how many tasks there are along each axis.
    pub(crate) fn counts(&self) -> Shape {
        tile_counts(self.shape, self.task)
    }

    pub(crate) fn task_count(&self) -> u64 {
        voxel_count(&self.counts())
    }

    /// Returns the task with this `index` in C order.
    pub(crate) fn task_at(&self, index: u64) -> Region {
        Region::tile_at(unflatten(index, self.counts()), self.task, self.shape)
    }

    /// Returns the indices of the tasks of a `frame`, in a pass that goes through one after the
    /// other.
    pub(crate) fn tasks_of(&self, frame: &Region) -> std::ops::Range<u64> {
        let first = flatten(frame.corner(), self.counts());
        first..first + voxel_count(&self.counts()[Z..])
    }

    pub(super) fn footprint(&self) -> Footprint {
        Footprint::of_tasks(self.task, self.shape, self.tile_len)
    }
}

/// How a rank spends its budget. The fields are those of a [`Tiling`].
struct Share {
    /// How many workers fit if each takes as much as it may.
    worst_count: u64,
    worker_count: u64,
    rank_bytes: u64,
    cache_bytes: u64,
    peak_bytes: u64,
    needed_bytes: u64,
}

/// Returns the number of tasks that the user asks for, as far as the budget has room for their
/// tables.
fn wanted_count(job: &Job<'_>, demand: &Demand<'_>) -> Option<u64> {
    /// The tables may take an eighth of the budget, and any budget allows this many.
    const BUDGET_DIVISOR: u64 = 8;
    const ALLOWED_COUNT: u64 = 1 << 10;
    let count = u64::from(job.runtime.block_count?);
    let Some(block_bytes) = demand.block_bytes else { return Some(count) };
    let own_count = job.budget.rank_bytes(0) / BUDGET_DIVISOR / block_bytes;
    Some(count.min(ALLOWED_COUNT.max(own_count.saturating_mul(job.world.rank_count().into()))))
}

struct Chooser<'a> {
    job: &'a Job<'a>,
    inputs: &'a [Stream],
    demand: &'a Demand<'a>,
    shape: Shape,
    has_depth_halo: bool,
    /// Whether memory has a price beyond the budget: see [`FRUGAL_WORKER_BYTES`].
    is_frugal: bool,
    thread_count: u64,
    /// How many workers of a rank can make progress at once.
    core_count: u64,
    /// The number of tasks that the user or the pass asks for.
    wanted_count: Option<u64>,
    /// The work if the whole volume were one task.
    least_ns: f64,
}

impl<'a> Chooser<'a> {
    fn new(job: &'a Job<'a>, inputs: &'a [Stream], demand: &'a Demand<'a>) -> Self {
        let (mut thread_count, mut core_count) = (job.budget.thread_count, job.budget.core_count);
        if demand.is_remote || inputs.iter().any(Stream::is_remote) {
            thread_count =
                job.runtime.thread_count.unwrap_or(thread_count.max(REMOTE_WORKER_COUNT));
            core_count = thread_count;
        }
        let mut chooser = Self {
            job,
            inputs,
            demand,
            shape: inputs[0].metadata.full_shape(),
            has_depth_halo: inputs.iter().any(Stream::has_depth_halo),
            is_frugal: inputs.iter().any(Stream::computes_halos)
                && !inputs.iter().any(Stream::is_remote),
            thread_count: thread_count as u64,
            core_count: core_count as u64,
            wanted_count: wanted_count(job, demand),
            least_ns: 0.0,
        };
        let whole = chooser.shape.map(|len| len.max(1));
        let (reading, own) = chooser.estimate(whole, chooser.batch_depth(whole), TILE_LENS[0]);
        chooser.least_ns = (reading + own).cost_ns + TASK_NS;
        chooser
    }

    /// Returns whether the pass would end sooner than a search for its best tiling, or a second
    /// thread.
    fn is_tiny(&self) -> bool {
        let is_free = self.wanted_count.is_none() && self.demand.min_task_count == 1;
        is_free && voxel_count(&self.shape) <= MAX_TINY_LEN
    }

    /// Returns the lengths that a task may have along `axis`, longest first.
    fn lengths(&self, axis: usize) -> Vec<u64> {
        let len = self.shape[axis].max(1);
        let alignment = self.demand.alignment[axis];
        if let Some(task) = self.demand.task {
            return vec![task[axis]];
        }
        let input_chunk = least_common_multiple(alignment, self.inputs[0].input_chunk()[axis]);
        let mut lengths = match axis {
            T | C if self.demand.is_per_frame => vec![1],
            T | C => vec![input_chunk.min(len), alignment.min(len)],
            _ => Vec::new(),
        };
        if axis >= Z {
            // The counts 1, 2, 3, 4, 6, 8, 12 and so on, until the pieces are as short as may be.
            let next = |&count: &u64| {
                Some(if count.is_power_of_two() {
                    count + count.div_ceil(2)
                } else {
                    count / 3 * 4
                })
            };
            let least = if axis == X && self.wanted_count.is_none() { MIN_WIDTH } else { 1 };
            let counts = std::iter::successors(Some(1), next)
                .take_while(|count| count / 2 < len.div_ceil(least));
            for count in counts.chain(self.wanted_count) {
                let rounded = |unit: u64| {
                    len.div_ceil(count).checked_next_multiple_of(unit).unwrap_or(len).min(len)
                };
                lengths.extend([rounded(alignment), rounded(input_chunk)]);
            }
        }
        lengths.sort_unstable_by_key(|&len| std::cmp::Reverse(len));
        lengths.dedup();
        lengths
    }

    fn batch_depth(&self, task: Shape) -> u64 {
        batch_depth(task[Y].saturating_mul(task[X]), self.has_depth_halo).min(task[Z])
    }

    /// Returns what the streams take for a `task`, and what the pass itself takes.
    fn estimate(&self, task: Shape, batch_depth: u64, tile_len: u64) -> (Estimate, Estimate) {
        let footprint = Footprint::of_tasks(task, self.shape, tile_len);
        let readings = self.inputs.iter().map(|input| input.estimate(&footprint));
        let reading = readings.fold(Estimate::overhead(THREAD_BYTES), |all, own| all + own);
        (reading, (self.demand.estimate)(task, batch_depth))
    }

    /// Returns how many tasks run between two meetings of the ranks, and how often that happens.
    fn rounds(&self, task: Shape) -> (u64, u64) {
        let counts = tile_counts(self.shape, task);
        if self.demand.is_per_frame {
            (voxel_count(&counts[Z..]), counts[T] * counts[C])
        } else {
            (voxel_count(&counts), 1)
        }
    }

    /// Shares a rank's budget among workers that each take `task`, if it has `own_count` tasks.
    fn share(&self, task: Estimate, own_count: u64) -> Share {
        let (budget, &Demand { block_bytes, reserved_bytes, .. }) = (&self.job.budget, self.demand);
        let has_blocks = block_bytes.is_some();
        // A master lets one block have seven eighths of its budget.
        let worker_bytes = if has_blocks {
            task.bytes.div_ceil(BLOCK_EIGHTHS).saturating_mul(8)
        } else {
            task.bytes
        };
        let tables_bytes = own_count.saturating_mul(block_bytes.unwrap_or(0));
        let overhead_bytes =
            |count: u64| tables_bytes.saturating_add(count.saturating_mul(task.overhead_bytes));
        let process_bytes = |bytes: u64, count: u64| {
            budget.process_bytes_for(bytes.saturating_add(reserved_bytes), overhead_bytes(count))
        };
        let fits = |count: u64| {
            process_bytes(count.saturating_mul(worker_bytes), count) <= budget.process_bytes
        };

        let most_count = self.thread_count.min(own_count);
        let (mut worst_count, mut too_many) = (1, most_count + 1);
        while worst_count + 1 < too_many {
            let middle = worst_count.midpoint(too_many);
            if fits(middle) {
                worst_count = middle;
            } else {
                too_many = middle;
            }
        }
        // Blocks of ordinary data need far less than the worst, so their master may run more.
        let room_for =
            |count: u64| budget.rank_bytes(overhead_bytes(count)).saturating_sub(reserved_bytes);
        let more_count = most_count.min(MAX_OVERSUBSCRIPTION * worst_count);
        let workers_bytes = worst_count.saturating_mul(worker_bytes);
        let worker_count = if has_blocks && room_for(more_count) >= workers_bytes {
            more_count
        } else {
            worst_count
        };

        let room_bytes = room_for(worker_count);
        let mut spare_bytes = room_bytes.saturating_sub(workers_bytes);
        if has_blocks {
            // The other half keeps blocks from spilling.
            spare_bytes /= 2;
        }
        let shared_bytes =
            if self.is_frugal { 0 } else { task.shared_bytes.saturating_mul(worker_count) };
        let cache_bytes = spare_bytes.min(MAX_CACHE_BYTES).min(shared_bytes);
        let used_bytes = if has_blocks {
            room_bytes.min(own_count.saturating_mul(worker_bytes).saturating_add(cache_bytes))
        } else {
            workers_bytes.saturating_add(cache_bytes)
        };
        Share {
            worst_count,
            worker_count,
            rank_bytes: room_bytes - cache_bytes,
            cache_bytes,
            peak_bytes: process_bytes(used_bytes, worker_count),
            needed_bytes: process_bytes(worker_bytes, 1),
        }
    }

    fn evaluate(&self, task: Shape, tile_len: u64) -> Tiling {
        let Self { job, demand, shape, .. } = *self;
        let batch_depth = self.batch_depth(task);
        let (reading, own) = self.estimate(task, batch_depth, tile_len);
        let estimate = reading + own;
        let (task_count, round_count) = self.rounds(task);
        let rank_count = u64::from(job.world.rank_count());
        let share = self.share(estimate, task_count.div_ceil(rank_count).max(1));
        // A pass that goes frame by frame cannot write chunks that hold several frames.
        let is_possible = !demand.is_per_frame
            || [T, C].iter().all(|&axis| demand.alignment[axis].min(shape[axis]) <= 1);
        let needed_bytes = if is_possible { share.needed_bytes } else { u64::MAX };

        // A worker keeps its readers from task to task, but each block makes its own.
        let fresh_bytes = if demand.block_bytes.is_some() { reading.bytes } else { 0 };
        let task_ns = estimate.cost_ns + TASK_NS + FRESH_BYTE_NS * fresh_bytes as f64;
        let work_ns = task_ns * voxel_count(&shape) as f64 / voxel_count(&task) as f64;
        let parallel_count =
            (share.worst_count.min(self.core_count) * rank_count).min(task_count.max(1)) as f64;
        // On average, the other workers wait for half of the last task.
        let idle_ns = task_ns * (1.0 - 1.0 / parallel_count) / 2.0 * round_count as f64;
        let mut cost_ns =
            work_ns / parallel_count + idle_ns + FRESH_BYTE_NS * estimate.bytes as f64;
        if self.is_frugal {
            cost_ns *= 1.0 + estimate.bytes as f64 / FRUGAL_WORKER_BYTES;
        }
        Tiling {
            shape,
            task,
            batch_depth,
            tile_len,
            worker_count: share.worker_count as usize,
            reader_bytes: reading.bytes,
            rank_bytes: share.rank_bytes,
            cache_bytes: share.cache_bytes,
            peak_bytes: share.peak_bytes,
            needed_bytes,
            fits: needed_bytes < u64::MAX && needed_bytes <= job.budget.process_bytes,
            cost_ns,
            waste: work_ns / self.least_ns,
        }
    }

    /// Returns how much slower a tiling counts for having another number of tasks than is wanted.
    fn penalty(&self, tiling: &Tiling) -> f64 {
        let count = self.rounds(tiling.task).0.max(1) as f64;
        let wanted = self.wanted_count.unwrap_or(0).max(self.demand.min_task_count) as f64;
        if count < wanted {
            SHORTFALL_PENALTY * (wanted / count).powi(4)
        } else if self.wanted_count.is_some() {
            (count / wanted).powi(4)
        } else {
            1.0
        }
    }
}
