//! The options that all volume commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use gabion_volume::{Axis, Compressor, Crop, Lengths, Levels, VolumeError};

use super::steps::StepArguments;
use crate::options::{OffloadArguments, Options, StripeArguments};
use crate::values::List;

#[derive(Debug, Args)]
pub(crate) struct InfoArguments {
    #[command(flatten)]
    pub(crate) input: InputArguments,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct StatsArguments {
    /// The number of equal bins between the least and the greatest value
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub(crate) bins: u32,
    /// Fractions from 0 to 1
    #[arg(
        long,
        value_name = "Q,Q,...",
        default_value = "0.05,0.5,0.95",
        allow_hyphen_values = true
    )]
    pub(crate) quantiles: List<f64>,
    #[command(flatten)]
    pub(crate) input: InputArguments,
    #[command(flatten)]
    pub(crate) blocks: BlockArguments,
    #[command(flatten)]
    pub(crate) options: Options,
}

// All that a command which writes a volume has besides its steps. A doc comment would become its
// help.
#[derive(Debug, Args)]
pub(crate) struct WriteArguments {
    #[command(flatten)]
    pub(crate) input: InputArguments,
    #[command(flatten)]
    pub(crate) blocks: BlockArguments,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
    #[command(flatten)]
    pub(crate) options: Options,
}

impl WriteArguments {
    /// Lists the files that the command reads and writes with these `steps`.
    pub(crate) fn paths<'a>(&'a self, steps: &'a [StepArguments]) -> Vec<&'a Path> {
        let of_steps = steps.iter().flat_map(|step| step.options().paths());
        let own = [&*self.input.path, &self.output.path].into_iter();
        own.chain(self.output.preview.as_deref()).chain(of_steps).collect()
    }
}

#[derive(Debug, Args)]
pub(crate) struct InputArguments {
    /// A .npy, raw, TIFF, HDF5, NIfTI, Analyze, MRC or NRRD file, a folder of TIFF slices,
    /// or a Zarr store, also at s3:// or https://
    #[arg(id = "IN")]
    pub(crate) path: PathBuf,
    /// The shape of a raw IN, slowest axis first
    #[arg(long, value_name = "Z,Y,X", help_heading = "Input")]
    pub(crate) shape: Option<List<u64>>,
    /// The type of a raw IN, by NumPy's names: uint8, float32, '>u2', ...
    #[arg(long, value_name = "TYPE", help_heading = "Input")]
    pub(crate) dtype: Option<String>,
    /// Which array to read, if an HDF5 or Zarr IN holds several
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    pub(crate) dataset: Option<String>,
    /// If IN states a scale or a missing value, as netCDF does, apply it. That gives float64
    #[arg(long, help_heading = "Input")]
    pub(crate) apply_scale: bool,
    /// Name IN's axes, slowest first, where the file does not or names them wrongly
    #[arg(long, value_name = "tczyx", value_parser = axes, help_heading = "Input")]
    pub(crate) axes: Option<List<Axis>>,
    /// State the size of a voxel, for all spatial axes or for each, as in 2,0.5,0.5um
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true, help_heading = "Input")]
    pub(crate) voxel_size: Option<Lengths>,
    /// Take a box, as Python slices of the spatial axes: 10:200,:,64:
    #[arg(long, value_name = "SLICES", allow_hyphen_values = true, help_heading = "Input")]
    pub(crate) crop: Option<Crop>,
    /// Take one channel, and drop that axis [default: each is processed by itself]
    #[arg(long, value_name = "N|NAME", allow_negative_numbers = true, help_heading = "Input")]
    pub(crate) channel: Option<String>,
    /// Take one time point, and drop that axis [default: each is processed by itself]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Input")]
    pub(crate) time: Option<i64>,
}

#[derive(Debug, Args)]
pub(crate) struct OutputArguments {
    /// A .npy, .raw, .tif, .ome.tif, .h5, .nii[.gz], .mrc, .zarr or .ome.zarr to write, a FOLDER/
    /// of slices, or IMAGE.ome.zarr/labels/NAME. It appears whole or not at all
    #[arg(id = "OUT")]
    pub(crate) path: PathBuf,
    /// The chunks of Zarr or HDF5, for all spatial axes or for each [default: 64, or 512 in 2-D]
    #[arg(long, value_name = "N|Z,Y,X", help_heading = "Output")]
    pub(crate) chunks: Option<List<u64>>,
    /// The shards of Zarr 3, in voxels, or none [default: chosen to keep the files few]
    #[arg(long, value_name = "N|Z,Y,X|none", value_parser = shards, help_heading = "Output")]
    pub(crate) shards: Option<List<u64>>,
    /// zstd, gzip, blosc (Zarr), lzw (TIFF) or none, perhaps with a level as in zstd:5 [default:
    /// zstd for Zarr, else none]
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    pub(crate) compressor: Option<Compressor>,
    /// 3 for OME-Zarr 0.5, or 2 for OME-Zarr 0.4 [default: 3]
    #[arg(long, value_name = "2|3", help_heading = "Output")]
    pub(crate) zarr_version: Option<u8>,
    /// The levels of an OME-Zarr pyramid [default: 1]
    #[arg(long, value_name = "N|auto", help_heading = "Output")]
    pub(crate) levels: Option<Levels>,
    /// Keep finished work in OUT.resume, and go on from there when the same command is run again
    #[arg(long, help_heading = "Output")]
    pub(crate) resume: bool,
    /// Draw the three slices through the middle of the result. Labels are in colour, over IN
    #[arg(long, value_name = "FILE.png", help_heading = "Output")]
    pub(crate) preview: Option<PathBuf>,
    /// Flush OUT to the medium before reporting success
    #[arg(long, help_heading = "Output")]
    pub(crate) sync: bool,
    #[command(flatten)]
    pub(crate) stripes: StripeArguments,
    /// Whether OUT is the table of the last step, and no volume is written.
    #[arg(skip)]
    pub(crate) is_table: bool,
}

impl OutputArguments {
    /// Returns whether an option is given that only a volume can follow.
    pub(crate) fn describes_volume(&self) -> bool {
        let Self { chunks, shards, compressor, zarr_version, levels, resume, .. } = self;
        let has_shape = chunks.is_some() || shards.is_some() || levels.is_some();
        has_shape || compressor.is_some() || zarr_version.is_some() || *resume
    }
}

#[derive(Debug, Args)]
pub(crate) struct BlockArguments {
    /// The blocks to cut the volume into [default: chosen from the shape and the budget]
    #[arg(long = "blocks", value_name = "N", help_heading = "Resources")]
    pub(crate) count: Option<u32>,
    /// Where to put what does not fit the budget [default: the temporary folder]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    pub(crate) spill_dir: Option<PathBuf>,
    /// Print the passes, the peak memory and the scratch room, and do nothing
    #[arg(long, help_heading = "Resources")]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) offload: OffloadArguments,
}

fn axes(text: &str) -> Result<List<Axis>, VolumeError> {
    Axis::parse_all(text).map(List)
}

fn shards(text: &str) -> Result<List<u64>, String> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(List(Vec::new())) } else { text.parse() }
}
