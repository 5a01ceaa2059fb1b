//! `rm`, `mv`, `cp` and `gc`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::meddling::convert_while;
use crate::sets::{fixture, set_names, tree};
use crate::{Desk, json_of};

impl Desk {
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

    /// The kind of each thing that `gc` lists, and whether it can go.
    fn garbage(&self, line: &str) -> Value {
        let found = self.json(line)["found"].as_array().unwrap().clone();
        found.iter().map(|one| json!([one["kind"], one["kept_because"].is_null()])).collect()
    }
}

#[test]
fn each_of_hdf5s_sets_is_copied_moved_and_removed_whole() {
    for name in set_names() {
        let desk = Desk::new();
        let expected = desk.take_set(&name);
        let stub = desk.find("set", ".h5");
        let (original, layout) = (tree(&desk.path("set")), desk.json("inspect set"));
        json_of(desk.command("cp --json --ranks 2").arg(&stub).arg("copy.h5"));
        assert!(tree(&desk.path("set")) == original, "{name}");
        json_of(desk.command("mv --json").arg(&stub).arg("moved.h5"));
        assert!(tree(&desk.path("set")).is_empty(), "{name}");
        for new in ["copy.h5", "moved.h5"] {
            let found = desk.json(&format!("inspect {new}"));
            assert!(found["is_linked"] == true && desk.holds(new) == expected, "{name} {new}");
            assert!(["stripe_bytes", "subfile_count"].iter().all(|key| found[key] == layout[key]));
        }
        let file_count = desk.file_count();
        assert_eq!(desk.json("rm copy.h5 moved.h5")["file_count"], file_count);
        assert_eq!(desk.file_count(), 0, "{name}");
    }
}

#[test]
fn moving_a_checkpoint_over_the_last_leaves_no_orphan() {
    let desk = Desk::new();
    for step in 0..8 {
        desk.make_set("chk.tmp", &format!("step {step}"));
        desk.json("mv chk.tmp chk.h5");
        assert_eq!((desk.holds("chk.h5"), desk.file_count()), (format!("step {step}").into(), 4));
    }
    desk.write("plain", "last");
    desk.json("mv plain chk.h5");
    assert_eq!((desk.read("chk.h5"), desk.file_count()), (b"last".into(), 1));
}

#[test]
fn a_plain_file_goes_into_a_folder_and_stays_private() {
    let desk = Desk::new();
    desk.make_set("set", "secret");
    desk.write("plain", "secret");
    for path in tree(desk.0.path()).keys() {
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }
    fs::create_dir(desk.path("folder")).unwrap();
    assert_eq!(desk.json("cp plain folder")["output"], "folder/plain");
    desk.json("cp set folder");
    desk.json("mv folder/plain folder/again");
    assert_eq!(
        (desk.read("folder/again"), desk.holds("folder/set")),
        (b"secret".into(), b"secret".into())
    );
    for path in tree(&desk.path("folder")).keys() {
        let is_config = path.extension().is_some_and(|end| end == "config");
        assert!(is_config || path.metadata().unwrap().mode() & 0o777 == 0o600, "{path:?}");
    }
}

#[test]
fn a_move_to_another_file_system_copies_and_then_removes() {
    let (desk, far) = (Desk::new(), Desk(tempfile::tempdir_in("/dev/shm").unwrap()));
    desk.make_set("set", "striped");
    desk.write("plain", "plain");
    for name in ["set", "plain"] {
        json_of(desk.command("mv --json").arg(name).arg(far.0.path()));
    }
    assert_eq!((far.holds("set"), far.read("plain")), (b"striped".into(), b"plain".into()));
    assert_eq!((desk.file_count(), far.file_count()), (0, 5));
}

#[test]
fn a_fused_stub_moves_with_its_set_unless_they_differ() {
    let desk = Desk::new();
    desk.make_set("a", "same");
    desk.json("fuse a");
    desk.json("mv a b");
    assert_eq!(
        (desk.read("b"), desk.holds("b"), desk.file_count()),
        (b"same".into(), b"same".into(), 4)
    );
    desk.write("b", "other");
    desk.changes_nothing("mv b c", "holds other data");
    desk.json("cp b c");
    desk.json("rm b");
    assert_eq!((desk.read("c"), desk.file_count()), (b"other".into(), 1));
}

#[test]
fn rm_takes_only_what_was_named() {
    let desk = Desk::new();
    desk.make_set("set", "text");
    desk.make_set("orphan", "text");
    // It is made now so that it cannot get the inode number of the orphan's stub.
    desk.write("empty", "");
    fs::remove_file(desk.path("orphan")).unwrap();
    fs::create_dir(desk.path("folder")).unwrap();
    let subfile = desk.find("", "1_of_2");
    for (line, cause) in [
        ("rm none", "No such file"),
        ("rm folder", "it is a folder"),
        ("mv folder other", "it is a folder"),
        ("cp set ./set", "is the same file"),
        ("mv set .", "is the same file"),
        ("mv set no/set", "No such file"),
        (&format!("rm {}", subfile.display()), "it is a subfile"),
    ] {
        desk.changes_nothing(line, cause);
    }
    symlink("set", desk.path("link")).unwrap();
    assert_eq!(desk.json("rm empty link")["file_count"], 2);
    assert_eq!(desk.json("rm orphan")["file_count"], 3);
    // A damaged set goes too, and so does one that a pattern names by all its files.
    fs::remove_file(desk.find("", "1_of_2")).unwrap();
    json_of(&mut desk.after("true", "rm set* --json"));
    assert_eq!(desk.file_count(), 0);
}

#[test]
#[ignore = "needs root, bindfs and mergerfs"]
fn without_times_of_birth_a_newer_empty_file_does_not_take_a_set_with_it() {
    let mounts = gabion_tests::Mounts::start();
    let desk = Desk(tempfile::tempdir_in(mounts.host(0)).unwrap());
    desk.make_set("orphan", "text");
    // With a later time, the renamed stub looks like a new file that has reused its inode number.
    fs::rename(desk.path("orphan"), desk.path("empty")).unwrap();
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    gabion_tests::set_time(&desk.path("empty"), later);
    for line in ["rm empty", "mv empty other"] {
        desk.changes_nothing(line, "it may be a new empty file, or the renamed stub of");
    }
    let config = desk.find("", "config");
    desk.write("plain", "new");
    desk.json("mv plain empty");
    assert_eq!(Desk::new().fused(&config), b"text");
}

#[test]
fn gc_lists_the_orphans_of_renamed_checkpoints_and_removes_them_only_when_asked() {
    let desk = Desk::new();
    fs::create_dir(desk.path("run")).unwrap();
    for step in 0..8 {
        desk.make_set("run/chk.tmp", &format!("step {step}"));
        fs::rename(desk.path("run/chk.tmp"), desk.path("run/chk.h5")).unwrap();
    }
    let (before, report) = (tree(desk.0.path()), desk.json("gc ."));
    let inode = desk.path("run/chk.h5").metadata().unwrap().ino();
    if !desk.path(&format!("run/chk.tmp.subfile_{inode}.config")).exists() {
        // Where a rename changes inode numbers, any of the eight may be the last.
        assert_eq!(desk.garbage("gc . --remove"), json!(vec![("orphan", false); 8]));
        return;
    }
    assert_eq!(desk.garbage("gc ."), json!(vec![("orphan", true); 7]));
    assert!(tree(desk.0.path()) == before);
    desk.json("gc . --remove");
    let total =
        |tree: &std::collections::BTreeMap<_, Vec<u8>>| tree.values().map(Vec::len).sum::<usize>();
    assert_eq!(report["removable_bytes"], total(&before) - total(&tree(desk.0.path())));
    assert_eq!((desk.holds("run/chk.h5"), desk.file_count()), (b"step 7".into(), 4));
}

#[test]
fn gc_removes_nothing_that_a_stub_leads_to_or_may() {
    for name in set_names() {
        let desk = Desk::new();
        desk.take_set(&name);
        let remains = || {
            let before = tree(desk.0.path());
            for folder in before.keys().map(|path| path.parent().unwrap()).chain([desk.0.path()]) {
                json_of(desk.command("gc --remove --dead-after 0s --json").arg(folder));
            }
            assert!(tree(desk.0.path()) == before, "{name}");
        };
        remains();
        // A copy whose stub was renamed has nothing that ties the two together.
        fs::rename(desk.find("set", ".h5"), desk.path("set/new.h5")).unwrap();
        remains();
        desk.json("relink set/new.h5");
        remains();
        desk.json("fuse set/new.h5");
        remains();
    }
}

#[test]
fn a_copy_of_a_config_never_costs_the_subfiles() {
    let desk = Desk::new();
    desk.make_set("set", "text");
    let config = desk.find("", ".config");
    fs::create_dir(desk.path("notes")).unwrap();
    fs::copy(&config, desk.path("notes").join(config.file_name().unwrap())).unwrap();
    desk.json("gc . --remove");
    assert_eq!(desk.holds("set"), b"text");
}

#[test]
fn gc_spares_a_running_writer_and_subfiles_without_a_config() {
    let desk = Desk::new();
    desk.save_filled("in.npy", 1);
    desk.write("x.subfile_1_1_of_1", "whose?");
    let mut gc = desk.command("gc . --remove --dead-after 0s --json");
    let meddle = move || {
        let found = json_of(&mut gc)["found"].clone();
        assert!(found[0]["kept_because"].as_str().unwrap().ends_with("is writing it"), "{found}");
        assert_eq!(found.as_array().unwrap().len(), 2);
    };
    convert_while(&desk.path("in.npy"), &desk.path("out.npy"), Some(2), meddle).unwrap();
    assert_eq!(desk.garbage("gc . --remove"), json!([["subfiles", false]]));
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
        let desk = Desk::new();
        desk.copy(fixture("journal_v2"), "run");
        let journal = desk.find("run", ".journal");
        if !is_copy {
            restore_journal(&journal, fs::read(&journal).unwrap());
            assert_eq!(desk.garbage("gc run --remove"), json!([["draft", false]]));
        }
        let subfile = desk.find("run", "1_of_2");
        desk.make_set("run/data", "new");
        assert!(journal.exists() && subfile.exists());
        if is_copy {
            // With it, the subfiles would go as an orphan's.
            fs::remove_file(desk.find("run", "_42.config")).unwrap();
        }
        desk.json("gc run --remove --dead-after 0s");
        assert_eq!((journal.exists(), subfile.exists()), (false, is_copy));
        assert_eq!(desk.holds("run/data"), b"new");
    }
}

#[test]
fn the_first_releases_drafts_are_found_too() {
    let desk = Desk::new();
    desk.write(".gabion-partial-3", "half");
    fs::create_dir_all(desk.path(".a.zarr.gabion-partial/old")).unwrap();
    desk.write(".a.zarr.gabion-partial/old/zarr.json", "{}");
    assert_eq!(desk.json("gc . --remove --dead-after 0s")["removable_bytes"], 6);
    assert_eq!(
        (desk.names(), desk.read("a.zarr/zarr.json")),
        (vec!["a.zarr".into()], b"{}".into())
    );
}

#[test]
fn the_config_of_a_set_that_was_renamed_over_does_not_take_the_new_stub() {
    for line in ["rm {}", "fuse {} -o old --remove", "mv {} old"] {
        let desk = Desk::new();
        desk.make_set("chk", "old");
        let config = desk.find("", ".config");
        desk.make_set("tmp", "new");
        fs::rename(desk.path("tmp"), desk.path("chk")).unwrap();
        desk.json(&line.replace("{}", config.to_str().unwrap()));
        desk.json("gc . --remove");
        assert_eq!(desk.holds("chk"), b"new", "{line}");
    }
}

#[test]
fn a_set_that_cp_has_put_over_another_is_neither_hidden_nor_removed() {
    let desk = Desk::new();
    for folder in ["old", "new"] {
        fs::create_dir(desk.path(folder)).unwrap();
        desk.make_set(&format!("{folder}/set"), folder);
    }
    let old_config = desk.find("old", ".config");
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(
        desk.after("cp new/* old/ && rm -r new", "gc . --remove")
            .output()
            .unwrap()
            .status
            .success()
    );
    desk.changes_nothing("stats old/set", "it could mean 2 sets");
    json_of(desk.command("rm --json").arg(old_config));
    assert_eq!(desk.holds("old/set"), b"new");
}

#[test]
fn a_stub_that_was_renamed_keeps_its_set_from_other_names() {
    let desk = Desk::new();
    fs::create_dir(desk.path("sub")).unwrap();
    desk.make_set("sub/set", "text");
    fs::rename(desk.path("sub/set"), desk.path("sub/kept")).unwrap();
    fs::copy(fixture("subfiling/chunked_gzip/expected.h5"), desk.path("sub/plain.h5")).unwrap();
    for line in ["rm set", "rm sub/set", "fuse sub/set -o out --remove", "fuse sub/plain.h5 -o out"]
    {
        desk.changes_nothing(line, "cannot");
    }
    desk.write("set", "");
    desk.make_set("set", "other");
    assert_eq!(desk.holds("sub/kept"), b"text");
}

#[test]
fn gc_spares_a_set_whose_stub_has_left_its_folder_or_has_come_back_from_an_archive() {
    for scene in [
        "mkdir far && mv run/set far/",
        "mv run/set run/final && sleep 0.02 && cp -a run archive && rm -r run && mv archive run",
        "cp -r run copy && rm -r run && mv copy/set copy/other",
    ] {
        let desk = Desk::new();
        fs::create_dir(desk.path("run")).unwrap();
        desk.make_set("run/set", "text");
        desk.make_set("run/other", "text");
        assert_eq!(
            json_of(&mut desk.after(scene, "gc . --remove --json"))["removable_bytes"],
            0,
            "{scene}"
        );
    }
}

#[test]
fn a_stub_whose_set_is_out_of_sight_is_not_taken_for_the_file() {
    let desk = Desk::new();
    desk.take_set("two_midstripe");
    fs::rename(desk.path("set/out.h5"), desk.path("lone.h5")).unwrap();
    fs::rename(desk.path("set"), Desk::new().path("gone")).unwrap();
    for line in ["cp lone.h5 copy.h5", "mv lone.h5 moved.h5"] {
        desk.changes_nothing(line, "its set cannot be found");
    }
    desk.write("empty", "");
    desk.json("cp empty copy");
}

#[test]
fn links_are_names_of_their_own() {
    let desk = Desk::new();
    desk.make_set("one", "one");
    desk.make_set("two", "two");
    symlink("one", desk.path("latest")).unwrap();
    symlink("two", desk.path("next")).unwrap();
    desk.changes_nothing("mv two latest", "is a link");
    desk.json("mv next latest");
    assert_eq!([desk.holds("one"), desk.holds("latest")], [b"one", b"two"]);
    fs::hard_link(desk.path("one"), desk.path("twin")).unwrap();
    desk.json("fuse one -o twin");
    assert_eq!((desk.read("twin"), desk.holds("one")), (b"one".into(), b"one".into()));
}

#[test]
fn a_new_set_or_store_is_as_private_as_the_old_one() {
    let desk = Desk::new();
    desk.save("|u1", &[2], &[1u8, 2]);
    for (line, name, mode) in
        [("out.npy --subfiles 2", "out.npy", 0o600), ("out.zarr", "out.zarr", 0o700)]
    {
        desk.json(&format!("convert in.npy {line}"));
        fs::set_permissions(desk.path(name), Permissions::from_mode(mode)).unwrap();
        desk.json(&format!("convert in.npy {line}"));
        assert_eq!(desk.path(name).metadata().unwrap().mode() & 0o777, mode);
    }
    assert_eq!(desk.find("", "1_of_2").metadata().unwrap().mode() & 0o777, 0o600);
}
