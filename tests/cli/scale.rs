//! More hosts, ranks and voxels than the other tests have.

use std::fs::File;
use std::os::unix::fs::FileExt;

use gabion_tests::Hosts;
use serde_json::json;

use crate::mpi::mpirun;
use crate::{GABION, Sandbox, json_of, without_run};

const LABEL: &str = "label in.npy out.npy --threshold 150 --sigma 1 --periodic --memory 2MiB";

#[test]
#[ignore = "needs root, iproute2, mpirun and the `mpi` feature"]
fn four_hosts_over_tcp_give_the_bytes_of_one_process_under_mpi() {
    let (sandbox, hosts) = (Sandbox::with_brain(), Hosts::new(4, "400mbit"));
    let run = |line: &str| {
        let mut command = hosts.mpirun(2, GABION);
        command.current_dir(sandbox.0.path()).args(line.split(' ')).arg("--json");
        command
    };
    let (figures, bytes) = sandbox.result(LABEL);
    let json = json_of(
        run(&LABEL.replace("out.npy", "set.npy --stripe-size 64k"))
            .arg("--spill-dir")
            .arg(hosts.local_folder()),
    );
    assert_eq!((json["run"]["ranks"].clone(), without_run(json)), (json!(8), figures));
    assert_eq!(sandbox.json("inspect set.npy")["subfile_count"], 4, "each host is a node");
    json_of(&mut run("fuse set.npy"));
    assert!(Some(sandbox.read("set.npy")) == bytes);
    assert_eq!(json_of(&mut run("bcast in.npy copy{node}"))["nodes"], 4);
    assert!(sandbox.read("copy3") == sandbox.read("in.npy"));
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature, and is slow"]
fn slow_64_mpi_ranks_give_the_bytes_of_one() {
    let sandbox = Sandbox::with_brain();
    let alone = sandbox.result(LABEL);
    std::fs::remove_file(sandbox.path("out.npy")).unwrap();
    let json = json_of(mpirun(&sandbox, 64, LABEL).args(["--json", "--ranks-per-node", "4"]));
    assert_eq!(json["run"]["ranks"], 64);
    assert!((without_run(json), Some(sandbox.read("out.npy"))) == alone);
}

#[test]
#[ignore = "needs 9 GiB of disk, and is slow"]
fn slow_a_file_above_4_gibibytes_with_more_than_2_to_the_31_voxels_is_right() {
    const WIDTH: u64 = 1300;
    const COUNT: u64 = WIDTH.pow(3);
    // The second pair lies on both sides of voxel 2^31, which is also byte 2^32.
    let marks = [0, (1 << 31) - 1, 1 << 31, COUNT - 1 - WIDTH * WIDTH, COUNT - 1];
    let (sandbox, raw) =
        (Sandbox::new(), format!("--shape {WIDTH},{WIDTH},{WIDTH} --dtype u2 --memory 256MiB"));
    let input = File::create(sandbox.path("in.raw")).unwrap();
    for voxel in marks.iter() {
        input.write_all_at(&1000u16.to_le_bytes(), 2 * voxel).unwrap();
    }
    let words = || {
        let output = File::open(sandbox.path("out.raw")).unwrap();
        assert_eq!(output.metadata().unwrap().len(), 4 * COUNT);
        std::fs::remove_file(sandbox.path("out.raw")).unwrap();
        marks.map(|voxel| {
            let mut word = [0; 4];
            output.read_exact_at(&mut word, 4 * voxel).map(|()| word).unwrap()
        })
    };
    let stats = sandbox.figures(&format!("stats in.raw {raw} --bins 2"));
    assert_eq!(
        [&stats["count"], &stats["histogram"]["counts"]],
        [&json!(COUNT), &json!([COUNT - 5, 5])]
    );
    let labels = sandbox.figures(&format!("label in.raw out.raw {raw} --threshold 0"));
    assert_eq!(
        (&labels["largest"], words().map(u32::from_le_bytes)),
        (&json!([2, 2, 1]), [1, 2, 2, 3, 3])
    );
    sandbox
        .json(&format!("smooth in.raw out.raw {raw} --sigma 0,0,0.5 --truncate 2 --mode constant"));
    let (side, smoothed) = ((-2f32).exp(), words().map(f32::from_le_bytes));
    let due =
        [1.0, 1.0 + side, 1.0 + side, 1.0, 1.0].map(|weight| 1000.0 * weight / (1.0 + 2.0 * side));
    assert!(
        smoothed.iter().zip(due).all(|(found, due)| (found - due).abs() < 0.01),
        "{smoothed:?}"
    );
}
