//! Shell completions and man pages, from the description of the command line.

use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use gabion::{Error, Result};

use crate::arguments::Arguments;

pub(crate) fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gabion", &mut script);
    io::stdout().write_all(&script)
}

pub(crate) fn write_pages(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .map_err(|cause| Error::other(format!("cannot write to {folder:?}: {cause}")))
}
