//! Runs the fuzz targets under libFuzzer. The corpus, and any input that fails, stay in
//! `target/fuzz`.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const COVERAGE: &str = "-C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=3 \
    -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-pc-table \
    -C llvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The parsers to fuzz [default: all]
    targets: Vec<String>,
    /// The time for each
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

pub(crate) fn run(Options { targets, seconds }: &Options) -> Result<()> {
    // With a target named, the flags do not reach build scripts.
    let host = shell::read(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let home = gabion_tests::workspace().join("target/fuzz");
    let host = host.trim();
    let mut build = cargo(&format!(
        "build --locked -p gabion-fuzz --example libfuzzer --features libfuzzer --target {host}"
    ));
    for package in ["gabion-fuzz", "'*'"] {
        build.arg("--config").arg(format!("profile.dev.package.{package}.opt-level=2"));
    }
    shell::run(build.env("RUSTFLAGS", COVERAGE).env("CARGO_TARGET_DIR", &home))?;
    let program = home.join(host).join("debug/examples/libfuzzer");
    let all = shell::read(&mut Command::new(&program))?;
    let mut python = Command::new(gabion_tests::python_tools().join("python"));
    shell::run(python.args(["-B", "tests/formats/fuzz_corpus.py"]).arg(home.join("corpus")))?;
    let mut failed = Vec::new();
    for target in
        if targets.is_empty() { all.lines().map(String::from).collect() } else { targets.clone() }
    {
        let corpus = home.join("corpus").join(&target);
        let scratch = tempfile::tempdir_in("/dev/shm")?;
        std::fs::create_dir_all(&corpus)?;
        let mut command = Command::new(&program);
        command
            .current_dir(corpus)
            .env("GABION_FUZZ_TARGET", &target)
            .env("TMPDIR", scratch.path());
        command.args([
            ".",
            "-timeout=10",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ]);
        command.args([
            format!("-max_total_time={seconds}"),
            format!("-artifact_prefix=../../{target}-"),
        ]);
        failed.extend(shell::run(&mut command).err().map(|_| target));
    }
    ensure!(failed.is_empty(), "these targets failed: {failed:?}");
    Ok(())
}
