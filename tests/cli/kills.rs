//! `kill -9` before every system call that changes a file. A second run must complete the work.

use std::process::Command;

use crate::sets::tree;
use crate::{Desk, GABION};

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

/// `check` sees each desk after the kill, and again after the second run.
fn kill_everywhere(line: &str, prepare: impl Fn(&Desk), check: impl Fn(&Desk, bool)) {
    let mut kill_count = 0;
    for call in CALLS {
        for count in 1.. {
            let desk = Desk::new();
            prepare(&desk);
            let mut command = Command::new("strace");
            command.current_dir(desk.0.path()).args([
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
            check(&desk, false);
            // If the first run had removed the whole set, the second rightly finds none.
            let errors = String::from_utf8(desk.command(line).output().unwrap().stderr).unwrap();
            assert!(
                errors.is_empty() || line.contains("--remove") || line.starts_with("mv"),
                "{errors}"
            );
            check(&desk, true);
        }
    }
    assert!(kill_count > 10);
}

fn expected() -> Vec<u8> {
    std::fs::read(crate::sets::fixture("subfiling/both_prefixes/expected.h5")).unwrap()
}

fn prepare(desk: &Desk) {
    desk.take_set("both_prefixes");
}

fn fuses_to(desk: &Desk, bytes: &[u8]) -> bool {
    desk.command("fuse set/out.h5 -o probe").output().unwrap().status.success()
        && desk.read("probe") == bytes
}

#[test]
#[ignore = "needs strace"]
fn a_killed_fuse_loses_nothing_and_is_completed() {
    for (line, output) in
        [("fuse set --remove", "set/out.h5"), ("fuse set/out.h5 -o set/new --remove", "set/new")]
    {
        kill_everywhere(line, prepare, |desk, is_complete| {
            if is_complete {
                return assert_eq!(
                    tree(&desk.path("set")).into_keys().collect::<Vec<_>>(),
                    [desk.path(output)]
                );
            }
            let is_fused = std::fs::read(desk.path(output)).is_ok_and(|bytes| bytes == expected());
            assert!(is_fused || desk.json("inspect set")["problems"] == serde_json::json!([]));
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_relink_or_fuse_in_place_keeps_the_set_whole_and_is_completed() {
    for line in ["relink set", "fuse set"] {
        kill_everywhere(line, prepare, |desk, is_complete| {
            assert!(fuses_to(desk, &expected()));
            assert!(
                !is_complete
                    || (desk.json("inspect set")["is_linked"] == true
                        && tree(&desk.path("set")).len() == 5)
            );
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_relink_or_renewal_raises_no_false_alarm() {
    let copied_set = |desk: &Desk| desk.copy(crate::sets::fixture("checksums_v1"), "set");
    for line in ["relink set", "verify set --renew"] {
        kill_everywhere(line, copied_set, |desk, is_complete| {
            let output = desk.command("verify set").output().unwrap();
            let has_none = String::from_utf8_lossy(&output.stdout).contains("it has no checksums");
            assert!(output.status.success() || (has_none && !is_complete && line != "relink set"));
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_killed_split_leaves_the_old_set_or_the_new_one_and_is_completed() {
    let prepare = |desk: &Desk| {
        prepare(desk);
        desk.write("new", [5; 100]);
    };
    kill_everywhere(
        "split new set/out.h5 --subfiles 2 --stripe-size 30 --threads 1",
        prepare,
        |desk, is_complete| {
            if is_complete {
                return assert!(tree(&desk.path("set")).len() == 4 && fuses_to(desk, &[5; 100]));
            }
            // A copy is fused, because fusing would settle what the second run should find.
            let copy = Desk::new();
            let is_new = desk.json("inspect set/out.h5")["logical_bytes"] == 100;
            crate::json_of(copy.command("split --json").arg(desk.path("set/out.h5")).arg("probe"));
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
    let prepare = |desk: &Desk| {
        prepare(desk);
        desk.write("old", "old");
        desk.json("split old new.h5");
    };
    let check = |desk: &Desk, is_complete: bool| {
        // A `fuse` would settle what the second run should find.
        let holds_it = |name: &str| {
            let probe = Desk::new();
            let copied = probe.command("cp").arg(desk.path(name)).arg("copy").output().unwrap();
            copied.status.success() && probe.fused("copy".as_ref()) == expected()
        };
        assert!(holds_it("new.h5") || (!is_complete && holds_it("set/out.h5")));
        if is_complete {
            desk.json("gc . --remove");
            assert!(tree(&desk.path("set")).is_empty() && holds_it("new.h5"));
        }
    };
    kill_everywhere("mv set/out.h5 new.h5", prepare, check);
}

#[test]
#[ignore = "needs strace"]
fn a_killed_conversion_leaves_the_old_store_or_the_new_one_to_the_next_run() {
    let prepare = |desk: &Desk| {
        desk.save("|u1", &[2], &[1u8, 1]);
        desk.json("convert in.npy out.zarr");
        desk.save("|u1", &[2], &[2u8, 2]);
    };
    kill_everywhere("convert in.npy out.zarr --threads 1", prepare, |desk, is_complete| {
        if !desk.path("out.zarr").exists() {
            // The file system cannot exchange two names, and the old store has stepped aside.
            desk.json("gc . --remove");
        }
        let found = desk.content("out.zarr");
        assert!(found == [2, 2] || (!is_complete && found == [1, 1]));
        assert!(!is_complete || desk.names() == ["in.npy", "out.zarr"], "{:?}", desk.names());
    });
}
