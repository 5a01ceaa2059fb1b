//! The header of NumPy's `.npy` format, versions 1 to 3.

use py_literal::Value;

use super::problem::foreign_values;
use super::{Description, Flat, Problem, Voxels};
use crate::Dtype;
use crate::coding::Coding;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses headers above 10,000 bytes.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// A plain array's header has two brackets. The parser's time grows steeply with their nesting.
const MAX_BRACKET_COUNT: usize = 4;
const ALIGNMENT: usize = 64;
const STRUCTURED: &str = "records or nested arrays, not one number for each voxel";

/// Reads the header at the `start` of a file.
pub(super) fn parse(start: &[u8]) -> Result<Description, Problem> {
    let start = &start[..start.len().min(MAX_HEADER_BYTES)];
    let (len, rest) = match start[MAGIC.len()..] {
        [1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        [major @ (0 | 4..), minor, ..] => {
            return Err(format!("it has the unknown .npy version {major}.{minor}").into());
        }
        _ => return Err("it is truncated inside its header".into()),
    };
    let Some(text) = rest.get(..len) else {
        return Err(match start.len() {
            MAX_HEADER_BYTES => {
                format!("its header claims {len} bytes, and the limit is {MAX_HEADER_BYTES}").into()
            }
            _ => "it is truncated inside its header".into(),
        });
    };
    let fields = fields(&String::from_utf8_lossy(text))?;
    let field = |name: &str| {
        let found = fields.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
        found.map(|(_, value)| value).ok_or(format!("its header lacks {name:?}"))
    };
    let coding = coding(field("descr")?.as_string().ok_or_else(|| foreign_values(STRUCTURED))?)?;
    let width = |value: &Value| u64::try_from(value.as_integer()?).ok();
    let shape = field("shape")?.as_tuple().and_then(|widths| widths.iter().map(width).collect());
    let shape = shape.ok_or("its shape is not a tuple of 64-bit sizes")?;
    let is_fortran =
        field("fortran_order")?.as_boolean().ok_or("its order is neither True nor False")?;
    let offset = (start.len() - rest.len() + len) as u64;
    let flat = Flat { offset, is_fortran, ..Flat::default() };
    Ok(Description::new("npy", shape, coding, Voxels::Flat(flat)))
}

fn fields(text: &str) -> Result<Vec<(Value, Value)>, Problem> {
    if text.matches(['(', '[', '{']).count() > MAX_BRACKET_COUNT {
        return Err(foreign_values(STRUCTURED));
    }
    // Python 2 wrote sizes as `76L`. No key or supported type has that letter or white space.
    match text.replace(|c: char| c == 'L' || c.is_whitespace(), "").parse() {
        Ok(Value::Dict(fields)) => Ok(fields),
        _ => Err("its header is not a Python dictionary".into()),
    }
}

fn coding(code: &str) -> Result<Coding, Problem> {
    Coding::parse(code).map_err(|_| {
        match code.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            [b'O', ..] => foreign_values("pickled Python objects"),
            [b'c', ..] => foreign_values("complex numbers"),
            [b'S' | b'U', ..] => foreign_values("text"),
            [b'M' | b'm', ..] => foreign_values("times"),
            _ => foreign_values(format!("values of the type {code:?}")),
        }
    })
}

/// Returns the header of an array in C order and this machine's byte order.
pub(super) fn header(shape: &[u64], dtype: Dtype) -> Vec<u8> {
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let widths = shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    let code = dtype.code();
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({widths}{comma}), }}"
    );
    let prefix_bytes = MAGIC.len() + 4;
    let width = (prefix_bytes + text.len() + 1).next_multiple_of(ALIGNMENT) - prefix_bytes - 1;
    [MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()]
        .concat()
}
