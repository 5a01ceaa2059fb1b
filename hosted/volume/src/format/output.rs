//! A volume that is being written. It appears whole when it is committed, or not at all.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gabion::io::{File, Options};
use gabion::{Rank, Result};

use super::npy;
use crate::Dtype;
use crate::array::Array;
use crate::error::argument;
use crate::job::Job;

/// A `.npy` file under one of these names would mislead the program that opens it next.
const FOREIGN_EXTENSIONS: [&str; 14] = [
    "tif", "tiff", "zarr", "h5", "hdf5", "nii", "gz", "mrc", "map", "nrrd", "raw", "npz", "png",
    "csv",
];

pub(crate) struct Output(File);

impl Output {
    /// Claims `path` before any work is done, so that a wrong one fails at once.
    pub(crate) fn create(job: &Job<'_>, path: &Path, input: &Array) -> Result<Self> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if identity(path).is_some_and(|output| Some(output) == identity(input.file.path())) {
            return Err(argument(format!("the output {path:?} is the input; choose another name")));
        }
        let extension = path.extension().unwrap_or_default();
        if FOREIGN_EXTENSIONS.iter().any(|foreign| extension.eq_ignore_ascii_case(foreign)) {
            return Err(argument(format!("cannot write {path:?}: the output is a .npy file")));
        }
        let create = if job.is_striped() { Options::create_set } else { Options::create };
        create(&job.io_options(), job.world, path).map(Self)
    }

    /// Writes the header, and returns the array after it.
    pub(crate) fn into_array(self, job: &Job<'_>, shape: &[u64], dtype: Dtype) -> Result<Array> {
        let header = npy::header(shape, dtype);
        let array = Array {
            file: self.0,
            offset: header.len() as u64,
            shape: shape.to_vec(),
            dtype,
            is_swapped: false,
        };
        if job.world.rank() == Rank::HEAD {
            array.file.write_at(0, &header)?;
            // A write that extends a file costs more than one inside it.
            array.file.set_size(array.offset_of(array.frame().len()))?;
        }
        Ok(array)
    }

    pub(crate) fn commit(job: &Job<'_>, array: Array) -> Result<()> {
        if job.is_synced() { array.file.close_synced() } else { array.file.close() }
    }
}
