//! Which ranks host the concentrators of a set.

use alloc::vec::Vec;

use crate::Rank;
use crate::group::Topology;

/// A rule that picks the ranks of the concentrators. As in HDF5, counting starts at rank 0, with
/// the ranks sorted by node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The lowest ranks of each node host concentrators, this many a node.
    PerNode(u32),
    /// Every n-th rank hosts a concentrator.
    EveryNth(u32),
    /// This many ranks in all host concentrators, evenly apart.
    Total(u32),
    /// Exactly these ranks host concentrators.
    Ranks(Vec<Rank>),
    /// Every rank serves its own requests, so none waits for another. All of them must see the
    /// subfiles, on a file system that shows each the others' writes.
    Direct,
}

impl Placement {
    /// Returns the ranks, in the order in which they take subfiles. `None` if the rule picks no
    /// rank, or one that does not exist. [`Direct`](Self::Direct) counts as one on each node.
    pub fn ranks(&self, topology: &Topology) -> Option<Vec<Rank>> {
        let mut sorted: Vec<_> = (0..topology.rank_count()).map(Rank).collect();
        sorted.sort_by_key(|&rank| topology.node_of(rank));
        let ranks: Vec<_> = match *self {
            Self::PerNode(count) => {
                // Each node gets its first before any gets its second, in case subfiles run out.
                let nodes = sorted.chunk_by(|&a, &b| topology.node_of(a) == topology.node_of(b));
                let mut picks: Vec<_> = nodes.flat_map(|ranks| (0..count).zip(ranks)).collect();
                picks.sort_by_key(|&(turn, _)| turn);
                picks.into_iter().map(|(_, &rank)| rank).collect()
            }
            Self::Direct => return Self::PerNode(1).ranks(topology),
            Self::EveryNth(0) => Vec::new(),
            Self::EveryNth(step) => sorted.into_iter().step_by(step as usize).collect(),
            Self::Total(count) => {
                let step = (topology.rank_count() - 1) / count.saturating_sub(1).max(1);
                sorted.into_iter().step_by(step.max(1) as usize).take(count as usize).collect()
            }
            Self::Ranks(ref ranks) => ranks.clone(),
        };
        let exist = ranks.iter().all(|rank| rank.0 < topology.rank_count());
        (exist && !ranks.is_empty()).then_some(ranks)
    }
}
