//! A volume that is computed region by region, on demand.

use std::sync::Arc;

use gabion::Result;

use super::chunked::ChunkedArray;
use super::estimate::{Estimate, Footprint};
use super::local::Application;
use super::{FlatArray, Latency, LocalStep, Tile};
use crate::job::Job;
use crate::region::{C, Shape, T, Z};
use crate::{Dtype, Metadata};

/// One worker's way into a stream. It is fastest if each tile lies just behind the one before.
pub(crate) trait Reader {
    /// Fills `tile`, which is not empty, with the voxels of its region.
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Stream {
    pub(crate) metadata: Metadata,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Flat(Arc<FlatArray>),
    Chunked(Arc<ChunkedArray>),
    Part(Box<Part>),
    Step(Application),
}

/// A box of another stream. Where that has one time point or channel, it serves each.
#[derive(Clone)]
struct Part {
    whole: Stream,
    corner: Shape,
}

impl Stream {
    pub(super) fn flat(metadata: Metadata, array: FlatArray) -> Self {
        Self { metadata, origin: Origin::Flat(Arc::new(array)) }
    }

    pub(super) fn of_chunked_array(metadata: Metadata, array: ChunkedArray) -> Self {
        Self { metadata, origin: Origin::Chunked(Arc::new(array)) }
    }

    /// The box that starts at `corner`, and has the shape of `metadata`.
    pub(crate) fn part(self, metadata: Metadata, corner: Shape) -> Self {
        Self { metadata, origin: Origin::Part(Box::new(Part { whole: self, corner })) }
    }

    /// The same voxels, as labels if they are integers.
    pub(crate) fn into_labels(mut self) -> Self {
        self.metadata.is_labels |=
            self.metadata.dtype != Dtype::Bool && !self.metadata.dtype.is_float();
        self
    }

    /// The result of `step` on this stream.
    pub(crate) fn then(self, step: impl LocalStep + 'static) -> Result<Self> {
        Self::of_step(Arc::new(step), vec![self])
    }

    /// The result of `step` on `inputs`, which have the same shape.
    pub(crate) fn of_step(step: Arc<dyn LocalStep>, inputs: Vec<Self>) -> Result<Self> {
        let (application, metadata) = Application::new(step, inputs)?;
        Ok(Self { metadata, origin: Origin::Step(application) })
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        match &self.origin {
            Origin::Flat(array) => array.estimate(footprint),
            Origin::Chunked(array) => array.estimate(footprint),
            Origin::Part(part) => part.whole.estimate(&footprint.shifted(part.corner)),
            Origin::Step(application) => application.estimate(footprint),
        }
    }

    /// Creates a reader for one frame at a time of tasks with this `footprint`.
    pub(super) fn reader<'a>(
        &'a self,
        job: &'a Job<'_>,
        footprint: &Footprint,
    ) -> Box<dyn Reader + 'a> {
        match &self.origin {
            Origin::Flat(array) => array.reader(),
            Origin::Chunked(array) => array.reader(job),
            Origin::Part(part) => {
                let whole = part.whole.reader(job, &footprint.shifted(part.corner));
                Box::new(PartReader { part, whole })
            }
            Origin::Step(application) => application.reader(job, footprint),
        }
    }

    pub(super) fn has_depth_halo(&self) -> bool {
        match &self.origin {
            Origin::Flat(_) | Origin::Chunked(_) => false,
            Origin::Part(part) => part.whole.has_depth_halo(),
            Origin::Step(application) => application.has_depth_halo(),
        }
    }

    /// The shape that its first input's chunks have here. Tasks that are multiples of it waste the
    /// least.
    pub(super) fn grain(&self) -> Shape {
        match &self.origin {
            Origin::Flat(_) => [1; 5],
            Origin::Chunked(array) => array.chunk,
            Origin::Part(part) => part.whole.grain(),
            Origin::Step(Application { inputs, stencil, .. }) => {
                let mut grain = inputs[0].grain();
                for (len, factor) in grain[Z..].iter_mut().zip(stencil.factor) {
                    *len = len.div_ceil(factor);
                }
                grain
            }
        }
    }

    /// The chunked leaves that it draws on.
    pub(super) fn chunked_leaves(&self) -> Vec<&ChunkedArray> {
        match &self.origin {
            Origin::Flat(_) => Vec::new(),
            Origin::Chunked(array) => vec![array],
            Origin::Part(part) => part.whole.chunked_leaves(),
            Origin::Step(step) => step.inputs.iter().flat_map(Self::chunked_leaves).collect(),
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.chunked_leaves().iter().any(|leaf| leaf.latency() == Latency::Remote)
    }

    /// The names of the steps that lead to it, in order and without repeats.
    pub(super) fn step_names(&self) -> Vec<&str> {
        match &self.origin {
            Origin::Flat(_) | Origin::Chunked(_) => Vec::new(),
            Origin::Part(part) => part.whole.step_names(),
            Origin::Step(Application { step, inputs, .. }) => {
                let mut names = inputs[0].step_names();
                names.push(step.name());
                names.dedup();
                names
            }
        }
    }

    /// The same steps on what `replace` gives for the selected part of each chunked leaf.
    pub(super) fn replace_chunked(
        &self,
        replace: &mut dyn FnMut(&Self) -> Result<Self>,
    ) -> Result<Self> {
        let origin = match &self.origin {
            Origin::Flat(_) => self.origin.clone(),
            Origin::Chunked(_) => return replace(self),
            Origin::Part(part) if matches!(part.whole.origin, Origin::Chunked(_)) => {
                return replace(self);
            }
            Origin::Part(part) => Origin::Part(Box::new(Part {
                whole: part.whole.replace_chunked(replace)?,
                ..**part
            })),
            Origin::Step(Application { step, stencil, inputs }) => {
                let inputs = inputs.iter().map(|input| input.replace_chunked(replace));
                let inputs = inputs.collect::<Result<_>>()?;
                Origin::Step(Application { step: step.clone(), stencil: *stencil, inputs })
            }
        };
        Ok(Self { metadata: self.metadata.clone(), origin })
    }
}

struct PartReader<'a> {
    part: &'a Part,
    whole: Box<dyn Reader + 'a>,
}

impl Reader for PartReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let mut region = tile.region.shifted(self.part.corner);
        let whole_shape = self.part.whole.metadata.full_shape();
        for axis in [T, C] {
            if whole_shape[axis] == 1 {
                region.0[axis] = 0..1;
            }
        }
        self.whole.read(&mut tile.moved(region))
    }
}
