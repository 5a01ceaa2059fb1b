//! A domain that is cut in two again and again, each time along one axis.
//!
//! A node of the tree is a range of block ids. It is cut at its middle id, so each id but 0 names
//! one cut, and any number of blocks makes a tree.

use alloc::vec::Vec;
use core::ops::Range;

use super::coordinate::Arithmetic;
use super::patch::wraps;
use super::{BlockId, Bounds, Link, Neighbor, Patch};

/// The boxes of the blocks of a k-d tree. A point on a cut belongs to the upper side.
#[derive(Clone, Debug, PartialEq)]
pub struct KdTree<const D: usize> {
    domain: Bounds<f64, D>,
    periodic: [bool; D],
    /// The axis and the place of the cut below each block from 1 on.
    cuts: Vec<(usize, f64)>,
    ghost_width: f64,
}

impl<const D: usize> KdTree<D> {
    /// Creates a tree from its `cuts`. Cut `i` separates block `i + 1` from the blocks below it,
    /// and is an axis and a position along it.
    pub fn new(domain: Bounds<f64, D>, periodic: [bool; D], cuts: Vec<(usize, f64)>) -> Self {
        Self { domain, periodic, cuts, ghost_width: 0.0 }
    }

    /// Makes links reach every block within `width` along each axis, and at most once around a
    /// periodic one.
    #[must_use]
    pub fn with_ghosts(self, width: f64) -> Self {
        Self { ghost_width: width, ..self }
    }

    /// Returns the two children of the node that has the blocks `ids`.
    pub fn halves(ids: &Range<u32>) -> [Range<u32>; 2] {
        let middle = ids.start.midpoint(ids.end);
        [ids.start..middle, middle..ids.end]
    }

    /// Returns the number of blocks.
    pub fn block_count(&self) -> u32 {
        self.cuts.len() as u32 + 1
    }

    /// Returns `point` with its periodic coordinates brought into the domain, or `None` if it still
    /// lies outside.
    pub fn wrap(&self, mut point: [f64; D]) -> Option<[f64; D]> {
        let Bounds { min, max } = self.domain;
        for axis in (0..D).filter(|&axis| self.periodic[axis]) {
            if !(min[axis]..max[axis]).contains(&point[axis]) {
                let wrapped = min[axis] + (point[axis] - min[axis]).modulo(max[axis] - min[axis]);
                point[axis] = if wrapped > max[axis] { max[axis] } else { wrapped };
            }
        }
        self.domain.contains(point).then_some(point)
    }

    /// Returns the block that holds `point`. Periodic axes wrap.
    pub fn block_at(&self, point: [f64; D]) -> Option<BlockId> {
        let point = self.wrap(point)?;
        Some(self.descend(|_, (axis, at)| point[axis] >= at).0)
    }

    /// Returns the box of block `id`.
    ///
    /// # Panics
    /// If the tree has no such block.
    pub fn bounds(&self, id: BlockId) -> Bounds<f64, D> {
        assert!(id.0 < self.block_count(), "the tree has no block {id}");
        self.descend(|middle, _| id.0 >= middle).1
    }

    /// Returns the edges from block `id` to each block that it or its ghosts touch, with their
    /// [`Patch`]es.
    ///
    /// # Panics
    /// If the tree has no such block.
    pub fn link(&self, id: BlockId) -> Link {
        let own = self.bounds(id);
        let Bounds { min, max } = self.domain;
        let mut edges = Vec::new();
        let width = self.ghost_width;
        let patch = |core: Bounds<f64, D>| {
            Patch::new(core)
                .with_bounds(Bounds::from_ranges(|a| core.min[a] - width..core.max[a] + width))
        };
        // How far the ghosts stick out of the domain.
        let below = |a: usize| min[a] - own.min[a] + width;
        let above = |a: usize| own.max[a] - max[a] + width;
        let reaches = |wrap: &[i8; D]| {
            (0..D).all(|a| (wrap[a] >= 0 || below(a) >= 0.0) && (wrap[a] <= 0 || above(a) >= 0.0))
        };
        for wrap in wraps(self.periodic).filter(reaches) {
            let probe = Bounds::from_ranges(|axis| match wrap[axis] {
                0 => patch(own).bounds.range(axis),
                1 => min[axis]..min[axis] + above(axis),
                _ => max[axis] - below(axis)..max[axis],
            });
            self.touch(0..self.block_count(), &probe, &mut |block| {
                let other = self.bounds(block);
                let direction: [i8; D] = core::array::from_fn(|a| match wrap[a] {
                    0 => {
                        i8::from(other.min[a] >= own.max[a]) - i8::from(other.max[a] <= own.min[a])
                    }
                    step => step,
                });
                let neighbor = Neighbor::new(block).with_direction(direction).with_wrap(wrap);
                if block != id || wrap != [0; D] {
                    edges.push((neighbor, patch(other)));
                }
            });
        }
        Link::with_patches(patch(own), edges, self.domain.shape())
    }

    fn descend(&self, is_upper: impl Fn(u32, (usize, f64)) -> bool) -> (BlockId, Bounds<f64, D>) {
        let mut ids = 0..self.block_count();
        let mut bounds = self.domain;
        while ids.len() > 1 {
            let [lower, upper] = Self::halves(&ids);
            let (axis, at) = self.cuts[upper.start as usize - 1];
            if is_upper(upper.start, (axis, at)) {
                (ids, bounds.min[axis]) = (upper, at);
            } else {
                (ids, bounds.max[axis]) = (lower, at);
            }
        }
        (BlockId(ids.start), bounds)
    }

    fn touch(&self, ids: Range<u32>, probe: &Bounds<f64, D>, each: &mut impl FnMut(BlockId)) {
        if ids.len() == 1 {
            return each(BlockId(ids.start));
        }
        let [lower, upper] = Self::halves(&ids);
        let (axis, at) = self.cuts[upper.start as usize - 1];
        if probe.min[axis] <= at {
            self.touch(lower, probe, each);
        }
        if probe.max[axis] >= at {
            self.touch(upper, probe, each);
        }
    }
}
