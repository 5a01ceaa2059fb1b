//! Where the result of a pass goes, as the planner sees it.

use std::array::from_fn;

use gabion::Result;

use super::estimate::{CALL_NS, COPY_NS};
use super::{Estimate, Journal, Latency, Stream, Target};
use crate::job::Job;
use crate::region::{Shape, X, Y, Z, strides, voxel_count};
use crate::{Dtype, Metadata};

/// A flat array in another order than the engine's is written in stretches of this many voxels.
const MIN_STRETCH_LEN: u64 = 1 << 10;
/// A chunk, its compressed form, and a compressor's copy of that.
const ENCODING_CHUNK_COUNT: u64 = 3;

/// The output of a run, or a scratch array.
pub(crate) trait Destination {
    /// What a plan calls it.
    fn name(&self) -> String;

    /// Says how it would store a volume, and changes nothing. A pyramid has several levels. The
    /// shapes of chunks must not depend on the type, which `label` knows only late.
    fn levels(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>>;

    /// Gets ready to take the volume, and returns a target for each level. *Collective.*
    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>>;

    /// A level that has been written, and has this `metadata`. *Collective.*
    fn read_back(&self, _job: &Job<'_>, _level: usize, _metadata: Metadata) -> Result<Stream> {
        unreachable!("only pyramids and scratch arrays are read back")
    }

    /// Whether its writing can be resumed.
    fn is_resumable(&self) -> bool {
        false
    }

    /// Which tasks are done, once a resumable destination has been claimed.
    fn journal(&self) -> Option<&Journal> {
        None
    }
}

/// One array of a destination.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub(crate) shape: Shape,
    /// How much coarser it is than the level before, along z, y and x.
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
        /// What a compressor takes for itself.
        encoder_bytes: u64,
    },
}

impl Storage {
    /// What a write must be made of, in an array of this `shape`.
    pub(super) fn chunk(&self, shape: Shape) -> Shape {
        match *self {
            Self::Flat(order) if order.keeps_rows(shape) => [1; 5],
            Self::Flat(order) => slab(shape, order, MIN_STRETCH_LEN),
            Self::Chunked { chunk, .. } => chunk,
        }
    }

    /// What a task must be made of.
    pub(super) fn shard(&self, shape: Shape) -> Shape {
        if let Self::Chunked { shard, .. } = *self { shard } else { self.chunk(shape) }
    }

    pub(super) fn latency(&self) -> Latency {
        if let Self::Chunked { latency, .. } = *self { latency } else { Latency::Uncompressed }
    }

    /// What it takes to write a `task` of an array of this `shape`, one `layer` at a time.
    pub(super) fn estimate(
        &self,
        shape: Shape,
        task: Shape,
        layer: Shape,
        voxel_bytes: u64,
    ) -> Estimate {
        let bytes_of = |shape: Shape| voxel_count(&shape).saturating_mul(voxel_bytes);
        let (task_bytes, layer_bytes) = (bytes_of(task) as f64, bytes_of(layer));
        match *self {
            Self::Flat(order) => {
                let (stored_layer, stored_shape) = (order.apply(&layer), order.apply(&shape));
                let cut_axis = (0..5).rfind(|&axis| stored_layer[axis] < stored_shape[axis]);
                let stretch_len = voxel_count(&stored_layer[cut_axis.unwrap_or(0)..]);
                let call_count = voxel_count(&task) as f64 / stretch_len as f64;
                // A write that starts or ends inside a page costs as much as several reads.
                let cost_ns = 4.0 * (call_count * CALL_NS + task_bytes * COPY_NS);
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
                    voxel_count(&open_shards) / voxel_count(&chunk) * 2 * size_of::<u64>() as u64;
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

/// The engine's five axes in the order in which an array stores them, slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order(pub(crate) [usize; 5]);

impl Order {
    pub(crate) const ENGINE: Self = Self([0, 1, 2, 3, 4]);

    /// The order in which these `slots` come last.
    pub(crate) fn ending_in(slots: impl IntoIterator<Item = usize>) -> Self {
        let slots = Vec::from_iter(slots);
        let mut all = (0..5).filter(|slot| !slots.contains(slot)).chain(slots.iter().copied());
        Self(from_fn(|_| all.next().expect("there are five slots")))
    }

    /// Puts a value for each of the engine's axes into this order.
    pub(crate) fn apply<V: Clone>(self, values: &[V; 5]) -> [V; 5] {
        self.0.map(|slot| values[slot].clone())
    }

    /// The distance between neighbours along each of the engine's axes, in an array of this
    /// `shape`.
    pub(crate) fn strides(self, shape: [usize; 5]) -> [usize; 5] {
        let stored = strides(self.apply(&shape));
        from_fn(|slot| stored[self.position(slot)])
    }

    fn position(self, slot: usize) -> usize {
        self.0.iter().position(|&own| own == slot).expect("an order has every slot")
    }

    pub(super) fn is_slower(self, slot: usize, others: [usize; 3]) -> bool {
        others.iter().all(|&other| self.position(slot) < self.position(other))
    }

    /// Whether a box of this `shape` is the same in this order and in the engine's.
    pub(super) fn is_engines(self, shape: Shape) -> bool {
        self.0.iter().filter(|&&slot| shape[slot] > 1).is_sorted()
    }

    /// Whether each plane of an array of this `shape` is one stretch in C order, and z is slower.
    pub(super) fn keeps_rows(self, shape: Shape) -> bool {
        let long = Vec::from_iter(self.0.into_iter().filter(|&slot| shape[slot] > 1));
        let in_plane = Vec::from_iter([Y, X].into_iter().filter(|&slot| shape[slot] > 1));
        long.ends_with(&in_plane) && (!in_plane.is_empty() || self.is_engines(shape))
    }
}

/// The largest box of at most `len` voxels that is one stretch of an array in this `order`.
pub(crate) fn slab(shape: Shape, order: Order, mut len: u64) -> Shape {
    let mut slab = [1; 5];
    for slot in order.0.into_iter().rev() {
        slab[slot] = shape[slot].clamp(1, len);
        len /= slab[slot];
    }
    slab
}
