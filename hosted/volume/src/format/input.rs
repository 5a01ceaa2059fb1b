//! Finds out from its content what a file or folder is.

use std::path::{Path, PathBuf};

use gabion::io::Watch;
use gabion::{Rank, Result};

use super::handle::{GZIP_MAGIC, Handle};
use super::{Description, Problem, Source, hdf5, mrc, nifti, npy, nrrd, raw, tiff, zarr};
use crate::Dtype;
use crate::error::{argument, unreadable};
use crate::job::Job;

/// Every header of a flat array lies within this many bytes.
pub(super) const MAX_HEADER_BYTES: usize = 1 << 20;

/// A volume to read: `.npy`, raw, TIFF, Zarr, HDF5, NIfTI, MRC or NRRD.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    path: PathBuf,
    shape: Option<Vec<u64>>,
    dtype: Option<Dtype>,
    is_big_endian: bool,
    dataset: Option<String>,
}

impl Input {
    /// The file or folder at `path`. Its format is recognized by its content.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), shape: None, dtype: None, is_big_endian: false, dataset: None }
    }

    /// Gives the shape of a raw file, slowest axis first.
    pub fn shape(self, shape: impl Into<Vec<u64>>) -> Self {
        Self { shape: Some(shape.into()), ..self }
    }

    /// Gives the type of a raw file's voxels.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Sets whether a raw file is big-endian. By default it is not.
    pub fn big_endian(self, is_big_endian: bool) -> Self {
        Self { is_big_endian, ..self }
    }

    /// Names the array to read, in an HDF5 file or a Zarr group.
    pub fn dataset(self, name: impl Into<String>) -> Self {
        Self { dataset: Some(name.into()), ..self }
    }

    pub(crate) fn open(&self, job: &Job<'_>) -> Result<Source> {
        let Some(first) = self.describe_folder()? else { return self.open_file(job) };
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
                Ok(Source::new(job, &self.path, None, description)?.watched(watch))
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

    fn open_file(&self, job: &Job<'_>) -> Result<Source> {
        let mut handle = Handle::open(job, &self.path)?;
        let (path, is_offloaded) = (handle.path.clone(), handle.file.concentrators().is_empty());
        // Voxels may look like any magic number, so a raw file of the right size comes first.
        let is_raw = |handle: &Handle| self.raw().is_some_and(|raw| raw::fits(&raw, handle.bytes));
        if !is_raw(&handle) && handle.peek(0, GZIP_MAGIC.len())? == GZIP_MAGIC {
            handle = handle.gunzip(job, 0)?;
        }
        let start = handle.peek(0, MAX_HEADER_BYTES)?;
        let is_raw = is_raw(&handle) && !start.starts_with(npy::MAGIC);
        let parsed = match () {
            () if is_raw => None,
            () if start.starts_with(npy::MAGIC) => Some(("a .npy file", npy::parse(&start))),
            () if tiff::is_tiff(&start) => Some(("a TIFF file", tiff::describe(&handle))),
            () if nrrd::is_nrrd(&start) => {
                self.require_no_options("an NRRD file", false)?;
                let (handle, description) = nrrd::open(job, handle, &start)?;
                return Ok(
                    Source::new(job, &path, Some(handle), description)?.offloaded(is_offloaded)
                );
            }
            () if nifti::is_nifti(&start) => {
                let described = nifti::parse(&start);
                if described.is_ok() && nifti::is_pair(&start) {
                    handle.close()?;
                    handle = nifti::open_image(job, &path)?;
                }
                Some(("a NIfTI file", described))
            }
            () if mrc::is_mrc(&start) => Some(("an MRC file", mrc::parse(&start))),
            () if hdf5::is_hdf5(&handle)? => {
                Some((HDF5, hdf5::describe(&handle, self.dataset.as_deref())))
            }
            () => None,
        };
        let description = match parsed {
            Some((kind, parsed)) => self.require_no_options(kind, kind == HDF5).map(|()| parsed)?,
            None => self.describe_raw(&start)?,
        };
        let description = description.map_err(|problem| unreadable(&path, problem))?;
        Ok(Source::new(job, &path, Some(handle), description)?.offloaded(is_offloaded))
    }

    /// What the options say, and where they are silent the file's name.
    fn raw(&self) -> Option<Description> {
        let (shape, dtype) = raw::of_name(&self.path).unzip();
        Some(raw::describe(
            self.shape.clone().or(shape)?,
            self.dtype.or(dtype)?,
            self.is_big_endian,
        ))
    }

    fn describe_raw(&self, start: &[u8]) -> Result<Result<Description, Problem>> {
        self.require_no_dataset()?;
        let problem = match self.raw() {
            Some(description) => return Ok(Ok(description)),
            None if self.shape.is_some() || self.dtype.is_some() => {
                return Err(argument("a raw file needs both its shape and its type"));
            }
            None if start.is_empty() => "it is empty",
            None if npy::MAGIC.starts_with(start) => "it is truncated inside its header",
            None if start.starts_with(b"PK\x03\x04") => {
                "it is a zip or .npz archive; unpack the .npy file or Zarr store in it"
            }
            None if start.starts_with(b"\xff\xfe") => "it is UTF-16 text; save a header as UTF-8",
            None => {
                "it is not a .npy file, TIFF, HDF5, NIfTI, MRC or NRRD; a raw file needs its shape and type"
            }
        };
        Ok(Err(problem.into()))
    }

    fn require_no_options(&self, kind: &str, has_datasets: bool) -> Result<()> {
        if self.shape.is_some() || self.dtype.is_some() {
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

const HDF5: &str = "an HDF5 file";
