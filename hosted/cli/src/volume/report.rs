//! What a volume command prints.

use std::io::{self, Write};

use gabion_volume::{
    Axis, Dtype, Figures, Finding, Histogram, Info, Number, Plan, Report, Run, Summary,
};
use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

const MAX_ROW_COUNT: usize = 16;
const BAR_WIDTH: f64 = 40.0;

#[derive(Debug, Serialize)]
pub(crate) struct VolumeReport {
    #[serde(flatten)]
    pub(super) outcome: Outcome,
    /// The warnings, which have already gone to stderr.
    pub(super) warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Outcome {
    Info(Box<Description>),
    Plan(Plan),
    Stats(Box<Summary>),
    Written(Box<Written>),
}

#[derive(Debug, Serialize)]
pub(super) struct Description {
    format: Option<&'static str>,
    shape: Vec<u64>,
    dtype: Dtype,
    axes: Option<Vec<Axis>>,
    chunks: Option<Vec<u64>>,
    /// The voxel size, or `None` if it is known along no axis.
    voxel_size: Option<Vec<Option<f64>>>,
    unit: Option<String>,
    origin: Vec<f64>,
    channels: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Written {
    #[serde(flatten)]
    components: Option<Totals>,
    /// The cutoffs of the last `threshold`, if they are the same everywhere.
    #[serde(flatten)]
    cutoffs: Option<Cutoffs>,
    /// The lines of the tables of `measure`.
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<u64>,
    #[serde(skip_serializing_if = "says_nothing_new")]
    findings: Vec<Finding>,
    run: Run,
}

/// Returns whether the other keys of a report have all that its `findings` say.
fn says_nothing_new(findings: &[Finding]) -> bool {
    findings.len() <= 1 && findings.iter().all(|finding| finding.t.or(finding.c).is_none())
}

#[derive(Debug, Serialize)]
struct Totals {
    count: u64,
    foreground: u64,
    largest: Vec<u64>,
}

#[derive(Debug, Serialize)]
struct Cutoffs {
    above: Option<f64>,
    below: Option<f64>,
}

impl Outcome {
    pub(super) fn of_info(Info { format, metadata, .. }: &Info) -> Self {
        let sizes = metadata.voxel_size();
        Self::Info(Box::new(Description {
            format: *format,
            shape: metadata.shape().into(),
            dtype: metadata.dtype(),
            axes: metadata.axes().map(Vec::from),
            chunks: metadata.chunks().map(Vec::from),
            voxel_size: sizes.iter().any(Option::is_some).then(|| sizes.into()),
            unit: metadata.unit().map(|unit| unit.to_string()),
            origin: metadata.origin().into(),
            channels: metadata.channel_names().into_iter().map(String::from).collect(),
        }))
    }

    pub(super) fn of_report(Report { findings, components, run, .. }: Report) -> Self {
        let cutoffs = findings.iter().rev().find_map(|finding| match finding.figures {
            Figures::Threshold { above, below, .. } => {
                Some(finding.t.or(finding.c).is_none().then_some(Cutoffs { above, below }))
            }
            _ => None,
        });
        let components = components.map(|found| Totals {
            count: found.count,
            foreground: found.foreground,
            largest: found.largest,
        });
        let object_counts = findings.iter().filter_map(|finding| match finding.figures {
            Figures::Measure { objects, .. } => Some(objects),
            _ => None,
        });
        let objects = object_counts.reduce(|a, b| a + b);
        let cutoffs = cutoffs.flatten();
        Self::Written(Box::new(Written { components, cutoffs, objects, findings, run }))
    }
}

impl VolumeReport {
    pub(crate) fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let run = match &self.outcome {
            Outcome::Info(description) => return print_description(out, description),
            Outcome::Plan(plan) => return print_plan(out, plan),
            Outcome::Stats(summary) => {
                print_summary(out, summary)?;
                &summary.run
            }
            Outcome::Written(written) => {
                written.findings.iter().try_for_each(|finding| print_finding(out, finding))?;
                if let Some(components) = &written.components {
                    print_components(out, components)?;
                }
                if let Some(count) = written.objects {
                    writeln!(out, "objects     {}", HumanCount(count))?;
                }
                &written.run
            }
        };
        let Run { seconds, ranks, threads, blocks, spilled_bytes, .. } = *run;
        let spilled = BinaryBytes(spilled_bytes);
        writeln!(
            out,
            "run         {seconds:.2} s; ranks {ranks}, threads {threads}, blocks {blocks}; \
            {spilled} spilled"
        )
    }
}

fn show_shape(shape: &[u64]) -> String {
    Vec::from_iter(shape.iter().map(u64::to_string)).join(" x ")
}

fn show_number(number: Number) -> String {
    match number {
        Number::Integer(value) => value.to_string(),
        Number::Real(value) => brief(value),
    }
}

/// Names a frame, as in `t 3, c 0`.
fn frame_name(time: Option<u64>, channel: Option<u64>) -> String {
    let parts = [time.map(|index| format!("t {index}")), channel.map(|index| format!("c {index}"))];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn print_description(out: &mut impl Write, description: &Description) -> io::Result<()> {
    let Description { format, shape, dtype, axes, chunks, voxel_size, unit, origin, channels } =
        description;
    writeln!(out, "format      {}", format.unwrap_or_default())?;
    let bytes = BinaryBytes(shape.iter().product::<u64>() * dtype.bytes() as u64);
    writeln!(out, "shape       {} {dtype}, {bytes}", show_shape(shape))?;
    match axes {
        Some(axes) => {
            writeln!(out, "axes        {}", String::from_iter(axes.iter().map(Axis::to_string)))
        }
        None => writeln!(out, "axes        not named; give them with --axes"),
    }?;
    writeln!(out, "chunks      {}", chunks.as_deref().map_or("none".into(), show_shape))?;
    let unit = unit.as_ref().map_or(String::new(), |unit| format!(" {unit}"));
    let sizes = voxel_size.iter().flatten().map(|size| size.map_or("unknown".into(), brief));
    match voxel_size {
        Some(_) => writeln!(out, "voxel size  {}{unit}", Vec::from_iter(sizes).join(" x ")),
        None => writeln!(out, "voxel size  unknown"),
    }?;
    if origin.iter().any(|&place| place != 0.0) {
        writeln!(
            out,
            "origin      {}",
            Vec::from_iter(origin.iter().copied().map(brief)).join(", ")
        )?;
    }
    if channels.is_empty() { Ok(()) } else { writeln!(out, "channels    {channels:?}") }
}

fn print_plan(out: &mut impl Write, plan: &Plan) -> io::Result<()> {
    for (number, pass) in (1..).zip(&plan.passes) {
        writeln!(out, "pass {number:<6} {}", pass.description)?;
        if !pass.block_shape.is_empty() {
            let count = HumanCount(pass.blocks);
            let shape = show_shape(&pass.block_shape);
            let memory = BinaryBytes(pass.memory_bytes);
            writeln!(
                out,
                "            blocks {count}, of {shape}; threads {}; {memory}",
                pass.threads
            )?;
        }
    }
    writeln!(
        out,
        "memory      at most {}, and the 32 MiB of any process",
        BinaryBytes(plan.peak_memory_bytes)
    )?;
    match plan.scratch_bytes {
        0 => writeln!(out, "scratch     none"),
        bytes => writeln!(out, "scratch     at most {}", BinaryBytes(bytes)),
    }
}

fn print_finding(out: &mut impl Write, Finding { t, c, figures, .. }: &Finding) -> io::Result<()> {
    let frame = frame_name(*t, *c);
    match figures {
        Figures::Threshold { above, below, .. } => {
            let parts = [
                above.map(|value| format!("above {value}")),
                below.map(|value| format!("below {value}")),
            ];
            let prefix = if frame.is_empty() { frame } else { frame + ": " };
            writeln!(
                out,
                "threshold   {prefix}{}",
                Vec::from_iter(parts.into_iter().flatten()).join(", ")
            )
        }
        Figures::Label { count, .. } if !frame.is_empty() => {
            writeln!(out, "{frame:11} {} components", HumanCount(*count))
        }
        _ => Ok(()),
    }
}

fn print_components(out: &mut impl Write, components: &Totals) -> io::Result<()> {
    writeln!(out, "components  {}", HumanCount(components.count))?;
    writeln!(out, "foreground  {} voxels", HumanCount(components.foreground))?;
    let sizes: Vec<_> =
        components.largest.iter().map(|&size| HumanCount(size).to_string()).collect();
    if sizes.is_empty() { Ok(()) } else { writeln!(out, "largest     {}", sizes.join("  ")) }
}

fn print_summary(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "shape       {} {}", show_shape(&summary.shape), summary.dtype)?;
    let counts = [
        ("count", summary.count),
        ("NaN", summary.nan_count),
        ("infinite", summary.infinite_count),
    ];
    for (name, count) in counts.into_iter().filter(|&(name, count)| count > 0 || name == "count") {
        writeln!(out, "{name:12}{}", HumanCount(count))?;
    }
    for (name, number) in [("min", summary.min), ("max", summary.max)] {
        writeln!(out, "{name:12}{}", show_number(number))?;
    }
    for (name, value) in [("sum", summary.sum), ("mean", summary.mean), ("std", summary.std)] {
        writeln!(out, "{name:12}{}", brief(value))?;
    }
    for (q, &value) in summary.quantiles.q.iter().zip(&summary.quantiles.values) {
        writeln!(out, "q {q:<9} {}", brief(value))?;
    }
    print_histogram(out, &summary.histogram)?;
    for frame in &summary.frames {
        let [min, max] = [frame.min, frame.max].map(show_number);
        let name = frame_name(frame.t, frame.c);
        let mean = brief(frame.mean);
        let std = brief(frame.std);
        writeln!(out, "{name:11} min {min}, max {max}, mean {mean}, std {std}")?;
    }
    Ok(())
}

/// Prints a histogram. Adjacent bins share a row, so that any histogram fits a screen.
fn print_histogram(out: &mut impl Write, histogram: &Histogram) -> io::Result<()> {
    let bins_per_row = histogram.counts.len().div_ceil(MAX_ROW_COUNT);
    let rows: Vec<u64> =
        histogram.counts.chunks(bins_per_row).map(|bins| bins.iter().sum()).collect();
    let Some(&tallest) = rows.iter().max().filter(|&&count| count > 0) else { return Ok(()) };
    writeln!(out, "histogram")?;
    for (&count, &edge) in rows.iter().zip(histogram.edges.iter().step_by(bins_per_row)) {
        let bar = "█".repeat((BAR_WIDTH * count as f64 / tallest as f64).ceil() as usize);
        writeln!(out, "  from {:>14} {bar} {}", brief(edge), HumanCount(count))?;
    }
    Ok(())
}

/// Formats a number with eight significant digits, without trailing zeros.
fn brief(value: f64) -> String {
    let rounded: f64 = format!("{value:.7e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e8).contains(&rounded.abs()) {
        format!("{rounded}")
    } else {
        format!("{rounded:e}")
    }
}
