//! The order in which a walk goes through the nodes of a volume.
//!
//! Each node is visited once, after its inputs, and its stream is kept until its last reader has
//! taken it. Both walks go in the same order, so they meet the same inputs and the same passes.

use gabion::Result;

use super::node::Node;
use super::selection::Selected;
use super::{Step, Volume, Walk};
use crate::engine::Stream;
use crate::error::in_step;
use crate::preview::{self, Picture};

#[derive(Clone)]
pub(super) struct Streams {
    pub(super) result: Stream,
    /// The image that a preview draws labels over: the selected part of the chain's input.
    backdrop: Stream,
}

pub(super) struct Visited {
    streams: Streams,
    selected: Option<Selected>,
    /// How many readers have not yet taken the streams.
    reader_count: usize,
}

impl Walk<'_> {
    /// Returns the result of all steps of `volume`.
    pub(crate) fn stream(&mut self, volume: &Volume) -> Result<Stream> {
        self.visit_ancestors(&volume.node)?;
        self.take_volume(volume)
    }

    /// Returns the picture of the result of `volume`.
    pub(super) fn picture(&mut self, volume: &Volume) -> Result<Picture> {
        self.visit_ancestors(&volume.node)?;
        let Streams { result, backdrop } = self.take(&volume.node)?;
        preview::paint(self, &result, &backdrop)
    }

    /// Visits the first input of `last`, and all steps that it draws on. Any other input is opened
    /// by the step that reads it.
    pub(super) fn visit_ancestors(&mut self, last: &Node) -> Result<()> {
        self.needs = last.needs()?;
        self.visit(last.origin())?;
        for node in last.with_ancestors().into_iter().skip(1).rev() {
            if matches!(node, Node::Step { .. }) {
                self.visit(node)?;
            }
        }
        Ok(())
    }

    /// Makes the streams of a `node`, and keeps them for all that read it.
    fn visit(&mut self, node: &Node) -> Result<()> {
        let mut streams = if let Node::Step { input, step, .. } = node {
            let input = self.take(input)?;
            self.apply(step, input).map_err(|error| in_step(step.0.name(), error))?
        } else {
            let result = self.start(node)?;
            Streams { backdrop: result.clone(), result }
        };
        let needs = &self.needs[&node.id()];
        let voxel_count = streams.result.metadata.voxel_count();
        let share = |&need: &u64| need.min(voxel_count) as f64 / voxel_count.max(1) as f64;
        streams.result = self.planner.share(streams.result, needs.iter().map(share).sum())?;
        let visited =
            Visited { streams, selected: self.selected.clone(), reader_count: needs.len() };
        self.visited.insert(node.id(), visited);
        Ok(())
    }

    /// Returns the streams of `node`, for one of its readers. With the last, the walk lets go of
    /// them.
    pub(super) fn take(&mut self, node: &Node) -> Result<Streams> {
        if !self.visited.contains_key(&node.id()) {
            self.visit(node)?;
        }
        let visited = self.visited.get_mut(&node.id()).expect("it has been visited");
        let streams = visited.streams.clone();
        self.selected.clone_from(&visited.selected);
        visited.reader_count -= 1;
        if visited.reader_count == 0 {
            self.visited.remove(&node.id());
        }
        Ok(streams)
    }

    pub(super) fn take_volume(&mut self, volume: &Volume) -> Result<Stream> {
        let Streams { result, backdrop } = self.take(&volume.node)?;
        if let Some(path) = &volume.preview {
            preview::draw(self, path, &result, &backdrop)?;
        }
        Ok(result)
    }

    fn apply(&mut self, Step(step): &Step, input: Streams) -> Result<Streams> {
        let Streams { result: input, mut backdrop } = input;
        let is_aligned = backdrop.metadata.shape == input.metadata.shape;
        let result = step.apply(self, input)?;
        if let Some(select) = step.as_select() {
            backdrop = if is_aligned { select.apply_to(backdrop)? } else { result.clone() };
        }
        Ok(Streams { result, backdrop })
    }
}
