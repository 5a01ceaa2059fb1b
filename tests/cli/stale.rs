//! A stub that holds other data than its set never gives the older of the two.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gabion::World;
use gabion::io::{File, Options};
use gabion_tests::set_time;

use crate::Sandbox;
use crate::sets::{fixture, set_names, tree};

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let read = |world: &World| {
        let file = File::open(world, path)?;
        file.start_read(0, vec![0; file.size()? as usize])?.wait()
    };
    World::builder().run(read).map(|mut all| all.remove(0)).map_err(|error| error.to_string())
}

/// Makes all that is on the sandbox an hour old.
fn age(sandbox: &Sandbox) {
    let then = SystemTime::now() - Duration::from_secs(3600);
    for path in tree(sandbox.0.path()).keys() {
        set_time(path, then);
    }
}

fn other_file() -> Vec<u8> {
    fs::read(fixture("subfiling/chunked_gzip/expected.h5")).unwrap()
}

/// Returns a sandbox with the linked set `set/out.h5`, fused in place if `is_fused`, and what that
/// holds.
fn sandbox_with_set(is_fused: bool) -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::new();
    let old = sandbox.take_set("two_midstripe");
    sandbox.json(if is_fused { "fuse set" } else { "relink set" });
    age(&sandbox);
    (sandbox, old)
}

#[track_caller]
fn assert_not_whole(sandbox: &Sandbox, set: &str) {
    let output = sandbox.command(&format!("inspect {set}")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("holds other data") && !text.contains("whole"), "{text}");
    assert_eq!(output.status.code(), Some(1));
    sandbox.changes_nothing(&format!("relink {set}"), "holds other data");
}

#[test]
fn a_stub_that_was_written_later_is_read_by_every_name_of_its_set() {
    for (is_fused, is_new_inode) in [(true, false), (false, false), (false, true)] {
        let (sandbox, old) = sandbox_with_set(is_fused);
        sandbox.write(if is_new_inode { "new" } else { "set/out.h5" }, other_file());
        if is_new_inode {
            fs::rename(sandbox.path("new"), sandbox.path("set/out.h5")).unwrap();
        }
        for name in
            [sandbox.path("set/out.h5"), sandbox.path("set"), sandbox.find("set", ".config")]
        {
            assert!(read(&name).unwrap() == other_file(), "{name:?}");
        }
        assert_not_whole(&sandbox, "set");
        assert_eq!(sandbox.json("fuse set/out.h5 -o old.h5")["stub_differs"], true);
        assert!(sandbox.read("old.h5") == old);
    }
}

#[test]
fn where_neither_is_clearly_newer_both_ways_out_are_named_and_work() {
    // A file with its old time, as `cp -p` leaves it; and a copy of the folder, whose times mean
    // nothing.
    for folder in ["set", "copy"] {
        let (sandbox, old) = sandbox_with_set(false);
        sandbox.write("set/out.h5", other_file());
        sandbox.copy("set", "copy");
        age(&sandbox);
        set_time(&sandbox.path("set/out.h5"), SystemTime::UNIX_EPOCH);
        set_time(&sandbox.path("copy/out.h5"), SystemTime::now());
        let (stub, config) = (sandbox.path(folder).join("out.h5"), sandbox.find(folder, ".config"));
        let error = read(&stub).unwrap_err();
        assert!(error.contains(&format!("`gabion rm {config:?}`")), "{error}");
        assert!(error.contains(&format!("`gabion fuse {config:?} -o FILE`")), "{error}");
        assert_not_whole(&sandbox, folder);
        assert!(sandbox.fused(&config) == old);
        sandbox.json(&format!("rm {}", config.display()));
        assert!(read(&stub).unwrap() == other_file() && tree(&sandbox.path(folder)).len() == 1);
    }
}

#[test]
fn a_fused_file_is_not_newer_for_the_superblock_that_hdf5s_driver_writes_into_it() {
    let (sandbox, _) = sandbox_with_set(true);
    let subfile = sandbox.find("set", "2_of_2");
    let mut bytes = fs::read(&subfile).unwrap();
    bytes[100] ^= 1;
    fs::write(&subfile, bytes).unwrap();
    set_time(&sandbox.path("set/out.h5"), SystemTime::now() + Duration::from_millis(500));
    assert!(
        read(&sandbox.path("set/out.h5")).unwrap_err().contains("not clear which is the newer")
    );
}

#[test]
fn a_write_after_a_fuse_in_place_goes_where_other_programs_read() {
    let (sandbox, mut expected) = sandbox_with_set(true);
    let write = |world: &World| {
        let file = Options::new().writable(true).open(world, sandbox.path("set/out.h5"))?;
        file.write_at(5000, b"new")?;
        file.close()
    };
    World::builder().run(write).unwrap();
    expected[5000..5003].copy_from_slice(b"new");
    assert!(
        sandbox.read("set/out.h5") == expected && read(&sandbox.path("set")).unwrap() == expected
    );
}

#[test]
fn hdf5s_own_stubs_open_however_new_they_are() {
    for name in set_names() {
        let sandbox = Sandbox::new();
        let expected = sandbox.take_set(&name);
        sandbox.json("relink set");
        age(&sandbox);
        set_time(&sandbox.find("set", ".h5"), SystemTime::now());
        assert!(read(&sandbox.find("set", ".h5")).unwrap() == expected, "{name}");
    }
}

#[test]
fn a_stub_with_the_root_group_and_no_data_is_never_read_as_zeros() {
    let sandbox = Sandbox::new();
    let expected = sandbox.take_set("hdf5_2_contiguous");
    let stub = sandbox.path("set/out.h5");
    // As HDF5 2 leaves it when rank 0 has written all headers.
    let mut mirror = expected[..2048].to_vec();
    mirror.resize(expected.len(), 0);
    sandbox.write("set/out.h5", &mirror);
    assert!(read(&stub).unwrap() == expected);
    sandbox.json("relink set");
    assert!(read(&stub).unwrap() == expected);
    set_time(&stub, SystemTime::now() + Duration::from_secs(60));
    assert!(read(&stub).unwrap_err().contains("not clear which is the newer"));
    set_time(&stub, SystemTime::UNIX_EPOCH);
    sandbox.json("fuse set");
    assert!(sandbox.read("set/out.h5") == expected);

    // The same bytes are now a file whose data the user has set to zero.
    sandbox.write("set/out.h5", &mirror);
    assert!(read(&stub).unwrap() == mirror);
    sandbox.copy("set", "copy");
    assert!(read(&sandbox.path("copy/out.h5")).unwrap_err().contains("holds other data"));
    let config = fs::read_to_string(sandbox.find("copy", ".config")).unwrap();
    assert!(config.contains("\ngabion_fused_v1=yes\n"), "the line is part of the format");
}

#[test]
fn a_stub_that_was_renamed_over_another_leads_to_its_own_set() {
    let sandbox = Sandbox::new();
    for (name, text) in [("chk.h5", "first"), ("chk.tmp", "second")] {
        sandbox.write("plain", text);
        sandbox.json(&format!("split plain {name}"));
    }
    fs::rename(sandbox.path("chk.tmp"), sandbox.path("chk.h5")).unwrap();
    assert_eq!(read(&sandbox.path("chk.h5")).unwrap(), b"second");
    // So it does while the next one is there.
    sandbox.write("plain", "third");
    sandbox.json("split plain chk.tmp");
    assert_eq!(read(&sandbox.path("chk.h5")).unwrap(), b"second");
}

#[test]
fn a_new_file_does_not_take_a_set_whose_stub_was_renamed_away() {
    let (sandbox, old) = sandbox_with_set(false);
    fs::rename(sandbox.path("set/out.h5"), sandbox.path("set/kept.h5")).unwrap();
    sandbox.write("set/out.h5", other_file());
    sandbox.write("plain", "new");
    sandbox.json("split plain set/out.h5");
    assert!(read(&sandbox.path("set/kept.h5")).unwrap() == old);
}

#[test]
fn inspect_speaks_of_hdf5_only_for_an_hdf5_file() {
    let (sandbox, _) = sandbox_with_set(false);
    sandbox.save("|u1", &[2], &[1u8, 2]);
    sandbox.json("convert in.npy out.npy --subfiles 2");
    let text = |line| String::from_utf8(sandbox.command(line).output().unwrap().stdout).unwrap();
    assert_eq!(sandbox.json("fuse set -o whole.h5")["stub_differs"], false);
    assert!(text("inspect set").ends_with("whole; HDF5 can open it\n"));
    assert!(text("inspect out.npy").ends_with("state       whole\n"));
}

/// Returns a sandbox with the set `out.h5`, whose user block of 512 bytes a program has written to
/// the stub. Also returns the whole file.
fn sandbox_with_user_block() -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::new();
    sandbox.write("plain.h5", [vec![0; 512], other_file()].concat());
    sandbox.json("split plain.h5 out.h5 --subfiles 2 --stripe-size 300");
    let mut whole = read(&sandbox.path("out.h5")).unwrap();
    sandbox.write("out.h5", b"a note");
    whole[..6].copy_from_slice(b"a note");
    (sandbox, whole)
}

#[test]
fn a_user_block_in_the_stub_hides_no_set_and_gets_into_every_copy() {
    for line in [
        "fuse out.h5 -o new.h5",
        "cp out.h5 new.h5",
        "mv out.h5 new.h5",
        "split out.h5 new.h5 --subfiles 2 --stripe-size 300",
    ] {
        let (sandbox, whole) = sandbox_with_user_block();
        assert!(read(&sandbox.path("out.h5")).unwrap()[512..] == whole[512..]);
        assert_eq!(sandbox.json("inspect out.h5")["problems"], serde_json::json!([]));
        sandbox.json(line);
        if !line.starts_with("fuse") {
            sandbox.json("fuse new.h5 --remove");
        }
        assert!(fs::read(sandbox.path("new.h5")).unwrap() == whole, "{line}");
    }
}

#[test]
fn a_stub_that_is_longer_than_the_user_block_is_a_file_of_its_own() {
    let (sandbox, _) = sandbox_with_user_block();
    sandbox.write("out.h5", [7; 513]);
    assert_eq!(read(&sandbox.path("out.h5")).unwrap(), [7; 513]);
}
