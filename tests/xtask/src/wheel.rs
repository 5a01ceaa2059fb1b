//! Builds the Python package, and tries it as a user without Rust gets it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gabion_tests::{outside_cargo, python_tools, workspace};

use crate::shell;

/// What the notebook, the manual's examples and their test need besides the wheel.
const NOTEBOOK_PACKAGES: [&str; 5] = ["ipykernel", "nbclient", "pandas", "pytest", "scipy"];
const PIP_INSTALL: &str = "-m pip install --quiet --disable-pip-version-check --no-compile";
const PYTEST: &str = "-m pytest --quiet -p no:cacheprovider";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The Python to try it with: 3.10 or later
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let wheel = build("target/wheels", &["--release"])?;
    run_notebook(&wheel, &options.python)?;
    println!("{}", wheel.display());
    Ok(())
}

/// Builds the only wheel of `folder`, with these `arguments` for maturin.
pub(crate) fn build(folder: &str, arguments: &[&str]) -> Result<PathBuf> {
    let folder = workspace().join(folder);
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    let mut maturin = outside_cargo(python_tools().join("maturin"));
    maturin.arg("build").arg("--interpreter").arg(python_tools().join("python"));
    shell::run(maturin.arg("--out").arg(&folder).args(arguments))?;
    Ok(std::fs::read_dir(folder)?.next().context("maturin made no wheel")??.path())
}

/// Puts `wheel` into the environment of `python`, in place of an older one.
pub(crate) fn install(wheel: &Path, python: &Path) -> Result<()> {
    let mut pip = Command::new(python);
    shell::run(pip.args(PIP_INSTALL.split(' ')).args(["--no-deps", "--force-reinstall"]).arg(wheel))
}

/// Runs the tests of `tests/python` that these `arguments` choose.
pub(crate) fn test(wheel: &Path, arguments: &[&str]) -> Result<()> {
    let python = python_tools().join("python");
    install(wheel, &python)?;
    let mut pytest = Command::new(python);
    shell::run(pytest.args(PYTEST.split(' ')).args(arguments).env("PYTHONDONTWRITEBYTECODE", "1"))
}

/// Installs `wheel` in a new environment of `python`, which has nothing else on its path, and runs
/// the tutorial there.
pub(crate) fn run_notebook(wheel: &Path, python: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    shell::run(Command::new(python).args(["-m", "venv"]).arg(home.path()))?;
    let programs = home.path().join("bin");
    let in_environment = |program: &str, arguments: &str| {
        let mut command = Command::new(programs.join(program));
        command
            .args(arguments.split(' '))
            .env("PATH", &programs)
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    shell::run(in_environment("python", PIP_INSTALL).arg(wheel).args(NOTEBOOK_PACKAGES))?;
    shell::run(&mut in_environment("gabion", "info tests/data/brain.npy"))?;
    shell::run(
        in_environment("python", PYTEST).args(["--noconftest", "tests/python/test_notebook.py"]),
    )
}
