//! The summits that stand at least a height above their surroundings.
//!
//! Take a peak, and its *level*: its value less the height. The connected voxels that reach this
//! level are its *summit*. It is a maximum unless it holds a higher peak, or is the whole frame.
//! That is what scikit-image finds by reconstructing the whole volume. Here only the summits are
//! flooded, which are a small part of most volumes.

mod terrain;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::steps::Float;
use parking_lot::Mutex;

use self::terrain::{Rules, Terrain};
use super::height_dtype;
use super::layout::{Changes, Layout};
use crate::buffer::Buffer;
use crate::chain::{GlobalStep, Walk};
use crate::engine::{
    BlockIds, BoxGrid, Boxes, Demand, Estimate, OutputShape, PassOutput, SharedOutput,
};
use crate::engine::{Producer, Round, Stream, TaskReader, Tiling};
use crate::error::argument;
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, spatial, voxel_count};
use crate::steps::ToReal;
use crate::{Dtype, Metadata, Step};

/// Voxels touch by faces, edges and corners.
const REACH: u32 = 3;
const NEIGHBOUR_COUNT: u64 = 26;
/// The time to flood a voxel, and the added time for a voxel of a face.
const VOXEL_NS: f64 = 5.0;
const FACE_VOXEL_NS: f64 = 10.0;

/// The mask of the maxima that stand at least a height above their surroundings, each with the
/// voxels around it that are at most that much lower.
///
/// It equals `local_maxima(reconstruction(image - height, image))` of `skimage.morphology`, in
/// float64. NaN counts as minus infinity.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Maxima {
    height: f64,
}

impl Maxima {
    /// Creates the step. A `height` of zero gives all local maxima.
    pub fn new(height: f64) -> Self {
        Self { height }
    }
}

impl GlobalStep for Maxima {
    type Pass = MaximaPass;

    fn name(&self) -> &str {
        "maxima"
    }

    fn pass(&self, _: &mut Walk<'_>, input: Stream) -> Result<MaximaPass> {
        input.metadata.require_named_axes()?;
        if !(0.0..f64::INFINITY).contains(&self.height) {
            return Err(argument("the height must be finite and not negative"));
        }
        let metadata = Metadata { chunks: None, ..input.metadata.with_new_values(Dtype::Bool) };
        let dtype = height_dtype(input.metadata.dtype);
        let heights = [ToReal::of(input, dtype, "maxima")?];
        Ok(MaximaPass { heights, metadata, height: self.height })
    }
}

impl From<Maxima> for Step {
    fn from(maxima: Maxima) -> Self {
        Self::global(maxima)
    }
}

pub(crate) struct MaximaPass {
    heights: [Stream; 1],
    metadata: Metadata,
    height: f64,
}

/// The memory of a box.
struct Needs {
    state_bytes: u64,
    /// The memory that the box takes besides its state, to read and to flood.
    reading_bytes: u64,
    flooding_bytes: u64,
}

impl MaximaPass {
    fn layout(&self, task: Shape) -> Layout {
        Layout::new(spatial(&self.metadata.full_shape()), spatial(&task), REACH)
    }

    fn needs(&self, layout: &Layout, task: Shape, batch_depth: u64) -> Needs {
        let len = layout.len as u64;
        let height_bytes = self.heights[0].metadata.dtype.bytes() as u64;
        // A voxel may be a start of a flood, and be on its stack twice.
        const PLACES_PER_VOXEL: u64 = 3;
        let padded_row_bytes = height_bytes * (task[X] + 2);
        let lists_bytes = PLACES_PER_VOXEL * size_of::<u32>() as u64 * len + 2 * padded_row_bytes;
        // A voxel has a height, a level and a byte of flags.
        let voxel_bytes = 2 * height_bytes + 1;
        Needs {
            state_bytes: voxel_bytes * len + Changes::bytes(layout),
            reading_bytes: voxel_count(&[batch_depth, task[Y], task[X], height_bytes]),
            flooding_bytes: lists_bytes + Changes::bytes(layout),
        }
    }

    fn run_frame<H: Float + Pod>(
        &self,
        job: &Job<'_>,
        heights: &Stream,
        tiling: &Tiling,
        frame: &Region,
        output: SharedOutput<'_>,
    ) -> Result<()> {
        let grid = BoxGrid::new(tiling, frame, BlockIds::new(job, 1));
        let layout = self.layout(tiling.task);
        let needs = self.needs(&layout, tiling.task, tiling.batch_depth);
        let mut boxes = Boxes::<Terrain<H>>::new(job, &grid)?;
        boxes.add(0, grid.box_count(), Terrain::default)?;

        let rules = Rules { layout: &layout, grid: &grid, height: self.height };
        let least = Mutex::new(f64::INFINITY);
        let reading_bytes = needs.state_bytes + needs.reading_bytes + tiling.reader_bytes;
        let reading = Round::of_all(0).scratch_bytes(reading_bytes + needs.flooding_bytes);
        boxes.run(reading, |index, terrain, context| {
            let task = grid.task(index);
            let mut reader = TaskReader::new(job, heights, tiling);
            let mut values = Buffer::default();
            let mut extremes = [f64::INFINITY, f64::NEG_INFINITY];
            *terrain = Terrain::new(&layout, Changes::new(&layout, &grid, index));
            for batch in tiling.batches(&task) {
                values.resize(batch.len() * size_of::<H>());
                reader.read(&batch, &mut values)?;
                let rows = bytemuck::cast_slice(&values).chunks(batch.shape()[X]);
                for (start, row) in layout.rows(&task, &batch).zip(rows) {
                    terrain.fill(start, row, &mut extremes);
                }
                job.advance(batch.len())?;
            }
            terrain.start(&rules, &task, extremes);
            let mut least = least.lock();
            *least = least.min(extremes[0]);
            drop(least);
            terrain.send_changes(&rules, context)
        })?;
        let least = job.world.all_reduce_pairwise(least.into_inner(), f64::min)?;

        boxes.run(
            Round::of_all(0).scratch_bytes(needs.flooding_bytes),
            |index, terrain, context| {
                let task = grid.task(index);
                terrain.start_if_flat(&rules, &task, least);
                terrain.flood_from_ghosts(&rules, context)?;
                job.advance(task.len())
            },
        )?;
        let round = Round::of_addressed(0).scratch_bytes(needs.flooding_bytes);
        boxes.settle(round, |_, terrain, context| terrain.flood_from_ghosts(&rules, context))?;

        let writing_bytes = output.shape.estimate(tiling.task, tiling.batch_depth).bytes;
        boxes.run(Round::of_all(0).scratch_bytes(writing_bytes), |index, terrain, _| {
            let task = grid.task(index);
            let terrain = std::mem::take(terrain);
            output.writer(tiling)?.write(&task, |layer, marks| {
                let rows = marks.chunks_mut(layer.shape()[X]);
                for (start, row) in layout.rows(&task, layer).zip(rows) {
                    terrain.mark(start, row);
                }
                job.advance(layer.len())
            })
        })
    }
}

impl Producer for MaximaPass {
    fn name(&self) -> Option<&str> {
        Some("maxima")
    }

    fn inputs(&self) -> &[Stream] {
        &self.heights
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Counts each voxel three times, because it is read, flooded and written.
    fn work_count(&self) -> u64 {
        self.metadata.voxel_count().saturating_mul(3)
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a> {
        let estimate = move |task, batch_depth, writing: Estimate| {
            let layout = self.layout(task);
            let needs = self.needs(&layout, task, batch_depth);
            let flooding_bytes =
                needs.flooding_bytes + needs.reading_bytes.max(layout.messages_bytes());
            let most_bytes = flooding_bytes.max(writing.bytes);
            let cost_ns = VOXEL_NS * layout.len as f64 + FACE_VOXEL_NS * layout.face_len() as f64;
            writing.with_bytes(most_bytes) + Estimate::new(needs.state_bytes, cost_ns)
        };
        Demand::of_boxes(self.metadata.full_shape(), output, NEIGHBOUR_COUNT, estimate)
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        output.start(job, Dtype::Bool)?;
        let is_wide = inputs[0].metadata.dtype == Dtype::F64;
        let run = if is_wide { Self::run_frame::<f64> } else { Self::run_frame::<f32> };
        for frame in self.metadata.whole().frames() {
            run(self, job, &inputs[0], tiling, &frame, output.open())?;
        }
        Ok(())
    }
}
