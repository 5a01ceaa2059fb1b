//! An interval index over a fixed set of slots: AVL trees ordered by start.
//!
//! Each node knows its subtree's furthest end, and its earliest and latest arrival. A search for
//! "a late interval that overlaps mine and arrived before me" can therefore skip a subtree by place
//! or by time. Equal intervals form a ring in arrival order, of which only the first is in the
//! tree, so thousands of requests on one range cost no more than one. The depth of recursion is the
//! tree's height, at most 1.44 log2 of the slot count.

use core::ops::Range;

/// The slot number that stands for no slot.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(super) struct Node {
    span: Range<u128>,
    arrival: u64,
    children: [u32; 2],
    /// The previous and the next node in the ring of equal intervals.
    equals: [u32; 2],
    height: u8,
    furthest_end: u128,
    earliest: u64,
    latest: u64,
}

impl Node {
    #[inline]
    pub(super) fn new(span: Range<u128>, arrival: u64) -> Self {
        let (furthest_end, earliest, latest) = (span.end, arrival, arrival);
        Self {
            span,
            arrival,
            children: [NONE; 2],
            equals: [NONE; 2],
            height: 1,
            furthest_end,
            earliest,
            latest,
        }
    }

    #[inline]
    fn key(&self) -> (u128, u128) {
        (self.span.start, self.span.end)
    }
}

/// The nodes of any number of trees. A tree is the slot of its root; edits return the new root.
pub(super) struct Forest<'a>(pub(super) &'a mut [Node]);

impl Forest<'_> {
    pub(super) fn insert(&mut self, root: u32, slot: u32) -> u32 {
        if root == NONE {
            self.0[slot as usize].equals = [slot; 2];
            return slot;
        }
        match self.side_of(root, slot) {
            Some(side) => {
                self.0[root as usize].children[side] = self.insert(self.child(root, side), slot)
            }
            None => {
                self.join(self.0[root as usize].equals[0], slot);
                self.join(slot, root);
            }
        }
        self.balance(root)
    }

    pub(super) fn remove(&mut self, root: u32, slot: u32) -> u32 {
        let [previous, next] = self.0[slot as usize].equals;
        if next == slot {
            return self.detach(root, slot);
        }
        self.join(previous, next);
        self.hand_over(root, slot, next)
    }

    /// Updates the path to the ring that `slot` has left. If `slot` stood for the ring in the tree,
    /// `next` takes its place.
    fn hand_over(&mut self, mut root: u32, slot: u32, next: u32) -> u32 {
        match self.side_of(root, slot) {
            Some(side) => {
                self.0[root as usize].children[side] =
                    self.hand_over(self.child(root, side), slot, next)
            }
            None if root == slot => {
                self.0[next as usize].children = self.0[root as usize].children;
                root = next;
            }
            None => {}
        }
        self.summarize(root);
        root
    }

    /// Takes `slot` out of the tree, with its whole ring.
    fn detach(&mut self, root: u32, slot: u32) -> u32 {
        if let Some(side) = self.side_of(root, slot) {
            self.0[root as usize].children[side] = self.detach(self.child(root, side), slot);
            return self.balance(root);
        }
        let [left, right] = self.0[root as usize].children;
        if left == NONE || right == NONE {
            return left.min(right);
        }
        let mut successor = right;
        while self.child(successor, 0) != NONE {
            successor = self.child(successor, 0);
        }
        self.0[successor as usize].children = [left, self.detach(right, successor)];
        self.balance(successor)
    }

    /// Searches under `root` for a slot that overlaps `slot`, and arrived before it but after
    /// `best`. Returns that slot, or else `best`. For the newest slot, the result is the latest of
    /// all that overlap it.
    pub(super) fn latest_before(&self, root: u32, slot: u32, mut best: u32) -> u32 {
        let (Some(node), own) = (self.0.get(root as usize), &self.0[slot as usize]) else {
            return best;
        };
        let beats =
            |best: u32, arrival| self.0.get(best as usize).is_none_or(|b| arrival > b.arrival);
        if node.furthest_end <= own.span.start
            || node.earliest >= own.arrival
            || !beats(best, node.latest)
        {
            return best;
        }
        if node.span.start < own.span.end {
            best = self.latest_before(node.children[1], slot, best);
            let earlier = [node.equals[0], root]
                .into_iter()
                .find(|&equal| self.0[equal as usize].arrival < own.arrival);
            if own.span.start < node.span.end
                && let Some(equal) = earlier
                && beats(best, self.0[equal as usize].arrival)
            {
                best = equal;
            }
        }
        self.latest_before(node.children[0], slot, best)
    }

    fn child(&self, slot: u32, side: usize) -> u32 {
        self.0[slot as usize].children[side]
    }

    /// Returns the side of `root` on which `slot` belongs, or `None` if their intervals are equal.
    fn side_of(&self, root: u32, slot: u32) -> Option<usize> {
        let order = self.0[slot as usize].key().cmp(&self.0[root as usize].key());
        order.is_ne().then_some(usize::from(order.is_gt()))
    }

    fn join(&mut self, previous: u32, next: u32) {
        self.0[previous as usize].equals[1] = next;
        self.0[next as usize].equals[0] = previous;
    }

    fn heights(&self, slot: u32) -> [u8; 2] {
        let height = |child: u32| self.0.get(child as usize).map_or(0, |node| node.height);
        self.0[slot as usize].children.map(height)
    }

    fn balance(&mut self, root: u32) -> u32 {
        let [left, right] = self.heights(root);
        if left.abs_diff(right) < 2 {
            self.summarize(root);
            return root;
        }
        let heavy = usize::from(right > left);
        let child = self.child(root, heavy);
        let inner = self.heights(child);
        if inner[1 - heavy] > inner[heavy] {
            self.0[root as usize].children[heavy] = self.raise(child, 1 - heavy);
        }
        self.raise(root, heavy)
    }

    /// Rotates the child on `side` into the place of `root`.
    fn raise(&mut self, root: u32, side: usize) -> u32 {
        let child = self.child(root, side);
        self.0[root as usize].children[side] = self.child(child, 1 - side);
        self.0[child as usize].children[1 - side] = root;
        self.summarize(root);
        self.summarize(child);
        child
    }

    fn summarize(&mut self, slot: u32) {
        let node = &self.0[slot as usize];
        let latest = self.0[node.equals[0] as usize].arrival;
        let mut summary = Node {
            height: 1,
            furthest_end: node.span.end,
            earliest: node.arrival,
            latest,
            ..node.clone()
        };
        for child in node.children.iter().filter_map(|&child| self.0.get(child as usize)) {
            summary.height = summary.height.max(child.height + 1);
            summary.furthest_end = summary.furthest_end.max(child.furthest_end);
            summary.earliest = summary.earliest.min(child.earliest);
            summary.latest = summary.latest.max(child.latest);
        }
        self.0[slot as usize] = summary;
    }
}

/// An unbalanced tree or a loose summary gives the right answers too, only slowly, so the queue's
/// own tests cannot see either fault.
#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    /// Checks the tree below `root`, and returns its height and all of its slots.
    fn survey(nodes: &[Node], root: u32) -> (u8, Vec<u32>) {
        let Some(node) = nodes.get(root as usize) else { return (0, Vec::new()) };
        let [(left, mut slots), (right, rest)] = node.children.map(|child| survey(nodes, child));
        let equal = |&slot: &u32| Some(nodes[slot as usize].equals[1]).filter(|&next| next != root);
        slots.extend(core::iter::successors(Some(root), equal).chain(rest));
        let all = || slots.iter().map(|&slot| &nodes[slot as usize]);
        assert!(left.abs_diff(right) < 2 && node.height == 1 + left.max(right));
        assert!(all().is_sorted_by_key(Node::key));
        assert_eq!(all().map(|one| one.span.end).max(), Some(node.furthest_end));
        assert_eq!(all().map(|one| one.arrival).min(), Some(node.earliest));
        assert_eq!(all().map(|one| one.arrival).max(), Some(node.latest));
        (node.height, slots)
    }

    #[test]
    fn the_tree_stays_balanced_and_finds_the_latest_overlap() {
        let mut state = 1u64;
        let mut draw = |bound: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % bound
        };
        let mut nodes = Vec::new();
        let mut live = Vec::new();
        let mut root = NONE;
        for slot in 0..1500 {
            let start = u128::from(draw(40));
            let span = start..start + 1 + u128::from(draw(3));
            nodes.push(Node::new(span.clone(), slot.into()));
            let overlaps = |&other: &u32| {
                let other = &nodes[other as usize].span;
                other.start < span.end && span.start < other.end
            };
            let latest = live.iter().copied().filter(overlaps).max().unwrap_or(NONE);
            assert_eq!(Forest(&mut nodes).latest_before(root, slot, NONE), latest);
            root = Forest(&mut nodes).insert(root, slot);
            live.push(slot);
            if live.len() > 60 {
                root = Forest(&mut nodes).remove(root, live.swap_remove(draw(60) as usize));
            }
            assert_eq!(survey(&nodes, root).1.len(), live.len());
        }
    }
}
