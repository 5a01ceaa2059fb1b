//! Where the result of a pass goes, as the planner sees it.

use std::array::from_fn;

use gabion::Result;

use super::estimate::{CALL_NS, COPY_NS};
use super::{Estimate, Journal, Latency, Order, Stream, Target, slab};
use crate::job::Job;
use crate::region::{Shape, Z, voxel_count};
use crate::{Dtype, Metadata};

/// A flat array in another order than the engine's is written in stretches of this many voxels.
const MIN_STRETCH_LEN: u64 = 1 << 10;
/// The chunks that a writer needs: one, its compressed form, and a compressor's copy of that.
const ENCODING_CHUNK_COUNT: u64 = 3;
/// A shard's index has an offset and a size for each chunk.
const INDEX_ENTRY_BYTES: u64 = 16;

/// The output of a run, or a scratch array.
pub(crate) trait Destination {
    /// Returns the destination's name in a plan.
    fn name(&self) -> String;

    /// Says how the destination would store a volume, and changes nothing. A pyramid has several
    /// levels. The shapes of chunks must not depend on the type, which `label` knows only late.
    fn levels(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>>;

    /// Gets ready to take the volume, and returns a target for each level. *Collective.*
    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>>;

    /// Opens a `level` that has been written and has this `metadata`. *Collective.*
    fn read_back(&self, _job: &Job<'_>, _level: usize, _metadata: Metadata) -> Result<Stream> {
        unreachable!("only pyramids and scratch arrays are read back")
    }

    /// Returns whether the writing of this destination can be resumed.
    fn is_resumable(&self) -> bool {
        false
    }

    /// Returns which tasks are done, once a resumable destination has been claimed.
    fn journal(&self) -> Option<&Journal> {
        None
    }
}

/// One array of a destination.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub(crate) shape: Shape,
    /// How much coarser this level is than the one before, along z, y and x.
    pub(crate) factor: [u64; 3],
    pub(crate) storage: Storage,
    /// Whether a voxel is the mode of its box in the level before, and not the mean.
    pub(crate) is_labels: bool,
    /// The type that its target turns the voxels into, if the format lacks their own.
    pub(crate) converted_dtype: Option<Dtype>,
}

impl Level {
    /// Creates the only level of a volume.
    pub(crate) fn only(metadata: &Metadata, storage: Storage) -> Vec<Self> {
        vec![Self {
            shape: metadata.full_shape(),
            factor: [1; 3],
            storage,
            is_labels: metadata.is_labels,
            converted_dtype: None,
        }]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    /// One array in a file.
    Flat(Order),
    Chunked {
        /// Each write is made of whole chunks.
        chunk: Shape,
        /// One worker writes all chunks of a shard, layer by layer. A remote shard stays in memory
        /// until it is whole.
        shard: Shape,
        latency: Latency,
        /// The memory of a compressor's own state.
        encoder_bytes: u64,
    },
}

impl Storage {
    /// Returns the box that a write must be a multiple of, in an array of this `shape`.
    pub(super) fn chunk(&self, shape: Shape) -> Shape {
        match *self {
            Self::Flat(order) if order.keeps_rows(shape) => [1; 5],
            Self::Flat(order) => slab(shape, order, MIN_STRETCH_LEN),
            Self::Chunked { chunk, .. } => chunk,
        }
    }

    /// Returns the box that a task must be a multiple of.
    pub(super) fn shard(&self, shape: Shape) -> Shape {
        if let Self::Chunked { shard, .. } = *self { shard } else { self.chunk(shape) }
    }

    pub(super) fn latency(&self) -> Latency {
        if let Self::Chunked { latency, .. } = *self { latency } else { Latency::Uncompressed }
    }

    /// Estimates what it takes to write a `task` of an array of this `shape`, one `layer` at a
    /// time.
    pub(super) fn estimate(
        &self,
        shape: Shape,
        task: Shape,
        layer: Shape,
        voxel_bytes: u64,
    ) -> Estimate {
        let bytes_of = |shape: Shape| voxel_count(&shape).saturating_mul(voxel_bytes);
        let task_bytes = bytes_of(task) as f64;
        let layer_bytes = bytes_of(layer);
        match *self {
            Self::Flat(order) => {
                let stored_layer = order.apply(&layer);
                let stored_shape = order.apply(&shape);
                let cut_axis = (0..5).rfind(|&axis| stored_layer[axis] < stored_shape[axis]);
                let stretch_len = voxel_count(&stored_layer[cut_axis.unwrap_or(0)..]);
                let call_count = voxel_count(&task) as f64 / stretch_len as f64;
                // A write that starts or ends inside a page costs as much as several reads.
                const READS_PER_WRITE: f64 = 4.0;
                let cost_ns = READS_PER_WRITE * (call_count * CALL_NS + task_bytes * COPY_NS);
                Estimate::new(if order.is_engines(layer) { 0 } else { layer_bytes }, cost_ns)
            }
            Self::Chunked { chunk, shard, latency, encoder_bytes } => {
                let chunk_bytes = bytes_of(chunk);
                let chunk_count: f64 =
                    (0..5).map(|axis| task[axis].div_ceil(chunk[axis]) as f64).product();
                let mut open_shards: Shape =
                    from_fn(|axis| task[axis].next_multiple_of(shard[axis]));
                open_shards[Z] = shard[Z];
                let index_bytes =
                    voxel_count(&open_shards) / voxel_count(&chunk) * INDEX_ENTRY_BYTES;
                let is_held = latency == Latency::Remote && shard != chunk;
                let held_bytes = if is_held { bytes_of(open_shards) } else { 0 };
                let own_bytes = chunk_bytes.saturating_mul(ENCODING_CHUNK_COUNT);
                let bytes = own_bytes.saturating_add(index_bytes).saturating_add(held_bytes);
                Estimate::new(bytes, chunk_count * latency.chunk_ns(chunk_bytes))
                    + Estimate::overhead(encoder_bytes)
            }
        }
    }
}
