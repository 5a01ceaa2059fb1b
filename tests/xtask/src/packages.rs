//! Tries what is committed in each way that a user can get it. That is several builds from nothing,
//! which CI has no time for, so it is run before a release.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gabion_tests::{outside_cargo, workspace};

use crate::shell::{self, cargo};

pub(crate) const PACKAGE: &str = "package --locked --workspace --exclude gabion-fuzz \
    --exclude gabion-python --exclude gabion-sim --exclude gabion-tests --exclude xtask*";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const CRATES: [&str; 7] = [
    "gabion",
    "gabion-accel",
    "gabion-capi",
    "gabion-cli",
    "gabion-core",
    "gabion-firmware",
    "gabion-volume",
];

pub(crate) fn run() -> Result<()> {
    let home = tempfile::tempdir()?;
    let (home, url) = (home.path(), format!("file://{}", workspace().display()));
    // The builds share their dependencies, and only have to work.
    let apart = |arguments: &str| {
        let mut command = cargo(arguments);
        command
            .env("CARGO_TARGET_DIR", home.join("target"))
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        command
    };
    let install = |arguments: &str| {
        let mut command = apart(&format!("install --debug --force --root . {arguments}"));
        command.current_dir(home);
        command
    };

    shell::run(&mut apart(PACKAGE))?;
    let mut from_crates = install(&format!("--path gabion-cli-{VERSION}"));
    for name in CRATES {
        let folder = format!("{name}-{VERSION}");
        shell::run(
            Command::new("tar")
                .current_dir(home)
                .args(["xf", &format!("target/package/{folder}.crate")]),
        )?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(home.join(&folder).join(file).is_file(), "{name} has no {file}");
        }
        from_crates
            .args(["--config", &format!("patch.crates-io.{name}.path={:?}", home.join(folder))]);
    }
    shell::run(&mut from_crates)?;
    label(Command::new("bin/gabion"), home)?;

    shell::run(install("--locked gabion-cli --git").arg(&url))?;
    label(Command::new("bin/gabion"), home)?;

    for source in [workspace().display().to_string(), format!("git+{url}")] {
        shell::run(
            Command::new("python3").args(["-m", "venv", "--clear", "python"]).current_dir(home),
        )?;
        let mut pip = outside_cargo(home.join("python/bin/pip"));
        pip.args(["install", "--quiet", &source]).env("CARGO_TARGET_DIR", home.join("target"));
        shell::run(
            pip.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_PROFILE_RELEASE_LTO", "off"),
        )?;
        label(Command::new("python/bin/gabion"), home)?;
    }

    let readme = fs::read_to_string("README.md")?;
    let example = readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
    shell::run(apart("new --vcs none example").current_dir(home))?;
    fs::write(home.join("example/src/main.rs"), example.context("the README has an example")?)?;
    shell::run(apart("add gabion --git").arg(&url).current_dir(home.join("example")))?;
    shell::run(apart("run").current_dir(home.join("example")))?;

    shell::run(
        install("--locked gabion-cli --features mpi --git").arg(&url).env("MPICC", "mpicc.mpich"),
    )?;
    let mut launcher = Command::new("mpirun.mpich");
    launcher.args(["-n", "3", "bin/gabion"]);
    label(launcher, home)
}

/// Runs the README's first command outside the checkout.
fn label(mut command: Command, home: &Path) -> Result<()> {
    fs::copy("tests/data/brain.npy", home.join("brain.npy"))?;
    command.current_dir(home).args("label brain.npy labels.npy --threshold 200 --json".split(' '));
    let figures: serde_json::Value = serde_json::from_str(&shell::read(&mut command)?)?;
    ensure!(figures["count"] == 759, "{command:?} printed {figures}");
    Ok(())
}
