//! Faults of the machine, on the real binary. Each run ends soon, with its result or a clear error,
//! and its output is the old one or the whole new one.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use gabion_tests::mix;
use rustix::process::{Pid, Signal, kill_process};

use crate::sets::tree;
use crate::{GABION, Sandbox, json_of};

const MAX_TIME: Duration = Duration::from_secs(30);
const SPILLING: &str = "label in.npy out.npy --threshold 100 --memory 400k --spill-dir spill";

/// An output, and the options that make it. `--threshold` follows.
const JOBS: [(&str, &str); 3] = [
    ("out.npy", "--memory 4MiB --threads 2 --spill-dir spill --table out.csv"),
    ("set.npy", "--subfiles 40 --stripe-size 8k"),
    ("out.zarr", "--spill-dir spill"),
];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_brain();
    fs::create_dir(sandbox.path("spill")).unwrap();
    sandbox
}

fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn finish(mut child: Child) -> Output {
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() {
        assert!(started.elapsed() < MAX_TIME || child.kill().is_err(), "it hangs");
        std::thread::sleep(Duration::from_millis(1));
    }
    child.wait_with_output().unwrap()
}

fn signal(pid: u32, signal: Signal) {
    // It may have ended.
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// Kills runs of `launch` at seeded moments. It returns the processes to kill, once they are there.
fn survives_kills(kill_count: u64, launch: impl Fn(&Sandbox, &str, u64) -> (Child, Vec<u32>)) {
    for (name, options) in JOBS {
        let sandbox = sandbox();
        let line = |threshold| format!("label in.npy {name} {options} --threshold {threshold}");
        let (child, _) = launch(&sandbox, &line(100), 0);
        let started = Instant::now();
        assert!(finish(child).status.success());
        let time = started.elapsed();
        let new = sandbox.content(name);
        sandbox.json(&line(200));
        let old = sandbox.content(name);
        let file_count = tree(sandbox.0.path()).len();
        let mut hit_count = 0;
        for seed in 0..kill_count {
            let (child, victims) = launch(&sandbox, &line(100), seed);
            // The first kill comes at once, so that one is sure to hit.
            std::thread::sleep(time * (mix(seed) % 100).min(seed * 100) as u32 / 100);
            for pid in victims {
                signal(pid, Signal::KILL);
            }
            let has_ended = finish(child).status.success();
            let found = sandbox.content(name);
            assert!(found == new || (found == old && !has_ended), "{name}, seed {seed}");
            hit_count += u64::from(!has_ended);
            sandbox.json(&line(200));
            assert_eq!(
                tree(sandbox.0.path()).len(),
                file_count,
                "{name}, seed {seed}: {:?}",
                sandbox.names()
            );
            assert!(
                sandbox.names().iter().all(|name| !name.starts_with('.')),
                "{:?}",
                sandbox.names()
            );
        }
        assert!(hit_count > 0);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_output_and_no_lasting_litter() {
    survives_kills(8, |sandbox, line, _| {
        let child = start(&mut sandbox.command(line));
        let pid = child.id();
        (child, vec![pid])
    });
}

fn descriptors(pid: u32) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn leads_into(descriptor: &Path, folder: &Path) -> bool {
    descriptor.read_link().is_ok_and(|target| target.starts_with(folder))
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn so_does_a_kill_of_one_mpi_rank_or_of_all() {
    survives_kills(3, |sandbox, line, seed| {
        let mut command = crate::mpi::mpirun(sandbox, 3, line);
        let mut child = start(command.env("OMPI_MCA_odls_base_sigkill_timeout", "0"));
        let children = format!("/proc/{0}/task/{0}/children", child.id());
        // The job has begun once some rank has its input open.
        let is_at_work =
            |&pid: &u32| descriptors(pid).any(|own| leads_into(&own, &sandbox.path("in.npy")));
        let mut ranks = Vec::new();
        while !ranks.iter().any(is_at_work) && child.try_wait().unwrap().is_none() {
            let listed = fs::read_to_string(&children).unwrap_or_default();
            ranks = listed.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        }
        let victims = if seed == 0 {
            ranks
        } else {
            Vec::from_iter(ranks.into_iter().nth(2 * (seed as usize % 2)))
        };
        (child, victims)
    });
}

#[test]
fn a_damaged_spill_file_is_an_error() {
    let sandbox = sandbox();
    sandbox.refuses(1, "cannot spill", || {
        let mut child = start(&mut sandbox.command(SPILLING));
        // The file has no name, but the process's descriptor leads to it.
        while child.try_wait().unwrap().is_none() {
            let spills =
                descriptors(child.id()).filter(|own| leads_into(own, &sandbox.path("spill")));
            for file in spills.flat_map(|own| fs::File::options().write(true).open(own)) {
                file.write_all_at(&vec![0x55; file.metadata().unwrap().len() as usize], 0).unwrap();
            }
        }
        finish(child)
    });
}

/// Runs each job under each `ulimit`. It must give its result, or fail cleanly with one of
/// `causes`.
fn under_limits(flag: &str, limits: &[u64], causes: &[&str]) {
    for (name, options) in JOBS {
        let sandbox = sandbox();
        let line = |threshold| format!("label in.npy {name} {options} --threshold {threshold}");
        let [new, old] = [100, 200].map(|threshold| {
            sandbox.json(&line(threshold));
            sandbox.content(name)
        });
        let outcomes = Vec::from_iter(limits.iter().map(|limit| {
            let output =
                finish(start(&mut sandbox.after(&format!("ulimit {flag} {limit}"), &line(100))));
            let message = String::from_utf8_lossy(&output.stderr);
            let is_clear =
                message.lines().count() == 1 && causes.iter().any(|cause| message.contains(cause));
            assert!(
                output.status.success() || (output.status.code() == Some(1) && is_clear),
                "{name}, {limit}: {message}"
            );
            assert!(
                sandbox.content(name) == *if output.status.success() { &new } else { &old },
                "{name}, {limit}"
            );
            sandbox.json(&line(200));
            assert!(
                sandbox.names().iter().all(|name| !name.starts_with('.')),
                "{:?}",
                sandbox.names()
            );
            output.status.success()
        }));
        assert!(!outcomes[0] && outcomes[limits.len() - 1], "{name}: {outcomes:?}");
    }
}

#[test]
fn a_low_limit_on_descriptors_is_met_or_named() {
    under_limits("-n", &[4, 5, 6, 7, 8, 10, 16], &["Too many open files"]);
}

#[test]
fn a_cap_on_memory_is_met_or_named() {
    let causes = ["out of memory", "would do", "cannot start a thread"];
    // Below the first of these, the loader has no room for the program's own static data.
    under_limits("-d", &[2500, 3500, 5000, 8000, 16_000, 100_000], &causes);
}

#[test]
fn the_default_budget_heeds_a_cap_on_memory() {
    let sandbox = Sandbox::new();
    fs::File::create(sandbox.path("in.raw")).unwrap().set_len(256 << 20).unwrap();
    for cap in ["ulimit -d 60000", "ulimit -v 200000"] {
        let line = "smooth in.raw out.raw --shape 64,1024,1024 --dtype f4 --sigma 3,0,0 \
            --threads 2 --json";
        assert!(json_of(&mut sandbox.after(cap, line))["run"]["blocks"].as_u64() > Some(2));
    }
}

#[test]
fn a_stdout_that_is_gone_is_named() {
    let sandbox = sandbox();
    for line in ["stats in.npy", "stats in.npy --json", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        sandbox.refuses(1, "stdout: Broken pipe", || {
            sandbox.command(line).stdout(writer).output().unwrap()
        });
        sandbox.refuses(1, "stdout: No space", || {
            sandbox.after("exec >/dev/full", line).output().unwrap()
        });
    }
    // What would be printed must not land in the file that gets that descriptor.
    let line = "label in.npy out.npy --threshold 100";
    let expected = sandbox.result(line).1;
    assert!(sandbox.after("exec >&- 2>&-", line).status().unwrap().success());
    assert!(Some(sandbox.read("out.npy")) == expected);
}

#[test]
#[ignore = "needs root, to mount a folder read-only"]
fn a_read_only_folder_is_named() {
    let sandbox = sandbox();
    for (folder, line) in [
        (".", "smooth in.npy out.npy --sigma 1"),
        (".", "smooth in.npy out.npy --sigma 1 --subfiles 2"),
        (".", "convert in.npy out.zarr"),
        ("spill", SPILLING),
    ] {
        let script =
            format!("mount --bind -o ro {folder} {folder} && cd \"$PWD\" && exec \"$0\" {line}");
        let mut command = Command::new("unshare");
        command.current_dir(sandbox.0.path()).args(["--mount", "sh", "-c", &script, GABION]);
        sandbox.refuses(1, "Read-only file system", || command.output().unwrap());
    }
}
