//! The count and the sizes of components.

use serde::{Deserialize, Serialize};

const LARGEST_COUNT: usize = 10;

/// What some whole components add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) count: u64,
    pub(crate) voxel_count: u64,
    pub(crate) largest: Vec<u64>,
}

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, size: u64) {
        self.count += 1;
        self.voxel_count += size;
        self.rank(size);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.voxel_count += other.voxel_count;
        for size in other.largest {
            self.rank(size);
        }
    }

    #[inline]
    fn rank(&mut self, size: u64) {
        if self.largest.get(LARGEST_COUNT - 1).is_none_or(|&least| size > least) {
            self.largest.insert(self.largest.partition_point(|&other| other >= size), size);
            self.largest.truncate(LARGEST_COUNT);
        }
    }
}
