//! Finds out from its content what a file or folder is.

use std::path::{Path, PathBuf};

use gabion::io::Watch;
use gabion::{Rank, Result};

use super::handle::{Compressor, Handle};
use super::{Description, Problem, Source, StatedScale};
use super::{foreign, hdf5, mrc, nifti, npy, nrrd, raw, tiff, zarr};
use crate::coding::{Coding, Sample};
use crate::error::{argument, unreadable};
use crate::job::Job;
use crate::{Dtype, VolumeError};

/// Every header of a flat array lies within this many bytes.
pub(super) const MAX_HEADER_BYTES: usize = 1 << 20;

/// A volume to read: `.npy`, raw, TIFF, Zarr, HDF5, NIfTI, Analyze, MRC or NRRD.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    path: PathBuf,
    shape: Option<Vec<u64>>,
    sample: Option<Sample>,
    is_big_endian: bool,
    dataset: Option<String>,
    applies_scale: bool,
}

/// A format of single files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Tiff,
    Nrrd,
    Nifti,
    Mrc,
    Hdf5,
}

impl Format {
    /// Recognizes the file of `handle`, which has this `start`.
    fn of(handle: &Handle, start: &[u8]) -> Result<Option<Self>> {
        let format = if start.starts_with(npy::MAGIC) {
            Self::Npy
        } else if tiff::is_tiff(start) {
            Self::Tiff
        } else if nrrd::is_nrrd(start) {
            Self::Nrrd
        } else if nifti::is_nifti(start) {
            Self::Nifti
        } else if mrc::is_mrc(start) {
            Self::Mrc
        } else if hdf5::is_hdf5(handle)? {
            Self::Hdf5
        } else if nifti::is_analyze(start, &handle.path) {
            // Analyze and old MRC have no magic number, so they come last.
            Self::Nifti
        } else if mrc::is_old_mrc(start, handle.bytes) {
            Self::Mrc
        } else {
            return Ok(None);
        };
        Ok(Some(format))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Npy => "a .npy file",
            Self::Tiff => "a TIFF file",
            Self::Nrrd => "an NRRD file",
            Self::Nifti => "a NIfTI or Analyze file",
            Self::Mrc => "an MRC file",
            Self::Hdf5 => "an HDF5 file",
        }
    }
}

impl Input {
    /// The file or folder at `path`. Its format is recognized by its content.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            shape: None,
            sample: None,
            is_big_endian: false,
            dataset: None,
            applies_scale: false,
        }
    }

    /// Gives the shape of a raw file, slowest axis first.
    pub fn shape(self, shape: impl Into<Vec<u64>>) -> Self {
        Self { shape: Some(shape.into()), ..self }
    }

    /// Gives the type of a raw file's voxels.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { sample: Some(Sample::Plain(dtype)), ..self }
    }

    /// Gives the type and the byte order of a raw file's voxels, by one of NumPy's names or codes,
    /// such as `uint8` or `>f2`. Float16 is read as float32.
    ///
    /// # Errors
    /// If `name` is no type that can be read.
    pub fn dtype_named(self, name: &str) -> Result<Self, VolumeError> {
        let Coding { sample, is_big_endian, .. } = Coding::parse(name)?;
        Ok(Self { sample: Some(sample), is_big_endian, ..self })
    }

    /// Sets whether a raw file is big-endian. By default it is not.
    pub fn big_endian(self, is_big_endian: bool) -> Self {
        Self { is_big_endian, ..self }
    }

    /// Names the array to read, in an HDF5 file or a Zarr group.
    pub fn dataset(self, name: impl Into<String>) -> Self {
        Self { dataset: Some(name.into()), ..self }
    }

    /// Sets whether a scale that the file states is applied, which gives float64: netCDF's
    /// `scale_factor` and missing values, or ImageJ's or GDAL's calibration. By default the stored
    /// values are read, with a [warning](crate::Runtime::warnings).
    pub fn apply_scale(self, applies_scale: bool) -> Self {
        Self { applies_scale, ..self }
    }

    pub(crate) fn open(&self, job: &Job<'_>) -> Result<Source> {
        let Some(first) = self.describe_folder()? else { return self.open_file(job, &self.path) };
        // Only a description says what to watch, so the one that counts is made under watch.
        let names = |description: &Description| {
            let paths = description.own_files().iter();
            Vec::from_iter(paths.map(|path| path.file_name().unwrap_or_default().to_owned()))
        };
        let mut watch = None;
        let watched_names = job.world.broadcast(Rank::HEAD, || {
            watch = Some(Watch::start(first.own_files())?);
            Ok(names(&first))
        })?;
        match self.describe_folder()? {
            Some(description) if names(&description) == watched_names => {
                Ok(self.source(job, &self.path, Vec::new(), description)?.watched(watch))
            }
            _ => Err(unreadable(&self.path, "it changed while it was being read")),
        }
    }

    /// `None` unless the input is a Zarr store or a folder of slices.
    fn describe_folder(&self) -> Result<Option<Description>> {
        let refusal = |problem| unreadable(&self.path, problem);
        let description = if zarr::is_node(&self.path) {
            self.require_no_options("a Zarr store", true)?;
            zarr::describe(&self.path, self.dataset.as_deref())
        } else if let Some(slices) = tiff::slices_in(&self.path).map_err(refusal)? {
            self.require_no_options("a folder of TIFF slices", false)?;
            tiff::describe_folder(slices)
        } else {
            return Ok(None);
        };
        description.map(Some).map_err(refusal)
    }

    fn open_file(&self, job: &Job<'_>, path: &Path) -> Result<Source> {
        let mut handle = Handle::open(job, path)?;
        let (path, is_offloaded) = (handle.path.clone(), handle.file.concentrators().is_empty());
        // Voxels may look like any magic number, so a raw file of the right size comes first.
        let is_raw = |handle: &Handle| self.raw().is_some_and(|raw| raw::fits(&raw, handle.bytes));
        let mut start = handle.peek(0, MAX_HEADER_BYTES)?;
        if !is_raw(&handle)
            && let Some(compressor) = Compressor::of(&start)
        {
            handle = handle.unpack(job, 0, compressor)?;
            start = handle.peek(0, MAX_HEADER_BYTES)?;
        }
        let is_raw = is_raw(&handle) && !start.starts_with(npy::MAGIC);
        let format = if is_raw { None } else { Format::of(&handle, &start)? };
        if let Some(format) = format {
            self.require_no_options(format.name(), format == Format::Hdf5)?;
        }
        if format.is_none()
            && self.shape.is_none()
            && let Some(header) = nifti::header_of(job, &path)?
        {
            handle.close()?;
            return self.open_file(job, &header);
        }
        let refusal = |problem| unreadable(&path, problem);
        let (handles, description) = match format {
            Some(Format::Npy) => (vec![handle], npy::parse(&start).map_err(refusal)?),
            Some(Format::Tiff) => (vec![handle.clone()], tiff::describe(handle).map_err(refusal)?),
            Some(Format::Nrrd) => nrrd::open(job, handle, &start)?,
            Some(Format::Nifti) => nifti::open(job, handle, &start)?,
            Some(Format::Mrc) => (vec![handle], mrc::parse(&start).map_err(refusal)?),
            Some(Format::Hdf5) => {
                hdf5::open(job, handle, self.dataset.as_deref()).map_err(refusal)?
            }
            None => (vec![handle], self.describe_raw(&path, &start)?),
        };
        Ok(self.source(job, &path, handles, description)?.offloaded(is_offloaded))
    }

    /// Applies the file's scale if that is wanted, and gives its warnings.
    fn source(
        &self,
        job: &Job<'_>,
        path: &Path,
        handles: Vec<Handle>,
        mut description: Description,
    ) -> Result<Source> {
        const KEPT: &str = "the stored values are read";
        match (description.stated_scale.take(), self.applies_scale) {
            (None, _) => {}
            (Some(StatedScale { scale: Some(scale), .. }), true) => {
                description.coding.scale = Some(scale);
            }
            (Some(StatedScale { statement, scale: None }), true) => {
                let advice = "Gabion cannot apply that, so leave out --apply-scale";
                return Err(unreadable(path, Problem::new(statement, advice)));
            }
            (Some(StatedScale { statement, scale }), false) => {
                let option = if scale.is_some() { ", unless you add --apply-scale" } else { "" };
                description.warnings.push(format!("{statement}; {KEPT}{option}"));
            }
        }
        for warning in &description.warnings {
            job.warn(path, warning);
        }
        Source::new(job, path, handles, description)
    }

    /// What the options say, and where they are silent the file's name.
    fn raw(&self) -> Option<Description> {
        let (shape, sample) = raw::of_name(&self.path).unzip();
        let coding = Coding::new(self.sample.or(sample)?, self.is_big_endian);
        Some(raw::describe(self.shape.clone().or(shape)?, coding))
    }

    fn describe_raw(&self, path: &Path, start: &[u8]) -> Result<Description> {
        self.require_no_dataset()?;
        match self.raw() {
            Some(description) => Ok(description),
            None if self.shape.is_some() || self.sample.is_some() => {
                Err(argument("a raw file needs both its shape and its type"))
            }
            None => Err(unreadable(path, foreign::refusal(start))),
        }
    }

    fn require_no_options(&self, kind: &str, has_datasets: bool) -> Result<()> {
        if self.shape.is_some() || self.sample.is_some() {
            let path: &Path = &self.path;
            return Err(argument(format!(
                "a shape and type describe a raw file, but {path:?} is {kind}"
            )));
        }
        if has_datasets { Ok(()) } else { self.require_no_dataset() }
    }

    fn require_no_dataset(&self) -> Result<()> {
        let refusal = |name| format!("{:?} holds one array, and no dataset {name:?}", self.path);
        self.dataset.as_ref().map_or(Ok(()), |name| Err(argument(refusal(name))))
    }
}
