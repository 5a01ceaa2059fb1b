//! `gabion serve`, which needs no world.

use std::sync::atomic::Ordering::Relaxed;

use gabion::Result;
use gabion::io::{Options, Server};

use crate::arguments::ServeArguments;
use crate::invocation::with;
use crate::process;

pub(crate) fn run(arguments: &ServeArguments) -> Result<()> {
    let is_interrupted = process::catch_signals()?;
    process::allow_all_descriptors()?;
    // A service of a job shares its stderr with the program, whose own messages matter more.
    let usual_level =
        if arguments.path.is_some() { tracing::Level::INFO } else { tracing::Level::WARN };
    let level = arguments.log.unwrap_or(usual_level);
    start_log(level);
    let options = with(Options::new(), arguments.threads, Options::workers);
    let is_over = || is_interrupted.load(Relaxed);
    match &arguments.path {
        Some(path) => Server::bind(path, &arguments.root)?.serve(&options, is_over),
        None => Server::serve_job(&arguments.root, &options, is_over),
    }
}

fn start_log(level: tracing::Level) {
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // A log that nobody reads any more must not end the service.
    log.log_internal_errors(false).with_ansi(false).with_writer(std::io::stderr).init();
}
