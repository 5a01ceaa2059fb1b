//! Volumes that come from the caller's own code, or go to it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gabion::Result;

use crate::buffer::Buffer;
use crate::coding::Coding;
use crate::engine::{Chunk, ChunkReader, ChunkStore, ChunkWriter, ChunkedTarget, Chunks};
use crate::engine::{Destination, Latency, Level, Order, Storage, Stream, Target, Writer, slab};
use crate::error::argument;
use crate::format::Problem;
use crate::job::Job;
use crate::region::{Region, Shape};
use crate::{Metadata, Source};

/// Without a stated shape, a box has about this many voxels.
const DEFAULT_CHUNK_LEN: u64 = 32 << 10;

/// Takes the result of a [`Volume`](crate::Volume), box by box.
///
/// Every rank has a sink of its own, and each box goes to one of them.
pub trait Sink: Send + Sync {
    /// Returns the shape of the boxes in which the sink wants a volume with this `metadata`. By
    /// default a sink takes any shape.
    fn chunk_shape(&self, metadata: &Metadata) -> Option<Vec<u64>> {
        let _ = metadata;
        None
    }

    /// Tells the sink which volume it will get, before the first box.
    ///
    /// # Errors
    /// Any error ends the run.
    fn start(&self, metadata: &Metadata) -> Result<()>;

    /// Takes the voxels of one box, as [`Source::read`] gives them. Each voxel comes once. Many
    /// threads call this at once.
    ///
    /// # Errors
    /// Any error ends the run.
    fn write(&self, ranges: &[Range<u64>], bytes: &[u8]) -> Result<()>;

    /// Tells the sink that all ranks have written all boxes, and that no input has changed. A run
    /// that fails does not call this.
    ///
    /// # Errors
    /// Any error fails the run.
    fn commit(&self) -> Result<()> {
        Ok(())
    }
}

fn default_chunk(metadata: &Metadata) -> Shape {
    slab(metadata.full_shape(), Order::ending_in(metadata.slots()), DEFAULT_CHUNK_LEN)
}

pub(super) fn stream(source: Arc<dyn Source>) -> Stream {
    if source.is_in_memory() {
        return Stream::in_memory(source);
    }
    let metadata = source.metadata().clone();
    let coding = Coding::plain(metadata.dtype);
    Stream::chunked(metadata, Path::new(""), Arc::new(SourceChunks(source)), coding)
}

struct SourceChunks(Arc<dyn Source>);

impl Chunks for SourceChunks {
    fn shape(&self) -> Vec<u64> {
        let metadata = self.0.metadata();
        metadata.chunks.clone().unwrap_or_else(|| metadata.contract(&default_chunk(metadata)))
    }

    fn latency(&self) -> Latency {
        if self.0.metadata().chunks.is_some() { Latency::Compressed } else { Latency::Uncompressed }
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut aligned = Buffer::default();
        let voxel_bytes = self.0.metadata().dtype.bytes();
        Box::new(move |ranges, chunk: &mut Chunk| {
            let shape = ranges.iter().map(|range| range.end - range.start);
            aligned.resize(shape.clone().product::<u64>() as usize * voxel_bytes);
            self.0.read(ranges, &mut aligned).map_err(Problem::passing)?;
            chunk.samples.clear();
            chunk.samples.extend_from_slice(&aligned);
            chunk.set_dense(shape);
            Ok(())
        })
    }
}

pub(super) struct SinkDestination(pub(super) Arc<dyn Sink>);

impl SinkDestination {
    /// Returns the shape of the boxes that the sink wants, unless it takes any.
    fn chunk(&self, metadata: &Metadata) -> Result<Option<Shape>> {
        match self.0.chunk_shape(metadata) {
            None => Ok(None),
            Some(shape) if shape.len() == metadata.shape.len() && !shape.contains(&0) => {
                Ok(Some(metadata.expand(&shape, 1)))
            }
            Some(shape) => Err(argument(format!(
                "a sink cannot take {:?} in chunks of {shape:?}",
                metadata.shape
            ))),
        }
    }
}

impl Destination for SinkDestination {
    fn name(&self) -> String {
        "a sink".into()
    }

    fn levels(&self, _: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>> {
        let Some(chunk) = self.chunk(metadata)? else {
            return Ok(Level::only(metadata, Storage::Flat(Order::ending_in(metadata.slots()))));
        };
        let storage = Storage::Chunked {
            chunk,
            shard: chunk,
            latency: Latency::Uncompressed,
            encoder_bytes: 0,
        };
        Ok(Level::only(metadata, storage))
    }

    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>> {
        job.agree(self.0.start(metadata))?;
        let Some(chunk) = self.chunk(metadata)? else {
            return Ok(vec![Box::new(SinkBoxes {
                sink: self.0.clone(),
                metadata: metadata.clone(),
            })]);
        };
        Ok(vec![Box::new(ChunkedTarget {
            store: SinkChunks { sink: self.0.clone(), metadata: metadata.clone(), chunk },
            shape: metadata.full_shape(),
            chunk,
            order: Order::ending_in(metadata.slots()),
            voxel_bytes: metadata.dtype.bytes(),
            is_sparse: false,
        })])
    }
}

/// Hands a sink each box as it is computed.
struct SinkBoxes {
    sink: Arc<dyn Sink>,
    metadata: Metadata,
}

impl Target for SinkBoxes {
    fn writer(&self) -> Result<Writer<'_>> {
        let order = Order::ending_in(self.metadata.slots());
        let mut transposed = Buffer::default();
        Ok(Box::new(move |region, bytes| {
            let bytes = order.arrange(region, bytes, &mut transposed);
            self.sink.write(&self.metadata.contract(&region.0), bytes)
        }))
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

struct SinkChunks {
    sink: Arc<dyn Sink>,
    metadata: Metadata,
    chunk: Shape,
}

impl ChunkStore for SinkChunks {
    fn writer(&self) -> Result<ChunkWriter<'_>> {
        Ok(Box::new(|place, bytes| {
            let region = Region::tile_at(place, self.chunk, self.metadata.full_shape());
            self.sink
                .write(&self.metadata.contract(&region.0), bytes.expect("no chunk is left out"))
        }))
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}
