//! What a task would take in memory and in time.
//!
//! The memory is an upper bound. The time is a rough model, which only has to rank the ways of
//! cutting a volume: no result depends on it.

use std::array::from_fn;
use std::ops::Add;

use crate::region::{Shape, Z, voxel_count};

/// The time to start on a row.
pub(super) const ROW_NS: f64 = 12.0;
/// The time to copy a byte.
pub(super) const COPY_NS: f64 = 0.08;
/// The time to read or write one stretch of a file, besides the time for its bytes.
pub(super) const CALL_NS: f64 = 2000.0;
/// The part of the last-level cache that one core can count on.
pub(super) const CACHE_BYTES: u64 = 6 << 20;
/// The time that a byte takes on its way through a buffer that does not fit the cache.
pub(super) const CACHE_MISS_NS: f64 = 0.1;

/// Small planes are streamed about this many voxels at a time.
const BATCH_LEN: u64 = 64 << 10;
/// A step with a halo along z computes this many planes at a time, which share most of their input.
const MIN_HALO_BATCH_DEPTH: u64 = 4;

/// Returns how many planes of `plane_len` voxels are streamed at a time.
pub(super) fn batch_depth(plane_len: u64, has_depth_halo: bool) -> u64 {
    let least = if has_depth_halo { MIN_HALO_BATCH_DEPTH } else { 1 };
    least.max(BATCH_LEN / plane_len.max(1))
}

/// The memory and the time of one task.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    /// The memory that grows with the task.
    pub(crate) bytes: u64,
    /// The memory that any task takes, such as a stack or a compressor's state.
    pub(super) overhead_bytes: u64,
    pub(crate) cost_ns: f64,
    /// The decoded chunks that the task shares with other tasks, and that a cache would save them.
    pub(super) shared_bytes: u64,
}

impl Estimate {
    pub(crate) fn new(bytes: u64, cost_ns: f64) -> Self {
        Self { bytes, cost_ns, ..Self::default() }
    }

    /// Replaces the memory that grows with the task.
    pub(crate) fn with_bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    pub(super) fn overhead(overhead_bytes: u64) -> Self {
        Self { overhead_bytes, ..Self::default() }
    }

    pub(super) fn times_memory(self, count: u64) -> Self {
        let [bytes, overhead_bytes] =
            [self.bytes, self.overhead_bytes].map(|bytes| bytes.saturating_mul(count));
        Self { bytes, overhead_bytes, ..self }
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            overhead_bytes: self.overhead_bytes.saturating_add(other.overhead_bytes),
            cost_ns: self.cost_ns + other.cost_ns,
            shared_bytes: self.shared_bytes.saturating_add(other.shared_bytes),
        }
    }
}

/// What the tasks of a pass read of one stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    /// The most that one task reads.
    pub(super) extent: Shape,
    /// The distance from one task to the next. It is zero along an axis that is not cut.
    pitch: Shape,
    /// Where the first task starts. A halo may put that before the volume.
    start: [i64; 5],
    /// The most voxels of a [deep tile](super::deep).
    pub(super) tile_len: u64,
}

impl Footprint {
    /// Creates the footprint of tasks of the shape `task` on a volume of this `shape`.
    pub(super) fn of_tasks(task: Shape, shape: Shape, tile_len: u64) -> Self {
        let pitch = from_fn(|axis| if task[axis] < shape[axis] { task[axis] } else { 0 });
        Self { extent: task, pitch, start: [0; 5], tile_len }
    }

    pub(super) fn voxel_count(&self) -> u64 {
        voxel_count(&self.extent)
    }

    /// Returns the footprint on the input of a step, which has this `shape`.
    pub(super) fn widened(mut self, factor: [u64; 3], halo: [u64; 3], shape: Shape) -> Self {
        for (axis, (factor, halo)) in (Z..).zip(factor.into_iter().zip(halo)) {
            self.extent[axis] = shape[axis].min(self.extent[axis] * factor + 2 * halo);
            self.pitch[axis] *= factor;
            self.start[axis] *= factor as i64;
            if self.is_cut(axis) {
                self.start[axis] -= halo as i64;
            }
        }
        self
    }

    /// Returns the footprint on a stream whose axes run along these `slots`, or have one place.
    pub(super) fn rearranged(self, slots: [Option<usize>; 5]) -> Self {
        Self {
            extent: slots.map(|slot| slot.map_or(1, |slot| self.extent[slot])),
            pitch: slots.map(|slot| slot.map_or(0, |slot| self.pitch[slot])),
            start: slots.map(|slot| slot.map_or(0, |slot| self.start[slot])),
            ..self
        }
    }

    /// Returns the footprint on a stream whose time points and channels are read with these
    /// `steps`.
    pub(super) fn with_frame_steps(mut self, steps: [u64; 2]) -> Self {
        for (axis, step) in steps.into_iter().enumerate() {
            self.extent[axis] = self.extent[axis].saturating_sub(1) * step + 1;
            self.pitch[axis] *= step;
            self.start[axis] *= step as i64;
        }
        self
    }

    pub(super) fn shifted(self, offset: Shape) -> Self {
        Self { start: from_fn(|axis| self.start[axis] + offset[axis] as i64), ..self }
    }

    pub(super) fn is_cut(&self, axis: usize) -> bool {
        self.pitch[axis] > 0
    }

    /// Returns whether two tasks may touch the same chunk of this `width` along an `axis`.
    pub(super) fn shares_chunks(&self, axis: usize, width: u64) -> bool {
        let is_aligned =
            self.pitch[axis].is_multiple_of(width) && self.start[axis] % width as i64 == 0;
        self.is_cut(axis) && (!is_aligned || self.extent[axis] > self.pitch[axis])
    }

    /// Returns how many chunks of this `width` a task touches along an `axis` of this `len`: at
    /// most, and on average.
    pub(super) fn chunk_counts(&self, axis: usize, width: u64, len: u64) -> (u64, f64) {
        let extent = self.extent[axis];
        let all_count = len.div_ceil(width);
        if self.pitch[axis].is_multiple_of(width) {
            let lead = self.start[axis].rem_euclid(width as i64) as u64;
            let count = all_count.min((lead + extent).div_ceil(width));
            return (count, count as f64);
        }
        let mean = (extent - 1) as f64 / width as f64 + 1.0;
        (all_count.min((extent - 1).div_ceil(width) + 1), mean.min(all_count as f64))
    }
}
