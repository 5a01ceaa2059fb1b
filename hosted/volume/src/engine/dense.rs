//! Reads from something that fills only buffers without gaps: a flat file, or an array in memory.

use std::sync::Arc;

use gabion::Result;

use super::estimate::{COPY_NS, Estimate, Footprint, ROW_NS};
use super::{Reader, Tile};
use crate::Source;
use crate::buffer::Buffer;
use crate::coding::Coding;
use crate::region::{Region, one_frame, strides, voxel_count};
use crate::strided::{self, Strided};

/// A reader whose function `fill` fills a buffer with the voxels of a region of one frame.
pub(super) struct DenseReader<F> {
    fill: F,
    /// A plane to fill in place of a tile that has gaps between its rows.
    plane: Buffer,
}

impl<F: FnMut(&Region, &mut [u8]) -> Result<()>> DenseReader<F> {
    pub(super) fn new(fill: F) -> Self {
        Self { fill, plane: Buffer::default() }
    }

    fn read_dense(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let len = tile.region.len() * tile.dtype.bytes();
        (self.fill)(&tile.region, &mut tile.bytes[..len])
    }
}

impl<F: FnMut(&Region, &mut [u8]) -> Result<()>> Reader for DenseReader<F> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        if tile.is_dense() {
            return self.read_dense(tile);
        }
        for region in tile.region.tiles(one_frame([1, u64::MAX, u64::MAX])) {
            let mut plane = tile.part(region);
            if plane.is_dense() {
                self.read_dense(&mut plane)?;
                continue;
            }
            let shape = plane.region.shape();
            let voxel_bytes = plane.dtype.bytes();
            self.plane.resize(plane.region.len() * voxel_bytes);
            (self.fill)(&plane.region, &mut self.plane)?;
            let from = Strided { bytes: &self.plane[..], strides: strides(shape) };
            strided::copy(shape, voxel_bytes, from, plane.strided());
        }
        Ok(())
    }
}

/// A source that is [in memory](Source::is_in_memory), and so is read without a cache.
#[derive(Clone)]
pub(super) struct MemoryArray(pub(super) Arc<dyn Source>);

impl MemoryArray {
    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        let [times, channels, depth, height, width] = footprint.extent;
        let voxel_bytes = self.0.metadata().dtype.bytes() as u64;
        let row_count = voxel_count(&[times, channels, depth, height]) as f64;
        let row_ns = ROW_NS + 2.0 * (width * voxel_bytes) as f64 * COPY_NS;
        let plane_bytes = voxel_count(&[times, channels, height, width, voxel_bytes]);
        Estimate::new(plane_bytes, row_count * row_ns)
    }

    pub(super) fn reader(&self) -> Box<dyn Reader + '_> {
        let metadata = self.0.metadata();
        let coding = Coding::plain(metadata.dtype);
        Box::new(DenseReader::new(move |region: &Region, bytes: &mut [u8]| {
            self.0.read(&metadata.contract(&region.0), bytes)?;
            coding.decode(bytes);
            Ok(())
        }))
    }
}
