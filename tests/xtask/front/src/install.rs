//! Installs the interfaces for C, C++ and Fortran, and the HDF5 driver.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::prefix::{Prefix, source};
use crate::{fortran, hdf5, shell};

/// What Rust's standard library needs.
const SYSTEM_LIBRARIES: &str = "-lpthread -ldl -lm -lrt -lutil";

/// The arguments of `cargo xtask install`.
#[derive(Debug, clap::Args)]
#[command(
    about = None,
    long_about = None,
    after_help = "MPI is built in if `mpicc`, or the program in MPICC, is found. The Fortran \
    module is built if `mpifort`, or the program in MPIFC, works; without MPI, that is `gfortran` \
    or FC. With HDF5_DIR set to the prefix of a parallel HDF5, the driver is installed too."
)]
pub struct Options {
    /// The folder to install `include` and `lib` in
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    pub prefix: PathBuf,
    /// Leave MPI out, even if it is found
    #[arg(long)]
    pub no_mpi: bool,
    /// Leave the Fortran module out, even if a compiler is found
    #[arg(long)]
    pub no_fortran: bool,
    /// Take the libraries that Cargo has built in this folder
    #[arg(long, value_name = "DIR", hide = true)]
    pub built: Option<PathBuf>,
    /// The prefix of a parallel HDF5, 1.14.6 or later
    #[arg(long, value_name = "DIR", env = "HDF5_DIR", value_parser = absolute)]
    pub hdf5_dir: Option<PathBuf>,
}

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

pub(crate) fn mpicc() -> Command {
    shell::program("MPICC", "mpicc")
}

/// Builds and installs all that the `options` ask for.
pub fn run(options: &Options) -> Result<()> {
    let mpi_flags = if options.no_mpi { None } else { shell::read(mpicc().arg("-show")).ok() };
    let has_mpi = mpi_flags.is_some();
    if let Some(hdf5_dir) = &options.hdf5_dir {
        ensure!(has_mpi, "HDF5_DIR is set, but the driver needs MPI");
        hdf5::check(hdf5_dir)?;
    }
    let built = match &options.built {
        Some(built) => built.clone(),
        None => build_library(has_mpi)?,
    };
    let flags = mpi_flags.iter().flat_map(|line| line.split_whitespace());
    let flags = flags.filter(|flag| flag.starts_with("-L") || flag.starts_with("-l"));
    let static_libraries = Vec::from_iter(flags.chain([SYSTEM_LIBRARIES])).join(" ");
    let prefix = Prefix { root: &options.prefix, has_mpi, static_libraries };

    install_library(&prefix, &built)?;
    let has_fortran = !options.no_fortran && fortran::has_compiler(has_mpi);
    if has_fortran {
        fortran::install(&prefix)?;
    }
    if let Some(hdf5_dir) = &options.hdf5_dir {
        hdf5::install(&prefix, hdf5_dir)?;
    }
    let with = |is_there| if is_there { "with" } else { "without" };
    println!("Gabion is installed {} MPI", with(has_mpi));
    println!("It is {} the Fortran module", with(has_fortran));
    Ok(())
}

/// Builds the Rust library, and returns the folder that has it.
fn build_library(has_mpi: bool) -> Result<PathBuf> {
    let cargo = |arguments: &str| {
        let mut command = shell::cargo_here(arguments);
        command.arg("--manifest-path").arg(crate::workspace().join("Cargo.toml"));
        command
    };
    let features = if has_mpi { "--features mpi" } else { "" };
    // Without the `lib` kind, Cargo optimizes across crates.
    let build = "rustc --locked --release -p gabion-capi --crate-type cdylib,staticlib";
    shell::run(&mut cargo(&format!("{build} {features}")))?;
    let metadata = shell::read(&mut cargo("metadata --no-deps --format-version 1"))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let target = metadata["target_directory"].as_str().context("Cargo names no target folder")?;
    Ok(Path::new(target).join("release"))
}

fn install_library(prefix: &Prefix<'_>, built: &Path) -> Result<()> {
    prefix.copy(&built.join("libgabion_capi.so"), "lib/libgabion.so.0")?;
    std::os::unix::fs::symlink("libgabion.so.0", prefix.vacate("lib/libgabion.so")?)?;
    prefix.copy(&built.join("libgabion_capi.a"), "lib/libgabion.a")?;
    for name in ["include/gabion.h", "include/gabion.hpp"] {
        prefix.copy(&source(name), name)?;
    }
    for entry in fs::read_dir(source("include/gabion"))? {
        let name = format!("include/gabion/{}", entry?.file_name().display());
        prefix.copy(&source(&name), &name)?;
    }
    prefix.fill("lib/pkgconfig", "gabion.pc")?;
    prefix.fill("lib/cmake/Gabion", "GabionConfig.cmake")?;
    prefix.fill("lib/cmake/Gabion", "GabionConfigVersion.cmake")
}
