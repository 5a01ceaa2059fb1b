//! The volume commands beside NumPy, SciPy, cc3d, dask and `cp`, file to file.
//!
//! Gabion's time is that of its whole process. A peer's leaves out Python's start and imports.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gabion_tests::{mix, peers, run_measured, shared};
use serde_json::Value;

use super::{GABION, Options, mark, medians};
use crate::shell;

const BUDGET: &str = "--memory 64MiB";
const HEADER_BYTES: usize = 128;

const SMOOTH: &str = "smooth --sigma 2";
const LABEL: &str = "label --threshold 1";
/// A command for both programs, its peer, the goal beside that, and the goal beside `cp`.
const JOBS: [(&str, &str, f64, f64); 4] = [
    ("stats", "scipy", 10.0, f64::INFINITY),
    (SMOOTH, "scipy", 10.0, 1.5),
    (LABEL, "cc3d", 3.0, 1.5),
    ("label --threshold 1 --connectivity 26", "cc3d", 3.0, 1.5),
];

struct Bench<'a> {
    python: PathBuf,
    folder: &'a Path,
    options: &'a Options,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let bench = Bench { python: peers("blocks").join("venv/bin/python"), folder, options };
    shell::read(bench.peer_command("make").args(["--size", &options.size.to_string()]))?;
    let blurred = std::fs::read(folder.join("in.npy"))?;
    println!(
        "| Job | Peer | Gabion | Speed-up | Over cp | With 64 MiB | Slow-down | Over dask | \
            Peak MiB |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    JOBS.into_iter().try_for_each(|job| bench.main_job(job))?;
    println!(
        "\n| Ten times the voxels, with 64 MiB | Time grows | Peak MiB | Then |\n|---|---|---|---|"
    );
    ["stats", SMOOTH, LABEL].into_iter().try_for_each(|job| bench.growth(job, &blurred))?;
    println!("\n| Input | Job | Fastest peer | Gabion | Speed-up |\n|---|---|---|---|---|");
    bench.other_inputs(&blurred)?;
    drop(blurred);
    println!();
    super::chains::run(options, folder)
}

impl Bench<'_> {
    fn peer_command(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg(shared("peers/volume_peer.py")).arg(name).arg(self.folder.join("in.npy"));
        command
    }

    /// Returns the job's options, after a fresh output if it has one. No run pays for deleting an
    /// older file.
    fn arguments(&self, job: &str, file: &str) -> Vec<PathBuf> {
        drop(std::fs::remove_file(self.folder.join(file)));
        let output = (job != "stats").then(|| self.folder.join(file));
        output.into_iter().chain(job.split(' ').skip(1).map(PathBuf::from)).collect()
    }

    /// Returns the time and the figures.
    fn peer(&self, job: &str, tool: &str) -> Result<(f64, Value)> {
        let mut command = self.peer_command(name_of(job));
        command.args(self.arguments(job, "peer.npy")).args(["--tool", tool]);
        let figures: Value = serde_json::from_str(&shell::read(&mut command)?)?;
        Ok((figures["seconds"].as_f64().context("the peer reports its time")?, figures))
    }

    /// Returns the time, the peak memory in MiB and the figures.
    fn gabion(&self, job: &str, options: &str) -> Result<(f64, f64, Value)> {
        let mut command = Command::new(GABION);
        command
            .arg(name_of(job))
            .arg(self.folder.join("in.npy"))
            .args(self.arguments(job, "out.npy"));
        command.args(options.split_whitespace()).args(["--json", "--spill-dir"]).arg(self.folder);
        let started = Instant::now();
        let (json, peak_bytes) = run_measured(&command);
        Ok((
            started.elapsed().as_secs_f64(),
            peak_bytes as f64 / f64::from(1 << 20),
            serde_json::from_str(&json)?,
        ))
    }

    fn copy(&self) -> Result<f64> {
        let output = self.arguments("cp", "out.npy");
        let started = Instant::now();
        shell::read(Command::new("cp").arg(self.folder.join("in.npy")).args(output))?;
        Ok(started.elapsed().as_secs_f64())
    }

    fn main_job(&self, (job, tool, goal, copy_goal): (&str, &str, f64, f64)) -> Result<()> {
        let [peer, copy, free, bounded, peak] = medians(self.options, || {
            let (peer, theirs) = self.peer(job, tool)?;
            let copy = self.copy()?;
            let checked = |options| {
                let (seconds, peak, ours) = self.gabion(job, options)?;
                self.compare(job, &theirs, &ours).map(|()| (seconds, peak))
            };
            let free = checked("")?;
            let bounded = checked(BUDGET)?;
            Ok([peer, copy, free.0, bounded.0, bounded.1])
        })?;
        let dask = self.peer(job, "dask")?.0;
        println!(
            "| {job} | {peer:.2} s | {free:.2} s | {:.1}{} | {:.2}{} | {bounded:.2} s | \
            {:.2}{} | {:.1}{} | {peak:.0} |",
            peer / free,
            mark(peer >= goal * free),
            free / copy,
            mark(free <= copy_goal * copy),
            bounded / free,
            mark(bounded <= 1.5 * free),
            dask / bounded,
            mark(dask >= 5.0 * bounded),
        );
        Ok(())
    }

    /// Replaces the input by `count` copies of `voxels`, one behind the other.
    fn save(&self, code: &str, voxels: &[u8], count: u32) -> Result<()> {
        let size = self.options.size;
        let text = format!(
            "{{'descr': '{code}', 'fortran_order': False, 'shape': ({}, {size}, {size}), }}",
            count * size
        );
        let mut file = std::fs::File::create(self.folder.join("in.npy"))?;
        file.write_all(&[b"\x93NUMPY\x01\0\x76\0", format!("{text:117}\n").as_bytes()].concat())?;
        Ok((0..count).try_for_each(|_| file.write_all(voxels))?)
    }

    fn growth(&self, job: &str, blurred: &[u8]) -> Result<()> {
        let measure = |count| {
            drop(self.arguments(job, "peer.npy"));
            self.save("<f4", &blurred[HEADER_BYTES..], count)?;
            medians(self.options, || {
                self.gabion(job, BUDGET).map(|(seconds, peak, _)| [seconds, peak])
            })
        };
        let [small, small_peak] = measure(1)?;
        let [large, large_peak] = measure(10)?;
        println!(
            "| {job} | {:.1}{} | {small_peak:.0} | {large_peak:.0} |",
            large / small,
            mark(large <= 12.0 * small)
        );
        Ok(())
    }

    fn other_inputs(&self, blurred: &[u8]) -> Result<()> {
        let values =
            || blurred[HEADER_BYTES..].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        let size = u64::from(self.options.size);
        let made = |value: &dyn Fn(u64) -> u64| {
            Vec::from_iter((0..size.pow(3)).flat_map(|at| (2.0 * value(at) as f32).to_le_bytes()))
        };
        let labels = &[LABEL, JOBS[3].0][..];
        let inputs: [(_, _, &dyn Fn() -> Vec<u8>, _); 5] = [
            ("noise", "<f4", &|| made(&|at| mix(at) & 1), labels),
            (
                "checkerboard",
                "<f4",
                &|| made(&|at| (at + at / size + at / size / size) & 1),
                labels,
            ),
            ("empty", "<f4", &|| made(&|_| 0), labels),
            (
                "uint8",
                "|u1",
                &|| values().map(|value| (128.0 + 20.0 * value) as u8).collect(),
                &["stats", SMOOTH, "label --threshold 148"],
            ),
            (
                "uint16",
                "<u2",
                &|| values().flat_map(|value| ((3e4 + 5e3 * value) as u16).to_le_bytes()).collect(),
                &["stats", SMOOTH, "label --threshold 35000"],
            ),
        ];
        for (input, code, voxels, jobs) in inputs {
            self.save(code, &voxels(), 1)?;
            for job in jobs {
                let other =
                    self.peer(job, if name_of(job) == "label" { "cc3d" } else { "dask" })?.0;
                let (scipy, theirs) = self.peer(job, "scipy")?;
                let [own] = medians(self.options, || {
                    let (seconds, _, ours) = self.gabion(job, "")?;
                    self.compare(job, &theirs, &ours).map(|()| [seconds])
                })?;
                let best = scipy.min(other);
                println!(
                    "| {input} | {job} | {best:.2} s | {own:.2} s | {:.1}{} |",
                    best / own,
                    mark(own <= best)
                );
            }
        }
        Ok(())
    }

    /// Fails unless Gabion's result equals the peer's.
    fn compare(&self, job: &str, theirs: &Value, ours: &Value) -> Result<()> {
        if job == "stats" {
            ensure!(
                ours["histogram"]["counts"] == theirs["histogram"],
                "the histogram is not the peer's"
            );
            return Ok(());
        }
        let [theirs, ours] =
            ["peer.npy", "out.npy"].map(|file| std::fs::read(self.folder.join(file)));
        let (theirs, ours) = (theirs?, ours?);
        // A header's words, and labels, are equal or not.
        let is_close = |(a, b): (&[u8; 4], &[u8; 4])| {
            let [x, y] = [a, b].map(|bytes| f32::from_le_bytes(*bytes));
            a == b || (job == SMOOTH && (x - y).abs() < 1e-5 * y.abs().max(1.0))
        };
        let mut pairs = ours.as_chunks().0.iter().zip(theirs.as_chunks().0);
        ensure!(
            ours.len() == theirs.len() && pairs.all(is_close),
            "{job}: the output is not the peer's"
        );
        Ok(())
    }
}

fn name_of(job: &str) -> &str {
    job.split(' ').next().unwrap_or(job)
}
