//! Reads an array that lies in a file in one piece.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gabion::Result;
use gabion::io::File;

use super::dense::DenseReader;
use super::estimate::{CALL_NS, COPY_NS, Estimate, Footprint};
use super::{Chunk, ChunkReader, Chunks, Latency, Order, Reader, Stream, slab};
use crate::Metadata;
use crate::coding::Coding;
use crate::region::{C, Region, Shape, T, X, Y, Z, voxel_count};

/// An array whose fastest axis is not x is read in chunks. Each has stretches of this many voxels,
/// and this many along x.
const STRETCH_LEN: u64 = 1 << 10;
const TRANSPOSED_WIDTH: u64 = 16;

pub(crate) struct FlatArray {
    pub(crate) file: Arc<File>,
    /// Where the first voxel lies.
    pub(crate) offset: u64,
    pub(crate) shape: Shape,
    pub(crate) order: Order,
    pub(crate) coding: Coding,
}

impl FlatArray {
    /// Turns the array into a stream. Errors name it by `path`.
    pub(crate) fn into_stream(self, metadata: Metadata, path: &Path) -> Stream {
        if self.order.keeps_rows(self.shape) {
            return Stream::flat(metadata, self);
        }
        let coding = self.coding.clone();
        let chunks = Transposed { array: self, metadata: metadata.clone() };
        Stream::chunked(metadata, path, Arc::new(chunks), coding)
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        let [times, channels, depth, height, width] = footprint.extent;
        let voxel_bytes = self.coding.dtype().bytes() as u64;
        let stretches_per_plane = if width < self.shape[X] { height } else { 1 };
        let planes_per_call = super::estimate::batch_depth(height * width, false).min(depth);
        let is_contiguous = (height, width) == (self.shape[Y], self.shape[X]);
        let plane_count = voxel_count(&[times, channels, depth]) as f64;
        let call_count = plane_count * stretches_per_plane as f64
            / if is_contiguous { planes_per_call as f64 } else { 1.0 };
        let byte_count = footprint.voxel_count() as f64 * voxel_bytes as f64;
        let plane_bytes = voxel_count(&[times, channels, height, width, voxel_bytes]);
        Estimate::new(plane_bytes, call_count * CALL_NS + 2.0 * byte_count * COPY_NS)
    }

    pub(super) fn reader(&self) -> Box<dyn Reader + '_> {
        Box::new(DenseReader::new(|region: &Region, bytes: &mut [u8]| {
            self.read_samples(region, bytes)?;
            self.coding.decode(bytes);
            Ok(())
        }))
    }

    /// Puts the samples of `region` at the start of `bytes`, in the file's order.
    fn read_samples(&self, region: &Region, mut bytes: &mut [u8]) -> Result<()> {
        let sample_bytes = self.coding.sample.bytes() as u64;
        let stretches =
            Region(self.order.apply(&region.0)).stretches(self.order.apply(&self.shape));
        self.file.read_vectored_at(stretches.map(|Range { start, end }| {
            let piece = bytes.split_off_mut(..((end - start) * sample_bytes) as usize);
            (self.offset + start * sample_bytes, piece.expect("the buffer holds the region"))
        }))
    }
}

/// An array in Fortran order, or with its channels last. One plane of it is a value out of each
/// stretch of the file, so it is read through the cache of chunks.
struct Transposed {
    array: FlatArray,
    metadata: Metadata,
}

impl Chunks for Transposed {
    fn shape(&self) -> Vec<u64> {
        let FlatArray { shape, order, .. } = self.array;
        let mut chunk = slab(shape, order, STRETCH_LEN);
        chunk[X] = chunk[X].max(TRANSPOSED_WIDTH).min(shape[X].max(1));
        // Frames that lie apart in the file need not be read together.
        for axis in [T, C] {
            if order.is_slower(axis, [Z, Y, X]) {
                chunk[axis] = 1;
            }
        }
        self.metadata.contract(&chunk)
    }

    fn latency(&self) -> Latency {
        Latency::Uncompressed
    }

    fn flat_array(&self) -> Option<&FlatArray> {
        Some(&self.array)
    }

    fn reader(&self) -> ChunkReader<'_> {
        Box::new(|ranges, chunk: &mut Chunk| {
            let region = Region(self.metadata.expand(ranges, 0..1));
            chunk.samples.resize(region.len() * self.array.coding.sample.bytes(), 0);
            chunk.strides = self.metadata.contract(&self.array.order.strides(region.shape()));
            Ok(self.array.read_samples(&region, &mut chunk.samples)?)
        })
    }
}
