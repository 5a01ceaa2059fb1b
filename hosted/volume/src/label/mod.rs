//! Connected components, numbered by their first voxel in C order, as `scipy.ndimage.label` does.
//!
//! A frame is cut into boxes. Each is two blocks of a master: a `Slab` holds its voxels, and a
//! `Forest` the components that touch its faces. Merging loads only forests. Both spill, and no
//! step gathers more than a number for each block.
//!
//! 1. A slab reads its mask, labels the runs, and sends its faces to forests.
//! 2. A forest joins the components that meet at a face, always towards the earlier block. When it
//!    learns that two components of earlier blocks are one, it tells the later of them. Such edges
//!    move to earlier blocks only, so the rounds end. Pointer jumping keeps them few.
//! 3. Each component finds its root by pointer jumping, in a logarithmic number of rounds, and adds
//!    its size and its first voxel there. The root tells the piece that holds the first voxel.
//! 4. A box is made of *segments*, each of which is one stretch of the frame in C order. A prefix
//!    sum over the components that start in each numbers them, and the labels flow back.
//! 5. Each slab writes its voxels.
//!
//! The same rounds find the components that touch the border of the frame. See [`border`].

mod block;
mod border;
mod face;
mod forest;
mod grid;
mod mask;
mod needs;
mod notes;
mod output;
mod paint;
mod periodic;
mod producer;
mod rounds;
mod runs;
mod slab;
mod table;
mod totals;
mod values;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use gabion::Result;

pub use self::border::{ClearBorder, FillHoles};
pub(crate) use self::periodic::Periodic;
pub(crate) use self::producer::Labelling;
pub(crate) use self::totals::Totals;
use crate::chain::{GlobalStep, Walk};
use crate::engine::Stream;
use crate::{Components, Input, Output, Runtime, Smooth, Step, Volume, VolumeError};

/// Which voxels touch. In two dimensions, edges and corners both give eight neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Connectivity {
    /// The 6 voxels that share a face.
    #[default]
    Faces = 1,
    /// The 18 voxels that share a face or an edge.
    Edges = 2,
    /// The 26 voxels that share a face, an edge or a corner.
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

/// Labelling of the voxels above a threshold, or of a mask. Each time point and channel is numbered
/// from 1. It writes uint32, or uint64 if the count needs it; for a series, if a count could.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Label {
    foreground: Foreground,
    connectivity: Connectivity,
    smooth: Option<Smooth>,
    min_size: u64,
    max_size: u64,
    periodic: Periodic,
    table: Option<PathBuf>,
    preview: Option<PathBuf>,
    /// The most components that uint32 serves for.
    narrow_limit: u64,
}

/// Which voxels get a label.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Foreground {
    Above(f64),
    NotZero,
    /// The voxels that are not zero. Only equal values join.
    ByValue,
}

impl Label {
    /// Labels the voxels whose value, as an `f64`, is strictly above `threshold`. NaN never is.
    pub fn new(threshold: f64) -> Self {
        Self { foreground: Foreground::Above(threshold), ..Self::of_mask() }
    }

    /// Labels the voxels that are not zero, and joins only those of equal value, as cc3d does.
    pub fn by_value() -> Self {
        Self { foreground: Foreground::ByValue, ..Self::of_mask() }
    }

    /// Labels the voxels that are not zero.
    pub fn of_mask() -> Self {
        Self {
            foreground: Foreground::NotZero,
            connectivity: Connectivity::Faces,
            smooth: None,
            min_size: 0,
            max_size: u64::MAX,
            periodic: Periodic::default(),
            table: None,
            preview: None,
            narrow_limit: u32::MAX.into(),
        }
    }

    /// Sets the count above which labels widen. This is no part of the API: a test cannot afford
    /// the 2^32 components that make labels widen.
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

    /// Makes components of more voxels background. The others are numbered without gaps.
    pub fn max_size(self, max_size: u64) -> Self {
        Self { max_size, ..self }
    }

    /// Joins the two ends of every axis.
    pub fn periodic(self) -> Self {
        Self { periodic: Periodic::All, ..self }
    }

    /// Joins the two ends of these spatial axes, counted from the slowest.
    pub fn periodic_axes(self, axes: impl Into<Vec<usize>>) -> Self {
        Self { periodic: Periodic::Axes(axes.into()), ..self }
    }

    /// Also writes a CSV file with each component's size, bounding box and centroid, and the sum,
    /// mean and maximum of the input's own values in it.
    pub fn table(self, path: impl Into<PathBuf>) -> Self {
        Self { table: Some(path.into()), ..self }
    }

    /// Also draws the three slices through the middle, with the labels in colour, as a PNG file. Of
    /// a series it shows the first time point and channel.
    pub fn preview(self, path: impl Into<PathBuf>) -> Self {
        Self { preview: Some(path.into()), ..self }
    }

    /// Labels `input` into `output`, whose extension names its format, and gives every rank the
    /// figures.
    ///
    /// # Errors
    /// If an option is out of range, a file cannot be used, or the budget is too small.
    pub fn run(
        &self,
        runtime: &Runtime,
        input: &Input,
        output: impl AsRef<Path>,
    ) -> Result<Components> {
        let volume = Volume::open(input.clone()).then(self.clone());
        let report = volume.write(runtime, &Output::new(output.as_ref()))?;
        Ok(report.components.expect("the chain has a label"))
    }
}

impl GlobalStep for Label {
    type Pass = Labelling;

    fn name(&self) -> &str {
        "label"
    }

    fn pass(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Labelling> {
        Labelling::new(self, walk, input)
    }

    fn report(pass: Labelling, walk: &mut Walk<'_>) {
        pass.report(walk);
    }
}

impl From<Label> for Step {
    fn from(mut label: Label) -> Self {
        match label.preview.take() {
            Some(path) => Self::global(label).with_preview(path),
            None => Self::global(label),
        }
    }
}
