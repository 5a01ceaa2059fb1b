//! A new folder that takes its name only when it is whole.
//!
//! It grows under a hidden name, and is locked while its writer lives. The next run for the same
//! name thus removes what a killed one left.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::zarr;

pub(super) struct FolderDraft {
    path: PathBuf,
    /// Holds the draft, and for a moment the folder that it replaces.
    home: PathBuf,
    _lock: File,
}

impl FolderDraft {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let path = path
            .canonicalize()
            .or_else(|_| std::path::absolute(path))?
            .components()
            .as_path()
            .to_owned();
        let mut name = OsString::from(".");
        name.extend([path.file_name().unwrap_or_default(), ".gabion-partial".as_ref()]);
        let home = path.with_file_name(name);
        if path.exists() && !zarr::is_one_volume(&path) && path.read_dir()?.next().is_some() {
            return Err(io::Error::other(
                "it is a folder with more or other than one Zarr volume, and would be lost",
            ));
        }
        fs::create_dir(&home).or_else(|cause| if home.is_dir() { Ok(()) } else { Err(cause) })?;
        let lock = File::open(&home)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(io::Error::other("another run is writing it"));
        }
        let this = Self { path, home, _lock: lock };
        this.put_back()?;
        for entry in this.home.read_dir()? {
            fs::remove_dir_all(entry?.path())?;
        }
        fs::create_dir(this.folder()).map(|()| this)
    }

    /// Where to write.
    pub(super) fn folder(&self) -> PathBuf {
        self.home.join("new")
    }

    pub(super) fn publish(self, is_durable: bool) -> io::Result<()> {
        match renameat_with(CWD, self.folder(), CWD, &self.path, RenameFlags::EXCHANGE) {
            Err(Errno::NOENT) => fs::rename(self.folder(), &self.path)?,
            // NFS and Lustre cannot exchange two names.
            Err(Errno::INVAL) => {
                self.path
                    .exists()
                    .then(|| fs::rename(&self.path, self.home.join("old")))
                    .transpose()?;
                fs::rename(self.folder(), &self.path)?;
            }
            outcome => outcome?,
        }
        if is_durable { File::open(self.path.with_file_name(""))?.sync_all() } else { Ok(()) }
    }

    /// Undoes a replacement that stopped halfway.
    fn put_back(&self) -> io::Result<()> {
        let old = self.home.join("old");
        if old.exists() && !self.path.exists() { fs::rename(old, &self.path) } else { Ok(()) }
    }
}

impl Drop for FolderDraft {
    fn drop(&mut self) {
        // What cannot be removed now is left to the next run.
        let _ = self.put_back().and_then(|()| fs::remove_dir_all(&self.home));
    }
}
