//! A table of the size, place, shape and intensity of each object of a label image.
//!
//! 1. Each box adds up its runs of equal labels as *parts* of objects, and keeps those as messages
//!    to itself, which spill. See [`scan`].
//! 2. A sample of the labels cuts their range into *pages* of about equally many objects, however
//!    sparse the labels are. Each box sends its parts to their pages. See [`pages`].
//! 3. Each page joins the parts of its objects, and prints their lines. See [`line`].
//!
//! All sums are exact or [do not depend on their order](crate::sum), so no figure changes with the
//! blocks.

mod columns;
mod intensity;
mod line;
mod pages;
mod part;
mod scan;
mod surface;
mod unwrap;
mod voxel_run;

use std::path::PathBuf;
use std::sync::Arc;

use gabion::Result;

pub use self::columns::Column;
use self::line::Columns;
use self::surface::Surface;
use crate::chain::{ALL_VOXELS, Operation, Walk};
use crate::engine::{Stream, Tiling};
use crate::label::Periodic;
use crate::region::spatial;
use crate::table::TableFile;
use crate::{Figures, Finding, Metadata, Step, Volume};

/// Writes a CSV file with one line for each label that is not zero, in ascending order. Its columns
/// are those of `skimage.measure.regionprops_table`, with the voxel size as its `spacing`.
///
/// The labels pass through unchanged. [`Volume::run`] makes the table and writes no volume.
#[derive(Clone, Debug)]
#[must_use]
pub struct Measure {
    table: Option<PathBuf>,
    is_reported: bool,
    intensity: Option<Volume>,
    periodic: Periodic,
}

impl Measure {
    /// Creates the step that writes its table to `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { is_reported: false, ..Self::in_memory().table(path) }
    }

    /// Creates the step that gives every rank its table in the [report](crate::Report::columns).
    /// That is outside the budget.
    pub fn in_memory() -> Self {
        Self { table: None, is_reported: true, intensity: None, periodic: Periodic::default() }
    }

    /// Writes the table to `path`.
    pub fn table(self, path: impl Into<PathBuf>) -> Self {
        Self { table: Some(path.into()), ..self }
    }

    /// Also measures the values of `volume` in each object.
    pub fn intensity(self, volume: Volume) -> Self {
        Self { intensity: Some(volume), ..self }
    }

    /// Joins the two ends of every axis. An object that crosses them is measured in one piece.
    pub fn periodic(self) -> Self {
        Self { periodic: Periodic::All, ..self }
    }

    /// Joins the two ends of these spatial axes, counted from the slowest.
    pub fn periodic_axes(self, axes: impl Into<Vec<usize>>) -> Self {
        Self { periodic: Periodic::Axes(axes.into()), ..self }
    }
}

/// The space that the objects lie in. Its arrays are for z, y and x.
#[derive(Clone, Copy, Debug)]
struct Space {
    shape: [u64; 3],
    /// The axes before this one do not exist.
    first_axis: usize,
    sizes: [f64; 3],
    periodic: [bool; 3],
}

impl Space {
    /// Creates the space of `labels`. Lengths are in voxels unless the voxel size is known along
    /// every axis.
    fn new(walk: &Walk<'_>, labels: &Metadata, periodic: &Periodic) -> Result<Self> {
        let known = Option::<Vec<f64>>::from_iter(labels.voxel_size().iter().copied());
        if known.is_none() && labels.voxel_size().iter().any(Option::is_some) {
            walk.planner.job.warn_of_run(
                "measure: the voxel size is not known along every axis, so lengths are in voxels; \
                state it with --voxel-size",
            );
        }
        Ok(Self {
            shape: spatial(&labels.full_shape()),
            first_axis: 3 - labels.spatial_count(),
            sizes: labels.spread(&known.unwrap_or(vec![1.0]), 1.0, "voxel sizes")?,
            periodic: periodic.flags(labels.spatial_count())?,
        })
    }

    fn axes(&self) -> std::ops::Range<usize> {
        self.first_axis..3
    }

    /// Returns the volume of a voxel, or its area or length if there are fewer axes.
    fn voxel_volume(&self) -> f64 {
        self.sizes.iter().product()
    }
}

impl Operation for Measure {
    fn name(&self) -> &str {
        "measure"
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.intensity.iter().collect()
    }

    fn input_need(&self, _: u64) -> u64 {
        ALL_VOXELS
    }

    fn apply(&self, walk: &mut Walk<'_>, labels: Stream) -> Result<Stream> {
        labels.metadata.require_named_axes()?;
        // The labels are read twice: for their runs, and for their surfaces.
        let labels = walk.planner.share(labels, 2.0)?;
        let (job, metadata) = (walk.planner.job, &labels.metadata);
        let space = Space::new(walk, metadata, &self.periodic)?;
        let surface = Surface::new(&space);
        let columns = Columns {
            space,
            label_dtype: metadata.dtype,
            surface_unit: surface.unit,
            has_intensity: self.intensity.is_some(),
        };
        let mut inputs = vec![labels.clone(), labels.clone().then(surface)?];
        if let Some(volume) = &self.intensity {
            inputs.push(walk.side_input(volume, metadata, "--intensity")?);
        }
        let file = match &self.table {
            Some(path) => walk.side_file(path),
            None if walk.planner.is_dry => None,
            None => Some(Arc::new(job.scratch_file()?)),
        };
        let run = |inputs: &[Stream], tiling: &Tiling| {
            let file = file.clone().expect("a real walk has its side files");
            let mut table = TableFile::start(job, file, metadata, &columns.names())?;
            let frames = metadata.whole().frames();
            frames
                .map(|frame| pages::run(job, inputs, tiling, &frame, &columns, &mut table))
                .collect()
        };
        let demand = pages::demand(&inputs, &space);
        let counts: Option<Vec<u64>> =
            walk.planner.read("measure", &inputs, &demand, metadata.voxel_count(), run)?;
        let counts = counts.unwrap_or_default();
        if self.is_reported
            && let Some(file) = file
        {
            walk.columns =
                job.agree(columns::read(job, &file, metadata.dtype, counts.iter().sum()))?;
            // The walk closes a file that has a name.
            if let Some(file) = Arc::into_inner(file) {
                file.close()?;
            }
        }
        for (frame, count) in metadata.whole().frames().zip(counts) {
            walk.findings.push(Finding::new(metadata, &frame, Figures::Measure { objects: count }));
        }
        Ok(labels.clone().into_labels())
    }
}

impl From<Measure> for Step {
    fn from(measure: Measure) -> Self {
        Self(Arc::new(measure))
    }
}
