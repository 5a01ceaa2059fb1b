//! Opens a volume, and checks that the file holds what it claims.

use std::path::PathBuf;

use gabion::Result;

use super::transpose::transpose;
use super::{Description, npy, show_shape};
use crate::Dtype;
use crate::array::Array;
use crate::error::{argument, unreadable};
use crate::job::Job;

/// A file to read: `.npy`, or raw voxels in C order.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    path: PathBuf,
    shape: Option<Vec<u64>>,
    dtype: Option<Dtype>,
    is_big_endian: bool,
    dataset: Option<String>,
}

/// An open input.
pub(crate) struct Source {
    pub(crate) array: Array,
    /// The file's length when it was opened.
    file_bytes: u64,
    /// Until it is staged, `array` describes the file's voxels wrongly: they are in Fortran order.
    needs_staging: bool,
}

impl Input {
    /// The file at `path`. Its format is recognized by its content.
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

    /// Names the array to read, in a format that holds several.
    pub fn dataset(self, name: impl Into<String>) -> Self {
        Self { dataset: Some(name.into()), ..self }
    }

    pub(crate) fn open(&self, job: &Job<'_>) -> Result<Source> {
        let file = job.io_options().open(job.world, &self.path)?;
        let file_bytes = file.size()?;
        let mut start = vec![0; file_bytes.min(npy::MAX_HEADER_BYTES as u64) as usize];
        file.read_at(0, &mut start)?;
        let description = self.describe(&start)?;
        check_size(&description, file_bytes).map_err(|problem| unreadable(&self.path, problem))?;
        if let Some(name) = &self.dataset {
            return Err(argument(format!(
                "{:?} holds one array, and no dataset {name:?}",
                self.path
            )));
        }
        let Description { offset, shape, dtype, is_big_endian, is_fortran } = description;
        let is_swapped = is_big_endian != cfg!(target_endian = "big");
        let array = Array { file, offset, shape, dtype, is_swapped };
        let needs_staging = is_fortran && array.frame().len() > 0 && array.frame().shape[1] > 1;
        Ok(Source { array, file_bytes, needs_staging })
    }

    fn describe(&self, start: &[u8]) -> Result<Description> {
        let path = &self.path;
        match (start.starts_with(npy::MAGIC), self.shape.clone(), self.dtype) {
            (true, None, None) => npy::parse(start).map_err(|problem| unreadable(path, problem)),
            (true, ..) => Err(argument(format!(
                "a shape and type describe a raw file, but {path:?} is a .npy file"
            ))),
            (false, Some(shape), Some(dtype)) => Ok(Description {
                offset: 0,
                shape,
                dtype,
                is_big_endian: self.is_big_endian,
                is_fortran: false,
            }),
            (false, None, None) if start.is_empty() => Err(unreadable(path, "it is empty")),
            (false, None, None) if npy::MAGIC.starts_with(start) => {
                Err(unreadable(path, "it is truncated inside its header"))
            }
            (false, None, None) if start.starts_with(b"PK\x03\x04") => {
                Err(unreadable(path, "it is a zip or .npz archive; unpack the .npy file in it"))
            }
            (false, None, None) => {
                Err(unreadable(path, "it is not a .npy file; a raw file needs its shape and type"))
            }
            (false, ..) => Err(argument("a raw file needs both its shape and its type")),
        }
    }
}

fn check_size(description: &Description, file_bytes: u64) -> Result<(), String> {
    let Description { offset, ref shape, dtype, .. } = *description;
    if !(1..=3).contains(&shape.len()) {
        return Err(format!("it has {} axes, and a volume has 1 to 3", shape.len()));
    }
    let claim = format!("{} {dtype} voxels", show_shape(shape));
    let widths = shape.iter().map(|&width| u128::from(width));
    let (needed, held) =
        (widths.fold(dtype.bytes() as u128, u128::saturating_mul), file_bytes - offset);
    match needed.cmp(&held.into()) {
        std::cmp::Ordering::Greater if offset > 0 => Err(format!(
            "it is truncated: {claim} need {needed} bytes, but {held} follow the header"
        )),
        // NumPy, too, ignores what follows an array. A raw file that is too long has another shape.
        order if order.is_eq() || offset > 0 => Ok(()),
        _ => Err(format!("{claim} need {needed} bytes, but it has {held}")),
    }
}

impl Source {
    /// Makes the array readable. An operation calls this once its arguments have been checked and
    /// its work announced, because it may take a pass over the file.
    pub(crate) fn stage(self, job: &Job<'_>) -> Result<Self> {
        if !self.needs_staging {
            return Ok(self);
        }
        let array = transpose(job, &self.array)?;
        self.close()?;
        Ok(Self { file_bytes: array.offset_of(array.frame().len()), array, needs_staging: false })
    }

    /// Closes the file. One that was cut while it was read gave zeros, which must not pass.
    pub(crate) fn close(self) -> Result<()> {
        if self.array.file.size()? < self.file_bytes {
            return Err(unreadable(
                self.array.file.path(),
                "it was truncated while it was being read",
            ));
        }
        self.array.file.close()
    }
}
