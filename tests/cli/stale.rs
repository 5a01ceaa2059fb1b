//! A stub that holds other data than its set never gives the older of the two.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gabion::World;
use gabion::io::{File, Options};
use gabion_tests::set_time;

use crate::Desk;
use crate::sets::{fixture, set_names, tree};

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let read = |world: &World| {
        let file = File::open(world, path)?;
        file.start_read(0, vec![0; file.size()? as usize])?.wait()
    };
    World::builder().run(read).map(|mut all| all.remove(0)).map_err(|error| error.to_string())
}

/// Makes all that is on the desk an hour old.
fn age(desk: &Desk) {
    let then = SystemTime::now() - Duration::from_secs(3600);
    tree(desk.0.path()).keys().for_each(|path| set_time(path, then));
}

fn other_file() -> Vec<u8> {
    fs::read(fixture("subfiling/chunked_gzip/expected.h5")).unwrap()
}

/// A desk with the linked set `set/out.h5`, fused in place if `is_fused`, and what that holds.
fn desk_with_set(is_fused: bool) -> (Desk, Vec<u8>) {
    let desk = Desk::new();
    let old = desk.take_set("two_midstripe");
    desk.json(if is_fused { "fuse set" } else { "relink set" });
    age(&desk);
    (desk, old)
}

#[track_caller]
fn assert_not_whole(desk: &Desk, set: &str) {
    let output = desk.command(&format!("inspect {set}")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("holds other data") && !text.contains("whole"), "{text}");
    assert_eq!(output.status.code(), Some(1));
    desk.changes_nothing(&format!("relink {set}"), "holds other data");
}

#[test]
fn a_stub_that_was_written_later_is_read_by_every_name_of_its_set() {
    for (is_fused, is_new_inode) in [(true, false), (false, false), (false, true)] {
        let (desk, old) = desk_with_set(is_fused);
        desk.write(if is_new_inode { "new" } else { "set/out.h5" }, other_file());
        if is_new_inode {
            fs::rename(desk.path("new"), desk.path("set/out.h5")).unwrap();
        }
        for name in [desk.path("set/out.h5"), desk.path("set"), desk.find("set", ".config")] {
            assert!(read(&name).unwrap() == other_file(), "{name:?}");
        }
        assert_not_whole(&desk, "set");
        assert_eq!(desk.json("fuse set/out.h5 -o old.h5")["stub_differs"], true);
        assert!(desk.read("old.h5") == old);
    }
}

#[test]
fn where_neither_is_clearly_newer_both_ways_out_are_named_and_work() {
    // A file with its old time, as `cp -p` leaves it; and a copy of the folder, whose times mean
    // nothing.
    for folder in ["set", "copy"] {
        let (desk, old) = desk_with_set(false);
        desk.write("set/out.h5", other_file());
        desk.copy("set", "copy");
        age(&desk);
        set_time(&desk.path("set/out.h5"), SystemTime::UNIX_EPOCH);
        set_time(&desk.path("copy/out.h5"), SystemTime::now());
        let (stub, config) = (desk.path(folder).join("out.h5"), desk.find(folder, ".config"));
        let error = read(&stub).unwrap_err();
        assert!(error.contains(&format!("`gabion rm {config:?}`")), "{error}");
        assert!(error.contains(&format!("`gabion fuse {config:?} -o FILE`")), "{error}");
        assert_not_whole(&desk, folder);
        assert!(desk.fused(&config) == old);
        desk.json(&format!("rm {}", config.display()));
        assert!(read(&stub).unwrap() == other_file() && tree(&desk.path(folder)).len() == 1);
    }
}

#[test]
fn a_fused_file_is_not_newer_for_the_superblock_that_hdf5s_driver_writes_into_it() {
    let (desk, _) = desk_with_set(true);
    let subfile = desk.find("set", "2_of_2");
    let mut bytes = fs::read(&subfile).unwrap();
    bytes[100] ^= 1;
    fs::write(&subfile, bytes).unwrap();
    set_time(&desk.path("set/out.h5"), SystemTime::now() + Duration::from_millis(500));
    assert!(read(&desk.path("set/out.h5")).unwrap_err().contains("not clear which is the newer"));
}

#[test]
fn a_write_after_a_fuse_in_place_goes_where_other_programs_read() {
    let (desk, mut expected) = desk_with_set(true);
    let write = |world: &World| {
        let file = Options::new().writable(true).open(world, desk.path("set/out.h5"))?;
        file.write_at(5000, b"new")?;
        file.close()
    };
    World::builder().run(write).unwrap();
    expected[5000..5003].copy_from_slice(b"new");
    assert!(desk.read("set/out.h5") == expected && read(&desk.path("set")).unwrap() == expected);
}

#[test]
fn hdf5s_own_stubs_open_however_new_they_are() {
    for name in set_names() {
        let desk = Desk::new();
        let expected = desk.take_set(&name);
        desk.json("relink set");
        age(&desk);
        set_time(&desk.find("set", ".h5"), SystemTime::now());
        assert!(read(&desk.find("set", ".h5")).unwrap() == expected, "{name}");
    }
}

#[test]
fn a_stub_with_the_root_group_and_no_data_is_never_read_as_zeros() {
    let desk = Desk::new();
    let expected = desk.take_set("hdf5_2_contiguous");
    let stub = desk.path("set/out.h5");
    // As HDF5 2 leaves it when rank 0 has written all headers.
    let mut mirror = expected[..2048].to_vec();
    mirror.resize(expected.len(), 0);
    desk.write("set/out.h5", &mirror);
    assert!(read(&stub).unwrap() == expected);
    desk.json("relink set");
    assert!(read(&stub).unwrap() == expected);
    set_time(&stub, SystemTime::now() + Duration::from_secs(60));
    assert!(read(&stub).unwrap_err().contains("not clear which is the newer"));
    set_time(&stub, SystemTime::UNIX_EPOCH);
    desk.json("fuse set");
    assert!(desk.read("set/out.h5") == expected);

    // The same bytes are now a file whose data the user has set to zero.
    desk.write("set/out.h5", &mirror);
    assert!(read(&stub).unwrap() == mirror);
    desk.copy("set", "copy");
    assert!(read(&desk.path("copy/out.h5")).unwrap_err().contains("holds other data"));
    let config = fs::read_to_string(desk.find("copy", ".config")).unwrap();
    assert!(config.contains("\ngabion_fused_v1=yes\n"), "the line is part of the format");
}

#[test]
fn a_stub_that_was_renamed_over_another_leads_to_its_own_set() {
    let desk = Desk::new();
    for (name, text) in [("chk.h5", "first"), ("chk.tmp", "second")] {
        desk.write("plain", text);
        desk.json(&format!("split plain {name}"));
    }
    fs::rename(desk.path("chk.tmp"), desk.path("chk.h5")).unwrap();
    assert_eq!(read(&desk.path("chk.h5")).unwrap(), b"second");
    // So it does while the next one is there.
    desk.write("plain", "third");
    desk.json("split plain chk.tmp");
    assert_eq!(read(&desk.path("chk.h5")).unwrap(), b"second");
}

#[test]
fn a_new_file_does_not_take_a_set_whose_stub_was_renamed_away() {
    let (desk, old) = desk_with_set(false);
    fs::rename(desk.path("set/out.h5"), desk.path("set/kept.h5")).unwrap();
    desk.write("set/out.h5", other_file());
    desk.write("plain", "new");
    desk.json("split plain set/out.h5");
    assert!(read(&desk.path("set/kept.h5")).unwrap() == old);
}

#[test]
fn inspect_speaks_of_hdf5_only_for_an_hdf5_file() {
    let (desk, _) = desk_with_set(false);
    desk.save("|u1", &[2], &[1u8, 2]);
    desk.json("convert in.npy out.npy --subfiles 2");
    let text = |line| String::from_utf8(desk.command(line).output().unwrap().stdout).unwrap();
    assert_eq!(desk.json("fuse set -o whole.h5")["stub_differs"], false);
    assert!(text("inspect set").ends_with("whole; HDF5 can open it\n"));
    assert!(text("inspect out.npy").ends_with("state       whole\n"));
}

/// A desk with the set `out.h5`, whose user block of 512 bytes a program has written to the stub.
/// Also returns the whole file.
fn desk_with_user_block() -> (Desk, Vec<u8>) {
    let desk = Desk::new();
    desk.write("plain.h5", [vec![0; 512], other_file()].concat());
    desk.json("split plain.h5 out.h5 --subfiles 2 --stripe-size 300");
    let mut whole = read(&desk.path("out.h5")).unwrap();
    desk.write("out.h5", b"a note");
    whole[..6].copy_from_slice(b"a note");
    (desk, whole)
}

#[test]
fn a_user_block_in_the_stub_hides_no_set_and_gets_into_every_copy() {
    for line in [
        "fuse out.h5 -o new.h5",
        "cp out.h5 new.h5",
        "mv out.h5 new.h5",
        "split out.h5 new.h5 --subfiles 2 --stripe-size 300",
    ] {
        let (desk, whole) = desk_with_user_block();
        assert!(read(&desk.path("out.h5")).unwrap()[512..] == whole[512..]);
        assert_eq!(desk.json("inspect out.h5")["problems"], serde_json::json!([]));
        desk.json(line);
        if !line.starts_with("fuse") {
            desk.json("fuse new.h5 --remove");
        }
        assert!(fs::read(desk.path("new.h5")).unwrap() == whole, "{line}");
    }
}

#[test]
fn a_stub_that_is_longer_than_the_user_block_is_a_file_of_its_own() {
    let (desk, _) = desk_with_user_block();
    desk.write("out.h5", [7; 513]);
    assert_eq!(read(&desk.path("out.h5")).unwrap(), [7; 513]);
}
