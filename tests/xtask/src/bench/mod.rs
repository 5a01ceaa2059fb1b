//! Gabion beside its peers. The programs take turns, so that a noisy moment hits all alike, and
//! each figure is printed as its range over the runs.

mod adios;
mod blocks;
mod capi;
mod chains;
mod dispatch;
mod fuse;
mod group;
mod head;
mod hosts;
mod io;
mod model;
mod offload;
mod python;
mod series;
mod steps;
mod volumes;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use serde_json::Value;

use self::series::{Series, fastest, repeat};
use crate::shell::{self, cargo};

const GABION: &str = "target/release/gabion";
const GIB: u64 = 1 << 30;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: everything]
    suites: Vec<Suite>,
    /// The folder for data and for what is spilled
    #[arg(long, default_value = "/dev/shm")]
    dir: PathBuf,
    /// The volume's width along each axis
    #[arg(long, default_value_t = 512)]
    size: u32,
    /// How often each program runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// stats, smooth and label beside NumPy, SciPy, cc3d, DIPlib and dask; and then all of `chains`
    Volumes,
    /// Chunked stores, chains, crops and resumed runs, beside dask, tensorstore and h5py
    Chains,
    /// Filters, distance, watershed, measure and their chain, beside DIPlib, scikit-image and
    /// others
    Steps,
    /// The Python package: small calls, map_blocks beside dask, and the steps on arrays in memory
    Python,
    /// The six workloads beside DIY, the cost by block count, and balancing
    Blocks,
    /// Striped I/O beside HDF5's Subfiling driver and plain system calls
    Io,
    /// Writes from open to close, beside ADIOS2's BP5; needs micromamba
    Adios,
    /// C and C++ beside Rust, and the HDF5 driver beside MPI-IO and HDF5's Subfiling driver
    Capi,
    /// `gabion serve` beside a hosted concentrator, and checksums beside none; needs root
    Offload,
    /// fuse beside cp and h5fuse
    Fuse,
    /// The cost of a request in the core's queue, by the length of the queue
    Dispatch,
    /// Collectives beside Open MPI's, and the simulation of 65,536 daemons
    Group,
    /// Rank 0's memory and packets beside other ranks', on up to 1,024 threads
    Head,
    /// Overlap, collectives, and trees beside a linear broadcast, on four network namespaces; needs
    /// root
    Hosts,
    /// A model of collectives on 10,000 nodes, from simulated counts
    Model,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // The Python suite needs only its wheel.
    if !matches!(options.suites[..], [Suite::Python]) {
        shell::run(&mut cargo(
            "build --locked --release -p gabion-cli -p gabion-capi --features mpi \
            --target-dir target",
        ))?;
    }
    let mut all = <Suite as clap::ValueEnum>::value_variants().to_vec();
    all.retain(|suite| !matches!(suite, Suite::Chains));
    for suite in if options.suites.is_empty() { &all } else { &options.suites } {
        let folder = tempfile::tempdir_in(&options.dir)?;
        println!("\nIn {:?}, ranges of {} runs\n", options.dir, options.runs);
        let run: fn(&Options, &Path) -> Result<()> = match suite {
            Suite::Volumes => volumes::run,
            Suite::Chains => chains::run,
            Suite::Steps => steps::run,
            Suite::Python => python::run,
            Suite::Blocks => blocks::run,
            Suite::Io => io::run,
            Suite::Adios => adios::run,
            Suite::Capi => capi::run,
            Suite::Offload => offload::run,
            Suite::Fuse => fuse::run,
            Suite::Dispatch => dispatch::run,
            Suite::Group => group::run,
            Suite::Head => head::run,
            Suite::Hosts => hosts::run,
            Suite::Model => model::run,
        };
        run(options, folder.path())?;
    }
    Ok(())
}

/// Returns the Python that has all that the peers' scripts import.
fn python_with_peers() -> Result<PathBuf> {
    const PACKAGES: &str = "diplib edt fastmorph fill_voids h5py scikit-image tensorstore zarr";
    let python = gabion_tests::peers("blocks").join("venv/bin/python");
    let install = format!("-m pip install --quiet --disable-pip-version-check {PACKAGES}");
    shell::read(Command::new(&python).args(install.split(' ')))?;
    Ok(python)
}

/// Writes and frees `bytes` of memory, which should be more than the next program will allocate.
///
/// A virtual machine may give its host the pages that have been free for seconds. To get them back
/// can take longer than the work, and would count against whichever program allocates next.
fn warm_pages(bytes: u64) {
    let memory = MmapMut::map_anon(bytes as usize).expect("there is memory to warm");
    // Huge pages are only quicker to write, so a kernel may lack them.
    drop(memory.advise(Advice::HugePage));
    memory.advise(Advice::PopulateWrite).expect("there is memory to warm");
}

/// Returns how long `cp` takes to make a new copy of `file`, which is about what it costs to read
/// and write that many bytes.
fn copy_seconds(file: &Path) -> Result<f64> {
    let copy = file.with_extension("copy");
    warm_pages(GIB + file.metadata()?.len());
    let started = Instant::now();
    shell::read(Command::new("cp").arg(file).arg(&copy))?;
    let seconds = started.elapsed().as_secs_f64();
    std::fs::remove_file(copy)?;
    Ok(seconds)
}

fn figure(report: &Value, key: &str) -> Result<f64> {
    report[key].as_f64().with_context(|| format!("the report has no {key}"))
}

/// Prints the head of a table, whose `columns` are separated by `|`.
fn print_head(columns: &str) {
    println!("\n| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
}
