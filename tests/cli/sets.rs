//! `split`, `fuse`, `inspect` and `relink`, on HDF5's own sets and on ours.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::{Sandbox, json_of, noise};

pub(crate) fn fixture(name: &str) -> PathBuf {
    gabion_tests::workspace().join("tests/data").join(name)
}

/// Lists every file below `folder`, with its bytes.
pub(crate) fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| !gabion_tests::is_unlinked(path.file_name().unwrap()))
        .filter(|path| path.extension() != Some("socket".as_ref()))
        .flat_map(|path| {
            if path.is_dir() {
                tree(&path)
            } else {
                [(path.clone(), fs::read(path).unwrap())].into()
            }
        })
        .collect()
}

impl Sandbox {
    /// Copies the folder `from` to `to`, both from the sandbox.
    pub(crate) fn copy(&self, from: impl AsRef<Path>, to: &str) {
        assert!(
            Command::new("cp")
                .arg("-r")
                .arg(self.0.path().join(from))
                .arg(self.path(to))
                .status()
                .unwrap()
                .success()
        );
    }

    /// Copies one of HDF5's sets to `set`, and returns what it must fuse to.
    pub(crate) fn take_set(&self, name: &str) -> Vec<u8> {
        self.copy(fixture("subfiling").join(name), "set");
        let expected = self.read("set/expected.h5");
        fs::remove_file(self.path("set/expected.h5")).unwrap();
        expected
    }

    /// Returns the one file below `folder` whose name ends so.
    pub(crate) fn find(&self, folder: &str, ending: &str) -> PathBuf {
        tree(&self.path(folder))
            .into_keys()
            .find(|path| path.to_str().unwrap().ends_with(ending))
            .expect(ending)
    }

    pub(crate) fn fused(&self, set: &Path) -> Vec<u8> {
        json_of(self.command("fuse -o fused --json").arg(set));
        self.read("fused")
    }

    /// Checks that `line` fails with `cause`, and changes no file.
    #[track_caller]
    pub(crate) fn changes_nothing(&self, line: &str, cause: &str) {
        let (before, output) = (tree(self.0.path()), self.command(line).output().unwrap());
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(cause),
            "{line}: {message:?} lacks {cause:?}"
        );
        assert!(tree(self.0.path()) == before, "{line}");
    }
}

pub(crate) fn set_names() -> Vec<String> {
    let names = fs::read_dir(fixture("subfiling")).unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    assert_eq!(names.len(), 15);
    names
}

#[test]
fn all_of_hdf5s_sets_fuse_however_they_are_named_and_wherever_they_lie() {
    for name in set_names() {
        let sandbox = Sandbox::new();
        let expected = sandbox.take_set(&name);
        let (stub, config) = (sandbox.find("set", ".h5"), sandbox.find("set", ".config"));
        for way in [&stub, &config, &sandbox.path("set")] {
            assert!(sandbox.fused(way) == expected, "{name} by {way:?}");
        }
        let inspection = sandbox.json("inspect set");
        assert_eq!(
            [&inspection["logical_bytes"], &inspection["problems"]],
            [&json!(expected.len()), &json!([])]
        );

        let moved = sandbox.path("a = b\nstripe_size=1");
        fs::rename(&stub, sandbox.path("set/new name\n.h5")).unwrap();
        fs::rename(sandbox.path("set"), &moved).unwrap();
        let stub = moved.join("new name\n.h5");
        assert!(sandbox.fused(&stub) == expected, "{name} renamed");
        assert_eq!(json_of(sandbox.command("relink --json").arg(&stub))["is_linked"], true);

        // In place, over a stub that is too long, and then for good.
        fs::File::options()
            .write(true)
            .open(&stub)
            .unwrap()
            .write_all_at(b"tail", 1 << 20)
            .unwrap();
        json_of(sandbox.command("fuse --json --ranks 3 --ranks-per-node 1").arg(&stub));
        assert!(fs::read(&stub).unwrap() == expected, "{name} in place");
        assert_eq!(json_of(sandbox.command("inspect --json").arg(&moved))["is_linked"], true);
        json_of(sandbox.command("fuse --remove --json").arg(&moved));
        assert!(tree(&moved) == [(stub, expected)].into(), "{name} removed");
    }
}

#[test]
fn fusing_a_copy_never_touches_the_original() {
    for name in ["two_midstripe", "subfile_prefix", "both_prefixes"] {
        for way in [".h5", ".config"] {
            let sandbox = Sandbox::new();
            let expected = sandbox.take_set(name);
            sandbox.json("relink set");
            sandbox.copy("set", "copy");
            let original = tree(&sandbox.path("set"));
            json_of(sandbox.command("fuse --remove --json").arg(sandbox.find("copy", way)));
            assert!(tree(&sandbox.path("set")) == original, "{name}");
            assert!(
                tree(&sandbox.path("copy")) == [(sandbox.path("copy/out.h5"), expected)].into(),
                "{name} {way}"
            );
        }
    }
}

#[test]
fn a_missing_short_or_foreign_subfile_is_named_and_nothing_changes() {
    fn resize(path: &Path, change: i64) {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len().saturating_add_signed(change)).unwrap();
    }
    type Damage = fn(&Path);
    let damages: [(&str, Damage, &str); 6] = [
        ("2_of_3", |path| fs::remove_file(path).unwrap(), "2_of_3\" is missing"),
        ("3_of_3", |path| resize(path, -1), "3_of_3\" is short"),
        ("1_of_3", |path| resize(path, -1), "1_of_3\" is short"),
        ("1_of_3", |path| resize(path, i64::MIN), "1_of_3\" is short"),
        ("2_of_3", |path| resize(path, 1), "2_of_3\" is too long"),
        (
            "2_of_3",
            |path| fs::rename(path, path.with_file_name("out.h5.subfile_7_2_of_3")).unwrap(),
            "_7_2_of_3\" is foreign",
        ),
    ];
    for ((ending, damage, cause), is_ours) in
        damages.into_iter().flat_map(|damage| [(damage, false), (damage, true)])
    {
        let sandbox = Sandbox::new();
        sandbox.take_set("three_stripe1000");
        if is_ours {
            sandbox.write("plain", [7; 33_156]);
            sandbox.json("split plain set/out.h5 --subfiles 3 --stripe-size 1000");
        }
        damage(&sandbox.find("set", ending));
        for line in [
            "fuse set --remove",
            "fuse set -o new",
            "relink set",
            "stats set/out.h5",
            "split set other",
        ] {
            sandbox.changes_nothing(line, cause);
        }
        let inspected = sandbox.command("inspect set --json").output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&inspected.stdout).unwrap();
        assert!(
            report["problems"]
                .as_array()
                .unwrap()
                .iter()
                .any(|problem| problem.as_str().unwrap().contains(cause))
        );
        assert_eq!(inspected.status.code(), Some(1));
    }
}

#[test]
fn what_is_ambiguous_or_would_destroy_its_source_is_refused() {
    let sandbox = Sandbox::with_brain();
    sandbox.changes_nothing("fuse in.npy", "no set's config");
    sandbox.json("split in.npy one --subfiles 2");
    sandbox.json("split in.npy two");
    for stub in ["one", "two"] {
        sandbox.changes_nothing(
            "fuse .",
            &format!("{stub}.subfile_{}.config", sandbox.path(stub).metadata().unwrap().ino()),
        );
    }
    let subfile = sandbox.find("", "1_of_2");
    sandbox.changes_nothing(
        &format!("fuse one -o {}", subfile.display()),
        "kept for the files of a set",
    );
    sandbox.changes_nothing("split in.npy ./in.npy", "is the file to split");
    sandbox.changes_nothing("smooth one one --sigma 1", "is the input");
    sandbox.changes_nothing("split in.npy new --subfiles 0", "at least one subfile");
    sandbox.changes_nothing("split in.npy new --stripe-size 0", "a stripe must have");
    sandbox.changes_nothing("split in.npy new --subfiles 1000001", "at most 1000000");
}

#[test]
fn a_fused_file_that_was_changed_is_not_lost_to_its_old_set() {
    for name in ["", "defaults_empty", "hdf5_2_contiguous", "superblock_v3"] {
        let sandbox = Sandbox::with_brain();
        let stub = if name.is_empty() { "out.npy" } else { "set/out.h5" };
        match name {
            "" => drop(sandbox.json("split in.npy out.npy --subfiles 2")),
            name => drop(sandbox.take_set(name)),
        }
        sandbox.json(&format!("fuse {stub}"));
        let fused = sandbox.read(stub);
        let (mut changed, mut blanked) = (fused.clone(), fused.clone());
        *changed.last_mut().unwrap() ^= 1;
        blanked[fused.len() / 2..].fill(0);
        for bytes in [changed, blanked, [&fused[..], b"more"].concat()] {
            sandbox.write(stub, bytes);
            for flags in ["", " --remove", " -o other --remove"] {
                sandbox.changes_nothing(&format!("fuse {stub}{flags}"), "holds other data");
            }
            assert!(sandbox.fused(stub.as_ref()) == fused, "{name}");
        }
        fs::remove_file(sandbox.path(stub)).unwrap();
        json_of(sandbox.command("fuse --remove --json").arg(sandbox.find("", ".config")));
        assert!(sandbox.read(stub) == fused, "{name}");
    }
}

#[test]
fn a_config_as_people_save_it_reads_the_same_or_is_refused() {
    let sandbox = Sandbox::new();
    let (expected, config) = (sandbox.take_set("two_midstripe"), sandbox.find("set", ".config"));
    let clean = fs::read_to_string(&config).unwrap();
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        " subfile_count = 2\n\nSTRIPE_SIZE=4096".into(),
    ] {
        fs::write(&config, text).unwrap();
        assert!(sandbox.fused(&config) == expected);
    }
    for (old, new, cause) in [
        ("size=4096", "size=4k", "\"4k\", which is not a whole number"),
        ("size=4096", "size=2048", "is too long"),
        ("subfile_count=2", "subfile_count=4000000000", "at most 1000000"),
        ("stripe_size", "stripe", "no line stripe_size"),
    ] {
        fs::write(&config, clean.replace(old, new)).unwrap();
        sandbox.changes_nothing("fuse set", cause);
    }
}

#[test]
fn any_file_comes_back_from_any_layout() {
    let sandbox = Sandbox::new();
    let hdf5 = fs::read(fixture("subfiling/superblock_v3/expected.h5")).unwrap();
    let archive = [&[1; 512][..], &hdf5, &[0; 1024]].concat();
    let random = |len| noise(5, len).into_iter().map(|value| (value * 256.0) as u8).collect();
    for bytes in [Vec::new(), vec![0; 9000], archive, random(1_200_003)] {
        sandbox.write("plain", &bytes);
        for layout in [
            "",
            "--subfiles 10 --stripe-size 37",
            "--stripe-size 64k --ranks 5 --ranks-per-node 2 --sync",
        ] {
            sandbox.json(&format!("split plain set {layout}"));
            assert!(sandbox.fused(Path::new("set")) == bytes, "{layout}");
        }
    }
    assert_eq!(sandbox.names().len(), 2 + 1 + 3 + 1, "each set has replaced the one before");
}

#[test]
fn splitting_brings_the_drivers_note_up_to_date() {
    for name in ["both_prefixes", "superblock_v3", "hdf5_2_contiguous"] {
        let sandbox = Sandbox::new();
        let original = sandbox.take_set(name);
        sandbox.json("split set other --subfiles 5 --stripe-size 100");
        assert!(sandbox.fused(Path::new("other")) != original);
        sandbox.json("split fused back --subfiles 3 --stripe-size 4096");
        assert!(sandbox.fused(Path::new("back")) == original, "{name}");
    }
}

#[test]
fn holes_stay_holes() {
    let sandbox = Sandbox::new();
    let file = fs::File::create(sandbox.path("sparse")).unwrap();
    file.set_len(1 << 40).unwrap();
    file.write_all_at(b"data", (1 << 39) - 2).unwrap();
    sandbox.json("split sparse set --subfiles 3 --stripe-size 64k");
    sandbox.json("fuse set -o fused");
    let (fused, mut bytes) = (fs::File::open(sandbox.path("fused")).unwrap(), [1; 6]);
    fused.read_exact_at(&mut bytes, (1 << 39) - 3).unwrap();
    assert_eq!((&bytes, fused.metadata().unwrap().len()), (b"\0data\0", 1 << 40));
    assert!(
        sandbox.names().iter().all(|name| sandbox.path(name).metadata().unwrap().blocks() < 100)
    );
}

#[test]
fn a_set_may_have_more_subfiles_than_the_process_descriptors() {
    let sandbox = Sandbox::with_brain();
    for line in [
        "split in.npy set --subfiles 300 --stripe-size 500 --sync",
        "fuse set -o fused --remove --ranks 2",
    ] {
        json_of(&mut sandbox.after("ulimit -n 32", &format!("{line} --json")));
    }
    assert!(
        sandbox.read("fused") == sandbox.read("in.npy") && sandbox.names() == ["fused", "in.npy"]
    );
}

#[test]
fn volume_commands_read_and_write_sets() {
    let sandbox = Sandbox::with_brain();
    sandbox.json("split in.npy input --subfiles 3 --stripe-size 1000");
    assert_eq!(sandbox.figures("stats input --ranks 3"), sandbox.figures("stats in.npy"));
    for line in ["smooth {} out.npy --sigma 1", "label {} out.npy --threshold 200"] {
        let striped = sandbox.figures(
            &(line.replace("{}", "input")
                + " --subfiles 4 --stripe-size 4k --ranks 3 --ranks-per-node 1"),
        );
        let fused = sandbox.fused(Path::new("out.npy"));
        assert!(sandbox.result(&line.replace("{}", "in.npy")) == (striped, Some(fused)));
        assert!(
            !sandbox.names().iter().any(|name| name.starts_with("out.npy.")),
            "a plain file replaces a set"
        );
    }
}

#[test]
fn hdf5s_variables_apply_unless_an_option_is_given() {
    let sandbox = Sandbox::with_brain();
    for folder in ["sub", "cfg"].iter() {
        fs::create_dir(sandbox.path(folder)).unwrap();
    }
    let split = |options: &str, variables: &str| {
        let mut command = sandbox
            .command(&format!("split in.npy set --ranks 6 --ranks-per-node 3 --json {options}"));
        let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        command.envs(pairs.map(|(name, value)| (format!("H5FD_SUBFILING_{name}"), value)));
        command
    };
    for (options, variables, layout) in [
        ("", "", [32 << 20, 2]),
        ("", "STRIPE_SIZE=0x1000 IOC_PER_NODE=2", [4096, 4]),
        ("", "IOC_SELECTION_CRITERIA=1:2", [32 << 20, 3]),
        ("", "IOC_SELECTION_CRITERIA=3:5", [32 << 20, 5]),
        (
            "--subfiles 1 --stripe-size 7k",
            "STRIPE_SIZE=9 IOC_PER_NODE=3 SUBFILE_PREFIX=sub CONFIG_FILE_PREFIX=cfg",
            [7168, 1],
        ),
    ] {
        let report = json_of(&mut split(options, variables));
        assert_eq!(
            json!([report["stripe_bytes"], report["subfile_count"]]),
            json!(layout),
            "{variables}"
        );
    }
    assert_eq!([tree(&sandbox.path("sub")).len(), tree(&sandbox.path("cfg")).len()], [1, 1]);
    assert!(sandbox.fused(Path::new("set")) == sandbox.read("in.npy"));
    for (variables, cause) in
        [("STRIPE_SIZE=4k", "needs a plain number"), ("IOC_SELECTION_CRITERIA=2:1", "0, 1 and 3")]
    {
        assert!(
            String::from_utf8(split("", variables).output().unwrap().stderr)
                .unwrap()
                .contains(cause)
        );
    }
    let errors = split("", "").env("H5FD_IOC_THREAD_POOL_SIZE", "0").output().unwrap().stderr;
    assert!(String::from_utf8(errors).unwrap().contains("1 to 1024 workers"));
}

#[test]
fn version_1_of_the_config_line_and_of_the_journal_is_read() {
    reads_version_1(&fixture(""));
}

#[test]
#[ignore = "needs git's history"]
fn each_releases_own_sets_and_journal_are_read_on_a_local_disk() {
    for data in gabion_tests::releases().iter().map(|release| release.join("tests/data")) {
        reads_version_1(&data);
        for folder in
            fs::read_dir(data.join("subfiling")).unwrap().map(|entry| entry.unwrap().path())
        {
            assert!(Sandbox::new().fused(&folder) == fs::read(folder.join("expected.h5")).unwrap());
        }
    }
}

fn reads_version_1(data: &Path) {
    let sandbox = Sandbox::new();
    sandbox.copy(data.join("set_v1"), "set");
    assert_eq!(sandbox.fused(Path::new("set")), b"0123456789");
    fs::write(sandbox.find("set", "_1_of_2"), "01238").unwrap();
    sandbox.changes_nothing("fuse set", "is short: it has 5 bytes, not 6");

    // This journal's run was killed before its set got a stub.
    fs::remove_file(sandbox.path("set/data")).unwrap();
    let journal = fs::read(data.join("journal_v1")).unwrap();
    crate::manage::restore_journal(&sandbox.path("set/.data.gabion-journal"), journal);
    sandbox.json("split fused set/data");
    assert_eq!(tree(&sandbox.path("set")).len(), 3);
}

#[test]
fn the_io_benchmark_checks_its_bytes_and_an_idle_set_costs_nothing() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(
        "bench io --ranks 3 --op read --pattern random --depth 7 \
        --requests 50 --subfiles 2 --stripe-size 5000",
    );
    assert!(report["ranks"] == 3 && report["ops_per_second"].as_f64() > Some(0.0));
    assert!(sandbox.json("bench io --ranks 2 --idle")["cpu_seconds"].as_f64().unwrap() < 0.1);
    assert_eq!(sandbox.names(), [""; 0]);
}
