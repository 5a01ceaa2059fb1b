//! Finds out from its content what a file or folder is.

use std::path::Path;

use gabion::Result;

use super::handle::{Depth, Handle, Packing};
use super::{Description, Input, foreign, hdf5, mrc, nifti, npy, nrrd, raw, tiff, zarr};
use crate::coding::Coding;
use crate::engine::require_room;
use crate::error::{argument, unreadable};
use crate::job::Job;

/// Every header of a flat array lies within this many bytes, but for that of NRRD.
const START_BYTES: usize = 64 << 10;

/// A description, and the files that were opened for it. A flat array lies in the first.
pub(super) type Described = (Vec<Handle>, Description);

/// A format of single files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Tiff,
    OmeCompanion,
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
        } else if tiff::is_companion(start) {
            Self::OmeCompanion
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
        } else if mrc::is_old_mrc(start, handle.preview.is_none().then_some(handle.bytes)) {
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
            Self::OmeCompanion => "the description of an OME-TIFF",
            Self::Nrrd => "an NRRD file",
            Self::Nifti => "a NIfTI or Analyze file",
            Self::Mrc => "an MRC file",
            Self::Hdf5 => "an HDF5 file",
        }
    }
}

/// Reads the start of a file through `read`, which is told how many bytes are wanted.
fn read_start(read: impl Fn(usize) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let start = read(START_BYTES)?;
    if nrrd::is_nrrd(&start) { read(nrrd::MAX_HEADER_BYTES) } else { Ok(start) }
}

impl Input {
    /// Describes the input, whatever its format. *Collective.*
    pub(super) fn describe(&self, job: &Job<'_>, depth: Depth) -> Result<Described> {
        let refusal = |problem| unreadable(&self.path, problem);
        if zarr::is_address(&self.path) || job.at_head(|| Ok(zarr::is_node(&self.path)))? {
            self.require_no_options("a Zarr store", true)?;
            return Ok((Vec::new(), zarr::describe(job, &self.path, self.dataset.as_deref())?));
        }
        if !job.at_head(|| Ok(tiff::slices_in(&self.path).map_err(refusal)?.is_some()))? {
            return self.describe_file(job, depth, &self.path);
        }
        self.require_no_options("a folder of TIFF slices", false)?;
        let slices = tiff::slices_in(&self.path)
            .and_then(|slices| Ok(slices.ok_or("not every rank can see it")?));
        Ok((Vec::new(), job.agree(slices.and_then(tiff::describe_folder).map_err(refusal))?))
    }

    fn describe_file(&self, job: &Job<'_>, depth: Depth, path: &Path) -> Result<Described> {
        let mut handle = Handle::open(job, path)?;
        let path = handle.path.clone();
        let mut start = job.agree(read_start(|len| handle.peek(0, len)))?;
        // Voxels may look like any magic number, so a raw file of the right size comes first.
        let mut is_raw = self.raw().is_some_and(|raw| raw::fits(&raw, handle.bytes));
        if !is_raw && let Some(packing) = Packing::of(&start) {
            start = job.agree(read_start(|len| handle.unpack_start(packing, len)))?;
            handle = self.unpack(job, depth, handle, packing, &start)?;
            is_raw = self
                .raw()
                .is_some_and(|raw| handle.preview.is_some() || raw::fits(&raw, handle.bytes));
        }
        let is_raw = is_raw && !start.starts_with(npy::MAGIC);
        let format = if is_raw { None } else { Format::of(&handle, &start)? };
        if let Some(format) = format {
            self.require_no_options(format.name(), format == Format::Hdf5)?;
        }
        if format.is_none()
            && self.shape.is_none()
            && let Some(header) = nifti::header_of(job, &path)?
        {
            handle.close()?;
            return self.describe_file(job, depth, &header);
        }
        let refusal = |problem| unreadable(&path, problem);
        let description = match format {
            Some(Format::Nrrd) => return nrrd::open(job, depth, handle, &start),
            Some(Format::Nifti) => return nifti::open(job, depth, handle, &start),
            Some(Format::Hdf5) => {
                return hdf5::open(job, handle, self.dataset.as_deref()).map_err(refusal);
            }
            Some(Format::Npy) => npy::parse(&start).map_err(refusal),
            Some(Format::Tiff) => tiff::describe(handle.clone()).map_err(refusal),
            Some(Format::OmeCompanion) => tiff::describe_companion(&handle).map_err(refusal),
            Some(Format::Mrc) => mrc::parse(&start).map_err(refusal),
            None => self.describe_raw(&path, &start),
        };
        Ok((vec![handle], job.agree(description)?))
    }

    /// Unpacks a compressed file whose content has this `start`, as far as the `depth` and its
    /// format need that. *Collective.*
    fn unpack(
        &self,
        job: &Job<'_>,
        depth: Depth,
        handle: Handle,
        packing: Packing,
        start: &[u8],
    ) -> Result<Handle> {
        let previewed = handle.clone().with_preview(start.into());
        let format = if self.raw().is_some() { None } else { Format::of(&previewed, start)? };
        // The headers of these may lie anywhere.
        let needs_all = matches!(format, Some(Format::Tiff | Format::Hdf5 | Format::OmeCompanion));
        if depth == Depth::Header && !needs_all {
            return Ok(previewed);
        }
        drop(previewed);
        require_room(job, handle.bytes)?;
        handle.unpack(job, Depth::Whole, 0, packing)
    }

    /// Returns what the options say, and where they are silent the file's name.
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
