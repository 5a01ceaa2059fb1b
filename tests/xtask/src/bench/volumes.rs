//! The volume commands beside NumPy and SciPy, file to file.
//!
//! Gabion's time is that of its whole process. The peer's leaves out Python's start and imports.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gabion_tests::{peers, run_measured, shared};
use serde_json::Value;

use super::{GABION, Options, mark, medians};
use crate::shell;

const BUDGET_MIB: u64 = 32;
const ALLOWANCE_MIB: u64 = 32;
const MAX_SLOWDOWN: f64 = 3.0;

/// A command, its options for both programs, and the goal as a multiple of the peer's speed.
const JOBS: [(&str, &str, f64); 3] =
    [("stats", "", 3.0), ("smooth", "--sigma 2", 5.0), ("label", "--threshold 1", 2.0)];

struct Bench<'a> {
    python: PathBuf,
    folder: &'a Path,
    options: &'a Options,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let bench = Bench { python: peers("blocks").join("venv/bin/python"), folder, options };
    shell::read(bench.peer("make").args(["--size", &options.size.to_string()]))?;

    println!(
        "| {0} x {0} x {0} float32 | Peer | Gabion | Speed-up | With {BUDGET_MIB} MiB | Slow-down | Peak memory |",
        options.size
    );
    println!("|---|---|---|---|---|---|---|");
    JOBS.into_iter().try_for_each(|(name, arguments, goal)| bench.measure(name, arguments, goal))
}

impl Bench<'_> {
    fn peer(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg(shared("peers/volume_peer.py")).arg(name).arg(self.folder.join("in.npy"));
        command
    }

    /// The path of a fresh output, if the job has one. No run pays for deleting an older file.
    fn output(&self, name: &str, file: &str) -> Option<PathBuf> {
        drop(std::fs::remove_file(self.folder.join(file)));
        (name != "stats").then(|| self.folder.join(file))
    }

    /// Returns the time, the peak memory and the figures.
    fn gabion(&self, name: &str, file: &str, arguments: &str) -> Result<(f64, u64, Value)> {
        let mut command = Command::new(GABION);
        command.arg(name).arg(self.folder.join("in.npy")).args(self.output(name, file));
        command.args(arguments.split_whitespace()).args(["--json", "--spill-dir"]).arg(self.folder);
        let started = Instant::now();
        let (json, peak_bytes) = run_measured(&command);
        let (seconds, mut figures) =
            (started.elapsed().as_secs_f64(), serde_json::from_str::<Value>(&json)?);
        figures["run"].take();
        Ok((seconds, peak_bytes, figures))
    }

    fn measure(&self, name: &str, arguments: &str, goal: f64) -> Result<()> {
        let mut peak_bytes = 0;
        let [peer, free, bounded] = medians(self.options, || {
            let peer = shell::read(
                self.peer(name)
                    .args(self.output(name, "peer.npy"))
                    .args(arguments.split_whitespace()),
            )?;
            let peer: Value = serde_json::from_str(&peer)?;
            let free = self.gabion(name, "free.npy", arguments)?;
            let bounded =
                self.gabion(name, "bounded.npy", &format!("{arguments} --memory {BUDGET_MIB}MiB"))?;
            ensure!(free.2 == bounded.2, "{name}'s figures change with the budget");
            self.compare(name, &peer, &free.2)?;
            peak_bytes = peak_bytes.max(bounded.1);
            Ok([peer["seconds"].as_f64().context("the peer reports its time")?, free.0, bounded.0])
        })?;
        let (speed_up, slow_down, peak_mib) =
            (peer / free, bounded / free, peak_bytes.div_ceil(1 << 20));
        println!(
            "| {} | {peer:.2} s | {free:.2} s | {speed_up:.1} (goal {goal}){} | {bounded:.2} s | {slow_down:.2}{} | {peak_mib} MiB{} |",
            format!("{name} {arguments}").trim(),
            mark(speed_up >= goal),
            mark(slow_down <= MAX_SLOWDOWN),
            mark(peak_mib <= BUDGET_MIB + ALLOWANCE_MIB),
        );
        Ok(())
    }

    /// A fast wrong answer is no result.
    fn compare(&self, name: &str, peer: &Value, ours: &Value) -> Result<()> {
        if name == "stats" {
            ensure!(
                ours["histogram"]["counts"] == peer["histogram"],
                "the histogram is not the peer's"
            );
            return Ok(());
        }
        let [peer, free, bounded] = ["peer.npy", "free.npy", "bounded.npy"]
            .map(|file| std::fs::read(self.folder.join(file)));
        let (peer, free) = (peer?, free?);
        ensure!(free == bounded?, "{name}'s output changes with the budget");
        // The volume's range is about ten, and a header's words are equal or not.
        let is_close = |(a, b): (&[u8; 4], &[u8; 4])| {
            a == b
                || (name == "smooth"
                    && (f32::from_le_bytes(*a) - f32::from_le_bytes(*b)).abs() < 1e-5)
        };
        let mut pairs = free.as_chunks().0.iter().zip(peer.as_chunks().0);
        ensure!(
            free.len() == peer.len() && pairs.all(is_close),
            "{name}'s output is not the peer's"
        );
        Ok(())
    }
}
