//! Stores regions of voxels in a flat array, or as chunks.

use std::ops::Range;
use std::sync::Arc;

use gabion::Result;
use gabion::io::File;

use super::Order;
use crate::buffer::{Buffer, is_zero};
use crate::region::{Region, Shape, Z, strides};
use crate::strided::{self, Strided};

/// Shorter holes would only scatter a file on its disk.
const MIN_HOLE_BYTES: usize = 64 << 10;

/// Stores a region, whose voxels come in the engine's order.
pub(crate) type Writer<'a> = Box<dyn FnMut(&Region, &[u8]) -> Result<()> + 'a>;

/// One array that is being written.
pub(crate) trait Target: Sync {
    /// Creates a writer for one thread.
    fn writer(&self) -> Result<Writer<'_>>;

    /// Puts what this rank has written on the medium.
    fn sync(&self) -> Result<()>;
}

/// An array in a file. The file is new and has its full size, so long stretches of zeros need not
/// be written.
pub(crate) struct FlatTarget {
    pub(crate) file: Arc<File>,
    /// Where the first voxel lies.
    pub(crate) offset: u64,
    pub(crate) shape: Shape,
    pub(crate) order: Order,
    pub(crate) voxel_bytes: usize,
}

impl Target for FlatTarget {
    fn writer(&self) -> Result<Writer<'_>> {
        let &Self { offset, shape, order, voxel_bytes, .. } = self;
        let mut transposed = Buffer::default();
        Ok(Box::new(move |region, bytes| {
            let mut bytes = order.arrange(region, bytes, &mut transposed);
            let stretches = Region(order.apply(&region.0)).stretches(order.apply(&shape));
            let pieces = stretches.map(|Range { start, end }| {
                let piece = bytes.split_off(..(end - start) as usize * voxel_bytes);
                (offset + start * voxel_bytes as u64, piece.expect("the buffer holds the region"))
            });
            let is_hole = |piece: &[u8]| piece.len() >= MIN_HOLE_BYTES && is_zero(piece);
            self.file.write_vectored_at(pieces.filter(|(_, piece)| !is_hole(piece)))
        }))
    }

    fn sync(&self) -> Result<()> {
        self.file.sync()
    }
}

/// Stores the chunk at a place in the grid. It gets `None` for one that is left out.
pub(crate) type ChunkWriter<'a> = Box<dyn FnMut(Shape, Option<&[u8]>) -> Result<()> + 'a>;

/// What a format has to offer for its chunks to be written.
pub(crate) trait ChunkStore: Sync {
    /// Creates a writer for one thread. It gets the chunks of a shard in one order, whatever the
    /// tasks are.
    fn writer(&self) -> Result<ChunkWriter<'_>>;

    /// Puts what this rank has written on the medium.
    fn sync(&self) -> Result<()>;
}

pub(crate) struct ChunkedTarget<S> {
    pub(crate) store: S,
    pub(crate) shape: Shape,
    pub(crate) chunk: Shape,
    /// The order of the voxels in a chunk.
    pub(crate) order: Order,
    pub(crate) voxel_bytes: usize,
    /// Whether chunks are whole also at the far edges, and those that hold only zeros are left out.
    pub(crate) is_sparse: bool,
}

impl<S: ChunkStore> ChunkedTarget<S> {
    /// Cuts the chunk at `place` out of the `bytes` of `region`, into `chunk`.
    fn cut(&self, place: Shape, region: &Region, bytes: &[u8], chunk: &mut Buffer) {
        let part = Region::tile_at(place, self.chunk, self.shape);
        let stored_shape =
            if self.is_sparse { self.chunk.map(|len| len as usize) } else { part.shape() };
        chunk.resize(stored_shape.iter().product::<usize>() * self.voxel_bytes);
        if stored_shape != part.shape() {
            chunk.fill(0);
        }
        let region_strides = strides(region.shape());
        let offset = region.offset_of(part.corner(), region_strides) * self.voxel_bytes;
        let from = Strided { bytes: &bytes[offset..], strides: region_strides };
        let to = Strided { bytes: &mut chunk[..], strides: self.order.strides(stored_shape) };
        strided::copy(part.shape(), self.voxel_bytes, from, to);
    }
}

impl<S: ChunkStore> Target for ChunkedTarget<S> {
    fn writer(&self) -> Result<Writer<'_>> {
        let mut write = self.store.writer()?;
        let mut buffer = Buffer::default();
        Ok(Box::new(move |region, bytes| {
            let touched = region.touched(self.chunk);
            let is_one_chunk = region.extent() == self.chunk && self.order.is_engines(self.chunk);
            let layers = touched.0[Z].clone().map(|z| touched.with(Z, z..z + 1));
            for place in layers.flat_map(|layer| layer.places()) {
                if !is_one_chunk {
                    self.cut(place, region, bytes, &mut buffer);
                }
                let chunk = if is_one_chunk { bytes } else { &buffer[..] };
                let is_left_out = self.is_sparse && is_zero(chunk);
                write(place, (!is_left_out).then_some(chunk))?;
            }
            Ok(())
        }))
    }

    fn sync(&self) -> Result<()> {
        self.store.sync()
    }
}
