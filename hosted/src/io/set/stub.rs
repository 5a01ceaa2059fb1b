//! Which has the data, a set or its stub.
//!
//! A *bare* stub has none. But a set outlives a `fuse` in place, and any program can write over a
//! stub, so a stub may hold a whole file. Readers then get that file if it is clearly the newer of
//! the two, or if both are the same. In every other case they get an error, and never old data.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::hdf5::{Reader, Superblock};
use super::{Set, peek_file};
use crate::io::Options;
use crate::io::stamp::{FileTime, Stamp};
use crate::{Error, Result};

/// HDF5's own driver writes the superblock to the stub within this time of its last subfile write.
const DRIVER_LAG_SECONDS: i64 = 2;
const COMPARED_BYTES: usize = 512 << 10;
const DISPLACED: &str = "its stub is another set's by now; fuse it into a new file, or remove it";

/// Whether the file at `stub` is missing, empty, or a lone superblock as HDF5's driver leaves it.
pub(crate) fn is_bare(stub: &Path) -> Result<bool> {
    let stub_bytes = match Stamp::at(stub) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => 0,
        stamp => stamp.map_err(|cause| Error::file("read", stub, cause))?.bytes,
    };
    let read = |offset, bytes: &mut [u8]| peek_file(stub, offset, bytes);
    let superblock = Superblock::find(&read, stub_bytes)?;
    Ok(stub_bytes == 0 || superblock.is_some_and(|found| found.is_alone(&read)))
}

/// Whether the file at `stub` is exactly the `set_bytes` bytes that `read_set` gives.
pub(crate) fn is_copy(stub: &Path, read_set: Reader<'_>, set_bytes: u64) -> Result<bool> {
    if !stub.metadata().is_ok_and(|found| found.len() == set_bytes) {
        return Ok(false);
    }
    let mut own = vec![0; COMPARED_BYTES];
    let mut original = vec![0; COMPARED_BYTES];
    for offset in (0..set_bytes).step_by(COMPARED_BYTES) {
        peek_file(stub, offset, &mut own)?;
        read_set(offset, &mut original)?;
        if own != original {
            return Ok(false);
        }
    }
    Ok(true)
}

/// What a reader of a path gets.
pub(crate) enum Content {
    Plain(PathBuf),
    Striped(Box<Set>),
}

impl Content {
    pub(crate) fn of(path: &Path, options: &Options) -> Result<Self> {
        let Some(set) = Set::behind(path, options)? else {
            return Ok(Self::Plain(path.to_owned()));
        };
        if set.is_displaced() || is_bare(&set.stub)? {
            return Ok(Self::Striped(set.into()));
        }
        if set.is_stub_newer() || set.is_stub_a_copy() {
            return Ok(Self::Plain(set.stub));
        }
        Err(Error::file("open", &set.stub, io::Error::other(set.describe_conflict())))
    }
}

impl Set {
    /// Checks that the stub is not another set's.
    pub(crate) fn require_own_stub(&self) -> Result<()> {
        if self.is_displaced() {
            return Err(Error::file("use", &self.config_path(), io::Error::other(DISPLACED)));
        }
        Ok(())
    }

    /// What is wrong, if the stub stands for other data than the set's.
    pub(crate) fn stub_problem(&self) -> Option<String> {
        if self.is_displaced() {
            return Some(DISPLACED.into());
        }
        match is_bare(&self.stub) {
            Err(error) => Some(error.to_string()),
            Ok(true) => None,
            Ok(false) if self.is_stub_a_copy() => None,
            Ok(false) => Some(self.describe_conflict()),
        }
    }

    pub(crate) fn describe_conflict(&self) -> String {
        let verdict = if self.is_stub_newer() {
            "is the newer"
        } else {
            "it is not clear which is the newer"
        };
        format!(
            "the stub holds other data than its subfiles, and {verdict}; to keep the stub, run \
             `gabion rm {config:?}`; to get the subfiles' data, run `gabion fuse {config:?} -o FILE`",
            config = self.config_path()
        )
    }

    fn is_stub_a_copy(&self) -> bool {
        let (set_bytes, problems) = self.check_here();
        let read = |offset, bytes: &mut [u8]| self.peek(offset, bytes);
        problems.is_empty() && is_copy(&self.stub, &read, set_bytes).unwrap_or(false)
    }

    fn is_stub_newer(&self) -> bool {
        let modified = |path: &Path| Stamp::at(path).ok().map(|stamp| stamp.modified);
        let Some(newest_subfile) = self.subfiles().filter_map(|path| modified(&path)).max() else {
            // `h5fuse -r` leaves only the config.
            return true;
        };
        // A copy gives its files new times, in any order.
        let has_own_times = self.stub.metadata().is_ok_and(|stub| stub.ino() == self.name.id)
            || self.config.stub.as_ref() == Some(&self.stub);
        // Gabion writes the config after the subfiles, and HDF5's driver writes it before them.
        let was_closed_by_gabion = modified(&self.config_path()) >= Some(newest_subfile);
        let lag_seconds = if was_closed_by_gabion { 0 } else { DRIVER_LAG_SECONDS };
        let seconds = newest_subfile.seconds.saturating_add(lag_seconds);
        has_own_times && modified(&self.stub) > Some(FileTime { seconds, ..newest_subfile })
    }
}
