//! How steps stand on the command line: one as a command, or several after `gabion run`.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use super::arguments::WriteArguments;
use super::steps::{StepArguments, give_out_to_measure};
use crate::options::examples;

const JOINT: &str = "!";

/// Returns the command whose subcommands are the steps, with their own options alone.
fn steps_command() -> Command {
    StepArguments::augment_subcommands(
        Command::new("gabion run IN OUT").disable_help_subcommand(true),
    )
}

/// `gabion STEP IN OUT`, with the options of the step and those of the run.
#[derive(Debug)]
pub(crate) struct StepCommand {
    pub(crate) step: StepArguments,
    pub(crate) write: WriteArguments,
}

impl Subcommand for StepCommand {
    fn augment_subcommands(command: Command) -> Command {
        let steps = steps_command();
        let whole = |step: &Command| {
            WriteArguments::augment_args(step.clone())
                .display_order(command.get_subcommands().count())
        };
        let commands = Vec::from_iter(steps.get_subcommands().map(whole));
        command.subcommands(commands)
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        StepArguments::has_subcommand(name)
    }
}

impl FromArgMatches for StepCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut step = StepArguments::from_arg_matches(matches)?;
        let (_, own) = matches.subcommand().expect("the step has been found");
        let mut write = WriteArguments::from_arg_matches(own)?;
        give_out_to_measure(std::slice::from_mut(&mut step), &mut write)
            .map_err(|problem| clap::Error::raw(ErrorKind::InvalidValue, problem))?;
        Ok(Self { step, write })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

#[derive(Debug, Args)]
pub(crate) struct ChainArguments {
    #[command(flatten)]
    pub(crate) write: WriteArguments,
    /// STEP [ITS OPTIONS] [! STEP [ITS OPTIONS]]...
    #[arg(value_name = "STEP", required = true, help_heading = None)]
    words: Vec<OsString>,
    #[arg(skip)]
    pub(crate) steps: Vec<StepArguments>,
}

impl ChainArguments {
    /// Parses the steps from the words of the command line.
    pub(crate) fn parse_steps(&mut self) -> Result<(), clap::Error> {
        let mut command = steps_command()
            .no_binary_name(true)
            .bin_name("gabion run IN OUT")
            .subcommand_required(true);
        for (index, words) in self.words.split(|word| word == JOINT).enumerate() {
            let Some(name) = words
                .first()
                .filter(|name| name.to_str().is_some_and(StepArguments::has_subcommand))
            else {
                let found =
                    words.first().map_or("is missing".into(), |word| format!("cannot be {word:?}"));
                let problem = format!("step {} {found}; the steps are {}", index + 1, step_names());
                return Err(command.error(ErrorKind::InvalidSubcommand, problem));
            };
            let matches =
                command.try_get_matches_from_mut(words).map_err(|error| name_step(error, name))?;
            self.steps.push(StepArguments::from_arg_matches(&matches)?);
        }
        give_out_to_measure(&mut self.steps, &mut self.write)
            .map_err(|problem| command.error(ErrorKind::InvalidValue, problem))
    }
}

/// Has an `error` about the options of the step `name` say so.
fn name_step(error: clap::Error, name: &OsString) -> clap::Error {
    if !error.use_stderr() {
        return error;
    }
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && StepArguments::has_subcommand(word)
    {
        let problem = format!("put {JOINT} between the steps {} and {word}\n", name.display());
        return clap::Error::raw(error.kind(), problem);
    }
    let message = error.to_string();
    clap::Error::raw(
        error.kind(),
        format!("{}: {}", name.display(), message.trim_start_matches("error: ")),
    )
}

fn step_names() -> String {
    Vec::from_iter(steps_command().get_subcommands().map(Command::get_name)).join(", ")
}

/// Returns the end of the help of `gabion run`.
pub(crate) fn chain_help() -> String {
    let examples = examples!(
        "gabion run ct/ out.zarr smooth --sigma 1 ! threshold --above otsu ! label --table out.csv",
        "gabion run scan.ome.zarr small.tif downsample --factor 4 ! cast --to uint8 --channel 0"
    );
    format!(
        "The steps are {}. `gabion STEP --help` lists the options of each, which follow it.\n\
        The options above may stand anywhere.\n\n{examples}",
        step_names()
    )
}

/// In the `words` of `gabion run`, moves the options of the whole run to the front. All that is
/// left is then taken as it stands: IN, OUT, and the steps with their own options.
pub(crate) fn hoist_options(words: Vec<OsString>) -> Vec<OsString> {
    const PROGRAM_AND_COMMAND: usize = 2;
    const IN_AND_OUT: usize = 2;
    if words.get(1).is_none_or(|command| command != "run") {
        return words;
    }
    let command = WriteArguments::augment_args(Command::new("run"));
    let mut words = words.into_iter();
    let mut hoisted = Vec::from_iter(words.by_ref().take(PROGRAM_AND_COMMAND));
    let mut rest = Vec::new();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let name = text.strip_prefix("--").map(|option| option.split('=').next().unwrap_or(option));
        match command.get_arguments().find(|option| name.is_some() && option.get_long() == name) {
            _ if text == "--" => rest.extend(words.by_ref()),
            Some(option) => {
                hoisted.push(word);
                if option.get_action().takes_values() && !text.contains('=') {
                    hoisted.extend(words.next());
                }
            }
            // Before the first step, an option can only be the run's.
            None if text.starts_with('-') && rest.len() <= IN_AND_OUT => hoisted.push(word),
            None => rest.push(word),
        }
    }
    hoisted.push("--".into());
    hoisted.extend(rest);
    hoisted
}
