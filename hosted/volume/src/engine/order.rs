//! The order in which an array stores the engine's five axes.

use std::array::from_fn;

use crate::buffer::Buffer;
use crate::region::{Region, Shape, X, Y, strides};
use crate::strided::{self, Strided};

/// The engine's five axes in the order in which an array stores them, slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order(pub(crate) [usize; 5]);

impl Order {
    pub(crate) const ENGINE: Self = Self([0, 1, 2, 3, 4]);

    /// Creates the order in which these `slots` come last.
    pub(crate) fn ending_in(slots: impl IntoIterator<Item = usize>) -> Self {
        let slots = Vec::from_iter(slots);
        let mut all = (0..5).filter(|slot| !slots.contains(slot)).chain(slots.iter().copied());
        Self(from_fn(|_| all.next().expect("there are five slots")))
    }

    /// Puts a value for each of the engine's axes into this order.
    pub(crate) fn apply<V: Clone>(self, values: &[V; 5]) -> [V; 5] {
        self.0.map(|slot| values[slot].clone())
    }

    /// Returns the distance between neighbours along each of the engine's axes, in an array of this
    /// `shape`.
    pub(crate) fn strides(self, shape: [usize; 5]) -> [usize; 5] {
        let stored = strides(self.apply(&shape));
        from_fn(|slot| stored[self.position(slot)])
    }

    fn position(self, slot: usize) -> usize {
        self.0.iter().position(|&own| own == slot).expect("an order has every slot")
    }

    pub(super) fn is_slower(self, slot: usize, others: [usize; 3]) -> bool {
        others.iter().all(|&other| self.position(slot) < self.position(other))
    }

    /// Returns whether a box of this `shape` is the same in this order and in the engine's.
    pub(super) fn is_engines(self, shape: Shape) -> bool {
        self.0.iter().filter(|&&slot| shape[slot] > 1).is_sorted()
    }

    /// Returns whether each plane of an array of this `shape` is one stretch in C order, and z is
    /// slower.
    pub(super) fn keeps_rows(self, shape: Shape) -> bool {
        let long = Vec::from_iter(self.0.into_iter().filter(|&slot| shape[slot] > 1));
        let in_plane = Vec::from_iter([Y, X].into_iter().filter(|&slot| shape[slot] > 1));
        long.ends_with(&in_plane) && (!in_plane.is_empty() || self.is_engines(shape))
    }

    /// Returns the `bytes` of a `region`, which come in the engine's order, in this one. Where the
    /// two differ, they are put into `buffer`.
    pub(crate) fn arrange<'a>(
        self,
        region: &Region,
        bytes: &'a [u8],
        buffer: &'a mut Buffer,
    ) -> &'a [u8] {
        if self.is_engines(region.extent()) {
            return bytes;
        }
        buffer.resize(bytes.len());
        let from = Strided { bytes, strides: strides(region.shape()) };
        let to = Strided { bytes: &mut buffer[..], strides: self.strides(region.shape()) };
        strided::copy(region.shape(), bytes.len() / region.len(), from, to);
        buffer
    }
}

/// Returns the largest box of at most `len` voxels that is one stretch of an array in this `order`.
pub(crate) fn slab(shape: Shape, order: Order, mut len: u64) -> Shape {
    let mut slab = [1; 5];
    for slot in order.0.into_iter().rev() {
        slab[slot] = shape[slot].clamp(1, len);
        len /= slab[slot];
    }
    slab
}
