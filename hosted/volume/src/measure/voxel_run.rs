//! Voxels along x that have one label.

use std::ops::Range;

/// Voxels along x with one label.
pub(super) struct VoxelRun {
    pub(super) z: u64,
    pub(super) y: u64,
    pub(super) xs: Range<u64>,
}

impl VoxelRun {
    pub(super) fn starts(&self) -> [u64; 3] {
        [self.z, self.y, self.xs.start]
    }

    pub(super) fn stops(&self) -> [u64; 3] {
        [self.z + 1, self.y + 1, self.xs.end]
    }
}
