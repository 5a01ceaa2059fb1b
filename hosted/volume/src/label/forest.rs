//! One block's part of the union-find forest over all components that touch a face.
//!
//! A node's name is its block and its index there. Every parent is an earlier name than its child.
//! Among a block's nodes, each tree has a *head*: the root, or else the one node whose parent is in
//! another block. The node that holds a component's first voxel is its *leader*. That is the root
//! only where the blocks are whole planes.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};

use super::Totals;
use super::slab::{Node, Segment};

/// A node of any block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Name(pub(super) u64);

impl Name {
    const NONE: Self = Self(u64::MAX);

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

/// What is known to hang below a head.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub(super) size: u64,
    /// The position in the frame of the branch's first voxel.
    pub(super) first: u64,
}

#[derive(Default)]
pub(super) struct Forest {
    pub(super) block: u32,
    parents: Vec<Name>,
    /// At a head, the size of its branch. Once the leaders are known, its label.
    values: Vec<u64>,
    /// At a head, the first voxel of its branch. It is empty once the leaders are known.
    firsts: Vec<u64>,
    /// For each leader, the root of its component. It is empty until the leaders are known.
    led_roots: Vec<Name>,
    /// For each node, the `offset` and the `inner_count` that its slab has found.
    starts: Vec<[u32; 2]>,
    segments: Vec<Segment>,
    /// For each segment, the number of components that start before it.
    segment_bases: Vec<u64>,
}

impl Spill for Forest {
    fn memory_bytes(&self) -> u64 {
        let of_nodes = [&self.values, &self.firsts].map(Spill::memory_bytes).into_iter();
        let of_names = [&self.parents, &self.led_roots].map(Spill::memory_bytes);
        let others = [
            self.starts.memory_bytes(),
            self.segments.memory_bytes(),
            self.segment_bases.memory_bytes(),
        ];
        of_nodes.chain(of_names).chain(others).sum()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(&self.block)?;
        out.put_slice(&self.parents)?;
        out.put_slice(&self.values)?;
        out.put_slice(&self.firsts)?;
        out.put_slice(&self.led_roots)?;
        out.put_slice(&self.starts)?;
        out.put_slice(&self.segments)?;
        out.put_slice(&self.segment_bases)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self {
            block: input.take_value()?,
            parents: input.take_vec()?,
            values: input.take_vec()?,
            firsts: input.take_vec()?,
            led_roots: input.take_vec()?,
            starts: input.take_vec()?,
            segments: input.take_vec()?,
            segment_bases: input.take_vec()?,
        })
    }
}

impl Forest {
    /// The most memory that one node takes.
    pub(super) const NODE_BYTES: u64 = 40;
    /// What a node grows by when the leaders become known.
    pub(super) const LEADER_BYTES: u64 = size_of::<Name>() as u64;

    /// Makes a root of each of `nodes`. `position` turns an offset in the block into one in the
    /// frame.
    pub(super) fn new(
        block: u32,
        nodes: &[Node],
        segments: &[Segment],
        position: impl Fn(u32) -> u64,
    ) -> Self {
        Self {
            block,
            parents: (0..nodes.len() as u32).map(|node| Name::new(block, node)).collect(),
            values: nodes.iter().map(|node| node.size.into()).collect(),
            firsts: nodes.iter().map(|node| position(node.offset)).collect(),
            starts: nodes.iter().map(|node| [node.offset, node.inner_count]).collect(),
            segments: segments.into(),
            ..Self::default()
        }
    }

    pub(super) fn branch(&self, head: usize) -> Branch {
        Branch { size: self.values[head], first: self.firsts[head] }
    }

    fn attach(&mut self, head: usize, branch: Branch) {
        self.values[head] += branch.size;
        self.firsts[head] = self.firsts[head].min(branch.first);
    }

    pub(super) fn name(&self, node: usize) -> Name {
        Name::new(self.block, node as u32)
    }

    fn is_root(&self, node: usize) -> bool {
        self.parents[node] == self.name(node)
    }

    /// Returns the head above `node`. The path to it is halved on the way.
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
            self.attach(head, self.branch(later));
            if other.block() == self.block {
                return None;
            }
        }
        let parent = self.parents[head];
        let was_root = self.is_root(head);
        self.parents[head] = parent.min(other);
        if was_root || parent == other {
            return None;
        }
        Some([parent.max(other), parent.min(other)])
    }

    /// Returns the parent of the head above `node`, unless that head is a root.
    pub(super) fn earlier_ancestor(&mut self, node: usize) -> Option<Name> {
        let head = self.head(node);
        (!self.is_root(head)).then_some(self.parents[head])
    }

    /// Makes `ancestor` the parent of `node`, if that is still a head and has no earlier parent.
    /// Returns whether it did. The old parent stays joined to `ancestor` through earlier blocks.
    pub(super) fn jump(&mut self, node: usize, ancestor: Name) -> bool {
        let parent = self.parents[node];
        let is_shorter = parent.block() != self.block && ancestor < parent;
        if is_shorter {
            self.parents[node] = ancestor;
        }
        is_shorter
    }

    /// Lists each head that is not a root, with its parent.
    pub(super) fn grafts(&self) -> impl Iterator<Item = (usize, Name)> {
        self.parents.iter().copied().enumerate().filter(|(_, parent)| parent.block() != self.block)
    }

    /// Answers a `branch` that hangs below `node`: with the root, which then counts the branch, and
    /// true; or else with a name that is nearer to the root.
    pub(super) fn find_root_step(&mut self, node: usize, branch: Branch) -> (Name, bool) {
        let head = self.head(node);
        if self.is_root(head) {
            self.attach(head, branch);
        }
        (self.parents[head], self.is_root(head))
    }

    /// Hangs the branch at `head` below `parent`.
    pub(super) fn regraft(&mut self, head: usize, parent: Name) {
        self.parents[head] = parent;
    }

    /// Ends the merging, once every branch has been counted at its root. `keep` gets the root and
    /// the first voxel of each component of one of these `sizes`. Returns the totals of those.
    pub(super) fn settle(
        &mut self,
        sizes: &RangeInclusive<u64>,
        mut keep: impl FnMut(&mut Self, Name, u64),
    ) -> Totals {
        let mut totals = Totals::default();
        let firsts = std::mem::take(&mut self.firsts);
        self.led_roots = vec![Name::NONE; firsts.len()];
        for (node, first) in firsts.into_iter().enumerate() {
            let size = std::mem::take(&mut self.values[node]);
            if self.is_root(node) && sizes.contains(&size) {
                totals.add(size);
                keep(self, self.name(node), first);
            }
        }
        totals
    }

    /// Makes the node whose first voxel lies at `offset` the leader of the component with this
    /// `root`.
    pub(super) fn set_leader(&mut self, offset: u32, root: Name) {
        let node = self.starts.partition_point(|&[own, _]| own < offset);
        self.led_roots[node] = root;
    }

    /// Lists each segment, with the leaders that start in it.
    fn leaders_by_segment(&self) -> impl Iterator<Item = (Segment, impl Iterator<Item = usize>)> {
        let mut first_node = 0;
        self.segments.iter().enumerate().map(move |(index, &segment)| {
            let end_offset = self.segments.get(index + 1).map_or(u32::MAX, |next| next.offset);
            let node_count =
                self.starts[first_node..].partition_point(|&[offset, _]| offset < end_offset);
            let nodes = first_node..first_node + node_count;
            first_node = nodes.end;
            (segment, nodes.filter(|&node| self.led_roots[node] != Name::NONE))
        })
    }

    /// Returns the offset of each segment, and the number of components that start in it.
    pub(super) fn segment_counts(&self) -> impl Iterator<Item = (u32, u64)> {
        self.leaders_by_segment().map(|(segment, leaders)| {
            (segment.offset, u64::from(segment.inner_count) + leaders.count() as u64)
        })
    }

    /// Returns, for each segment, the number of components that start before it.
    pub(super) fn segment_bases_mut(&mut self) -> &mut [u64] {
        self.segment_bases.resize(self.segments.len(), 0);
        &mut self.segment_bases
    }

    /// Labels the components whose leaders are here, once the segments have their bases. `tell`
    /// gets each root of another block, with its label.
    pub(super) fn number(&mut self, mut tell: impl FnMut(Name, u64)) {
        let mut labels = std::mem::take(&mut self.values);
        for ((_, leaders), &base) in self.leaders_by_segment().zip(&self.segment_bases) {
            for (last_label, leader) in (base..).zip(leaders) {
                let (root, [_, inner_count]) = (self.led_roots[leader], self.starts[leader]);
                let label = last_label + u64::from(inner_count) + 1;
                if root.block() == self.block {
                    labels[root.node()] = label;
                } else {
                    tell(root, label);
                }
            }
        }
        self.values = labels;
        (self.led_roots, self.starts, self.segments) = Default::default();
    }

    /// Returns the label at a head, once it has one.
    pub(super) fn label(&self, head: usize) -> u64 {
        self.values[head]
    }

    pub(super) fn set_label(&mut self, head: usize, label: u64) {
        self.values[head] = label;
    }

    /// Returns the label of every node, once every head has its own, and the bases of the segments.
    pub(super) fn into_labels(mut self) -> [Vec<u64>; 2] {
        for (node, parent) in self.parents.iter().enumerate() {
            if parent.block() == self.block {
                self.values[node] = self.values[parent.node()];
            }
        }
        [self.values, self.segment_bases]
    }
}
