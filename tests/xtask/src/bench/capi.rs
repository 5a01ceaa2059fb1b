//! The C interface beside `gabion bench io`, and the HDF5 driver beside HDF5's Subfiling driver.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gabion_tests::{mpirun, peers};
use serde_json::Value;
use xtask_front::install;

use super::{GABION, Options, mark, medians};
use crate::shell;

const REQUEST_COUNT: u32 = 4096;
/// A name, the writes of a rank, the bytes of a write, and the goal.
const HDF5_WORKS: [(&str, u32, u32, f64); 2] =
    [("4 KiB", 4096, 4096, 5.0), ("16 MiB", 8, 16 << 20, 1.0)];

fn prefix() -> PathBuf {
    gabion_tests::workspace().join("target/bench-prefix")
}

fn build(name: &str, prefix: &Path, library: &str) -> Result<PathBuf> {
    let (program, mut compiler) = (self::prefix().join(name), Command::new("mpicc"));
    compiler.args(["-O2", &format!("tests/capi/{name}.c"), "-o"]).arg(&program);
    compiler.arg("-I").arg(prefix.join("include")).arg("-L").arg(prefix.join("lib")).arg(library);
    shell::read(compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(prefix.join("lib")))?;
    Ok(program)
}

/// The longest time that a rank prints.
fn seconds(command: &mut Command) -> Result<f64> {
    let times = shell::read(command.env_remove("LD_LIBRARY_PATH"))?;
    times.lines().try_fold(0.0, |most, line| Ok(line.parse::<f64>()?.max(most)))
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let hdf5_dir = Some(peers("io"));
    install::run(&install::Options {
        prefix: prefix(),
        no_mpi: false,
        no_fortran: true,
        built: None,
        hdf5_dir,
    })?;
    interface(options, folder)?;
    driver(options, folder)
}

fn interface(options: &Options, folder: &Path) -> Result<()> {
    let program = build("bench_io", &prefix(), "-lgabion")?;
    println!("\n| Op | Ranks | Depth | Rust, ms | C | C / Rust |\n|---|---|---|---|---|---|");
    for (op, rank_count) in [("write", 1), ("write", 2), ("read", 1), ("read", 2)] {
        for depth in [1, 256] {
            let [rust, c, ratio] = medians(options, || {
                let flags =
                    format!("bench io --op {op} --requests {REQUEST_COUNT} --depth {depth} --dir");
                let json =
                    shell::read(mpirun(rank_count, GABION).args(flags.split(' ')).arg(folder))?;
                let rust = serde_json::from_str::<Value>(&json)?["seconds"]
                    .as_f64()
                    .context("no figure")?;
                let flags = format!("{op} {REQUEST_COUNT} {depth}");
                let c = seconds(
                    mpirun(rank_count, &program).arg(folder.join("c")).args(flags.split(' ')),
                )?;
                Ok([rust * 1e3, c * 1e3, c / rust])
            })?;
            println!(
                "| {op} | {rank_count} | {depth} | {rust:.1} | {c:.1} | {ratio:.2}{} |",
                mark(ratio <= 1.05)
            );
        }
    }
    Ok(())
}

fn driver(options: &Options, folder: &Path) -> Result<()> {
    let program = build("bench_hdf5", &peers("io"), "-lhdf5")?;
    println!("\n| Write | Ranks | Subfiling, ms | `io=concentrators` | x | Default | x |");
    println!("|---|---|---|---|---|---|---|");
    for (name, count, bytes, goal) in HDF5_WORKS {
        for rank_count in [1, 2, 4] {
            let time = |driver, config| {
                let (own, mut command) =
                    (tempfile::tempdir_in(folder)?, mpirun(rank_count, &program));
                command
                    .env("HDF5_DRIVER", driver)
                    .env("HDF5_DRIVER_CONFIG", config)
                    .env("HDF5_PLUGIN_PATH", prefix().join("lib/hdf5/plugin"));
                command.arg(own.path().join("out.h5")).args(format!("{count} {bytes}").split(' '));
                seconds(&mut command).map(|seconds| seconds * 1e3)
            };
            let [peer, funnelled, direct] = medians(options, || {
                Ok([
                    time("subfiling", "")?,
                    time("gabion", "io=concentrators")?,
                    time("gabion", "")?,
                ])
            })?;
            let cells = [funnelled, direct]
                .map(|ours| format!("{ours:.0} | {:.1}{}", peer / ours, mark(peer / ours >= goal)));
            println!("| {name} | {rank_count} | {peer:.0} | {} |", cells.join(" | "));
        }
    }
    Ok(())
}
