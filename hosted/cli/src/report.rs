//! What a command prints: JSON for programs, or a few lines for people.

use std::io::{self, Write};

use gabion::group::Copied;
use gabion::io::{Garbage, GarbageKind, Inspection, Verification};
use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

use crate::volume::VolumeReport;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Report {
    Volume(VolumeReport),
    Split { stub: String, stripe_bytes: u64, subfile_count: u32, logical_bytes: u64 },
    Fuse { output: String, logical_bytes: u64, stub_differs: bool },
    Set(Inspection),
    Verified(Verification),
    Placed { output: String },
    Removed { file_count: u64, bytes: u64 },
    Collected { found: Vec<Garbage>, removable_bytes: u64 },
    Bcast(Copied),
    Bench(serde_json::Value),
}

impl Report {
    /// Fails if the report is of damage or of a failure, so that the exit status says so.
    pub(crate) fn verdict(&self) -> gabion::Result<()> {
        match self {
            Self::Set(Inspection { problems, .. }) if !problems.is_empty() => {
                Err(gabion::Error::other(format!("the set has a problem: {}", problems[0])))
            }
            Self::Verified(Verification { path, problems, .. }) if !problems.is_empty() => {
                Err(gabion::Error::other(format!("{path:?} has a problem: {}", problems[0])))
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
            Self::Volume(report) => report.print(out),
            Self::Split { stub, stripe_bytes, subfile_count, logical_bytes } => {
                let all = BinaryBytes(*logical_bytes);
                let stripe = BinaryBytes(*stripe_bytes);
                writeln!(out, "{stub}: {all} in {subfile_count} subfiles, with stripes of {stripe}")
            }
            Self::Fuse { output, logical_bytes, stub_differs } => {
                if *stub_differs {
                    writeln!(out, "note: this is the subfiles' data; the stub holds other data")?;
                }
                writeln!(out, "{output}: {}", BinaryBytes(*logical_bytes))
            }
            Self::Bcast(Copied { bytes, nodes, crc32, .. }) => {
                let bytes = BinaryBytes(*bytes);
                let plural = if *nodes == 1 { "" } else { "s" };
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
            Self::Verified(verification) => print_verification(out, verification),
            Self::Bench(figures) => writeln!(out, "{figures}"),
        }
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
    if set.has_checksums {
        writeln!(out, "checksums   CRC-32C; `gabion verify` checks them")?;
    }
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

fn print_verification(out: &mut impl Write, found: &Verification) -> io::Result<()> {
    found.problems.iter().try_for_each(|problem| writeln!(out, "problem     {problem}"))?;
    let path = found.path.display();
    let bytes = BinaryBytes(found.checked_bytes);
    if found.is_renewed {
        writeln!(out, "{path}: new checksums for {bytes}")?;
    } else if found.problems.is_empty() {
        writeln!(out, "{path}: all {bytes} match their checksums")?;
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
