//! A volume that is computed region by region, on demand.

use std::sync::Arc;

use gabion::Result;

use super::chunked::ChunkedArray;
use super::dense::MemoryArray;
use super::estimate::{Estimate, Footprint};
use super::local::AppliedStep;
use super::part::{Part, Placement};
use super::{FlatArray, Latency, LocalStep, Reader, Stencil};
use crate::job::Job;
use crate::region::{Shape, Z};
use crate::{Dtype, Metadata, Source};

#[derive(Clone)]
pub(crate) struct Stream {
    pub(crate) metadata: Metadata,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Flat(Arc<FlatArray>),
    Memory(MemoryArray),
    Chunked(Arc<ChunkedArray>),
    Part(Box<Part>),
    Step(AppliedStep),
}

impl Stream {
    pub(super) fn flat(metadata: Metadata, array: FlatArray) -> Self {
        Self { metadata, origin: Origin::Flat(Arc::new(array)) }
    }

    pub(crate) fn in_memory(source: Arc<dyn Source>) -> Self {
        Self { metadata: source.metadata().clone(), origin: Origin::Memory(MemoryArray(source)) }
    }

    pub(super) fn of_chunked_array(metadata: Metadata, array: ChunkedArray) -> Self {
        Self { metadata, origin: Origin::Chunked(Arc::new(array)) }
    }

    /// Returns the array in a file that this stream reads, if it has no step and no selection.
    pub(crate) fn flat_array(&self) -> Option<&FlatArray> {
        match &self.origin {
            Origin::Flat(array) => Some(array),
            Origin::Chunked(array) => array.chunks.flat_array(),
            _ => None,
        }
    }

    /// Returns the box that starts at `corner`, and has the shape of `metadata`.
    pub(crate) fn part(self, metadata: Metadata, corner: Shape) -> Self {
        self.placed(metadata, Placement::at(corner))
    }

    /// Returns the part that has this `placement`, and the shape of `metadata`.
    pub(crate) fn placed(self, metadata: Metadata, placement: Placement) -> Self {
        Self { metadata, origin: Origin::Part(Box::new(Part { whole: self, placement })) }
    }

    /// Marks the voxels as labels, if they are integers.
    pub(crate) fn into_labels(mut self) -> Self {
        self.metadata.is_labels |=
            self.metadata.dtype != Dtype::Bool && !self.metadata.dtype.is_float();
        self
    }

    /// Returns the result of `step` on this stream.
    pub(crate) fn then(self, step: impl LocalStep + 'static) -> Result<Self> {
        Self::of_step(Arc::new(step), vec![self])
    }

    /// Creates the result of `step` on `inputs`, which have the same shape.
    pub(crate) fn of_step(step: Arc<dyn LocalStep>, inputs: Vec<Self>) -> Result<Self> {
        let (applied, metadata) = AppliedStep::new(step, inputs)?;
        Ok(Self { metadata, origin: Origin::Step(applied) })
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        match &self.origin {
            Origin::Flat(array) => array.estimate(footprint),
            Origin::Memory(array) => array.estimate(footprint),
            Origin::Chunked(array) => array.estimate(footprint),
            Origin::Part(part) => part.estimate(footprint),
            Origin::Step(applied) => applied.estimate(footprint),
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
            Origin::Memory(array) => array.reader(),
            Origin::Chunked(array) => array.reader(job),
            Origin::Part(part) => part.reader(job, footprint),
            Origin::Step(applied) => applied.reader(job, footprint),
        }
    }

    pub(super) fn has_depth_halo(&self) -> bool {
        self.has_step(|stencil| stencil.halo[0] > 0)
    }

    /// Returns the streams that this one reads.
    fn inputs(&self) -> &[Self] {
        match &self.origin {
            Origin::Flat(_) | Origin::Memory(_) | Origin::Chunked(_) => &[],
            Origin::Part(part) => std::slice::from_ref(&part.whole),
            Origin::Step(applied) => &applied.inputs,
        }
    }

    fn has_step(&self, test: fn(&Stencil) -> bool) -> bool {
        let is_one = matches!(&self.origin, Origin::Step(own) if test(&own.stencil));
        is_one || self.inputs().iter().any(|input| input.has_step(test))
    }

    pub(super) fn has_deep_tiles(&self) -> bool {
        self.has_step(Stencil::is_array_function)
    }

    /// Returns whether one of the stream's steps computes a halo, only to drop it.
    pub(super) fn computes_halos(&self) -> bool {
        self.has_step(|stencil| stencil.is_array_function() && stencil.halo != [0; 3])
    }

    /// Counts the steps that a voxel of this stream passes through. One that is reached in two ways
    /// counts twice.
    pub(super) fn step_count(&self) -> usize {
        let own_count = usize::from(matches!(self.origin, Origin::Step(_)));
        own_count + self.inputs().iter().map(Self::step_count).sum::<usize>()
    }

    /// Returns the shape that the first input's chunks have in this stream. Tasks that are
    /// multiples of it waste the least.
    pub(super) fn input_chunk(&self) -> Shape {
        match &self.origin {
            Origin::Flat(_) | Origin::Memory(_) => [1; 5],
            Origin::Chunked(array) => array.chunk,
            Origin::Part(part) => part.input_chunk(),
            Origin::Step(AppliedStep { inputs, stencil, .. }) => {
                let mut input_chunk = inputs[0].input_chunk();
                for (len, factor) in input_chunk[Z..].iter_mut().zip(stencil.factor) {
                    *len = len.div_ceil(factor);
                }
                input_chunk
            }
        }
    }

    /// Lists the chunked leaves that this stream reads from.
    pub(super) fn chunked_leaves(&self) -> Vec<&ChunkedArray> {
        match &self.origin {
            Origin::Chunked(array) => vec![array],
            _ => self.inputs().iter().flat_map(Self::chunked_leaves).collect(),
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.chunked_leaves().iter().any(|leaf| leaf.latency() == Latency::Remote)
    }

    /// Lists the names of the steps that lead to this stream, in order and without repeats.
    pub(super) fn step_names(&self) -> Vec<&str> {
        match &self.origin {
            Origin::Flat(_) | Origin::Memory(_) | Origin::Chunked(_) => Vec::new(),
            Origin::Part(part) => part.whole.step_names(),
            Origin::Step(AppliedStep { step, inputs, .. }) => {
                let mut names = inputs[0].step_names();
                names.push(step.name());
                names.dedup();
                names
            }
        }
    }

    /// Builds the same steps on other leaves: what `replace` gives for the selected part of each
    /// chunked leaf.
    pub(super) fn replace_chunked(
        &self,
        replace: &mut dyn FnMut(&Self) -> Result<Self>,
    ) -> Result<Self> {
        let origin = match &self.origin {
            Origin::Flat(_) | Origin::Memory(_) => self.origin.clone(),
            Origin::Chunked(_) => return replace(self),
            Origin::Part(part) if matches!(part.whole.origin, Origin::Chunked(_)) => {
                return replace(self);
            }
            Origin::Part(part) => Origin::Part(Box::new(Part {
                whole: part.whole.replace_chunked(replace)?,
                ..**part
            })),
            Origin::Step(AppliedStep { step, stencil, inputs }) => {
                let inputs = inputs.iter().map(|input| input.replace_chunked(replace));
                let inputs = inputs.collect::<Result<_>>()?;
                Origin::Step(AppliedStep { step: step.clone(), stencil: *stencil, inputs })
            }
        };
        Ok(Self { metadata: self.metadata.clone(), origin })
    }
}
