//! The HDF5 driver in the place of MPI-IO, and its defaults.

use std::fs;
use std::path::Path;
use std::process::Command;

use gabion::io::Copier;
use gabion_tests::{Hosts, Mpi, mpirun};

use crate::mpi::PREFIX;
use crate::mpi_hdf5::{Folder, PROGRAMS};
use crate::{succeed, succeed_apart};

/// Returns a command that starts `program` under the preload library.
pub(crate) fn preloaded(rank_count: u32, program: &Path, config: &str) -> Command {
    let mut command = mpirun(rank_count, "env");
    command.arg(preload_variable()).arg(format!("HDF5_DRIVER_CONFIG={config}")).arg(program);
    command
}

fn preload_variable() -> String {
    format!("LD_PRELOAD={}", PREFIX.0.join("lib/libgabion_hdf5_preload.so").display())
}

#[test]
#[ignore = "needs root, network namespaces, mpirun, HDF5 and the `mpi` feature"]
fn ranks_on_several_hosts_get_a_subfile_for_each_host() {
    let (hosts, folder) = (Hosts::new(2, "10gbit"), Folder::new());
    let mut command = hosts.mpirun(2, "env");
    command.arg(preload_variable()).arg(&PROGRAMS[0]).current_dir(folder.0.path());
    succeed(command.args("mpio collective create extend verify-1".split(' ')));
    assert_eq!(folder.subfile_count("data.h5"), 2);
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_program_for_mpi_io_finds_all_as_it_expects() {
    let program = PREFIX.build_with_hdf5("stand_in", "tests/capi/stand_in.c", "gabion-hdf5", "-g0");
    let [plain, set] =
        [("plain", "layout=plain"), ("set", "subfiles=3")].map(|(layout, config)| {
            let folder = tempfile::tempdir().unwrap();
            succeed(preloaded(2, &program, config).arg(layout).current_dir(folder.path()));
            folder
        });
    assert_eq!(plain.path().read_dir().unwrap().count(), 1);
    let fuse = |world: &gabion::World| Copier::new(world).fuse_and_remove(set.path(), None);
    gabion::World::builder().run(fuse).unwrap();
    for folder in [plain, set] {
        let bytes = fs::read(folder.path().join("noted.h5")).unwrap();
        assert!(bytes.starts_with(b"a note\0") && bytes[512..].starts_with(b"\x89HDF"));
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn collective_transfers_of_random_selections_match_a_model() {
    let source = "tests/capi/selections.c";
    let program = PREFIX.build_with_hdf5("selections", source, "gabion-hdf5", "-O1");
    for (rank_count, seeds) in [(1, ["0", "9"]), (2, ["10", "40"]), (3, ["40", "55"])] {
        succeed_apart(mpirun(rank_count, &program).args(seeds));
    }
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn a_million_interleaved_runs_take_few_write_calls() {
    let program = PREFIX.build_with_hdf5("bench_hdf5", "tests/capi/bench_hdf5.c", "", "-O1");
    let costs = succeed_apart(preloaded(2, &program, "").args(["out.h5", "interleaved"]));
    let write_call_count: u32 = costs.split_whitespace().last().unwrap().parse().unwrap();
    assert!(write_call_count <= 64, "{costs}");
}

#[test]
#[ignore = "needs mpirun, HDF5 and the `mpi` feature"]
fn ranks_that_open_files_alone_need_no_configuration() {
    let folders = [(); 3].map(|()| Folder::new());
    let lines =
        ["only-rank-0 create extend verify-1", "alone create", "last-rank-is-late create-empty"];
    // Each of these waits for a meeting that never comes, so they wait side by side.
    let [first_alone, each_alone, late] = std::thread::scope(|scope| {
        let run = |index: usize| {
            let mut command = folders[index].unchanged(2, &format!("default {}", lines[index]), "");
            scope.spawn(move || command.env_remove("LD_LIBRARY_PATH").output().unwrap())
        };
        [0, 1, 2].map(run).map(|thread| thread.join().unwrap())
    });
    assert!(first_alone.status.success(), "{first_alone:?}");
    assert!(each_alone.status.success(), "{each_alone:?}");
    folders[1].subfile_count("data-1.h5");
    assert!(String::from_utf8_lossy(&late.stderr).contains("comm=world"), "{late:?}");
    // A stub, a config and a subfile, and no trace of the meeting.
    assert_eq!(folders[0].0.path().read_dir().unwrap().count(), 3);
    succeed(&mut folders[0].unchanged(2, "default only-rank-0 verify-1", ""));
    succeed(&mut folders[0].unchanged(2, "default collective verify-1", ""));
}

#[test]
#[ignore = "needs mpirun, HDF5 with its tools, and the `mpi` feature"]
fn ph5diff_compares_a_set_with_a_plain_file() {
    let [set, plain] = [(); 2].map(|()| Folder::new());
    set.run(2, "gabion create");
    succeed(&mut plain.unchanged(2, "default create", "layout=plain"));
    let compare = || {
        let mut command = mpirun(3, Mpi::chosen().hdf5().join("bin/ph5diff"));
        command.args([&set, &plain].map(|folder| folder.0.path().join("data.h5")));
        command.env("HDF5_PLUGIN_PATH", PREFIX.0.join("lib/hdf5/plugin"));
        command.env("HDF5_DRIVER", "gabion").env_remove("LD_LIBRARY_PATH").output().unwrap()
    };
    let same = compare();
    assert!(same.status.success() && same.stdout.is_empty(), "{same:?}");
    set.run(2, "gabion extend");
    let different = compare();
    assert!(String::from_utf8_lossy(&different.stdout).contains("difference"), "{different:?}");
}
