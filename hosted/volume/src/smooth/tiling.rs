//! Chooses the cross-section in which a block is smoothed, and the blocks themselves.
//!
//! A wide tile reads few ghosts and makes long system calls; a narrow one fits the cache and the
//! budget. The choice changes only the speed.

use super::Filter;
use crate::array::Array;
use crate::frame::Frame;

/// Planes are filtered along z this many at a time, which share most of their inputs.
pub(super) const BATCH_COUNT: usize = 4;
/// What one core can count on in the last-level cache.
const CACHE_BYTES: u64 = 8 << 20;
/// Costs, in units of one tap on one voxel.
const CALL_COST: f64 = 40_000.0;
const READ_COST: f64 = 15.0;
const CACHE_MISS_COST: f64 = 40.0;
const MIN_TILE_WIDTH: u64 = 16;
const MAX_TILE_WIDTH: u64 = 1 << 18;
const BLOCKS_PER_WORKER: u64 = 4;
const MAX_BLOCKS_PER_WORKER: u64 = 64;

pub(crate) struct Tiling {
    /// The tile's height and width.
    pub(super) shape: [u64; 2],
    /// The scratch memory that it needs.
    pub(crate) bytes: u64,
}

impl Tiling {
    /// The cheapest tile within `limit_bytes`, or else the smallest.
    pub(crate) fn choose(filter: &Filter, input: &Array, limit_bytes: u64) -> Self {
        let halvings = |len: u64, least: u64| {
            let half = move |&len: &u64| (len > least).then(|| len.div_ceil(2));
            std::iter::successors(Some(len), half).filter(|&len| len <= MAX_TILE_WIDTH)
        };
        let [_, height, width] = input.frame().shape;
        let shapes =
            halvings(height, 1).flat_map(|y| halvings(width, MIN_TILE_WIDTH).map(move |x| [y, x]));
        let rank =
            |tiling: &Self| (tiling.bytes.max(limit_bytes), tiling.cost(filter, input.frame()));
        let tilings = shapes.map(|shape| Self::of(filter, input, shape));
        let best =
            tilings.min_by(|a, b| rank(a).0.cmp(&rank(b).0).then(rank(a).1.total_cmp(&rank(b).1)));
        best.expect("every axis can be halved to the limit")
    }

    fn of(filter: &Filter, input: &Array, [y, x]: [u64; 2]) -> Self {
        let ([depth, height, width], [rz, ry, rx]) = (input.frame().shape, filter.radii());
        let (rows, columns) = (height.min(y + 2 * ry), width.min(x + 2 * rx));
        let batch_count = depth.min(BATCH_COUNT as u64);
        let plane_count = depth.min(2 * rz + batch_count) + 1 + batch_count;
        // Each row and plane is padded a little, against collisions in the cache.
        let values = plane_count * (y * x + 128) + (rows + 1) * (x + 32) + x + 2 * rx + 64;
        let table_bytes = 64 * (batch_count * (2 * rz + 1) + 2 * ry + 2 * rx) + 16 * y + 1024;
        let raw_bytes = rows * columns * input.dtype.bytes() as u64;
        Self {
            shape: [y, x],
            bytes: values * filter.dtype.bytes() as u64 + raw_bytes + table_bytes,
        }
    }

    /// For one voxel.
    fn cost(&self, filter: &Filter, frame: Frame) -> f64 {
        let ([y, x], [_, height, width], [_, ry, rx]) = (self.shape, frame.shape, filter.radii());
        let (rows, columns) = (height.min(y + 2 * ry) as f64, width.min(x + 2 * rx) as f64);
        let call_count = if x == width { 2.0 } else { rows + y as f64 };
        let plane_cost =
            call_count * CALL_COST + rows * (columns * READ_COST + (x * (2 * rx + 1)) as f64);
        plane_cost / (y * x) as f64 + if self.bytes > CACHE_BYTES { CACHE_MISS_COST } else { 0.0 }
    }

    /// One block for each tile, cut along z until every worker has a few. Each cut costs ghosts.
    pub(super) fn divisions(&self, filter: &Filter, frame: Frame, worker_count: u64) -> [u64; 3] {
        let ([depth, height, width], most) = (frame.shape, MAX_BLOCKS_PER_WORKER * worker_count);
        let y = height.div_ceil(self.shape[0]).min(most);
        let x = width.div_ceil(self.shape[1]).min(most.div_ceil(y));
        let affordable = (depth / (8 * filter.radii()[0] + 1)).max(worker_count.div_ceil(y * x));
        [(BLOCKS_PER_WORKER * worker_count).div_ceil(y * x).min(affordable).min(depth), y, x]
    }
}
