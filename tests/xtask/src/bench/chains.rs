//! Chunked stores, chains, crops and resumed runs, beside dask-image, tensorstore and h5py.
//!
//! Gabion's time is that of its whole process. A peer's leaves out Python's start and imports.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gabion_tests::{shared, workspace};
use serde_json::Value;

use super::{
    GABION, GIB, Options, Series, figure, print_head, python_with_peers, repeat, warm_pages,
};
use crate::shell;

const OUTPUTS: [&str; 3] = ["out.npy", "out.zarr", "out.zarr.resume"];

struct Bench<'a> {
    python: PathBuf,
    folder: &'a Path,
    options: &'a Options,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let bench = Bench { python: python_with_peers()?, folder, options };
    bench.python(&shared("peers/steps_peer.py"), "make .")?;
    let make = format!("make in.npy --size {}", options.size);
    bench.python(&shared("peers/volume_peer.py"), &make)?;
    bench.gabion("convert in.npy in.zarr")?;

    print_head("Job | Peer, s | Gabion, s | Speed-up");
    bench.zarr("smooth-zarr", "smooth scan.zarr out.zarr --sigma 2")?;
    bench.zarr("smooth-zarr", "smooth scan.zarr out.zarr --sigma 2 --memory 64MiB")?;
    bench.zarr("copy-zarr", "convert scan.zarr out.zarr")?;
    for chunks in ["32,20,20", "16,10,20", "8,10,10"] {
        bench.hdf5(chunks)?;
    }

    print_head("Job | Beside | Its seconds | Share of that time");
    let width = (f64::from(options.size) * 0.01f64.cbrt()).round() as u32;
    let middle = format!("{}:{}", (options.size - width) / 2, (options.size + width) / 2);
    let smooth = "smooth in.zarr out.zarr --sigma 2";
    for whole in ["convert in.zarr out.zarr", smooth] {
        bench.ratio(&format!("{whole} --crop {middle},{middle},{middle}"), whole)?;
    }
    let chain = "run in.npy out.npy smooth --sigma 2 ! threshold --above 0.5 ! cast --to float32";
    bench.require_one_pass(chain)?;
    bench.ratio(chain, "smooth in.npy out.npy --sigma 2")?;
    bench.resume(&format!("{smooth} --resume"))
}

impl Bench<'_> {
    fn clear(&self) {
        for path in OUTPUTS.map(|name| self.folder.join(name)) {
            drop(std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path)));
        }
    }

    fn python(&self, script: &Path, line: &str) -> Result<String> {
        warm_pages(GIB);
        let mut command = Command::new(&self.python);
        shell::read(command.arg(script).args(line.split(' ')).current_dir(self.folder))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(workspace().join(GABION));
        command.args(line.split(' ')).arg("--json").current_dir(self.folder);
        command
    }

    /// Returns the time and the report.
    fn gabion(&self, line: &str) -> Result<(f64, Value)> {
        warm_pages(GIB);
        let started = Instant::now();
        let report = shell::read(&mut self.command(line))?;
        Ok((started.elapsed().as_secs_f64(), serde_json::from_str(&report)?))
    }

    /// Returns the time of a run that has no older output to delete.
    fn fresh(&self, line: &str) -> Result<f64> {
        self.clear();
        Ok(self.gabion(line)?.0)
    }

    /// Returns the float32 voxels of `out.zarr`.
    fn voxels(&self) -> Result<Vec<f32>> {
        self.gabion("cast out.zarr check.raw --to float32")?;
        let bytes = std::fs::read(self.folder.join("check.raw"))?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect())
    }

    fn require_one_pass(&self, line: &str) -> Result<()> {
        let plan = self.gabion(&format!("{line} --dry-run"))?.1;
        ensure!(plan["passes"][1].is_null() && plan["scratch_bytes"] == 0, "{line}: {plan}");
        Ok(())
    }

    fn zarr(&self, job: &str, line: &str) -> Result<()> {
        self.require_one_pass(line)?;
        let [peer, own] = repeat(self.options, || {
            self.clear();
            let report = self.python(&shared("peers/steps_peer.py"), &format!("{job} ."))?;
            let theirs = self.voxels()?;
            let own = self.fresh(line)?;
            let ours = self.voxels()?;
            let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs();
            let is_right = ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_close);
            ensure!(is_right, "{line}: the output is not the peer's");
            Ok([figure(&serde_json::from_str(&report)?, "seconds")?, own])
        })?;
        print_speed_up(line, &peer, &own);
        Ok(())
    }

    fn hdf5(&self, chunks: &str) -> Result<()> {
        let script = workspace().join("tests/formats/hdf5_peer.py");
        self.python(&script, &format!("scan.h5 scan.npy {chunks}"))?;
        let [peer, own] = repeat(self.options, || {
            let theirs: Value = serde_json::from_str(&self.python(&script, "scan.h5")?)?;
            let (own, ours) = self.gabion("stats scan.h5")?;
            ensure!(figure(&ours, "sum")? == figure(&theirs, "sum")?, "the sum is not h5py's");
            Ok([figure(&theirs, "seconds")?, own])
        })?;
        print_speed_up(&format!("stats scan.h5, in chunks of {chunks}"), &peer, &own);
        Ok(())
    }

    fn ratio(&self, line: &str, other_line: &str) -> Result<()> {
        let [other, own] =
            repeat(self.options, || Ok([self.fresh(other_line)?, self.fresh(line)?]))?;
        print_ratio(line, other_line, [other, own]);
        Ok(())
    }

    fn resume(&self, line: &str) -> Result<()> {
        let times = repeat(self.options, || {
            let full = self.fresh(line)?;
            let expected = self.voxels()?;
            self.clear();
            warm_pages(GIB);
            let mut doomed = self.command(line).stdout(Stdio::null()).spawn()?;
            std::thread::sleep(Duration::from_secs_f64(0.8 * full));
            doomed.kill()?;
            doomed.wait()?;
            let rest = self.gabion(line)?.0;
            ensure!(self.voxels()? == expected, "the resumed run gives other values");
            Ok([full, rest])
        })?;
        print_ratio("The rest, after a kill at 80 %", line, times);
        Ok(())
    }
}

fn print_speed_up(job: &str, peer: &Series, own: &Series) {
    println!("| {job} | {peer} | {own} | {} |", peer / own);
}

fn print_ratio(job: &str, other_job: &str, [other, own]: [Series; 2]) {
    println!("| {job} | {other_job} | {other} | {} |", &own / &other);
}
