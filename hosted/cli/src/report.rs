//! What a command prints: JSON for programs, or a few lines for people.

use std::io::{self, Write};

use gabion::group::Copied;
use gabion::io::{Garbage, GarbageKind, Inspection};
use gabion_volume::{Components, Histogram, Number, Run, Summary};
use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

const MAX_ROW_COUNT: usize = 16;
const BAR_WIDTH: f64 = 40.0;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Report {
    Volume(VolumeReport),
    Split { stub: String, stripe_bytes: u64, subfile_count: u32, logical_bytes: u64 },
    Fuse { output: String, logical_bytes: u64, stub_differs: bool },
    Set(Inspection),
    Placed { output: String },
    Removed { file_count: u64, bytes: u64 },
    Collected { found: Vec<Garbage>, removable_bytes: u64 },
    Bcast(Copied),
    Bench(serde_json::Value),
}

/// The report of `stats`, `smooth`, `label` or `convert`.
#[derive(Debug, Serialize)]
pub(crate) struct VolumeReport {
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
    /// These have already gone to stderr.
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Outcome {
    Stats(Box<Summary>),
    Written { run: Run },
    Label(Components),
}

impl Report {
    /// An error if the report itself is bad news.
    pub(crate) fn verdict(&self) -> gabion::Result<()> {
        match self {
            Self::Set(Inspection { problems, .. }) if !problems.is_empty() => {
                Err(gabion::Error::other(format!("the set has a problem: {}", problems[0])))
            }
            Self::Collected { found, .. } => {
                let failure = found.iter().find_map(|garbage| garbage.failure.as_deref());
                failure.map_or(Ok(()), |failure| Err(gabion::Error::other(failure)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn print(&self, out: &mut impl Write, as_json: bool) -> io::Result<()> {
        if as_json {
            serde_json::to_writer(&mut *out, self)?;
            return writeln!(out);
        }
        match self {
            Self::Volume(report) => print_outcome(out, &report.outcome),
            Self::Split { stub, stripe_bytes, subfile_count, logical_bytes } => {
                let (all, stripe) = (BinaryBytes(*logical_bytes), BinaryBytes(*stripe_bytes));
                writeln!(out, "{stub}: {all} in {subfile_count} subfiles, with stripes of {stripe}")
            }
            Self::Fuse { output, logical_bytes, stub_differs } => {
                if *stub_differs {
                    writeln!(out, "note: this is the subfiles' data; the stub holds other data")?;
                }
                writeln!(out, "{output}: {}", BinaryBytes(*logical_bytes))
            }
            Self::Bcast(Copied { bytes, nodes, crc32, .. }) => {
                let (bytes, plural) = (BinaryBytes(*bytes), if *nodes == 1 { "" } else { "s" });
                writeln!(out, "{bytes} on {nodes} node{plural}, CRC-32 {crc32:08x}")
            }
            Self::Placed { output } => writeln!(out, "{output}"),
            Self::Removed { file_count, bytes } => {
                let plural = if *file_count == 1 { "" } else { "s" };
                writeln!(out, "removed {file_count} file{plural}, {}", BinaryBytes(*bytes))
            }
            Self::Collected { found, removable_bytes } => {
                print_garbage(out, found, *removable_bytes)
            }
            Self::Set(inspection) => print_inspection(out, inspection),
            Self::Bench(figures) => writeln!(out, "{figures}"),
        }
    }
}

fn print_outcome(out: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
    let run = match outcome {
        Outcome::Stats(summary) => {
            print_summary(out, summary)?;
            &summary.run
        }
        Outcome::Written { run } => run,
        Outcome::Label(components) => {
            print_components(out, components)?;
            &components.run
        }
    };
    let Run { seconds, ranks, threads, blocks, spilled_bytes, .. } = *run;
    let spilled = BinaryBytes(spilled_bytes);
    writeln!(
        out,
        "run         {seconds:.2} s; ranks {ranks}, threads {threads}, blocks {blocks}; {spilled} spilled"
    )
}

fn print_inspection(out: &mut impl Write, set: &Inspection) -> io::Result<()> {
    writeln!(out, "stub        {:?}\nconfig      {:?}", set.stub, set.config)?;
    writeln!(out, "length      {} bytes", HumanCount(set.logical_bytes))?;
    writeln!(
        out,
        "subfiles    {}, with stripes of {} bytes",
        set.subfile_count,
        HumanCount(set.stripe_bytes)
    )?;
    set.problems.iter().try_for_each(|problem| writeln!(out, "problem     {problem}"))?;
    if set.problems.is_empty() {
        let advice = match (set.is_hdf5, set.is_linked) {
            (false, _) => "",
            (true, true) => "; HDF5 can open it",
            (true, false) => "; HDF5 needs `gabion relink` first",
        };
        writeln!(out, "state       whole{advice}")?;
    }
    if set.is_hdf5 {
        for variable in &set.hdf5_environment {
            writeln!(out, "HDF5 needs  {variable:?}")?;
        }
    }
    Ok(())
}

fn print_garbage(out: &mut impl Write, found: &[Garbage], removable_bytes: u64) -> io::Result<()> {
    for garbage in found {
        let kind = match garbage.kind {
            GarbageKind::Orphan => "orphan",
            GarbageKind::Draft => "draft",
            _ => "subfiles",
        };
        write!(out, "{kind:9}{:>12}  {:?}", BinaryBytes(garbage.bytes).to_string(), garbage.path)?;
        match (&garbage.kept_because, &garbage.failure) {
            (Some(reason), _) => writeln!(out, "\n         kept: {reason}"),
            (_, Some(failure)) => writeln!(out, "\n         failed: {failure}"),
            _ => writeln!(out),
        }?;
    }
    let removed = Vec::from_iter(found.iter().filter(|garbage| garbage.is_removed));
    if !removed.is_empty() {
        let bytes = removed.iter().map(|garbage| garbage.bytes).sum();
        writeln!(out, "removed {} of them, {}", removed.len(), BinaryBytes(bytes))
    } else if found.iter().any(|garbage| garbage.kept_because.is_none()) {
        writeln!(out, "--remove would free {}", BinaryBytes(removable_bytes))
    } else {
        writeln!(out, "nothing to remove")
    }
}

fn print_components(out: &mut impl Write, components: &Components) -> io::Result<()> {
    writeln!(out, "components  {}", HumanCount(components.count))?;
    writeln!(out, "foreground  {} voxels", HumanCount(components.foreground))?;
    let sizes: Vec<_> =
        components.largest.iter().map(|&size| HumanCount(size).to_string()).collect();
    if sizes.is_empty() { Ok(()) } else { writeln!(out, "largest     {}", sizes.join("  ")) }
}

fn print_summary(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let shape: Vec<_> = summary.shape.iter().map(u64::to_string).collect();
    writeln!(out, "shape       {} {}", shape.join(" x "), summary.dtype)?;
    let counts = [
        ("count", summary.count),
        ("NaN", summary.nan_count),
        ("infinite", summary.infinite_count),
    ];
    for (name, count) in counts.into_iter().filter(|&(name, count)| count > 0 || name == "count") {
        writeln!(out, "{name:12}{}", HumanCount(count))?;
    }
    for (name, number) in [("min", summary.min), ("max", summary.max)] {
        match number {
            Number::Integer(value) => writeln!(out, "{name:12}{value}"),
            Number::Real(value) => writeln!(out, "{name:12}{}", brief(value)),
        }?;
    }
    for (name, value) in [("sum", summary.sum), ("mean", summary.mean), ("std", summary.std)] {
        writeln!(out, "{name:12}{}", brief(value))?;
    }
    for (q, &value) in summary.quantiles.q.iter().zip(&summary.quantiles.values) {
        writeln!(out, "q {q:<9} {}", brief(value))?;
    }
    print_histogram(out, &summary.histogram)
}

/// Adjacent bins share a row, so that any histogram fits a screen.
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

/// Eight significant digits, without trailing zeros.
fn brief(value: f64) -> String {
    let rounded: f64 = format!("{value:.7e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e8).contains(&rounded.abs()) {
        format!("{rounded}")
    } else {
        format!("{rounded:e}")
    }
}
