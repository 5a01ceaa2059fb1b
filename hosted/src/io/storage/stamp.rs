//! What changes when a file does, as its server sees it now.
//!
//! NFS and FUSE answer `stat` from a cache that may be a minute old, so each look first has that
//! cache renewed.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::path::{folder_of, resolve};

/// A moment by a file system's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileTime {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) bytes: u64,
    pub(crate) is_folder: bool,
    pub(crate) has_name: bool,
    /// When the file was created. Not every file system knows that.
    pub(crate) born: Option<FileTime>,
    /// When the file's bytes last changed. A program can set this.
    pub(crate) modified: FileTime,
    /// When the file's bytes, its name or its other attributes last changed. No program can set
    /// this.
    pub(crate) changed: FileTime,
}

impl Stamp {
    /// Creates the stamp of the file that `path` leads to.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        renew_cache(CWD, path)?;
        Ok(Self::from(&path.metadata()?))
    }

    /// Creates the stamp of an open file.
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        renew_cache(file, Path::new(""))?;
        Ok(Self::from(&file.metadata()?))
    }
}

impl From<&Metadata> for Stamp {
    fn from(found: &Metadata) -> Self {
        let born = found.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Self {
            inode: found.ino(),
            bytes: found.len(),
            is_folder: found.is_dir(),
            has_name: found.nlink() > 0,
            born: born.map(|since| FileTime {
                seconds: since.as_secs() as i64,
                nanoseconds: since.subsec_nanos().into(),
            }),
            modified: FileTime { seconds: found.mtime(), nanoseconds: found.mtime_nsec() },
            changed: FileTime { seconds: found.ctime(), nanoseconds: found.ctime_nsec() },
        }
    }
}

/// The length and the time of a file, which a rename keeps on every file system. It need not keep
/// the inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    bytes: u64,
    modified: FileTime,
}

impl Version {
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let Stamp { bytes, modified, .. } = Stamp::at(path)?;
        Ok(Self { bytes, modified })
    }
}

/// Returns whether `path` leads to a file or folder now.
pub(crate) fn is_there(path: &Path) -> bool {
    Stamp::at(path).is_ok()
}

/// Returns whether both paths lead to one file or folder, perhaps through two mounts.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    let (Ok(first), Ok(second)) = (Stamp::at(a), Stamp::at(b)) else { return false };
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    first.inode == second.inode && (device(a) == device(b) || first.changed == second.changed)
}

/// Returns whether both paths lead to one name in one folder. Two hard links do not.
pub(crate) fn is_same_name(a: &Path, b: &Path) -> bool {
    let (Ok(a), Ok(b)) = (resolve(a), resolve(b)) else { return false };
    a == b || (a.file_name() == b.file_name() && is_same_file(folder_of(&a), folder_of(&b)))
}

fn renew_cache(base: impl AsFd, path: &Path) -> io::Result<()> {
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
    match statx(base, path, flags, StatxFlags::BASIC_STATS) {
        // Linux before 4.11 cannot be asked.
        Ok(_) | Err(Errno::NOSYS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
