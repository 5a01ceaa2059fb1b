//! Turns the arguments of a volume command into a call of the library.

mod arguments;
mod chain;
mod report;
mod steps;

use std::sync::mpsc;

use gabion::Result;
use gabion_volume::{Input, Output, Runtime, Stats, Volume};

use self::arguments::{BlockArguments, InputArguments, OutputArguments};
pub(crate) use self::arguments::{InfoArguments, StatsArguments, WriteArguments};
pub(crate) use self::chain::{ChainArguments, StepCommand, chain_help, hoist_options};
use self::report::Outcome;
pub(crate) use self::report::VolumeReport;
use self::steps::StepArguments;
use crate::process;

use crate::invocation::{Invocation, stripes, with};

pub(crate) fn info(invocation: &Invocation<'_>, arguments: &InfoArguments) -> Result<VolumeReport> {
    run(invocation, &arguments.input, |runtime, volume| {
        Ok(Outcome::of_info(&volume.info(&runtime)?))
    })
}

pub(crate) fn stats(
    invocation: &Invocation<'_>,
    arguments: &StatsArguments,
) -> Result<VolumeReport> {
    let stats = Stats::new().bins(arguments.bins).quantiles(&arguments.quantiles.0[..]);
    run(invocation, &arguments.input, |runtime, volume| {
        let runtime = with_blocks(runtime, &arguments.blocks);
        if arguments.blocks.dry_run {
            return stats.plan(&runtime, &volume).map(Outcome::Plan);
        }
        Ok(Outcome::Stats(Box::new(stats.of(&runtime, &volume)?)))
    })
}

/// Writes the result of `steps`, or without any, a copy.
pub(crate) fn write(
    invocation: &Invocation<'_>,
    arguments: &WriteArguments,
    steps: &[StepArguments],
) -> Result<VolumeReport> {
    run(invocation, &arguments.input, |runtime, volume| {
        let volume = steps.iter().fold(volume, |volume, step| volume.then(step.options().step()));
        let runtime = writing(with_blocks(runtime, &arguments.blocks), &arguments.output);
        let volume = with(volume, arguments.output.preview.as_ref(), Volume::preview);
        let output = output(&arguments.output);
        match (arguments.output.is_table, arguments.blocks.dry_run) {
            (true, true) => volume.plan_run(&runtime).map(Outcome::Plan),
            (true, false) => volume.run(&runtime).map(Outcome::of_report),
            (false, true) => volume.plan(&runtime, &output).map(Outcome::Plan),
            (false, false) => volume.write(&runtime, &output).map(Outcome::of_report),
        }
    })
}

/// Runs an `operation`. Its warnings are printed at once, and are also added to its report.
fn run(
    Invocation { world, options, progress }: &Invocation<'_>,
    from: &InputArguments,
    operation: impl FnOnce(Runtime, Volume) -> Result<Outcome>,
) -> Result<VolumeReport> {
    // The sources of a virtual dataset are all open at once.
    process::allow_all_descriptors()?;
    let (sender, receiver) = mpsc::channel();
    let print = progress.printer();
    let runtime = Runtime::new(world).warnings(move |warning| {
        print(&format!("gabion: warning: {warning}"));
        sender.send(warning.to_owned()).expect("the receiver outlives the operation");
    });
    let runtime = with(runtime, options.memory, Runtime::memory_bytes);
    let runtime = with(runtime, options.threads, Runtime::threads);
    let runtime = with(runtime, progress.reporter(), Runtime::progress);
    let outcome = operation(runtime, Volume::open(input(from)?))?;
    Ok(VolumeReport { outcome, warnings: receiver.try_iter().collect() })
}

fn with_blocks(runtime: Runtime, blocks: &BlockArguments) -> Runtime {
    let runtime = with(runtime, blocks.count, Runtime::blocks);
    let runtime = with(runtime, blocks.offload.path.as_ref(), Runtime::offload);
    with(runtime, blocks.spill_dir.as_ref(), Runtime::spill_dir)
}

fn writing(runtime: Runtime, output: &OutputArguments) -> Runtime {
    let is_striped = output.stripes.subfiles.is_some()
        || output.stripes.stripe_size.is_some()
        || output.stripes.checksums;
    let runtime = runtime.sync(output.sync);
    if is_striped { runtime.striped(stripes(&output.stripes)) } else { runtime }
}

fn input(arguments: &InputArguments) -> Result<Input> {
    let input = Input::new(&arguments.path).apply_scale(arguments.apply_scale);
    let input = with(input, arguments.dataset.as_ref(), Input::dataset);
    let input = with(input, arguments.shape.as_ref(), |input, shape| input.shape(&shape.0[..]));
    let input = with(input, arguments.axes.as_ref(), |input, axes| input.axes(&axes.0[..]));
    let input = with(input, arguments.voxel_size.clone(), Input::voxel_size);
    let input = with(input, arguments.crop.clone(), Input::crop);
    let input = with(input, arguments.channel.as_ref(), Input::channel);
    let input = with(input, arguments.time, Input::time);
    match &arguments.dtype {
        Some(name) => Ok(input.dtype_named(name)?),
        None => Ok(input),
    }
}

fn output(arguments: &OutputArguments) -> Output {
    let output = Output::new(&arguments.path).resume(arguments.resume);
    let output =
        with(output, arguments.chunks.as_ref(), |output, shape| output.chunks(&shape.0[..]));
    let output =
        with(output, arguments.shards.as_ref(), |output, shape| output.shards(&shape.0[..]));
    let output = with(output, arguments.compressor, Output::compressor);
    let output = with(output, arguments.zarr_version, Output::zarr_version);
    with(output, arguments.levels, Output::levels)
}
