//! `cargo xtask`: what CI runs, the firmware, and the benchmarks.

mod api;
mod bench;
mod chart;
mod ci;
mod conform;
mod dpu;
mod engine;
mod fuzz;
mod header;
mod lint;
mod mutants;
mod packages;
mod releases;
mod shell;
mod toolchain;
mod wheel;

use clap::Parser;
use xtask_front::install;

/// Gabion's own tooling
#[derive(Parser)]
enum Task {
    /// Run all that CI runs after `cargo test`: lints, cross builds, and the ignored tests
    Ci,
    /// Run the formatters, linters and type checkers of all languages
    Lint,
    /// Install the interfaces for C, C++ and Fortran, and the HDF5 driver
    Install(install::Options),
    /// Run HDF5's parallel tests and h5py's MPI tests on the HDF5 driver, beside MPI-IO
    Conform(conform::Options),
    /// Try the committed packages as users get them, and the build against MPICH
    Packages,
    /// Build the Python wheel, and run the tutorial with it in a new environment without Rust
    Wheel(wheel::Options),
    /// Renew the snapshot of the public API
    Api,
    /// Check the Rust API against that of each release, and run its Rust examples
    Releases,
    /// Renew gabion.h
    Header,
    /// Draw docs/design/speed.svg from the tables of performance.md beside it
    Chart,
    /// Run whole jobs under simulated faults, and count what happened in them
    Simulate {
        /// The first seed
        #[arg(long, value_name = "N", default_value_t = 0)]
        first: u64,
        /// How many seeds to run
        #[arg(long, value_name = "COUNT", default_value_t = 10_000)]
        seeds: u64,
    },
    /// Change the core in small ways, and list those that no test notices; needs cargo-mutants
    Mutants {
        /// For cargo-mutants, such as `-- --re Residency`
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Feed the parsers with inputs from libFuzzer
    Fuzz(fuzz::Options),
    /// Build the firmware, boot it in QEMU, and print its log
    Dpu(dpu::Options),
    /// Measure Gabion beside its peers, and print the ratios
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    std::env::set_current_dir(gabion_tests::workspace())?;
    match task {
        Task::Ci => ci::run(),
        Task::Lint => lint::other_languages().and_then(|()| lint::rust()),
        Task::Install(options) => install::run(&options),
        Task::Conform(options) => conform::run(&options),
        Task::Packages => packages::run(),
        Task::Wheel(options) => wheel::run(&options),
        Task::Api => api::write(),
        Task::Releases => api::check().and_then(|()| releases::check()),
        Task::Header => header::write(),
        Task::Simulate { first, seeds } => simulate(first..first.saturating_add(seeds)),
        Task::Chart => chart::write(),
        Task::Mutants { arguments } => mutants::run(&arguments),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Dpu(options) => dpu::run(&options),
        Task::Bench(options) => bench::run(&options),
    }
}

fn simulate(seeds: std::ops::Range<u64>) -> anyhow::Result<()> {
    let mut command =
        shell::cargo("test --locked --test sim -- --ignored --nocapture the_chosen_seeds");
    command.env("GABION_FIRST_SEED", seeds.start.to_string());
    shell::run(command.env("GABION_END_SEED", seeds.end.to_string()))
}
