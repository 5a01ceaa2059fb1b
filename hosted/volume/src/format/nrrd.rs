//! NRRD's text header, attached or detached. As in pynrrd, the first axis is the fastest.

use std::collections::HashMap;
use std::io::BufRead;

use super::geometry::{Pose, unit_named};
use super::handle::Handle;
use super::input::MAX_HEADER_BYTES;
use super::{
    Axes, Description, Flat, Geometry, Problem, Voxels, channels, foreign_values, time_series,
};
use crate::Dtype;
use crate::job::Job;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// By their names, in lower case and without spaces.
struct Fields(HashMap<String, String>);

/// Where the voxels are.
struct Location {
    file: Option<String>,
    line_count: u64,
    is_gzipped: bool,
    /// `None` if the voxels end where the file does.
    skipped_bytes: Option<u64>,
}

pub(super) fn is_nrrd(start: &[u8]) -> bool {
    start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start().starts_with(b"NRRD000")
}

/// Returns the file with the voxels.
pub(super) fn open(
    job: &Job<'_>,
    mut handle: Handle,
    start: &[u8],
) -> gabion::Result<(Handle, Description)> {
    let parsed = Fields::read(start)
        .and_then(|(fields, end)| Ok((fields.describe()?, fields.locate()?, end)));
    let (mut description, location, mut offset) =
        parsed.map_err(|problem| handle.refusal(problem))?;
    if let Some(name) = &location.file {
        let path = handle.path.with_file_name("").join(name);
        handle.close()?;
        (handle, offset) = (Handle::open(job, &path)?, 0);
    }
    let lines = handle.peek(offset, if location.line_count > 0 { MAX_HEADER_BYTES } else { 0 })?;
    let mut rest = &lines[..];
    if !(0..location.line_count).all(|_| rest.skip_until(b'\n').is_ok() && !rest.is_empty()) {
        return Err(handle.refusal("it has fewer lines than \"line skip\" says".into()));
    }
    offset += (lines.len() - rest.len()) as u64;
    if location.is_gzipped {
        (handle, offset) = (handle.gunzip(job, offset)?, 0);
    }
    let widths = description.shape.iter();
    let bytes =
        widths.fold(description.dtype.bytes() as u64, |all, &width| all.saturating_mul(width));
    if let Voxels::Flat(flat) = &mut description.voxels {
        let from_end = handle.bytes.saturating_sub(bytes).max(offset);
        flat.offset =
            location.skipped_bytes.map_or(from_end, |skipped| offset.saturating_add(skipped));
    }
    Ok((handle, description))
}

impl Fields {
    /// Also returns where the header ends.
    fn read(start: &[u8]) -> Result<(Self, u64), Problem> {
        let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start();
        let (mut fields, mut end) = (HashMap::new(), start.len() - text.len());
        for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
            end += line.len();
            let line = String::from_utf8_lossy(line.trim_ascii());
            let is_detached = fields.contains_key("datafile") || !fields.contains_key("encoding");
            match line.split_once(':') {
                _ if index == 0 && line.len() > 8 => {
                    return Err(
                        "its first line does not end after the version, with LF or CRLF".into()
                    );
                }
                _ if index == 0 || line.starts_with('#') => {}
                // A blank line ends the header only where voxels can follow it.
                None if line.is_empty() && !is_detached && !names_a_file(&start[end..]) => break,
                None if line.is_empty() => {}
                Some((_, value)) if value.starts_with('=') => {}
                Some((name, value)) => {
                    let key = name.to_lowercase().replace([' ', '\t'], "");
                    if fields
                        .insert(key, value.trim().to_owned())
                        .is_some_and(|old| old != value.trim())
                    {
                        return Err(format!("its header has two values for {name:?}").into());
                    }
                }
                None if fields.get("datafile").is_some_and(|name| name.starts_with("LIST")) => {
                    break;
                }
                None if !fields.contains_key("encoding") => {
                    return Err("its header lacks \"encoding\"".into());
                }
                None => {
                    return Err(format!(
                        "line {} of its header is not \"field: value\"",
                        index + 1
                    )
                    .into());
                }
            }
        }
        if end == MAX_HEADER_BYTES {
            return Err(format!("its header is longer than {MAX_HEADER_BYTES} bytes").into());
        }
        Ok((Self(fields), end as u64))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.replace(' ', "")).map(String::as_str)
    }

    fn require(&self, name: &str) -> Result<String, Problem> {
        Ok(self.get(name).ok_or(format!("its header lacks {name:?}"))?.to_lowercase())
    }

    /// The numbers of a field, whatever brackets and commas are between them.
    fn numbers<T: std::str::FromStr>(&self, name: &str) -> Result<Vec<T>, Problem> {
        let text = self.get(name).unwrap_or_default();
        let words = text.split(|c: char| c.is_whitespace() || "(),".contains(c));
        let numbers =
            words.filter(|word| !["", "none"].contains(word)).map(|word| word.parse().ok());
        Ok(numbers.collect::<Option<_>>().ok_or(format!("its {name:?} cannot be {text:?}"))?)
    }

    fn describe(&self) -> Result<Description, Problem> {
        let dtype = dtype(&self.require("type")?)?;
        let sizes: Vec<u64> = self.require("sizes").and_then(|_| self.numbers("sizes"))?;
        if self.require("dimension").and_then(|_| self.numbers::<usize>("dimension"))?
            != [sizes.len()]
        {
            return Err(format!(
                "its \"dimension\" is not {}, the number of its sizes",
                sizes.len()
            )
            .into());
        }
        let kinds = self.get("kinds").unwrap_or_default().to_lowercase();
        for (kind, &size) in kinds.split_whitespace().zip(&sizes).filter(|&(_, &size)| size > 1) {
            match kind {
                "domain" | "space" | "none" | "???" => {}
                "time" => return Err(time_series(size)),
                _ => return Err(channels(format!("{size} {kind}"))),
            }
        }
        let is_big_endian =
            match (dtype.bytes() > 1).then(|| self.require("endian")).transpose()?.as_deref() {
                None | Some("little") => false,
                Some("big") => true,
                Some(other) => return Err(format!("its \"endian\" cannot be {other:?}").into()),
            };
        let axes = Axes::of(&sizes, false)?;
        let flat = Flat { is_big_endian, is_fortran: true, is_all: true, ..Flat::default() };
        let geometry = self.geometry(&axes)?;
        Ok(Description { geometry, ..Description::flat(axes.pick(&sizes), dtype, flat) })
    }

    fn geometry(&self, axes: &Axes) -> Result<Geometry, Problem> {
        let units = self.get("space units").or(self.get("units")).unwrap_or_default();
        let unit = units.split('"').find_map(unit_named);
        let (numbers, count) = (self.numbers::<f64>("space directions")?, axes.kept.len());
        if numbers.is_empty() || !numbers.len().is_multiple_of(count) {
            let sizes = self.numbers::<f64>("spacings")?;
            let sizes = (sizes.len() == axes.stored_count).then(|| axes.pick(&sizes));
            return Ok(Geometry::new(sizes.unwrap_or_default(), unit));
        }
        let directions = numbers.chunks(numbers.len() / count);
        let length = |step: &[f64]| step.iter().map(|part| part * part).sum::<f64>().sqrt();
        let signs = match &*self.get("space").unwrap_or_default().to_lowercase() {
            "right-anterior-superior" | "ras" => Some([1.0, 1.0, 1.0]),
            "left-anterior-superior" | "las" => Some([-1.0, 1.0, 1.0]),
            "left-posterior-superior" | "lps" => Some([-1.0, -1.0, 1.0]),
            _ => None,
        };
        let origin = self.numbers::<f64>("space origin")?;
        let pose = signs.map(|signs| {
            let turn =
                |parts: &[f64]| std::array::from_fn(|at| signs[at] * parts.get(at).unwrap_or(&0.0));
            Pose { steps: directions.clone().map(turn).collect(), origin: turn(&origin) }
        });
        Ok(Geometry { pose, ..Geometry::new(directions.map(length).collect(), unit) })
    }

    fn locate(&self) -> Result<Location, Problem> {
        let is_gzipped = match &*self.require("encoding")? {
            "raw" => false,
            "gzip" | "gz" => true,
            other => return Err(format!("its encoding is {other:?}, and not raw or gzip").into()),
        };
        let file = self.get("data file").map(|name| name.trim_matches('"').replace('\\', "/"));
        let is_many =
            |name: &String| name.starts_with("LIST") || name.contains('%') && name.contains(' ');
        if file.as_ref().is_some_and(is_many) {
            return Err("its voxels are in a list of files, and not in one".into());
        }
        let skipped_bytes = match self.numbers::<i64>("byte skip")?[..] {
            [] => Some(0),
            [-1] => None,
            [bytes] if bytes >= 0 => Some(bytes as u64),
            _ => return Err("its \"byte skip\" is not one number from -1 on".into()),
        };
        let line_count = self.numbers("line skip")?.first().copied().unwrap_or(0);
        Ok(Location { file, line_count, is_gzipped, skipped_bytes })
    }
}

/// Whether this is the rest of a detached header.
fn names_a_file(rest: &[u8]) -> bool {
    let is_field = |line: &str| line.to_lowercase().replace(' ', "").starts_with("datafile:");
    str::from_utf8(rest).is_ok_and(|text| text.lines().any(is_field))
}

fn dtype(name: &str) -> Result<Dtype, Problem> {
    let words = Vec::from_iter(name.trim_end_matches("_t").split_whitespace());
    let is_unsigned = name.starts_with('u');
    let bare = words
        .iter()
        .filter(|word| !word.ends_with("signed"))
        .map(|word| word.trim_start_matches('u'));
    let code = match &*String::from_iter(bare) {
        "float" => return Ok(Dtype::F32),
        "double" => return Ok(Dtype::F64),
        "char" | "int8" => 1,
        "short" | "shortint" | "int16" => 2,
        "int" | "int32" => 4,
        "longlong" | "longlongint" | "int64" => 8,
        _ => return Err(foreign_values(format!("values of type {name:?}"))),
    };
    Ok(Dtype::parse_with_order(&format!("{}{code}", if is_unsigned { 'u' } else { 'i' }))?.0)
}
