//! A volume that is being written. It appears whole when it is committed, or not at all.

mod file;
mod folder;
mod layout;
mod resume_folder;
mod slices;

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use gabion::Result;

use self::file::FileDraft;
pub(super) use self::folder::FolderClaim;
use self::layout::FileFormat;
pub(super) use self::layout::{Chunking, Header, Layout, NextExtent};
use self::slices::SlicesDraft;
use super::tiff::Flavour;
use super::{Compressor, extension, zarr};
use crate::engine::Destination;
use crate::error::argument;
use crate::job::Job;
use crate::metadata::{Naming, letters};
use crate::region::{Shape, Z, one_frame, voxel_count};
use crate::{Axis, Metadata, VolumeError};

/// The width of a default chunk by the number of spatial axes, so that a chunk has 2^18 voxels.
const CHUNK_WIDTHS: [u64; 3] = [1 << 18, 512, 64];
const MAX_CHUNK_LEN: u64 = 1 << 27;

/// Where a volume is written, and how it is stored there.
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    pub(super) path: PathBuf,
    pub(super) chunks: Option<Vec<u64>>,
    /// The shape of a shard. An empty list asks for no shards.
    pub(super) shards: Option<Vec<u64>>,
    pub(super) compressor: Option<Compressor>,
    pub(super) zarr_version: Option<u8>,
    pub(super) levels: Option<Levels>,
    pub(crate) is_resumed: bool,
}

/// How many levels an OME-Zarr pyramid has. It is read from a number, or from `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Levels {
    /// As many levels as it takes for the last to fit one chunk of the default shape.
    Auto,
    /// This many levels, with the volume itself.
    Count(u32),
}

impl FromStr for Levels {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        match (text.trim().parse(), text.trim()) {
            (Ok(count @ 1..), _) => Ok(Self::Count(count)),
            (_, word) if word.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(VolumeError::Argument("the levels are a number from 1 on, or auto".into())),
        }
    }
}

/// An output, from its plan to its commit.
pub(crate) trait Draft: Destination {
    fn path(&self) -> &Path;

    /// Returns whether the output is a label image in an OME image, which may be the input.
    fn is_label_image(&self) -> bool {
        false
    }

    /// Fails unless the output may take the place of the folder that is at its local path.
    fn require_folder_replaceable(&self) -> io::Result<()> {
        Err(io::ErrorKind::IsADirectory.into())
    }

    /// Creates the output's draft before any work is done, so that a wrong path fails at once. A
    /// run that may resume has a `fingerprint`. *Collective.*
    fn claim(&mut self, job: &Job<'_>, fingerprint: Option<u64>) -> Result<()>;

    /// Gives the output its name. All its targets must have been dropped. *Collective.*
    fn commit(self: Box<Self>, job: &Job<'_>) -> Result<()>;
}

/// What a name asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    File { format: FileFormat, is_gzipped: bool },
    Slices,
    Zarr { is_image: bool },
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (stem, is_gzipped) =
            name.strip_suffix(".gz").map_or((&*name, false), |stem| (stem, true));
        let (base, extension) = stem.rsplit_once('.').unwrap_or((stem, ""));
        let is_ome = base.ends_with(".ome");
        let format = match extension {
            _ if zarr::image_of_labels(path).is_some() => {
                return Some(Self::Zarr { is_image: true });
            }
            "zarr" if !is_gzipped => return Some(Self::Zarr { is_image: is_ome }),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => return Some(Self::Slices),
            "npy" => FileFormat::Npy,
            "raw" => FileFormat::Raw,
            "tif" | "tiff" | "btf" => {
                FileFormat::Tiff(if is_ome { Flavour::Ome } else { Flavour::ImageJ })
            }
            "nii" => FileFormat::Nifti,
            "mrc" | "map" | "rec" => FileFormat::Mrc,
            _ if is_gzipped || extension::is_foreign(extension) => return None,
            "h5" | "hdf5" | "hdf" => FileFormat::Hdf5,
            _ => FileFormat::Npy,
        };
        Some(Self::File { format, is_gzipped })
    }
}

impl Output {
    /// Creates the output at `path`, whose extension names its format: `.npy`, `.raw`, `.tif`,
    /// `.ome.tif`, `.h5`, `.nii`, `.mrc`, `.zarr` or `.ome.zarr`. A path that ends in `/` is a
    /// folder of TIFF slices, and `IMAGE.ome.zarr/labels/NAME` a label image. A Zarr store may have
    /// an `s3://` address.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            chunks: None,
            shards: None,
            compressor: None,
            zarr_version: None,
            levels: None,
            is_resumed: false,
        }
    }

    /// Sets the chunks of Zarr or HDF5: one length for all spatial axes, one for each of those, or
    /// one for every axis. By default a chunk has 2^18 voxels of one time point and channel.
    pub fn chunks(self, shape: impl Into<Vec<u64>>) -> Self {
        Self { chunks: Some(shape.into()), ..self }
    }

    /// Sets the shards of Zarr 3, in voxels, as [`chunks`](Self::chunks) are set. An empty list
    /// gives each chunk a file of its own. By default a large array has shards.
    pub fn shards(self, shape: impl Into<Vec<u64>>) -> Self {
        Self { shards: Some(shape.into()), ..self }
    }

    /// Sets the compressor of Zarr, HDF5 or TIFF. The default is zstd for Zarr, and else none.
    pub fn compressor(self, compressor: Compressor) -> Self {
        Self { compressor: Some(compressor), ..self }
    }

    /// Sets the version of Zarr: 3, with OME-Zarr 0.5, which is the default; or 2, with OME-Zarr
    /// 0.4.
    pub fn zarr_version(self, version: u8) -> Self {
        Self { zarr_version: Some(version), ..self }
    }

    /// Gives an OME-Zarr image a pyramid.
    pub fn levels(self, levels: Levels) -> Self {
        Self { levels: Some(levels), ..self }
    }

    /// Sets whether finished work is kept in a folder beside the output, whose name ends in
    /// `.resume`. The same call on the same inputs then goes on from there, and any other starts
    /// afresh. Only the last pass resumes, and only if its steps are local.
    pub fn resume(self, is_resumed: bool) -> Self {
        Self { is_resumed, ..self }
    }

    /// Returns the error for an output that cannot be as it is asked for.
    pub(super) fn refusal(&self, problem: &str) -> gabion::Error {
        argument(format!("cannot write {:?}: {problem}", self.path))
    }

    /// Chooses the format, and checks that the options are its own. *Collective.*
    pub(crate) fn prepare(&self, job: &Job<'_>) -> Result<Box<dyn Draft>> {
        let known = "an output is .npy, .raw, .tif, .ome.tif, .h5, .nii, .mrc, .zarr, \
            .ome.zarr, or a folder/ of slices";
        let format = Format::of(&self.path).ok_or_else(|| self.refusal(known))?;
        let is_zarr = matches!(format, Format::Zarr { .. });
        let is_hdf5 = matches!(format, Format::File { format: FileFormat::Hdf5, .. });
        let is_tiff = matches!(
            format,
            Format::Slices | Format::File { format: FileFormat::Tiff(_), is_gzipped: false }
        );
        let is_routed = job.runtime.stripes.is_some()
            || job.runtime.offload.is_some()
            || gabion::io::is_served(&self.path);
        let is_address = zarr::is_address(&self.path);
        for (is_wrong, problem) in [
            (
                is_address && !is_zarr,
                "only a Zarr store can have an address; end it in .zarr or .ome.zarr",
            ),
            (self.chunks.is_some() && !is_zarr && !is_hdf5, "--chunks is for Zarr and HDF5"),
            (
                self.compressor.is_some() && !is_zarr && !is_hdf5 && !is_tiff,
                "--compressor is for Zarr, HDF5 and TIFF",
            ),
            (
                (self.shards.is_some() || self.zarr_version.is_some()) && !is_zarr,
                "--shards and --zarr-version are for Zarr",
            ),
            (
                self.levels.is_some() && format != Format::Zarr { is_image: true },
                "--levels is for a name that ends in .ome.zarr",
            ),
            (
                is_routed && is_zarr,
                "a Zarr store is a folder, and can be neither striped nor offloaded",
            ),
            (
                is_routed && format == Format::Slices,
                "a folder can be neither striped nor offloaded",
            ),
            (
                self.is_resumed && (is_routed || is_address),
                "an output that is striped, offloaded or remote cannot resume",
            ),
        ] {
            if is_wrong {
                return Err(self.refusal(problem));
            }
        }
        Ok(match format {
            Format::File { format, is_gzipped } => {
                Box::new(FileDraft::new(self.clone(), format, is_gzipped))
            }
            Format::Slices => Box::new(SlicesDraft::new(self.clone())),
            Format::Zarr { is_image } => {
                Box::new(zarr::StoreDraft::new(job, self.clone(), is_image)?)
            }
        })
    }

    /// Spreads the `lengths` of the option `name` over the engine's axes.
    pub(super) fn spread(&self, metadata: &Metadata, lengths: &[u64], name: &str) -> Result<Shape> {
        let shape = match metadata.spread(lengths, 1, name) {
            Ok(spatial) => one_frame(spatial),
            Err(_) if lengths.len() == metadata.shape.len() => metadata.expand(lengths, 1),
            Err(_) => {
                return Err(self.refusal(&format!("{name} needs one length, or one for each axis")));
            }
        };
        if shape.contains(&0) {
            Err(self.refusal(&format!("the lengths of {name} must be above 0")))
        } else {
            Ok(shape)
        }
    }

    /// Returns the chunks of an array, cut to the shape `limit`.
    pub(super) fn chunk(&self, metadata: &Metadata, limit: Shape) -> Result<Shape> {
        let wanted = match &self.chunks {
            Some(lengths) => self.spread(metadata, lengths, "--chunks")?,
            None => default_chunk(metadata),
        };
        let chunk: Shape = std::array::from_fn(|axis| wanted[axis].min(limit[axis]).max(1));
        if voxel_count(&chunk) > MAX_CHUNK_LEN {
            return Err(self.refusal(&format!("a chunk has at most {MAX_CHUNK_LEN} voxels")));
        }
        Ok(chunk)
    }

    /// Warns if a format that fixes its axes cannot keep those of `metadata`. It stores the `slots`
    /// in this order, and perhaps calls the spatial ones by fixed `names`.
    pub(super) fn warn_of_axes(
        &self,
        job: &Job<'_>,
        metadata: &Metadata,
        slots: [usize; 5],
        names: Option<&[Axis]>,
    ) {
        let own_slots = metadata.slots();
        let position = |slot: usize| own_slots.iter().position(|&own| own == slot);
        let stored =
            Vec::from_iter(slots.into_iter().filter_map(position).map(|axis| metadata.axes[axis]));
        if stored != metadata.axes {
            let own = letters(&metadata.axes);
            let stored = letters(&stored);
            let warning = format!(
                "its format cannot have the axes in the order {own}, so they are stored as {stored}"
            );
            job.warn(&self.path, &warning);
        }
        let spatial = metadata.spatial_axes();
        if let Some(names) =
            names.filter(|&names| metadata.naming == Naming::Stated && names != spatial)
        {
            let own = letters(&spatial);
            let names = letters(names);
            let warning = format!(
                "the order of the axes is kept, but its format will call the axes {own} by the \
                names {names}"
            );
            job.warn(&self.path, &warning);
        }
    }
}

pub(super) fn default_chunk(metadata: &Metadata) -> Shape {
    let mut chunk = [1; 5];
    chunk[Z..].fill(CHUNK_WIDTHS[metadata.spatial_count() - 1]);
    chunk
}
