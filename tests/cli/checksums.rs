//! `--checksums` and `gabion verify`.

use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::Sandbox;

pub(crate) const SPLIT: &str = "split in.npy set --subfiles 3 --stripe-size 50k --checksums";

pub(crate) fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

impl Sandbox {
    /// Returns the report of a `line` that must end with status 1.
    #[track_caller]
    pub(crate) fn bad_news(&self, line: &str) -> Value {
        let output = self.command(line).arg("--json").output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    #[track_caller]
    fn has_problem(&self, line: &str, text: &str) {
        let problems = self.bad_news(line)["problems"].take();
        let is_named = |problem: &Value| problem.as_str().unwrap().contains(text);
        assert!(problems.as_array().unwrap().iter().any(is_named), "{problems} lacks {text:?}");
    }
}

#[test]
fn four_overwritten_bytes_are_named_and_nothing_is_made_of_them() {
    let sandbox = Sandbox::with_brain();
    sandbox.json(SPLIT);
    assert_eq!(sandbox.json("verify set")["checked_bytes"], sandbox.read("in.npy").len());
    assert_eq!(sandbox.figures("stats set --ranks 3"), sandbox.figures("stats in.npy"));
    let subfile = sandbox.find("", "_2_of_3");
    overwrite(&subfile, 70_000, b"oops");
    let damage = json!([{"file": subfile, "offset": 69_632, "bytes": 4096}]);
    assert_eq!(sandbox.bad_news("verify set --ranks 2")["damage"], damage);
    sandbox.has_problem("verify set", "bytes 69632 to 73728 of subfile \"set.subfile_");
    for line in [
        "stats set",
        "fuse set -o out.npy",
        "fuse set --remove",
        "cp set copy",
        "convert set out.npy",
    ] {
        sandbox.changes_nothing(line, "bytes 69632 to 73728 of subfile 2 of 3 do not match");
    }
    assert_eq!(sandbox.json("verify set --renew")["is_renewed"], true);
    assert_eq!(sandbox.json("verify set")["problems"], json!([]));
}

#[test]
fn what_is_cut_missing_or_unknown_never_passes() {
    let cut = |path: &Path| {
        std::fs::File::options().write(true).open(path).unwrap().set_len(100).unwrap()
    };
    type Harm<'a> = &'a dyn Fn(&Path);
    let harms: [(&str, Harm<'_>, &str); 6] = [
        ("_3_of_3", &cut, "is short"),
        ("_3_of_3", &|path| std::fs::remove_file(path).unwrap(), "is missing"),
        ("_3_of_3.crc32c", &cut, "do not match"),
        ("_3_of_3.crc32c", &|path| overwrite(path, 200, &[1; 8]), "do not match"),
        ("_3_of_3.crc32c", &|path| overwrite(path, 16, &[2]), "has a later version"),
        ("_3_of_3.crc32c", &|path| std::fs::remove_file(path).unwrap(), "checksum file is missing"),
    ];
    for (ending, harm, problem) in harms {
        let sandbox = Sandbox::with_brain();
        sandbox.json(SPLIT);
        harm(&sandbox.find("", ending));
        sandbox.has_problem("verify set", problem);
        assert!(!sandbox.command("stats set").output().unwrap().status.success());
        if ending.ends_with("crc32c") {
            sandbox.json("verify set --renew");
            sandbox.json("verify set");
        } else {
            sandbox.changes_nothing("verify set --renew", problem);
        }
    }
    let sandbox = Sandbox::with_brain();
    sandbox.json("split in.npy set");
    sandbox.has_problem("verify set", "it has no checksums");
    sandbox.has_problem("verify in.npy", "it has no checksums");
    sandbox.changes_nothing("verify in.npy --renew", "no set's config belongs to it");
    sandbox.changes_nothing("verify absent", "No such file");
    sandbox.json("verify set --renew");
    sandbox.json("verify set");
}

#[test]
fn data_that_has_turned_into_a_hole_is_not_copied_as_zeros() {
    let sandbox = Sandbox::with_brain();
    sandbox.json("split in.npy set --checksums");
    let subfile = std::fs::File::options().write(true).open(sandbox.find("", "_1_of_1")).unwrap();
    subfile.set_len(0).and_then(|()| subfile.set_len(sandbox.read("in.npy").len() as u64)).unwrap();
    for line in ["fuse set --remove", "cp set copy", "split set again"] {
        sandbox.changes_nothing(line, "do not match their checksum");
    }
}

#[test]
fn the_checksums_go_wherever_the_set_goes() {
    let sandbox = Sandbox::with_brain();
    std::fs::create_dir(sandbox.path("a")).unwrap();
    sandbox.json("smooth in.npy a/set.npy --sigma 1 --checksums --ranks 3 --ranks-per-node 1");
    sandbox.json("cp a/set.npy a/copy.npy");
    sandbox.json("mv a/set.npy a/moved.npy");
    sandbox.copy(sandbox.path("a"), "b");
    for line in ["inspect b/copy.npy", "relink b/copy.npy"] {
        sandbox.json(line);
        assert_eq!(sandbox.json("verify b/copy.npy")["problems"], json!([]));
        assert_eq!(sandbox.json("verify b/moved.npy")["problems"], json!([]));
    }
    // A reader now gets the plain file, and the set lives on beside it.
    sandbox.json("rm b/copy.npy");
    sandbox.json("fuse b/moved.npy");
    sandbox.has_problem("verify b/moved.npy", "it is a plain file");
    sandbox.json("verify b");
    assert_eq!(sandbox.json("gc a")["found"], json!([]));
    sandbox.json("convert in.npy a/copy.npy");
    sandbox.json("rm a/moved.npy");
    assert_eq!(
        Vec::from_iter(crate::sets::tree(&sandbox.path("a")).into_keys()),
        [sandbox.path("a/copy.npy")]
    );
}

#[test]
fn each_released_checkpoint_is_verified() {
    for name in ["checkpoint_v1", "checkpoint_v2"] {
        let (sandbox, whole) = (Sandbox::new(), std::fs::read(crate::sets::fixture(name)).unwrap());
        sandbox.write("saved", &whole);
        sandbox.json("verify saved");
        sandbox.write("saved", &whole[..whole.len() - 1]);
        sandbox.has_problem("verify saved", "of file \"saved\" do not match the checksum of");
        overwrite(&sandbox.path("saved"), 30, &[0xff]);
        sandbox.has_problem("verify saved", "the checkpoint's header");
    }
}
