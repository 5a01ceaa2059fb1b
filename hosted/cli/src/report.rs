//! What a command prints: JSON for programs, or a few lines for people.

use std::io::{self, Write};

use gabion::group::Copied;
use gabion::io::Inspection;
use gabion_volume::{Components, Histogram, Number, Run, Summary};
use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

const MAX_ROW_COUNT: usize = 16;
const BAR_WIDTH: f64 = 40.0;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Report {
    Stats(Box<Summary>),
    Written { run: Run },
    Label(Components),
    Split { stub: String, stripe_bytes: u64, subfile_count: u32, logical_bytes: u64 },
    Fuse { output: String, logical_bytes: u64 },
    Set(Inspection),
    Bcast(Copied),
    Bench(serde_json::Value),
}

impl Report {
    /// An error if the report itself is bad news.
    pub(crate) fn verdict(&self) -> gabion::Result<()> {
        match self {
            Self::Set(Inspection { problems, .. }) if !problems.is_empty() => {
                Err(gabion::Error::other(format!("the set is damaged: {}", problems[0])))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn print(&self, out: &mut impl Write, as_json: bool) -> io::Result<()> {
        if as_json {
            serde_json::to_writer(&mut *out, self)?;
            return writeln!(out);
        }
        let run = match self {
            Self::Stats(summary) => print_summary(out, summary).map(|()| &summary.run),
            Self::Written { run } => Ok(run),
            Self::Label(components) => print_components(out, components).map(|()| &components.run),
            Self::Split { stub, stripe_bytes, subfile_count, logical_bytes } => {
                let (all, stripe) = (BinaryBytes(*logical_bytes), BinaryBytes(*stripe_bytes));
                return writeln!(
                    out,
                    "{stub}: {all} in {subfile_count} subfiles, with stripes of {stripe}"
                );
            }
            Self::Fuse { output, logical_bytes } => {
                return writeln!(out, "{output}: {}", BinaryBytes(*logical_bytes));
            }
            Self::Bcast(Copied { bytes, nodes, crc32, .. }) => {
                let (bytes, plural) = (BinaryBytes(*bytes), if *nodes == 1 { "" } else { "s" });
                return writeln!(out, "{bytes} on {nodes} node{plural}, CRC-32 {crc32:08x}");
            }
            Self::Set(inspection) => return print_inspection(out, inspection),
            Self::Bench(figures) => return writeln!(out, "{figures}"),
        }?;
        let Run { seconds, ranks, threads, blocks, spilled_bytes, .. } = *run;
        let spilled = BinaryBytes(spilled_bytes);
        writeln!(
            out,
            "run         {seconds:.2} s; ranks {ranks}, threads {threads}, blocks {blocks}; {spilled} spilled"
        )
    }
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
        let advice = if set.is_linked { "can open it" } else { "needs `gabion relink` first" };
        writeln!(out, "state       whole; HDF5 {advice}")?;
    }
    set.hdf5_environment.iter().try_for_each(|variable| writeln!(out, "HDF5 needs  {variable:?}"))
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
