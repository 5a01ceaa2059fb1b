//! The checks that need more than Rust and a C compiler, and the lints.

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::toolchain::cross;

pub(crate) fn run() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    for features in ["", "--all-features"] {
        shell::run(&mut cargo(&format!(
            "clippy --locked --workspace --all-targets {features} -- -D warnings"
        )))?;
    }
    shell::run(cargo("doc --locked --no-deps --all-features").env("RUSTDOCFLAGS", "-D warnings"))?;

    for features in
        ["", "--features gabion-core/alloc", "--features gabion-core/alloc,gabion-core/defmt"]
    {
        let build = format!(
            "build --locked -p gabion-core -p gabion-accel --no-default-features {features}"
        );
        shell::run(&mut cross(&build, "aarch64-unknown-none", "core,alloc")?)?;
    }
    let mut neon =
        cross("test --locked -p gabion-accel --test kernels", "aarch64-unknown-linux-gnu", "std")?;
    neon.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    neon.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
        "qemu-aarch64 -L /usr/aarch64-linux-gnu",
    );
    shell::run(&mut neon)?;

    // Most of these start several processes, or take gigabytes, so they run one at a time.
    shell::run(&mut cargo("test --locked --features mpi --tests -- --ignored --test-threads 1"))
}
