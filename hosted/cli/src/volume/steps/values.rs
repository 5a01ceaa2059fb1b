//! The steps that change the values, the type or the grid of any volume.

use std::path::{Path, PathBuf};

use clap::Args;
use gabion_volume::{Cast, Downsample, Dtype, Mask, Method, Step};

use super::{StepOptions, volume};
use crate::invocation::with;
use crate::options::examples;
use crate::values::List;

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
