use std::process::Command;
use std::sync::LazyLock;

use gabion_tests::mpirun;

use crate::{HEAT_OUTPUT, Prefix, STRIPED_OUTPUT, succeed_apart};

pub(crate) static PREFIX: LazyLock<Prefix> = LazyLock::new(|| Prefix::install(true));

#[test]
#[ignore = "needs CMake, a C++ compiler, mpirun, HDF5 and the `mpi` feature"]
fn the_examples_run_under_mpirun() {
    let examples = PREFIX.examples();
    let run = |rank_count, name| succeed_apart(&mut mpirun(rank_count, examples.join(name)));
    assert_eq!(run(3, "striped"), STRIPED_OUTPUT);
    assert_eq!(run(5, "heat"), HEAT_OUTPUT);
    let mut lines: Vec<_> = run(4, "adopt").lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["rank 0 is even", "rank 1 is odd", "rank 2 is even", "rank 3 is odd"]);
}

#[test]
#[ignore = "needs pkg-config, mpirun, HDF5 and the `mpi` feature"]
fn every_function_works_between_processes() {
    let program =
        PREFIX.build("interface", "tests/capi/interface.c", "gabion", &mut Command::new("cc"));
    succeed_apart(&mut mpirun(4, program));
}

#[test]
#[ignore = "needs git's history, pkg-config, mpirun, HDF5 and the `mpi` feature"]
fn each_releases_program_adopts_a_communicator_with_todays_library() {
    for program in PREFIX.released("adopt.c", "mpicc") {
        assert_eq!(succeed_apart(&mut mpirun(1, program)), "rank 0 is even\n");
    }
}
