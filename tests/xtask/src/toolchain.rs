//! Cargo for another target, also where rustup cannot fetch that target's libraries.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{cargo, read, run};

/// Returns a Cargo command for `target`. If the target is not installed, the standard `libraries`
/// that the build needs are compiled from conda-forge's copy of their source.
pub(crate) fn cross(arguments: &str, target: &str, libraries: &str) -> Result<Command> {
    let mut command = cargo(&format!("{arguments} --target {target}"));
    let installed =
        read(Command::new("rustc").args(["--print", "target-libdir", "--target", target]))?;
    if Path::new(installed.trim()).exists() {
        return Ok(command);
    }
    let version = read(Command::new("rustc").arg("--version"))?;
    let version = version.split_whitespace().nth(1).context("rustc names its version")?;
    let prefix = gabion_tests::workspace().join(format!("target/rust-src-{version}"));
    let source = prefix.join("lib/rustlib/src/rust/library");
    if !source.exists() {
        let mut fetch = Command::new("micromamba");
        fetch.args([
            "create",
            "--yes",
            "--quiet",
            "--no-deps",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        run(fetch.arg(&prefix).arg(format!("rust-src={version}")))
            .with_context(|| format!("run `rustup target add {target}`, or install micromamba"))?;
    }
    command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    // That variable changes how macros are built, so they must not be those of the other builds.
    command.env("CARGO_BUILD_BUILD_DIR", gabion_tests::workspace().join("target/bootstrap"));
    command.arg(format!("-Zbuild-std={libraries}"));
    Ok(command)
}
