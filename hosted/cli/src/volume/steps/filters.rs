//! The filters with a Gaussian, and those over a box.

use clap::Args;
use gabion_volume::{BoxFilter, Derivative, Lengths, Mode, Smooth, Step};

use super::StepOptions;
use crate::options::examples;
use crate::values::List;

// A doc comment on shared options would become the help of each command that has them.
#[derive(Debug, Args)]
struct GaussianArguments {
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

#[derive(Debug, Args)]
struct BoxArguments {
    /// The voxels of the box, for all spatial axes or for each
    #[arg(long, value_name = "N|Z,Y,X", allow_hyphen_values = true)]
    size: List<u64>,
    /// What lies beyond the edges: reflect, nearest, mirror, wrap or constant (zero)
    #[arg(long, default_value = "reflect")]
    mode: Mode,
}

impl BoxArguments {
    fn step(&self, filter: fn(Vec<u64>) -> BoxFilter) -> Step {
        filter(self.size.0.clone()).mode(self.mode).into()
    }
}

/// Smooth with a Gaussian, as scipy.ndimage.gaussian_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!(
    "gabion smooth scan.npy smooth.npy --sigma 1,2,2 --memory 256MiB"
))]
pub(crate) struct SmoothOptions {
    #[command(flatten)]
    gaussian: GaussianArguments,
}

impl StepOptions for SmoothOptions {
    fn step(&self) -> Step {
        let GaussianArguments { sigma, truncate, mode } = &self.gaussian;
        Smooth::with_lengths(sigma.clone()).truncate(*truncate).mode(*mode).into()
    }
}

/// Find edges: the gradient's magnitude, as scipy.ndimage.gaussian_gradient_magnitude does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion gradient scan.tif edges.tif --sigma 1.5"))]
pub(crate) struct GradientOptions {
    #[command(flatten)]
    gaussian: GaussianArguments,
}

impl StepOptions for GradientOptions {
    fn step(&self) -> Step {
        let GaussianArguments { sigma, truncate, mode } = &self.gaussian;
        Derivative::gradient(sigma.clone()).truncate(*truncate).mode(*mode).into()
    }
}

/// Find spots: the Laplacian, as scipy.ndimage.gaussian_laplace does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion laplace scan.tif spots.tif --sigma 2"))]
pub(crate) struct LaplaceOptions {
    #[command(flatten)]
    gaussian: GaussianArguments,
}

impl StepOptions for LaplaceOptions {
    fn step(&self) -> Step {
        let GaussianArguments { sigma, truncate, mode } = &self.gaussian;
        Derivative::laplace(sigma.clone()).truncate(*truncate).mode(*mode).into()
    }
}

/// Remove noise and keep edges, as scipy.ndimage.median_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion median scan.tif clean.tif --size 3"))]
pub(crate) struct MedianOptions {
    #[command(flatten)]
    window: BoxArguments,
}

impl StepOptions for MedianOptions {
    fn step(&self) -> Step {
        self.window.step(BoxFilter::median)
    }
}

/// Take the least value of a box, as scipy.ndimage.minimum_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion minimum scan.tif low.tif --size 1,9,9"))]
pub(crate) struct MinimumOptions {
    #[command(flatten)]
    window: BoxArguments,
}

impl StepOptions for MinimumOptions {
    fn step(&self) -> Step {
        self.window.step(BoxFilter::minimum)
    }
}

/// Take the greatest value of a box, as scipy.ndimage.maximum_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion maximum scan.tif high.tif --size 5"))]
pub(crate) struct MaximumOptions {
    #[command(flatten)]
    window: BoxArguments,
}

impl StepOptions for MaximumOptions {
    fn step(&self) -> Step {
        self.window.step(BoxFilter::maximum)
    }
}

/// Take the mean of a box as float32, as scipy.ndimage.uniform_filter does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion mean pores.tif porosity.tif --size 51"))]
pub(crate) struct MeanOptions {
    #[command(flatten)]
    window: BoxArguments,
}

impl StepOptions for MeanOptions {
    fn step(&self) -> Step {
        self.window.step(BoxFilter::mean)
    }
}

/// Keep what is bright and smaller than a box, as scipy.ndimage.white_tophat does
#[derive(Debug, Args)]
#[command(after_help = examples!("gabion tophat cells.tif flat.tif --size 1,25,25"))]
pub(crate) struct TophatOptions {
    #[command(flatten)]
    window: BoxArguments,
}

impl StepOptions for TophatOptions {
    fn step(&self) -> Step {
        self.window.step(BoxFilter::tophat)
    }
}
