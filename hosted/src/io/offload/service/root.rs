//! A Linux folder as a service's storage. Every call blocks, so its future is ready at once.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use gabion_accel::service::{FileIndex, Files, Storage};
use gabion_core::driver::io::Fault;
use gabion_core::io::offload::{Access, Name};
use hashbrown::HashMap;
use parking_lot::RwLock;
use rustix::fs::{Mode, OFlags, openat};

use crate::io::storage::calls::{Blocking, fault_of};
use crate::io::storage::descriptor;
use crate::io::storage::path::require_regular;

pub(super) struct RootFolder {
    root: OwnedFd,
    files: RwLock<HashMap<FileIndex, Arc<File>>>,
}

impl RootFolder {
    pub(super) fn new(root: File) -> Self {
        Self { root: root.into(), files: RwLock::default() }
    }

    fn calls(&self) -> impl Files {
        Blocking(|index| self.files.read().get(&index).cloned().ok_or(Fault::NotOpen))
    }

    /// Opens one part of the name after another, so that no link is followed on the way.
    fn descend(&self, name: Name<'_>, access: Access) -> std::io::Result<File> {
        let (mut folder, always) = (None, OFlags::NOFOLLOW | OFlags::CLOEXEC);
        for part in name.folders() {
            let parent = folder.as_ref();
            let flags = always | OFlags::PATH | OFlags::DIRECTORY;
            folder = Some(openat(parent.unwrap_or(&self.root), part, flags, Mode::empty())?);
        }
        // Opening a pipe would otherwise wait for its writer.
        let mut flags = always | OFlags::NONBLOCK | OFlags::NOCTTY;
        flags.set(OFlags::RDWR, access.is_writable);
        flags.set(OFlags::CREATE | OFlags::EXCL, access.new_mode.is_some());
        let parent = folder.as_ref().unwrap_or(&self.root);
        let mode = access.new_mode.unwrap_or(0);
        Ok(openat(parent, name.file(), flags, Mode::from_raw_mode(mode.into()))?.into())
    }
}

impl Storage for RootFolder {
    async fn open(&self, index: FileIndex, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        let file = self.descend(name, access).map_err(fault_of)?;
        let found = file.metadata().and_then(require_regular).map_err(fault_of)?;
        self.files.write().insert(index, Arc::new(file));
        Ok(found.ino())
    }

    async fn close(&self, index: FileIndex) -> Result<(), Fault> {
        let file = self.files.write().remove(&index).and_then(Arc::into_inner);
        file.map_or(Ok(()), descriptor::close).map_err(fault_of)
    }
}

impl Files for RootFolder {
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault> {
        self.calls().read(file, offset, into).await
    }

    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault> {
        self.calls().write(file, offset, from).await
    }

    async fn truncate(&self, file: FileIndex, bytes: u64) -> Result<(), Fault> {
        self.calls().truncate(file, bytes).await
    }

    async fn size(&self, file: FileIndex) -> Result<u64, Fault> {
        self.calls().size(file).await
    }

    async fn sync(&self, file: FileIndex) -> Result<(), Fault> {
        self.calls().sync(file).await
    }

    async fn pause(&self, wait_us: u64) {
        self.calls().pause(wait_us).await;
    }
}
