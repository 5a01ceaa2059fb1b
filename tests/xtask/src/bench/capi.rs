//! The C and C++ interfaces beside Rust, and the HDF5 driver beside MPI-IO and the Subfiling
//! driver.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gabion_tests::{mpirun, peers};
use serde_json::Value;
use xtask_front::install;

use super::{GABION, GIB, Options, blocks, fastest, figure, print_head, repeat, warm_pages};
use crate::shell;

const REQUEST_COUNT: u32 = 4096;
/// The works of `bench_hdf5.c`.
const HDF5_WORKS: [&str; 5] = ["small", "large", "hyperslab", "interleaved", "empty"];

fn prefix() -> PathBuf {
    gabion_tests::workspace().join("target/bench-prefix")
}

/// Builds a `source` of `tests/capi` with the `library` in `prefix`. The flags are the DIY peer's.
fn build(source: &str, prefix: &Path, library: &str) -> Result<PathBuf> {
    let program = self::prefix().join(source).with_extension("");
    let mut compiler = Command::new(if source.ends_with(".cpp") { "c++" } else { "mpicc" });
    compiler.args(["-O3", "-march=native", &format!("tests/capi/{source}"), "-o"]).arg(&program);
    compiler.arg("-I").arg(prefix.join("include")).arg("-L").arg(prefix.join("lib")).arg(library);
    shell::read(compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(prefix.join("lib")))?;
    Ok(program)
}

/// Returns the numbers that `command` prints.
fn numbers(command: &mut Command) -> Result<Vec<f64>> {
    warm_pages(GIB);
    let text = shell::read(command.env_remove("LD_LIBRARY_PATH"))?;
    Ok(text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    install::run(&install::Options {
        prefix: prefix(),
        no_mpi: false,
        no_fortran: true,
        built: Some("target/release".into()),
        hdf5_dir: Some(peers("io")),
    })?;
    driver(options, folder)?;
    workloads(options, folder)?;
    interface(options, folder)
}

fn interface(options: &Options, folder: &Path) -> Result<()> {
    let program = build("bench_io.c", &prefix(), "-lgabion")?;
    print_head("Op | Ranks | Depth | C's time over Rust's");
    for (op, rank_count) in [("write", 1), ("write", 2), ("read", 1), ("read", 2)] {
        for depth in [1, 256] {
            let [ratio] = repeat(options, || {
                let flags =
                    format!("bench io --op {op} --requests {REQUEST_COUNT} --depth {depth} --dir");
                warm_pages(GIB);
                let json =
                    shell::read(mpirun(rank_count, GABION).args(flags.split(' ')).arg(folder))?;
                let rust = figure(&serde_json::from_str::<Value>(&json)?, "seconds")?;
                let mut command = mpirun(rank_count, &program);
                command
                    .arg(folder.join("c"))
                    .args(format!("{op} {REQUEST_COUNT} {depth}").split(' '));
                let c = numbers(&mut command)?.into_iter().fold(0.0, f64::max);
                Ok([c / rust])
            })?;
            println!("| {op} | {rank_count} | {depth} | {ratio} |");
        }
    }
    Ok(())
}

fn workloads(options: &Options, folder: &Path) -> Result<()> {
    let program = build("workloads.cpp", &prefix(), "-lgabion")?;
    print_head("Workload | Ranks | The time of C++ over Rust's");
    for name in blocks::WORKLOADS {
        for rank_count in [1, 2] {
            let [ratio] = repeat(options, || {
                let flags = format!("bench blocks {name}");
                let rust = blocks::measure(rank_count, GABION.as_ref(), &flags, folder)?.0;
                let cxx = blocks::measure(rank_count, &program, name, folder)?.0;
                ensure!(rust["checksum"] == cxx["checksum"], "{name}: the checksums differ");
                Ok([figure(&cxx, "seconds")? / figure(&rust, "seconds")?])
            })?;
            println!("| {name} | {rank_count} | {ratio} |");
        }
    }
    Ok(())
}

/// What one run of `bench_hdf5.c` took.
struct Cost {
    /// For the empty files this is the processor time of all ranks.
    milliseconds: f64,
    write_call_count: f64,
}

fn driver(options: &Options, folder: &Path) -> Result<()> {
    let program = build("bench_hdf5.c", &peers("io"), "-lhdf5")?;
    let preload =
        format!("LD_PRELOAD={}", prefix().join("lib/libgabion_hdf5_preload.so").display());
    print_head(
        "Work | Ranks | The faster MPI-IO, ms | Subfiling, ms | Speed-up with sets | \
         With `layout=plain` | Write calls",
    );
    for (work, rank_count) in HDF5_WORKS.iter().flat_map(|work| [(*work, 2), (*work, 4)]) {
        let cost = |variables: &[&str]| {
            let own = tempfile::tempdir_in(folder)?;
            let mut command = mpirun(rank_count, "env");
            command.args(variables).arg(&program).arg(own.path().join("out.h5")).arg(work);
            let figures: [f64; 3] = numbers(&mut command)?.try_into().ok().context("no figures")?;
            let [seconds, processor_seconds, write_call_count] = figures;
            let seconds = if work == "empty" { processor_seconds } else { seconds };
            anyhow::Ok(Cost { milliseconds: seconds * 1e3, write_call_count })
        };
        // The Subfiling driver does not aggregate, and is slow on more ranks than cores.
        let has_subfiling = rank_count == 2 && ["small", "large"].contains(&work);
        let [romio, ompio, subfiling, set, plain, call_count] = repeat(options, || {
            let subfiling = has_subfiling.then(|| cost(&["HDF5_DRIVER=subfiling"])).transpose()?;
            let set = cost(&[&preload])?;
            Ok([
                cost(&["OMPI_MCA_io=^ompio"])?.milliseconds,
                cost(&[])?.milliseconds,
                subfiling.map_or(f64::NAN, |cost| cost.milliseconds),
                set.milliseconds,
                cost(&[&preload, "HDF5_DRIVER_CONFIG=layout=plain"])?.milliseconds,
                set.write_call_count,
            ])
        })?;
        let (name, peer) = fastest([("ROMIO", &romio), ("OMPIO", &ompio)]);
        let [set, plain] = [&set, &plain].map(|ours| peer / ours);
        println!(
            "| {work} | {rank_count} | {name}, {peer} | {subfiling} | {set} | {plain} | \
             {call_count} |"
        );
    }
    Ok(())
}
