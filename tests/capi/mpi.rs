use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use gabion_tests::{Mpi, mpirun, workspace};

use crate::{HEAT_OUTPUT, PARTICLES_OUTPUT, Prefix, STRIPED_OUTPUT, succeed, succeed_apart};

pub(crate) static PREFIX: LazyLock<Prefix> = LazyLock::new(|| Prefix::install(true));

#[test]
#[ignore = "needs CMake, a C++ compiler, gfortran, mpirun, HDF5 and the `mpi` feature"]
fn the_examples_run_under_mpirun() {
    let examples = PREFIX.examples();
    let run = |rank_count, name| succeed_apart(&mut mpirun(rank_count, examples.join(name)));
    assert_eq!(run(3, "striped"), STRIPED_OUTPUT);
    assert_eq!(run(5, "heat"), HEAT_OUTPUT);
    assert_eq!(run(3, "particles"), PARTICLES_OUTPUT);
    let mut lines: Vec<_> = run(4, "adopt").lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["rank 0 is even", "rank 1 is odd", "rank 2 is even", "rank 3 is odd"]);

    // The Fortran example restarts on other numbers of ranks, and ends as if it had never stopped.
    let plate_after = |runs: &[(u32, &str, &str)]| {
        let folder = tempfile::tempdir().unwrap();
        for &(rank_count, first_step, last_step) in runs {
            let mut command = mpirun(rank_count, examples.join("restart"));
            let output = succeed(command.arg(last_step).current_dir(folder.path()));
            assert_eq!(output, format!("steps {first_step} to {last_step}: 1000.000\n"));
        }
        fs::read(folder.path().join("plate.raw")).unwrap()
    };
    let restarted = plate_after(&[(2, "0", "7"), (5, "7", "12"), (3, "12", "20")]);
    assert!(restarted == plate_after(&[(1, "0", "20")]) && restarted.len() == 24 * 16 * 8);
}

#[test]
#[ignore = "needs pkg-config, gfortran, mpirun, HDF5 and the `mpi` feature"]
fn the_fortran_module_works_between_processes() {
    let source = "tests/capi/module.f90";
    let program = PREFIX.build("module", source, "gabion-fortran", &mut Command::new("mpifort"));
    succeed_apart(mpirun(5, program).arg(workspace().join("tests/data/fortran_checkpoint_v1")));
}

#[test]
#[ignore = "needs pkg-config, a C++ compiler, mpirun, HDF5 and the `mpi` feature"]
fn every_function_works_between_processes() {
    let program =
        PREFIX.build("interface", "tests/capi/interface.c", "gabion", &mut Command::new("cc"));
    succeed_apart(&mut mpirun(4, program));
    for (program, arguments) in PREFIX.runtime_tests() {
        succeed_apart(mpirun(3, program).args(arguments));
    }
}

#[test]
#[ignore = "needs git's history, pkg-config, mpirun, HDF5 and the `mpi` feature"]
fn each_releases_program_adopts_a_communicator_with_todays_library() {
    for program in PREFIX.released("adopt.c", || Mpi::chosen().mpicc()) {
        assert_eq!(succeed_apart(&mut mpirun(1, program)), "rank 0 is even\n");
    }
}
