//! Runs the Rust examples of each release against today's code.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const MANIFEST: &str = r#"
[workspace]

[package]
name = "released-examples"
edition = "2024"

[dependencies]
bytemuck = { version = "1", features = ["derive"] }
gabion = { path = "../../../hosted" }
gabion-core = { path = "../../../core" }
heapless = "0.9"
serde = { version = "1", features = ["derive"] }
tempfile = "3"

[profile.dev]
debug = false
"#;

pub(crate) fn check() -> Result<()> {
    gabion_tests::releases().iter().try_for_each(|release| test_examples(release))
}

/// Tests a release's examples. They make up a package of their own, as a user's program would.
fn test_examples(release: &Path) -> Result<()> {
    let mut manifest = MANIFEST.to_owned();
    for folder in ["core/examples", "hosted/examples"] {
        for entry in fs::read_dir(release.join(folder))? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default();
            writeln!(manifest, "\n[[test]]\nname = {name:?}\npath = {path:?}")?;
        }
    }
    ensure!(manifest.len() > MANIFEST.len(), "{release:?} has no examples");
    let package = release.with_extension("examples");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::copy("Cargo.lock", package.join("Cargo.lock"))?;
    let mut command = cargo("test --offline --target-dir target/releases/build --manifest-path");
    shell::run(command.arg(package.join("Cargo.toml")))
}
