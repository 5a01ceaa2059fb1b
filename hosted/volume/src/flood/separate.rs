//! Splits the objects of a mask where they touch. It is a chain of other global steps.

use std::path::PathBuf;

use gabion::Result;

use super::Maxima;
use super::watershed::WatershedPass;
use crate::chain::{GlobalStep, Walk};
use crate::engine::{Producer, Stream};
use crate::label::Labelling;
use crate::steps::{NotZero, ToReal};
use crate::{Connectivity, Distance, Dtype, Label, Spacing, Step};

/// Numbers the objects of a mask, and splits those that touch at their necks.
///
/// It is the [watershed](crate::Watershed) of minus the [distance](Distance) within the mask, from
/// the 26-connected [maxima](Maxima) of that distance. A piece of the mask that has no maximum is
/// one object. The objects are numbered as by [`Label`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Separate {
    distance: Distance,
    maxima: Maxima,
    numbering: Label,
}

impl Separate {
    /// Creates the step. An object is split off if its middle is more than `height` farther from
    /// the background than its neck is.
    pub fn new(height: f64) -> Self {
        let numbering = Label::by_value().connectivity(Connectivity::Corners);
        Self { distance: Distance::new(), maxima: Maxima::new(height), numbering }
    }

    /// Sets the length of a step along each axis. The height is in the same unit.
    pub fn spacing(self, spacing: Spacing) -> Self {
        Self { distance: self.distance.spacing(spacing), ..self }
    }

    /// Makes objects of fewer voxels background.
    pub fn min_size(self, min_size: u64) -> Self {
        Self { numbering: self.numbering.min_size(min_size), ..self }
    }

    /// Makes objects of more voxels background.
    pub fn max_size(self, max_size: u64) -> Self {
        Self { numbering: self.numbering.max_size(max_size), ..self }
    }

    /// Also writes the table of [`Label::table`].
    pub fn table(self, path: impl Into<PathBuf>) -> Self {
        Self { numbering: self.numbering.table(path), ..self }
    }
}

impl GlobalStep for Separate {
    type Pass = Labelling;

    fn name(&self) -> &str {
        "separate"
    }

    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Labelling> {
        let distances = walk.keep(&self.distance, input.clone())?;
        let summits = walk.keep(&self.maxima, distances.clone())?;
        // The greatest label stays free, for the pieces without a maximum.
        let numbering = Label::of_mask().connectivity(Connectivity::Corners);
        let markers = walk.keep(&numbering.narrow_limit(u64::from(u32::MAX) - 1), summits)?;

        let mask = NotZero::of(distances.clone())?;
        let heights =
            distances.then(ToReal { name: "separate", dtype: Dtype::F32, factor: -1.0 })?;
        // A mask is had more cheaply from the distances than from the steps before it.
        let values = if input.metadata.dtype == Dtype::Bool { mask.clone() } else { input };
        let mut flooding = WatershedPass::new(heights, markers, Some(mask), Connectivity::Faces);
        let unreached_label = flooding.metadata().dtype.range()[1] as u64;
        flooding.unreached_label = unreached_label;
        let basins = walk.planner.keep(&mut flooding)?;
        Labelling::of_basins(&self.numbering, walk, basins, values, unreached_label)
    }

    fn report(pass: Labelling, walk: &mut Walk<'_>) {
        pass.report(walk);
    }
}

impl From<Separate> for Step {
    fn from(separate: Separate) -> Self {
        Self::global(separate)
    }
}
