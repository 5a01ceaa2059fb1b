use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use gabion::io::{Options, Server};

use crate::{HEAT_OUTPUT, Prefix, STRIPED_OUTPUT, succeed_apart};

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
#[ignore = "needs git's history, pkg-config and a C++ compiler"]
fn each_releases_programs_run_with_its_header_and_todays_library() {
    for (source, compiler, output) in
        [("striped.c", "cc", STRIPED_OUTPUT), ("heat.cpp", "c++", HEAT_OUTPUT)]
    {
        for program in PREFIX.released(source, compiler) {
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
