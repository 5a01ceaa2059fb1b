//! Turns the arguments of a volume command into a call of the library.

use std::sync::mpsc;

use gabion::Result;
use gabion_volume::{Convert, Input, Label, Runtime, Smooth, Stats};

use crate::arguments::{
    BlockArguments, ConvertArguments, InputArguments, LabelArguments, OutputArguments,
    SmoothArguments, StatsArguments,
};
use crate::process;
use crate::report::{Outcome, Report, VolumeReport};
use crate::setting::{Setting, stripes, with};

pub(crate) fn stats(setting: &Setting<'_>, arguments: &StatsArguments) -> Result<Report> {
    let stats = Stats::new().bins(arguments.bins).quantiles(&arguments.quantiles.0[..]);
    run(setting, &arguments.blocks, &arguments.input, |runtime, input| {
        Ok(Outcome::Stats(Box::new(stats.run(&runtime, input)?)))
    })
}

pub(crate) fn smooth(setting: &Setting<'_>, arguments: &SmoothArguments) -> Result<Report> {
    let SmoothArguments { sigma, truncate, mode, input, output, blocks, .. } = arguments;
    let smooth = Smooth::new(&sigma.0[..]).truncate(*truncate).mode(*mode);
    run(setting, blocks, input, |runtime, input| {
        Ok(Outcome::Written { run: smooth.run(&writing(runtime, output), input, &output.path)? })
    })
}

pub(crate) fn label(setting: &Setting<'_>, arguments: &LabelArguments) -> Result<Report> {
    let LabelArguments { input, output, blocks, .. } = arguments;
    run(setting, blocks, input, |runtime, input| {
        labelling(arguments).run(&writing(runtime, output), input, &output.path).map(Outcome::Label)
    })
}

pub(crate) fn convert(setting: &Setting<'_>, arguments: &ConvertArguments) -> Result<Report> {
    let ConvertArguments { input, output, blocks, .. } = arguments;
    run(setting, blocks, input, |runtime, input| {
        let run = Convert::new().run(&writing(runtime, output), input, &output.path)?;
        Ok(Outcome::Written { run })
    })
}

/// Runs an `operation`. Its warnings are printed at once, and are also added to its report.
fn run(
    setting: &Setting<'_>,
    blocks: &BlockArguments,
    from: &InputArguments,
    operation: impl FnOnce(Runtime, &Input) -> Result<Outcome>,
) -> Result<Report> {
    // The sources of a virtual dataset are all open at once.
    process::allow_all_descriptors()?;
    let (sender, receiver) = mpsc::channel();
    let print = setting.progress.printer();
    let runtime = runtime(setting, blocks).warnings(move |warning| {
        print(&format!("gabion: warning: {warning}"));
        sender.send(warning.to_owned()).expect("the receiver outlives the operation");
    });
    let outcome = operation(runtime, &input(from)?)?;
    Ok(Report::Volume(VolumeReport { outcome, warnings: receiver.try_iter().collect() }))
}

fn runtime(Setting { world, options, progress }: &Setting<'_>, blocks: &BlockArguments) -> Runtime {
    let runtime = with(Runtime::new(world), options.memory, Runtime::memory_bytes);
    let runtime = with(runtime, options.threads, Runtime::threads);
    let runtime = with(runtime, progress.reporter(), Runtime::progress);
    let runtime = with(runtime, blocks.count, Runtime::blocks);
    let runtime = with(runtime, blocks.offload.path.as_ref(), Runtime::offload);
    with(runtime, blocks.spill_dir.as_ref(), Runtime::spill_dir)
}

fn writing(runtime: Runtime, output: &OutputArguments) -> Runtime {
    let is_striped = output.stripes.subfiles.is_some() || output.stripes.stripe_size.is_some();
    with(runtime.sync(output.sync), is_striped.then(|| stripes(&output.stripes)), Runtime::striped)
}

fn input(arguments: &InputArguments) -> Result<Input> {
    let input = Input::new(&arguments.path).apply_scale(arguments.apply_scale);
    let input = with(input, arguments.dataset.as_ref(), Input::dataset);
    let input = with(input, arguments.shape.as_ref(), |input, shape| input.shape(&shape.0[..]));
    match &arguments.dtype {
        Some(name) => Ok(input.dtype_named(name)?),
        None => Ok(input),
    }
}

fn labelling(arguments: &LabelArguments) -> Label {
    let label = Label::new(arguments.threshold)
        .connectivity(arguments.connectivity)
        .min_size(arguments.min_size);
    let label = with(label, arguments.sigma.as_ref(), |label, sigma| {
        label.smooth(Smooth::new(&sigma.0[..]))
    });
    let label = with(label, arguments.table.as_ref(), Label::table);
    let label = with(label, arguments.preview.as_ref(), Label::preview);
    match &arguments.periodic {
        None => label,
        Some(None) => label.periodic(),
        Some(Some(axes)) => label.periodic_axes(&axes.0[..]),
    }
}
