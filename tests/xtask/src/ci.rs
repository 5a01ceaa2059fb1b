//! The checks that need more than Rust and a C compiler, and the lints.

use std::process::Command;

use anyhow::Result;

use crate::dpu;
use crate::shell::{self, cargo};
use crate::toolchain::cross;

pub(crate) fn run() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    // These selections are those of other builds, whose build scripts and macros they reuse.
    for selection in ["", "--features mpi", "--profile xtask -p xtask -p gabion-firmware"] {
        shell::run(&mut cargo(&format!(
            "clippy --locked --all-targets {selection} -- -D warnings"
        )))?;
    }
    shell::run(cargo("doc --locked --no-deps --features mpi").env("RUSTDOCFLAGS", "-D warnings"))?;

    let tools = gabion_tests::python_tools();
    for (tool, arguments) in [
        ("ruff", "check --no-cache"),
        ("ruff", "format --no-cache --check --line-length 100"),
        ("mypy", "--cache-dir target/mypy --ignore-missing-imports --no-site-packages"),
    ] {
        shell::run(Command::new(tools.join(tool)).args(arguments.split(' ')).arg("tests/formats"))?;
    }

    for features in
        ["", "--features gabion-core/alloc", "--features gabion-core/alloc,gabion-core/defmt"]
    {
        let build = format!(
            "build --locked -p gabion-core -p gabion-accel --no-default-features {features}"
        );
        shell::run(unoptimized(&mut cross(&build, "aarch64-unknown-none", "core,alloc")?))?;
    }
    let mut lint = cross("clippy --locked -p gabion-firmware", dpu::TARGET, "core")?;
    shell::run(unoptimized(&mut lint).args(["--", "-D", "warnings"]))?;
    dpu::build()?;

    for arguments in
        ["test --locked -p gabion-accel --test kernels", "build --locked -p gabion-cli"]
    {
        let mut command = cross(arguments, "aarch64-unknown-linux-gnu", "std")?;
        // Only the kernels are worth optimizing here.
        unoptimized(&mut command)
            .args(["--config", "profile.dev.package.gabion-accel.opt-level=2"]);
        command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        command.env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
        );
        shell::run(&mut command)?;
    }

    // Most of these start several processes, or take gigabytes, so they run one at a time.
    let targets = "--test core --test runtime --test cli";
    shell::run(&mut cargo(&format!(
        "test --locked --features mpi {targets} -- --ignored --test-threads 1"
    )))
}

fn unoptimized(cargo: &mut Command) -> &mut Command {
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
}
