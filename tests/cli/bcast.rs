//! `bcast`, and `bench group`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use gabion_tests::{mix, run_measured};
use serde_json::json;

use crate::Sandbox;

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
        let (sandbox, bytes) = (Sandbox::new(), content(len));
        sandbox.write("tool", &bytes);
        fs::set_permissions(sandbox.path("tool"), Permissions::from_mode(0o751)).unwrap();
        let figures =
            sandbox.json(&format!("bcast tool {{node}}.{{node}} --mode {mode} --sync {NODES}"));
        assert_eq!((&figures["bytes"], &figures["nodes"]), (&json!(len), &json!(3)));
        assert_eq!(sandbox.names(), ["0.0", "1.1", "2.2", "tool"]);
        for name in sandbox.names() {
            assert!(sandbox.read(&name) == bytes);
            assert_eq!(sandbox.path(&name).metadata().unwrap().mode() & 0o7777, 0o751);
        }
    }
}

#[test]
fn nodes_may_share_the_folder_the_name_or_the_file_itself() {
    let (sandbox, bytes) = (Sandbox::new(), content(700_000));
    sandbox.write("file", &bytes);
    fs::create_dir(sandbox.path("folder")).unwrap();
    let inode = || sandbox.path("file").metadata().unwrap().ino();
    let before = inode();
    for destination in ["copy", "copy", "folder", "file", "."] {
        sandbox.json(&format!("bcast file {destination} --ranks 9 --ranks-per-node 1"));
    }
    assert!(["copy", "folder/file", "file"].iter().all(|name| sandbox.read(name) == bytes));
    assert_eq!((sandbox.names().len(), inode()), (3, before));
}

#[test]
fn a_striped_set_arrives_as_one_file() {
    let sandbox = Sandbox::new();
    sandbox.write("check", "123456789");
    sandbox.json("split check set --subfiles 2 --stripe-size 2");
    assert_eq!(sandbox.json(&format!("bcast set copy {NODES}"))["crc32"], 0xcbf4_3926_u32);
    assert_eq!(sandbox.read("copy"), b"123456789");
}

#[test]
fn a_copy_replaces_a_whole_set() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "old");
    sandbox.json("split file copy --subfiles 2");
    sandbox.write("file", "");
    sandbox.json(&format!("bcast file copy {NODES}"));
    assert_eq!(sandbox.names(), ["copy", "file"]);
}

#[test]
fn a_node_that_fails_is_named_and_the_others_have_their_copy() {
    let (sandbox, bytes) = (Sandbox::new(), content(9 << 20));
    sandbox.write("file", &bytes);
    for node in ["0", "2"] {
        fs::create_dir(sandbox.path(node)).unwrap();
    }
    let output = sandbox
        .command(&format!("bcast file {{node}}/copy --mode chain {NODES}"))
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(errors.starts_with("gabion: 1 of 3 nodes failed: node 1 ("), "{errors}");
    assert!(errors.ends_with("cannot write \"1/copy\": No such file or directory (os error 2)\n"));
    assert!(
        output.status.code() == Some(1)
            && sandbox.read("0/copy") == bytes
            && sandbox.read("2/copy") == bytes
    );
}

#[test]
fn a_missing_file_or_a_misspelt_mode_makes_no_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "x");
    for (status, cause, line) in [
        (1, "cannot open \"none\": No such file", "bcast none copy --ranks 2"),
        (1, "Is a directory", "bcast . copy"),
        (2, "a mode is direct, linear", "bcast file copy --mode binomal"),
    ] {
        let output = sandbox.command(line).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause));
        assert_eq!((output.status.code(), sandbox.names().len()), (Some(status), 1));
    }
}

#[test]
#[ignore = "needs GNU time and 2 GiB of disk"]
fn a_large_file_is_streamed_in_little_memory() {
    let sandbox = Sandbox::new();
    fs::File::create(sandbox.path("file")).unwrap().set_len(500 << 20).unwrap();
    let mut command = sandbox.command("bcast --ranks 3 --ranks-per-node 1 --mode chain");
    let (_, peak_bytes) =
        run_measured(command.args([sandbox.path("file"), sandbox.path("{node}")]));
    assert!(peak_bytes < 32 << 20, "{peak_bytes}");
    assert_eq!(sandbox.path("2").metadata().unwrap().len(), 500 << 20);
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn under_mpirun_nodes_get_their_copies_and_the_benchmark_its_rival() {
    let (sandbox, bytes) = (Sandbox::new(), content(20 << 20));
    sandbox.write("file", &bytes);
    let run = |count, line| crate::json_of(&mut crate::mpi::mpirun(&sandbox, count, line));
    run(5, "bcast file {node} --ranks-per-node 2 --mode chain --json");
    assert!(["0", "1", "2"].iter().all(|name| sandbox.read(name) == bytes));
    let results = run(2, "bench group --turns 1")["results"].as_array().unwrap().clone();
    assert!(
        results.len() == 4 && results.iter().all(|one| one["mpi_seconds"].as_f64() > Some(0.0))
    );
}

#[test]
fn the_benchmark_names_its_collectives_and_the_simulation_counts_rounds() {
    let sandbox = Sandbox::new();
    let results =
        |line| crate::json_of(&mut sandbox.command(line))["results"].as_array().unwrap().clone();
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
