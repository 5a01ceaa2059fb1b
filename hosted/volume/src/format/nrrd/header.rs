//! The lines of a header, as named fields.

use std::collections::HashMap;

use super::MAX_HEADER_BYTES;
use crate::format::Problem;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const MAGIC: &[u8] = b"NRRD000";

pub(super) struct Header {
    /// The fields by their names, in lower case and without spaces.
    fields: HashMap<String, String>,
    /// The offset at which the header ends in its file.
    pub(super) end: u64,
}

fn without_preamble(start: &[u8]) -> &[u8] {
    start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start()
}

pub(in crate::format) fn is_nrrd(start: &[u8]) -> bool {
    without_preamble(start).starts_with(MAGIC)
}

fn key(name: &str) -> String {
    name.to_lowercase().replace([' ', '\t'], "")
}

impl Header {
    /// Reads the header at the `start` of a file.
    pub(super) fn read(start: &[u8]) -> Result<Self, Problem> {
        let text = without_preamble(start);
        let mut header = Self { fields: HashMap::new(), end: 0 };
        let mut end = start.len() - text.len();
        for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
            end += line.len();
            let line = String::from_utf8_lossy(line.trim_ascii());
            if index == 0 && line.len() > MAGIC.len() + 1 {
                return Err("its first line does not end after the version, with LF or CRLF".into());
            }
            if index == 0 || line.starts_with('#') {
                continue;
            }
            if let Some((name, value)) = line.split_once(':') {
                // A user's own pair is `key:=value`, and its key may have colons too.
                if !line.contains(":=") || (key(name) == "datafile" && value.starts_with(' ')) {
                    header.insert(name, value.trim())?;
                }
            } else if line.is_empty() {
                // A blank line ends the header only where voxels can follow it.
                let is_detached = header.get("data file").is_some() || names_a_file(&start[end..]);
                if !is_detached && header.get("encoding").is_some() {
                    break;
                }
            } else if header.get("data file").is_some_and(|name| name.starts_with("LIST")) {
                break;
            } else {
                header.require("encoding")?;
                let number = index + 1;
                return Err(format!("line {number} of its header is not \"field: value\"").into());
            }
        }
        if end == MAX_HEADER_BYTES {
            return Err(format!("its header is longer than {MAX_HEADER_BYTES} bytes").into());
        }
        Ok(Self { end: end as u64, ..header })
    }

    fn insert(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        match self.fields.insert(key(name), value.to_owned()) {
            Some(old) if old != value => {
                Err(format!("its header has two values for {name:?}").into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(&key(name)).map(String::as_str)
    }

    /// Returns the value of a field that must be there, in lower case.
    pub(super) fn require(&self, name: &str) -> Result<String, Problem> {
        Ok(self.get(name).ok_or(format!("its header lacks {name:?}"))?.to_lowercase())
    }

    /// Returns the numbers of a field, whatever brackets and commas are between them.
    pub(super) fn numbers<T: std::str::FromStr>(&self, name: &str) -> Result<Vec<T>, Problem> {
        let text = self.get(name).unwrap_or_default();
        numbers_in(text).ok_or_else(|| self.invalid(name))
    }

    /// Returns the problem of a field whose value makes no sense.
    pub(super) fn invalid(&self, name: &str) -> Problem {
        format!("its {name:?} cannot be {:?}", self.get(name).unwrap_or_default()).into()
    }
}

pub(super) fn numbers_in<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    let words = text.split(|c: char| c.is_whitespace() || "(),".contains(c));
    words.filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect()
}

/// Returns whether this is the rest of a detached header.
fn names_a_file(rest: &[u8]) -> bool {
    let is_field = |line: &str| key(line).starts_with("datafile:");
    str::from_utf8(rest).is_ok_and(|text| text.lines().any(is_field))
}
