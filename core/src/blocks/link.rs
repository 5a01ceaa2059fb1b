//! Block names, and the edges between blocks.

use alloc::vec::Vec;
use core::fmt;

use super::patch::StoredPatch;
use crate::wire;

/// The most axes that a grid or a direction can have.
pub const MAX_AXES: usize = 4;

/// The global name of a block, the same on every rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct BlockId(pub u32);

impl fmt::Display for BlockId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The far end of an edge, as seen from the near end.
///
/// The sender of a message is a `Neighbor` too, and its direction points back at the sender. That
/// tells two edges to one block apart, as on a periodic axis with two blocks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Neighbor {
    pub(super) block: BlockId,
    pub(super) direction: Steps,
    pub(super) wrap: Steps,
}

impl Neighbor {
    /// Creates an edge to `block` that has no direction.
    #[inline]
    pub fn new(block: BlockId) -> Self {
        Self { block, direction: Steps(0), wrap: Steps(0) }
    }

    /// Sets the direction. Only the sign of each step is kept.
    #[must_use]
    pub fn with_direction<const D: usize>(self, direction: [i8; D]) -> Self {
        Self { direction: Steps::pack(direction), ..self }
    }

    /// Marks the periodic boundaries that the edge crosses. Only the sign of each step is kept.
    #[must_use]
    pub fn with_wrap<const D: usize>(self, wrap: [i8; D]) -> Self {
        Self { wrap: Steps::pack(wrap), ..self }
    }

    /// Returns the block at the far end.
    #[inline]
    pub fn block(self) -> BlockId {
        self.block
    }

    /// Returns the step along each axis that leads to the block: -1, 0 or 1.
    #[inline]
    pub fn direction<const D: usize>(self) -> [i8; D] {
        self.direction.unpack()
    }

    /// Returns, for each axis, -1 or 1 if the edge crosses the lower or upper periodic boundary, or
    /// else 0.
    #[inline]
    pub fn wrap<const D: usize>(self) -> [i8; D] {
        self.wrap.unpack()
    }

    /// Returns this edge as seen from its far end, given the block at its `near` end.
    #[inline]
    #[must_use]
    pub fn reversed(self, near: BlockId) -> Self {
        Self { block: near, direction: self.direction.negated(), wrap: self.wrap.negated() }
    }
}

impl From<BlockId> for Neighbor {
    #[inline]
    fn from(block: BlockId) -> Self {
        Self::new(block)
    }
}

impl fmt::Debug for Neighbor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Neighbor")
            .field("block", &self.block)
            .field("direction", &self.direction::<MAX_AXES>())
            .field("wrap", &self.wrap::<MAX_AXES>())
            .finish()
    }
}

/// One step for each axis: bit `a` is set for +1 on axis `a`, and bit `4 + a` for -1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Steps(pub(super) u8);

impl Steps {
    fn pack<const D: usize>(steps: [i8; D]) -> Self {
        const { assert!(D <= MAX_AXES, "a direction has at most four axes") };
        let bits =
            |axis: usize| (u8::from(steps[axis] > 0) | u8::from(steps[axis] < 0) << 4) << axis;
        Self((0..D).map(bits).sum())
    }

    #[inline]
    fn unpack<const D: usize>(self) -> [i8; D] {
        const { assert!(D <= MAX_AXES, "a direction has at most four axes") };
        core::array::from_fn(|axis| (self.0 >> axis & 1) as i8 - (self.0 >> (4 + axis) & 1) as i8)
    }

    #[inline]
    fn negated(self) -> Self {
        Self(self.0.rotate_left(4))
    }
}

/// A block's edges, in order. They may be one-sided, repeat a block, or lead to the block itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    neighbors: Vec<Neighbor>,
    /// Empty, or else the block's own patch and then the patch of each neighbour.
    pub(super) stored_patches: Vec<StoredPatch>,
}

impl Link {
    /// Creates a link without edges.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends an edge.
    pub fn push(&mut self, neighbor: impl Into<Neighbor>) {
        self.neighbors.push(neighbor.into());
    }

    /// Returns the far end of each edge.
    #[inline]
    pub fn neighbors(&self) -> &[Neighbor] {
        &self.neighbors
    }

    /// Returns the link as it travels and is stored: little-endian words for the number of edges,
    /// for each edge, and then for the patches.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Vec<u8> {
        let steps = |to: &Neighbor| u32::from(to.direction.0) | u32::from(to.wrap.0) << 8;
        let edges = self.neighbors.iter().map(|to| wire::join(to.block.0, steps(to)));
        let stored_patches = self.stored_patches.iter().flat_map(|place| place.0);
        let words = [self.neighbors.len() as u64].into_iter().chain(edges).chain(stored_patches);
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    #[doc(hidden)]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(u64::from_le_bytes(*count)).ok()?;
        let (edges, stored_patches) = rest.split_at_checked(count.checked_mul(8)?)?;
        let (stored_patches, []) = stored_patches.as_chunks::<{ 8 * StoredPatch::WORD_COUNT }>()
        else {
            return None;
        };
        let edge = |&[a, b, c, d, direction, wrap, ..]: &[u8; 8]| Neighbor {
            block: BlockId(u32::from_le_bytes([a, b, c, d])),
            direction: Steps(direction),
            wrap: Steps(wrap),
        };
        let stored_patches = stored_patches.iter().map(wire::to_words).map(StoredPatch).collect();
        Some(Self { neighbors: edges.as_chunks().0.iter().map(edge).collect(), stored_patches })
    }
}

impl<N: Into<Neighbor>> FromIterator<N> for Link {
    fn from_iter<I: IntoIterator<Item = N>>(neighbors: I) -> Self {
        let mut neighbors: Vec<Neighbor> = neighbors.into_iter().map(Into::into).collect();
        neighbors.shrink_to_fit();
        Self { neighbors, stored_patches: Vec::new() }
    }
}
