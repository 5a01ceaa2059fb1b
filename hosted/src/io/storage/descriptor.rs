//! Subfiles whose descriptors come and go, so that a set may have more of them than a process may
//! have open.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use gabion_core::driver::io::checksums::HEADER;
use gabion_core::driver::io::{Fault, OpenFile};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::calls::fault_of;
use super::path::require_regular;
use super::preallocation::Preallocation;

/// Subfiles use at most one part in this many of the process's descriptors.
const LIMIT_PARTS: u64 = 4;

/// The subfiles of this process that hold a descriptor, oldest first.
static OPEN: Mutex<VecDeque<Weak<Subfile>>> = Mutex::new(VecDeque::new());

#[derive(Debug)]
pub(crate) struct Subfile {
    /// The subfile's path, or `None` for a plain file, which keeps its descriptor.
    pub(crate) path: Option<PathBuf>,
    pub(crate) syncs_each_write: bool,
    pub(crate) preallocation: Option<Preallocation>,
    is_writable: bool,
    inode: u64,
    /// The subfile's checksum file, whose descriptor comes and goes in the same way.
    pub(crate) checksums: Option<Arc<Self>>,
    file: Mutex<Option<Arc<File>>>,
    /// What closing a descriptor reported, such as a write that a file server refused late.
    late_error: OnceLock<io::Error>,
}

impl Subfile {
    /// Creates the subfile of a plain file, which keeps its descriptor. It may be written if `file`
    /// allows that.
    pub(crate) fn pinned(file: Arc<File>, access: Access) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            path: None,
            syncs_each_write: access.syncs_each_write,
            preallocation: access.preallocates.then(Preallocation::default),
            is_writable: rustix::fs::fcntl_getfl(&file)?.contains(OFlags::RDWR),
            inode: file.metadata()?.ino(),
            checksums: None,
            file: Mutex::new(Some(file)),
            late_error: OnceLock::new(),
        }))
    }

    /// Creates a subfile that is opened on first use. The file at `path` must then have this
    /// `inode`.
    pub(crate) fn closed(
        path: PathBuf,
        inode: u64,
        access: Access,
        checksums: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            path: Some(path),
            syncs_each_write: access.syncs_each_write,
            preallocation: access.preallocates.then(Preallocation::default),
            is_writable: access.is_writable,
            inode,
            checksums,
            file: Mutex::new(None),
            late_error: OnceLock::new(),
        })
    }

    /// Opens or makes the subfile at `paths`, and returns its length too.
    pub(crate) fn at(paths: SubfilePaths, access: Access) -> io::Result<(Arc<Self>, u64)> {
        let path = PathBuf::from(paths.data);
        if !access.is_new {
            require_regular(path.metadata()?)?;
        }
        let mut options = File::options();
        options.read(true).write(access.is_writable).create_new(access.is_new);
        let file = with_room(|| options.open(&path))?;
        let found = file.metadata()?;
        let checksums = paths.checksums.map(|path| Self::checksums_at(path.into(), access, &found));
        Ok((Self::opened(file, path, access, checksums.transpose()?)?, found.len()))
    }

    /// Opens or makes the checksum file of a `subfile`.
    fn checksums_at(path: PathBuf, access: Access, subfile: &Metadata) -> io::Result<Arc<Self>> {
        let is_made = access.is_new || access.renews_checksums;
        let damage = || io::Error::other(Fault::ChecksumFile);
        match path.metadata() {
            Ok(found) => _ = require_regular(found)?,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !is_made => {
                return Err(damage());
            }
            Err(_) => {}
        }
        let mut options = File::options();
        options.read(true).write(access.is_writable).create(is_made).truncate(is_made);
        let file = with_room(|| options.open(&path))?;
        let mut header = [0; HEADER.len()];
        if is_made {
            file.write_all_at(&HEADER, 0)?;
            // This fails for another user's older file, which keeps the permissions that it had.
            let _ = file.set_permissions(subfile.permissions());
        } else if file.read_at(&mut header, 0)? < header.len() || header != HEADER {
            return Err(damage());
        }
        Self::opened(file, path, access, None)
    }

    fn opened(
        file: File,
        path: PathBuf,
        access: Access,
        checksums: Option<Arc<Self>>,
    ) -> io::Result<Arc<Self>> {
        let subfile = Self::closed(path, file.metadata()?.ino(), access, checksums);
        *subfile.file.lock() = Some(Arc::new(file));
        subfile.track_descriptor();
        Ok(subfile)
    }

    /// Returns what the concentrator's queue must know of the subfile.
    pub(crate) fn open_file(&self) -> OpenFile {
        let Self { inode: identity, is_writable, syncs_each_write, .. } = *self;
        OpenFile {
            identity,
            is_writable,
            syncs_each_write,
            has_checksums: self.checksums.is_some(),
        }
    }

    pub(crate) fn descriptor(self: &Arc<Self>) -> Result<Arc<File>, Fault> {
        if let Some(file) = self.file.lock().clone() {
            return Ok(file);
        }
        let path = self.path.as_ref().ok_or(Fault::NotOpen)?;
        let reopen = || {
            let file = with_room(|| File::options().read(true).write(self.is_writable).open(path))?;
            if file.metadata()?.ino() == self.inode {
                Ok(file)
            } else {
                Err(io::Error::from(Errno::STALE))
            }
        };
        let file = Arc::new(reopen().map_err(fault_of)?);
        if self.file.lock().replace(file.clone()).is_none() {
            self.track_descriptor();
        }
        Ok(file)
    }

    /// Gives up the descriptor, and reports any error that closing it ever gave.
    pub(crate) fn close(&self) -> Option<&io::Error> {
        if let Some(file) = self.file.lock().take().and_then(Arc::into_inner)
            && let Err(cause) = close(file)
        {
            let _ = self.late_error.set(cause);
        }
        let of_checksums = self.checksums.as_ref().and_then(|checksums| checksums.close());
        self.late_error.get().or(of_checksums)
    }

    fn track_descriptor(self: &Arc<Self>) {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / LIMIT_PARTS;
        let mut open = OPEN.lock();
        if open.len() == open.capacity() {
            open.retain(|subfile| subfile.strong_count() > 0);
        }
        open.push_back(Arc::downgrade(self));
        let is_crowded = open.len() as u64 > limit;
        drop(open);
        if is_crowded {
            close_oldest();
        }
    }
}

/// How subfiles are opened.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) is_new: bool,
    pub(crate) is_writable: bool,
    pub(crate) syncs_each_write: bool,
    /// Whether the checksum files are made anew.
    pub(crate) renews_checksums: bool,
    /// Whether writes first have their blocks allocated. A draft's must not: ext4 would then no
    /// longer write the data out before the rename that gives the draft its name.
    #[serde(default)]
    pub(crate) preallocates: bool,
}

/// The names of a subfile, and of its checksum file if it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SubfilePaths {
    pub(crate) data: OsString,
    pub(crate) checksums: Option<OsString>,
}

impl SubfilePaths {
    /// Creates the paths of a file without checksums.
    pub(crate) fn plain(path: impl Into<OsString>) -> Self {
        Self { data: path.into(), checksums: None }
    }

    /// Replaces each path by what `change` makes of it.
    pub(crate) fn try_map(
        &self,
        change: impl Fn(&Path) -> io::Result<OsString>,
    ) -> io::Result<Self> {
        let checksums = self.checksums.as_ref().map(|path| change(path.as_ref()));
        Ok(Self { data: change(self.data.as_ref())?, checksums: checksums.transpose()? })
    }
}

/// Closes the descriptor that has been open longest. Returns false if no subfile holds one.
fn close_oldest() -> bool {
    let Some(oldest) = OPEN.lock().pop_front() else { return false };
    if let Some(subfile) = oldest.upgrade() {
        // The subfile keeps an error for its owner.
        subfile.close();
    }
    true
}

/// Calls `open`, and closes subfiles for as long as the process has no descriptor left. The rest of
/// the program may have used up its share.
fn with_room(open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    loop {
        match open() {
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::MFILE) && close_oldest() => {}
            result => return result,
        }
    }
}

/// Closes `file`, and reports an error. Network file systems report a full disk only here, and
/// `std` would not pass that on.
pub(crate) fn close(file: File) -> io::Result<()> {
    // SAFETY: The descriptor has just lost its owner.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
