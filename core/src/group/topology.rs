//! Which ranks share a node, and so where each rank sits in the tree.
//!
//! The lowest rank of a node acts as its daemon. The node's other ranks hang below it and never
//! relay, so a collective crosses the network once for each node.

use alloc::vec::Vec;
use core::hash::Hash;

use hashbrown::HashMap;

use super::{DaemonIndex, RadixTree};
use crate::Rank;

/// One rank's neighbours in the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// The rank above; the head has none.
    pub parent: Option<Rank>,
    /// The ranks below, in ascending order.
    pub children: Vec<Rank>,
}

/// The nodes of a world, numbered in order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    node_of_rank: Vec<DaemonIndex>,
    daemons: Vec<Rank>,
}

impl Topology {
    /// Groups ranks by a name for each, such as its host's, given in rank order.
    pub fn from_names<N: Eq + Hash>(names: impl IntoIterator<Item = N>) -> Self {
        let (mut nodes, mut daemons) = (HashMap::new(), Vec::new());
        let node = |(rank, name)| {
            *nodes.entry(name).or_insert_with(|| {
                daemons.push(Rank(rank));
                DaemonIndex(daemons.len() as u32 - 1)
            })
        };
        let node_of_rank = (0..).zip(names).map(node).collect();
        Self { node_of_rank, daemons }
    }

    /// The number of ranks.
    pub fn rank_count(&self) -> u32 {
        self.node_of_rank.len() as u32
    }

    /// The number of nodes.
    pub fn node_count(&self) -> u32 {
        self.daemons.len() as u32
    }

    /// The node of `rank`.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn node_of(&self, rank: Rank) -> DaemonIndex {
        self.node_of_rank[rank.index()]
    }

    /// The ranks on `node`, in ascending order.
    pub fn ranks_of(&self, node: DaemonIndex) -> impl Iterator<Item = Rank> {
        (0..self.rank_count()).map(Rank).filter(move |&rank| self.node_of(rank) == node)
    }

    /// Where `rank` sits in a tree of this `radix`.
    ///
    /// # Panics
    /// If there is no such rank, or `radix` is zero.
    pub fn seat(&self, rank: Rank, radix: u32) -> Seat {
        let (node, tree) = (self.node_of(rank), RadixTree::new(self.node_count(), radix));
        let daemon_of = |node: DaemonIndex| self.daemons[node.0 as usize];
        if rank != daemon_of(node) {
            return Seat { parent: Some(daemon_of(node)), children: Vec::new() };
        }
        let members = self.ranks_of(node).skip(1);
        let mut children: Vec<Rank> = members.chain(tree.children(node).map(daemon_of)).collect();
        children.sort_unstable();
        Seat { parent: tree.parent(node).map(daemon_of), children }
    }
}
