//! The formatters, linters and type checkers of each language.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const MAX_COLUMN_COUNT: usize = 100;
const SPACK_RECIPE: &str = "hosted/capi/package/spack_repo/gabion/packages/gabion/package.py";

pub(crate) fn rust() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    // These selections are those of other builds, whose build scripts and macros they reuse.
    let features = "--features mpi,gabion-fuzz/libfuzzer";
    let python = "-p gabion-python --features as-tested";
    let tools = "--profile xtask -p xtask -p xtask-front -p gabion-firmware";
    for selection in ["", python, &format!("{python},mpi"), features, tools] {
        let mut lint = cargo(&format!("clippy --locked --all-targets {selection} -- -D warnings"));
        // Nothing is linked, so libFuzzer need not be built.
        shell::run(lint.env("CUSTOM_LIBFUZZER_PATH", "./libunused.a"))?;
    }
    line_lengths()
}

/// Refuses a line of Rust that is too long. rustfmt leaves long comments and strings as they are.
fn line_lengths() -> Result<()> {
    let mut long_lines = Vec::new();
    for path in files_below(&["accel", "core", "firmware", "hosted", "tests"], &["rs"])? {
        for (index, line) in std::fs::read_to_string(&path)?.lines().enumerate() {
            if line.chars().count() > MAX_COLUMN_COUNT {
                long_lines.push(format!("{}:{}", path.display(), index + 1));
            }
        }
    }
    ensure!(long_lines.is_empty(), "these have over {MAX_COLUMN_COUNT} columns: {long_lines:#?}");
    Ok(())
}

pub(crate) fn other_languages() -> Result<()> {
    python()?;
    fortran()?;
    c_and_cxx()
}

fn python() -> Result<()> {
    let tools = gabion_tests::python_tools();
    let sources = "hosted/python hosted/capi/package tests/formats tests/python docs/tutorials";
    let mypy = "--cache-dir target/mypy --ignore-missing-imports --no-site-packages";
    for (tool, arguments) in [
        ("ruff", format!("check --no-cache {sources}")),
        ("ruff", format!("format --no-cache --check {sources}")),
        ("mypy", "--cache-dir target/mypy-package --strict hosted/python".into()),
        ("mypy", format!("{mypy} tests/formats")),
        ("mypy", format!("{mypy} --disallow-untyped-defs {SPACK_RECIPE}")),
        ("mypy", format!("{mypy} --follow-imports skip tests/python/bench.py")),
    ] {
        shell::run(Command::new(tools.join(tool)).args(arguments.split(' ')))?;
    }
    Ok(())
}

/// Returns the files below `folders` that end in one of these `extensions`.
fn files_below(folders: &[&str], extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::from_iter(folders.iter().map(PathBuf::from));
    let mut found = vec![];
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else if extensions.iter().any(|own| path.extension() == Some(own.as_ref())) {
                found.push(path);
            }
        }
    }
    Ok(found)
}

/// Returns the sources of the C interface and its tests that end in one of these `extensions`.
fn sources(extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = files_below(&["hosted/capi", "tests/capi"], extensions)?;
    // cbindgen writes this one.
    found.retain(|path| !path.ends_with("gabion.h"));
    Ok(found)
}

fn fortran() -> Result<()> {
    let mut fortitude = Command::new(gabion_tests::python_tools().join("fortitude"));
    shell::run(fortitude.arg("check").args(sources(&["f90", "F90"])?))?;
    // The compiler checks the standard. A callback must take the arguments that it does not use.
    let modules = tempfile::tempdir()?;
    let mut compiler = Command::new("mpifort");
    compiler.args(["-fsyntax-only", "-std=f2018", "-Wall", "-Wextra", "-Werror"]);
    compiler.args(["-Wno-unused-dummy-argument", "-DGABION_HAS_MPI", "-J"]).arg(modules.path());
    shell::run(compiler.args(xtask_front::fortran_sources()).args(sources(&["f90"])?))
}

fn c_and_cxx() -> Result<()> {
    let all = sources(&["c", "cpp", "h", "hpp"])?;
    shell::run(Command::new("clang-format").args(["--dry-run", "-Werror"]).args(all))?;
    let mpi_flags = shell::read(Command::new("mpicc").arg("--showme:compile"))?;
    let fortran_headers = shell::read(Command::new("gfortran").arg("-print-file-name=include"))?;
    for (extension, standard) in [("c", "-std=c11"), ("cpp", "-std=c++17")] {
        let mut tidy = Command::new("clang-tidy");
        tidy.args(["--quiet", "--header-filter=capi/"]).args(sources(&[extension])?);
        tidy.args(["--", standard, "-D_GNU_SOURCE", "-Ihosted/capi/include", "-Ihosted/capi/hdf5"]);
        tidy.args(mpi_flags.split_whitespace()).args(["-idirafter", fortran_headers.trim()]);
        shell::run(tidy.arg("-isystem").arg(gabion_tests::peers("io").join("include")))?;
    }
    Ok(())
}
