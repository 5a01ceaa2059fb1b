//! Runs other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub(crate) use gabion_tests::cargo;

/// Shows `command`, and runs it on this terminal.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    eprintln!("$ {}", Vec::from_iter(words).join(" ".as_ref()).display());
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command`, and returns its stdout.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
