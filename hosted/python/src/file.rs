//! A plain file or a striped set.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use gabion::{Error, Result, io};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::detached;
use crate::options::{Options, With};
use crate::process::ProcessBound;
use crate::world::World;

/// An open file. It is empty once it has been closed.
#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct File(ProcessBound<RwLock<Option<io::File>>>);

/// Returns the options of a striped set, if `options` ask for one.
pub(crate) fn stripes(options: &Options<'_>) -> PyResult<Option<io::Options>> {
    let count = options.optional("subfiles")?;
    let bytes = options.optional("stripe_size")?;
    let has_checksums = options.optional("checksums")?.unwrap_or(false);
    if count.is_none() && bytes.is_none() && !has_checksums {
        return Ok(None);
    }
    let stripes =
        io::Options::new().checksums(has_checksums).with_some(count, io::Options::subfiles);
    Ok(Some(stripes.with_some(bytes, io::Options::stripe_bytes)))
}

/// Starts a set if there are `stripes`, and else a plain file. *Collective.*
pub(crate) fn create(
    world: &gabion::World,
    path: PathBuf,
    stripes: Option<io::Options>,
) -> Result<io::File> {
    match stripes {
        Some(stripes) => stripes.create_set(world, path),
        None => io::File::create(world, path),
    }
}

impl File {
    fn new(file: io::File) -> Self {
        Self(ProcessBound::new(RwLock::new(Some(file))))
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&io::File) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || {
            let file = self.0.get()?.read().unwrap_or_else(PoisonError::into_inner);
            work(file.as_ref().ok_or_else(|| Error::Usage("the file is closed".into()))?)
        })
    }

    /// Hands the file to `finish`, unless it is closed already.
    fn end(&self, py: Python<'_>, finish: fn(io::File) -> Result<()>) -> PyResult<()> {
        detached(py, || {
            let file = self.0.get()?.write().unwrap_or_else(PoisonError::into_inner).take();
            file.map_or(Ok(()), finish)
        })
    }
}

#[pymethods]
impl File {
    #[staticmethod]
    fn open(py: Python<'_>, world: &World, path: PathBuf, is_writable: bool) -> PyResult<Self> {
        let options = io::Options::new().writable(is_writable);
        detached(py, || options.open(world.get()?, path)).map(Self::new)
    }

    #[staticmethod]
    fn create(world: &World, path: PathBuf, options: Options<'_>) -> PyResult<Self> {
        let stripes = stripes(&options)?;
        detached(options.py(), || create(world.get()?, path, stripes)).map(Self::new)
    }

    /// Fills an array of bytes.
    fn read_at(&self, offset: u64, bytes: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut array = Array::new(bytes)?;
        self.with(bytes.py(), |file| array.with_bytes_mut(|bytes| file.read_at(offset, bytes)))
    }

    /// Writes an array of bytes.
    fn write_at(&self, offset: u64, bytes: &Bound<'_, PyAny>) -> PyResult<()> {
        let array = Array::new(bytes)?;
        self.with(bytes.py(), |file| array.with_bytes(|bytes| file.write_at(offset, bytes)))
    }

    fn size(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, io::File::size)
    }

    fn set_size(&self, py: Python<'_>, bytes: u64) -> PyResult<()> {
        self.with(py, |file| file.set_size(bytes))
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, io::File::sync)
    }

    fn close(&self, py: Python<'_>, is_synced: bool) -> PyResult<()> {
        self.end(py, if is_synced { io::File::close_synced } else { io::File::close })
    }

    fn discard(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py, io::File::discard)
    }

    /// Drops the file, and waits for no other rank.
    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py, |_| Ok(()))
    }
}
