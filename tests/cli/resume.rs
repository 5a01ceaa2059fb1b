//! `--resume`, after a kill. The work of a run is measured by the bytes that it reads.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::sets::tree;
use crate::{GABION, Sandbox, noise};

const SHAPE: [usize; 3] = [256, 256, 256];
const CHAIN: &str = "smooth --sigma 0,1,6 ! cast --to uint8 --threads 2";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    save(&sandbox, 1);
    sandbox
}

fn save(sandbox: &Sandbox, seed: u64) {
    let plane = noise(seed, 100_003).into_iter().map(|value| (value * 250.0) as u16).cycle();
    sandbox.save("<u2", &SHAPE, &Vec::from_iter(plane.take(SHAPE.iter().product())));
}

/// Returns the count of read bytes in the text of `/proc/PID/io`.
fn read_bytes(counts: &str) -> f64 {
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

/// Runs `line` to its end, and returns how many bytes it has read.
fn complete(sandbox: &Sandbox, line: &str) -> f64 {
    let script = format!("\"$0\" {line} >/dev/null && cat /proc/$$/io");
    let output =
        Command::new("sh").args(["-c", &script, GABION]).current_dir(&sandbox.0).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    read_bytes(&String::from_utf8(output.stdout).unwrap())
}

/// Kills a run of `line` once it has read this many `bytes`, and before its output `name` appears.
fn kill_after(sandbox: &Sandbox, line: &str, name: &str, bytes: f64) {
    // On a busy machine, a run can end between two looks at it.
    for _ in 0..20 {
        let mut child = sandbox.command(line).stdout(Stdio::null()).spawn().unwrap();
        let counts = format!("/proc/{}/io", child.id());
        while child.try_wait().unwrap().is_none() {
            if std::fs::read_to_string(&counts).is_ok_and(|text| read_bytes(&text) > bytes) {
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        if !sandbox.path(name).exists() {
            return;
        }
        take(sandbox, name);
        drop(std::fs::remove_dir_all(sandbox.path(&format!("{name}.resume"))));
    }
    panic!("{line} always ends before it is killed");
}

/// Removes an output, and returns the bytes of its files.
fn take(sandbox: &Sandbox, name: &str) -> Vec<Vec<u8>> {
    let path = sandbox.path(name);
    if path.is_file() {
        let bytes = sandbox.read(name);
        std::fs::remove_file(path).unwrap();
        return vec![bytes];
    }
    let files = tree(&path).into_values().collect();
    std::fs::remove_dir_all(path).unwrap();
    files
}

#[test]
fn a_run_killed_late_does_only_the_rest_and_gives_the_same_bytes() {
    let sandbox = sandbox();
    for (name, options) in [
        ("out.npy", "--ranks 2"),
        ("out.ome.zarr", "--chunks 32 --levels 3"),
        ("out.h5", "--chunks 32 --compressor zstd"),
        ("slices", ""),
    ] {
        let slash = if name == "slices" { "/" } else { "" };
        let plain = format!("run in.npy {name}{slash} {CHAIN} {options}");
        let line = format!("{plain} --resume");
        complete(&sandbox, &plain);
        let expected = take(&sandbox, name);
        let all_bytes = complete(&sandbox, &line);
        assert!(take(&sandbox, name) == expected, "{line}");
        // A compressed file is read once more, to close the gaps between its chunks.
        let packing_bytes = if name == "out.h5" { expected[0].len() as f64 } else { 0.0 };
        let work_bytes = all_bytes - packing_bytes;
        kill_after(&sandbox, &line, name, 0.8 * work_bytes);
        let share = (complete(&sandbox, &line) - packing_bytes) / work_bytes;
        assert!(share < 0.4, "{line} did {share} of its work");
        assert!(take(&sandbox, name) == expected, "{line}");
        assert_eq!(sandbox.names(), ["in.npy"]);
    }
}

#[test]
fn a_changed_input_or_command_starts_afresh_but_other_resources_do_not() {
    let sandbox = sandbox();
    let input_bytes = sandbox.read("in.npy").len() as f64;
    let line = format!("run in.npy out.npy {CHAIN} --resume");
    let share_after_kill = |next: &str, seed: Option<u64>| {
        kill_after(&sandbox, &line, "out.npy", 0.6 * input_bytes);
        if let Some(seed) = seed {
            save(&sandbox, seed);
        }
        let share = complete(&sandbox, next) / input_bytes;
        let resumed = take(&sandbox, "out.npy");
        complete(&sandbox, &next.replace("--resume", ""));
        assert!(take(&sandbox, "out.npy") == resumed, "{next}");
        assert_eq!(sandbox.names(), ["in.npy"]);
        share
    };
    assert!(share_after_kill(&format!("{line} --ranks 3"), None) < 0.6);
    assert!(share_after_kill(&line.replace("0,1,6", "0,1,5"), None) >= 1.0);
    assert!(share_after_kill(&line, Some(2)) >= 1.0);
}
