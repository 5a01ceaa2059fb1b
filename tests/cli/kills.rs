//! `kill -9` before every system call that changes a file. A second run must complete the work.

use std::process::Command;

use crate::sets::tree;
use crate::{GABION, Sandbox};

const CALLS: [&str; 12] = [
    "openat",
    "write",
    "pwrite64",
    "ftruncate",
    "fsync",
    "linkat",
    "rename",
    "renameat",
    "renameat2",
    "unlink",
    "unlinkat",
    "rmdir",
];

/// Kills a command at each of its system calls. `check` sees each sandbox after the kill, and again
/// after the second run.
fn kill_everywhere(line: &str, prepare: impl Fn(&Sandbox), check: impl Fn(&Sandbox, bool)) {
    let mut kill_count = 0;
    for call in CALLS {
        for count in 1.. {
            let sandbox = Sandbox::new();
            prepare(&sandbox);
            let mut command = Command::new("strace");
            command.current_dir(sandbox.0.path()).args([
                "-o",
                "/dev/null",
                "-e",
                &format!("inject={call}:signal=KILL:when={count}"),
                GABION,
            ]);
            let status = command
                .args(line.split(' '))
                .env_remove("LD_LIBRARY_PATH")
                .output()
                .expect("strace starts")
                .status;
            if status.success() {
                break;
            }
            assert_eq!(status.code(), None, "{line} failed by itself");
            println!("{line}: killed at {call} {count}");
            kill_count += 1;
            check(&sandbox, false);
            // If the first run had removed the whole set, the second rightly finds none.
            let errors = String::from_utf8(sandbox.command(line).output().unwrap().stderr).unwrap();
            assert!(
                errors.is_empty() || line.contains("--remove") || line.starts_with("mv"),
                "{errors}"
            );
            check(&sandbox, true);
        }
    }
    assert!(kill_count > 10);
}

fn expected() -> Vec<u8> {
    std::fs::read(crate::sets::fixture("subfiling/both_prefixes/expected.h5")).unwrap()
}

fn prepare(sandbox: &Sandbox) {
    sandbox.take_set("both_prefixes");
}

fn fuses_to(sandbox: &Sandbox, bytes: &[u8]) -> bool {
    sandbox.command("fuse set/out.h5 -o probe").output().unwrap().status.success()
        && sandbox.read("probe") == bytes
}

#[test]
#[ignore = "needs strace"]
fn a_killed_fuse_loses_nothing_and_is_completed() {
    for (line, output) in
        [("fuse set --remove", "set/out.h5"), ("fuse set/out.h5 -o set/new --remove", "set/new")]
    {
        kill_everywhere(line, prepare, |sandbox, is_complete| {
            if is_complete {
                return assert_eq!(
                    tree(&sandbox.path("set")).into_keys().collect::<Vec<_>>(),
                    [sandbox.path(output)]
                );
            }
            let is_fused =
                std::fs::read(sandbox.path(output)).is_ok_and(|bytes| bytes == expected());
            assert!(is_fused || sandbox.json("inspect set")["problems"] == serde_json::json!([]));
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_relink_or_fuse_in_place_keeps_the_set_whole_and_is_completed() {
    for line in ["relink set", "fuse set"] {
        kill_everywhere(line, prepare, |sandbox, is_complete| {
            assert!(fuses_to(sandbox, &expected()));
            assert!(
                !is_complete
                    || (sandbox.json("inspect set")["is_linked"] == true
                        && tree(&sandbox.path("set")).len() == 5)
            );
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_relink_or_renewal_raises_no_false_alarm() {
    let copied_set = |sandbox: &Sandbox| sandbox.copy(crate::sets::fixture("checksums_v1"), "set");
    for line in ["relink set", "verify set --renew"] {
        kill_everywhere(line, copied_set, |sandbox, is_complete| {
            let output = sandbox.command("verify set").output().unwrap();
            let has_none = String::from_utf8_lossy(&output.stdout).contains("it has no checksums");
            assert!(output.status.success() || (has_none && !is_complete && line != "relink set"));
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_split_leaves_the_old_set_or_the_new_one_and_is_completed() {
    let prepare = |sandbox: &Sandbox| {
        prepare(sandbox);
        sandbox.write("new", [5; 100]);
    };
    kill_everywhere(
        "split new set/out.h5 --subfiles 2 --stripe-size 30 --threads 1",
        prepare,
        |sandbox, is_complete| {
            if is_complete {
                return assert!(
                    tree(&sandbox.path("set")).len() == 4 && fuses_to(sandbox, &[5; 100])
                );
            }
            // A copy is fused, because fusing would settle what the second run should find.
            let copy = Sandbox::new();
            let is_new = sandbox.json("inspect set/out.h5")["logical_bytes"] == 100;
            crate::json_of(
                copy.command("split --json").arg(sandbox.path("set/out.h5")).arg("probe"),
            );
            assert_eq!(
                copy.json("inspect probe")["logical_bytes"],
                if is_new { 100 } else { expected().len() }
            );
        },
    );
}

#[test]
#[ignore = "needs strace"]
fn a_killed_move_leaves_the_set_under_one_name_at_least_and_gc_finds_the_rest() {
    let prepare = |sandbox: &Sandbox| {
        prepare(sandbox);
        sandbox.write("old", "old");
        sandbox.json("split old new.h5");
    };
    let check = |sandbox: &Sandbox, is_complete: bool| {
        // A `fuse` would settle what the second run should find.
        let holds_it = |name: &str| {
            let probe = Sandbox::new();
            let copied = probe.command("cp").arg(sandbox.path(name)).arg("copy").output().unwrap();
            copied.status.success() && probe.fused("copy".as_ref()) == expected()
        };
        assert!(holds_it("new.h5") || (!is_complete && holds_it("set/out.h5")));
        if is_complete {
            sandbox.json("gc . --remove");
            assert!(tree(&sandbox.path("set")).is_empty() && holds_it("new.h5"));
        }
    };
    kill_everywhere("mv set/out.h5 new.h5", prepare, check);
}

#[test]
#[ignore = "needs strace"]
fn a_killed_conversion_leaves_the_old_store_or_the_new_one_to_the_next_run() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.save("|u1", &[2], &[1u8, 1]);
        sandbox.json("convert in.npy out.zarr");
        sandbox.save("|u1", &[2], &[2u8, 2]);
    };
    kill_everywhere("convert in.npy out.zarr --threads 1", prepare, |sandbox, is_complete| {
        if !sandbox.path("out.zarr").exists() {
            // The file system cannot exchange two names, and the old store has stepped aside.
            sandbox.json("gc . --remove");
        }
        let found = sandbox.content("out.zarr");
        assert!(found == [2, 2] || (!is_complete && found == [1, 1]));
        assert!(!is_complete || sandbox.names() == ["in.npy", "out.zarr"], "{:?}", sandbox.names());
    });
}
