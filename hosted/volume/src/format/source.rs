//! An open input. Unless its file holds a flat array in C order, it is first *staged*: copied into
//! a scratch file that does. Each chunk is thus decoded once, however often an operation reads it.

use std::path::{Path, PathBuf};

use gabion::io::{MAX_FILE_BYTES, Watch};
use gabion::{Rank, Result};

use super::handle::Handle;
use super::{Description, Flat, Geometry, Problem, Voxels, show_shape, wrong_axis_count};
use crate::array::Array;
use crate::coding::Coding;
use crate::error::{argument, unreadable};
use crate::job::Job;
use crate::stage::{self, Chunks};

/// What is still to be copied.
enum Origin {
    Fortran(Array),
    Chunks(Box<dyn Chunks>, Coding),
}

pub(crate) struct Source {
    /// It has no voxels until it is [staged](Self::stage).
    pub(crate) array: Array,
    pub(crate) geometry: Geometry,
    pub(crate) is_offloaded: bool,
    path: PathBuf,
    origin: Option<Origin>,
    /// The files with the voxels, unless they are in a folder.
    handles: Vec<Handle>,
    /// On the head, the files with the voxels, if they are in a folder.
    watch: Option<Watch>,
}

impl Source {
    /// `handles` are the files that were opened. A flat array lies in the first.
    pub(super) fn new(
        job: &Job<'_>,
        path: &Path,
        handles: Vec<Handle>,
        Description { shape, coding, voxels, geometry, .. }: Description,
    ) -> Result<Self> {
        if !(1..=3).contains(&shape.len()) {
            return Err(unreadable(path, wrong_axis_count(&shape)));
        }
        let claim = format!("{} {} voxels", show_shape(&shape), coding.sample);
        let dtype = coding.dtype();
        let len = shape.iter().map(|&width| u128::from(width)).fold(1, u128::saturating_mul);
        let (array, origin) = match (voxels, handles.first()) {
            (Voxels::Flat(flat), Some(handle)) => {
                let needed = len.saturating_mul(coding.sample.bytes() as u128);
                check_size(&claim, needed, flat, handle.bytes)
                    .map_err(|problem| handle.refusal(problem))?;
                let array = Array::coded(handle.file.clone(), flat.offset, &shape, coding);
                match flat.is_fortran && len > 0 && array.frame().shape[1] > 1 {
                    true => (Array::scratch(job, &shape, dtype)?, Some(Origin::Fortran(array))),
                    false => (array, None),
                }
            }
            (Voxels::Chunked(chunks), _) if len <= (MAX_FILE_BYTES / 16).into() => {
                (Array::scratch(job, &shape, dtype)?, Some(Origin::Chunks(chunks, coding)))
            }
            _ => return Err(unreadable(path, Problem::from(format!("{claim} are too many")))),
        };
        job.foresee(match &origin {
            Some(Origin::Chunks(chunks, _)) => {
                stage::chunk_bytes(&chunks.shape(), chunks.stored_len(), dtype)
            }
            Some(Origin::Fortran(_)) => stage::TRANSPOSE_BYTES,
            None => 0,
        });
        let path = path.to_owned();
        Ok(Self { array, geometry, is_offloaded: false, path, origin, handles, watch: None })
    }

    pub(super) fn watched(self, watch: Option<Watch>) -> Self {
        Self { watch, ..self }
    }

    pub(super) fn offloaded(self, is_offloaded: bool) -> Self {
        Self { is_offloaded, ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if writing `output` would change this input.
    pub(crate) fn protect(&self, output: &Path) -> Result<()> {
        let real =
            |path: &Path| std::path::absolute(path).and_then(|path| path.canonicalize()).ok();
        let identity = |path: &Path| {
            use std::os::unix::fs::MetadataExt;
            path.metadata().ok().map(|file| (file.dev(), file.ino()))
        };
        let inputs =
            [self.path.as_path()].into_iter().chain(self.handles.iter().map(|own| &*own.path));
        let mut holders =
            inputs.filter_map(real).flat_map(|path| Vec::from_iter(path.ancestors().map(identity)));
        let is_input = (output.is_file() || super::zarr::is_node(output))
            && holders.any(|holder| holder == identity(output));
        let folder = std::path::absolute(output).ok().and_then(|path| real(path.parent()?));
        let is_inside =
            folder.zip(real(&self.path)).is_some_and(|(folder, own)| folder.starts_with(own));
        match (is_input, is_inside) {
            (true, _) => {
                Err(argument(format!("the output {output:?} is the input; choose another name")))
            }
            (_, true) => Err(argument(format!(
                "the output {output:?} is inside the input; choose another folder"
            ))),
            _ => Ok(()),
        }
    }

    /// Makes the array readable. An operation calls this once its arguments have been checked and
    /// its work announced, because it may take a pass over the file.
    pub(crate) fn stage(mut self, job: &Job<'_>) -> Result<Self> {
        if self.origin.is_some() {
            self.copy_to(job, &self.array)?;
            self.origin = None;
            job.count_scratch(&self.array);
            self.handles.drain(..).try_for_each(Handle::close)?;
            self.check_watch(job)?;
        }
        Ok(self)
    }

    /// Fills `target`, which has the same shape and type, without staging.
    pub(super) fn copy_to(&self, job: &Job<'_>, target: &Array) -> Result<()> {
        match &self.origin {
            None => stage::copy(job, &self.array, target),
            Some(Origin::Fortran(array)) => stage::transpose(job, &array.shape, array, target),
            Some(Origin::Chunks(chunks, coding)) => {
                stage::unpack(job, &self.path, &**chunks, coding, target)
            }
        }
    }

    /// All ranks must have read what they need.
    fn check_watch(&self, job: &Job<'_>) -> Result<()> {
        job.world.broadcast(Rank::HEAD, || self.watch.as_ref().map_or(Ok(()), Watch::check))
    }

    /// Fails if the input has changed, so an operation calls this before it commits its output.
    pub(crate) fn close(self, job: &Job<'_>) -> Result<()> {
        self.check_watch(job)?;
        drop(self.origin);
        self.array.close()?;
        self.handles.into_iter().try_for_each(Handle::close)
    }
}

fn check_size(claim: &str, needed: u128, flat: Flat, file_bytes: u64) -> Result<(), Problem> {
    let held = u128::from(file_bytes.saturating_sub(flat.offset));
    // NumPy and most other libraries ignore what follows an array.
    if needed == held || (needed < held && !flat.is_all) {
        return Ok(());
    }
    let need = format!("{claim} need {needed} bytes");
    Err(match flat.offset {
        0 => Problem::new(format!("{need}, but it has {held}"), "check its shape and type"),
        _ if needed < held => format!("{need}, but {held} follow the header").into(),
        _ => format!("it is truncated: {need}, but {held} follow the header").into(),
    })
}
