//! File systems that several hosts share: locks that are local, no files without a name, inode
//! numbers that change, and errors that only `close` reports.

use std::fs;
use std::process::Command;

use gabion_tests::Mounts;

use crate::meddling::{convert_while, filled};
use crate::{GABION, Sandbox, json_of};

/// Makes a folder that two hosts share, with `one.npy` and `two.npy`. Returns its sandbox on host
/// 0, and its path on host 1.
fn shared_sandbox(mounts: &Mounts) -> (Sandbox, std::path::PathBuf) {
    let sandbox = Sandbox(tempfile::tempdir_in(mounts.host(0)).unwrap());
    sandbox.save_filled("one.npy", 1);
    sandbox.save_filled("two.npy", 2);
    let other = mounts.host(1).join(sandbox.0.path().file_name().unwrap());
    (sandbox, other)
}

/// Runs `line` in `folder` as another host would: under another name, and blind to our processes.
fn on_another_host(folder: &std::path::Path, line: &str) -> Command {
    let mut command = Command::new("unshare");
    command.current_dir(folder).args(["--uts", "--pid", "--fork", "--mount-proc", "sh", "-c"]);
    command.args([&format!("hostname node7 && exec \"$0\" {line} --json"), GABION]);
    command
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn jobs_on_two_hosts_keep_to_their_own_outputs() {
    let mounts = Mounts::start();
    for (ours, subfile_count, theirs) in [
        ("a.npy", None, "b.npy"),
        ("a.npy", None, "a.npy"),
        ("a.zarr", None, "a.zarr"),
        ("a.zarr", None, "b.zarr"),
        ("a.npy", Some(2), "a.npy --subfiles 3"),
        ("a.npy", None, "a.npy --subfiles 3"),
    ] {
        let (sandbox, folder) = shared_sandbox(&mounts);
        let mut other = on_another_host(&folder, &format!("convert two.npy {theirs}"));
        let meddle = move || drop(json_of(&mut other));
        convert_while(&sandbox.path("one.npy"), &sandbox.path(ours), subfile_count, meddle)
            .unwrap();
        assert!(sandbox.content(ours) == filled(1), "{ours} beside {theirs}");
        assert!(theirs.starts_with('a') || sandbox.content(theirs) == filled(2), "{theirs}");
        let own_count = 1 + subfile_count.map_or(0, |count| count as usize + 1);
        let their_count = usize::from(theirs.starts_with('b'));
        assert_eq!(sandbox.names().len(), 2 + own_count + their_count, "{:?}", sandbox.names());
    }
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn gc_spares_another_hosts_draft_unless_told_and_its_writer_then_fails() {
    let mounts = Mounts::start();
    for (output, subfile_count) in [("a.npy", None), ("a.npy", Some(2)), ("a.zarr", None)] {
        let (sandbox, folder) = shared_sandbox(&mounts);
        let (input, output) = (sandbox.path("one.npy"), sandbox.path(output));
        let collect = |options: &str, is_removed: bool| {
            let mut gc = on_another_host(&folder, &format!("gc . --remove {options}"));
            move || assert_eq!(json_of(&mut gc)["found"][0]["is_removed"], is_removed)
        };
        let error = convert_while(&input, &output, subfile_count, collect("--dead-after 0s", true));
        assert!(
            error.is_err() && sandbox.names() == ["one.npy", "two.npy"],
            "{:?}",
            sandbox.names()
        );
        convert_while(&input, &output, subfile_count, collect("--dead-after 1h", false)).unwrap();
        convert_while(&input, &output, subfile_count, collect("", false)).unwrap();
        assert!(sandbox.content(output.to_str().unwrap()) == filled(1));
    }
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn a_change_from_another_host_is_seen_through_the_cache() {
    let mounts = Mounts::start();
    let (sandbox, folder) = shared_sandbox(&mounts);
    let meddle = move || _ = fs::copy(folder.join("two.npy"), folder.join("one.npy")).unwrap();
    let error = convert_while(&sandbox.path("one.npy"), &sandbox.path("out.npy"), None, meddle);
    assert!(error.unwrap_err().contains("changed while it was being read"));
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn a_writer_notices_that_another_host_has_removed_or_replaced_its_set() {
    let mounts = Mounts::start();
    for line in ["fuse set --remove", "split two.npy set --subfiles 2"] {
        for own in [mounts.host(0), mounts.renumbering()] {
            let (sandbox, folder) = shared_sandbox(&mounts);
            let stub = own.join(folder.file_name().unwrap()).join("set");
            json_of(sandbox.command("split one.npy --subfiles 2 --json").arg(&stub));
            let outcome = gabion::World::builder().run(|world| {
                let file = gabion::io::Options::new().writable(true).open(world, &stub)?;
                json_of(&mut on_another_host(&folder, line));
                file.close()
            });
            assert!(outcome.unwrap_err().to_string().contains("removed or replaced"), "{line}");
        }
    }
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn a_set_follows_a_stub_whose_inode_number_changes() {
    let mounts = Mounts::start();
    let sandbox = Sandbox(tempfile::tempdir_in(mounts.renumbering()).unwrap());
    let write = |value| {
        sandbox.save_filled("in.npy", value);
        sandbox.json("convert in.npy out.npy --subfiles 2");
        assert!(sandbox.content("out.npy") == filled(value));
        assert_eq!(sandbox.json("inspect out.npy")["is_linked"], true);
    };
    write(1);
    write(2);
    assert_eq!(sandbox.names().len(), 1 + 4);
    // The old set has the very names that the new one needs, and may still be wanted.
    fs::rename(sandbox.path("out.npy"), sandbox.path("kept.npy")).unwrap();
    write(3);
    assert_eq!(sandbox.json("gc . --remove")["removable_bytes"], 0);
    assert_eq!(sandbox.names().len(), 1 + 4 + 4);
    fs::remove_file(sandbox.json("inspect out.npy")["config"].as_str().unwrap()).unwrap();
    fs::remove_file(sandbox.path("out.npy")).unwrap();
    write(4);
}

#[test]
#[ignore = "needs strace"]
fn an_error_at_the_close_of_any_written_file_fails_the_run() {
    for output in ["out.zarr", "out.npy", "out.npy --subfiles 2", "out.nii.gz"] {
        let sandbox = Sandbox::new();
        sandbox.save("|u1", &[65, 2, 2], &[1u8; 260]);
        let mut hit_count = 0;
        for count in 1.. {
            let log = Sandbox::new();
            let mut command = Command::new("strace");
            command.current_dir(sandbox.0.path()).env_remove("LD_LIBRARY_PATH");
            command
                .args(["-y", "-e", "trace=close,write,pwrite64,pwritev", "-o"])
                .arg(log.path("log"));
            command.args(["-e", &format!("inject=close:error=ENOSPC:when={count}"), GABION]);
            command
                .args(["convert", "--threads", "1", "--spill-dir", ".", "in.npy"])
                .args(output.split(' '));
            let status = command.output().expect("strace starts").status;
            let log = String::from_utf8_lossy(&log.read("log")).into_owned();
            let Some((before, _)) = log.split_once("(INJECTED)") else { break };
            // The close that counts is the first of a file that has been written.
            let (earlier, failed) = before.rsplit_once("\nclose(").unwrap_or_default();
            let file = failed.split(['<', '>']).nth(1).unwrap_or_default();
            let last_call = earlier.lines().rfind(|line| line.contains(&format!("<{file}>")));
            let is_output = file.starts_with(sandbox.0.path().to_str().unwrap());
            if is_output && last_call.is_some_and(|call| call.contains("write")) {
                assert!(!status.success(), "{output}: the close of {file} was not checked");
                hit_count += 1;
            }
        }
        assert!(hit_count > 0, "{output}");
    }
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn a_set_that_another_host_has_just_replaced_is_read_and_is_no_orphan() {
    let mounts = Mounts::start();
    let (sandbox, folder) = shared_sandbox(&mounts);
    sandbox.json("split one.npy set");
    for line in ["gc . --remove", "stats set"] {
        // This host now has the old stub and config in its cache.
        sandbox.json("inspect set");
        json_of(&mut on_another_host(&folder, "split two.npy set"));
        sandbox.json(line);
        assert!(sandbox.content("set") == filled(2));
    }
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn a_file_is_not_lost_by_going_to_its_own_name_through_another_mount() {
    let mounts = Mounts::start();
    let (sandbox, folder) = shared_sandbox(&mounts);
    sandbox.json("split one.npy set --subfiles 2");
    for other in [mounts.renumbering().join(folder.file_name().unwrap()), folder] {
        for line in ["mv one.npy {}", "mv set {}", "fuse set --remove -o {}/set"] {
            // Each may be refused.
            sandbox.command(&line.replace("{}", other.to_str().unwrap())).output().unwrap();
            assert!(
                sandbox.content("one.npy") == filled(1) && sandbox.content("set") == filled(1),
                "{line}"
            );
        }
        sandbox.json("split one.npy set --subfiles 2");
    }
}
