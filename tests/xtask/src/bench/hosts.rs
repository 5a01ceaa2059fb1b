//! What only slow links show: whether messages travel while blocks compute, and what a tree saves.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use gabion_tests::{Hosts, mix};
use serde_json::Value;

use super::{GABION, Options, Series, figure, print_head, repeat};
use crate::shell;

const HOST_COUNT: u32 = 4;
const RATE: &str = "400mbit";
const FILE_BYTES: u64 = 64 << 20;
const MODES: [&str; 3] = ["linear", "binomial", "chain"];

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let hosts = Hosts::new(HOST_COUNT, RATE);
    let gabion = std::path::absolute(GABION)?;
    println!("{HOST_COUNT} hosts that each send {RATE}\n");
    let [computing, sending, both, hidden] = repeat(options, || {
        let json = shell::read(hosts.mpirun(1, &gabion).args(["bench", "blocks", "overlap"]))?;
        let report: Value = serde_json::from_str(&json)?;
        let computing = figure(&report, "computing_seconds")?;
        let sending = figure(&report, "sending_seconds")?;
        let both = figure(&report, "both_seconds")?;
        let hidden_percent = 100.0 * (computing + sending - both) / computing.min(sending);
        Ok([computing, sending, both, hidden_percent])
    })?;
    println!(
        "Computing {computing} s, sending {sending} s, both {both} s: \
         {hidden} % of the shorter is hidden"
    );
    super::group::compare_world(options, || hosts.mpirun(1, &gabion))?;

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
    let seconds: [Series; MODES.len()] = repeat(options, || {
        let launch = broadcast(&empty, "auto")?;
        let mut seconds = [0.0; _];
        for (seconds, mode) in seconds.iter_mut().zip(MODES) {
            *seconds = broadcast(&noise, mode)? - launch;
        }
        Ok(seconds)
    })?;
    print_head(&format!("Mode | Seconds for {} MiB | Speed-up over linear", FILE_BYTES >> 20));
    for (mode, own) in MODES.into_iter().zip(&seconds) {
        println!("| {mode} | {own} | {} |", &seconds[0] / own);
    }
    Ok(())
}
