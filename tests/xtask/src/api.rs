//! The public API of each crate, as a list in `tests/api`. What a release has in it must stay.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const CRATES: [&str; 5] =
    ["gabion", "gabion_accel", "gabion_core", "gabion_firmware", "gabion_volume"];
/// Rustdoc's JSON is not stable. Cargo must not see the variable, or it would build everything anew.
const RUSTDOC: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n";

/// Calls `each` with the path and the text of each list. Any warning of rustdoc's is an error.
fn lists(each: impl Fn(&str, String) -> Result<()>) -> Result<()> {
    let wrapper = gabion_tests::workspace().join("target/rustdoc");
    fs::write(&wrapper, RUSTDOC)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let mut command = cargo(
        "doc --locked --no-deps --lib --workspace --exclude xtask --features mpi --target-dir target",
    );
    command
        .env("RUSTDOC", wrapper)
        .env("RUSTDOCFLAGS", "-D warnings -Z unstable-options --output-format json");
    shell::run(&mut command)?;
    CRATES.iter().try_for_each(|name| {
        let builder = public_api::Builder::from_rustdoc_json(format!("target/doc/{name}.json"));
        let items = builder.omit_blanket_impls(true).build()?.to_string();
        // Of the traits that the compiler adds, programs rely on `Send` and `Sync`.
        let is_kept = |line: &&str| {
            !["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for"]
                .iter()
                .any(|name| line.contains(name))
        };
        each(
            &format!("tests/api/{name}.txt"),
            items.split_inclusive('\n').filter(is_kept).collect(),
        )
    })
}

pub(crate) fn write() -> Result<()> {
    lists(|path, text| Ok(fs::write(path, text)?))
}

pub(crate) fn check() -> Result<()> {
    lists(|path, new| {
        let old = fs::read_to_string(path)?;
        for (sign, these, others) in [('-', &old, &new), ('+', &new, &old)] {
            these
                .lines()
                .filter(|line| !others.lines().any(|other| other == *line))
                .for_each(|line| eprintln!("{sign} {line}"));
        }
        ensure!(
            old == new,
            "the API differs from {path}; if that only adds to it, run `cargo xtask api`"
        );
        Ok(())
    })
}
