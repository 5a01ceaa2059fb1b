//! The numbers of a table's text. NumPy's own parser would add a fifth to the time of `measure`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The bytes of a `field` as a 64-bit number of one of NumPy's `kind`s: `i`, `u` or `f`.
fn parse_field(field: &str, kind: char) -> Option<[u8; 8]> {
    match kind {
        'i' => field.parse().ok().map(i64::to_ne_bytes),
        'u' => field.parse().ok().map(u64::to_ne_bytes),
        _ => field.parse().ok().map(f64::to_ne_bytes),
    }
}

fn parse_lines(lines: &str, kinds: &str) -> Option<Vec<Vec<u8>>> {
    let mut columns = vec![Vec::new(); kinds.len()];
    for line in lines.lines() {
        let mut fields = line.split(',');
        for (column, kind) in columns.iter_mut().zip(kinds.chars()) {
            column.extend(parse_field(fields.next()?, kind)?);
        }
    }
    Some(columns)
}

/// The bytes of each column of CSV `lines`. `kinds` has a letter for each.
#[pyfunction]
pub(crate) fn parse_columns(py: Python<'_>, lines: &str, kinds: &str) -> PyResult<Vec<Vec<u8>>> {
    let columns = py.detach(|| parse_lines(lines, kinds));
    columns.ok_or_else(|| PyValueError::new_err("the table has changed since it was written"))
}
