//! `gabion bench blocks` beside DIY, on one rank of two threads and on two MPI ranks of one.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use gabion_tests::{mpirun, peers, run_measured};
use serde_json::Value;

use super::{GABION, GIB, Options, figure, print_head, repeat, warm_pages};

pub(super) const WORKLOADS: [&str; 6] =
    ["halo-small", "all-to-all", "iexchange", "halo-large", "swap-reduce", "out-of-core"];
/// The workloads that can also be timed without their messages.
const BARE_WORKLOADS: [&str; 3] = ["halo-small", "halo-large", "swap-reduce"];
/// In `halo-small`, a block sends to 26 neighbours in each of 8 rounds.
const MESSAGES_PER_BLOCK: u32 = 26 * 8;

/// Returns the report, and the peak memory of the largest process in MiB.
pub(super) fn measure(
    rank_count: u32,
    program: &Path,
    flags: &str,
    folder: &Path,
) -> Result<(Value, f64)> {
    let mut command =
        if rank_count > 1 { mpirun(rank_count, program) } else { Command::new(program) };
    command.args(flags.split(' ')).args(["--threads", &(2 / rank_count).to_string()]);
    warm_pages(GIB);
    let (json, peak_bytes) = run_measured(command.arg("--spill-dir").arg(folder));
    Ok((serde_json::from_str(&json)?, peak_bytes as f64 / f64::from(1 << 20)))
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let peer = peers("blocks").join("bin/diy_peer");
    let ours = |rank_count, flags: &str| {
        measure(rank_count, GABION.as_ref(), &format!("bench blocks {flags}"), folder)
    };
    print_head(
        "Workload | Ranks | Gabion, s | Speed-up | Time over bare | Peak MiB of DIY | Of Gabion",
    );
    for (name, ranks) in WORKLOADS.into_iter().flat_map(|name| [(name, 1), (name, 2)]) {
        let [diy, own, bare, diy_peak, peak] = repeat(options, || {
            let (diy, diy_peak) = measure(ranks, &peer, name, folder)?;
            let (own, peak) = ours(ranks, name)?;
            ensure!(diy["checksum"] == own["checksum"], "{name}: the checksums differ");
            let mut bare = f64::NAN;
            if BARE_WORKLOADS.contains(&name) {
                bare = figure(&ours(ranks, &format!("{name} --bare"))?.0, "seconds")?;
            }
            Ok([figure(&diy, "seconds")?, figure(&own, "seconds")?, bare, diy_peak, peak])
        })?;
        let speed_up = &diy / &own;
        let over_bare = &own / &bare;
        println!("| {name} | {ranks} | {own} | {speed_up} | {over_bare} | {diy_peak} | {peak} |");
    }
    let counts = [512, 4096, 32_768, 262_144];
    let costs = repeat(options, || {
        let mut costs = [0.0; 4];
        for (cost, count) in costs.iter_mut().zip(counts) {
            let report = ours(1, &format!("halo-small --blocks {count}"))?.0;
            *cost = figure(&report, "seconds")? / f64::from(count * MESSAGES_PER_BLOCK) * 1e9;
        }
        Ok(costs)
    })?;
    print_head("Blocks | Nanoseconds for a message");
    for (count, cost) in counts.iter().zip(costs) {
        println!("| {count} | {cost} |");
    }
    let [even, skewed, balanced] = repeat(options, || {
        let report = ours(2, "balance")?.0;
        Ok([
            figure(&report, "even_seconds")?,
            figure(&report, "skewed_seconds")?,
            figure(&report, "balanced_seconds")?,
        ])
    })?;
    println!("\nEven {even} s, skewed {skewed} s, balanced {balanced} s");
    Ok(())
}
