//! Which ranks share a node.

use alloc::vec::Vec;
use core::hash::Hash;

use hashbrown::HashMap;

use super::DaemonIndex;
use crate::Rank;

/// The nodes of a world, numbered in order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    node_of_rank: Vec<DaemonIndex>,
    daemons: Vec<Rank>,
}

impl Topology {
    /// Groups ranks by a name for each, such as its host's, given in rank order.
    pub fn from_names<N: Eq + Hash>(names: impl IntoIterator<Item = N>) -> Self {
        let mut nodes = HashMap::new();
        let mut daemons = Vec::new();
        let node = |(rank, name)| {
            *nodes.entry(name).or_insert_with(|| {
                daemons.push(Rank(rank));
                DaemonIndex(daemons.len() as u32 - 1)
            })
        };
        let node_of_rank = (0..).zip(names).map(node).collect();
        Self { node_of_rank, daemons }
    }

    /// Returns the number of ranks.
    pub fn rank_count(&self) -> u32 {
        self.node_of_rank.len() as u32
    }

    /// Returns the number of nodes.
    pub fn node_count(&self) -> u32 {
        self.daemons.len() as u32
    }

    /// Returns the node of `rank`.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn node_of(&self, rank: Rank) -> DaemonIndex {
        self.node_of_rank[rank.index()]
    }

    /// Returns the ranks on `node`, in ascending order.
    pub fn ranks_of(&self, node: DaemonIndex) -> impl Iterator<Item = Rank> {
        (0..self.rank_count()).map(Rank).filter(move |&rank| self.node_of(rank) == node)
    }

    /// Returns the rank that hosts the daemon of `node`: its lowest.
    ///
    /// # Panics
    /// If there is no such node.
    pub fn daemon_rank(&self, node: DaemonIndex) -> Rank {
        self.daemons[node.0 as usize]
    }
}
