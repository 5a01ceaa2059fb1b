//! The watershed from markers, by a rule that depends on no order.
//!
//! The *cost* of a path from a marker is the greatest height on it, and then the number of steps
//! since that height was first reached. Each voxel has the least cost of any path to it. It takes
//! the label of its neighbour with the least cost, and of several the first in C order.
//!
//! 1. The boxes flood until all costs are final. See [`relief`].
//! 2. Each box follows its voxels down to a marker or to a ghost. See [`basins`].
//! 3. Labels travel from ghost to ghost. Small blocks of their own pass them on, so these rounds
//!    load no voxels. See [`relay`].
//! 4. Each box writes its labels.

mod basins;
mod block;
mod cost;
mod frame;
mod relay;
mod relief;
mod slopes;

use gabion::Result;

use self::frame::Needs;
use super::height_dtype;
use super::layout::Layout;
use crate::chain::{GlobalStep, Walk};
use crate::engine::{Demand, OutputShape, PassOutput, Producer, Stream, Tiling};
use crate::job::Job;
use crate::region::{Shape, spatial};
use crate::steps::{NotZero, ToReal};
use crate::{Connectivity, Dtype, Metadata, Step, Volume};

/// Floods a volume of heights from markers, as `skimage.segmentation.watershed` does. It writes the
/// markers' labels in their type, and zero where no flood arrives.
///
/// Where heights are equal, a voxel goes to the flood that has come the fewest steps at that
/// height. NaN is flooded last.
#[derive(Clone, Debug)]
#[must_use]
pub struct Watershed {
    markers: Volume,
    mask: Option<Volume>,
    connectivity: Connectivity,
}

impl Watershed {
    /// Creates the step. The voxels of `markers` that are not zero start the floods.
    pub fn new(markers: Volume) -> Self {
        Self { markers, mask: None, connectivity: Connectivity::Faces }
    }

    /// Floods only the voxels where `mask` is not zero. Markers outside it are dropped.
    pub fn mask(self, mask: Volume) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Sets which voxels touch. The default is [`Connectivity::Faces`].
    pub fn connectivity(self, connectivity: Connectivity) -> Self {
        Self { connectivity, ..self }
    }
}

impl GlobalStep for Watershed {
    type Pass = WatershedPass;

    fn name(&self) -> &str {
        "watershed"
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.mask.iter().chain([&self.markers]).collect()
    }

    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<WatershedPass> {
        input.metadata.require_named_axes()?;
        let markers = walk.side_input(&self.markers, &input.metadata, "--markers")?;
        if markers.metadata.dtype == Dtype::Bool {
            let warning = "watershed: the markers are a mask, so all have the same label; \
                number them first with `gabion label`";
            walk.planner.job.warn_of_run(warning);
        }
        let mask = match &self.mask {
            Some(mask) => Some(NotZero::of(walk.side_input(mask, &input.metadata, "--mask")?)?),
            None => None,
        };
        let dtype = height_dtype(input.metadata.dtype);
        let heights = ToReal::of(input, dtype, "watershed")?;
        Ok(WatershedPass::new(heights, markers, mask, self.connectivity))
    }
}

impl From<Watershed> for Step {
    fn from(watershed: Watershed) -> Self {
        Self::global(watershed)
    }
}

pub(crate) struct WatershedPass {
    /// The heights as floats, the markers, and the mask if there is one.
    inputs: Vec<Stream>,
    metadata: Metadata,
    reach: u32,
    /// The bits of the label of the mask's voxels at which no flood arrives.
    pub(super) unreached_label: u64,
}

impl WatershedPass {
    pub(super) fn new(
        heights: Stream,
        markers: Stream,
        mask: Option<Stream>,
        connectivity: Connectivity,
    ) -> Self {
        let metadata = heights.metadata.with_new_values(markers.metadata.dtype);
        Self {
            metadata: Metadata { is_labels: true, chunks: None, ..metadata },
            inputs: [heights, markers].into_iter().chain(mask).collect(),
            reach: connectivity as u32,
            unreached_label: 0,
        }
    }

    fn layout(&self, task: Shape) -> Layout {
        Layout::new(spatial(&self.metadata.full_shape()), spatial(&task), self.reach)
    }
}

impl Producer for WatershedPass {
    fn name(&self) -> Option<&str> {
        Some("watershed")
    }

    fn inputs(&self) -> &[Stream] {
        &self.inputs
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Counts each voxel four times, because it is read, flooded, followed to its marker and
    /// written.
    fn work_count(&self) -> u64 {
        self.metadata.voxel_count().saturating_mul(4)
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a> {
        let estimate = move |task, batch_depth, writing| {
            Needs::new(&self.inputs, &self.layout(task), task, batch_depth).estimate(writing)
        };
        let neighbour_count = crate::engine::directions(self.reach, [true; 3]).count() as u64;
        Demand::of_boxes(self.metadata.full_shape(), output, neighbour_count, estimate)
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        output.start(job, self.metadata.dtype)?;
        let layout = &self.layout(tiling.task);
        let unreached_label = self.unreached_label;
        let is_wide = inputs[0].metadata.dtype == Dtype::F64;
        let run = if is_wide { frame::run::<u64> } else { frame::run::<u32> };
        for frame in self.metadata.whole().frames() {
            let frame = frame::Frame::new(job, inputs, tiling, &frame, layout);
            run(&frame, unreached_label, output.open())?;
        }
        Ok(())
    }
}
