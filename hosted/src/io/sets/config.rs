//! A set's config: HDF5's five keys, and up to three lines of our own.
//!
//! HDF5 reads only the first `stripe_size` and `subfile_count`. Its paths go stale when a set is
//! copied, so here they are hints and its list of names is not read at all.
//!
//! A set that holds no HDF5 file has nothing else that tells its length, so a cut last subfile
//! would go unnoticed. Gabion therefore adds `gabion_set_v1=LENGTH`, or `gabion_set_v1=open` while
//! it writes in place. A `fuse` in place adds `gabion_fused_v1=yes`. A set with
//! checksums has `gabion_checksums_v1=crc32c`. HDF5 and `h5fuse` ignore all three.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gabion_core::io::{Layout, MAX_FILE_BYTES, SubfileIndex};

use super::name::Name;
use crate::io::options::MAX_SUBFILE_COUNT;
use crate::io::storage::path::require_regular;
use crate::{Error, Result};

const LENGTH_KEY: &str = "gabion_set_v1";
const CHECKSUMS_KEY: &str = "gabion_checksums_v1";
const FUSED_KEY: &str = "gabion_fused_v1";
/// Only this much of a config is read. The keys come before the names of the subfiles.
const MAX_READ_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    /// Another program wrote the set.
    Unrecorded,
    /// The set is being written in place, or its writer died, so subfiles may end in holes.
    Open,
    Closed(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) layout: Layout,
    pub(crate) concentrator_count: u32,
    pub(crate) length: Length,
    /// Whether the stub is known to be a whole file, however little it holds.
    pub(crate) is_fused: bool,
    /// Whether each subfile has a checksum file that must be true.
    pub(crate) has_checksums: bool,
    pub(crate) stub: Option<PathBuf>,
    pub(crate) subfile_dir: Option<PathBuf>,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        let file =
            path.metadata().and_then(require_regular).and_then(|_| std::fs::File::open(path));
        let read = file.and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut text));
        read.and_then(|_| Self::parse(&text).map_err(std::io::Error::other))
            .map_err(|cause| Error::file("read", path, cause))
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let lines = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(text)
            .split(|byte| b"\r\n".contains(byte));
        let pairs = lines
            .filter_map(|line| Some(line.split_at(line.iter().position(|&byte| byte == b'=')?)));
        let value = |key: &str| {
            let found = pairs
                .clone()
                .find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(key.as_bytes()));
            found.map(|(_, rest)| rest[1..].trim_ascii())
        };
        let number = |key: &str, most: u64| {
            let text = String::from_utf8_lossy(
                value(key).ok_or(format!("it has no line {key}=NUMBER in UTF-8"))?,
            );
            let number = text.parse().ok().filter(|&number| number <= most);
            number.ok_or(format!(
                "its {key} is {text:?}, which is not a whole number of at most {most}"
            ))
        };
        let layout = Layout::new(
            number("stripe_size", MAX_FILE_BYTES)?,
            number("subfile_count", MAX_SUBFILE_COUNT.into())? as u32,
        );
        let length = match value(LENGTH_KEY) {
            None => Length::Unrecorded,
            Some(b"open") => Length::Open,
            Some(_) => Length::Closed(number(LENGTH_KEY, MAX_FILE_BYTES)?),
        };
        let path = |key| value(key).map(|bytes| PathBuf::from(OsStr::from_bytes(bytes)));
        Ok(Self {
            layout: layout.map_err(|cause| cause.to_string())?,
            concentrator_count: number("aggregator_count", u32::MAX.into()).unwrap_or(1) as u32,
            length,
            is_fused: value(FUSED_KEY).is_some(),
            has_checksums: value(CHECKSUMS_KEY).is_some(),
            stub: path("hdf5_file"),
            subfile_dir: path("subfile_dir"),
        })
    }

    pub(crate) fn text(&self, name: &Name) -> Vec<u8> {
        let stripe_bytes = self.layout.stripe_bytes();
        let count = self.layout.subfile_count();
        let mut text = format!(
            "stripe_size={stripe_bytes}\naggregator_count={}\nsubfile_count={count}\n",
            self.concentrator_count
        );
        match self.length {
            Length::Unrecorded => {}
            Length::Open => text += &format!("{LENGTH_KEY}=open\n"),
            Length::Closed(bytes) => text += &format!("{LENGTH_KEY}={bytes}\n"),
        }
        if self.is_fused {
            text += &format!("{FUSED_KEY}=yes\n");
        }
        if self.has_checksums {
            text += &format!("{CHECKSUMS_KEY}=crc32c\n");
        }
        let mut text = text.into_bytes();
        let mut line = |key: &str, value: &OsStr| {
            // The format cannot quote, and a line break in a name must not start a line of its own.
            let value = value
                .as_bytes()
                .iter()
                .map(|&byte| if byte.is_ascii_control() { b'?' } else { byte });
            text.extend(key.bytes().chain(value).chain(*b"\n"));
        };
        for (key, path) in [("hdf5_file=", &self.stub), ("subfile_dir=", &self.subfile_dir)] {
            if let Some(path) = path {
                line(key, path.as_os_str());
            }
        }
        for index in 0..count {
            line("", &name.subfile(SubfileIndex(index), count));
        }
        text
    }
}
