//! What a local step says about itself: its type, its reach and its cost.

use std::array::from_fn;
use std::ops::Range;

use gabion::Result;

use super::Mode;
use crate::error::argument;
use crate::metadata::Resampling;
use crate::region::{Z, voxel_count};
use crate::{Dtype, Metadata};

/// The largest halo, and the largest factor.
const MAX_REACH: u64 = 1 << 20;
/// The time that a step takes for a voxel, and for each voxel of its neighbourhood.
const VOXEL_NS: f64 = 0.15;
const NEIGHBOUR_NS: f64 = 0.02;
/// The most that a step with a fixed cost takes for a voxel.
const MAX_FIXED_NS: f64 = 1.0;

/// The type of a local step's result, and the input that one voxel of it needs, along z, y and x.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Stencil {
    pub(super) dtype: Dtype,
    pub(super) halo: [u64; 3],
    pub(super) modes: [Mode; 3],
    pub(super) factor: [u64; 3],
    keeps_labels: bool,
    pub(super) cost: Cost,
}

/// What the time of a step depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cost {
    /// The time grows with the voxels around each voxel.
    Neighbours,
    /// The time grows with the voxels around each voxel, but only up to a small number of them.
    Fixed,
    /// Each voxel takes this many nanoseconds.
    Stated(f64),
    ArrayFunction(ArrayCost),
}

/// What a function of whole arrays takes for each voxel of its window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ArrayCost {
    pub(super) voxel_ns: f64,
    pub(super) voxel_bytes: u64,
}

impl Stencil {
    /// Creates the stencil of a step that gives this `dtype`, and needs only the voxel itself.
    pub fn new(dtype: Dtype) -> Self {
        Self {
            dtype,
            halo: [0; 3],
            modes: [Mode::Reflect; 3],
            factor: [1; 3],
            keeps_labels: false,
            cost: Cost::Neighbours,
        }
    }

    /// Sets how many voxels are needed on each side, along z, y and x.
    ///
    /// A volume with fewer axes has a length of 1 along the first of these, and a halo there would
    /// be filled by the edge mode. To have a halo only along the axes that the volume has, pass
    /// what [`Metadata::spread`] returns, as in `input.spread(&[1], 0, "halo")?`.
    pub fn halo(self, halo: [u64; 3]) -> Self {
        Self { halo, ..self }
    }

    /// Sets what lies beyond the edges. The default is [`Mode::Reflect`].
    pub fn modes(self, modes: [Mode; 3]) -> Self {
        Self { modes, ..self }
    }

    /// Has each voxel of the result stand for a box of this shape. The boxes at the far edges may
    /// be smaller, and the window then is too.
    pub fn factor(self, factor: [u64; 3]) -> Self {
        Self { factor, ..self }
    }

    /// Says that the step is a function of whole arrays, which computes its halo too and throws
    /// that away. It then gets large tiles, about as deep as they are wide, and cannot have a
    /// [factor](Self::factor).
    ///
    /// For each voxel of a window it takes about `voxel_ns` nanoseconds, and allocates at most
    /// `voxel_bytes`. The budget leaves room for those.
    pub fn array_function(self, voxel_ns: f64, voxel_bytes: u64) -> Self {
        Self { cost: Cost::ArrayFunction(ArrayCost { voxel_ns, voxel_bytes }), ..self }
    }

    /// Sets whether labels are still labels although their type changes.
    pub(crate) fn keeps_labels(self, keeps_labels: bool) -> Self {
        Self { keeps_labels, ..self }
    }

    /// Says that the time for a voxel does not grow with the halo.
    pub(crate) fn with_fixed_cost(self) -> Self {
        Self { cost: Cost::Fixed, ..self }
    }

    /// States the time for a voxel.
    pub(crate) fn with_cost_ns(self, voxel_ns: f64) -> Self {
        Self { cost: Cost::Stated(voxel_ns), ..self }
    }

    pub(super) fn voxel_ns(&self) -> f64 {
        let neighbourhood: [u64; 3] = from_fn(|axis| 2 * self.halo[axis] + self.factor[axis]);
        let usual_ns = VOXEL_NS + NEIGHBOUR_NS * voxel_count(&neighbourhood) as f64;
        match self.cost {
            Cost::Neighbours => usual_ns,
            Cost::Fixed => usual_ns.min(MAX_FIXED_NS),
            Cost::Stated(voxel_ns) | Cost::ArrayFunction(ArrayCost { voxel_ns, .. }) => voxel_ns,
        }
    }

    pub(super) fn is_array_function(&self) -> bool {
        matches!(self.cost, Cost::ArrayFunction(_))
    }

    /// Fails unless the stencil is within the limits, and suits `input`.
    pub(super) fn check(&self, input: &Metadata) -> Result<()> {
        if self.halo != [0; 3] || self.factor != [1; 3] {
            input.require_named_axes()?;
        }
        if self.halo.iter().any(|&halo| halo > MAX_REACH) {
            return Err(argument(format!("a halo is at most {MAX_REACH} voxels")));
        }
        if !self.factor.iter().all(|factor| (1..=MAX_REACH).contains(factor)) {
            return Err(argument(format!("a factor is 1 to {MAX_REACH}")));
        }
        if self.is_array_function() && self.factor != [1; 3] {
            return Err(argument("a function of whole arrays cannot have a factor"));
        }
        Ok(())
    }

    /// Returns the places that a `range` of the result needs along an `axis` of an input of this
    /// `len`.
    pub(super) fn places(&self, axis: usize, range: &Range<u64>, len: u64) -> Range<i64> {
        let (halo, factor) = (self.halo[axis] as i64, self.factor[axis]);
        (range.start * factor) as i64 - halo..len.min(range.end * factor) as i64 + halo
    }

    /// Returns the metadata of the result for this `input`.
    pub(super) fn result(&self, input: &Metadata) -> Metadata {
        let is_same_type = self.dtype == input.dtype;
        let mut result =
            if is_same_type { input.clone() } else { input.with_new_values(self.dtype) };
        result.is_labels |= input.is_labels && self.keeps_labels;
        let mut shape = input.full_shape();
        for (len, factor) in shape[Z..].iter_mut().zip(self.factor) {
            *len = len.div_ceil(factor);
        }
        let resampling =
            |factor: u64| Resampling { first: (factor - 1) as f64 / 2.0, step: factor as f64 };
        result.resample(shape, self.factor.map(resampling));
        Metadata { chunks: None, ..result }
    }
}
