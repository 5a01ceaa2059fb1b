//! The steps that find objects, and split those that touch.

use std::path::{Path, PathBuf};

use clap::Args;
use gabion_volume::{Connectivity, Distance, Label, Lengths, Maxima, Separate, Smooth, Spacing};
use gabion_volume::{Step, Watershed};

use super::{StepOptions, volume};
use crate::invocation::with;
use crate::options::examples;
use crate::values::List;

#[derive(Debug, Args)]
struct ComponentArguments {
    /// Drop components of fewer voxels
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_size: u64,
    /// Drop components of more voxels
    #[arg(long, value_name = "N")]
    max_size: Option<u64>,
    /// Write each component's size, bounding box, centroid, sum, mean and maximum
    #[arg(long, value_name = "FILE.csv")]
    table: Option<PathBuf>,
}

#[derive(Debug, Args)]
struct SpacingArguments {
    /// The length of a step, for all spatial axes or for each, or auto for the voxel size
    /// [default: 1]
    #[arg(long, value_name = "Z,Y,X|auto", allow_hyphen_values = true)]
    spacing: Option<Spacing>,
}

/// Number the connected components of a mask or above a threshold, as scipy.ndimage.label does
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion label scan.npy labels.npy --threshold 200 --min-size 50 --table parts.csv"
))]
pub(crate) struct LabelOptions {
    /// Voxels strictly above this are foreground [default: those that are not zero]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    threshold: Option<f64>,
    /// The neighbours of a voxel: by face, also by edge, or also by corner
    #[arg(long, value_name = "6|18|26", default_value = "6")]
    connectivity: Connectivity,
    /// Smooth first, with this standard deviation for all axes or one for each
    #[arg(long, value_name = "S|S,S,S", allow_hyphen_values = true)]
    sigma: Option<Lengths>,
    /// Join only voxels of equal value, as cc3d does
    #[arg(long, conflicts_with_all = ["threshold", "sigma"])]
    by_value: bool,
    /// Join the two ends of every spatial axis, or of those listed, as in --periodic=0,2
    #[arg(long, value_name = "AXES", num_args = 0..=1, require_equals = true)]
    periodic: Option<Option<List<usize>>>,
    #[command(flatten)]
    components: ComponentArguments,
}

impl StepOptions for LabelOptions {
    fn step(&self) -> Step {
        let ComponentArguments { min_size, max_size, table } = &self.components;
        let label = match self.threshold {
            Some(threshold) => Label::new(threshold),
            None if self.by_value => Label::by_value(),
            None => Label::of_mask(),
        };
        let label = label.connectivity(self.connectivity).min_size(*min_size);
        let label = with(label, *max_size, Label::max_size);
        let label = with(label, self.sigma.clone().map(Smooth::with_lengths), Label::smooth);
        let label = with(label, table.as_ref(), Label::table);
        match &self.periodic {
            None => label.into(),
            Some(None) => label.periodic().into(),
            Some(Some(axes)) => label.periodic_axes(&axes.0[..]).into(),
        }
    }

    fn paths(&self) -> Vec<&Path> {
        self.components.table.as_deref().into_iter().collect()
    }
}

/// Find the distance to the background, as scipy.ndimage.distance_transform_edt does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion distance mask.ome.zarr depth.ome.zarr --spacing auto"))]
pub(crate) struct DistanceOptions {
    #[command(flatten)]
    steps: SpacingArguments,
}

impl StepOptions for DistanceOptions {
    fn step(&self) -> Step {
        with(Distance::new(), self.steps.spacing.clone(), Distance::spacing).into()
    }
}

/// Make a mask of the maxima that stand above their surroundings
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion run depth.npy markers.npy maxima --height 1 ! label --connectivity 26"
))]
pub(crate) struct MaximaOptions {
    /// A maximum must be left by going down more than this before anything higher is reached
    #[arg(long, value_name = "H", allow_hyphen_values = true)]
    height: f64,
}

impl StepOptions for MaximaOptions {
    fn step(&self) -> Step {
        Maxima::new(self.height).into()
    }
}

/// Flood heights from markers, as skimage.segmentation.watershed does
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion watershed edges.tif cells.tif --markers nuclei.tif --mask tissue.tif"
))]
pub(crate) struct WatershedOptions {
    /// The labels that the floods start from
    #[arg(long, value_name = "FILE")]
    markers: PathBuf,
    /// Which array of the markers' FILE, if it holds several
    #[arg(long, value_name = "NAME")]
    markers_dataset: Option<String>,
    /// Flood only where this volume is not zero
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Which array of the mask's FILE, if it holds several
    #[arg(long, value_name = "NAME", requires = "mask")]
    mask_dataset: Option<String>,
    /// The neighbours of a voxel: by face, also by edge, or also by corner
    #[arg(long, value_name = "6|18|26", default_value = "6")]
    connectivity: Connectivity,
}

impl StepOptions for WatershedOptions {
    fn step(&self) -> Step {
        let watershed = Watershed::new(volume(&self.markers, self.markers_dataset.as_deref()));
        let mask = self.mask.as_ref().map(|path| volume(path, self.mask_dataset.as_deref()));
        with(watershed.connectivity(self.connectivity), mask, Watershed::mask).into()
    }

    fn paths(&self) -> Vec<&Path> {
        self.mask.iter().chain([&self.markers]).map(PathBuf::as_path).collect()
    }
}

/// Number the objects of a mask, and split those that touch at their necks
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion separate mask.tif grains.tif --height 1 --min-size 50 --preview grains.png"
))]
pub(crate) struct SeparateOptions {
    /// Split where the radius of a neck is more than this below that of the objects on both sides
    #[arg(long, value_name = "H", allow_hyphen_values = true)]
    height: f64,
    #[command(flatten)]
    steps: SpacingArguments,
    #[command(flatten)]
    components: ComponentArguments,
}

impl StepOptions for SeparateOptions {
    fn step(&self) -> Step {
        let ComponentArguments { min_size, max_size, table } = &self.components;
        let separate = Separate::new(self.height).min_size(*min_size);
        let separate = with(separate, *max_size, Separate::max_size);
        let separate = with(separate, self.steps.spacing.clone(), Separate::spacing);
        with(separate, table.as_ref(), Separate::table).into()
    }

    fn paths(&self) -> Vec<&Path> {
        self.components.table.as_deref().into_iter().collect()
    }
}
