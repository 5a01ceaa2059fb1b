//! The parts in which the array of a whole grid is read and written.
//!
//! A block's core is many short runs of that array. A *slab* is a box that is one long run of it.
//! Each slab has an *aggregator*: a block that trades the slab's values with the blocks that it
//! touches, and makes one request of the file for all of them.

use alloc::vec::Vec;
use core::array;

use super::{BlockId, Bounds, Decomposition};

/// 2⁶⁴ divided by the golden ratio. Any consecutive multiples of it are spread evenly.
const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;
/// The slabs are at least a quarter full on average, so this keeps their number within a `u32`.
const MAX_FULL_SLAB_COUNT: usize = 1 << 29;

/// The slabs of a grid, numbered in the order of the file.
#[derive(Clone, Debug)]
pub struct Slabs<const D: usize> {
    grid: Decomposition<i64, D>,
    /// The shape of a slab that does not end at the domain's edge.
    shape: [i64; D],
    /// One point for each slab.
    places: Bounds<i64, D>,
}

impl<const D: usize> Slabs<D> {
    /// Cuts the domain of `grid` into slabs of at most `max_len` points, or more if it is vast.
    pub fn new(grid: Decomposition<i64, D>, max_len: usize) -> Self {
        let domain = grid.domain();
        let max_len = max_len.max(domain.point_count().div_ceil(MAX_FULL_SLAB_COUNT));
        let widths = domain.shape();
        let strides = domain.strides();
        let shape: [i64; D] =
            array::from_fn(|axis| ((max_len / strides[axis]) as i64).clamp(1, widths[axis]));
        let counts = array::from_fn(|axis| (widths[axis] - 1) / shape[axis] + 1);
        Self { grid, shape, places: Bounds { min: [0; D], max: counts } }
    }

    /// Returns the number of slabs.
    pub fn count(&self) -> u32 {
        self.places.point_count() as u32
    }

    /// Returns the box of a `slab`.
    pub fn bounds(&self, slab: u32) -> Bounds<i64, D> {
        let domain = self.grid.domain();
        let strides = self.places.strides();
        let whole = Bounds::from_ranges(|axis| {
            let place = (slab as usize / strides[axis]) as i64 % self.places.max[axis];
            let start = domain.min[axis] + place * self.shape[axis];
            start..start + self.shape[axis]
        });
        whole.intersection(&domain)
    }

    /// Returns the block that makes the request for a `slab`.
    pub fn aggregator(&self, slab: u32) -> BlockId {
        let fraction = u64::from(slab).wrapping_mul(GOLDEN_STEP) >> 32;
        BlockId(((fraction * u64::from(self.grid.block_count())) >> 32) as u32)
    }

    /// Returns the slabs that touch the core of block `id`, in ascending order.
    pub fn touching(&self, id: BlockId) -> impl Iterator<Item = u32> {
        self.places_of(id).points().map(|place| self.places.index_of(place) as u32)
    }

    /// Returns the first and the last of the slabs that touch the core of block `id`.
    pub fn ends(&self, id: BlockId) -> [u32; 2] {
        let Bounds { min, max } = self.places_of(id);
        [min, max.map(|end| end - 1)].map(|place| self.places.index_of(place) as u32)
    }

    /// Returns the part of a `slab` that lies in the core of block `id`.
    pub fn part(&self, slab: u32, id: BlockId) -> Bounds<i64, D> {
        self.bounds(slab).intersection(&self.grid.cell(id).core)
    }

    /// Returns the blocks whose cores touch a `slab`, in ascending order.
    pub fn blocks(&self, slab: u32) -> Vec<BlockId> {
        let bounds = self.bounds(slab);
        let positions = Bounds::from_ranges(|axis| self.grid.axes[axis].owners(bounds.range(axis)));
        let id_at = |position: [i64; D]| self.grid.id(position.map(|index| index as u32));
        let mut ids: Vec<_> = positions.points().map(id_at).collect();
        ids.sort_unstable();
        ids
    }

    fn places_of(&self, id: BlockId) -> Bounds<i64, D> {
        let domain = self.grid.domain();
        let core = self.grid.cell(id).core;
        Bounds::from_ranges(|axis| {
            let place_of = |point| (point - domain.min[axis]) / self.shape[axis];
            place_of(core.min[axis])..place_of(core.max[axis] - 1) + 1
        })
    }
}
