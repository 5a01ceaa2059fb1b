use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gabion::io::{Options, Server};
use gabion_tests::{cargo, mpirun, peers, shared, workspace};

use crate::{HEAT_OUTPUT, PARTICLES_OUTPUT, Prefix, STRIPED_OUTPUT, cxx_compiler, succeed_apart};

static PREFIX: LazyLock<Prefix> = LazyLock::new(|| Prefix::install(false));

fn valgrind(program: &Path) -> Command {
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--error-exitcode=9", "--fair-sched=yes", "--leak-check=full"]);
    command.args(["--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]).arg(program);
    command
}

#[test]
#[ignore = "needs CMake, a C++ compiler and Valgrind"]
fn the_examples_are_clean_under_valgrind() {
    let examples = PREFIX.examples();
    assert_eq!(succeed_apart(&mut valgrind(&examples.join("striped"))), STRIPED_OUTPUT);
    assert_eq!(succeed_apart(&mut valgrind(&examples.join("heat"))), HEAT_OUTPUT);
    assert_eq!(succeed_apart(&mut valgrind(&examples.join("particles"))), PARTICLES_OUTPUT);
}

#[test]
#[ignore = "needs pkg-config and Valgrind"]
fn every_function_works_and_refuses_nonsense() {
    let program =
        PREFIX.build("interface", "tests/capi/interface.c", "gabion", &mut Command::new("cc"));
    let home = tempfile::tempdir().unwrap();
    let server = Server::bind(home.path().join("memory"), home.path()).unwrap();
    std::thread::spawn(|| server.serve(&Options::new(), || false));
    succeed_apart(valgrind(&program).args([home.path().join("memory"), home.path().join("set")]));
}

#[test]
#[ignore = "needs pkg-config, a C++ compiler and Valgrind"]
fn the_whole_runtime_works_from_c_and_cxx() {
    for (program, arguments) in PREFIX.runtime_tests() {
        succeed_apart(valgrind(&program).args(arguments));
    }
}

#[test]
#[ignore = "needs pkg-config and gfortran"]
fn the_fortran_module_takes_arrays_of_any_type_and_rank() {
    let mut compiler = Command::new("gfortran");
    compiler.args(["-std=f2018", "-fcheck=bounds"]);
    let program = PREFIX.build("module", "tests/capi/module.f90", "gabion-fortran", &mut compiler);
    succeed_apart(Command::new(program).arg(workspace().join("tests/data/fortran_checkpoint_v1")));
}

#[test]
#[ignore = "needs pkg-config, a C++ compiler and the DIY peer"]
fn the_cxx_workloads_have_the_checksums_of_diy_in_no_more_lines() {
    let source = "tests/capi/workloads.cpp";
    let program = PREFIX.build("workloads", source, "gabion", &mut cxx_compiler());
    let checksum = |mut command: Command, line: &str| {
        let report = succeed_apart(command.args(line.split(' ')).args(["--rounds", "3"]));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["checksum"].to_string()
    };
    for line in [
        "halo-small --blocks 27",
        "halo-large --blocks 27 --bytes 32768 --threads 2",
        "swap-reduce --blocks 8 --bytes 65536",
        "all-to-all --blocks 12",
        "iexchange --blocks 27",
        "out-of-core --blocks 27 --bytes 4096",
    ] {
        let peer = mpirun(1, peers("blocks").join("bin/diy_peer"));
        assert_eq!(checksum(Command::new(&program), line), checksum(peer, line), "{line}");
    }
    let line_count = |path: PathBuf| fs::read_to_string(path).unwrap().lines().count();
    assert!(line_count(workspace().join(source)) <= line_count(shared("peers/diy_peer.cpp")));
}

#[test]
#[ignore = "needs MPI's compiler"]
fn an_hdf5_that_is_old_or_serial_is_refused_before_anything_is_built() {
    for (parallel, reason) in [("#define H5_HAVE_PARALLEL 1", "1.14.6 or later"), ("", "parallel")]
    {
        let hdf5 = tempfile::tempdir().unwrap();
        let version = "#define H5_VERSION_GE(a, b, c) (a * 10000 + b * 100 + c <= 11405)";
        fs::create_dir(hdf5.path().join("include")).unwrap();
        fs::write(hdf5.path().join("include/H5public.h"), [parallel, version].join("\n")).unwrap();
        let mut command = cargo("xtask install --prefix");
        command.arg(hdf5.path().join("prefix")).env("HDF5_DIR", hdf5.path());
        let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(errors.contains(reason) && !hdf5.path().join("prefix").exists(), "{errors}");
    }
}

#[test]
#[ignore = "needs git's history, pkg-config and a C++ compiler"]
fn each_releases_programs_run_with_its_header_and_todays_library() {
    for (source, compiler, output) in
        [("striped.c", "cc", STRIPED_OUTPUT), ("heat.cpp", "c++", HEAT_OUTPUT)]
    {
        for program in PREFIX.released(source, || Command::new(compiler)) {
            assert_eq!(succeed_apart(&mut Command::new(program)), output);
        }
    }
    // This one calls every function, and so needs every symbol, constant and struct as it was.
    for release in gabion_tests::releases() {
        let mut compiler = Command::new("cc");
        compiler.arg("-I").arg(release.join("hosted/capi/include"));
        let source = release.join("tests/capi/interface.c");
        let program = PREFIX.build("released", source.to_str().unwrap(), "gabion", &mut compiler);
        succeed_apart(&mut Command::new(program));
    }
}
