//! `bcast`, and `bench group`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use gabion_tests::{mix, run_measured};
use serde_json::json;

use crate::Desk;

const NODES: &str = "--ranks 6 --ranks-per-node 2";

fn content(len: usize) -> Vec<u8> {
    (0..).flat_map(|index| mix(index).to_le_bytes()).take(len).collect()
}

#[test]
fn every_node_gets_the_bytes_and_the_mode_bits() {
    for (mode, len) in [
        ("auto", 0),
        ("direct", 1),
        ("linear", 256 << 10),
        ("binomial", 9_000_001),
        ("chain", 5 << 20),
    ] {
        let (desk, bytes) = (Desk::new(), content(len));
        desk.write("tool", &bytes);
        fs::set_permissions(desk.path("tool"), Permissions::from_mode(0o751)).unwrap();
        let figures =
            desk.json(&format!("bcast tool {{node}}.{{node}} --mode {mode} --sync {NODES}"));
        assert_eq!((&figures["bytes"], &figures["nodes"]), (&json!(len), &json!(3)));
        assert_eq!(desk.names(), ["0.0", "1.1", "2.2", "tool"]);
        for name in desk.names() {
            assert!(desk.read(&name) == bytes);
            assert_eq!(desk.path(&name).metadata().unwrap().mode() & 0o7777, 0o751);
        }
    }
}

#[test]
fn nodes_may_share_the_folder_the_name_or_the_file_itself() {
    let (desk, bytes) = (Desk::new(), content(700_000));
    desk.write("file", &bytes);
    fs::create_dir(desk.path("folder")).unwrap();
    let inode = || desk.path("file").metadata().unwrap().ino();
    let before = inode();
    for destination in ["copy", "copy", "folder", "file", "."] {
        desk.json(&format!("bcast file {destination} --ranks 9 --ranks-per-node 1"));
    }
    assert!(["copy", "folder/file", "file"].iter().all(|name| desk.read(name) == bytes));
    assert_eq!((desk.names().len(), inode()), (3, before));
}

#[test]
fn a_striped_set_arrives_as_one_file() {
    let desk = Desk::new();
    desk.write("check", "123456789");
    desk.json("split check set --subfiles 2 --stripe-size 2");
    assert_eq!(desk.json(&format!("bcast set copy {NODES}"))["crc32"], 0xcbf4_3926_u32);
    assert_eq!(desk.read("copy"), b"123456789");
}

#[test]
fn a_copy_replaces_a_whole_set() {
    let desk = Desk::new();
    desk.write("file", "old");
    desk.json("split file copy --subfiles 2");
    desk.write("file", "");
    desk.json(&format!("bcast file copy {NODES}"));
    assert_eq!(desk.names(), ["copy", "file"]);
}

#[test]
fn a_node_that_fails_is_named_and_the_others_have_their_copy() {
    let (desk, bytes) = (Desk::new(), content(9 << 20));
    desk.write("file", &bytes);
    ["0", "2"].into_iter().for_each(|node| fs::create_dir(desk.path(node)).unwrap());
    let output =
        desk.command(&format!("bcast file {{node}}/copy --mode chain {NODES}")).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(errors.starts_with("gabion: 1 of 3 nodes failed: node 1 ("), "{errors}");
    assert!(errors.ends_with("cannot write \"1/copy\": No such file or directory (os error 2)\n"));
    assert!(
        output.status.code() == Some(1)
            && desk.read("0/copy") == bytes
            && desk.read("2/copy") == bytes
    );
}

#[test]
fn a_missing_file_or_a_misspelt_mode_makes_no_copy() {
    let desk = Desk::new();
    desk.write("file", "x");
    for (status, cause, line) in [
        (1, "cannot open \"none\": No such file", "bcast none copy --ranks 2"),
        (1, "Is a directory", "bcast . copy"),
        (2, "a mode is direct, linear", "bcast file copy --mode binomal"),
    ] {
        let output = desk.command(line).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause));
        assert_eq!((output.status.code(), desk.names().len()), (Some(status), 1));
    }
}

#[test]
#[ignore = "needs GNU time and 2 GiB of disk"]
fn a_large_file_is_streamed_in_little_memory() {
    let desk = Desk::new();
    fs::File::create(desk.path("file")).unwrap().set_len(500 << 20).unwrap();
    let mut command = desk.command("bcast --ranks 3 --ranks-per-node 1 --mode chain");
    let (_, peak_bytes) = run_measured(command.args([desk.path("file"), desk.path("{node}")]));
    assert!(peak_bytes < 32 << 20, "{peak_bytes}");
    assert_eq!(desk.path("2").metadata().unwrap().len(), 500 << 20);
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn under_mpirun_nodes_get_their_copies_and_the_benchmark_its_rival() {
    let (desk, bytes) = (Desk::new(), content(20 << 20));
    desk.write("file", &bytes);
    let run = |count, line| crate::json_of(&mut crate::mpi::mpirun(&desk, count, line));
    run(5, "bcast file {node} --ranks-per-node 2 --mode chain --json");
    assert!(["0", "1", "2"].iter().all(|name| desk.read(name) == bytes));
    let results = run(2, "bench group --turns 1")["results"].as_array().unwrap().clone();
    assert!(
        results.len() == 4 && results.iter().all(|one| one["mpi_seconds"].as_f64() > Some(0.0))
    );
}

#[test]
fn the_benchmark_names_its_collectives_and_the_simulation_counts_rounds() {
    let desk = Desk::new();
    let results =
        |line| crate::json_of(&mut desk.command(line))["results"].as_array().unwrap().clone();
    let timed = results("bench group --ranks 2 --turns 1");
    let works =
        timed.iter().map(|one| json!([one["collective"], one["bytes"], one["mpi_seconds"]]));
    let expected = json!([
        ["barrier", 0, null],
        ["broadcast", 8, null],
        ["allgather", 64, null],
        ["broadcast", 1 << 26, null]
    ]);
    assert_eq!(json!(Vec::from_iter(works)), expected);
    let simulated = results("bench group --simulate 8");
    let barrier =
        simulated.iter().find(|one| one["mode"] == "binomial" && one["collective"] == "barrier");
    // Up and down three links between daemons and one to a member; 15 links in all.
    assert_eq!(json!([barrier.unwrap()["rounds"], barrier.unwrap()["messages"]]), json!([8, 30]));
}
