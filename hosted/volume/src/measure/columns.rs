//! Reads a table back from its file, as numbers. Its text is never whole in memory.

use std::io::{BufRead, BufReader};

use gabion::io::File;
use gabion::{Error, Result};

use crate::Dtype;
use crate::job::Job;

const BUFFER_BYTES: usize = 256 << 10;
/// A cancellation is seen after at most this many lines.
const CHECK_INTERVAL: usize = 1 << 12;
/// The columns of whole numbers besides the label, without the number of an axis.
const INTEGER_NAMES: [&str; 5] = ["t", "c", "num_pixels", "bbox", "touches_border"];

/// One column of the table of a [`Measure`](crate::Measure).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// The column's heading.
    pub name: String,
    /// Int64 for counts and labels, but uint64 or float64 for labels that need it; else float64.
    pub dtype: Dtype,
    /// The column's values, in this machine's byte order.
    pub bytes: Vec<u8>,
}

impl Column {
    fn new(name: &str, label_dtype: Dtype, line_count: u64) -> Self {
        let stem = name.split('-').next().unwrap_or(name);
        let dtype = match stem {
            "label" if label_dtype == Dtype::U64 => Dtype::U64,
            "label" if !label_dtype.is_float() => Dtype::I64,
            _ if INTEGER_NAMES.contains(&stem) => Dtype::I64,
            _ => Dtype::F64,
        };
        let bytes = Vec::with_capacity(line_count as usize * dtype.bytes());
        Self { name: name.into(), dtype, bytes }
    }

    fn push(&mut self, field: &str) -> Result<()> {
        let bytes = match self.dtype {
            Dtype::I64 => field.parse().ok().map(i64::to_ne_bytes),
            Dtype::U64 => field.parse().ok().map(u64::to_ne_bytes),
            _ => field.parse().ok().map(f64::to_ne_bytes),
        };
        self.bytes.extend(bytes.ok_or_else(|| Error::other("the table came back damaged"))?);
        Ok(())
    }
}

/// Returns the columns of the table in `file`, which has `line_count` lines below its heading.
pub(super) fn read(
    job: &Job<'_>,
    file: &File,
    label_dtype: Dtype,
    line_count: u64,
) -> Result<Vec<Column>> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file.cursor());
    let mut line = String::new();
    reader.read_line(&mut line)?;
    let names = line.trim_end().split(',');
    let mut columns = Vec::from_iter(names.map(|name| Column::new(name, label_dtype, line_count)));
    for index in 0..line_count as usize {
        if index.is_multiple_of(CHECK_INTERVAL) {
            job.check()?;
        }
        line.clear();
        reader.read_line(&mut line)?;
        let mut fields = line.trim_end().split(',');
        for column in &mut columns {
            column.push(fields.next().unwrap_or_default())?;
        }
    }
    Ok(columns)
}
