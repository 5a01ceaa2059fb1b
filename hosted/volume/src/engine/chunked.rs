//! Reads an array that is stored as a regular grid of chunks.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::Result;
use parking_lot::Mutex;

use super::cache::{Cache, Decoded, Entry};
use super::estimate::{COPY_NS, Estimate, Footprint, ROW_NS};
use super::{Reader, Stream, Tile};
use crate::Metadata;
use crate::coding::Coding;
use crate::format::Problem;
use crate::job::Job;
use crate::region::{C, Region, Shape, T, X, Z, strides, voxel_count};
use crate::strided::{self, Strided};

/// The chunks that a reader needs besides those that it pins: one as it is stored, and a codec's
/// copies.
const DECODING_CHUNK_COUNT: u64 = 3;
/// The memory that the cache keeps about a chunk.
const ENTRY_BYTES: u64 = 320;
/// The time to go on with a chunk that is not the next along x, and so lies elsewhere.
const SEEK_NS: f64 = 10_000.0;
/// The memory of a decompressor's own state.
const READER_BYTES: u64 = 192 << 10;

/// The samples of one chunk.
#[derive(Default)]
pub(crate) struct Chunk {
    /// The samples. A reader gets this vector with old contents, so that its memory is used again.
    pub(crate) samples: Vec<u8>,
    /// The distance in samples between neighbours along each axis of the array.
    pub(crate) strides: Vec<usize>,
}

impl Chunk {
    /// Sets the strides of an array of this `shape` in C order.
    pub(crate) fn set_dense(&mut self, shape: impl DoubleEndedIterator<Item = u64>) {
        let mut stride = 1;
        self.strides.clear();
        for len in shape.rev() {
            self.strides.insert(0, stride);
            stride *= len as usize;
        }
    }

    /// Turns this chunk into one of `axis_count` axes that has one `sample` everywhere.
    pub(crate) fn set_uniform(&mut self, sample: &[u8], axis_count: usize) {
        self.samples.clear();
        self.samples.extend_from_slice(sample);
        self.strides = vec![0; axis_count];
    }
}

/// Loads the part of one chunk that lies in the array. It gets a range for each axis of the array.
pub(crate) type ChunkReader<'a> =
    Box<dyn FnMut(&[Range<u64>], &mut Chunk) -> Result<(), Problem> + 'a>;

/// How slow a chunk is to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Latency {
    Uncompressed,
    Compressed,
    /// The chunk comes over a network, so more workers than cores are of use.
    Remote,
}

impl Latency {
    /// Estimates the time to read or write a chunk of `bytes`.
    pub(super) fn chunk_ns(self, bytes: u64) -> f64 {
        let (fixed_ns, byte_ns) = match self {
            Self::Uncompressed => (5_000.0, 0.5),
            Self::Compressed => (10_000.0, 1.5),
            Self::Remote => (10_000_000.0, 10.0),
        };
        fixed_ns + byte_ns * bytes as f64
    }
}

/// What a format has to offer for its chunks to be read.
pub(crate) trait Chunks: Send + Sync {
    /// Returns the length of a chunk along each axis of the array.
    fn shape(&self) -> Vec<u64>;

    /// Returns the voxels that decoding one chunk gives, if those are more than its shape says.
    fn stored_len(&self) -> u64 {
        0
    }

    /// Returns the memory that each reader needs for an index, if that can be large.
    fn index_bytes(&self) -> u64 {
        0
    }

    fn latency(&self) -> Latency {
        Latency::Compressed
    }

    /// Lists the files and folders that the format reads by itself, and not through an open input.
    fn own_files(&self) -> &[PathBuf] {
        &[]
    }

    /// Fails if something that is not among its own files has changed since it was opened.
    fn require_unchanged(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// Returns the array in one piece that the chunks are cut from, if they are.
    fn flat_array(&self) -> Option<&super::FlatArray> {
        None
    }

    /// Creates a reader for one thread.
    fn reader(&self) -> ChunkReader<'_>;
}

pub(super) struct ChunkedArray {
    path: PathBuf,
    metadata: Metadata,
    pub(super) chunks: Arc<dyn Chunks>,
    coding: Coding,
    pub(super) chunk: Shape,
    /// The memory of one decoded chunk.
    chunk_bytes: u64,
    cache: Mutex<Cache>,
}

impl Stream {
    /// Creates the stream of `chunks`, whose samples have this `coding`. Errors name it by `path`.
    pub(crate) fn chunked(
        metadata: Metadata,
        path: &Path,
        chunks: Arc<dyn Chunks>,
        coding: Coding,
    ) -> Self {
        let chunk = metadata.expand(&chunks.shape(), 1);
        let len = voxel_count(&chunk).max(chunks.stored_len());
        let array = ChunkedArray {
            path: path.to_owned(),
            metadata: metadata.clone(),
            chunk_bytes: len
                .saturating_mul(metadata.dtype.bytes() as u64)
                .saturating_add(ENTRY_BYTES),
            chunks,
            coding,
            chunk,
            cache: Mutex::default(),
        };
        Self::of_chunked_array(metadata, array)
    }

    /// Creates a stream that stands for an array which a plan would make. It is never read.
    pub(super) fn planned(metadata: Metadata, chunk: Shape, latency: Latency) -> Self {
        let chunks = Planned { shape: metadata.contract(&chunk), latency };
        let coding = Coding::plain(metadata.dtype);
        Self::chunked(metadata, Path::new(""), Arc::new(chunks), coding)
    }
}

struct Planned {
    shape: Vec<u64>,
    latency: Latency,
}

impl Chunks for Planned {
    fn shape(&self) -> Vec<u64> {
        self.shape.clone()
    }

    fn latency(&self) -> Latency {
        self.latency
    }

    fn reader(&self) -> ChunkReader<'_> {
        unreachable!("a plan reads no voxels")
    }
}

impl ChunkedArray {
    pub(super) fn latency(&self) -> Latency {
        self.chunks.latency()
    }

    /// Empties the cache, and sets its capacity in bytes.
    pub(super) fn reset_cache(&self, bytes: u64) {
        *self.cache.lock() = Cache::new((bytes / self.chunk_bytes) as usize);
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        let shape = self.metadata.full_shape();
        let counts: [_; 5] =
            std::array::from_fn(|axis| footprint.chunk_counts(axis, self.chunk[axis], shape[axis]));
        let mut layer = counts.map(|(most, _)| most);
        let frame_count = footprint.extent[T] * footprint.extent[C];
        // The readers of two frames of one chunk may be a layer apart.
        layer[Z] = if frame_count > layer[T] * layer[C] { layer[Z].min(2) } else { 1 };
        let decoding_bytes = DECODING_CHUNK_COUNT.saturating_mul(self.chunk_bytes);
        let pinned_bytes = voxel_count(&layer).saturating_mul(self.chunk_bytes);

        let chunk_count: f64 = counts.iter().map(|(_, mean)| mean).product();
        let voxel_count = footprint.voxel_count() as f64;
        let row_count = voxel_count / footprint.extent[X] as f64 * counts[X].1;
        let copy_ns =
            voxel_count * self.metadata.dtype.bytes() as f64 * COPY_NS + row_count * ROW_NS;
        let seek_ns = chunk_count / counts[X].1 * SEEK_NS;
        let is_shared = (0..5).any(|axis| footprint.shares_chunks(axis, self.chunk[axis]));
        Estimate {
            bytes: pinned_bytes.saturating_add(decoding_bytes.saturating_mul(frame_count)),
            overhead_bytes: (READER_BYTES + self.chunks.index_bytes()).saturating_mul(frame_count),
            cost_ns: chunk_count * self.latency().chunk_ns(self.chunk_bytes) + seek_ns + copy_ns,
            shared_bytes: if is_shared {
                (chunk_count * self.chunk_bytes as f64) as u64
            } else {
                0
            },
        }
    }

    pub(super) fn reader<'a>(&'a self, job: &'a Job<'_>) -> Box<dyn Reader + 'a> {
        Box::new(ChunkedReader {
            job,
            array: self,
            load: self.chunks.reader(),
            layer: None,
            pins: Vec::new(),
        })
    }

    /// Loads the chunk that holds `region`, and lays its voxels out in rows along x.
    fn decode(&self, load: &mut ChunkReader<'_>, region: &Region) -> Result<Decoded, Problem> {
        let mut chunk = Chunk { samples: self.cache.lock().take_buffer(), strides: Vec::new() };
        load(&self.metadata.contract(&region.0), &mut chunk)?;
        let mut bytes = chunk.samples;
        let voxel_bytes = self.metadata.dtype.bytes();
        bytes.resize(bytes.len() / self.coding.sample.bytes() * voxel_bytes, 0);
        self.coding.decode(&mut bytes);
        let stored_strides = self.metadata.expand(&chunk.strides, 0);
        let shape = region.shape();
        if stored_strides[X] <= 1 || shape[X] == 1 {
            return Ok(Decoded { bytes, strides: stored_strides });
        }
        let mut rows = vec![0; region.len() * voxel_bytes];
        let from = Strided { bytes: &bytes[..], strides: stored_strides };
        strided::copy(
            shape,
            voxel_bytes,
            from,
            Strided { bytes: &mut rows, strides: strides(shape) },
        );
        Ok(Decoded { bytes: rows, strides: strides(shape) })
    }
}

struct ChunkedReader<'a> {
    job: &'a Job<'a>,
    array: &'a ChunkedArray,
    load: ChunkReader<'a>,
    /// The places in the grid of the chunks that are pinned.
    layer: Option<Region>,
    pins: Vec<(Shape, Arc<Entry>)>,
}

impl ChunkedReader<'_> {
    fn pin(&mut self, layer: Option<Region>) {
        let mut cache = self.array.cache.lock();
        let places = layer.iter().flat_map(Region::places);
        let pins = places.map(|place| (place, cache.pin(place))).collect();
        for (place, entry) in std::mem::replace(&mut self.pins, pins) {
            cache.release(place, entry);
        }
        self.layer = layer;
    }
}

impl Reader for ChunkedReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let (array, job) = (self.array, self.job);
        let shape = array.metadata.full_shape();
        let voxel_bytes = tile.dtype.bytes();
        let touched = tile.region.touched(array.chunk);
        for z in touched.0[Z].clone() {
            let layer = Some(touched.with(Z, z..z + 1));
            if self.layer != layer {
                self.pin(layer);
            }
            for (place, entry) in &self.pins {
                let region = Region::tile_at(*place, array.chunk, shape);
                let decoded = entry.get_or_decode(|| {
                    let decoded = array.decode(&mut self.load, &region);
                    // A read that was cut short has failed only for that reason.
                    job.check()?;
                    decoded.map_err(|problem| problem.into_error(&array.path))
                })?;
                let part = region.overlap(&tile.region);
                let offset = region.offset_of(part.corner(), decoded.strides) * voxel_bytes;
                let from = Strided { bytes: &decoded.bytes[offset..], strides: decoded.strides };
                strided::copy(part.shape(), voxel_bytes, from, tile.part(part).strided());
            }
        }
        Ok(())
    }
}

impl Drop for ChunkedReader<'_> {
    fn drop(&mut self) {
        self.pin(None);
    }
}
