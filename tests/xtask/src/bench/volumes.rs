//! The volume commands beside NumPy, SciPy, cc3d, DIPlib, dask and `cp`, file to file.
//!
//! Gabion's time is that of its whole process. A peer's leaves out Python's start and imports.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gabion_tests::{mix, run_measured, shared, workspace};
use serde_json::Value;

use super::{
    GABION, GIB, Options, copy_seconds, fastest, print_head, python_with_peers, repeat, warm_pages,
};
use crate::shell;

const BUDGET: &str = "--memory 64MiB";
const HEADER_BYTES: usize = 128;

const SMOOTH: &str = "smooth --sigma 2";
const LABEL: &str = "label --threshold 1";
const LABEL_26: &str = "label --threshold 1 --connectivity 26";

struct Bench<'a> {
    python: PathBuf,
    folder: &'a Path,
    options: &'a Options,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let bench = Bench { python: python_with_peers()?, folder, options };
    let mut make = bench.peer_command("make", "scipy");
    shell::read(make.args(["--size", &options.size.to_string()]))?;
    let blurred = std::fs::read(folder.join("in.npy"))?;
    print_head(
        "Job | Fastest peer | Gabion, s | Speed-up | Time over `cp`'s | With 64 MiB, s | \
         Peak MiB | Speed-up over dask then",
    );
    for job in ["stats", SMOOTH, LABEL, LABEL_26] {
        bench.main_job(job)?;
    }
    print_head("Ten times the voxels, with 64 MiB | Time grows | Peak MiB");
    for job in ["stats", SMOOTH, LABEL] {
        bench.growth(job, &blurred)?;
    }
    print_head("Input | Job | Fastest peer | Speed-up");
    bench.other_inputs(&blurred)?;
    drop(blurred);
    super::chains::run(options, folder)
}

impl Bench<'_> {
    fn peer_command(&self, name: &str, tool: &str) -> Command {
        let script = match tool {
            "diplib" => workspace().join("tests/formats/diplib_volume_peer.py"),
            _ => shared("peers/volume_peer.py"),
        };
        let mut command = Command::new(&self.python);
        command.arg(script).args([name, "--tool", tool]).arg(self.folder.join("in.npy"));
        command
    }

    /// Returns the job's options, after a fresh output if it has one. No run pays for deleting an
    /// older file.
    fn arguments(&self, job: &str, file: &str) -> Vec<PathBuf> {
        drop(std::fs::remove_file(self.folder.join(file)));
        let output = (job != "stats").then(|| self.folder.join(file));
        output.into_iter().chain(job.split(' ').skip(1).map(PathBuf::from)).collect()
    }

    /// Warms enough memory for an output, and for a peer's copies of the usual volume.
    fn warm(&self) -> Result<()> {
        warm_pages(2 * GIB + self.folder.join("in.npy").metadata()?.len());
        Ok(())
    }

    /// Returns the time and the figures.
    fn peer(&self, job: &str, tool: &str) -> Result<(f64, Value)> {
        let mut command = self.peer_command(name_of(job), tool);
        command.args(self.arguments(job, "peer.npy"));
        self.warm()?;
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
        self.warm()?;
        let started = Instant::now();
        let (json, peak_bytes) = run_measured(&command);
        Ok((
            started.elapsed().as_secs_f64(),
            peak_bytes as f64 / f64::from(1 << 20),
            serde_json::from_str(&json)?,
        ))
    }

    fn main_job(&self, job: &str) -> Result<()> {
        let [reference_tool, other_tool] = peers_of(job);
        let [other, reference, copy, free, bounded, peak] = repeat(self.options, || {
            let (other, _) = self.peer(job, other_tool)?;
            let (reference, theirs) = self.peer(job, reference_tool)?;
            let copy = copy_seconds(&self.folder.join("in.npy"))?;
            let checked = |options| {
                let (seconds, peak, ours) = self.gabion(job, options)?;
                self.compare(job, &theirs, &ours).map(|()| (seconds, peak))
            };
            let (free, _) = checked("")?;
            let (bounded, peak) = checked(BUDGET)?;
            Ok([other, reference, copy, free, bounded, peak])
        })?;
        let (tool, peer) = fastest([(reference_tool, &reference), (other_tool, &other)]);
        // dask is the one peer that needs no memory for the volume. Where it is slow, it runs once.
        let dask = if other_tool == "dask" { other.median() } else { self.peer(job, "dask")?.0 };
        println!(
            "| {job} | {tool} | {free} | {} | {} | {bounded} | {peak} | {} |",
            peer / &free,
            &free / &copy,
            dask / &bounded,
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
            repeat(self.options, || {
                self.gabion(job, BUDGET).map(|(seconds, peak, _)| [seconds, peak])
            })
        };
        let [small, _] = measure(1)?;
        let [large, peak] = measure(10)?;
        println!("| {job} | {} | {peak} |", &large / &small);
        Ok(())
    }

    fn other_inputs(&self, blurred: &[u8]) -> Result<()> {
        let values =
            || blurred[HEADER_BYTES..].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        let size = u64::from(self.options.size);
        let made = |value: &dyn Fn(u64) -> u64| {
            Vec::from_iter((0..size.pow(3)).flat_map(|at| (2.0 * value(at) as f32).to_le_bytes()))
        };
        let labels = &[LABEL, LABEL_26][..];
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
                let [reference_tool, other_tool] = peers_of(job);
                // The peers run once, since they are slow.
                let (other, _) = self.peer(job, other_tool)?;
                let (reference, theirs) = self.peer(job, reference_tool)?;
                let [speed_up] = repeat(self.options, || {
                    let (seconds, _, ours) = self.gabion(job, "")?;
                    self.compare(job, &theirs, &ours)?;
                    Ok([reference.min(other) / seconds])
                })?;
                let tool = if other < reference { other_tool } else { reference_tool };
                println!("| {input} | {job} | {tool} | {speed_up} |");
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

/// Returns the two fastest tools for `job`. Gabion's result is compared with that of the first.
fn peers_of(job: &str) -> [&'static str; 2] {
    match name_of(job) {
        "stats" => ["scipy", "dask"],
        "smooth" => ["scipy", "diplib"],
        _ => ["cc3d", "diplib"],
    }
}

fn name_of(job: &str) -> &str {
    job.split(' ').next().unwrap_or(job)
}
