//! Runs `cargo xtask install`, and hands every other task to the package `xtask`.

use std::os::unix::process::CommandExt;

use clap::Parser;
use xtask_front::{install, shell};

/// Install the interfaces for C, C++ and Fortran, and the HDF5 driver
#[derive(Parser)]
#[command(name = "cargo xtask install")]
struct Install {
    #[command(flatten)]
    options: install::Options,
}

fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    if arguments.first().is_some_and(|task| task == "install") {
        return install::run(&Install::parse_from(arguments).options);
    }
    let mut tools = shell::cargo_here("run --profile xtask --package xtask --");
    Err(tools.args(arguments).exec().into())
}
