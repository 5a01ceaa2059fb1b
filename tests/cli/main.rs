//! The `gabion` command, end to end.

mod bcast;
mod bench;
mod book;
mod bound;
mod cases;
mod changes;
mod checksums;
mod convert;
mod errors;
mod faults;
mod formats;
mod hdf5;
mod kills;
mod label;
mod large;
mod launchers;
mod library;
mod manage;
mod manual;
mod meddling;
mod mpi;
mod offload;
mod reference;
mod reports;
mod resume;
mod scale;
mod served;
mod sets;
mod shared;
mod smooth;
mod stale;
mod stats;
mod worst;

use std::path::PathBuf;
use std::process::{Command, Output};

use bytemuck::Pod;
use serde_json::Value;

const GABION: &str = env!("CARGO_BIN_EXE_gabion");

/// The memory that a process may take besides its budget. The manual promises 32 MiB. A plain build
/// maps 11 MiB more code than a release build, so it gets most of that on top.
const ALLOWANCE_MIB: u64 = if cfg!(debug_assertions) { 40 } else { 32 };

/// Ways to share out the work, none of which may change a result.
const LAYOUTS: [&str; 6] = [
    "--threads 1 --blocks 1",
    "--threads 3",
    "--blocks 2 --ranks 3",
    "--blocks 7 --ranks 5 --ranks-per-node 2",
    "--blocks 60 --threads 2",
    "--blocks 700 --ranks 2 --memory 10MiB",
];

/// A folder to run the command in.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Creates a sandbox in which the sample lies as `in.npy`.
    fn with_brain() -> Self {
        let sandbox = Self::new();
        std::fs::copy(
            gabion_tests::workspace().join("tests/data/brain.npy"),
            sandbox.path("in.npy"),
        )
        .unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| !gabion_tests::is_unlinked(name.as_ref()));
        names.sort();
        names
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Saves `in.npy`, in C order.
    fn save<T: Pod>(&self, code: &str, shape: &[usize], values: &[T]) {
        self.write("in.npy", npy(1, &header(code, false, shape), bytemuck::cast_slice(values)));
    }

    /// Returns the voxels of `out.npy`.
    fn load<T: Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(voxels(&self.read("out.npy")))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(GABION);
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    /// Returns the command's JSON, without the part that tells how it ran.
    #[track_caller]
    fn figures(&self, line: &str) -> Value {
        without_run(self.json(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        json_of(self.command(line).arg("--json"))
    }

    /// Returns the figures and the output's bytes, which every layout must agree on.
    #[track_caller]
    fn result(&self, line: &str) -> (Value, Option<Vec<u8>>) {
        (self.figures(line), std::fs::read(self.path("out.npy")).ok())
    }

    /// Runs `line` in every layout, and returns the figures.
    #[track_caller]
    fn in_every_layout(&self, line: &str) -> Value {
        let first = self.result(line);
        for layout in LAYOUTS {
            assert!(self.result(&format!("{line} {layout}")) == first, "{line} {layout} differs");
        }
        first.0
    }
}

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    // Open MPI's launcher says this when its own child is quicker than it is.
    let is_silent = stderr.lines().all(|line| line.contains("plm:rsh: Warning: setpgid("));
    assert!(status.success() && is_silent, "{command:?}: {stderr}");
    serde_json::from_slice(&stdout).unwrap()
}

fn without_run(mut json: Value) -> Value {
    json.as_object_mut().unwrap().remove("run");
    json
}

fn header(code: &str, is_fortran: bool, shape: &[usize]) -> String {
    let widths: String = shape.iter().map(|width| format!("{width}, ")).collect();
    let order = if is_fortran { "True" } else { "False" };
    format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({widths}), }}\n")
}

fn npy(version: u8, header: &str, voxels: &[u8]) -> Vec<u8> {
    let len = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], len, header.as_bytes(), voxels].concat()
}

/// Returns what follows the header of a version 1 file.
fn voxels(file: &[u8]) -> &[u8] {
    &file[10 + usize::from(u16::from_le_bytes([file[8], file[9]]))..]
}

/// Values from 0 to 1.
fn noise(seed: u64, len: usize) -> Vec<f64> {
    (0..len as u64)
        .map(|index| (gabion_tests::mix(seed << 40 | index) >> 11) as f64 / 2f64.powi(53))
        .collect()
}

/// Returns the distance between neighbours along each axis.
fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

fn commas<T: ToString>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}
