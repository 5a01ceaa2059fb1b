//! The steps that treat components by whether they touch the border of the frame.
//!
//! They are labellings in which the size of a component counts only its pieces on the border.

use gabion::Result;

use super::output::Purpose;
use super::producer::Labelling;
use super::{Connectivity, Label};
use crate::chain::{GlobalStep, Walk};
use crate::engine::Stream;
use crate::steps::IsZero;
use crate::{Dtype, Step};

/// Adds to a mask the background that has no path to the border. It equals
/// `scipy.ndimage.binary_fill_holes`.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct FillHoles {
    connectivity: Connectivity,
}

impl FillHoles {
    /// Creates the step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets which voxels of the background touch. The default is [`Connectivity::Faces`].
    pub fn connectivity(self, connectivity: Connectivity) -> Self {
        Self { connectivity }
    }
}

impl GlobalStep for FillHoles {
    type Pass = Labelling;

    fn name(&self) -> &str {
        "fill-holes"
    }

    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Labelling> {
        let outside = Label::of_mask().connectivity(self.connectivity).min_size(1);
        Labelling::of_border(&outside, walk, input.then(IsZero)?, Purpose::FillHoles)
    }
}

impl From<FillHoles> for Step {
    fn from(step: FillHoles) -> Self {
        Self::global(step)
    }
}

/// Sets the objects that touch the border to zero. An object is a 26-connected component of equal
/// values. It equals `skimage.segmentation.clear_border`, and keeps the type.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct ClearBorder;

impl ClearBorder {
    /// Creates the step.
    pub fn new() -> Self {
        Self
    }
}

impl GlobalStep for ClearBorder {
    type Pass = Labelling;

    fn name(&self) -> &str {
        "clear-border"
    }

    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Labelling> {
        let objects =
            if input.metadata.dtype == Dtype::Bool { Label::of_mask() } else { Label::by_value() };
        let inside = objects.connectivity(Connectivity::Corners).max_size(0);
        Labelling::of_border(&inside, walk, input.into_labels(), Purpose::ClearBorder)
    }
}

impl From<ClearBorder> for Step {
    fn from(step: ClearBorder) -> Self {
        Self::global(step)
    }
}
