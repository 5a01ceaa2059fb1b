//! One block's part of the union-find forest over all components that touch a face.
//!
//! A node's name is its block and its index there, so names sort as first voxels do. Every parent
//! is an earlier name than its child, and so a root is its component's first piece. Among a block's
//! nodes, each tree has a *head*: the root, or else the one node whose parent is in another block.

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use serde::{Deserialize, Serialize};

const LARGEST_COUNT: usize = 10;

/// A node of any block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Name(pub(super) u64);

impl Name {
    pub(super) fn new(block: u32, node: u32) -> Self {
        Self(u64::from(block) << 32 | u64::from(node))
    }

    pub(super) fn block(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(super) fn node(self) -> usize {
        self.0 as u32 as usize
    }
}

/// What some whole components add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub(super) count: u64,
    pub(super) voxel_count: u64,
    pub(super) largest: Vec<u64>,
}

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, size: u64) {
        self.count += 1;
        self.voxel_count += size;
        self.rank(size);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.voxel_count += other.voxel_count;
        other.largest.into_iter().for_each(|size| self.rank(size));
    }

    #[inline]
    fn rank(&mut self, size: u64) {
        if self.largest.get(LARGEST_COUNT - 1).is_none_or(|&least| size > least) {
            self.largest.insert(self.largest.partition_point(|&other| other >= size), size);
            self.largest.truncate(LARGEST_COUNT);
        }
    }
}

#[derive(Default)]
pub(super) struct Forest {
    pub(super) block: u32,
    parents: Vec<Name>,
    /// At a head, the size of all that is known to hang below it; after numbering, its label.
    values: Vec<u64>,
    /// For each node, the number of the block's inner components that come before it.
    inner_counts: Vec<u32>,
}

impl Spill for Forest {
    fn memory_bytes(&self) -> u64 {
        self.parents.memory_bytes() + self.values.memory_bytes() + self.inner_counts.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(&self.block)?;
        out.put_slice(&self.parents)?;
        out.put_slice(&self.values)?;
        out.put_slice(&self.inner_counts)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        let (block, parents) = (input.take_value()?, input.take_vec()?);
        Ok(Self { block, parents, values: input.take_vec()?, inner_counts: input.take_vec()? })
    }
}

impl Forest {
    /// The memory of one node.
    pub(super) const NODE_BYTES: u64 = 20;

    /// Makes a root of each of `nodes`, given as a size and a count of inner components.
    pub(super) fn plant(block: u32, nodes: &[[u32; 2]]) -> Self {
        Self {
            block,
            parents: (0..nodes.len() as u32).map(|node| Name::new(block, node)).collect(),
            values: nodes.iter().map(|&[size, _]| size.into()).collect(),
            inner_counts: nodes.iter().map(|&[_, inner_count]| inner_count).collect(),
        }
    }

    fn name(&self, node: usize) -> Name {
        Name::new(self.block, node as u32)
    }

    fn is_root(&self, node: usize) -> bool {
        self.parents[node] == self.name(node)
    }

    /// The head above `node`. The path to it is halved on the way.
    fn head(&mut self, mut node: usize) -> usize {
        loop {
            let parent = self.parents[node];
            if parent.block() != self.block || parent.node() == node {
                return node;
            }
            let grandparent = self.parents[parent.node()];
            if grandparent.block() == self.block {
                self.parents[node] = grandparent;
            }
            node = self.parents[node].node();
        }
    }

    /// Joins one of our nodes and `other`, which is ours or earlier. Returns two nodes of earlier
    /// blocks, the later one first, if this shows them to be one component.
    pub(super) fn join(&mut self, node: usize, mut other: Name) -> Option<[Name; 2]> {
        let mut head = self.head(node);
        if other.block() == self.block {
            let other_head = self.head(other.node());
            let later = head.max(other_head);
            if head == other_head {
                return None;
            }
            head = head.min(other_head);
            other = std::mem::replace(&mut self.parents[later], Name::new(self.block, head as u32));
            self.values[head] += self.values[later];
            if other.block() == self.block {
                return None;
            }
        }
        let (parent, was_root) = (self.parents[head], self.is_root(head));
        self.parents[head] = parent.min(other);
        (!was_root && parent != other).then(|| [parent.max(other), parent.min(other)])
    }

    /// Each head that is not a root: its parent, its index and its size.
    pub(super) fn branches(&self) -> impl Iterator<Item = (Name, usize, u64)> {
        let nodes = self.parents.iter().zip(&self.values).enumerate();
        nodes
            .filter(|(_, (parent, _))| parent.block() != self.block)
            .map(|(node, (&parent, &size))| (parent, node, size))
    }

    /// Answers a branch of `size` that hangs below `node`: with the root, which then counts the
    /// branch, and true; or else with a name that is nearer to the root.
    pub(super) fn lift(&mut self, node: usize, size: u64) -> (Name, bool) {
        let head = self.head(node);
        if self.is_root(head) {
            self.values[head] += size;
        }
        (self.parents[head], self.is_root(head))
    }

    /// Hangs the branch at `head` below `parent`, and returns its size.
    pub(super) fn regraft(&mut self, head: usize, parent: Name) -> u64 {
        self.parents[head] = parent;
        self.values[head]
    }

    /// The components whose roots are here, once every branch has been counted.
    pub(super) fn totals(&self, min_size: u64) -> Totals {
        let mut totals = Totals::default();
        let roots = (0..self.parents.len()).filter(|&node| self.is_root(node));
        roots
            .map(|node| self.values[node])
            .filter(|&size| size >= min_size)
            .for_each(|size| totals.add(size));
        totals
    }

    /// Replaces each root's size by its label. `base` labels belong to earlier blocks.
    pub(super) fn number(&mut self, mut base: u64, min_size: u64) {
        for node in 0..self.parents.len() {
            if self.is_root(node) {
                let is_kept = self.values[node] >= min_size;
                base += u64::from(is_kept);
                self.values[node] =
                    if is_kept { base + u64::from(self.inner_counts[node]) } else { 0 };
            }
        }
    }

    /// The label at a head, once it has one.
    pub(super) fn label_mut(&mut self, head: usize) -> &mut u64 {
        &mut self.values[head]
    }

    /// The label of every node, once every head has its own.
    pub(super) fn into_labels(mut self) -> Vec<u64> {
        for (node, parent) in self.parents.iter().enumerate() {
            if parent.block() == self.block {
                self.values[node] = self.values[parent.node()];
            }
        }
        self.values
    }
}
