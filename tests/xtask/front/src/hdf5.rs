//! Builds the HDF5 driver, and the library that puts it in the place of MPI-IO.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::install::mpicc;
use crate::prefix::{Prefix, source};
use crate::shell;

/// Refuses an HDF5 that the driver cannot be built for, before anything else is built.
pub(crate) fn check(hdf5_dir: &Path) -> Result<()> {
    let header = hdf5_dir.join("include/H5public.h");
    ensure!(header.exists(), "{hdf5_dir:?} is not the prefix of an HDF5: there is no {header:?}");
    let mut compiler = mpicc();
    compiler.args(["-fsyntax-only", "-x", "c", "-I"]).arg(hdf5_dir.join("include"));
    if shell::read(compiler.arg(source("hdf5/version.h"))).is_err() {
        bail!("the driver cannot be built for the HDF5 in {hdf5_dir:?}, for the reason above");
    }
    Ok(())
}

pub(crate) fn install(prefix: &Prefix<'_>, hdf5_dir: &Path) -> Result<()> {
    prefix.copy(&source("hdf5/H5FDgabion.h"), "include/H5FDgabion.h")?;
    prefix.fill("lib/pkgconfig", "gabion-hdf5.pc")?;
    // Each library finds those of ours that it needs by a path from its own folder.
    let mut driver = compiler(prefix, "hdf5", "lib/hdf5/plugin/libgabion_hdf5.so")?;
    driver.args(["-lgabion", "-Wl,-rpath,$ORIGIN/../.."]);
    link(driver, hdf5_dir)?;
    let mut preload = compiler(prefix, "hdf5/preload", "lib/libgabion_hdf5_preload.so")?;
    preload.arg("-L").arg(prefix.root.join("lib/hdf5/plugin"));
    preload.args(["-lgabion_hdf5", "-lgabion", "-ldl", "-Wl,-rpath,$ORIGIN/hdf5/plugin:$ORIGIN"]);
    link(preload, hdf5_dir)
}

/// Returns a command that compiles the C sources in `folder` into the shared library `name`.
fn compiler(prefix: &Prefix<'_>, folder: &str, name: &str) -> Result<Command> {
    let mut command = mpicc();
    let output = prefix.vacate(name)?;
    command.args(["-std=c11", "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC", "-o"]).arg(&output);
    command.args(["-Xlinker", "-soname", "-Xlinker"]).arg(output.file_name().unwrap_or_default());
    for entry in fs::read_dir(source(folder))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "c") {
            command.arg(path);
        }
    }
    command.arg("-I").arg(prefix.root.join("include")).arg("-L").arg(prefix.root.join("lib"));
    Ok(command)
}

fn link(mut command: Command, hdf5_dir: &Path) -> Result<()> {
    let has_lib64 = hdf5_dir.join("lib64/libhdf5.so").exists();
    let libraries = hdf5_dir.join(if has_lib64 { "lib64" } else { "lib" });
    command.arg("-I").arg(hdf5_dir.join("include")).arg("-L").arg(&libraries).arg("-lhdf5");
    // MPI keeps a callback into the driver, so HDF5's `dlclose` must not unmap it.
    command.args(["-Wl,-z,defs,-z,nodelete", "-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
    shell::read(&mut command).map(drop)
}
