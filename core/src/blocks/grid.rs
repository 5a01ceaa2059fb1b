//! The description of a regular grid, and the checks that turn it into a decomposition.

use super::axis::Axis;
use super::{Bounds, Coordinate, Decomposition, MAX_AXES, divisions};

/// A domain of 1 to 4 axes, and how to cut it into blocks.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Grid<C, const D: usize> {
    pub(super) axes: [Axis<C>; D],
    pub(super) block_count: Option<u32>,
    pub(super) has_faces_only: bool,
}

/// Why a grid cannot be cut as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GridError {
    /// An axis is empty or out of range, or its ghosts are negative.
    #[error("axis {axis} of the grid is empty, out of range, or has a negative ghost width")]
    Axis {
        /// The axis, counted from 0.
        axis: usize,
    },
    /// The divisions that were set cannot multiply to the block count.
    #[error("the grid's divisions make {product} blocks, which cannot give {block_count} in all")]
    Divisions {
        /// The product of the divisions that were set.
        product: u64,
        /// The block count that was asked for.
        block_count: u32,
    },
    /// Every way to cut the domain leaves some block without a cell.
    #[error("the domain cannot be cut into a regular grid of {block_count} blocks")]
    NoRoom {
        /// The block count that was asked for.
        block_count: u32,
    },
    /// Ghosts would reach past the adjacent blocks, which are all that a link holds.
    #[error("with {block_count} blocks, the ghosts are wider than a block; use fewer blocks")]
    GhostsTooWide {
        /// The block count that was asked for.
        block_count: u32,
    },
}

impl<const D: usize> Grid<i64, D> {
    /// Creates a grid of voxels with this `shape`, starting at the origin.
    pub fn new(shape: [u64; D]) -> Self {
        let max = shape.map(|width| i64::try_from(width).unwrap_or(i64::MAX));
        Self::over(Bounds { min: [0; D], max })
    }
}

impl<C: Coordinate, const D: usize> Grid<C, D> {
    /// Creates a grid over any integer or real `domain`.
    pub fn over(domain: Bounds<C, D>) -> Self {
        const { assert!(D >= 1 && D <= MAX_AXES, "a grid has one to four axes") };
        let axes = core::array::from_fn(|axis| Axis {
            min: domain.min[axis],
            max: domain.max[axis],
            ghost: C::default(),
            periodic: false,
            shared_face: false,
            division_count: 0,
        });
        Self { axes, block_count: None, has_faces_only: false }
    }

    /// Sets the number of blocks. The default is the product of the divisions, or one.
    pub fn blocks(self, block_count: u32) -> Self {
        Self { block_count: Some(block_count), ..self }
    }

    /// Sets the number of blocks along each axis. The grid chooses where the number is 0.
    pub fn divisions(self, counts: [u32; D]) -> Self {
        self.set(counts, |axis, count| axis.division_count = count)
    }

    /// Widens each block by `width` on every side.
    pub fn ghosts(self, width: C) -> Self {
        self.ghosts_by_axis([width; D])
    }

    /// Widens each block by a width for each axis.
    pub fn ghosts_by_axis(self, widths: [C; D]) -> Self {
        self.set(widths, |axis, width| axis.ghost = width)
    }

    /// Joins the two ends of these axes.
    pub fn periodic(self, axes: [bool; D]) -> Self {
        self.set(axes, |axis, periodic| axis.periodic = periodic)
    }

    /// Makes adjacent integer blocks share a layer of points on these axes, as vertex data needs.
    /// Real blocks always share their faces.
    pub fn shared_faces(self, axes: [bool; D]) -> Self {
        self.set(axes, |axis, shared| axis.shared_face = shared)
    }

    /// Links each block only to those across its faces, and not to those at its edges and corners.
    /// That is all that a stencil along the axes needs: 6 neighbours in three dimensions, not 26.
    pub fn faces_only(self) -> Self {
        Self { has_faces_only: true, ..self }
    }

    fn set<T>(mut self, values: [T; D], set: impl Fn(&mut Axis<C>, T)) -> Self {
        for (axis, value) in self.axes.iter_mut().zip(values) {
            set(axis, value);
        }
        self
    }

    /// Cuts the domain.
    ///
    /// # Errors
    /// If the blocks would not tile the domain, or their links would miss a ghost.
    pub fn decompose(&self) -> Result<Decomposition<C, D>, GridError> {
        if let Some(axis) = self.axes.iter().position(|axis| !axis.is_valid()) {
            return Err(GridError::Axis { axis });
        }
        let counts = self.axes.iter().map(|axis| u64::from(axis.division_count.max(1)));
        let product = counts.fold(1, u64::saturating_mul);
        let block_count = self.block_count.unwrap_or(u32::try_from(product).unwrap_or(u32::MAX));
        if block_count == 0 {
            return Err(GridError::NoRoom { block_count });
        }
        let rest = (u64::from(block_count) / product) as u32;
        let has_free_axis = self.axes.iter().any(|axis| axis.division_count == 0);
        if u64::from(block_count) % product != 0 || (rest > 1 && !has_free_axis) {
            return Err(GridError::Divisions { product, block_count });
        }
        let fits = |axis: &Axis<C>, n| axis.has_room_for(n) && axis.keeps_ghosts_adjacent(n);
        match divisions::choose(&self.axes, rest, &fits) {
            Some(counts) => {
                let Self { axes, has_faces_only, .. } = self.clone().divisions(counts);
                Ok(Decomposition { axes, has_faces_only })
            }
            None if divisions::choose(&self.axes, rest, &Axis::has_room_for).is_some() => {
                Err(GridError::GhostsTooWide { block_count })
            }
            None => Err(GridError::NoRoom { block_count }),
        }
    }
}
