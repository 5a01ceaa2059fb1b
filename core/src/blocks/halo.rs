//! Which points of an integer grid travel along each edge to fill the blocks' ghosts.

use alloc::vec::Vec;

use super::{BlockId, Bounds, Decomposition, Neighbor};

/// The points that cross one edge, in the coordinates of the block at its near end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HaloEdge<const D: usize> {
    /// The far end.
    pub neighbor: Neighbor,
    /// The part of the block's core that the neighbour has as ghosts.
    pub outgoing: Bounds<i64, D>,
    /// The block's ghosts that lie in the neighbour's core.
    pub incoming: Bounds<i64, D>,
}

impl<const D: usize> Decomposition<i64, D> {
    /// Returns the edges of block `id` that carry any points. Such an edge carries points both
    /// ways.
    #[doc(hidden)]
    pub fn halo(&self, id: BlockId) -> Vec<HaloEdge<D>> {
        let position = self.position(id);
        let mut edges = Vec::new();
        for &neighbor in self.link(id).neighbors() {
            let direction: [i8; D] = neighbor.direction();
            let incoming = Bounds::from_ranges(|axis| {
                self.axes[axis].ghosts_toward(position[axis], direction[axis])
            });
            let outgoing = Bounds::from_ranges(|axis| {
                self.axes[axis].core_for(position[axis], direction[axis])
            });
            if incoming.point_count() > 0 {
                edges.push(HaloEdge { neighbor, outgoing, incoming });
            }
        }
        edges
    }
}
