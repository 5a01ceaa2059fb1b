//! Builds the Fortran module. A module file serves only the compiler that made it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::prefix::{Prefix, source};
use crate::shell;

/// Each uses only those before it.
const MODULES: [&str; 9] = [
    "gabion_c",
    "gabion_errors",
    "gabion_arrays",
    "gabion_worlds",
    "gabion_files",
    "gabion_blocks",
    "gabion_callbacks",
    "gabion_masters",
    "gabion",
];
const MODULE_FOLDER: &str = "lib/gabion/fortran";

/// Returns the sources of the Fortran module, in the order in which they must be compiled.
pub fn fortran_sources() -> impl Iterator<Item = PathBuf> {
    MODULES.into_iter().map(|name| source(&format!("fortran/{name}.F90")))
}

fn compiler(has_mpi: bool) -> Command {
    if has_mpi { shell::program("MPIFC", "mpifort") } else { shell::program("FC", "gfortran") }
}

/// Returns whether Fortran compiles. MPI's wrapper can be there without the compiler that it calls.
pub(crate) fn has_compiler(has_mpi: bool) -> bool {
    compiler(has_mpi).arg("--version").output().is_ok_and(|output| output.status.success())
}

pub(crate) fn install(prefix: &Prefix<'_>) -> Result<()> {
    prefix.fill("lib/pkgconfig", "gabion-fortran.pc")?;
    let mut command = compiler(prefix.has_mpi);
    for name in MODULES {
        prefix.vacate(&format!("{MODULE_FOLDER}/{name}.mod"))?;
    }
    command.args(fortran_sources());
    // The Fortran compiler gets this C source too, since it needs that compiler's own header.
    command.arg(source("fortran/describe.c")).arg("-I").arg(prefix.root.join("include"));
    if prefix.has_mpi {
        command.arg("-DGABION_HAS_MPI");
    }
    command.args(["-O2", "-shared", "-fPIC", "-Wl,-soname,libgabion_fortran.so,-rpath,$ORIGIN"]);
    command.arg("-o").arg(prefix.vacate("lib/libgabion_fortran.so")?);
    command.arg("-L").arg(prefix.root.join("lib")).arg("-lgabion");
    shell::read(command.current_dir(prefix.root.join(MODULE_FOLDER))).map(drop)
}
