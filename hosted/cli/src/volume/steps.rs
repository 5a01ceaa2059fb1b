//! The steps, and their own options. Each is a command, and a step of `gabion run`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use gabion_volume::{Cast, Connectivity, Cutoff, Downsample, Dtype, Input, Label, Lengths, Mask};
use gabion_volume::{Method, Mode, Smooth, Step, Threshold, Volume};

use crate::arguments::examples;
use crate::setting::with;
use crate::values::List;

/// The options of one step.
pub(crate) trait StepOptions {
    fn step(&self) -> Step;

    /// The files that they name.
    fn paths(&self) -> Vec<&Path> {
        Vec::new()
    }
}

/// Registers each step under its name, with the type of its options.
macro_rules! steps {
    ($($name:ident: $options:ty,)*) => {
        #[derive(Debug, Subcommand)]
        pub(crate) enum StepArguments {
            $($name($options),)*
        }

        impl StepArguments {
            pub(crate) fn options(&self) -> &dyn StepOptions {
                match self {
                    $(Self::$name(options) => options,)*
                }
            }
        }
    };
}

steps! {
    Smooth: SmoothOptions,
    Threshold: ThresholdOptions,
    Label: LabelOptions,
    Mask: MaskOptions,
    Cast: CastOptions,
    Downsample: DownsampleOptions,
}

/// Smooth with a Gaussian, as scipy.ndimage.gaussian_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion smooth scan.npy smooth.npy --sigma 1,2,2 --memory 256MiB"
))]
pub(crate) struct SmoothOptions {
    /// The standard deviation, for all spatial axes or for each: in voxels, or with a unit as in
    /// 1.5um
    #[arg(long, value_name = "S|S,S,S", allow_hyphen_values = true)]
    sigma: Lengths,
    /// Cut the Gaussian at this many standard deviations
    #[arg(long, value_name = "T", default_value_t = 4.0, allow_negative_numbers = true)]
    truncate: f64,
    /// What lies beyond the edges: reflect, nearest, mirror, wrap or constant (zero)
    #[arg(long, default_value = "reflect")]
    mode: Mode,
}

impl StepOptions for SmoothOptions {
    fn step(&self) -> Step {
        Smooth::with_lengths(self.sigma.clone()).truncate(self.truncate).mode(self.mode).into()
    }
}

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
    /// Drop components of fewer voxels
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_size: u64,
    /// Join the two ends of every spatial axis, or of those listed, as in --periodic=0,2
    #[arg(long, value_name = "AXES", num_args = 0..=1, require_equals = true)]
    periodic: Option<Option<List<usize>>>,
    /// Write each component's size, bounding box, centroid, sum, mean and maximum
    #[arg(long, value_name = "FILE.csv")]
    table: Option<PathBuf>,
    /// Draw the three slices through the middle, with the labels in colour
    #[arg(long, value_name = "FILE.png")]
    preview: Option<PathBuf>,
}

impl StepOptions for LabelOptions {
    fn step(&self) -> Step {
        let label = self.threshold.map_or_else(Label::of_mask, Label::new);
        let label = label.connectivity(self.connectivity).min_size(self.min_size);
        let label = with(label, self.sigma.clone().map(Smooth::with_lengths), Label::smooth);
        let label = with(label, self.table.as_ref(), Label::table);
        let label = with(label, self.preview.as_ref(), Label::preview);
        match &self.periodic {
            None => label.into(),
            Some(None) => label.periodic().into(),
            Some(Some(axes)) => label.periodic_axes(&axes.0[..]).into(),
        }
    }

    fn paths(&self) -> Vec<&Path> {
        self.table.iter().chain(&self.preview).map(PathBuf::as_path).collect()
    }
}

/// Set the voxels outside a mask to zero
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion mask scan.nii.gz brain.nii.gz --with brain_mask.nii.gz"))]
pub(crate) struct MaskOptions {
    /// The voxels where this volume is not zero are kept
    #[arg(long, value_name = "FILE")]
    with: PathBuf,
    /// Which array of FILE, if it holds several
    #[arg(long, value_name = "NAME")]
    with_dataset: Option<String>,
}

impl StepOptions for MaskOptions {
    fn step(&self) -> Step {
        Mask::with(volume(&self.with, self.with_dataset.as_deref())).into()
    }

    fn paths(&self) -> Vec<&Path> {
        vec![&self.with]
    }
}

/// Change the type. Values are rounded to even, and those beyond the type get its nearest
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion cast scan.zarr small.zarr --to uint8 --range 500,40000"))]
pub(crate) struct CastOptions {
    /// One of NumPy's names: bool, uint8, int16, float32, ...
    #[arg(long, value_name = "TYPE")]
    to: Dtype,
    /// First map this range onto the type's, which for floats is 0 to 1
    #[arg(long, value_name = "LOW,HIGH", allow_hyphen_values = true, value_parser = range)]
    range: Option<[f64; 2]>,
}

fn range(text: &str) -> Result<[f64; 2], String> {
    let List(ends) = text.parse()?;
    ends.try_into().map_err(|_| "a range is two numbers, as in 0,4095".into())
}

impl StepOptions for CastOptions {
    fn step(&self) -> Step {
        with(Cast::to(self.to), self.range, |cast, [low, high]| cast.range(low, high)).into()
    }
}

/// Make a volume smaller by whole factors
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion downsample scan.ome.zarr overview.tif --factor 2,8,8"))]
pub(crate) struct DownsampleOptions {
    /// The size of a box, for all spatial axes or for each
    #[arg(long, value_name = "N|Z,Y,X")]
    factor: List<u64>,
    /// mean, mode, max or first [default: mode for masks and labels, else mean]
    #[arg(long)]
    method: Option<Method>,
}

impl StepOptions for DownsampleOptions {
    fn step(&self) -> Step {
        with(Downsample::new(&self.factor.0[..]), self.method, Downsample::method).into()
    }
}

/// The volume of a file that a step reads besides its input.
fn volume(path: &Path, dataset: Option<&str>) -> Volume {
    Volume::open(with(Input::new(path), dataset, Input::dataset))
}
