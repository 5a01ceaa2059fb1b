//! Installs the C interface, and the HDF5 driver.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo};

const SOURCE: &str = "hosted/capi";
/// What Rust's standard library needs.
const SYSTEM_LIBRARIES: &str = "-lpthread -ldl -lm -lrt -lutil";
const DRIVER_SOURCES: [&str; 6] = ["class", "datatype", "failure", "open", "settings", "transfer"];

#[derive(clap::Args)]
#[command(
    after_help = "MPI is built in if `mpicc`, or the program in MPICC, is found. With HDF5_DIR \
    set to the prefix of a parallel HDF5, the driver is installed too."
)]
pub(crate) struct Options {
    /// The folder to install `include` and `lib` in
    #[arg(long, value_name = "DIR", value_parser = |text: &str| std::path::absolute(text))]
    pub(crate) prefix: PathBuf,
    /// Leave MPI out, even if it is found
    #[arg(long)]
    pub(crate) no_mpi: bool,
    /// Take the libraries that Cargo has built in this folder
    #[arg(long, value_name = "DIR", hide = true)]
    pub(crate) built: Option<PathBuf>,
    /// The prefix of a parallel HDF5
    #[arg(long, value_name = "DIR", env = "HDF5_DIR", value_parser = |text: &str| std::path::absolute(text))]
    pub(crate) hdf5_dir: Option<PathBuf>,
}

fn mpicc() -> Command {
    Command::new(std::env::var_os("MPICC").unwrap_or("mpicc".into()))
}

/// A running program may have the old file mapped, so it is unlinked and not overwritten.
fn vacate(path: &Path) -> Result<&Path> {
    let folder = path.parent().expect("it lies in the prefix");
    fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path).with_context(|| format!("cannot replace {path:?}"))?;
    }
    println!("Installing {}", path.display());
    Ok(path)
}

pub(crate) fn run(Options { prefix, no_mpi, built, hdf5_dir }: &Options) -> Result<()> {
    let mpi = if *no_mpi { None } else { shell::read(mpicc().arg("-show")).ok() };
    if let Some(hdf5) = hdf5_dir {
        let config = hdf5.join("include/H5pubconf.h");
        let text =
            fs::read_to_string(&config).with_context(|| format!("cannot read {config:?}"))?;
        ensure!(
            text.contains("#define H5_HAVE_PARALLEL 1"),
            "the HDF5 in {hdf5:?} is not parallel"
        );
        ensure!(mpi.is_some(), "HDF5_DIR is set, but the driver needs MPI");
    }
    if built.is_none() {
        let features = if mpi.is_some() { "--features mpi" } else { "" };
        // Without the `lib` kind, Cargo optimizes across crates.
        let build = "rustc --locked --release -p gabion-capi --crate-type cdylib,staticlib";
        shell::run(&mut cargo(&format!("{build} --target-dir target {features}")))?;
    }
    let built = built.as_deref().unwrap_or(Path::new("target/release"));
    let copy = |from: &Path, to: &str| {
        fs::copy(from, vacate(&prefix.join(to))?)
            .with_context(|| format!("cannot install {from:?}"))
    };
    let flags = mpi.iter().flat_map(|line| line.split_whitespace());
    let flags = flags.filter(|flag| flag.starts_with("-L") || flag.starts_with("-l"));
    let libraries = Vec::from_iter(flags.chain([SYSTEM_LIBRARIES])).join(" ");
    let fill = |folder: &str, name: &str| {
        let text = fs::read_to_string(format!("{SOURCE}/package/{name}"))?
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@HAS_MPI@", if mpi.is_some() { "TRUE" } else { "FALSE" })
            .replace("@STATIC_LIBRARIES@", &libraries);
        anyhow::Ok(fs::write(vacate(&prefix.join(folder).join(name))?, text)?)
    };
    copy(&built.join("libgabion_capi.so"), "lib/libgabion.so.0")?;
    std::os::unix::fs::symlink("libgabion.so.0", vacate(&prefix.join("lib/libgabion.so"))?)?;
    copy(&built.join("libgabion_capi.a"), "lib/libgabion.a")?;
    copy(&Path::new(SOURCE).join("include/gabion.h"), "include/gabion.h")?;
    fill("lib/pkgconfig", "gabion.pc")?;
    fill("lib/cmake/Gabion", "GabionConfig.cmake")?;
    fill("lib/cmake/Gabion", "GabionConfigVersion.cmake")?;
    if let Some(hdf5) = hdf5_dir {
        copy(&Path::new(SOURCE).join("hdf5/H5FDgabion.h"), "include/H5FDgabion.h")?;
        fill("lib/pkgconfig", "gabion-hdf5.pc")?;
        build_driver(prefix, hdf5)?;
    }
    println!("Gabion is installed {} MPI", if mpi.is_some() { "with" } else { "without" });
    Ok(())
}

fn build_driver(prefix: &Path, hdf5: &Path) -> Result<()> {
    // Each library finds the one of ours that it needs by a path from its own folder.
    let link = |name: &str, sources: &[&str], (folder, library): (&str, &str)| {
        let (mut command, output) = (mpicc(), prefix.join("lib").join(name));
        command
            .args(["-std=c11", "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC", "-o"])
            .arg(vacate(&output)?);
        command.args(sources.iter().map(|name| format!("{SOURCE}/hdf5/{name}.c")));
        command.arg("-I").arg(prefix.join("include")).arg("-I").arg(hdf5.join("include"));
        command
            .arg("-L")
            .arg(output.with_file_name(folder))
            .args([library, "-L"])
            .arg(hdf5.join("lib"));
        // MPI keeps a callback into the driver, so HDF5's `dlclose` must not unmap it.
        command.args([
            "-lhdf5",
            "-Wl,-z,defs,-z,nodelete",
            &format!("-Wl,-rpath,$ORIGIN/{folder}"),
        ]);
        command
            .args(["-Xlinker", "-soname", "-Xlinker"])
            .arg(output.file_name().unwrap_or_default());
        shell::read(command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(hdf5.join("lib")))
            .map(drop)
    };
    link("hdf5/plugin/libgabion_hdf5.so", &DRIVER_SOURCES, ("../..", "-lgabion"))?;
    link("libgabion_hdf5_preload.so", &["preload"], ("hdf5/plugin", "-lgabion_hdf5"))
}
