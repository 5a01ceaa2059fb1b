//! The directories of a TIFF or BigTIFF file, and the values of their tags.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tiff::tags::Tag;

use crate::coding::unsigned;
use crate::format::Problem;
use crate::format::handle::Handle;
use crate::format::problem::truncated;

const BIGTIFF_VERSION: u8 = 43;
const MAX_VALUE_COUNT: u64 = 1 << 23;
pub(super) const MAX_TEXT_BYTES: u64 = 16 << 20;
const MAX_TAG_COUNT: u64 = u16::MAX as u64;
pub(super) const MAX_DIRECTORY_COUNT: usize = 1 << 20;

pub(in crate::format) fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

enum Storage {
    /// A file that all ranks have opened together.
    Shared(Handle),
    /// A slice of a folder.
    Own { file: std::fs::File, bytes: u64 },
}

pub(super) struct TiffFile {
    storage: Storage,
    pub(super) path: PathBuf,
    pub(super) is_big_endian: bool,
    /// The size of an offset or a count: 4, or 8 in BigTIFF.
    word_bytes: usize,
}

impl TiffFile {
    pub(super) fn shared(handle: Handle) -> Result<Self, Problem> {
        Self::start(handle.path.clone(), Storage::Shared(handle))
    }

    pub(super) fn open(path: &Path) -> Result<Self, Problem> {
        if !path.metadata()?.is_file() {
            return Err(Problem::new("it is not a regular file", "move it out of the folder"));
        }
        let file = std::fs::File::open(path)?;
        Self::start(path.into(), Storage::Own { bytes: file.metadata()?.len(), file })
    }

    fn start(path: PathBuf, storage: Storage) -> Result<Self, Problem> {
        let file = Self { storage, path, is_big_endian: false, word_bytes: 4 };
        let start = file.read(0, 4)?;
        if !is_tiff(&start) {
            return Err("it is not a TIFF file".into());
        }
        let word_bytes = if start.contains(&BIGTIFF_VERSION) { 8 } else { 4 };
        Ok(Self { is_big_endian: start[0] == b'M', word_bytes, ..file })
    }

    /// Returns exactly `len` bytes from `offset` on.
    pub(super) fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Problem> {
        match &self.storage {
            Storage::Shared(handle) => handle.read(offset, len),
            Storage::Own { bytes, .. } if len > bytes.saturating_sub(offset) => Err(truncated()),
            Storage::Own { file, .. } => {
                let mut bytes = vec![0; len as usize];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
        }
    }

    /// Returns the unsigned number that `bytes` are.
    pub(super) fn number(&self, bytes: &[u8]) -> u64 {
        unsigned(bytes, self.is_big_endian)
    }

    pub(super) fn directory(&self, offset: u64) -> Result<Directory<'_>, Problem> {
        let count_bytes = if self.word_bytes == 8 { 8 } else { 2 };
        let count = self.number(&self.read(offset, count_bytes)?);
        if count > MAX_TAG_COUNT {
            return Err(format!("a directory claims {count} tags").into());
        }
        let entries_bytes = count * self.entry_bytes() as u64;
        let mut entries =
            self.read(offset + count_bytes, entries_bytes + self.word_bytes as u64)?;
        let next = self.number(&entries.split_off(entries_bytes as usize));
        Ok(Directory { file: self, offset, entries, next })
    }

    /// Returns the size of an entry. It has a tag and a type of two bytes each, a count, and its
    /// values or their offset.
    fn entry_bytes(&self) -> usize {
        4 + 2 * self.word_bytes
    }

    /// Starts at the first directory.
    pub(super) fn chain(&self) -> Result<Chain<'_>, Problem> {
        let word_bytes = self.word_bytes as u64;
        let next = self.number(&self.read(word_bytes, word_bytes)?);
        Ok(Chain { file: self, next, seen: HashSet::new() })
    }
}

/// The directories of a file, each of which says where the next is.
pub(super) struct Chain<'a> {
    file: &'a TiffFile,
    /// The offset of the next directory. It is 0 after the last.
    next: u64,
    seen: HashSet<u64>,
}

impl<'a> Chain<'a> {
    pub(super) fn next(&mut self) -> Result<Option<Directory<'a>>, Problem> {
        if self.next == 0 {
            return Ok(None);
        }
        if !self.seen.insert(self.next) {
            return Err("its directories lead in a circle".into());
        }
        if self.seen.len() > MAX_DIRECTORY_COUNT {
            let cause = format!("it has over {MAX_DIRECTORY_COUNT} pages");
            return Err(Problem::new(cause, "save it as Zarr or HDF5"));
        }
        let directory = self.file.directory(self.next)?;
        self.next = directory.next;
        Ok(Some(directory))
    }
}

pub(super) struct Directory<'a> {
    pub(super) file: &'a TiffFile,
    pub(super) offset: u64,
    entries: Vec<u8>,
    next: u64,
}

struct Entry<'a> {
    kind: Kind,
    count: u64,
    /// The values if they fit here, and else their offset.
    field: &'a [u8],
}

/// The type of a tag's values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Integer { bytes: usize },
    Rational,
    Other,
}

impl Kind {
    fn of(code: u64) -> Self {
        match code {
            1 | 2 | 6 | 7 => Self::Integer { bytes: 1 },
            3 | 8 => Self::Integer { bytes: 2 },
            4 | 9 | 13 => Self::Integer { bytes: 4 },
            16..=18 => Self::Integer { bytes: 8 },
            5 => Self::Rational,
            _ => Self::Other,
        }
    }
}

impl Directory<'_> {
    fn entry(&self, tag: Tag) -> Option<Entry<'_>> {
        let file = self.file;
        let mut entries = self.entries.chunks_exact(file.entry_bytes());
        let entry = entries.find(|entry| file.number(&entry[..2]) == u64::from(tag.to_u16()))?;
        let (count, field) = entry[4..].split_at(file.word_bytes);
        Some(Entry { kind: Kind::of(file.number(&entry[2..4])), count: file.number(count), field })
    }

    /// Returns the first `len` bytes of the values of `entry`, each of which has `value_bytes`.
    fn bytes(&self, entry: &Entry<'_>, value_bytes: usize, len: u64) -> Result<Vec<u8>, Problem> {
        if entry.count.saturating_mul(value_bytes as u64) <= entry.field.len() as u64 {
            return Ok(entry.field[..len as usize].into());
        }
        self.file.read(self.file.number(entry.field), len)
    }

    /// Returns how many values `tag` has, if it is there.
    pub(super) fn count(&self, tag: Tag) -> Option<u64> {
        self.entry(tag).map(|entry| entry.count)
    }

    /// Returns where the values of `tag` lie, if they are too many for its entry.
    pub(super) fn offset_of(&self, tag: Tag) -> Option<u64> {
        self.entry(tag).map(|entry| self.file.number(entry.field))
    }

    /// Returns the values of `tag`, or none if it is not there.
    pub(super) fn numbers(&self, tag: Tag) -> Result<Vec<u64>, Problem> {
        let Some(entry) = self.entry(tag) else { return Ok(Vec::new()) };
        let Kind::Integer { bytes } = entry.kind else {
            return Err(format!("its tag {tag:?} holds no integers").into());
        };
        if entry.count > MAX_VALUE_COUNT {
            return Err(format!("its tag {tag:?} has over {MAX_VALUE_COUNT} values").into());
        }
        let values = self.bytes(&entry, bytes, entry.count * bytes as u64)?;
        Ok(values.chunks_exact(bytes).map(|value| self.file.number(value)).collect())
    }

    /// Returns the first value of `tag`.
    pub(super) fn number(&self, tag: Tag) -> Result<Option<u64>, Problem> {
        Ok(self.numbers(tag)?.first().copied())
    }

    /// Returns the first value of `tag`, if that is a fraction.
    pub(super) fn fraction(&self, tag: Tag) -> Result<Option<f64>, Problem> {
        let Some(entry @ Entry { kind: Kind::Rational, count: 1.., .. }) = self.entry(tag) else {
            return Ok(None);
        };
        let bytes = self.bytes(&entry, 8, 8)?;
        let (numerator, denominator) = bytes.split_at(4);
        Ok(Some(self.file.number(numerator) as f64 / self.file.number(denominator) as f64))
    }

    /// Returns the text of `tag` without the blanks around it. It is empty if the tag is not there.
    pub(super) fn text(&self, tag: Tag) -> Result<String, Problem> {
        let Some(entry @ Entry { kind: Kind::Integer { bytes: 1 }, .. }) = self.entry(tag) else {
            return Ok(String::new());
        };
        if entry.count > MAX_TEXT_BYTES {
            let cause = format!("its tag {tag:?} has over {MAX_TEXT_BYTES} bytes");
            return Err(Problem::new(cause, "save it with less metadata"));
        }
        let bytes = self.bytes(&entry, 1, entry.count)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.trim_matches(|c: char| c == '\0' || c.is_whitespace()).into())
    }
}
