//! Decides whether a set or its stub has the data.
//!
//! A *bare* stub has none: it is empty, or has only the metadata that HDF5's driver repeats there,
//! or [a user block](super::user_block).
//!
//! But a set outlives a `fuse` in place, and any program can write over a stub, so a stub may hold
//! a whole file. Readers then get that file if it is clearly the newer of the two, or if both are
//! the same. In every other case they get an error, and never old data.

use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::hdf5::{Reader, Superblock};
use super::{Length, Set, mirror, peek_file};
use crate::io::Options;
use crate::io::storage::stamp::{FileTime, Stamp};
use crate::{Error, Result};

/// HDF5's own driver writes the superblock to the stub within this time of its last subfile write.
const DRIVER_LAG_SECONDS: i64 = 2;
const COMPARED_BYTES: usize = 512 << 10;
const DISPLACED: &str = "its stub is another set's by now; fuse it into a new file, or remove it";

/// Returns whether the file at `stub` is bare whatever its set: missing, empty, or a lone
/// superblock.
pub(crate) fn is_bare(stub: &Path) -> Result<bool> {
    let stub_bytes = match Stamp::at(stub) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => 0,
        stamp => stamp.map_err(|cause| Error::file("read", stub, cause))?.bytes,
    };
    let read = |offset, bytes: &mut [u8]| peek_file(stub, offset, bytes);
    let superblock = Superblock::find(&read, stub_bytes)?;
    Ok(stub_bytes == 0 || superblock.is_some_and(|found| found.is_alone(&read)))
}

/// Returns whether the file at `stub` is bare, or would be if it mirrored some set.
pub(crate) fn may_be_bare(stub: &Path) -> bool {
    is_bare(stub).unwrap_or(false) || mirror::may_be_mirror(stub)
}

/// Returns whether the file at `stub` is exactly the `set_bytes` bytes that `read_set` gives.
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

fn is_mostly_holes(path: &Path) -> bool {
    const BLOCK_BYTES: u64 = 512;
    path.metadata().is_ok_and(|found| found.blocks() * BLOCK_BYTES < found.len() / 2)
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
        if set.has_bare_stub()? || set.is_displaced() {
            return Ok(Self::Striped(set.into()));
        }
        if set.is_stub_the_newer_file()? || set.is_stub_a_copy() {
            return Ok(Self::Plain(set.stub));
        }
        Err(Error::file("open", &set.stub, io::Error::other(set.describe_conflict())))
    }
}

impl Set {
    /// Returns whether the stub has no data of its own.
    pub(crate) fn has_bare_stub(&self) -> Result<bool> {
        if is_bare(&self.stub)? || self.has_user_block_in_stub() {
            return Ok(true);
        }
        if !self.is_stub_like_mirror()? {
            return Ok(false);
        }
        // A later stub is a mirror that was touched, or a file in which data was set to zero. Only
        // the driver writes its note, and leaves no room for the data.
        Ok(!self.is_stub_newer() || (mirror::has_note(&self.stub) && self.is_stub_sparse()))
    }

    /// Returns whether the stub is clearly newer, and cannot be a mirror that was merely touched.
    fn is_stub_the_newer_file(&self) -> Result<bool> {
        if !self.is_stub_newer() {
            return Ok(false);
        }
        let (set_bytes, problems) = self.check_here();
        if !problems.is_empty() {
            // The set is damaged, so there is nothing to compare the stub with.
            return Ok(!(mirror::may_be_mirror(&self.stub) && is_mostly_holes(&self.stub)));
        }
        Ok(self.stub.metadata()?.len() != set_bytes || !self.is_stub_like_mirror()?)
    }

    /// Gives a stub that is a mirror the modification time of its set. Copying a set loses that
    /// relation, and after a relink nothing would show that the set was copied.
    pub(crate) fn backdate_mirror(&self) {
        let newest =
            self.survey().into_iter().flatten().filter_map(|file| file.modified().ok()).max();
        if let Some(time) = newest
            && !is_bare(&self.stub).unwrap_or(true)
            && self.has_bare_stub().unwrap_or(false)
        {
            // Only the stub's owner may do this. Readers may then be refused, but never misled.
            let times = FileTimes::new().set_modified(time).set_accessed(time);
            let _ = File::open(&self.stub).and_then(|stub| stub.set_times(times));
        }
    }

    /// Checks that the stub is not another set's.
    pub(crate) fn require_own_stub(&self) -> Result<()> {
        if self.is_displaced() {
            return Err(Error::file("use", &self.config_path(), io::Error::other(DISPLACED)));
        }
        Ok(())
    }

    /// Returns what is wrong, if the stub stands for other data than the set's.
    pub(crate) fn stub_problem(&self) -> Option<String> {
        if self.is_displaced() {
            return Some(DISPLACED.into());
        }
        match self.has_bare_stub() {
            Err(error) => Some(error.to_string()),
            Ok(true) => None,
            Ok(false) if self.is_stub_a_copy() => None,
            Ok(false) => Some(self.describe_conflict()),
        }
    }

    pub(crate) fn describe_conflict(&self) -> String {
        let verdict = if self.is_stub_the_newer_file().unwrap_or(false) {
            "is the newer"
        } else {
            "it is not clear which is the newer"
        };
        format!(
            "the stub holds other data than its subfiles, and {verdict}; to keep the stub, run \
             `gabion rm {config:?}`; to get the subfiles' data, run \
             `gabion fuse {config:?} -o FILE`",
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
        let was_closed_by_gabion = match self.config.length {
            Length::Unrecorded => modified(&self.config_path()) > Some(newest_subfile),
            Length::Open | Length::Closed(_) => {
                modified(&self.config_path()) >= Some(newest_subfile)
            }
        };
        let lag_seconds = if was_closed_by_gabion { 0 } else { DRIVER_LAG_SECONDS };
        let seconds = newest_subfile.seconds.saturating_add(lag_seconds);
        has_own_times && modified(&self.stub) > Some(FileTime { seconds, ..newest_subfile })
    }
}
