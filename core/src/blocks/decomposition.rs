//! A grid that has been cut: each block's box and neighbours, and the blocks at a point.

use alloc::vec::Vec;

use super::axis::Axis;
use super::{BlockId, Bounds, Coordinate, Link, Neighbor, Patch};

/// The blocks of a [`Grid`](super::Grid). Their ids run fastest along axis 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Decomposition<C, const D: usize> {
    pub(super) axes: [Axis<C>; D],
    pub(super) has_faces_only: bool,
}

/// One block's place in a grid.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cell<C, const D: usize> {
    /// The block.
    pub id: BlockId,
    /// How many blocks lie before it along each axis.
    pub position: [u32; D],
    /// The part of the domain that it owns.
    pub core: Bounds<C, D>,
    /// The core and its ghosts. It leaves the domain only along a periodic axis.
    pub bounds: Bounds<C, D>,
}

impl<C: Coordinate, const D: usize> Decomposition<C, D> {
    /// Returns the box that the blocks' cores fill.
    pub fn domain(&self) -> Bounds<C, D> {
        Bounds::from_ranges(|axis| self.axes[axis].min..self.axes[axis].max)
    }

    /// Returns the number of blocks along each axis.
    pub fn divisions(&self) -> [u32; D] {
        self.axes.each_ref().map(|axis| axis.division_count)
    }

    /// Returns the number of blocks.
    pub fn block_count(&self) -> u32 {
        self.divisions().iter().product()
    }

    /// Returns the place of block `id`.
    ///
    /// # Panics
    /// If the grid has no such block.
    pub fn cell(&self, id: BlockId) -> Cell<C, D> {
        let position = self.position(id);
        let core = Bounds::from_ranges(|axis| self.axes[axis].core(position[axis]));
        let bounds = Bounds::from_ranges(|axis| self.axes[axis].with_ghosts(position[axis]));
        Cell { id, position, core, bounds }
    }

    /// Returns the edges from block `id` to each block that it touches, corners included unless the
    /// grid has [faces only](super::Grid::faces_only). Their directions count up from all -1,
    /// fastest along axis 0.
    ///
    /// # Panics
    /// If the grid has no such block.
    pub fn link(&self, id: BlockId) -> Link {
        let position = self.position(id);
        let neighbor = |code: u32| {
            let direction = digits(code, [3; D]).map(|digit| digit as i8 - 1);
            let step_count = direction.iter().filter(|&&step| step != 0).count();
            if step_count == 0 || (step_count > 1 && self.has_faces_only) {
                return None;
            }
            let (mut place, mut wrap) = ([0; D], [0; D]);
            for axis in 0..D {
                (place[axis], wrap[axis]) =
                    self.axes[axis].step(position[axis], direction[axis])?;
            }
            Some(Neighbor::new(self.id(place)).with_direction(direction).with_wrap(wrap))
        };
        (0..3u32.pow(D as u32)).filter_map(neighbor).collect()
    }

    /// As [`link`](Self::link), with the boxes of the block and its neighbours.
    ///
    /// # Panics
    /// If the grid has no such block.
    pub fn link_with_patches(&self, id: BlockId) -> Link {
        let patch = |id| {
            let Cell { core, bounds, .. } = self.cell(id);
            Patch::new(core).with_bounds(bounds)
        };
        let link = self.link(id);
        let edges = link.neighbors().iter().map(|&neighbor| (neighbor, patch(neighbor.block())));
        Link::with_patches(patch(id), edges, self.axes.each_ref().map(|axis| axis.span().to_f64()))
    }

    /// Returns the block whose core holds `point`; the lower one on a shared face. Periodic axes
    /// wrap.
    pub fn block_at(&self, point: [C; D]) -> Option<BlockId> {
        let mut position = [0; D];
        for axis in 0..D {
            position[axis] = self.axes[axis].locate(point[axis])?;
        }
        Some(self.id(position))
    }

    /// Lists every block that holds `point` in its core or ghosts, in ascending order.
    pub fn blocks_at(&self, point: [C; D]) -> Vec<BlockId> {
        let mut ids = alloc::vec![BlockId(0)];
        for (&axis, point) in self.axes.iter().zip(point).rev() {
            let extend = |id: BlockId| {
                axis.holders(point).map(move |index| BlockId(id.0 * axis.division_count + index))
            };
            ids = ids.into_iter().flat_map(extend).collect();
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub(super) fn position(&self, id: BlockId) -> [u32; D] {
        assert!(id.0 < self.block_count(), "the grid has no block {id}");
        digits(id.0, self.divisions())
    }

    pub(super) fn id(&self, position: [u32; D]) -> BlockId {
        let places = self.divisions().into_iter().zip(position).rev();
        BlockId(places.fold(0, |id, (count, index)| id * count + index))
    }
}

/// Returns the digits of `number` in mixed `bases`, least significant first.
pub(super) fn digits<const D: usize>(mut number: u32, bases: [u32; D]) -> [u32; D] {
    bases.map(|base| {
        let digit = number % base;
        number /= base;
        digit
    })
}
