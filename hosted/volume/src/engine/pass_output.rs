//! Takes what the tasks of a pass compute to the levels of a destination.
//!
//! A task is written a *layer* at a time: as many planes as fill a whole number of chunks. Where
//! the pass writes several levels of a pyramid, each layer is also coarsened for the next level.

use std::array::from_fn;
use std::ops::Range;

use gabion::Result;

use super::target::Writer;
use super::tiling::least_common_multiple;
use super::{Destination, Estimate, Latency, Level, LocalStep, Target, Tile, Tiling, Window};
use crate::buffer::Buffer;
use crate::job::Job;
use crate::region::{Region, Shape, Z, one_frame, spatial, voxel_count};
use crate::steps::Downsample;
use crate::{Dtype, Metadata};

/// The time to coarsen a voxel.
const COARSENING_NS: f64 = 1.0;

/// The levels that one pass writes, as far as a plan needs to know them.
#[derive(Clone, Copy)]
pub(crate) struct OutputShape<'a> {
    pub(super) levels: &'a [Level],
    pub(crate) dtype: Dtype,
}

impl OutputShape<'_> {
    /// Lists each level, with the voxels of the first that one of its own stands for.
    fn scaled_levels(&self) -> impl Iterator<Item = (&Level, Shape)> {
        let mut scale = [1; 5];
        self.levels.iter().enumerate().map(move |(index, level)| {
            if index > 0 {
                scale = from_fn(|axis| scale[axis] * one_frame(level.factor)[axis]);
            }
            (level, scale)
        })
    }

    /// Returns the least box of the first level that is made of whole `unit`s of every level.
    fn common(&self, unit: impl Fn(&Level) -> Shape) -> Shape {
        let mut common = [1; 5];
        for (level, scale) in self.scaled_levels() {
            let unit = unit(level);
            common = from_fn(|axis| {
                least_common_multiple(common[axis], unit[axis].saturating_mul(scale[axis]))
            });
        }
        common
    }

    /// Returns the box that a task must be a multiple of.
    pub(crate) fn alignment(&self) -> Shape {
        self.common(|level| level.storage.shard(level.shape))
    }

    fn layer_depth(&self, task: Shape, batch_depth: u64) -> u64 {
        let least = self.common(|level| level.storage.chunk(level.shape))[Z];
        (least * (batch_depth / least).max(1)).min(task[Z])
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.levels[0].storage.latency() == Latency::Remote
    }

    /// Estimates what it takes to write one `task`.
    pub(crate) fn estimate(&self, task: Shape, batch_depth: u64) -> Estimate {
        let mut layer = task;
        layer[Z] = self.layer_depth(task, batch_depth);
        let voxel_bytes = self.dtype.bytes() as u64;
        let mut total = Estimate::default();
        for (level, scale) in self.scaled_levels() {
            let [task, layer] =
                [task, layer].map(|shape| from_fn(|axis| shape[axis].div_ceil(scale[axis])));
            let coarsening_ns = if scale == [1; 5] {
                0.0
            } else {
                COARSENING_NS * voxel_count(&level.factor) as f64
            };
            let layer_bytes = voxel_count(&layer).saturating_mul(voxel_bytes);
            total = total + Estimate::new(layer_bytes, coarsening_ns * voxel_count(&task) as f64);
            let converted_bytes = level.converted_dtype.map(|dtype| dtype.bytes() as u64);
            total = total
                + Estimate::new(
                    voxel_count(&layer).saturating_mul(converted_bytes.unwrap_or(0)),
                    0.0,
                );
            total = total
                + level.storage.estimate(
                    level.shape,
                    task,
                    layer,
                    converted_bytes.unwrap_or(voxel_bytes),
                );
        }
        total
    }
}

/// A destination, and those of its levels that the current pass writes.
pub(crate) struct PassOutput<'a> {
    pub(super) destination: &'a mut dyn Destination,
    pub(super) metadata: Metadata,
    pub(super) levels: Vec<Level>,
    pub(super) current: Range<usize>,
    /// The target of each level. There are none until the destination has been started.
    pub(super) targets: Vec<Box<dyn Target>>,
}

/// What the workers share of an [`PassOutput`].
#[derive(Clone, Copy)]
pub(crate) struct SharedOutput<'a> {
    pub(crate) shape: OutputShape<'a>,
    pub(super) targets: &'a [Box<dyn Target>],
}

impl PassOutput<'_> {
    /// Starts the destination for voxels of this `dtype`, unless that has been done. *Collective.*
    pub(crate) fn start(&mut self, job: &Job<'_>, dtype: Dtype) -> Result<()> {
        if self.targets.is_empty() {
            self.metadata.dtype = dtype;
            self.targets = self.destination.start(job, &self.metadata)?;
        }
        Ok(())
    }

    /// Returns the view that workers share. The destination must have been [started](Self::start).
    pub(crate) fn open(&self) -> SharedOutput<'_> {
        let shape =
            OutputShape { levels: &self.levels[self.current.clone()], dtype: self.metadata.dtype };
        SharedOutput { shape, targets: &self.targets[self.current.clone()] }
    }
}

impl<'a> SharedOutput<'a> {
    /// Creates one worker's writer.
    pub(crate) fn writer(&self, tiling: &Tiling) -> Result<TaskWriter<'a>> {
        let writers = self.targets.iter().map(|target| Ok((target.writer()?, Buffer::default())));
        Ok(TaskWriter {
            output: *self,
            layer_depth: self.shape.layer_depth(tiling.task, tiling.batch_depth),
            levels: writers.collect::<Result<_>>()?,
        })
    }
}

pub(crate) struct TaskWriter<'a> {
    output: SharedOutput<'a>,
    layer_depth: u64,
    /// For each level, its writer and the memory of a layer.
    levels: Vec<(Writer<'a>, Buffer)>,
}

impl TaskWriter<'_> {
    /// Writes `task`. `fill` gets one layer after the other, and the memory for it in C order.
    pub(crate) fn write(
        &mut self,
        task: &Region,
        mut fill: impl FnMut(&Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let OutputShape { levels, dtype } = self.output.shape;
        let mut layer_shape = [u64::MAX; 5];
        layer_shape[Z] = self.layer_depth;
        for layer in task.tiles(layer_shape) {
            let mut finer: Option<(Region, &[u8])> = None;
            for (level, (write, buffer)) in levels.iter().zip(&mut self.levels) {
                let region = match &finer {
                    Some((finer, _)) => {
                        finer.touched(one_frame(level.factor)).overlap(&Region::whole(level.shape))
                    }
                    None => layer.clone(),
                };
                if region.len() == 0 {
                    break;
                }
                buffer.resize(region.len() * dtype.bytes());
                match &finer {
                    Some((finer, bytes)) => {
                        let step = Downsample::for_pyramid(level.factor, dtype, level.is_labels);
                        coarsen(&step, dtype, (finer, bytes), (&region, buffer))?;
                    }
                    None => fill(&region, buffer)?,
                }
                write(&region, buffer)?;
                finer = Some((region, buffer));
            }
        }
        Ok(())
    }
}

/// Applies `step` to each frame of a layer.
fn coarsen(
    step: &dyn LocalStep,
    dtype: Dtype,
    (fine, fine_bytes): (&Region, &[u8]),
    (coarse, coarse_bytes): (&Region, &mut [u8]),
) -> Result<()> {
    let [_, _, depth, height, width] = fine.shape();
    let plane_offsets = &Vec::from_iter((0..depth).map(|z| z * height * width));
    let row_offsets = &Vec::from_iter((0..height).map(|y| y * width));
    let coarse_shape = spatial(&coarse.extent());
    let mut scratch = Buffer::default();
    scratch.resize(step.scratch_bytes(coarse_shape) as usize);
    let inputs = fine_bytes.chunks(depth * height * width * dtype.bytes());
    let outputs = coarse_bytes.chunks_mut(voxel_count(&coarse_shape) as usize * dtype.bytes());
    for (frame, (bytes, output)) in coarse.frames().zip(inputs.zip(outputs)) {
        let window =
            Window { bytes, dtype, plane_offsets, row_offsets, width, is_continued: false };
        step.apply(&[window], &mut Tile::dense(output, dtype, frame), &mut scratch)?;
    }
    Ok(())
}
