//! `cargo xtask`: what CI runs, the firmware, and the benchmarks.

mod bench;
mod ci;
mod dpu;
mod shell;
mod toolchain;

use clap::Parser;

/// Gabion's own tooling
#[derive(Parser)]
enum Task {
    /// Run all that CI runs after `cargo test`: lints, cross builds, and the ignored tests
    Ci,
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
        Task::Dpu(options) => dpu::run(&options),
        Task::Bench(options) => bench::run(&options),
    }
}
