//! The `gabion` command: arguments, progress and printing. The work is the libraries'.
//!
//! This is a library only so that the Python package can install the command. It has no API.

mod arguments;
mod bench;
mod invocation;
mod manual;
mod options;
mod process;
mod progress;
mod report;
mod serve;
mod sets;
mod status;
mod trace;
mod values;
mod volume;

use std::ffi::OsString;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use gabion::group::FileBroadcast;
use gabion::{Error, Rank, Result, World, WorldBuilder, io};
use gabion_volume::VolumeError;

use crate::arguments::{Arguments, Bench, Command};
use crate::invocation::{Invocation, with};
use crate::progress::Progress;
use crate::report::Report;
use crate::trace::Recorder;

#[doc(hidden)]
pub use crate::values::size;

const SUCCESS: u8 = 0;
#[doc(hidden)]
pub const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Runs the command line `words`, and returns the exit status. It takes over the process: it
/// catches signals, and exits on wrong usage.
#[doc(hidden)]
pub fn main(words: Vec<OsString>) -> u8 {
    let mut arguments = Arguments::parse_from(volume::hoist_options(words));
    if let Command::Run(chain) = &mut arguments.command {
        chain.parse_steps().unwrap_or_else(|error| error.exit());
    }
    // Every process learns of a failure, but only the lowest rank that lives says so.
    let reports_errors = AtomicBool::new(true);
    let Err(error) = run(&arguments, &reports_errors) else { return SUCCESS };
    if reports_errors.into_inner() {
        let message = match &error {
            Error::RankFailed { rank: Rank::HEAD, message, .. } => message.clone(),
            other => other.to_string(),
        };
        // If stderr is closed too, the exit status is all that is left.
        let _ = writeln!(std::io::stderr(), "gabion: {message}");
    }
    match &error {
        Error::Usage(_) => WRONG_USAGE,
        Error::Other(cause) if matches!(cause.downcast_ref(), Some(VolumeError::Argument(_))) => {
            WRONG_USAGE
        }
        _ => FAILURE,
    }
}

fn run(Arguments { command }: &Arguments, reports_errors: &AtomicBool) -> Result<()> {
    match command {
        Command::Serve(arguments) => return serve::run(arguments),
        Command::Status(arguments) => {
            return status::run(arguments, &mut std::io::stdout().lock())?.map_err(no_stdout);
        }
        Command::Completions { shell } => {
            return manual::print_completions(*shell).map_err(no_stdout);
        }
        Command::Man { dir } => return manual::write_pages(dir),
        _ => {}
    }
    let options = command.options();
    if !matches!(command, Command::Bench(_)) {
        process::return_freed_memory(options.memory.is_some());
    }
    let _mpi = match command {
        Command::Bench(Bench::Group(arguments)) if arguments.wants_mpi() => bench::rival::start(),
        _ => None,
    };
    let builder = World::builder().interrupt(process::catch_signals()?);
    let builder = with(builder, options.ranks.ranks, WorldBuilder::ranks);
    let builder = with(builder, options.ranks.ranks_per_node, WorldBuilder::ranks_per_node);
    let recorder =
        options.trace.as_ref().map(|path| Recorder::install(path, &command.paths())).transpose()?;
    let reports = builder.run(|world| {
        if world.process_rank_count() == 1 {
            reports_errors.store(world.rank() == Rank::HEAD, Ordering::Relaxed);
        }
        let progress = Progress::new(world.rank() == Rank::HEAD && !options.quiet);
        let work =
            || perform(&Invocation { world, options: &options, progress: &progress }, command);
        let report = match &recorder {
            Some(recorder) => recorder.record(world, work),
            None => work(),
        };
        let lost_ranks = if report.is_err() { world.lost_ranks() } else { Vec::new() };
        if (0..world.rank().0).all(|lower| lost_ranks.contains(&Rank(lower))) {
            reports_errors.store(true, Ordering::Relaxed);
        }
        let report = report?;
        Ok(if world.rank() == Rank::HEAD { report } else { None })
    })?;
    let mut stdout = std::io::stdout().lock();
    let printed =
        reports.iter().flatten().try_for_each(|report| report.print(&mut stdout, options.json));
    printed.map_err(no_stdout)?;
    reports.iter().flatten().try_for_each(Report::verdict)
}

fn no_stdout(cause: std::io::Error) -> Error {
    Error::other(format!("cannot write to stdout: {cause}"))
}

fn perform(invocation: &Invocation<'_>, command: &Command) -> Result<Option<Report>> {
    match command {
        Command::Stats(arguments) => volume::stats(invocation, arguments).map(Report::Volume),
        Command::Info(arguments) => volume::info(invocation, arguments).map(Report::Volume),
        Command::Run(arguments) => {
            volume::write(invocation, &arguments.write, &arguments.steps).map(Report::Volume)
        }
        Command::Step(arguments) => {
            let steps = std::slice::from_ref(&arguments.step);
            volume::write(invocation, &arguments.write, steps).map(Report::Volume)
        }
        Command::Convert(arguments) => {
            volume::write(invocation, arguments, &[]).map(Report::Volume)
        }
        Command::Split(arguments) => sets::split(invocation, arguments),
        Command::Fuse(arguments) => sets::fuse(invocation, arguments),
        Command::Verify(arguments) => sets::verify(invocation, arguments),
        Command::Mv(arguments) => sets::rename(invocation, arguments),
        Command::Cp(arguments) => sets::copy(invocation, arguments),
        Command::Bcast(arguments) => {
            let broadcast = FileBroadcast::new(invocation.world).mode(arguments.mode);
            with(
                broadcast.sync(arguments.sync),
                invocation.progress.reporter(),
                FileBroadcast::progress,
            )
            .run(&arguments.file, &arguments.destination)
            .map(Report::Bcast)
        }
        Command::Serve(_)
        | Command::Status(_)
        | Command::Completions { .. }
        | Command::Man { .. } => {
            unreachable!("it runs without a world")
        }
        Command::Inspect(_) | Command::Relink(_) | Command::Rm(_) | Command::Gc(_)
            if invocation.world.rank() != Rank::HEAD =>
        {
            return Ok(None);
        }
        Command::Rm(arguments) => sets::remove(arguments),
        Command::Gc(arguments) => sets::collect(arguments),
        Command::Inspect(arguments) => {
            io::inspect(&arguments.set, &io::Options::new()).map(Report::Set)
        }
        Command::Relink(arguments) => {
            io::relink(&arguments.set, &io::Options::new()).map(Report::Set)
        }
        Command::Bench(Bench::Blocks(arguments)) => {
            bench::blocks::run(invocation.world, arguments).map(Report::Bench)
        }
        Command::Bench(Bench::Io(arguments)) => {
            bench::io::run(invocation.world, arguments).map(Report::Bench)
        }
        Command::Bench(Bench::Group(arguments)) => {
            bench::group::run(invocation.world, arguments).map(Report::Bench)
        }
    }
    .map(Some)
}
