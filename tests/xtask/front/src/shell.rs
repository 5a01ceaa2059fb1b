//! Runs other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Returns a Cargo command in the current folder, with these space-separated arguments.
pub fn cargo_here(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    // What Cargo tells a program about its package would make it build some crates again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command.args(arguments.split_whitespace());
    command
}

/// Shows `command`, and runs it on this terminal.
pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    eprintln!("$ {}", Vec::from_iter(words).join(" ".as_ref()).display());
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command`, and returns its stdout.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the program that the environment variable `name` holds, or else `default`.
pub(crate) fn program(name: &str, default: &str) -> Command {
    Command::new(std::env::var_os(name).unwrap_or(default.into()))
}
