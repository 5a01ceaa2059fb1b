//! The steps of an analysis of grains, and the whole chain, beside the fastest Python tools.
//!
//! Gabion's time is that of its whole process. A peer's leaves out Python's start and imports.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gabion_tests::{run_measured, shared, workspace};

use super::{
    GABION, GIB, Options, Series, copy_seconds, fastest, figure, print_head, python_with_peers,
    repeat, warm_pages,
};
use crate::shell;

const BUDGET: &str = "--memory 64MiB";
const INPUTS: [&str; 5] = ["scan", "mask", "relief", "markers", "labels"];
/// The jobs that DIPlib does too. The faster of the two peers counts.
const DIPLIB_JOBS: [&str; 5] = ["opening", "distance", "fill-holes", "watershed", "grains"];
/// More than any job allocates, with its output and its scratch files.
const WARM_BYTES: u64 = 3 * GIB;
const HEADER_BYTES: usize = 128;

struct Workload {
    /// What the peer's script calls it.
    name: &'static str,
    line: &'static str,
    /// The part of the voxels, or of the objects' sizes, that must equal the peer's.
    agreement: f64,
}

const JOBS: [Workload; 7] = [
    Workload {
        name: "median",
        line: "median scan.npy ours.npy --size 3 --mode mirror",
        agreement: 1.0,
    },
    // The peer's erosion keeps the voxels at exactly the radius.
    Workload { name: "opening", line: "opening mask.npy ours.npy --radius 5", agreement: 0.97 },
    Workload { name: "distance", line: "distance mask.npy ours.npy", agreement: 1.0 },
    Workload { name: "fill-holes", line: "fill-holes mask.npy ours.npy", agreement: 1.0 },
    // The peer breaks ties in another way.
    Workload {
        name: "watershed",
        line: "watershed relief.npy ours.npy --markers markers.npy --mask mask.npy",
        agreement: 0.98,
    },
    Workload {
        name: "measure",
        line: "measure labels.npy ours.csv --intensity scan.npy",
        agreement: 1.0,
    },
    Workload {
        name: "grains",
        line: "run scan.npy ours.npy median --size 3 ! threshold --above otsu ! opening --radius 2 \
            ! separate --height 1",
        agreement: 0.98,
    },
];

struct Bench<'a> {
    python: PathBuf,
    folder: &'a Path,
    options: &'a Options,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let bench = Bench { python: python_with_peers()?, folder, options };
    bench.peer(&shared("peers/steps_peer.py"), "make")?;
    print_head(
        "Job | Fastest peer | Gabion, s | Speed-up | Time over `cp`'s | With 64 MiB, s | \
         Peak MiB | Equal",
    );
    let small = JOBS.iter().map(|job| bench.beside_peer(job)).collect::<Result<Vec<_>>>()?;

    print_head("Job | Seconds by size or radius");
    for line in ["minimum scan.npy ours.npy --size", "mean scan.npy ours.npy --size"] {
        bench.by_width(line, [3, 11, 41, 81])?;
    }
    for line in ["opening mask.npy ours.npy --radius", "dilate markers.npy ours.npy --radius"] {
        bench.by_width(line, [1, 5, 20, 40])?;
    }

    print_head("Ten times the voxels, with 64 MiB | Time grows | Peak MiB");
    for name in INPUTS {
        bench.repeat_ten_times(name)?;
    }
    for (job, small_seconds) in JOBS.iter().zip(small) {
        let [seconds, peak] = repeat(options, || bench.gabion(&format!("{} {BUDGET}", job.line)))?;
        println!("| {} | {} | {peak} |", job.name, &seconds / &small_seconds);
    }
    Ok(())
}

impl Bench<'_> {
    /// Returns the time of a job of a peer's `script`.
    fn peer(&self, script: &Path, name: &str) -> Result<f64> {
        let mut command = Command::new(&self.python);
        command.arg(script).arg(name).arg(self.folder);
        warm_pages(WARM_BYTES);
        figure(&serde_json::from_str(&shell::read(&mut command)?)?, "seconds")
    }

    /// Returns the time, and the peak memory in MiB. No run pays for deleting an older output.
    fn gabion(&self, line: &str) -> Result<[f64; 2]> {
        drop(std::fs::remove_file(self.folder.join("ours.npy")));
        let mut command = Command::new("env");
        command.arg("--chdir").arg(self.folder).arg(workspace().join(GABION));
        command.args(line.split_whitespace()).args(["--spill-dir", "."]);
        warm_pages(WARM_BYTES);
        let started = Instant::now();
        let (_, peak_bytes) = run_measured(&command);
        Ok([started.elapsed().as_secs_f64(), peak_bytes as f64 / f64::from(1 << 20)])
    }

    /// Prints the line of a job, and returns its times within the budget.
    fn beside_peer(&self, job: &Workload) -> Result<Series> {
        let input = job.line.split(' ').find(|word| word.ends_with(".npy")).context("no input")?;
        let [usual, diplib, copy, free, agreement, bounded, peak] = repeat(self.options, || {
            for name in ["out.npy", "diplib.npy"] {
                drop(std::fs::remove_file(self.folder.join(name)));
            }
            let usual = self.peer(&shared("peers/steps_peer.py"), job.name)?;
            let mut diplib = f64::NAN;
            if DIPLIB_JOBS.contains(&job.name) {
                diplib = self.peer(&workspace().join("tests/formats/diplib_peer.py"), job.name)?;
            }
            let copy = copy_seconds(&self.folder.join(input))?;
            let [bounded, peak] = self.gabion(&format!("{} {BUDGET}", job.line))?;
            let [free, _] = self.gabion(job.line)?;
            Ok([usual, diplib, copy, free, self.agreement(job)?, bounded, peak])
        })?;
        let (tool, peer) = fastest([("steps_peer.py", &usual), ("DIPlib", &diplib)]);
        println!(
            "| {} | {tool}, {peer} s | {free} | {} | {} | {bounded} | {peak} | {:.4} |",
            job.name,
            peer / &free,
            &free / &copy,
            agreement.median(),
        );
        Ok(bounded)
    }

    fn by_width(&self, line: &str, widths: [u32; 4]) -> Result<()> {
        let times = repeat(self.options, || {
            let mut times = [0.0; 4];
            for (seconds, width) in times.iter_mut().zip(widths) {
                [*seconds, _] = self.gabion(&format!("{line} {width}"))?;
            }
            Ok(times)
        })?;
        let cells = widths.iter().zip(times).map(|(width, seconds)| format!("{width}: {seconds}"));
        println!("| {line} | {} |", Vec::from_iter(cells).join(", "));
        Ok(())
    }

    fn voxels(&self, name: &str) -> Result<Vec<f32>> {
        let mut command = Command::new(workspace().join(GABION));
        command.args(["cast", name, "check.raw", "--to", "float32"]).current_dir(self.folder);
        shell::read(&mut command)?;
        let bytes = std::fs::read(self.folder.join("check.raw"))?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect())
    }

    /// Returns how much of the last result equals the peer's. A fast wrong answer is no result.
    fn agreement(&self, job: &Workload) -> Result<f64> {
        let mut theirs = self.voxels("out.npy")?;
        let ours = match job.name {
            "measure" => {
                let table = std::fs::read_to_string(self.folder.join("ours.csv"))?;
                let sizes = table.lines().skip(1).map(|line| line.split(',').nth(1)?.parse().ok());
                let sizes = Option::<Vec<f32>>::from_iter(sizes).context("a line has no size")?;
                theirs = theirs.chunks(theirs.len() / sizes.len()).map(|row| row[0]).collect();
                sizes
            }
            "grains" => renamed(&self.voxels("ours.npy")?, &theirs),
            _ => self.voxels("ours.npy")?,
        };
        let equal_count =
            ours.iter().zip(&theirs).filter(|(a, b)| (*a - *b).abs() <= 1e-6 * b.abs()).count();
        let share = equal_count as f64 / ours.len().max(theirs.len()) as f64;
        ensure!(share >= job.agreement, "{}: only {share} of the result is the peer's", job.name);
        Ok(share)
    }

    /// Replaces an input by ten copies of it, one behind the other.
    fn repeat_ten_times(&self, name: &str) -> Result<()> {
        let path = self.folder.join(format!("{name}.npy"));
        let bytes = std::fs::read(&path)?;
        let (header, voxels) = bytes.split_at(HEADER_BYTES);
        // The depth gets a zero more, and the padding a space less.
        let text = String::from_utf8_lossy(&header[10..]).replacen("(320,", "(3200,", 1);
        let mut file = std::fs::File::create(path)?;
        file.write_all(&[&header[..10], text.replacen(" \n", "\n", 1).as_bytes()].concat())?;
        Ok((0..10).try_for_each(|_| file.write_all(voxels))?)
    }
}

/// Gives each of `ours` the label of `theirs` that holds the majority of its voxels.
fn renamed(ours: &[f32], theirs: &[f32]) -> Vec<f32> {
    // Boyer and Moore's vote: a candidate, and its lead.
    let mut votes = vec![(0.0, 0u32); ours.iter().copied().fold(0.0, f32::max) as usize + 1];
    for (&own, &other) in ours.iter().zip(theirs) {
        let (candidate, lead) = &mut votes[own as usize];
        if *lead == 0 {
            *candidate = other;
        }
        *lead = if *candidate == other { *lead + 1 } else { *lead - 1 };
    }
    ours.iter().map(|&own| votes[own as usize].0).collect()
}
