//! Sets pass both ways between Gabion and HDF5's own Subfiling driver.

use std::path::PathBuf;
use std::sync::LazyLock;

use gabion_tests::{mpirun, peers};

use crate::Sandbox;

static BIN: LazyLock<PathBuf> = LazyLock::new(|| peers("io").join("bin"));

/// Returns the driver checks every value that it reads.
fn driver_succeeds(sandbox: &Sandbox, rank_count: u32, line: &str) -> bool {
    let mut command = mpirun(rank_count, BIN.join("io_peer"));
    command.current_dir(sandbox.0.path()).args(line.split(' ')).output().unwrap().status.success()
}

#[test]
#[ignore = "needs mpirun and HDF5"]
fn the_driver_reads_what_split_wrote_in_any_layout() {
    for (name, count) in
        [("two_midstripe", 9000), ("superblock_v3", 6000), ("hdf5_2_contiguous", 9000)]
    {
        let sandbox = Sandbox::new();
        sandbox.write("plain.h5", sandbox.take_set(name));
        for layout in
            ["", "--subfiles 12 --stripe-size 101", "--subfiles 2 --stripe-size 4k --checksums"]
        {
            sandbox.json(&format!("split plain.h5 out.h5 {layout}"));
            assert!(
                driver_succeeds(&sandbox, 2, &format!("read-h5 out.h5 --count {count}")),
                "{name} {layout}"
            );
        }
    }
}

#[test]
#[ignore = "needs mpirun and HDF5"]
fn the_driver_reads_a_copied_set_only_after_relink() {
    let sandbox = Sandbox::new();
    sandbox.take_set("two_midstripe");
    assert!(!driver_succeeds(&sandbox, 1, "read-h5 set/out.h5 --count 9000"));
    sandbox.json("relink set");
    assert!(driver_succeeds(&sandbox, 3, "read-h5 set/out.h5 --count 9000"));
}

#[test]
#[ignore = "needs mpirun and HDF5"]
fn gabion_and_h5fuse_agree_on_each_others_sets() {
    let sandbox = Sandbox::new();
    let h5fuse = |folder| {
        let fused = std::process::Command::new(BIN.join("h5fuse"))
            .current_dir(sandbox.path(folder))
            .output();
        assert!(fused.unwrap().status.success());
    };
    assert!(driver_succeeds(
        &sandbox,
        3,
        "write-h5 out.h5 --count 100000 --subfiles 5 --stripe-size 3000"
    ));
    sandbox.json("fuse out.h5 -o ours");
    h5fuse("");
    let values: Vec<u8> =
        (0..100_000u32).flat_map(|index| index.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
    assert!(
        sandbox.read("ours") == sandbox.read("out.h5") && sandbox.read("ours").ends_with(&values)
    );

    std::fs::create_dir(sandbox.path("again")).unwrap();
    sandbox.json("split ours again/out.h5 --subfiles 5 --stripe-size 3000 --checksums");
    h5fuse("again");
    assert!(sandbox.read("again/out.h5") == sandbox.read("ours"));
}

#[test]
#[ignore = "needs QEMU, mpirun and HDF5"]
fn the_driver_reads_a_set_that_the_firmware_wrote() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.h5", sandbox.take_set("two_midstripe"));
    let _service = crate::offload::firmware(&sandbox);
    sandbox.json("split plain.h5 out.h5 --subfiles 5 --stripe-size 1000 --offload memory");
    assert!(driver_succeeds(&sandbox, 2, "read-h5 out.h5 --count 9000"));
}
