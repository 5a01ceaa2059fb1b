//! The examples work, and print what their page shows.
//!
//! The `sh` blocks of a page run in their order, in one shell and in a folder of their own. A
//! `text` block directly behind one is a part of what it must print. Doctests run the `rust`
//! blocks, and `tests/python/test_notebook.py` the `python` blocks.

use std::fmt::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use gabion_tests::{Mpi, outside_cargo, workspace};

use super::{Page, manual_and_readme};
use crate::{GABION, Sandbox};

/// The line that is printed behind each block, to tell their outputs apart.
const SEPARATOR: &str = "--- end of block ---";

/// One `sh` block.
struct Example<'a> {
    script: &'a str,
    /// What the page shows as its output.
    shown: &'a str,
}

fn examples(page: &Page) -> Vec<Example<'_>> {
    let mut examples = Vec::new();
    let mut blocks = page.blocks().peekable();
    while let Some(block) = blocks.next() {
        if block.language == "sh" {
            let output = blocks.next_if(|next| next.language == "text");
            let shown = output.map_or("", |output| output.content);
            examples.push(Example { script: block.content, shown });
        }
    }
    examples
}

fn needs_mpi(page: &Page) -> bool {
    let launches = |script: &str| script.contains("mpirun ") || script.contains("srun ");
    examples(page).iter().any(|example| launches(example.script))
}

/// Returns the shell's definitions of the launchers, and of the prefix of a parallel HDF5.
fn mpi_definitions() -> String {
    let [system, version_5] = [Mpi::System, Mpi::OpenMpi5].map(Mpi::launcher);
    let hdf5 = Mpi::System.hdf5();
    format!(
        "system_mpirun() {{ command {system:?} \"$@\"; }}\n\
         mpirun_5() {{ {version_5:?} \"$@\"; }}\n\
         export HDF5_DIR={hdf5:?}\n"
    )
}

/// Creates a folder that has the parts of a checkout which the examples name.
fn checkout() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in [".cargo", "hosted", "tests"] {
        symlink(workspace().join(name), sandbox.path(name)).unwrap();
    }
    std::fs::create_dir(sandbox.path("target")).unwrap();
    symlink(Path::new(GABION).parent().unwrap(), sandbox.path("target/release")).unwrap();
    sandbox
}

/// Runs the examples of `page` behind these `definitions`. Returns how many outputs it compared.
fn run(page: &Page, definitions: &str) -> usize {
    let examples = examples(page);
    let mut script = format!("{}\n{definitions}", include_str!("stand_ins.sh"));
    for example in &examples {
        writeln!(script, "{}echo '{SEPARATOR}'", example.script).unwrap();
    }

    let sandbox = checkout();
    let mut shell = outside_cargo("bash");
    shell.args(["-ec", &script]).current_dir(&sandbox.0);
    shell.env("WORKSPACE", workspace()).env("CARGO", env!("CARGO"));
    // Cargo's library path would hide a wrong one in what an example installs.
    let output = shell.env_remove("LD_LIBRARY_PATH").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?} has failed:\n{printed}{errors}", page.path);

    assert_eq!(printed.matches(SEPARATOR).count(), examples.len(), "{:?} ends early", page.path);
    for (example, printed) in examples.iter().zip(printed.split(SEPARATOR)) {
        let shown = example.shown;
        assert!(printed.contains(shown), "{:?} shows\n{shown}and not\n{printed}", page.path);
    }
    examples.iter().filter(|example| !example.shown.is_empty()).count()
}

#[test]
#[ignore = "needs cargo, to run an example"]
fn the_commands_print_what_the_manual_shows() {
    let mut compared_count = 0;
    for page in manual_and_readme().iter().filter(|page| !needs_mpi(page)) {
        compared_count += run(page, "");
    }
    assert!(compared_count >= 10);
}

#[test]
#[ignore = "needs Open MPI 4 and 5, the `mpi` feature, pkg-config and ../shared"]
fn under_mpi_the_commands_print_what_the_manual_shows() {
    let definitions = mpi_definitions();
    let mut compared_count = 0;
    for page in manual_and_readme().iter().filter(|page| needs_mpi(page)) {
        compared_count += run(page, &definitions);
    }
    assert!(compared_count >= 3);
}

#[test]
fn each_page_with_rust_is_a_doctest() {
    let doctests = include_str!("../../src/lib.rs");
    for page in manual_and_readme() {
        let has_rust = page.blocks().any(|block| block.language == "rust");
        let is_included = doctests.contains(&format!("../../{}", page.path.display()));
        assert_eq!(has_rust, is_included, "{:?} in tests/src/lib.rs", page.path);
    }
}
