//! A grid whose coordinates and axes are known only at run time, as a master and a checkpoint
//! keep it.

use core::array;

use super::axis::Axis;
use super::{Coordinate, Decomposition, Grid, MAX_AXES};

const HEAD_WORD_COUNT: usize = 3;
const AXIS_WORD_COUNT: usize = 6;

/// A [`Decomposition`] of any type.
#[derive(Clone, Debug, PartialEq)]
pub struct AnyGrid {
    is_real: bool,
    axis_count: usize,
    has_faces_only: bool,
    /// The axes, with their coordinates stored as bits. Axes that the grid lacks are one point
    /// wide.
    axes: [Axis<u64>; MAX_AXES],
}

impl AnyGrid {
    /// The length of [`Self::to_words`].
    pub const WORD_COUNT: usize = HEAD_WORD_COUNT + MAX_AXES * AXIS_WORD_COUNT;

    /// Creates an untyped copy of `grid`.
    pub fn new<C: Coordinate, const D: usize>(grid: &Decomposition<C, D>) -> Self {
        let axes = array::from_fn(|axis| match grid.axes.get(axis) {
            Some(axis) => axis.map(C::to_bits),
            None => Axis::UNIT,
        });
        Self { is_real: C::IS_REAL, axis_count: D, has_faces_only: grid.has_faces_only, axes }
    }

    /// Returns the grid, if its coordinates and its number of axes are `C` and `D`.
    pub fn typed<C: Coordinate, const D: usize>(&self) -> Option<Decomposition<C, D>> {
        (self.is_real == C::IS_REAL && self.axis_count == D).then(|| self.cast())
    }

    /// Returns an integer grid with further axes of one point, which changes no block, edge or
    /// array. Returns `None` for a real grid.
    pub fn padded(&self) -> Option<Decomposition<i64, MAX_AXES>> {
        (!self.is_real).then(|| self.cast())
    }

    /// Returns the number of blocks.
    pub fn block_count(&self) -> u32 {
        self.axes.iter().map(|axis| axis.division_count).product()
    }

    /// Returns the number of axes, and the name of the type of the coordinates.
    pub fn kind(&self) -> (usize, &'static str) {
        (self.axis_count, if self.is_real { "f64" } else { "i64" })
    }

    /// Returns the grid as it is stored: whether it is real, its number of axes, and whether only
    /// faces are linked. For each of four axes follow its two ends, its ghost width, whether it is
    /// periodic, whether faces are shared, and its number of blocks.
    pub fn to_words(&self) -> [u64; Self::WORD_COUNT] {
        let mut words = [0; Self::WORD_COUNT];
        let (head, rest) = words.split_at_mut(HEAD_WORD_COUNT);
        head.copy_from_slice(&[
            self.is_real.into(),
            self.axis_count as u64,
            self.has_faces_only.into(),
        ]);
        for (axis, words) in self.axes.iter().zip(rest.as_chunks_mut().0) {
            let Axis { min, max, ghost, periodic, shared_face, division_count } = *axis;
            *words = [min, max, ghost, periodic.into(), shared_face.into(), division_count.into()];
        }
        words
    }

    /// Reads what [`Self::to_words`] wrote. Returns `None` if the words describe no valid
    /// decomposition.
    pub fn from_words(words: &[u64; Self::WORD_COUNT]) -> Option<Self> {
        let (&[is_real, axis_count, has_faces_only], rest) = words.split_first_chunk()?;
        let axes = array::from_fn(|axis| {
            let [min, max, ghost, periodic, shared_face, division_count] = rest.as_chunks().0[axis];
            Axis {
                min,
                max,
                ghost,
                periodic: periodic == 1,
                shared_face: shared_face == 1,
                division_count: division_count as u32,
            }
        });
        let grid = Self {
            is_real: is_real == 1,
            axis_count: axis_count as usize,
            has_faces_only: has_faces_only == 1,
            axes,
        };
        let is_padded = grid.axes.get(grid.axis_count..)?.iter().all(|axis| *axis == Axis::UNIT);
        let is_cut = if grid.is_real { grid.is_cut::<f64>() } else { grid.is_cut::<i64>() };
        (axis_count > 0 && is_padded && is_cut && grid.to_words() == *words).then_some(grid)
    }

    /// Returns whether these axes make a valid grid, with the number of blocks set along each.
    fn is_cut<C: Coordinate>(&self) -> bool {
        let Decomposition { axes, has_faces_only } = self.cast::<C, MAX_AXES>();
        axes.iter().all(|axis| axis.division_count > 0)
            && Grid { axes, block_count: None, has_faces_only }.decompose().is_ok()
    }

    fn cast<C: Coordinate, const D: usize>(&self) -> Decomposition<C, D> {
        let axes = array::from_fn(|axis| self.axes[axis].map(C::from_bits));
        Decomposition { axes, has_faces_only: self.has_faces_only }
    }
}
