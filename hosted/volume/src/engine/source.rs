//! An array that the caller's own code provides.

use std::ops::Range;

use gabion::Result;

use crate::Metadata;

/// An array that fills any box of itself on demand, such as one in memory.
///
/// Every rank has a source of its own, and must be able to read all of it.
pub trait Source: Send + Sync {
    /// Describes the array. If that names [chunks](Metadata::with_chunks), those are the boxes that
    /// are asked for.
    fn metadata(&self) -> &Metadata;

    /// Fills `bytes` with the voxels of a box, in C order and in this machine's byte order. There
    /// is one of `ranges` for each axis. `bytes` is aligned for the voxels' type. Many threads
    /// call this at once.
    ///
    /// # Errors
    /// Any error ends the run, and comes back from it.
    fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()>;

    /// Returns whether a plane of any box costs no more than copying it. Nothing is cached then,
    /// and boxes of any shape are asked for.
    fn is_in_memory(&self) -> bool {
        false
    }
}
