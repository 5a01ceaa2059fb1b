use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use gabion::io::{Copier, Options, Verifier, inspect, relink};
use gabion_tests::mpirun;

use crate::mpi::PREFIX;
use crate::mpi_stand_in::preloaded;
use crate::succeed;

/// `datasets.c`: as it is, and linked with the driver.
pub(crate) static PROGRAMS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let source = "tests/capi/datasets.c";
    [("plain", "", "-UHAS_GABION"), ("linked", "gabion-hdf5", "-DHAS_GABION")]
        .map(|(name, package, flag)| PREFIX.build_with_hdf5(name, source, package, flag))
});

pub(crate) struct Folder(pub(crate) tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, rank_count: u32, line: &str) -> Command {
        let access = line.split(' ').next().unwrap();
        let program = &PROGRAMS[usize::from(["gabion", "threads"].contains(&access))];
        let mut command =
            if access == "serial" { Command::new(program) } else { mpirun(rank_count, program) };
        command.args(line.split(' ')).current_dir(self.0.path());
        command.env("H5FD_SUBFILING_STRIPE_SIZE", "3000").env("H5FD_SUBFILING_IOC_PER_NODE", "2");
        command
    }

    /// Returns the command with the driver chosen by the environment.
    pub(crate) fn unchanged(&self, rank_count: u32, line: &str, config: &str) -> Command {
        let mut command = self.command(rank_count, line);
        command.env("HDF5_PLUGIN_PATH", PREFIX.0.join("lib/hdf5/plugin"));
        command.env("HDF5_DRIVER", "gabion").env("HDF5_DRIVER_CONFIG", config);
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, rank_count: u32, line: &str) -> String {
        succeed(&mut self.command(rank_count, line))
    }

    #[track_caller]
    pub(crate) fn subfile_count(&self, name: &str) -> u32 {
        let set = inspect(self.0.path().join(name), &Options::new()).unwrap();
        assert_eq!((set.problems, set.is_linked), (vec![], true));
        set.subfile_count
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn every_kind_of_dataset_and_transfer_works_without_thread_support() {
    let all = "create verify-0 extend verify-1 extend verify-2";
    let modes = format!("{all} collective {all} datatypes {all} collective-metadata {all}");
    for (rank_count, access) in [(1, "gabion"), (2, "gabion"), (4, "gabion"), (4, "threads")] {
        let folder = Folder::new();
        folder.run(rank_count, &format!("{access} {modes}"));
        assert_eq!(folder.subfile_count("data.h5"), 3);
        folder.run(3, &format!("{access} verify-2 delete"));
        assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn each_driver_reads_and_extends_the_others_sets() {
    for [first, second] in
        [["gabion", "subfiling"], ["subfiling", "gabion"], ["subfiling oldest-format", "gabion"]]
    {
        let folder = Folder::new();
        folder.run(2, &format!("{first} create"));
        folder.run(3, &format!("{second} verify-0 extend"));
        folder.run(2, &format!("{first} verify-1 extend"));
        folder.run(1, &format!("{second} verify-2"));
        folder.subfile_count("data.h5");
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn checksums_follow_our_driver_and_are_renewed_after_hdf5s_own() {
    let (folder, world) = (Folder::new(), gabion::World::builder().local().build().unwrap());
    let verify = |renews| Verifier::new(&world).renew(renews).run(folder.0.path().join("data.h5"));
    for creator in ["gabion", "subfiling"] {
        folder.run(2, &format!("{creator} create"));
        verify(true).unwrap();
        folder.run(1, "gabion verify-0 extend");
        assert_eq!(verify(false).unwrap().problems, [""; 0]);
        folder.run(2, "subfiling verify-1 extend");
        assert!(!verify(false).unwrap().damage.is_empty());
        assert!(!folder.command(1, "gabion verify-2").output().unwrap().status.success());
        verify(true).unwrap();
        assert_eq!(verify(false).unwrap().problems, [""; 0]);
        folder.run(2, "gabion verify-2");
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn the_environment_gives_an_unchanged_program_the_driver() {
    let steps = "create extend collective verify-1";
    let folder = Folder::new();
    succeed(&mut folder.unchanged(
        1,
        &format!("serial {steps} open-twice"),
        " Subfiles=5, sync=1\r\n",
    ));
    assert_eq!(folder.subfile_count("data.h5"), 5);
    succeed(&mut folder.unchanged(4, &format!("default {steps}"), "subfiles=2"));
    assert_eq!(folder.subfile_count("data.h5"), 2);
    succeed(&mut folder.unchanged(2, &format!("default alone {steps}"), "comm=none"));
    assert_eq!(folder.subfile_count("data-1.h5"), 1);
    let mut command = preloaded(2, &PROGRAMS[0], "subfiles=4");
    succeed(command.arg("mpio").args(steps.split(' ')).current_dir(folder.0.path()));
    assert_eq!(folder.subfile_count("data.h5"), 4);
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_plain_file_is_read_and_extended_in_place() {
    let folder = Folder::new();
    folder.run(1, "serial create");
    folder.run(2, "gabion verify-0 extend");
    folder.run(1, "serial verify-1");
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_file_that_was_flushed_and_never_closed_is_whole() {
    for (rank_count, line) in [
        (1, "serial create-and-die"),
        (1, "serial create-and-forget"),
        (2, "default create-and-forget"),
    ] {
        let folder = Folder::new();
        succeed(&mut folder.unchanged(rank_count, line, "subfiles=3 stripe_bytes=4096"));
        succeed(&mut folder.unchanged(1, "serial verify-0", ""));
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_failure_of_the_storage_reaches_the_ranks_that_it_concerns() {
    for rank_count in [1, 2, 4] {
        let output = Folder::new().run(rank_count, "gabion suffer");
        assert_eq!(output.matches("suffered").count(), rank_count as usize);
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_wrong_configuration_is_named() {
    for (line, config, cause) in [
        ("serial create", "subfiles=4k", "whole number"),
        ("serial create", "subfiles = 4", "KEY=VALUE"),
        ("serial create", "stripes=4", "\"stripes\" is none of"),
        ("default create", "io=concentrators", "needs MPI_THREAD_MULTIPLE"),
        ("default alone create", "comm=world", "comm=none"),
        ("serial create", "layout=plain subfiles=2", "has no subfiles"),
    ] {
        let folder = Folder::new();
        let output = folder.unchanged(2, line, config).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(cause), "{config}: {errors}");
        assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn the_driver_reads_what_a_serial_program_wrote_to_the_stub() {
    let folder = Folder::new();
    folder.run(2, "gabion create");
    let fuse = |world: &gabion::World| Copier::new(world).fuse(folder.0.path(), None);
    gabion::World::builder().run(fuse).unwrap();
    folder.run(1, "serial verify-0 extend");
    folder.run(2, "gabion verify-1 extend");
    folder.run(1, "serial verify-2");
    // A new set takes the place of both, and a serial rewrite takes its place in turn.
    folder.run(2, "gabion create extend");
    folder.subfile_count("data.h5");
    folder.run(1, "serial create");
    folder.run(2, "gabion verify-0");
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn the_object_headers_in_hdf5s_own_stub_are_not_taken_for_a_file() {
    for (rank_count, access) in [(1, "subfiling"), (3, "subfiling"), (2, "subfiling oldest-format")]
    {
        let folder = Folder::new();
        let stub = folder.0.path().join("data.h5");
        folder.run(rank_count, &format!("{access} create extend"));
        gabion_tests::set_time(&stub, SystemTime::now() + Duration::from_secs(60));
        folder.run(1, "gabion verify-1");

        // This copy has no holes, and its stub is its newest file.
        let copy = Folder::new();
        succeed(
            Command::new("cp")
                .args(["-r", "--sparse=never"])
                .arg(folder.0.path().join("."))
                .arg(copy.0.path()),
        );
        let stub = copy.0.path().join("data.h5");
        gabion_tests::set_time(&stub, SystemTime::now() + Duration::from_secs(60));
        copy.run(1, "gabion verify-1");
        relink(&stub, &Options::new()).unwrap();
        copy.run(2, "gabion verify-1 extend");
        let fuse = |world: &gabion::World| Copier::new(world).fuse_and_remove(&stub, None);
        gabion::World::builder().run(fuse).unwrap();
        copy.run(1, "serial verify-2");
    }
}
