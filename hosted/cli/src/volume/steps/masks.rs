//! The steps that make a mask, and those that clean one.

use std::path::{Path, PathBuf};

use clap::Args;
use gabion_volume::{ClearBorder, Connectivity, Cutoff, FillHoles, Lengths, Morphology};
use gabion_volume::{Step, Threshold};

use super::{StepOptions, volume};
use crate::invocation::with;
use crate::options::examples;

/// Make a mask of the voxels above or below a value
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion threshold scan.tif mask.tif --above otsu",
    "gabion threshold ct.zarr pores.zarr --below p5 --within sample.zarr"
))]
pub(crate) struct ThresholdOptions {
    /// Keep what is strictly above a number, a percentile such as p99, otsu, li or triangle
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    above: Option<Cutoff>,
    /// Keep what is strictly below it
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    below: Option<Cutoff>,
    /// Compute T only from the voxels where this volume is not zero. All are compared with it
    #[arg(long, value_name = "MASK")]
    within: Option<PathBuf>,
    /// Which array of MASK, if it holds several
    #[arg(long, value_name = "NAME", requires = "within")]
    within_dataset: Option<String>,
}

impl StepOptions for ThresholdOptions {
    fn step(&self) -> Step {
        let threshold = with(Threshold::new(), self.above, Threshold::above);
        let threshold = with(threshold, self.below, Threshold::below);
        let mask = self.within.as_ref().map(|path| volume(path, self.within_dataset.as_deref()));
        with(threshold, mask, Threshold::within).into()
    }

    fn paths(&self) -> Vec<&Path> {
        self.within.as_deref().into_iter().collect()
    }
}

#[derive(Debug, Args)]
struct BallArguments {
    /// The radius of the ball, for all spatial axes or for each: in voxels, or with a unit as in
    /// 20um
    #[arg(long, value_name = "R|R,R,R", allow_hyphen_values = true)]
    radius: Lengths,
}

/// Shrink a mask by a ball, as skimage.morphology.isotropic_erosion does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion erode mask.tif core.tif --radius 3"))]
pub(crate) struct ErodeOptions {
    #[command(flatten)]
    ball: BallArguments,
}

impl StepOptions for ErodeOptions {
    fn step(&self) -> Step {
        Morphology::erode(self.ball.radius.clone()).into()
    }
}

/// Grow a mask by a ball, as skimage.morphology.isotropic_dilation does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion dilate mask.ome.zarr near.ome.zarr --radius 20um"))]
pub(crate) struct DilateOptions {
    #[command(flatten)]
    ball: BallArguments,
}

impl StepOptions for DilateOptions {
    fn step(&self) -> Step {
        Morphology::dilate(self.ball.radius.clone()).into()
    }
}

/// Remove from a mask what is thinner than a ball: erode, then dilate
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion opening mask.tif clean.tif --radius 2"))]
pub(crate) struct OpeningOptions {
    #[command(flatten)]
    ball: BallArguments,
}

impl StepOptions for OpeningOptions {
    fn step(&self) -> Step {
        Morphology::opening(self.ball.radius.clone()).into()
    }
}

/// Close the gaps of a mask that are narrower than a ball: dilate, then erode
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion closing mask.tif solid.tif --radius 2"))]
pub(crate) struct ClosingOptions {
    #[command(flatten)]
    ball: BallArguments,
}

impl StepOptions for ClosingOptions {
    fn step(&self) -> Step {
        Morphology::closing(self.ball.radius.clone()).into()
    }
}

/// Fill the closed holes of a mask, as scipy.ndimage.binary_fill_holes does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion fill-holes mask.tif solid.tif"))]
pub(crate) struct FillHolesOptions {
    /// The neighbours of a voxel of the background: by face, also by edge, or also by corner
    #[arg(long, value_name = "6|18|26", default_value = "6")]
    connectivity: Connectivity,
}

impl StepOptions for FillHolesOptions {
    fn step(&self) -> Step {
        FillHoles::new().connectivity(self.connectivity).into()
    }
}

/// Remove the objects that touch the border, as skimage.segmentation.clear_border does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion clear-border labels.tif whole.tif"))]
pub(crate) struct ClearBorderOptions {}

impl StepOptions for ClearBorderOptions {
    fn step(&self) -> Step {
        ClearBorder::new().into()
    }
}
