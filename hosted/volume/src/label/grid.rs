//! The blocks that one frame is cut into, and the ids that they have in the master.

use std::array::from_fn;

use gabion::blocks::BlockId;

use super::values::Equality;
use crate::engine::{BlockIds, Direction, directions};
use crate::region::{Region, flatten, tile_counts, unflatten, voxel_count};

/// Boxes of one shape, numbered in C order. Those at the far edges may be smaller.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) shape: [u64; 3],
    pub(super) block: [u64; 3],
    pub(super) periodic: [bool; 3],
    /// Along how many axes two voxels that touch may differ.
    pub(super) reach: u32,
    /// Which values are joined, or `None` for a mask.
    pub(super) equality: Option<Equality>,
    pub(super) ids: BlockIds,
}

/// The kinds of block.
pub(super) const KIND_COUNT: u32 = 3;

/// What a block of the master stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The voxels of the box with this index.
    Slab(u32),
    /// The components on the faces of that box.
    Forest(u32),
    /// The lines of the table with this index.
    Page(u32),
}

impl Grid {
    fn counts(&self) -> [u64; 3] {
        tile_counts(self.shape, self.block)
    }

    pub(super) fn block_count(&self) -> u32 {
        voxel_count(&self.counts()) as u32
    }

    pub(super) fn region(&self, index: u32) -> Region<3> {
        Region::tile_at(unflatten(index.into(), self.counts()), self.block, self.shape)
    }

    /// Returns whether a block can have a neighbour along `axis`.
    pub(super) fn is_cut(&self, axis: usize) -> bool {
        self.periodic[axis] || self.block[axis] < self.shape[axis]
    }

    /// Returns the directions in which a block can have a neighbour that its voxels touch.
    pub(super) fn directions(&self) -> impl Iterator<Item = Direction> + use<> {
        directions(self.reach, [0, 1, 2].map(|axis| self.is_cut(axis)))
    }

    /// Returns the block that lies in `direction` of the one with this `index`.
    pub(super) fn neighbour(&self, index: u32, direction: Direction) -> Option<u32> {
        let counts = self.counts();
        let mut place = unflatten(index.into(), counts);
        for axis in 0..3 {
            let moved = place[axis] as i64 + i64::from(direction[axis]);
            if !self.periodic[axis] && !(0..counts[axis] as i64).contains(&moved) {
                return None;
            }
            place[axis] = moved.rem_euclid(counts[axis] as i64) as u64;
        }
        Some(flatten(place, counts) as u32)
    }

    /// Returns the rows of a *segment*: a part of a block of this `shape` that is one stretch of
    /// the frame.
    pub(super) fn segment_row_count(&self, [depth, height, width]: [u64; 3]) -> u64 {
        match (width < self.shape[2], height < self.shape[1]) {
            (true, _) => 1,
            (false, true) => height,
            (false, false) => depth * height,
        }
    }

    /// Returns the place in the frame, in C order, of the voxel at `offset` in the block of
    /// `region`.
    pub(super) fn position(&self, region: &Region<3>, offset: u64) -> u64 {
        let corner = region.corner();
        let step = unflatten(offset, region.extent());
        flatten(from_fn(|axis| corner[axis] + step[axis]), self.shape)
    }

    /// Returns the block that holds the voxel at `position`, and the voxel's offset in it.
    pub(super) fn locate(&self, position: u64) -> (u32, u32) {
        let voxel = unflatten(position, self.shape);
        let place = from_fn(|axis| voxel[axis] / self.block[axis]);
        let extent = Region::tile_at(place, self.block, self.shape).extent();
        let offset = flatten(from_fn(|axis| voxel[axis] % self.block[axis]), extent);
        (flatten(place, self.counts()) as u32, offset as u32)
    }

    /// Returns the block that counts the components which start at `position`. Each block counts
    /// for an equal stretch of the frame.
    pub(super) fn counter_of(&self, position: u64) -> u32 {
        (position / voxel_count(&self.shape).div_ceil(self.block_count().into())) as u32
    }

    pub(super) fn id(&self, role: Role) -> BlockId {
        match role {
            Role::Slab(index) => self.ids.id(0, index),
            Role::Forest(index) => self.ids.id(1, index),
            Role::Page(index) => self.ids.id(2, index),
        }
    }

    pub(super) fn role(&self, id: BlockId) -> Role {
        [Role::Slab, Role::Forest, Role::Page][self.ids.kind(id) as usize](self.index(id))
    }

    /// Returns the index of the box or the page that `id` stands for.
    pub(super) fn index(&self, id: BlockId) -> u32 {
        self.ids.index(id)
    }
}
