//! `gabion bench blocks` beside DIY, on one rank of two threads and on two MPI ranks of one.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use gabion_tests::{mpirun, peers, run_measured};
use serde_json::Value;

use super::{GABION, Options, figure, mark, medians};

/// Each with its goal, and whether it can also be timed without its messages.
pub(super) const WORKLOADS: [(&str, f64, bool); 6] = [
    ("halo-small", 20.0, false),
    ("all-to-all", 8.0, false),
    ("iexchange", 3.0, false),
    ("halo-large", 2.0, true),
    ("swap-reduce", 2.0, true),
    ("out-of-core", 2.0, false),
];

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
    let (json, peak_bytes) = run_measured(command.arg("--spill-dir").arg(folder));
    Ok((serde_json::from_str(&json)?, peak_bytes as f64 / f64::from(1 << 20)))
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let peer = peers("blocks").join("bin/diy_peer");
    let ours = |rank_count, flags: &str| {
        measure(rank_count, GABION.as_ref(), &format!("bench blocks {flags}"), folder)
    };
    println!(
        "| Workload | Ranks | DIY, s | Gabion, s | Speed | Goal | Time over bare | Peak \
            MiB, DIY | Gabion |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for ((name, goal, has_bare), ranks) in
        WORKLOADS.into_iter().flat_map(|one| [(one, 1), (one, 2)])
    {
        let [diy, seconds, bare, diy_peak, peak] = medians(options, || {
            let (diy, diy_peak) = measure(ranks, &peer, name, folder)?;
            let (own, peak) = ours(ranks, name)?;
            ensure!(diy["checksum"] == own["checksum"], "{name}: the checksums differ");
            let bare =
                has_bare.then(|| figure(&ours(ranks, &format!("{name} --bare"))?.0, "seconds"));
            Ok([
                figure(&diy, "seconds")?,
                figure(&own, "seconds")?,
                bare.unwrap_or(Ok(0.0))?,
                diy_peak,
                peak,
            ])
        })?;
        let is_met = diy >= goal * seconds && (name != "out-of-core" || peak <= diy_peak);
        let over = if has_bare { format!("{:.2}", seconds / bare) } else { String::new() };
        println!(
            "| {name} | {ranks} | {diy:.2} | {seconds:.3} | {:.1}{} | {goal} | {over} | \
                {diy_peak:.0} | {peak:.0} |",
            diy / seconds,
            mark(is_met),
        );
    }
    let counts = [512, 4096, 32_768, 262_144];
    let costs: [f64; 4] = medians(options, || {
        let mut costs = [0.0; 4];
        for (cost, count) in costs.iter_mut().zip(counts) {
            let report = ours(1, &format!("halo-small --blocks {count}"))?.0;
            *cost = figure(&report, "seconds")? / f64::from(count * 26 * 8) * 1e9;
        }
        Ok(costs)
    })?;
    let spread = costs.into_iter().fold(0.0, f64::max) / costs.into_iter().fold(f64::MAX, f64::min);
    println!(
        "\nNanoseconds a message at {counts:?} blocks: {costs:.0?}; spread {spread:.2}{}",
        mark(spread <= 2.0)
    );
    let [even, skewed, balanced] = medians(options, || {
        let report = ours(2, "balance")?.0;
        Ok([
            figure(&report, "even_seconds")?,
            figure(&report, "skewed_seconds")?,
            figure(&report, "balanced_seconds")?,
        ])
    })?;
    println!(
        "\nEven {even:.2} s, skewed {skewed:.2} s, balanced {balanced:.2} s{}",
        mark(balanced <= 1.2 * even)
    );
    Ok(())
}
