//! Subfiles whose descriptors come and go, so that a set may have more of them than a process may
//! have open.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use gabion_core::io::Fault;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::path::require_regular;
use super::subfile::fault_of;

/// Subfiles use at most one part in this many of the process's descriptors.
const LIMIT_PARTS: u64 = 4;

/// The subfiles of this process that hold a descriptor, oldest first.
static OPEN: Mutex<VecDeque<Weak<Subfile>>> = Mutex::new(VecDeque::new());

#[derive(Debug)]
pub(super) struct Subfile {
    /// `None` for a plain file, which keeps its descriptor.
    pub(super) path: Option<PathBuf>,
    pub(super) syncs_each_write: bool,
    is_writable: bool,
    inode: u64,
    file: Mutex<Option<Arc<File>>>,
    /// What closing a descriptor reported, such as a write that a file server refused late.
    late_error: OnceLock<io::Error>,
}

impl Subfile {
    pub(super) fn pinned(file: Arc<File>, syncs_each_write: bool) -> Arc<Self> {
        let (file, late_error) = (Mutex::new(Some(file)), OnceLock::new());
        Arc::new(Self {
            path: None,
            syncs_each_write,
            is_writable: false,
            inode: 0,
            file,
            late_error,
        })
    }

    /// The file at `path`, which is opened on first use and must then have this `inode`.
    pub(super) fn closed(path: PathBuf, inode: u64, access: Access) -> Arc<Self> {
        let Access { is_writable, syncs_each_write, .. } = access;
        let (path, file, late_error) = (Some(path), Mutex::new(None), OnceLock::new());
        Arc::new(Self { path, syncs_each_write, is_writable, inode, file, late_error })
    }

    /// Opens or makes the file at `path`, and returns its length too.
    pub(super) fn at(path: PathBuf, access: Access) -> io::Result<(Arc<Self>, u64)> {
        let Access { is_new, is_writable, .. } = access;
        if !is_new {
            require_regular(path.metadata()?)?;
        }
        let file = with_room(|| {
            File::options().read(true).write(is_writable).create_new(is_new).open(&path)
        })?;
        let metadata = file.metadata()?;
        let subfile = Self::closed(path, metadata.ino(), access);
        *subfile.file.lock() = Some(Arc::new(file));
        subfile.enlist();
        Ok((subfile, metadata.len()))
    }

    pub(super) fn descriptor(self: &Arc<Self>) -> Result<Arc<File>, Fault> {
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
            self.enlist();
        }
        Ok(file)
    }

    /// Gives up the descriptor, and reports any error that closing it ever gave.
    pub(super) fn close(&self) -> Option<&io::Error> {
        if let Some(file) = self.file.lock().take().and_then(Arc::into_inner)
            && let Err(cause) = close(file)
        {
            let _ = self.late_error.set(cause);
        }
        self.late_error.get()
    }

    fn enlist(self: &Arc<Self>) {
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
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Access {
    pub(super) is_new: bool,
    pub(super) is_writable: bool,
    pub(super) syncs_each_write: bool,
}

/// Returns false if no subfile holds a descriptor.
fn close_oldest() -> bool {
    let oldest = OPEN.lock().pop_front();
    oldest.map(|oldest| oldest.upgrade().map(|subfile| subfile.close().is_some())).is_some()
}

/// The rest of the program may have used up the descriptors that subfiles left it.
fn with_room(open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    loop {
        match open() {
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::MFILE) && close_oldest() => {}
            result => return result,
        }
    }
}

/// Network file systems report a full disk only here, and `std` would not pass that on.
pub(super) fn close(file: File) -> io::Result<()> {
    // SAFETY: The descriptor has just lost its owner.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
