//! What only slow links show: whether messages travel while blocks compute, and what a tree saves.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use gabion_tests::{Hosts, mix};
use serde_json::Value;

use super::{GABION, Options, figure, mark, medians};
use crate::shell;

const HOST_COUNT: u32 = 4;
const RATE: &str = "400mbit";
const FILE_BYTES: u64 = 64 << 20;
const MODES: [&str; 3] = ["linear", "binomial", "chain"];

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let hosts = Hosts::new(HOST_COUNT, RATE);
    let gabion = std::path::absolute(GABION)?;
    println!("{HOST_COUNT} hosts that each send {RATE}\n");
    let [computing, sending, both] = medians(options, || {
        let json = shell::read(hosts.mpirun(1, &gabion).args(["bench", "blocks", "overlap"]))?;
        let report: Value = serde_json::from_str(&json)?;
        let seconds = |part| figure(&report, &format!("{part}_seconds"));
        Ok([seconds("computing")?, seconds("sending")?, seconds("both")?])
    })?;
    let hidden = 100.0 * (computing + sending - both) / computing.min(sending);
    println!(
        "Computing {computing:.2} s, sending {sending:.2} s, both {both:.2} s: \
         {hidden:.0} % of the shorter is hidden{}\n",
        mark(hidden >= 85.0)
    );
    super::group::compare_world(options, 1.5, || hosts.mpirun(1, &gabion))?;
    println!();

    // Noise does not shrink on its way. The empty file shows what a launch costs.
    let (noise, empty) = (folder.join("noise"), folder.join("empty"));
    let words = (0..FILE_BYTES / 8).flat_map(|index| mix(index).to_le_bytes());
    std::fs::write(&noise, Vec::from_iter(words))?;
    std::fs::write(&empty, [])?;
    let broadcast = |file: &Path, mode: &str| {
        let mut command = hosts.mpirun(1, &gabion);
        let started = Instant::now();
        command.args(["bcast", "--json", "--mode", mode]).arg(file).arg(hosts.local_folder());
        let report: Value = serde_json::from_str(&shell::read(&mut command)?)?;
        ensure!(report["nodes"] == HOST_COUNT, "the hosts do not count as nodes");
        Ok(started.elapsed().as_secs_f64())
    };
    let seconds: [f64; MODES.len()] = medians(options, || {
        let launch = broadcast(&empty, "auto")?;
        let mut seconds = [0.0; _];
        for (seconds, mode) in seconds.iter_mut().zip(MODES) {
            *seconds = broadcast(&noise, mode)? - launch;
        }
        Ok(seconds)
    })?;
    println!("| Mode | Seconds for {} MiB | Speed-up over linear |", FILE_BYTES >> 20);
    println!("|---|---|---|");
    for (mode, own) in MODES.into_iter().zip(seconds) {
        println!("| {mode} | {own:.2} | {:.1} |", seconds[0] / own);
    }
    Ok(())
}
