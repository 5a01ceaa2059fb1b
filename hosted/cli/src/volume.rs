//! Turns the arguments of a volume command into a call of the library.

use gabion::{Rank, Result, World};
use gabion_volume::{Input, Label, Runtime, Smooth, Stats};
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::{Command, InputArguments, LabelArguments, Options, SmoothArguments};
use crate::report::Report;

const BAR_STEP_COUNT: u64 = 1000;

pub(crate) fn run(world: &World, command: &Command) -> Result<Report> {
    let options = command.options();
    let (mut runtime, bar) = (runtime(world, options), progress_bar(world, options));
    if !bar.is_hidden() {
        let bar = bar.clone();
        runtime =
            runtime.progress(move |done| bar.set_position((done * BAR_STEP_COUNT as f64) as u64));
    }
    let report = match command {
        Command::Stats(arguments) => {
            let stats = Stats::new().bins(arguments.bins).quantiles(&arguments.quantiles.0[..]);
            stats.run(&runtime, &input(&arguments.input)).map(Box::new).map(Report::Stats)
        }
        Command::Smooth(SmoothArguments { sigma, truncate, mode, input: from, output, .. }) => {
            let smooth = Smooth::new(&sigma.0[..]).truncate(*truncate).mode(*mode);
            smooth
                .run(&runtime.sync(output.sync), &input(from), &output.path)
                .map(|run| Report::Smooth { run })
        }
        Command::Label(arguments @ LabelArguments { input: from, output, .. }) => label(arguments)
            .run(&runtime.sync(output.sync), &input(from), &output.path)
            .map(Report::Label),
    };
    bar.finish_and_clear();
    report
}

/// It draws only on a terminal.
fn progress_bar(world: &World, options: &Options) -> ProgressBar {
    if options.quiet || world.rank() != Rank::HEAD {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left");
    ProgressBar::new(BAR_STEP_COUNT).with_style(style.expect("the template is valid"))
}

/// Applies an option if it was given.
fn with<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

fn runtime(world: &World, options: &Options) -> Runtime {
    let runtime = with(Runtime::new(world), options.memory, Runtime::memory_bytes);
    let runtime = with(runtime, options.threads, Runtime::threads);
    let runtime = with(runtime, options.blocks, Runtime::blocks);
    with(runtime, options.spill_dir.as_ref(), Runtime::spill_dir)
}

fn input(arguments: &InputArguments) -> Input {
    let input = with(Input::new(&arguments.path), arguments.dataset.as_ref(), Input::dataset);
    let input = with(input, arguments.shape.as_ref(), |input, shape| input.shape(&shape.0[..]));
    with(input, arguments.dtype, |input, (dtype, is_big_endian)| {
        input.dtype(dtype).big_endian(is_big_endian)
    })
}

fn label(arguments: &LabelArguments) -> Label {
    let label = Label::new(arguments.threshold)
        .connectivity(arguments.connectivity)
        .min_size(arguments.min_size);
    let label = with(label, arguments.sigma.as_ref(), |label, sigma| {
        label.smooth(Smooth::new(&sigma.0[..]))
    });
    match &arguments.periodic {
        None => label,
        Some(None) => label.periodic(),
        Some(Some(axes)) => label.periodic_axes(&axes.0[..]),
    }
}
