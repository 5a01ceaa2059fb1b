//! The `gabion` command: arguments, progress and printing. The work is the libraries'.

mod arguments;
mod process;
mod report;
mod trace;
mod values;
mod volume;

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use gabion::{Error, Rank, Result, World};
use gabion_volume::VolumeError;

use crate::arguments::Arguments;
use crate::trace::Recorder;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // Every process learns of a failure, but only the one with rank 0 says so.
    let is_spokesman = AtomicBool::new(true);
    let Err(error) = run(&arguments, &is_spokesman) else { return ExitCode::SUCCESS };
    if is_spokesman.into_inner() {
        let message = match &error {
            Error::RankFailed { rank: Rank::HEAD, message, .. } => message.clone(),
            other => other.to_string(),
        };
        // If stderr is closed too, the exit status is all that is left.
        let _ = writeln!(std::io::stderr(), "gabion: {message}");
    }
    ExitCode::from(match &error {
        Error::Usage(_) => WRONG_USAGE,
        Error::Other(cause) if matches!(cause.downcast_ref(), Some(VolumeError::Argument(_))) => {
            WRONG_USAGE
        }
        _ => FAILURE,
    })
}

fn run(Arguments { command }: &Arguments, is_spokesman: &AtomicBool) -> Result<()> {
    let options = command.options();
    process::return_freed_memory();
    let mut builder = World::builder().interrupt(process::catch_signals()?).ranks(options.ranks);
    if let Some(rank_count) = options.ranks_per_node {
        builder = builder.ranks_per_node(rank_count);
    }
    let recorder =
        options.trace.as_ref().map(|path| Recorder::install(path, &command.paths())).transpose()?;
    let reports = builder.run(|world| {
        if world.process_rank_count() == 1 {
            is_spokesman.store(world.rank() == Rank::HEAD, Ordering::Relaxed);
        }
        let work = || volume::run(world, command);
        let report =
            recorder.as_ref().map_or_else(work, |recorder| recorder.record(world, work))?;
        Ok((world.rank() == Rank::HEAD).then_some(report))
    })?;
    let mut stdout = std::io::stdout().lock();
    let printed =
        reports.iter().flatten().try_for_each(|report| report.print(&mut stdout, options.json));
    printed.map_err(|cause| Error::other(format!("cannot write to stdout: {cause}")))
}
