//! NRRD, with its header attached or detached. As in pynrrd, the first axis is the fastest.

mod ascii;
mod header;
mod space;

use std::io::BufRead;

use self::header::Header;
pub(super) use self::header::is_nrrd;
use super::handle::{Depth, Handle, Packing};
use super::problem::{foreign_values, missing};
use super::{Axes, Description, Flat, Problem, Voxels};
use crate::coding::{Coding, Sample};
use crate::job::Job;
use crate::{Axis, Dtype};

pub(super) const MAX_HEADER_BYTES: usize = 1 << 20;
const SAVE_PLAINLY: &str = "save it as one file, with `unu save -f nrrd -e gzip`";

#[derive(Clone, Copy)]
enum Encoding {
    Raw,
    Ascii,
    Packed(Packing),
}

/// Where the voxels are.
struct Location {
    file: Option<String>,
    line_count: u64,
    encoding: Encoding,
    /// The bytes before the voxels, or `None` if the voxels end where the file does.
    skipped_bytes: Option<u64>,
}

/// Reads the header at the `start` of `handle`. The file with the voxels comes first.
pub(super) fn open(
    job: &Job<'_>,
    depth: Depth,
    mut handle: Handle,
    start: &[u8],
) -> gabion::Result<(Vec<Handle>, Description)> {
    let header = Header::read(start).map_err(|problem| handle.refusal(problem))?;
    let location = locate(&header).map_err(|problem| handle.refusal(problem))?;
    let mut description =
        describe(&header, location.encoding).map_err(|problem| handle.refusal(problem))?;
    let mut offset = header.end;
    let mut detached = None;
    if let Some(name) = &location.file {
        let data = Handle::open(job, &handle.path.with_file_name("").join(name))?;
        detached = Some(std::mem::replace(&mut handle, data));
        offset = 0;
    }
    offset = skip_lines(&handle, offset, location.line_count)?;
    let dtype = description.coding.dtype();
    let count = description.shape.iter().copied().fold(1, u64::saturating_mul);
    let mut skipped_bytes = location.skipped_bytes;
    match location.encoding {
        Encoding::Raw => {}
        Encoding::Packed(packing) => {
            handle = handle.unpack(job, depth, offset, packing)?;
            offset = 0;
        }
        Encoding::Ascii if depth == Depth::Header => {
            handle = handle.with_preview(Vec::new());
            offset = 0;
        }
        Encoding::Ascii => {
            let text_offset = offset.saturating_add(skipped_bytes.unwrap_or(0)).min(handle.bytes);
            handle = handle.rewrite(job, text_offset, |text, append| {
                ascii::translate(text, dtype, count, append)
            })?;
            offset = 0;
            skipped_bytes = Some(0);
        }
    }
    let voxel_bytes = count.saturating_mul(dtype.bytes() as u64);
    let offset = match skipped_bytes {
        Some(bytes) => offset.saturating_add(bytes),
        None => handle.bytes.saturating_sub(voxel_bytes).max(offset),
    };
    // An editor in which the header was changed adds a line end to the file.
    let rest = handle.peek(offset.saturating_add(voxel_bytes), "\r\n".len())?;
    description.voxels = Voxels::Flat(Flat { offset, is_fortran: true, is_all: rest != b"\n" });
    Ok(([handle].into_iter().chain(detached).collect(), description))
}

/// Returns the offset that is `line_count` lines after `offset`.
fn skip_lines(handle: &Handle, offset: u64, line_count: u64) -> gabion::Result<u64> {
    if line_count == 0 {
        return Ok(offset);
    }
    let lines = handle.peek(offset, MAX_HEADER_BYTES)?;
    let mut rest = &lines[..];
    for _ in 0..line_count {
        rest.skip_until(b'\n')?;
        if rest.is_empty() {
            return Err(handle.refusal("it has fewer lines than \"line skip\" says".into()));
        }
    }
    Ok(offset + (lines.len() - rest.len()) as u64)
}

/// Describes all but where the voxels lie.
fn describe(header: &Header, encoding: Encoding) -> Result<Description, Problem> {
    let dtype = dtype(&header.require("type")?)?;
    header.require("sizes")?;
    header.require("dimension")?;
    let sizes: Vec<u64> = header.numbers("sizes")?;
    let count = sizes.len();
    if header.numbers::<usize>("dimension")? != [count] {
        return Err(format!("its \"dimension\" is not {count}, the number of its sizes").into());
    }
    let mut coding = Coding::native(Sample::Plain(dtype));
    if dtype.bytes() > 1 && !matches!(encoding, Encoding::Ascii) {
        coding.is_big_endian = match &*header.require("endian")? {
            "little" => false,
            "big" => true,
            _ => return Err(header.invalid("endian")),
        };
    }
    let axes = Axes::of(&sizes, false)?;
    let mut description =
        Description::new("nrrd", axes.pick(&sizes), coding, Voxels::Flat(Flat::default()));
    description.names = names(header, &sizes, &axes)?;
    description.geometry =
        space::geometry(header, &sizes, &axes, &description.names, &mut description.warnings)?;
    Ok(Description { kept: Some(axes), ..description })
}

/// Names the axes that are kept by their kinds. Those in space are x, y and z, unless they are
/// more.
fn names(header: &Header, sizes: &[u64], axes: &Axes) -> Result<Vec<Option<Axis>>, Problem> {
    let kinds = header.get("kinds").unwrap_or_default().to_lowercase();
    let kinds = Vec::from_iter(kinds.split_whitespace());
    let directions = space::directions(header)?;
    let is_fourth = |axis: usize| {
        axes.kept.len() > 3 && directions.len() == sizes.len() && directions[axis].is_empty()
    };
    let mut names = Vec::from_iter(axes.kept.iter().map(|&axis| match kinds.get(axis).copied() {
        _ if sizes[axis] <= 1 => None,
        Some("time") => Some(Axis::T),
        None | Some("domain" | "space" | "none" | "???") if !is_fourth(axis) => None,
        _ => Some(Axis::C),
    }));
    let unnamed = Vec::from_iter(names.iter_mut().filter(|name| name.is_none()));
    if unnamed.len() <= 3 {
        for (name, axis) in unnamed.into_iter().zip([Axis::X, Axis::Y, Axis::Z]) {
            *name = Some(axis);
        }
    }
    if names.iter().filter(|&&name| name == Some(Axis::C)).count() > 1 {
        return Err(Problem::new(
            "two of its axes are neither space nor time",
            "join them with `unu axmerge`",
        ));
    }
    Ok(names)
}

fn locate(header: &Header) -> Result<Location, Problem> {
    let encoding = match &*header.require("encoding")? {
        "raw" => Encoding::Raw,
        "ascii" | "text" | "txt" => Encoding::Ascii,
        "gzip" | "gz" => Encoding::Packed(Packing::Gzip),
        "bzip2" | "bz2" => Encoding::Packed(Packing::Bzip2),
        other => return Err(missing(format!("the encoding {other:?}"), SAVE_PLAINLY)),
    };
    let file = header.get("data file").map(|name| name.trim_matches('"').replace('\\', "/"));
    let is_many =
        |name: &String| name.starts_with("LIST") || name.contains('%') && name.contains(' ');
    if file.as_ref().is_some_and(is_many) {
        return Err(Problem::new("its voxels are in a list of files", SAVE_PLAINLY));
    }
    let skipped_bytes = match header.numbers::<i64>("byte skip")?[..] {
        [] => Some(0),
        [-1] => None,
        [bytes] if bytes >= 0 => Some(bytes as u64),
        _ => return Err("its \"byte skip\" is not one number from -1 on".into()),
    };
    let line_count = header.numbers("line skip")?.first().copied().unwrap_or(0);
    Ok(Location { file, line_count, encoding, skipped_bytes })
}

fn dtype(name: &str) -> Result<Dtype, Problem> {
    let words = Vec::from_iter(name.trim_end_matches("_t").split_whitespace());
    let is_unsigned = name.starts_with('u');
    let bare = words
        .iter()
        .filter(|word| !word.ends_with("signed"))
        .map(|word| word.trim_start_matches('u'));
    let [signed, unsigned] = match &*String::from_iter(bare) {
        "float" => return Ok(Dtype::F32),
        "double" => return Ok(Dtype::F64),
        "char" | "int8" => [Dtype::I8, Dtype::U8],
        "short" | "shortint" | "int16" => [Dtype::I16, Dtype::U16],
        "int" | "int32" => [Dtype::I32, Dtype::U32],
        "longlong" | "longlongint" | "int64" => [Dtype::I64, Dtype::U64],
        _ => return Err(foreign_values(format!("values of type {name:?}"))),
    };
    Ok(if is_unsigned { unsigned } else { signed })
}
