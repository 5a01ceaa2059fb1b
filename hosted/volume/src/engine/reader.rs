//! How a worker reads a stream.

use gabion::Result;

use super::Tile;

/// One worker's reader of a stream. It is fastest if each tile lies just behind the one before.
pub(crate) trait Reader {
    /// Fills `tile`, which is not empty, with the voxels of its region.
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()>;
}
