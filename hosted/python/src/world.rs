//! A world, and its collectives on bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gabion::{Error, Rank, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_bytes::ByteBuf;

use crate::error::{attached, detached, exception};
use crate::process::ProcessBound;

/// Lets one thread watch and cancel a call that another makes.
#[pyclass(frozen, module = "gabion._native")]
#[derive(Default)]
pub(crate) struct Control {
    pub(crate) is_cancelled: Arc<AtomicBool>,
    /// The bits of the part of the work that is done.
    pub(crate) done_bits: Arc<AtomicU64>,
    pub(crate) warnings: Arc<Mutex<Vec<String>>>,
}

#[pymethods]
impl Control {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    fn done(&self) -> f64 {
        f64::from_bits(self.done_bits.load(Relaxed))
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}

#[pyclass(frozen, module = "gabion._native")]
pub(crate) struct World {
    world: ProcessBound<gabion::World>,
    #[pyo3(get)]
    rank: u32,
    #[pyo3(get)]
    rank_count: u32,
}

impl World {
    fn new(world: gabion::World) -> Self {
        let rank = world.rank().0;
        let rank_count = world.rank_count();
        Self { world: ProcessBound::new(world), rank, rank_count }
    }

    pub(crate) fn get(&self) -> Result<&gabion::World> {
        self.world.get()
    }
}

#[pymethods]
impl World {
    #[staticmethod]
    fn local(py: Python<'_>) -> PyResult<Self> {
        gabion::World::builder()
            .local()
            .build()
            .map(Self::new)
            .map_err(|error| exception(py, error))
    }

    #[staticmethod]
    fn from_env(py: Python<'_>) -> PyResult<Self> {
        detached(py, gabion::World::from_env).map(Self::new)
    }

    /// Adopts a communicator. `handle` is what mpi4py's `py2f` returns.
    #[staticmethod]
    fn adopt(py: Python<'_>, handle: i32) -> PyResult<Self> {
        detached(py, || adopt(handle)).map(Self::new)
    }

    /// Calls `work` with the world of each of `rank_count` threads, and returns its results.
    #[staticmethod]
    fn run_threads(
        py: Python<'_>,
        work: Py<PyAny>,
        rank_count: u32,
        control: &Control,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let builder = gabion::World::builder().local().ranks(rank_count);
        let builder = builder.interrupt(control.is_cancelled.clone());
        let rank =
            |world: &gabion::World| attached(|py| work.call1(py, (Self::new(world.clone()),)));
        detached(py, || builder.run(rank))
    }

    fn has_ended(&self, py: Python<'_>) -> bool {
        py.detach(|| self.get().and_then(gabion::World::check).is_err())
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.get()?.barrier())
    }

    fn all_gather(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<Vec<Vec<u8>>> {
        let all = detached(py, || self.get()?.all_gather(&ByteBuf::from(bytes)))?;
        Ok(all.into_iter().map(ByteBuf::into_vec).collect())
    }

    fn broadcast(&self, py: Python<'_>, bytes: &[u8], root: u32) -> PyResult<Vec<u8>> {
        let share = || self.get()?.broadcast(Rank(root), || Ok(ByteBuf::from(bytes)));
        detached(py, share).map(ByteBuf::into_vec)
    }

    fn abort(&self, py: Python<'_>, message: &str) -> PyResult<()> {
        detached(py, || {
            self.get()?.abort(&Error::other(message));
            Ok(())
        })
    }

    /// Keeps the world from closing, and so MPI from being finalized, when the process exits.
    fn leak(&self) {
        std::mem::forget(self.get().cloned());
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.get()?.clone().close())
    }
}

#[cfg(feature = "mpi")]
fn adopt(handle: i32) -> Result<gabion::World> {
    // SAFETY: The package passes only the handle of an mpi4py communicator that is alive.
    unsafe { gabion::World::builder().adopt_fortran(handle) }
}

#[cfg(not(feature = "mpi"))]
fn adopt(_: i32) -> Result<gabion::World> {
    Err(Error::Usage("this program was built without MPI; build it with `--features mpi`".into()))
}
