//! A volume as a graph: inputs, and steps on the results of other nodes.
//!
//! Clones of a [`Volume`](crate::Volume) share their nodes, so a walk can tell that it meets one
//! for the second time.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use gabion::Result;

use super::{ALL_VOXELS, Step};
use crate::error::argument;
use crate::{Input, Source};

/// The most steps between an input and a result. Dropping a node recurses along them.
const MAX_DEPTH: usize = 1000;

pub(super) enum Node {
    Input(Box<Input>),
    Source(Arc<dyn Source>),
    Step { input: Arc<Node>, step: Step, depth: usize },
}

/// Identifies a node by its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeId(usize);

impl Node {
    pub(super) fn of_step(input: Arc<Self>, step: Step) -> Self {
        let others = step.0.side_inputs().into_iter().map(|other| other.node.depth());
        let depth = 1 + others.fold(input.depth(), usize::max);
        Self::Step { input, step, depth }
    }

    pub(super) fn id(&self) -> NodeId {
        NodeId(std::ptr::from_ref(self).addr())
    }

    /// Returns the steps on the longest way from an input.
    fn depth(&self) -> usize {
        if let Self::Step { depth, .. } = self { *depth } else { 0 }
    }

    /// Returns the input at the start of this node's chain.
    pub(super) fn origin(&self) -> &Self {
        let mut node = self;
        while let Self::Step { input, .. } = node {
            node = input;
        }
        node
    }

    /// Returns the nodes that this node's step reads.
    fn inputs(&self) -> Vec<&Self> {
        let Self::Step { input, step, .. } = self else { return Vec::new() };
        let others = step.0.side_inputs().into_iter().map(|other| &*other.node);
        [&**input].into_iter().chain(others).collect()
    }

    /// Lists this node and all nodes that it depends on, each once and before its own inputs.
    pub(super) fn with_ancestors(&self) -> Vec<&Self> {
        let mut nodes = vec![self];
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            for input in node.inputs() {
                if seen.insert(input.id()) {
                    nodes.push(input);
                }
            }
            next += 1;
        }
        nodes.sort_by_key(|node| Reverse(node.depth()));
        nodes
    }

    /// Estimates, for each node that this one depends on, how many voxels each of its readers
    /// needs.
    pub(super) fn needs(&self) -> Result<HashMap<NodeId, Vec<u64>>> {
        if self.depth() > MAX_DEPTH {
            return Err(argument(format!("a chain has at most {MAX_DEPTH} steps")));
        }
        let mut needs = HashMap::from([(self.id(), vec![ALL_VOXELS])]);
        for node in self.with_ancestors() {
            let Self::Step { step, .. } = node else { continue };
            let own_need = needs[&node.id()].iter().copied().fold(0, u64::saturating_add);
            for input in node.inputs() {
                needs.entry(input.id()).or_default().push(step.0.input_need(own_need));
            }
        }
        Ok(needs)
    }

    /// Describes all options of this node and of those that it depends on, and how they are joined.
    pub(super) fn full_description(&self) -> String {
        let nodes = self.with_ancestors();
        let places: HashMap<_, _> = nodes.iter().map(|node| node.id()).zip(0..).collect();
        let line = |node: &&Self| {
            let inputs: Vec<u32> = node.inputs().iter().map(|input| places[&input.id()]).collect();
            match node {
                Self::Step { step, .. } => format!("{step:?} of {inputs:?}\n"),
                origin => format!("{origin:?}\n"),
            }
        };
        nodes.iter().map(line).collect()
    }
}

/// Prints only the names of the steps. Their options may hold volumes, which may repeat.
impl fmt::Debug for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(input) => input.fmt(formatter),
            Self::Source(source) => source.metadata().fmt(formatter),
            Self::Step { input, step, .. } => write!(formatter, "{input:?} ! {}", step.0.name()),
        }
    }
}
