//! Connected components, numbered by their first voxel in C order, as `scipy.ndimage.label` does.
//!
//! Each block is one range of voxels in C order, so "first voxel" order is the order of blocks, and
//! within a block that of its own components. Each is two blocks of the master: a `Slab` holds its
//! voxels, and a `Forest` the components that touch its faces. Merging loads only forests. Both
//! spill, and no step gathers more than a few numbers for each block.
//!
//! 1. A slab thresholds its voxels, labels their runs, and sends its faces to forests.
//! 2. A forest joins the components that meet at a face, always towards the earlier one. When it
//!    learns that two components of earlier blocks are one, it tells the later of them. Such edges
//!    move to earlier blocks only, so the rounds end.
//! 3. Each component finds its root by pointer jumping, in a logarithmic number of rounds, and adds
//!    its size there.
//! 4. A prefix sum over the blocks' counts numbers the roots, and the labels flow back.
//! 5. Each slab writes its voxels.

mod block;
mod face;
mod forest;
mod mask;
mod notes;
mod paint;
mod plan;
mod preview;
mod rounds;
mod runs;
mod slab;
mod table;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use gabion::io::File;
use gabion::{Rank, Result};
use serde::Serialize;

use self::plan::Plan;
use self::rounds::Rounds;
use crate::error::argument;
use crate::format::{Output, Source, require_extension};
use crate::job::Job;
use crate::smooth::Filter;
use crate::{Dtype, Input, Run, Runtime, Smooth, VolumeError};

/// Which voxels touch. In two dimensions, edges and corners both give eight neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Connectivity {
    /// The 6 that share a face.
    #[default]
    Faces = 1,
    /// The 18 that share a face or an edge.
    Edges = 2,
    /// The 26 that share a face, an edge or a corner.
    Corners = 3,
}

impl FromStr for Connectivity {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        match text.trim() {
            "6" => Ok(Self::Faces),
            "18" => Ok(Self::Edges),
            "26" => Ok(Self::Corners),
            _ => Err(VolumeError::Argument("the connectivity is 6, 18 or 26".into())),
        }
    }
}

/// Labelling of the voxels above a threshold. It writes uint32, or uint64 if the count needs it.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Label {
    threshold: f64,
    connectivity: Connectivity,
    smooth: Option<Smooth>,
    min_size: u64,
    /// `None` for all.
    periodic_axes: Option<Vec<usize>>,
    table: Option<PathBuf>,
    preview: Option<PathBuf>,
    /// The most components that uint32 serves for.
    narrow_limit: u64,
}

/// What [`Label`] found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Components {
    /// The number of components, and so the highest label.
    pub count: u64,
    /// The number of voxels that have a label.
    pub foreground: u64,
    /// The sizes of the ten largest components, in descending order.
    pub largest: Vec<u64>,
    /// How it ran.
    pub run: Run,
}

impl Label {
    /// Labels the voxels whose value, as an `f64`, is strictly above `threshold`. NaN never is.
    pub fn new(threshold: f64) -> Self {
        Self {
            threshold,
            connectivity: Connectivity::Faces,
            smooth: None,
            min_size: 0,
            periodic_axes: Some(Vec::new()),
            table: None,
            preview: None,
            narrow_limit: u32::MAX.into(),
        }
    }

    /// No part of the API: a test cannot afford the 2^32 components that make labels widen.
    #[doc(hidden)]
    pub fn narrow_limit(self, narrow_limit: u64) -> Self {
        Self { narrow_limit, ..self }
    }

    /// Sets which voxels touch. The default is [`Connectivity::Faces`].
    pub fn connectivity(self, connectivity: Connectivity) -> Self {
        Self { connectivity, ..self }
    }

    /// Smooths the volume first, without an intermediate file. Periodic axes wrap.
    pub fn smooth(self, smooth: Smooth) -> Self {
        Self { smooth: Some(smooth), ..self }
    }

    /// Makes components of fewer voxels background. The others are numbered without gaps.
    pub fn min_size(self, min_size: u64) -> Self {
        Self { min_size, ..self }
    }

    /// Joins the two ends of every axis.
    pub fn periodic(self) -> Self {
        Self { periodic_axes: None, ..self }
    }

    /// Joins the two ends of these axes, counted from the slowest.
    pub fn periodic_axes(self, axes: impl Into<Vec<usize>>) -> Self {
        Self { periodic_axes: Some(axes.into()), ..self }
    }

    /// Also writes a CSV file with each component's size, bounding box and centroid, and the sum,
    /// mean and maximum of the input's own values in it.
    pub fn table(self, path: impl Into<PathBuf>) -> Self {
        Self { table: Some(path.into()), ..self }
    }

    /// Also draws the three slices through the middle, with the labels in colour, as a PNG file.
    pub fn preview(self, path: impl Into<PathBuf>) -> Self {
        Self { preview: Some(path.into()), ..self }
    }

    /// Labels `input` into `output`, whose extension names its format, and gives every rank the
    /// figures.
    ///
    /// # Errors
    /// If an option is out of range, a file cannot be used, or the budget is too small. That ends
    /// the world, and leaves an older output as it was.
    pub fn run(
        &self,
        runtime: &Runtime,
        input: &Input,
        output: impl AsRef<Path>,
    ) -> Result<Components> {
        Job::run(runtime, |job| {
            if self.threshold.is_nan() {
                return Err(argument("the threshold must be a number"));
            }
            let source = input.open(job)?;
            let (shape, frame) = (source.array.shape.clone(), source.array.frame());
            let periodic = self.periodic_flags(shape.len())?;
            let filter =
                self.smooth.as_ref().map(|smooth| Filter::new(smooth, &source.array, &periodic));
            let [table, preview] = self.create_extras(job, &source, output.as_ref())?;
            let output = Output::create(job, output.as_ref(), &source, Dtype::U32)?;
            let plan =
                Plan::new(job, self, &source.array, filter.transpose()?, frame.arrange(&periodic))?;
            job.expect(3 * frame.len());
            let source = source.stage(job)?;
            let mut rounds = Rounds::start(job, &plan, &source.array)?;
            let (totals, bases) = rounds.merge()?;
            let dtype = if totals.count > self.narrow_limit { Dtype::U64 } else { Dtype::U32 };
            let sink = output.start(job, dtype)?;
            rounds.write(&bases, &sink.array)?;
            job.world.barrier()?;
            let arrays = [&sink.array, &source.array];
            table.iter().try_for_each(|file| table::write(job, arrays, totals.count, file))?;
            if let Some(file) = preview.as_ref().filter(|_| job.world.rank() == Rank::HEAD) {
                preview::write(job, arrays, &source.geometry.spacing, file)?;
            }
            source.close(job)?;
            sink.commit(job)?;
            let close = if job.is_synced() { File::close_synced } else { File::close };
            table.into_iter().chain(preview).try_for_each(close)?;
            let run = job.report(plan.block_count.into())?;
            Ok(Components {
                count: totals.count,
                foreground: totals.voxel_count,
                largest: totals.largest,
                run,
            })
        })
    }

    /// Claims the files of the table and the preview.
    fn create_extras(
        &self,
        job: &Job<'_>,
        source: &Source,
        output: &Path,
    ) -> Result<[Option<File>; 2]> {
        let real = |path: &Path| {
            let path = std::path::absolute(path).unwrap_or_default();
            let beside = |folder: PathBuf| folder.join(path.file_name().unwrap_or_default());
            path.canonicalize()
                .or(path.with_file_name("").canonicalize().map(beside))
                .unwrap_or(path)
        };
        if self.table.is_some() {
            job.foresee(table::SCRATCH_BYTES);
        }
        let mut taken = vec![real(output)];
        let mut create = |path: &PathBuf| {
            source.protect(path)?;
            if taken.iter().any(|other| real(path).starts_with(other)) {
                return Err(argument(format!("{path:?} is another output, or lies inside one")));
            }
            taken.push(real(path));
            File::create(job.world, path)
        };
        let table = self.table.as_ref().map(&mut create).transpose()?;
        let preview = self.preview.as_ref().map(create).transpose()?;
        if let Some(path) = &self.preview {
            require_extension(path, "png")?;
        }
        Ok([table, preview])
    }

    fn periodic_flags(&self, axis_count: usize) -> Result<Vec<bool>> {
        if let Some(axis) = self.periodic_axes.iter().flatten().find(|&&axis| axis >= axis_count) {
            return Err(argument(format!(
                "axis {axis} cannot be periodic: the axes are 0 to {}",
                axis_count - 1
            )));
        }
        let is_periodic =
            |axis| self.periodic_axes.as_ref().is_none_or(|axes| axes.contains(&axis));
        Ok((0..axis_count).map(is_periodic).collect())
    }
}
