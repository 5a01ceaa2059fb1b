//! Turns the arguments of a volume command into a call of the library.

use gabion::Result;
use gabion_volume::{Convert, Input, Label, Runtime, Smooth, Stats};

use crate::arguments::{
    BlockArguments, ConvertArguments, InputArguments, LabelArguments, OutputArguments,
    SmoothArguments, StatsArguments,
};
use crate::report::Report;
use crate::setting::{Setting, stripes, with};

pub(crate) fn stats(setting: &Setting<'_>, arguments: &StatsArguments) -> Result<Report> {
    let stats = Stats::new().bins(arguments.bins).quantiles(&arguments.quantiles.0[..]);
    stats
        .run(&runtime(setting, &arguments.blocks), &input(&arguments.input))
        .map(Box::new)
        .map(Report::Stats)
}

pub(crate) fn smooth(setting: &Setting<'_>, arguments: &SmoothArguments) -> Result<Report> {
    let SmoothArguments { sigma, truncate, mode, input: from, output, blocks, .. } = arguments;
    let smooth = Smooth::new(&sigma.0[..]).truncate(*truncate).mode(*mode);
    smooth
        .run(&writing(runtime(setting, blocks), output), &input(from), &output.path)
        .map(|run| Report::Written { run })
}

pub(crate) fn label(setting: &Setting<'_>, arguments: &LabelArguments) -> Result<Report> {
    let LabelArguments { input: from, output, blocks, .. } = arguments;
    labelling(arguments)
        .run(&writing(runtime(setting, blocks), output), &input(from), &output.path)
        .map(Report::Label)
}

pub(crate) fn convert(setting: &Setting<'_>, arguments: &ConvertArguments) -> Result<Report> {
    let ConvertArguments { input: from, output, blocks, .. } = arguments;
    Convert::new()
        .run(&writing(runtime(setting, blocks), output), &input(from), &output.path)
        .map(|run| Report::Written { run })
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

fn input(arguments: &InputArguments) -> Input {
    let input = with(Input::new(&arguments.path), arguments.dataset.as_ref(), Input::dataset);
    let input = with(input, arguments.shape.as_ref(), |input, shape| input.shape(&shape.0[..]));
    with(input, arguments.dtype, |input, (dtype, is_big_endian)| {
        input.dtype(dtype).big_endian(is_big_endian)
    })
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
