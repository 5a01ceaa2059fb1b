//! The `gabion` program.

mod allocator;

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(gabion_cli::main(std::env::args_os().collect()))
}
