//! An input that changes during a run is an error, and no output appears. An output costs no file
//! of the user's.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use gabion::World;
use gabion::group::FileBroadcast;
use gabion::io::Copier;

use crate::Sandbox;
use crate::meddling::{convert_while, filled};

/// Checks that `change` to the input `name` fails a run to each kind of output.
#[track_caller]
fn is_noticed(name: &str, prepare: impl Fn(&Sandbox) -> PathBuf, change: fn(&Path)) {
    for (output, subfile_count) in [("out.npy", None), ("out.npy", Some(2)), ("out.zarr", None)] {
        let sandbox = Sandbox::new();
        sandbox.save_filled("in.npy", 1);
        let victim = prepare(&sandbox);
        let meddle = move || change(&victim);
        let error =
            convert_while(&sandbox.path(name), &sandbox.path(output), subfile_count, meddle);
        let error = error.expect_err(output);
        assert!(error.contains("while it was being read"), "{error}");
        assert!(
            sandbox.names().iter().all(|name| !name.starts_with(['o', '.'])),
            "{:?}",
            sandbox.names()
        );
    }
}

/// Changes the last byte, and hides that as `cp -p` or `rsync -t` would.
fn overwrite(path: &Path) {
    let file = fs::File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    file.write_all_at(&[9], before.len() - 1).unwrap();
    gabion_tests::set_time(path, before.modified().unwrap());
}

#[test]
fn an_overwritten_file_is_noticed() {
    is_noticed("in.npy", |sandbox| sandbox.path("in.npy"), overwrite);
}

#[test]
fn a_truncated_or_overwritten_subfile_is_noticed() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.json("split in.npy set --subfiles 3 --stripe-size 1000");
        // Another subfile has the end, so the length of the whole stays.
        sandbox.find("", "2_of_3")
    };
    is_noticed("set", prepare, |path| fs::write(path, "").unwrap());
    is_noticed("set", prepare, overwrite);
}

#[test]
fn a_store_that_is_moved_or_loses_a_chunk_is_noticed() {
    let store = |sandbox: &Sandbox| {
        sandbox.json("convert in.npy in.zarr");
        sandbox.path("in.zarr")
    };
    is_noticed("in.zarr", store, |path| fs::rename(path, path.with_file_name("away")).unwrap());
    is_noticed("in.zarr", store, |path| fs::remove_file(path.join("c/1/1/3")).unwrap());
    is_noticed("in.zarr", store, |path| fs::remove_dir_all(path.join("c/1")).unwrap());
}

#[test]
fn an_overwritten_slice_is_noticed() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.save("|u1", &[4, 5], &[1u8; 20]);
        fs::create_dir(sandbox.path("slices")).unwrap();
        (0..3).for_each(|z| drop(sandbox.json(&format!("convert in.npy slices/{z}.tif"))));
        sandbox.path("slices/0.tif")
    };
    is_noticed("slices", prepare, overwrite);
}

#[test]
fn split_and_bcast_notice_it_too() {
    let sandbox = Sandbox::new();
    sandbox.write("file", vec![1; 9 << 20]);
    sandbox.json("split file set --subfiles 2 --stripe-size 1MiB");
    let before = sandbox.names();
    for (input, victim) in [("file", sandbox.path("file")), ("set", sandbox.find("", "1_of_2"))] {
        let (input, output) = (sandbox.path(input), sandbox.path("out"));
        let meddle = || {
            let victim = victim.clone();
            move |_| overwrite(&victim)
        };
        let split = |world: &World| Copier::new(world).progress(meddle()).split(&input, &output);
        let send =
            |world: &World| FileBroadcast::new(world).progress(meddle()).run(&input, &output);
        for outcome in [World::builder().run(split).map(drop), World::builder().run(send).map(drop)]
        {
            assert!(outcome.unwrap_err().to_string().contains("changed while it was being read"));
        }
        assert_eq!(sandbox.names(), before);
    }
}

#[test]
fn a_chunk_behind_a_dangling_link_is_an_error_and_a_missing_one_is_not() {
    for key in ["c/1/1/3", "c/1", "c"] {
        let sandbox = Sandbox::new();
        sandbox.save_filled("in.npy", 1);
        sandbox.json("convert in.npy in.zarr");
        let link = sandbox.path("in.zarr").join(key);
        fs::rename(&link, sandbox.path("away")).unwrap();
        assert_eq!(sandbox.json("stats in.zarr")["min"], 0);
        symlink(sandbox.path("away"), &link).unwrap();
        assert!(sandbox.content("in.zarr") == filled(1));
        fs::rename(sandbox.path("away"), sandbox.path("gone")).unwrap();
        sandbox.refuses(1, "is a link that leads nowhere", || {
            sandbox.command("convert in.zarr out.npy").output().unwrap()
        });
    }
}

#[test]
fn a_users_file_inside_an_older_store_is_never_lost() {
    for (store, own) in [
        ("out.zarr", "notes.txt"),
        ("out.zarr", "2024"),
        ("out.zarr", "c/0/0/0.bak"),
        ("out.ome.zarr", "README"),
        ("out.ome.zarr", "0/c/1/plot.png"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.save_filled("in.npy", 1);
        sandbox.save_filled("new.npy", 2);
        sandbox.json(&format!("convert in.npy {store}"));
        let path = sandbox.path(store).join(own);
        let added = path.clone();
        let meddle = move || fs::write(added, "mine").unwrap();
        let error = convert_while(&sandbox.path("new.npy"), &sandbox.path(store), None, meddle);
        assert!(error.unwrap_err().contains(&format!("{own:?} would be lost")));
        sandbox.refuses(1, &format!("{own:?} would be lost"), || {
            sandbox.command(&format!("convert new.npy {store}")).output().unwrap()
        });
        assert!(fs::read(&path).unwrap() == b"mine" && sandbox.content(store) == filled(1));
    }
}
