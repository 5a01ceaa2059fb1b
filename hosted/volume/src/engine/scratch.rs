//! A volume between two passes.
//!
//! It lies in a file without a name that is striped over the spill folders of all nodes. Its chunks
//! are small and thin, so that any tasks can write and read it. They are [packed](super::packing),
//! and those that hold only zeros are left out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion::io::File;
use gabion::{Error, Result};

use super::deep::TILE_LENS;
use super::estimate::Footprint;
use super::packing::{Packer, unpack};
use super::{Chunk, ChunkReader, ChunkStore, ChunkWriter, ChunkedTarget, Chunks, Destination};
use super::{Latency, Level, Order, Slots, Storage, Stream, Target};
use crate::buffer::Buffer;
use crate::coding::Coding;
use crate::job::Job;
use crate::region::{Shape, X, Y, Z, flatten, tile_counts, voxel_count};
use crate::{Dtype, Metadata};

const CHUNK_WIDTH: u64 = 128;
const CHUNK_LEN: u64 = CHUNK_WIDTH * CHUNK_WIDTH;
/// The time to create and to close a scratch file.
const FILE_NS: f64 = 500_000.0;
/// Writing a scratch array takes about as long as reading it this many times.
const WRITE_READ_COUNT: f64 = 2.0;

#[derive(Default)]
pub(super) struct Scratch {
    array: Option<ScratchArray>,
}

#[derive(Clone)]
struct ScratchArray {
    slots: Slots,
    metadata: Metadata,
    chunk: Shape,
    written_bytes: Arc<AtomicU64>,
}

/// Chooses the chunk of a scratch array: a square of one plane or, where the plane is narrow, as
/// many voxels in another shape.
fn chunk_of(shape: Shape) -> Shape {
    let mut chunk = [1; 5];
    chunk[Y] = shape[Y].clamp(1, CHUNK_WIDTH.max(CHUNK_LEN / shape[X].max(1)));
    chunk[X] = shape[X].clamp(1, CHUNK_LEN / chunk[Y]);
    chunk[Z] = shape[Z].clamp(1, CHUNK_LEN / (chunk[Y] * chunk[X]));
    chunk
}

impl Scratch {
    /// Returns a stream that stands for the scratch array of this `metadata` in a plan.
    pub(super) fn planned(metadata: &Metadata) -> Stream {
        Stream::planned(metadata.clone(), chunk_of(metadata.full_shape()), Latency::Uncompressed)
    }

    /// Returns whether it is faster to read `stream` from scratch `read_count` times, than to
    /// compute it that often.
    pub(super) fn is_worthwhile(stream: &Stream, read_count: f64) -> bool {
        if read_count <= 1.0 || stream.metadata.voxel_count() == 0 {
            return false;
        }
        let shape = stream.metadata.full_shape();
        let whole = Footprint::of_tasks(shape, shape, TILE_LENS[0]);
        let computing_ns = stream.estimate(&whole).cost_ns;
        let reading_ns = Self::planned(&stream.metadata).estimate(&whole).cost_ns;
        let through_scratch_ns =
            FILE_NS + computing_ns + (WRITE_READ_COUNT + read_count) * reading_ns;
        through_scratch_ns < read_count * computing_ns
    }

    pub(super) fn level(metadata: &Metadata) -> Vec<Level> {
        let chunk = chunk_of(metadata.full_shape());
        let storage = Storage::Chunked {
            chunk,
            shard: chunk,
            latency: Latency::Uncompressed,
            encoder_bytes: 0,
        };
        Level::only(metadata, storage)
    }

    /// Counts what has been written, and returns the file.
    pub(super) fn into_file(self, job: &Job<'_>) -> Option<Arc<File>> {
        let array = self.array?;
        job.count_spill(array.written_bytes.load(Relaxed));
        Some(array.slots.file)
    }
}

impl Destination for Scratch {
    fn name(&self) -> String {
        "scratch".into()
    }

    fn levels(&self, _: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>> {
        Ok(Self::level(metadata))
    }

    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>> {
        // Masks and labels shrink so far that their full size says nothing.
        if metadata.dtype != Dtype::Bool && !metadata.is_labels {
            require_room(job, metadata.byte_count())?;
        }
        let shape = metadata.full_shape();
        let voxel_bytes = metadata.dtype.bytes();
        let chunk = chunk_of(shape);
        let slot_bytes = voxel_count(&chunk) as usize * voxel_bytes;
        let count = voxel_count(&tile_counts(shape, chunk));
        let slots = Slots::create(job, Arc::new(job.scratch_file()?), 0, slot_bytes as u64, count)?;
        let store = ScratchArray {
            slots,
            metadata: metadata.clone(),
            chunk,
            written_bytes: Arc::default(),
        };
        self.array = Some(store.clone());
        Ok(vec![Box::new(ChunkedTarget {
            store,
            shape,
            chunk,
            order: Order::ENGINE,
            voxel_bytes,
            is_sparse: true,
        })])
    }

    fn read_back(&self, job: &Job<'_>, _: usize, metadata: Metadata) -> Result<Stream> {
        let array = self.array.clone().expect("it has been written");
        let coding = Coding::plain(metadata.dtype);
        Ok(Stream::chunked(metadata, &job.spill_dir(), Arc::new(array), coding))
    }
}

impl ScratchArray {
    fn index(&self, place: Shape) -> u64 {
        flatten(place, tile_counts(self.metadata.full_shape(), self.chunk))
    }
}

impl ChunkStore for ScratchArray {
    fn writer(&self) -> Result<ChunkWriter<'_>> {
        let mut packer = Packer::default();
        Ok(Box::new(move |place, chunk| {
            let Some(bytes) = chunk else { return Ok(()) };
            let packed = packer.pack(bytes, self.metadata.dtype);
            self.written_bytes.fetch_add(packed.len() as u64, Relaxed);
            self.slots.put(self.index(place), packed)
        }))
    }

    fn sync(&self) -> Result<()> {
        self.slots.file.sync()
    }
}

impl Chunks for ScratchArray {
    fn shape(&self) -> Vec<u64> {
        self.metadata.contract(&self.chunk)
    }

    fn latency(&self) -> Latency {
        Latency::Uncompressed
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut unpacked = Buffer::default();
        let voxel_bytes = self.metadata.dtype.bytes();
        Box::new(move |ranges, chunk: &mut Chunk| {
            let region = self.metadata.expand(ranges, 0..1);
            let place = std::array::from_fn(|axis| region[axis].start / self.chunk[axis]);
            self.slots.get(self.index(place), &mut chunk.samples)?;
            if chunk.samples.is_empty() {
                chunk.set_uniform(&[0; 8][..voxel_bytes], ranges.len());
                return Ok(());
            }
            let chunk_bytes = voxel_count(&self.chunk) as usize * voxel_bytes;
            if chunk.samples.len() < chunk_bytes {
                unpacked.resize(chunk_bytes);
                unpack(&chunk.samples, self.metadata.dtype, &mut unpacked);
                chunk.samples.clear();
                chunk.samples.extend_from_slice(&unpacked);
            }
            chunk.strides =
                self.metadata.contract(&Order::ENGINE.strides(self.chunk.map(|len| len as usize)));
            Ok(())
        })
    }
}

/// Returns the room in this node's spill folder.
fn free_bytes(job: &Job<'_>) -> u64 {
    // A folder that cannot be measured fails with a better message when it is used.
    let room = rustix::fs::statvfs(job.spill_dir()).ok().filter(|room| room.f_blocks > 0);
    room.map_or(u64::MAX, |room| room.f_bavail.saturating_mul(room.f_frsize))
}

/// Returns whether `bytes` would leave half of the room in the nodes' spill folders. *Collective.*
pub(super) fn has_room(job: &Job<'_>, bytes: u64) -> Result<bool> {
    let own_bytes = bytes.div_ceil(job.world.node_count().into());
    job.world.all_reduce_pairwise(own_bytes <= free_bytes(job) / 2, |a, b| a && b)
}

/// Fails unless the spill folders of the nodes have room for `bytes` together. *Collective.*
pub(crate) fn require_room(job: &Job<'_>, bytes: u64) -> Result<()> {
    let folder = job.spill_dir();
    let free_bytes = free_bytes(job);
    let own_bytes = bytes.div_ceil(job.world.node_count().into());
    if own_bytes <= free_bytes {
        return job.agree(Ok(()));
    }
    job.agree(Err(Error::other(format!(
        "this job needs {} MiB of scratch room in {folder:?}, which has {} MiB free; \
        choose another folder with --spill-dir",
        own_bytes.div_ceil(1 << 20),
        free_bytes >> 20
    ))))
}
