//! `rm`, `mv`, `cp` and `gc`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::meddling::convert_while;
use crate::sets::{fixture, set_names, tree};
use crate::{Sandbox, json_of};

impl Sandbox {
    /// Makes a set of two subfiles that holds `text`.
    fn make_set(&self, name: &str, text: &str) {
        let source = Self::new();
        source.write("text", text);
        let mut split = self.command("split --subfiles 2 --stripe-size 2 --json");
        json_of(split.arg(source.path("text")).arg(name));
    }

    fn holds(&self, name: &str) -> Vec<u8> {
        Self::new().fused(&self.path(name))
    }

    fn file_count(&self) -> usize {
        tree(self.0.path()).len()
    }

    /// Returns the kind of each thing that `gc` lists, and whether it can go.
    fn garbage(&self, line: &str) -> Value {
        let found = self.json(line)["found"].as_array().unwrap().clone();
        found.iter().map(|one| json!([one["kind"], one["kept_because"].is_null()])).collect()
    }
}

#[test]
fn each_of_hdf5s_sets_is_copied_moved_and_removed_whole() {
    for name in set_names() {
        let sandbox = Sandbox::new();
        let expected = sandbox.take_set(&name);
        let stub = sandbox.find("set", ".h5");
        let (original, layout) = (tree(&sandbox.path("set")), sandbox.json("inspect set"));
        json_of(sandbox.command("cp --json --ranks 2").arg(&stub).arg("copy.h5"));
        assert!(tree(&sandbox.path("set")) == original, "{name}");
        json_of(sandbox.command("mv --json").arg(&stub).arg("moved.h5"));
        assert!(tree(&sandbox.path("set")).is_empty(), "{name}");
        for new in ["copy.h5", "moved.h5"] {
            let found = sandbox.json(&format!("inspect {new}"));
            assert!(found["is_linked"] == true && sandbox.holds(new) == expected, "{name} {new}");
            assert!(["stripe_bytes", "subfile_count"].iter().all(|key| found[key] == layout[key]));
        }
        let file_count = sandbox.file_count();
        assert_eq!(sandbox.json("rm copy.h5 moved.h5")["file_count"], file_count);
        assert_eq!(sandbox.file_count(), 0, "{name}");
    }
}

#[test]
fn moving_a_checkpoint_over_the_last_leaves_no_orphan() {
    let sandbox = Sandbox::new();
    for step in 0..8 {
        sandbox.make_set("chk.tmp", &format!("step {step}"));
        sandbox.json("mv chk.tmp chk.h5");
        assert_eq!(
            (sandbox.holds("chk.h5"), sandbox.file_count()),
            (format!("step {step}").into(), 4)
        );
    }
    sandbox.write("plain", "last");
    sandbox.json("mv plain chk.h5");
    assert_eq!((sandbox.read("chk.h5"), sandbox.file_count()), (b"last".into(), 1));
}

#[test]
fn a_plain_file_goes_into_a_folder_and_stays_private() {
    let sandbox = Sandbox::new();
    sandbox.make_set("set", "secret");
    sandbox.write("plain", "secret");
    for path in tree(sandbox.0.path()).keys() {
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }
    fs::create_dir(sandbox.path("folder")).unwrap();
    assert_eq!(sandbox.json("cp plain folder")["output"], "folder/plain");
    sandbox.json("cp set folder");
    sandbox.json("mv folder/plain folder/again");
    assert_eq!(
        (sandbox.read("folder/again"), sandbox.holds("folder/set")),
        (b"secret".into(), b"secret".into())
    );
    for path in tree(&sandbox.path("folder")).keys() {
        let is_config = path.extension().is_some_and(|end| end == "config");
        assert!(is_config || path.metadata().unwrap().mode() & 0o777 == 0o600, "{path:?}");
    }
}

#[test]
fn a_move_to_another_file_system_copies_and_then_removes() {
    let (sandbox, far) = (Sandbox::new(), Sandbox(tempfile::tempdir_in("/dev/shm").unwrap()));
    sandbox.make_set("set", "striped");
    sandbox.write("plain", "plain");
    for name in ["set", "plain"] {
        json_of(sandbox.command("mv --json").arg(name).arg(far.0.path()));
    }
    assert_eq!((far.holds("set"), far.read("plain")), (b"striped".into(), b"plain".into()));
    assert_eq!((sandbox.file_count(), far.file_count()), (0, 5));
}

#[test]
fn a_fused_stub_moves_with_its_set_unless_they_differ() {
    let sandbox = Sandbox::new();
    sandbox.make_set("a", "same");
    sandbox.json("fuse a");
    sandbox.json("mv a b");
    assert_eq!(
        (sandbox.read("b"), sandbox.holds("b"), sandbox.file_count()),
        (b"same".into(), b"same".into(), 4)
    );
    sandbox.write("b", "other");
    sandbox.changes_nothing("mv b c", "holds other data");
    sandbox.json("cp b c");
    sandbox.json("rm b");
    assert_eq!((sandbox.read("c"), sandbox.file_count()), (b"other".into(), 1));
}

#[test]
fn rm_takes_only_what_was_named() {
    let sandbox = Sandbox::new();
    sandbox.make_set("set", "text");
    sandbox.make_set("orphan", "text");
    // It is made now so that it cannot get the inode number of the orphan's stub.
    sandbox.write("empty", "");
    fs::remove_file(sandbox.path("orphan")).unwrap();
    fs::create_dir(sandbox.path("folder")).unwrap();
    let subfile = sandbox.find("", "1_of_2");
    for (line, cause) in [
        ("rm none", "No such file"),
        ("rm folder", "it is a folder"),
        ("mv folder other", "it is a folder"),
        ("cp set ./set", "is the same file"),
        ("mv set .", "is the same file"),
        ("mv set no/set", "No such file"),
        (&format!("rm {}", subfile.display()), "it is a subfile"),
    ] {
        sandbox.changes_nothing(line, cause);
    }
    symlink("set", sandbox.path("link")).unwrap();
    assert_eq!(sandbox.json("rm empty link")["file_count"], 2);
    assert_eq!(sandbox.json("rm orphan")["file_count"], 3);
    // A damaged set goes too, and so does one that a pattern names by all its files.
    fs::remove_file(sandbox.find("", "1_of_2")).unwrap();
    json_of(&mut sandbox.after("true", "rm set* --json"));
    assert_eq!(sandbox.file_count(), 0);
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn without_times_of_birth_a_newer_empty_file_does_not_take_a_set_with_it() {
    let mounts = gabion_tests::Mounts::start();
    let sandbox = Sandbox(tempfile::tempdir_in(mounts.host(0)).unwrap());
    sandbox.make_set("orphan", "text");
    // With a later time, the renamed stub looks like a new file that has reused its inode number.
    fs::rename(sandbox.path("orphan"), sandbox.path("empty")).unwrap();
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    gabion_tests::set_time(&sandbox.path("empty"), later);
    for line in ["rm empty", "mv empty other"] {
        sandbox.changes_nothing(line, "it may be a new empty file, or the renamed stub of");
    }
    let config = sandbox.find("", "config");
    sandbox.write("plain", "new");
    sandbox.json("mv plain empty");
    assert_eq!(Sandbox::new().fused(&config), b"text");
}

#[test]
fn gc_lists_the_orphans_of_renamed_checkpoints_and_removes_them_only_when_asked() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("run")).unwrap();
    for step in 0..8 {
        sandbox.make_set("run/chk.tmp", &format!("step {step}"));
        fs::rename(sandbox.path("run/chk.tmp"), sandbox.path("run/chk.h5")).unwrap();
    }
    let (before, report) = (tree(sandbox.0.path()), sandbox.json("gc ."));
    let inode = sandbox.path("run/chk.h5").metadata().unwrap().ino();
    if !sandbox.path(&format!("run/chk.tmp.subfile_{inode}.config")).exists() {
        // Where a rename changes inode numbers, any of the eight may be the last.
        assert_eq!(sandbox.garbage("gc . --remove"), json!(vec![("orphan", false); 8]));
        return;
    }
    assert_eq!(sandbox.garbage("gc ."), json!(vec![("orphan", true); 7]));
    assert!(tree(sandbox.0.path()) == before);
    sandbox.json("gc . --remove");
    let total =
        |tree: &std::collections::BTreeMap<_, Vec<u8>>| tree.values().map(Vec::len).sum::<usize>();
    assert_eq!(report["removable_bytes"], total(&before) - total(&tree(sandbox.0.path())));
    assert_eq!((sandbox.holds("run/chk.h5"), sandbox.file_count()), (b"step 7".into(), 4));
}

#[test]
fn gc_removes_nothing_that_a_stub_leads_to_or_may() {
    for name in set_names() {
        let sandbox = Sandbox::new();
        sandbox.take_set(&name);
        let remains = || {
            let before = tree(sandbox.0.path());
            for folder in before.keys().map(|path| path.parent().unwrap()).chain([sandbox.0.path()])
            {
                json_of(sandbox.command("gc --remove --dead-after 0s --json").arg(folder));
            }
            assert!(tree(sandbox.0.path()) == before, "{name}");
        };
        remains();
        // A copy whose stub was renamed has nothing that ties the two together.
        fs::rename(sandbox.find("set", ".h5"), sandbox.path("set/new.h5")).unwrap();
        remains();
        sandbox.json("relink set/new.h5");
        remains();
        sandbox.json("fuse set/new.h5");
        remains();
    }
}

#[test]
fn a_copy_of_a_config_never_costs_the_subfiles() {
    let sandbox = Sandbox::new();
    sandbox.make_set("set", "text");
    let config = sandbox.find("", ".config");
    fs::create_dir(sandbox.path("notes")).unwrap();
    fs::copy(&config, sandbox.path("notes").join(config.file_name().unwrap())).unwrap();
    sandbox.json("gc . --remove");
    assert_eq!(sandbox.holds("set"), b"text");
}

#[test]
fn gc_spares_a_running_writer_and_subfiles_without_a_config() {
    let sandbox = Sandbox::new();
    sandbox.save_filled("in.npy", 1);
    sandbox.write("x.subfile_1_1_of_1", "whose?");
    let mut gc = sandbox.command("gc . --remove --dead-after 0s --json");
    let meddle = move || {
        let found = json_of(&mut gc)["found"].clone();
        assert!(found[0]["kept_because"].as_str().unwrap().ends_with("is writing it"), "{found}");
        assert_eq!(found.as_array().unwrap().len(), 2);
    };
    convert_while(&sandbox.path("in.npy"), &sandbox.path("out.npy"), Some(2), meddle).unwrap();
    assert_eq!(sandbox.garbage("gc . --remove"), json!([["subfiles", false]]));
}

/// Puts the journal at `path` back as its writer left it. A journal names its own inode.
pub(crate) fn restore_journal(path: &Path, mut journal: Vec<u8>) {
    fs::write(path, "").unwrap();
    let inode = path.metadata().unwrap().ino();
    while let Some(at) = journal.windows(8).position(|bytes| bytes == b"INODE..!") {
        journal[at..at + 8].copy_from_slice(&inode.to_be_bytes());
    }
    fs::write(path, journal).unwrap();
}

#[test]
fn version_2_of_the_journal_is_obeyed_but_not_a_copy_of_it() {
    for is_copy in [false, true] {
        // Another host was killed before it gave its set the name `data`.
        let sandbox = Sandbox::new();
        sandbox.copy(fixture("journal_v2"), "run");
        let journal = sandbox.find("run", ".journal");
        if !is_copy {
            restore_journal(&journal, fs::read(&journal).unwrap());
            assert_eq!(sandbox.garbage("gc run --remove"), json!([["draft", false]]));
        }
        let subfile = sandbox.find("run", "1_of_2");
        sandbox.make_set("run/data", "new");
        assert!(journal.exists() && subfile.exists());
        if is_copy {
            // With it, the subfiles would go as an orphan's.
            fs::remove_file(sandbox.find("run", "_42.config")).unwrap();
        }
        sandbox.json("gc run --remove --dead-after 0s");
        assert_eq!((journal.exists(), subfile.exists()), (false, is_copy));
        assert_eq!(sandbox.holds("run/data"), b"new");
    }
}

#[test]
fn the_first_releases_drafts_are_found_too() {
    let sandbox = Sandbox::new();
    sandbox.write(".gabion-partial-3", "half");
    fs::create_dir_all(sandbox.path(".a.zarr.gabion-partial/old")).unwrap();
    sandbox.write(".a.zarr.gabion-partial/old/zarr.json", "{}");
    assert_eq!(sandbox.json("gc . --remove --dead-after 0s")["removable_bytes"], 6);
    assert_eq!(
        (sandbox.names(), sandbox.read("a.zarr/zarr.json")),
        (vec!["a.zarr".into()], b"{}".into())
    );
}

#[test]
fn the_config_of_a_set_that_was_renamed_over_does_not_take_the_new_stub() {
    for line in ["rm {}", "fuse {} -o old --remove", "mv {} old"] {
        let sandbox = Sandbox::new();
        sandbox.make_set("chk", "old");
        let config = sandbox.find("", ".config");
        sandbox.make_set("tmp", "new");
        fs::rename(sandbox.path("tmp"), sandbox.path("chk")).unwrap();
        sandbox.json(&line.replace("{}", config.to_str().unwrap()));
        sandbox.json("gc . --remove");
        assert_eq!(sandbox.holds("chk"), b"new", "{line}");
    }
}

#[test]
fn a_set_that_cp_has_put_over_another_is_neither_hidden_nor_removed() {
    let sandbox = Sandbox::new();
    for folder in ["old", "new"] {
        fs::create_dir(sandbox.path(folder)).unwrap();
        sandbox.make_set(&format!("{folder}/set"), folder);
    }
    let old_config = sandbox.find("old", ".config");
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(
        sandbox
            .after("cp new/* old/ && rm -r new", "gc . --remove")
            .output()
            .unwrap()
            .status
            .success()
    );
    sandbox.changes_nothing("stats old/set", "it could mean 2 sets");
    json_of(sandbox.command("rm --json").arg(old_config));
    assert_eq!(sandbox.holds("old/set"), b"new");
}

#[test]
fn a_stub_that_was_renamed_keeps_its_set_from_other_names() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("sub")).unwrap();
    sandbox.make_set("sub/set", "text");
    fs::rename(sandbox.path("sub/set"), sandbox.path("sub/kept")).unwrap();
    fs::copy(fixture("subfiling/chunked_gzip/expected.h5"), sandbox.path("sub/plain.h5")).unwrap();
    for line in ["rm set", "rm sub/set", "fuse sub/set -o out --remove", "fuse sub/plain.h5 -o out"]
    {
        sandbox.changes_nothing(line, "cannot");
    }
    sandbox.write("set", "");
    sandbox.make_set("set", "other");
    assert_eq!(sandbox.holds("sub/kept"), b"text");
}

#[test]
fn gc_spares_a_set_whose_stub_has_left_its_folder_or_has_come_back_from_an_archive() {
    for scene in [
        "mkdir far && mv run/set far/",
        "mv run/set run/final && sleep 0.02 && cp -a run archive && rm -r run && mv archive run",
        "cp -r run copy && rm -r run && mv copy/set copy/other",
    ] {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("run")).unwrap();
        sandbox.make_set("run/set", "text");
        sandbox.make_set("run/other", "text");
        assert_eq!(
            json_of(&mut sandbox.after(scene, "gc . --remove --json"))["removable_bytes"],
            0,
            "{scene}"
        );
    }
}

#[test]
fn a_stub_whose_set_is_out_of_sight_is_not_taken_for_the_file() {
    let sandbox = Sandbox::new();
    sandbox.take_set("two_midstripe");
    fs::rename(sandbox.path("set/out.h5"), sandbox.path("lone.h5")).unwrap();
    fs::rename(sandbox.path("set"), Sandbox::new().path("gone")).unwrap();
    for line in ["cp lone.h5 copy.h5", "mv lone.h5 moved.h5"] {
        sandbox.changes_nothing(line, "its set cannot be found");
    }
    sandbox.write("empty", "");
    sandbox.json("cp empty copy");
}

#[test]
fn links_are_names_of_their_own() {
    let sandbox = Sandbox::new();
    sandbox.make_set("one", "one");
    sandbox.make_set("two", "two");
    symlink("one", sandbox.path("latest")).unwrap();
    symlink("two", sandbox.path("next")).unwrap();
    sandbox.changes_nothing("mv two latest", "is a link");
    sandbox.json("mv next latest");
    assert_eq!([sandbox.holds("one"), sandbox.holds("latest")], [b"one", b"two"]);
    fs::hard_link(sandbox.path("one"), sandbox.path("twin")).unwrap();
    sandbox.json("fuse one -o twin");
    assert_eq!((sandbox.read("twin"), sandbox.holds("one")), (b"one".into(), b"one".into()));
}

#[test]
fn a_new_set_or_store_is_as_private_as_the_old_one() {
    let sandbox = Sandbox::new();
    sandbox.save("|u1", &[2], &[1u8, 2]);
    for (line, name, mode) in
        [("out.npy --subfiles 2", "out.npy", 0o600), ("out.zarr", "out.zarr", 0o700)]
    {
        sandbox.json(&format!("convert in.npy {line}"));
        fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
        sandbox.json(&format!("convert in.npy {line}"));
        assert_eq!(sandbox.path(name).metadata().unwrap().mode() & 0o777, mode);
    }
    assert_eq!(sandbox.find("", "1_of_2").metadata().unwrap().mode() & 0o777, 0o600);
}
