//! What changes when a file does, as its server sees it now.
//!
//! NFS and FUSE answer `stat` from a cache that may be a minute old, so each look first has that
//! cache renewed.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// A moment by a file system's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileTime {
    pub(super) seconds: i64,
    pub(super) nanoseconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) inode: u64,
    pub(super) bytes: u64,
    pub(super) is_folder: bool,
    pub(super) has_name: bool,
    /// When its bytes last changed. A program can set this.
    pub(super) modified: FileTime,
    /// When its bytes, its name or its other attributes last changed. No program can set this.
    pub(super) changed: FileTime,
}

impl Stamp {
    /// The stamp of the file that `path` leads to.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        renew_cache(CWD, path)?;
        Ok(Self::from(&path.metadata()?))
    }

    /// The stamp of an open file.
    pub(super) fn of(file: &File) -> io::Result<Self> {
        renew_cache(file, Path::new(""))?;
        Ok(Self::from(&file.metadata()?))
    }
}

impl From<&Metadata> for Stamp {
    fn from(found: &Metadata) -> Self {
        Self {
            inode: found.ino(),
            bytes: found.len(),
            is_folder: found.is_dir(),
            has_name: found.nlink() > 0,
            modified: FileTime { seconds: found.mtime(), nanoseconds: found.mtime_nsec() },
            changed: FileTime { seconds: found.ctime(), nanoseconds: found.ctime_nsec() },
        }
    }
}

fn renew_cache(base: impl AsFd, path: &Path) -> io::Result<()> {
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
    match statx(base, path, flags, StatxFlags::BASIC_STATS) {
        // Linux before 4.11 cannot be asked.
        Ok(_) | Err(Errno::NOSYS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
