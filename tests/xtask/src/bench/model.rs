//! Times for a machine that nobody has run: simulated counts, at assumed prices.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gabion_core::group::{DaemonIndex, Mode, Tree};

use super::{GABION, Options, figure, group};

const NODE_COUNT: u32 = 10_000;
const HOP_SECONDS: f64 = 2e-6;
const PACKET_SECONDS: f64 = 1e-6;
/// 100 Gbit/s.
const BYTES_PER_SECOND: f64 = 12.5e9;
const FILE_BYTES: f64 = (1 << 30) as f64;

pub(super) fn run(_: &Options, _: &Path) -> Result<()> {
    let simulation = group::bench(Command::new(GABION), &format!("--simulate {NODE_COUNT}"))?;
    let results = simulation["results"].as_array().context("the report has no results")?;
    println!("A model of {NODE_COUNT} nodes, not a measurement\n");
    println!("| Mode | Broadcast, µs | Barrier, µs | Allgather, µs | 1 GiB to every node, s |");
    println!("|---|---|---|---|---|");
    for mode in [Mode::Linear, Mode::Binomial, Mode::Radix(2), Mode::Radix(8), Mode::Radix(64)] {
        print!("| {mode} |");
        for result in results.iter().filter(|result| result["mode"] == mode.to_string()) {
            let seconds = figure(result, "rounds")? * HOP_SECONDS
                + figure(result, "max_daemon_messages")? * PACKET_SECONDS
                + figure(result, "max_daemon_bytes")? / BYTES_PER_SECOND;
            print!(" {:.0} |", seconds * 1e6);
        }
        // No daemon has more children than the head.
        let copy_count = Tree::new(mode, NODE_COUNT).children(DaemonIndex::HEAD).count();
        println!(" {:.2} |", copy_count as f64 * FILE_BYTES / BYTES_PER_SECOND);
    }
    Ok(())
}
