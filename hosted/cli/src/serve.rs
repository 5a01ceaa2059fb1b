//! `gabion serve`, which needs no world.

use std::sync::atomic::Ordering::Relaxed;

use gabion::Result;
use gabion::io::{Options, Server};

use crate::arguments::ServeArguments;
use crate::process;
use crate::setting::with;

pub(crate) fn run(arguments: &ServeArguments) -> Result<()> {
    let is_interrupted = process::catch_signals()?;
    process::allow_all_descriptors()?;
    let options = with(Options::new(), arguments.threads, Options::workers);
    Server::bind(&arguments.path, &arguments.root)?.serve(&options, || is_interrupted.load(Relaxed))
}
