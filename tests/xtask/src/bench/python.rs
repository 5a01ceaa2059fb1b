//! The Python package beside SciPy, dask and the peers of the steps. The script does the measuring.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gabion_tests::shared;

use super::{Options, python_with_peers};
use crate::{shell, wheel};

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let python = python_with_peers()?;
    wheel::install(&wheel::build("target/wheels", &["--release"])?, &python)?;
    let mut script = Command::new(python);
    script
        .arg("tests/python/bench.py")
        .arg(folder)
        .arg("--peer")
        .arg(shared("peers/steps_peer.py"));
    script.args(["--size", &options.size.to_string(), "--runs", &options.runs.to_string()]);
    shell::run(&mut script)
}
