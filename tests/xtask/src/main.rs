//! `cargo xtask`: what CI runs, and the benchmarks.

mod bench;
mod ci;
mod shell;
mod toolchain;

use clap::Parser;

/// Gabion's own tooling
#[derive(Parser)]
enum Task {
    /// Run all that CI runs after `cargo test`: lints, cross builds, and the ignored tests
    Ci,
    /// Measure Gabion beside its peers, and print the ratios
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(gabion_tests::workspace())?;
    match Task::parse() {
        Task::Ci => ci::run(),
        Task::Bench(options) => bench::run(&options),
    }
}
