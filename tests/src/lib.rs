//! What Gabion's tests and benchmarks share.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorials/simulation.md")]
struct SimulationTutorial;

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/io.md")]
struct IoManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/group.md")]
struct GroupManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/collectives.md")]
struct CollectivesManual;

mod hosts;
mod mounts;
mod mpi;
mod releases;
mod service;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use hosts::Hosts;
pub use mounts::{Mounts, is_unlinked};
pub use mpi::{Mpi, mpirun};
pub use releases::releases;
pub use service::Service;

/// Returns the root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests lie in the workspace")
}

/// Returns a Cargo command in the workspace, with these space-separated arguments.
pub fn cargo(arguments: &str) -> Command {
    let mut command = outside_cargo(env!("CARGO"));
    command.args(arguments.split_whitespace());
    command
}

/// Returns a command in the workspace, for a `program` that may start a build.
pub fn outside_cargo(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    // What Cargo tells a program about its package would make it build some crates again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Returns a file of the reference material that lies beside the checkout.
///
/// # Panics
/// If it is not there.
pub fn shared(name: &str) -> PathBuf {
    let path = workspace().join("../shared").join(name);
    assert!(path.exists(), "{path:?} is missing");
    path
}

/// Returns the folder of the `io`, `adios` or `blocks` peers, which are built on first use. They go
/// to `target/peers`, or to `GABION_PEERS` if that is set.
///
/// # Panics
/// If they cannot be built.
pub fn peers(kind: &str) -> PathBuf {
    let root =
        std::env::var_os("GABION_PEERS").map_or(workspace().join("target/peers"), PathBuf::from);
    let mut setup = Command::new("bash");
    let output = setup
        .arg(shared(&format!("peers/{kind}_setup.sh")))
        .arg(root.join(kind))
        .output()
        .expect("bash starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    root.join(kind)
}

/// Returns the programs of a Python environment with the tests' libraries and tools, made on first
/// use.
///
/// # Panics
/// If it cannot be made.
pub fn python_tools() -> PathBuf {
    let home = workspace().join("target/python");
    let list = workspace().join("tests/formats/requirements.txt");
    let run = |command: &mut Command| {
        assert!(command.status().is_ok_and(|status| status.success()), "{command:?}")
    };
    if !home.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&home));
    }
    let install =
        ["install", "--quiet", "--disable-pip-version-check", "--no-compile", "--requirement"];
    run(Command::new(home.join("bin/pip")).args(install).arg(list));
    home.join("bin")
}

/// Returns the program of MinIO, which is fetched from conda-forge on first use.
///
/// # Panics
/// If there is no `micromamba`, or it fails.
pub fn s3_server() -> PathBuf {
    conda_program("minio", "minio-server")
}

/// Returns the oldest Python that the wheel serves, which is fetched from conda-forge on first use.
///
/// # Panics
/// If there is no `micromamba`, or it fails.
pub fn oldest_python() -> PathBuf {
    conda_program("python3.10", "python=3.10")
}

/// Returns the program that builds the manual, which is fetched from conda-forge on first use.
///
/// # Panics
/// If there is no `micromamba`, or it fails.
pub fn mdbook() -> PathBuf {
    conda_program("mdbook", "mdbook")
}

fn conda_program(name: &str, package: &str) -> PathBuf {
    conda_environment(name, package).join("bin").join(name)
}

fn conda_environment(name: &str, package: &str) -> PathBuf {
    let home = workspace().join("target").join(name);
    if !home.join("bin").exists() {
        let mut install = Command::new("micromamba");
        install.args(["create", "--yes", "--quiet", "--channel", "conda-forge", package]);
        install.arg("--prefix").arg(&home);
        assert!(install.status().is_ok_and(|status| status.success()), "{install:?}");
    }
    home
}

/// Runs `command` under GNU time. Returns its stdout, and its peak resident memory in bytes.
///
/// # Panics
/// If it does not start, or fails.
pub fn run_measured(command: &Command) -> (String, u64) {
    let mut timed = Command::new("time");
    timed.args(["--format", "%M"]).arg(command.get_program()).args(command.get_args());
    let output = timed.output().expect("GNU time starts");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}");
    let peak_kib: u64 =
        errors.lines().last().and_then(|line| line.parse().ok()).expect("time reports");
    (String::from_utf8_lossy(&output.stdout).into_owned(), peak_kib << 10)
}

/// Scrambles `seed`, as SplitMix64 does. It is the only randomness in these tests.
pub fn mix(seed: u64) -> u64 {
    let mut bits = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Gives the file at `path` this time of its last write.
///
/// # Panics
/// If that fails.
pub fn set_time(path: &Path, time: std::time::SystemTime) {
    // Some FUSE systems ignore a change of only one of the two times.
    let times = std::fs::FileTimes::new().set_modified(time).set_accessed(time);
    std::fs::File::open(path).and_then(|file| file.set_times(times)).expect("the file is ours");
}
