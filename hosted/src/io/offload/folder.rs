//! A Linux folder as a service's storage. Every call blocks, so its future is ready at once.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use gabion_accel::rings::Span;
use gabion_core::io::Fault;
use gabion_core::io::offload::{Access, Name};
use gabion_firmware::{FileKey, Storage};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, openat};

use crate::io::descriptor;
use crate::io::path::require_regular;
use crate::io::subfile::{self, fault_of};

pub(super) struct Folder {
    root: OwnedFd,
    files: Vec<Mutex<Option<Arc<File>>>>,
}

impl Folder {
    pub(super) fn new(root: File) -> Self {
        Self { root: root.into(), files: (0..FileKey::COUNT).map(|_| Mutex::default()).collect() }
    }

    fn file(&self, key: FileKey) -> Result<Arc<File>, Fault> {
        self.files[key.index()].lock().clone().ok_or(Fault::NotOpen)
    }

    /// Opens one part of the name after another, so that no link is followed on the way.
    fn descend(&self, name: Name<'_>, access: Access) -> std::io::Result<File> {
        let (mut folder, always) = (None, OFlags::NOFOLLOW | OFlags::CLOEXEC);
        for part in name.folders() {
            let (parent, flags) = (folder.as_ref(), always | OFlags::PATH | OFlags::DIRECTORY);
            folder = Some(openat(parent.unwrap_or(&self.root), part, flags, Mode::empty())?);
        }
        // Opening a pipe would otherwise wait for its writer.
        let mut flags = always | OFlags::NONBLOCK | OFlags::NOCTTY;
        flags.set(OFlags::RDWR, access.is_writable);
        flags.set(OFlags::CREATE | OFlags::EXCL, access.new_mode.is_some());
        let (parent, mode) = (folder.as_ref().unwrap_or(&self.root), access.new_mode.unwrap_or(0));
        Ok(openat(parent, name.file(), flags, Mode::from_raw_mode(mode.into()))?.into())
    }

    fn transfer(&self, key: FileKey, call: impl FnOnce(i32) -> isize) -> Result<u64, Fault> {
        let file = self.file(key)?;
        u64::try_from(call(file.as_raw_fd())).map_err(|_| fault_of(std::io::Error::last_os_error()))
    }
}

impl Storage for Folder {
    async fn open(&self, key: FileKey, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        let file = self.descend(name, access).map_err(fault_of)?;
        let found = file.metadata().and_then(require_regular).map_err(fault_of)?;
        *self.files[key.index()].lock() = Some(Arc::new(file));
        Ok(found.ino())
    }

    async fn close(&self, key: FileKey) -> Result<(), Fault> {
        let file = self.files[key.index()].lock().take().and_then(Arc::into_inner);
        file.map_or(Ok(()), descriptor::close).map_err(fault_of)
    }

    async fn read(&self, key: FileKey, offset: u64, into: Span<'_>) -> Result<u64, Fault> {
        let (start, len) = (into.as_ptr().as_ptr().cast(), into.byte_count());
        // SAFETY: A span is valid to write.
        self.transfer(key, |file| unsafe { libc::pread(file, start, len, offset as i64) })
    }

    async fn write(&self, key: FileKey, offset: u64, from: Span<'_>) -> Result<u64, Fault> {
        let (start, len) = (from.as_ptr().as_ptr().cast(), from.byte_count());
        // SAFETY: A span is valid to read.
        self.transfer(key, |file| unsafe { libc::pwrite(file, start, len, offset as i64) })
    }

    async fn truncate(&self, key: FileKey, bytes: u64) -> Result<(), Fault> {
        subfile::truncate(&*self.file(key)?, bytes).map(drop)
    }

    async fn size(&self, key: FileKey) -> Result<u64, Fault> {
        subfile::size(&*self.file(key)?)
    }

    async fn sync(&self, key: FileKey) -> Result<(), Fault> {
        subfile::sync(&*self.file(key)?).map(drop)
    }
}
