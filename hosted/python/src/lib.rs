//! The module `gabion._native`. The package beside it, in Python, is its only caller.
//!
//! The package checks arguments and gives them their defaults. This crate turns them into calls of
//! the libraries. Two rules hold everywhere in it:
//!
//! - A call that can wait lets go of the GIL first. Workers take the GIL while they hold locks of
//!   the runtime, so nothing that holds the GIL may wait for those.
//! - A Python exception travels through the libraries as [`gabion::Error::Other`], and comes out as
//!   it went in.

mod allocator;
mod array;
mod blocks;
mod error;
mod file;
mod options;
mod process;
mod volume;
mod world;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::blocks::{Blocks, Grid, Link};
    #[pymodule_export]
    use crate::file::File;
    #[pymodule_export]
    use crate::volume::{Chain, Description, Runner};
    #[pymodule_export]
    use crate::world::{Control, World};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const HAS_MPI: bool = cfg!(feature = "mpi");

    /// Runs the `gabion` command, and returns its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| gabion_cli::main(words))
    }

    /// Returns the bytes of a size as the command reads it, such as `256MiB`.
    #[pyfunction]
    fn parse_size(text: &str) -> PyResult<u64> {
        gabion_cli::size(text).map_err(|rule| PyValueError::new_err(format!("{text:?}: {rule}")))
    }
}
