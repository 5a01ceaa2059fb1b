//! Builds h5py with MPI, in a Python environment of its own.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Test;
use crate::shell;

const PYTEST: &str = "-m pytest --pyargs --with-mpi --quiet -p no:cacheprovider";

/// Installs h5py into `home`, and returns its MPI tests.
pub(super) fn build(source: &Path, hdf5_dir: &Path, home: &Path) -> Result<Vec<Test>> {
    let python = home.join("bin/python");
    shell::run(Command::new("python3").args(["-m", "venv"]).arg(home))?;
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--quiet", "pytest", "pytest-mpi", "mpi4py"]).arg(source);
    pip.env("HDF5_MPI", "ON").env("HDF5_DIR", hdf5_dir).env("CC", "mpicc").env("CFLAGS", "-O0");
    shell::run(&mut pip)?;

    let mut collect = Command::new(&python);
    collect.args(PYTEST.split(' ')).args(["--collect-only", "-m", "mpi", "h5py"]);
    let listing = shell::read(collect.current_dir(home))?;
    let mut tests = Vec::new();
    for line in listing.lines() {
        let Some((path, name)) = line.split_once(".py::") else { continue };
        let module = path.rsplit('/').next().unwrap_or(path);
        let mut words = vec![python.clone().into_os_string()];
        words.extend(PYTEST.split(' ').map(Into::into));
        words.push(format!("h5py.tests.{module}::{name}").into());
        tests.push(Test { name: format!("h5py {name}"), commands: vec![words] });
    }
    ensure!(!tests.is_empty(), "h5py has no MPI tests: {listing}");
    Ok(tests)
}
