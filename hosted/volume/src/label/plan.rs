//! Cuts the volume so that a block fits the budget whatever its voxels are.
//!
//! The cut allows for a checkerboard, with a component for every second voxel. A pass then sets
//! aside only what a block's real runs need, so ordinary data runs on all threads at once.

use gabion::Result;
use gabion::blocks::{BlockId, Decomposition};

use super::Label;
use super::face::{Direction, axis_count, direction_of};
use super::forest::Forest;
use crate::array::Array;
use crate::frame::{Frame, Region};
use crate::job::Job;
use crate::smooth::{Filter, Tiling};

/// Runs are counted with 32 bits within a block.
const MAX_BLOCK_LEN: u64 = 1 << 31;
/// Longer blocks would merge less, but their tables fall out of the cache.
const DEFAULT_BLOCK_LEN: u64 = 8 << 20;
const MIN_DEFAULT_BLOCK_LEN: u64 = 64 << 10;
const BLOCKS_PER_WORKER: u64 = 4;
const MAX_BLOCK_COUNT: u64 = 1 << 30;

/// Voxels are read and written in pieces of this many, a multiple of 64.
pub(super) const PIECE_LEN: usize = 64 << 10;
/// A pass's buffers, whatever the block: a piece, or notes that come in and go out.
pub(super) const BUFFER_BYTES: u64 = 8 * PIECE_LEN as u64 + (64 << 10);
/// For each run while it is labelled: its span and parent, and a component's size and fate.
const BYTES_PER_RUN: u64 = 17;
/// Messages below 16 KiB are loaded together. A forest gets at most 53.
const SMALL_MESSAGES_BYTES: u64 = 53 << 14;

pub(super) struct Plan {
    pub(super) threshold: f64,
    /// Along how many axes two voxels that touch may differ.
    pub(super) reach: u32,
    pub(super) min_size: u64,
    pub(super) smoothing: Option<(Filter, Tiling)>,
    pub(super) block_count: u32,
    /// `None` if there are no voxels.
    grid: Option<Decomposition<i64, 3>>,
    frame: Frame,
    periodic: [bool; 3],
}

impl Plan {
    pub(super) fn new(
        job: &Job<'_>,
        options: &Label,
        input: &Array,
        filter: Option<Filter>,
        periodic: [bool; 3],
    ) -> Result<Self> {
        let (&Label { threshold, connectivity, min_size, .. }, frame) = (options, input.frame());
        let reach = connectivity as u32;
        let mut plan = Self {
            threshold,
            reach,
            min_size,
            smoothing: None,
            block_count: 0,
            grid: None,
            frame,
            periodic,
        };
        if frame.len() > 0 {
            plan.smoothing = filter.map(|filter| {
                let tiling = Tiling::choose(&filter, input, job.share_bytes() / 2);
                (filter, tiling)
            });
            let [z, y, x] = periodic;
            let grid = frame.grid(plan.divisions(job)?).periodic([x, y, z]).decompose()?;
            (plan.block_count, plan.grid) = (grid.block_count(), Some(grid));
        }
        Ok(plan)
    }

    pub(super) fn grid(&self) -> &Decomposition<i64, 3> {
        self.grid.as_ref().expect("a volume with blocks has a grid")
    }

    pub(super) fn region(&self, index: u32) -> Region {
        Region::of(&self.grid().cell(BlockId(index)))
    }

    /// The scratch memory for thresholding `len` voxels.
    pub(super) fn threshold_bytes(&self, len: u64) -> u64 {
        let smoothing = self.smoothing.as_ref();
        len / 8
            + BUFFER_BYTES
            + smoothing
                .map_or(0, |(filter, tiling)| tiling.bytes + len * filter.dtype.bytes() as u64)
    }

    /// The scratch memory for labelling a block of this `shape` that has `run_count` runs.
    pub(super) fn labelling_bytes(&self, shape: [u64; 3], run_count: u64) -> u64 {
        let face_run_count: u64 = self.layers(shape).map(|(_, [_, run_count])| run_count).sum();
        // A node, its copy in a message, and its run in the face that is being built.
        let face_bytes = (8 + 8 + 12) * face_run_count.min(run_count);
        BYTES_PER_RUN * run_count + 8 * shape[0] * shape[1] + face_bytes + BUFFER_BYTES
    }

    /// Each direction in which a block of this `shape` can have a neighbour, with the rows of the
    /// layer there and the most runs that they can hold.
    fn layers(&self, shape: [u64; 3]) -> impl Iterator<Item = (Direction, [u64; 2])> {
        let is_cut = move |axis: usize| self.periodic[axis] || shape[axis] < self.frame.shape[axis];
        let is_possible = move |direction: &Direction| {
            (1..=self.reach).contains(&axis_count(*direction))
                && (0..3).all(|axis| direction[axis] == 0 || is_cut(axis))
        };
        (0..27).map(direction_of).filter(is_possible).map(move |direction| {
            let [z, y, x] =
                [0, 1, 2].map(|axis| if direction[axis] == 0 { shape[axis] } else { 1 });
            (direction, [z * y, z * y * x.div_ceil(2)])
        })
    }

    /// The most that a forest can need while it reads its faces.
    fn forest_bytes(&self, shape: [u64; 3], run_count: u64) -> u64 {
        let node_count =
            run_count.min(self.layers(shape).map(|(_, [_, run_count])| run_count).sum());
        // Only across a periodic boundary can a step forward lead to an earlier block.
        let can_lead_back = |direction: &Direction| {
            *direction < [0; 3] || (0..3).any(|axis| direction[axis] > 0 && self.periodic[axis])
        };
        let faces = self.layers(shape).filter(|(direction, _)| can_lead_back(direction));
        let faces =
            faces.flat_map(|(_, [row_count, run_count])| [4 * row_count + 12 * run_count; 2]);
        let messages: Vec<u64> = faces.chain([8 * node_count]).map(|bytes| bytes + 64).collect();
        let (all_bytes, largest_bytes) =
            (messages.iter().sum::<u64>(), messages.iter().max().unwrap_or(&0));
        let reload_bytes = all_bytes.min(largest_bytes + SMALL_MESSAGES_BYTES);
        Forest::NODE_BYTES * node_count + all_bytes + reload_bytes + BUFFER_BYTES
    }

    /// The most that any pass can need for one block.
    fn worst_bytes(&self, divisions: [u64; 3]) -> u64 {
        let shape @ [z, y, x] =
            [0, 1, 2].map(|axis| self.frame.shape[axis].div_ceil(divisions[axis]));
        let (len, run_count) = (z * y * x, z * y * x.div_ceil(2));
        if len > MAX_BLOCK_LEN {
            return u64::MAX;
        }
        let labelling_bytes = len / 8 + self.labelling_bytes(shape, run_count);
        self.threshold_bytes(len).max(labelling_bytes).max(self.forest_bytes(shape, run_count))
    }

    fn divisions(&self, job: &Job<'_>) -> Result<[u64; 3]> {
        let frame = self.frame;
        let shared_count =
            (BLOCKS_PER_WORKER * job.worker_count()).min(frame.len() / MIN_DEFAULT_BLOCK_LEN);
        // Blocks within a plane are all face, so only the budget or the user asks for those.
        let planes = frame.shape.into_iter().find(|&width| width > 1).unwrap_or(1);
        let default_count = frame.len().div_ceil(DEFAULT_BLOCK_LEN).max(shared_count).min(planes);
        let more = |&count: &u64| {
            (count < frame.len().min(MAX_BLOCK_COUNT)).then(|| count + count.div_ceil(8))
        };
        let counts =
            std::iter::successors(Some(job.wanted_blocks().unwrap_or(default_count)), more);
        let candidates = counts.map(|count| frame.slabs(count)).map(|divisions| {
            (divisions, self.worst_bytes(divisions), 2 * divisions.iter().product::<u64>())
        });
        let fitting = candidates.clone().find(|&(_, bytes, count)| bytes <= job.room_bytes(count));
        let leanest =
            || candidates.min_by_key(|&(_, bytes, count)| job.sufficient_bytes(bytes, count));
        let (divisions, bytes, count) =
            fitting.or_else(leanest).expect("there is a first candidate");
        job.require(bytes, count).map(|()| divisions)
    }
}
