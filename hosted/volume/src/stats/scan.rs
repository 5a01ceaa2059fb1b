//! One pass over the finite values of some tasks.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use gabion::Result;
use gabion::io::Scan;
use gabion_accel::near::Totals;
use gabion_accel::{Kernels, Sample};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Stats;
use super::selection::{COUNTER_COUNT, Sieve};
use super::stored::StoredValues;
use crate::buffer::Buffer;
use crate::engine::{Demand, Estimate, Stream, TaskReader, Tiling, run_tasks};
use crate::job::Job;
use crate::region::{C, Region, T, X, Y, voxel_count};
use crate::{Dtype, Metadata};

/// Values are counted this many at a time, which stay in the first-level cache.
const PIECE_LEN: usize = 4 << 10;
/// The time to count a value.
const VOXEL_NS: f64 = 1.5;
/// The memory of one frame's figures, besides their histogram and quantiles.
const FRAME_BYTES: u64 = 256;

/// What a pass counts. Merging must not depend on order.
pub(crate) trait Counters: Serialize + DeserializeOwned + Send {
    fn merge(self, other: Self) -> Self;
}

impl Counters for Vec<u64> {
    fn merge(mut self, other: Self) -> Self {
        for (own, theirs) in self.iter_mut().zip(other) {
            *own += theirs;
        }
        self
    }
}

impl<A: Counters, B: Counters> Counters for (A, B) {
    fn merge(self, other: Self) -> Self {
        (self.0.merge(other.0), self.1.merge(other.1))
    }
}

/// The values that a pass leaves out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outliers {
    pub(super) nan_count: u64,
    /// The counts of negative and of positive infinity.
    pub(super) infinite_counts: [u64; 2],
}

impl Counters for Outliers {
    fn merge(self, other: Self) -> Self {
        let infinite_counts =
            [0, 1].map(|sign| self.infinite_counts[sign] + other.infinite_counts[sign]);
        Self { nan_count: self.nan_count + other.nan_count, infinite_counts }
    }
}

impl Outliers {
    /// Moves the finite `values` to the front and returns them. It counts the others.
    fn sift<'v, V: Sample>(&mut self, values: &'v mut [V]) -> &'v [V] {
        let mut kept_count = 0;
        for index in 0..values.len() {
            let value = values[index].to_f64();
            self.nan_count += u64::from(value.is_nan());
            self.infinite_counts[usize::from(value > 0.0)] += u64::from(value.is_infinite());
            values[kept_count] = values[index];
            kept_count += usize::from(value.is_finite());
        }
        &values[..kept_count]
    }
}

/// Moves the `values` that have a mark to the front, and returns them.
fn keep_marked<'v, V: Copy>(values: &'v mut [V], marks: &[u8]) -> &'v mut [V] {
    let mut kept_count = 0;
    for (index, &mark) in marks.iter().enumerate() {
        values[kept_count] = values[index];
        kept_count += usize::from(mark);
    }
    &mut values[..kept_count]
}

pub(crate) struct Scanner<'a> {
    job: &'a Job<'a>,
    /// The values, and perhaps a mask of those that count.
    inputs: &'a [Stream],
    tiling: &'a Tiling,
    tasks: Range<u64>,
    /// The same values, if an offload service can count them.
    stored: Option<StoredValues<'a>>,
    /// Whether the scanner has made the one pass that its plan has announced.
    has_scanned: AtomicBool,
}

impl<'a> Scanner<'a> {
    /// Returns how many passes the figures of a volume with this `metadata` usually take.
    pub(crate) fn usual_pass_count(metadata: &Metadata) -> f64 {
        if metadata.dtype.bytes() <= size_of::<u16>() { 1.0 } else { 2.0 }
    }

    /// Returns what the passes over a volume with this `metadata` need, for the figures of
    /// `options`.
    pub(crate) fn demand(metadata: &Metadata, options: &Stats) -> Demand<'static> {
        let voxel_bytes = metadata.dtype.bytes() as u64;
        let counter_count = if voxel_bytes > 2 { Sieve::MAX_COUNTER_COUNT } else { COUNTER_COUNT };
        let counters_bytes =
            size_of::<u64>() as u64 * (counter_count as u64 + u64::from(options.bin_count));
        let estimate = move |task: [u64; 5], batch_depth| {
            // A voxel may come with a byte of a mask.
            let batch_bytes = voxel_count(&[batch_depth, task[Y], task[X], voxel_bytes + 1]);
            Estimate::new(
                batch_bytes.saturating_add(counters_bytes),
                VOXEL_NS * voxel_count(&task) as f64,
            )
        };
        // A bin has an edge and a count, and a quantile a fraction and a value.
        let number_count = 2 * (u64::from(options.bin_count) + options.quantiles.len() as u64);
        let frame_count = voxel_count(&metadata.full_shape()[T..=C]);
        let frames_bytes =
            frame_count.saturating_mul(FRAME_BYTES + size_of::<u64>() as u64 * number_count);
        // A rank's totals are there twice while they travel, but its workers' own have ended by
        // then.
        let reserved_bytes = frames_bytes.saturating_add(counters_bytes);
        Demand { is_per_frame: true, reserved_bytes, ..Demand::new(estimate) }
    }

    /// Creates a scanner of one `frame`, or else of all.
    pub(crate) fn new(
        job: &'a Job<'a>,
        inputs: &'a [Stream],
        tiling: &'a Tiling,
        frame: Option<Region>,
    ) -> Self {
        let tasks = frame.as_ref().map_or(0..tiling.task_count(), |frame| tiling.tasks_of(frame));
        let stored = match inputs {
            [values] => StoredValues::of(values, &frame.unwrap_or(values.metadata.whole())),
            _ => None,
        };
        Self { job, inputs, tiling, tasks, stored, has_scanned: AtomicBool::new(false) }
    }

    pub(super) fn is_offloaded(&self) -> bool {
        self.stored.is_some()
    }

    /// Has the offload service make one pass, if it can, as [`StoredValues::scan`] says.
    /// *Collective.*
    pub(super) fn scan_offloaded<R: Serialize + DeserializeOwned>(
        &self,
        ask: impl FnOnce(Scan) -> Scan,
        digest: impl FnOnce(Totals, Vec<u64>) -> R,
    ) -> Result<Option<R>> {
        let Some(stored) = &self.stored else { return Ok(None) };
        self.announce_pass();
        stored.scan(self.job, ask, digest).map(Some)
    }

    fn announce_pass(&self) {
        if self.has_scanned.swap(true, Relaxed) {
            let share =
                (self.tasks.end - self.tasks.start) as f64 / self.tiling.task_count().max(1) as f64;
            self.job.expect((share * voxel_count(&self.tiling.shape) as f64) as u64);
        }
    }

    pub(crate) fn dtype(&self) -> Dtype {
        self.inputs[0].metadata.dtype
    }

    pub(crate) fn kernels(&self) -> Kernels {
        self.job.kernels
    }

    /// As [`scan`](Self::scan), for a pass that follows the first.
    pub(crate) fn rescan<V: Sample + Pod, A: Counters>(
        &self,
        start: impl Fn() -> A + Sync,
        count: impl Fn(&mut A, &[V]) + Sync,
    ) -> Result<A> {
        self.scan(start, count).map(|(counters, _)| counters)
    }

    /// Shows the finite values to `count`, piece by piece. Every rank gets the totals.
    /// *Collective.*
    pub(crate) fn scan<V: Sample + Pod, A: Counters>(
        &self,
        start: impl Fn() -> A + Sync,
        count: impl Fn(&mut A, &[V]) + Sync,
    ) -> Result<(A, Outliers)> {
        self.announce_pass();
        let total = Mutex::new(None);
        run_tasks(self.job, self.tiling, self.tasks.clone(), |indices| {
            let mut counters = start();
            let mut outliers = Outliers::default();
            self.for_each_batch(indices, &mut |bytes, marks| {
                let mut values: &mut [V] = bytemuck::cast_slice_mut(bytes);
                if let Some(marks) = marks {
                    values = keep_marked(values, marks);
                }
                for piece in values.chunks_mut(PIECE_LEN) {
                    let is_finite =
                        !self.dtype().is_float() || self.job.kernels.sum(piece).is_finite();
                    count(&mut counters, if is_finite { piece } else { outliers.sift(piece) });
                }
            })?;
            let mut total = total.lock();
            let own = (counters, outliers);
            *total = match total.take() {
                Some(earlier) => Some(own.merge(earlier)),
                None => Some(own),
            };
            Ok(())
        })?;
        let own = total.into_inner().unwrap_or_else(|| (start(), Outliers::default()));
        self.job.all_reduce(own, Counters::merge)
    }

    /// Shows `visit` the values of each batch of some tasks, and their mask if there is one.
    fn for_each_batch(
        &self,
        indices: &mut dyn Iterator<Item = u64>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let reader = |input| (TaskReader::new(self.job, input, self.tiling), Buffer::default());
        let mut readers = Vec::from_iter(self.inputs.iter().map(reader));
        for batch in indices.flat_map(|index| self.tiling.batches(&self.tiling.task_at(index))) {
            for ((reader, buffer), input) in readers.iter_mut().zip(self.inputs) {
                buffer.resize(batch.len() * input.metadata.dtype.bytes());
                reader.read(&batch, buffer)?;
            }
            let ((_, values), mask) = readers.split_first_mut().expect("there are values");
            visit(values, mask.first().map(|(_, marks)| &marks[..]));
            self.job.advance(batch.len())?;
        }
        Ok(())
    }
}

type Visit<'a> = dyn FnMut(&mut [u8], Option<&[u8]>) + 'a;
