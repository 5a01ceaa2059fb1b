//! The name of one participant.

use core::fmt;

/// One participant of a world, counted from 0: an MPI process, or a thread that stands for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rank(pub u32);

impl Rank {
    /// Rank 0, at the root of the tree.
    pub const HEAD: Self = Self(0);

    /// Returns the rank as an index into a table of all ranks.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
