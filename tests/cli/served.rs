//! `gabion serve` as further ranks of an MPI job.

use std::process::Command;

use gabion_tests::Hosts;
use serde_json::json;

use crate::checksums::overwrite;
use crate::{GABION, Sandbox, json_of, without_run};

/// Runs every command on files below `root`, where `job` starts it with a service. The service's
/// `root` is the sandbox's `store`.
fn works_through_the_service(sandbox: &Sandbox, root: &str, job: impl Fn(&str) -> Command) {
    let job = |line: &str| job(&format!("{} --json", line.replace('@', root)));
    let run = |line: &str| json_of(&mut job(line));
    let stored = || Vec::from_iter(crate::sets::tree(&sandbox.path("store")).into_keys());
    let stats = sandbox.figures("stats in.npy");
    let smooth = sandbox.result("smooth in.npy out.npy --sigma 2").1.unwrap();

    run("split in.npy @/set.npy --subfiles 3 --stripe-size 9999 --checksums");
    assert_eq!(stored().len(), 8);
    assert_eq!(without_run(run("stats @/set.npy")), stats);
    run("smooth @/set.npy @/smooth.npy --sigma 2");
    assert!(sandbox.read("store/smooth.npy") == smooth);
    run("mv @/set.npy @/moved.npy");
    run("fuse @/moved.npy -o @/whole.npy");
    run("fuse @/moved.npy -o here.npy");
    assert!(
        [sandbox.read("store/whole.npy"), sandbox.read("here.npy")]
            == [(); 2].map(|()| sandbox.read("in.npy"))
    );
    assert_eq!(run("verify @/moved.npy")["problems"], json!([]));

    overwrite(&sandbox.find("store", "_1_of_3"), 5000, b"oops");
    let before = stored();
    for (line, cause) in [
        ("smooth @/moved.npy @/smooth.npy --sigma 1", "do not match their checksum"),
        ("convert @/whole.npy @/a.zarr", "can be neither striped nor offloaded"),
        ("mv @/whole.npy gone.npy", "only one of"),
    ] {
        let output = job(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{line}: {message}");
    }
    assert!(stored() == before && sandbox.read("store/smooth.npy") == smooth);
    run("rm @/moved.npy @/whole.npy @/smooth.npy");
    assert!(stored().is_empty());
}

fn sandbox_with_store() -> Sandbox {
    let sandbox = Sandbox::with_brain();
    std::fs::create_dir(sandbox.path("store")).unwrap();
    sandbox
}

#[test]
#[ignore = "needs mpirun, the `mpi` feature, root and iproute2"]
fn an_mpi_service_on_other_hosts_has_storage_that_no_client_sees() {
    let (sandbox, hosts) = (sandbox_with_store(), Hosts::new(3, "2gbit"));
    // Each host has an empty folder there. Only the service's gets the store mounted over it.
    let root = hosts.local_folder();
    works_through_the_service(&sandbox, root.to_str().unwrap(), |line| {
        let mut command =
            hosts.with_service(GABION, line.split_whitespace(), &sandbox.path("store"));
        command.current_dir(sandbox.0.path());
        command
    });
}

#[test]
#[ignore = "needs mpirun and the `mpi` feature"]
fn two_mpi_services_share_the_subfiles_of_one_rank() {
    let sandbox = sandbox_with_store();
    let run = |line: &str| {
        let mut command = crate::mpi::mpirun(&sandbox, 1, &format!("{line} --json : -n 2"));
        without_run(json_of(command.arg(GABION).args(["serve", "--root", "store"])))
    };
    let report = run("split in.npy store/set.npy --stripe-size 10k --checksums");
    assert_eq!(report["subfile_count"], 2);
    assert_eq!(run("stats ./store/../store/set.npy --ranks 3"), sandbox.figures("stats in.npy"));
    run("bench io --dir store --depth 64 --pattern random --stripe-size 5000");
}

#[test]
fn a_service_without_a_path_or_a_job_says_how_to_start_it() {
    Sandbox::new().changes_nothing("serve --root .", "mpirun -n 8 app : -n 1 gabion serve");
}
