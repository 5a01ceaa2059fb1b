//! Whatever goes wrong: one line that names the cause, no scratch file, and the old output whole.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::{GABION, Sandbox, header, npy};

const SMOOTH: &str = "smooth in.npy out.npy --sigma 1";
const LABEL: &str = "label in.npy out.npy --threshold 100";

impl Sandbox {
    /// Checks how `run` fails, on a sandbox that has an older output.
    #[track_caller]
    pub(crate) fn refuses(&self, status: i32, cause: &str, run: impl FnOnce() -> Output) {
        self.write("out.npy", "old");
        let before = (self.names(), self.read("in.npy"));
        let output = run();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.starts_with("gabion: ") && message.contains(cause),
            "{message:?} lacks {cause:?}"
        );
        assert_eq!((message.lines().count(), output.status.code()), (1, Some(status)), "{message}");
        assert!(output.stdout.is_empty() && self.read("out.npy") == b"old");
        assert!((self.names(), self.read("in.npy")) == before);
    }

    #[track_caller]
    fn refuses_line(&self, status: i32, cause: &str, line: &str) {
        for ranks in ["1", "3"] {
            self.refuses(status, cause, || {
                self.command(line).args(["--ranks", ranks]).output().unwrap()
            });
        }
    }

    /// Runs `line` after a shell command that sets the scene.
    pub(crate) fn after(&self, scene: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.current_dir(self.0.path()).args([
            "-c",
            &format!("{scene} && exec \"$0\" {line}"),
            GABION,
        ]);
        command
    }
}

#[test]
fn damaged_and_unsuitable_files_are_refused_by_cause() {
    let (sandbox, plain) = (Sandbox::new(), header("<f4", false, &[4, 4]));
    let nested = format!("{{'descr': {}", "[".repeat(5000));
    for (file, cause) in [
        (npy(1, &plain, &[0; 63]), "truncated: 4 x 4 float32 voxels need 64 bytes, but 63 follow"),
        (npy(1, &plain, &[])[..30].to_vec(), "truncated inside its header"),
        (b"\x93NU".to_vec(), "truncated inside its header"),
        (Vec::new(), "it is empty"),
        (b"1,2,3\n".to_vec(), "not a .npy file"),
        (b"PK\x03\x04".to_vec(), ".npz"),
        (npy(9, &plain, &[0; 64]), "version 9.0"),
        (npy(2, &" ".repeat(70_000), &[]), "the limit is 65536"),
        (npy(1, "{'descr': '<f4'", &[]), "not a Python dictionary"),
        (npy(1, "{'descr': '<f4'}", &[]), "lacks \"shape\""),
        (npy(1, &nested, &[]), "nested"),
        (npy(1, &plain.replace("4, 4", "-4, 4"), &[]), "shape"),
        (npy(1, &plain.replace("'<f4'", "[('a', '<f4')]"), &[]), "records"),
        (npy(1, &header("|O", false, &[2]), b"pickle"), "Python objects"),
        (npy(1, &header("<c8", false, &[1]), &[0; 8]), "complex"),
        (npy(1, &header("<f4", false, &[]), &[0; 4]), "0 axes"),
        (npy(1, &header("|u1", false, &[1; 6]), &[0]), "6 axes"),
        (npy(1, &header("<f8", false, &[1 << 20; 3]), &[0; 8]), "need 9223372036854775808 bytes"),
        (npy(1, &header("<f8", false, &[usize::MAX; 3]), &[0; 8]), "truncated"),
    ] {
        sandbox.write("in.npy", file);
        for line in ["stats in.npy", SMOOTH, LABEL].iter() {
            sandbox.refuses_line(1, cause, line);
        }
    }
}

#[test]
fn paths_that_cannot_work_are_named() {
    let sandbox = Sandbox::with_brain();
    symlink("in.npy", sandbox.path("soft.npy")).unwrap();
    std::fs::hard_link(sandbox.path("in.npy"), sandbox.path("hard.npy")).unwrap();
    for (status, cause, line) in [
        (1, "cannot open \"nothing.npy\": No such file", "stats nothing.npy"),
        (1, "Is a directory", "stats ."),
        (1, "not a regular file", "stats /dev/zero"),
        (1, "cannot create \"no/out.npy\": No such file", "smooth in.npy no/out.npy --sigma 1"),
        (1, "Is a directory", "smooth in.npy . --sigma 1"),
        (2, "is the input", "smooth in.npy ./ --sigma 1"),
        (1, "cannot spill to \"no\"", "label in.npy out.npy --threshold 1 --spill-dir no"),
        (1, "cannot create \"no/trace\"", "label in.npy out.npy --threshold 1 --trace no/trace"),
        (2, "is the input", "smooth in.npy ./in.npy --sigma 1"),
        (2, "is the input", "label in.npy soft.npy --threshold 1"),
        (2, "is the input", "label in.npy hard.npy --threshold 1"),
        (2, "would replace", "stats in.npy --trace soft.npy"),
        (2, "would replace", "smooth in.npy new.npy --sigma 1 --trace ./new.npy"),
        (2, "an output is .npy, .raw", "smooth in.npy out.NRRD --sigma 1"),
    ] {
        sandbox.refuses_line(status, cause, line);
    }
}

#[test]
fn options_out_of_range_are_wrong_usage() {
    let sandbox = Sandbox::with_brain();
    for (cause, line) in [
        ("not negative", "smooth in.npy out.npy --sigma -1"),
        ("not negative", "smooth in.npy out.npy --sigma 1,nan,1"),
        ("not negative", "smooth in.npy out.npy --sigma 1 --truncate -2"),
        ("2 sigmas for a volume of 3 axes", "smooth in.npy out.npy --sigma 1,2"),
        ("at most 16384", "smooth in.npy out.npy --sigma 1e9"),
        ("must be a number", "label in.npy out.npy --threshold nan"),
        ("axis 3 cannot be periodic", "label in.npy out.npy --threshold 1 --periodic=3"),
        ("bins", "stats in.npy --bins 0"),
        ("quantiles", "stats in.npy --quantiles 50"),
        ("blocks", "stats in.npy --blocks 0"),
        ("threads", "stats in.npy --threads 0"),
        ("at least one rank", "stats in.npy --ranks-per-node 0"),
        ("is a .npy file", "stats in.npy --shape 3 --dtype uint8"),
        ("no dataset", "stats in.npy --dataset x"),
        ("both its shape and its type", "stats out.npy --shape 3"),
    ] {
        sandbox.refuses_line(2, cause, line);
    }
    sandbox.refuses_line(
        1,
        "2 uint8 voxels need 2 bytes, but it has 3",
        "stats out.npy --shape 2 --dtype u1",
    );
}

#[test]
fn a_budget_that_is_too_small_names_one_that_is_enough() {
    let sandbox = Sandbox::with_brain();
    for line in ["stats in.npy", SMOOTH, LABEL].map(|line| format!("{line} --ranks 3 --memory")) {
        let run = || sandbox.command(&line).arg("1k").output().unwrap();
        sandbox.refuses(1, "MiB would do", run);
        let message = String::from_utf8(run().stderr).unwrap();
        sandbox.json(&format!("{line} {}MiB", message.split_whitespace().nth_back(3).unwrap()));
    }
}

#[test]
fn a_file_size_limit_is_an_error_and_no_crash() {
    let sandbox = Sandbox::with_brain();
    sandbox
        .refuses(1, "File too large", || sandbox.after("ulimit -f 100", SMOOTH).output().unwrap());
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_is_named_and_left_as_it_was() {
    let sandbox = Sandbox::with_brain();
    std::fs::create_dir(sandbox.path("small")).unwrap();
    sandbox.json("convert in.npy in.npy.gz");
    assert!(
        sandbox
            .after("seq 999999 | gzip > text.gz", "--version")
            .output()
            .unwrap()
            .status
            .success()
    );
    for (cause, line) in [
        (
            "cannot write \"small/out\": No space left",
            "smooth in.npy small/out --sigma 1 --ranks 2",
        ),
        ("cannot write \"small/out\": No space left", "label in.npy small/out --threshold 100"),
        (
            "cannot spill: \"small\": No space left",
            "label in.npy out.npy --threshold 100 --memory 400k --spill-dir small",
        ),
        ("needs 1 MiB of scratch room in \"small\"", "convert in.npy.gz out.npy --spill-dir small"),
        ("it is not a .npy file", "stats text.gz --spill-dir small"),
    ] {
        // The mount is private to the shell, which also looks at what is left on it.
        let script = format!(
            "mount -t tmpfs -o size=64k none small && echo old > small/out || exit 9
             \"$0\" {line}; status=$?
             [ \"$(ls -A small) $(cat small/out)\" = 'out old' ] && exit $status; exit 8"
        );
        let mut command = Command::new("unshare");
        command.current_dir(sandbox.0.path()).args(["--mount", "sh", "-c", &script, GABION]);
        sandbox.refuses(1, cause, || command.output().unwrap());
    }
}

/// Starts a run that would take minutes, and sends `signal` once it has its output open.
fn signalled(sandbox: &Sandbox, signal: Signal, ranks: u32) -> Output {
    let mut command = sandbox
        .command(&format!("smooth in.npy out.npy --sigma 4000 --ranks {ranks} --spill-dir ."));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let descriptors = format!("/proc/{}/fd", child.id());
    let is_draft =
        |link: std::path::PathBuf| link.starts_with(sandbox.0.path()) && !link.ends_with("in.npy");
    while !std::fs::read_dir(&descriptors)
        .unwrap()
        .flatten()
        .any(|entry| entry.path().read_link().is_ok_and(is_draft))
    {
        assert!(child.try_wait().unwrap().is_none());
    }
    kill_process(Pid::from_child(&child), signal).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn ctrl_c_leaves_nothing_behind_and_kill_at_most_a_dead_draft() {
    let sandbox = Sandbox::with_brain();
    for (signal, ranks) in [(Signal::INT, 1), (Signal::INT, 3), (Signal::TERM, 1)] {
        sandbox.refuses(1, "interrupted", || signalled(&sandbox, signal, ranks));
    }
    assert_eq!(signalled(&sandbox, Signal::KILL, 1).status.code(), None);
    assert_eq!(sandbox.read("out.npy"), b"old");
    // Only a file system that has no files without a name leaves a draft.
    let has_draft = sandbox.names().len() > 2;
    assert_eq!(sandbox.json("gc . --remove")["found"][0]["is_removed"] == true, has_draft);
    assert_eq!(sandbox.names(), ["in.npy", "out.npy"]);
}

#[test]
fn an_older_output_keeps_its_mode_and_its_links() {
    let sandbox = Sandbox::with_brain();
    sandbox.write("real", "old");
    std::fs::set_permissions(sandbox.path("real"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("real", sandbox.path("out.npy")).unwrap();
    sandbox.json(&format!("{LABEL} --sync"));
    let real = std::fs::metadata(sandbox.path("real")).unwrap();
    assert!(sandbox.path("out.npy").is_symlink() && real.len() > 1000);
    assert_eq!(real.permissions().mode() & 0o777, 0o640);
}
