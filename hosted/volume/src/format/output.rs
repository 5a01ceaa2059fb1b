//! A volume that is being written. It appears whole when it is committed, or not at all.
//!
//! Operations write a flat array in C order. Where the format has that, it is the file's own. Else
//! it is a scratch file, which the commit copies.

use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use gabion::io::{File, Folder, Options};
use gabion::{Rank, Result};

use super::handle::BUFFER_BYTES;
use super::{Geometry, Problem, Source, extension, mrc, nifti, npy, raw, show_shape, tiff, zarr};
use crate::array::Array;
use crate::coding::Sample;
use crate::error::{argument, as_unwritable, unwritable};
use crate::job::Job;
use crate::{Dtype, stage};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Raw,
    Tiff,
    Nifti,
    Mrc,
    Zarr,
    OmeZarr,
}

impl Format {
    /// Also says whether the file is gzipped.
    fn of(path: &Path) -> Option<(Self, bool)> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (stem, is_gzipped) =
            name.strip_suffix(".gz").map_or((&*name, false), |stem| (stem, true));
        let format = match stem.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "npy" => Self::Npy,
            "raw" => Self::Raw,
            "tif" | "tiff" | "btf" => Self::Tiff,
            "nii" => Self::Nifti,
            "mrc" | "map" | "rec" => Self::Mrc,
            _ if is_gzipped => return None,
            "zarr" if stem.ends_with(".ome.zarr") => Self::OmeZarr,
            "zarr" => Self::Zarr,
            other if extension::is_well_known(other) => return None,
            _ => Self::Npy,
        };
        Some((format, is_gzipped))
    }

    /// The type that it stores for `dtype`, and all that comes before the voxels.
    fn header(
        self,
        shape: &[u64],
        dtype: Dtype,
        geometry: &Geometry,
    ) -> Result<(Dtype, Vec<u8>), Problem> {
        Ok(match self {
            Self::OmeZarr if shape.len() == 1 => {
                return Err("an OME image has two or three axes".into());
            }
            Self::Npy => (dtype, npy::header(shape, dtype)),
            Self::Raw | Self::Zarr | Self::OmeZarr => (dtype, Vec::new()),
            _ if shape.contains(&0) => {
                return Err("its format cannot hold a volume without voxels".into());
            }
            Self::Tiff => (dtype, tiff::header(shape, dtype, geometry)?),
            Self::Nifti => (dtype, nifti::header(shape, dtype, geometry)),
            Self::Mrc => (mrc::stored(dtype), mrc::header(shape, mrc::stored(dtype), geometry)?),
        })
    }
}

enum Target {
    /// The file, and whether it is gzipped.
    File(Arc<File>, bool),
    Folder(Box<Folder>),
}

pub(crate) struct Output {
    path: PathBuf,
    format: Format,
    shape: Vec<u64>,
    geometry: Geometry,
    target: Target,
}

/// An output whose type is known.
pub(crate) struct Sink {
    /// What an operation writes, and may read back.
    pub(crate) array: Array,
    /// The file's own array, if that is another.
    stored: Option<Array>,
    output: Output,
}

impl Output {
    /// Claims `path` for a volume like `source` of about this `dtype`, before any work is done, so
    /// that a wrong one fails at once.
    pub(crate) fn create(
        job: &Job<'_>,
        path: &Path,
        source: &Source,
        dtype: Dtype,
    ) -> Result<Self> {
        source.protect(path)?;
        let (shape, geometry) = (source.array.shape.clone(), source.geometry.clone());
        let refusal = |problem: &str| argument(format!("cannot write {path:?}: {problem}"));
        let (format, is_gzipped) = Format::of(path)
            .ok_or_else(|| refusal("an output is .npy, .raw, .tif, .zarr, .nii or .mrc"))?;
        let (stored_dtype, _) =
            format.header(&shape, dtype, &geometry).map_err(|problem| refusal(problem.cause()))?;
        if raw::of_name(path).is_some_and(|named| named != (shape.clone(), Sample::Plain(dtype))) {
            let sizes = show_shape(&Vec::from_iter(shape.iter().rev().copied())).replace(' ', "");
            return Err(refusal(&format!("its name should end in _{sizes}_{dtype}.raw")));
        }
        if geometry.is_partly_assumed && !matches!(format, Format::Npy | Format::Raw | Format::Zarr)
        {
            let warning = "it states no voxel size along one of its axes, so the output has \
                that of another axis there";
            job.warn(source.path(), warning);
        }
        job.foresee(match format {
            Format::Zarr | Format::OmeZarr => {
                stage::chunk_bytes(&zarr::chunk_shape(&shape), 0, dtype)
            }
            _ if stored_dtype != dtype => stage::COPY_BYTES,
            Format::Nifti => stage::TRANSPOSE_BYTES,
            _ => 0,
        });
        let target = if !matches!(format, Format::Zarr | Format::OmeZarr) {
            let create = if job.is_striped() { Options::create_set } else { Options::create };
            Target::File(Arc::new(create(&job.io_options(), job.world, path)?), is_gzipped)
        } else if job.is_striped() || job.is_offloaded() {
            return Err(refusal(
                "a Zarr store is a folder, and can be neither striped nor offloaded",
            ));
        } else {
            let folder = Folder::create(job.world, path, zarr::require_replaceable);
            Target::Folder(folder.map_err(as_unwritable)?.into())
        };
        Ok(Self { path: path.to_owned(), format, shape, geometry, target })
    }

    /// Writes the header.
    pub(crate) fn start(self, job: &Job<'_>, dtype: Dtype) -> Result<Sink> {
        let scratch = || Array::scratch(job, &self.shape, dtype);
        let file = match &self.target {
            Target::Folder(..) => {
                return Ok(Sink { array: scratch()?, stored: None, output: self });
            }
            Target::File(_, true) => scratch()?.file,
            Target::File(file, false) => file.clone(),
        };
        let header = self.format.header(&self.shape, dtype, &self.geometry);
        let (stored_dtype, header) =
            header.map_err(|problem| unwritable(&self.path, problem.cause()))?;
        let stored = Array::plain(file, header.len() as u64, &self.shape, stored_dtype);
        if job.world.rank() == Rank::HEAD {
            stored.file.write_at(0, &header)?;
            // A write that extends a file costs more than one inside it.
            stored.file.set_size(stored.offset_of(stored.frame().len()))?;
        }
        let is_turned = self.format == Format::Nifti && stored.frame().shape[1] > 1;
        Ok(match is_turned || stored_dtype != dtype {
            true => Sink { array: scratch()?, stored: Some(stored), output: self },
            false => Sink { array: stored, stored: None, output: self },
        })
    }
}

impl Sink {
    /// Writes the voxels of `source`, and commits.
    pub(crate) fn copy(self, job: &Job<'_>, mut source: Source) -> Result<()> {
        if self.is_direct() {
            source.copy_to(job, &self.array)?;
        } else {
            source = source.stage(job)?;
            self.store(job, &source.array)?;
        }
        source.close(job)?;
        self.publish(job)
    }

    pub(crate) fn commit(self, job: &Job<'_>) -> Result<()> {
        job.world.barrier()?;
        if !self.is_direct() {
            job.count_scratch(&self.array);
        }
        self.store(job, &self.array)?;
        self.publish(job)
    }

    fn is_direct(&self) -> bool {
        self.stored.is_none() && matches!(self.output.target, Target::File(..))
    }

    /// Puts the voxels of `array` into the format's own form, if that is another.
    fn store(&self, job: &Job<'_>, array: &Array) -> Result<()> {
        let Output { format, shape, geometry, target, .. } = &self.output;
        match (target, &self.stored) {
            (Target::Folder(folder), _) => {
                zarr::write(job, array, folder, (*format == Format::OmeZarr).then_some(geometry))
            }
            (_, Some(stored)) if *format == Format::Nifti => {
                stage::transpose(job, &Vec::from_iter(shape.iter().rev().copied()), array, stored)
            }
            (_, Some(stored)) => stage::copy(job, array, stored),
            (_, None) => Ok(()),
        }
    }

    fn publish(self, job: &Job<'_>) -> Result<()> {
        let Self { array, stored, output: Output { target, .. } } = self;
        let array = match stored {
            Some(stored) => array.close().map(|()| stored)?,
            None => array,
        };
        let is_synced = job.is_synced();
        match target {
            Target::File(file, is_gzipped) => {
                if is_gzipped && job.world.rank() == Rank::HEAD {
                    job.count_scratch(&array);
                    let mut packed = GzEncoder::new(
                        BufWriter::with_capacity(BUFFER_BYTES, file.cursor()),
                        Compression::new(2),
                    );
                    std::io::copy(
                        &mut BufReader::with_capacity(BUFFER_BYTES, array.file.cursor()),
                        &mut packed,
                    )?;
                    packed.finish()?.flush()?;
                }
                array.close()?;
                let file = Arc::into_inner(file).expect("its array has ended");
                if is_synced { file.close_synced() } else { file.close() }
            }
            Target::Folder(folder) => {
                array.close()?;
                let closed = if is_synced { folder.close_synced() } else { folder.close() };
                closed.map_err(as_unwritable)
            }
        }
    }
}
