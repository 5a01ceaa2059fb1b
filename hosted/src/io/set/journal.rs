//! Lets a later run finish what a killed one began.
//!
//! A set is many files, but it changes by one rename: of its stub, or of the file that it was fused
//! into. Before any file is made or removed, a hidden journal beside the stub names that file's
//! inode, the *witness*, and what to remove in either case. The writer holds a lock on it, and
//! settles it itself at the end. Whoever finds one that is not locked settles it in the same way.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gabion_core::io::SubfileIndex;
use serde::{Deserialize, Serialize};

use super::Set;
use super::name::Name;
use crate::io::draft::{folder_of, sync_folder};
use crate::io::options::MAX_SUBFILE_COUNT;
use crate::{Error, Result, codec};

const MAGIC: &[u8] = b"gabion journal ";
const VERSION: &[u8] = b"1\n";
const SUFFIX: &str = ".gabion-journal";
const MAX_JOURNAL_BYTES: u64 = 1 << 20;

/// The files of one set. Folders below the stub's are relative to it, so that they move with it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Members {
    names: Vec<Name>,
    subfile_count: u32,
    subfile_dir: OsString,
    config_dir: OsString,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// A copy of a journal has another inode, and speaks of files that are not the copy's.
    journal_inode: u64,
    witness: OsString,
    witness_inode: u64,
    /// To remove if the witness stands, with the stub if that is not the witness.
    superseded: Option<Members>,
    /// To remove if it does not.
    abandoned: Option<Members>,
}

#[derive(Debug)]
pub(super) struct Journal {
    stub: PathBuf,
    file: File,
    entry: Option<Entry>,
    is_settled: bool,
}

fn hidden(stub: &Path, suffix: &str) -> PathBuf {
    stub.with_file_name(
        [OsStr::new("."), stub.file_name().unwrap_or_default(), OsStr::new(suffix)]
            .into_iter()
            .collect::<OsString>(),
    )
}

/// Where a new set's stub waits for its name.
pub(super) fn draft_stub(stub: &Path) -> PathBuf {
    hidden(stub, ".gabion-stub")
}

/// The stub that a journal at `path` is about.
pub(super) fn stub_of(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.as_bytes().strip_prefix(b".")?.strip_suffix(SUFFIX.as_bytes())?;
    Some(path.with_file_name(OsStr::from_bytes(name)))
}

/// Settles the journal that a killed run left for `stub`. Returns its witness, if that stood.
pub(crate) fn recover(stub: &Path) -> Result<Option<PathBuf>> {
    if hidden(stub, SUFFIX).exists() { Journal::lock(stub)?.settle() } else { Ok(None) }
}

impl Journal {
    /// Claims the set of `stub` for this run.
    pub(super) fn begin(stub: &Path) -> Result<Self> {
        recover(stub)?;
        Self::lock(stub)
    }

    fn lock(stub: &Path) -> Result<Self> {
        let path = hidden(stub, SUFFIX);
        let open = || {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            let (metadata, mut text) = (file.metadata()?, Vec::new());
            // A file system without locks cannot tell a live run from a dead one.
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            if is_taken || !path.symlink_metadata().is_ok_and(|now| now.ino() == metadata.ino()) {
                return Err(io::Error::other("another run is changing it"));
            }
            (&file).take(MAX_JOURNAL_BYTES).read_to_end(&mut text)?;
            // A journal that is cut short was still being written, so nothing had happened yet.
            let entry: Option<Entry> =
                match text.strip_prefix(MAGIC).map(|rest| rest.split_at_checked(VERSION.len())) {
                    Some(Some((VERSION, entry))) => codec::decode(entry).ok(),
                    Some(Some(_)) => {
                        return Err(io::Error::other(format!(
                            "a later version of Gabion left {path:?}"
                        )));
                    }
                    _ => None,
                };
            if entry.is_some() && metadata.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other(format!("another user's run left {path:?}")));
            }
            Ok((file, entry.filter(|entry| entry.journal_inode == metadata.ino())))
        };
        let (file, entry) = open().map_err(|cause| Error::file("write", stub, cause))?;
        Ok(Self { stub: stub.to_owned(), file, entry, is_settled: false })
    }

    /// Writes the journal's one entry.
    pub(super) fn promise(
        &mut self,
        (witness, witness_inode): (&Path, u64),
        superseded: Option<&Set>,
        abandoned: Option<&Set>,
    ) -> Result<()> {
        let relative = |path: &Path| {
            path.strip_prefix(folder_of(&self.stub)).unwrap_or(path).as_os_str().to_owned()
        };
        let members = |set: &Set| Members {
            names: [set.name.clone()].into_iter().chain(set.linked_name.clone()).collect(),
            subfile_count: set.config.layout.subfile_count(),
            subfile_dir: relative(&set.subfile_dir),
            config_dir: relative(&set.config_dir),
        };
        let failure = |cause| Error::file("write", &self.stub, cause);
        let journal_inode = self.file.metadata().map_err(failure)?.ino();
        let (superseded, abandoned) = (superseded.map(members), abandoned.map(members));
        let entry = Entry {
            journal_inode,
            witness: relative(witness),
            witness_inode,
            superseded,
            abandoned,
        };
        (&self.file)
            .write_all(&[MAGIC, VERSION, &codec::encode(&entry)?].concat())
            .map_err(failure)?;
        self.entry = Some(entry);
        Ok(())
    }

    /// Removes what the entry says, and then the journal. Returns the witness, if it stands.
    pub(super) fn settle(&mut self) -> Result<Option<PathBuf>> {
        self.is_settled = true;
        let (home, mut standing) = (folder_of(&self.stub), None);
        if let Some(entry) = &self.entry {
            let witness = home.join(&entry.witness);
            standing = witness
                .metadata()
                .is_ok_and(|file| file.ino() == entry.witness_inode)
                .then_some(witness);
            if let (Some(witness), Some(members)) = (&standing, &entry.superseded) {
                // No crash may keep the removals and lose the rename.
                sync_folder(folder_of(witness))
                    .map_err(|cause| Error::file("sync", witness, cause))?;
                members.remove(home)?;
                if *witness != self.stub {
                    remove(&self.stub)?;
                }
            } else if let (None, Some(members)) = (&standing, &entry.abandoned) {
                members.remove(home)?;
            }
        }
        remove(&draft_stub(&self.stub))?;
        remove(&hidden(&self.stub, SUFFIX)).map(|()| standing)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if !self.is_settled {
            // What cannot be removed now stays in the journal, for the next run.
            let _ = self.settle();
        }
    }
}

impl Members {
    /// The config goes first, so that what is left is never taken for a set.
    fn remove(&self, home: &Path) -> Result<()> {
        let (count, subfile_dir) =
            (self.subfile_count.min(MAX_SUBFILE_COUNT), home.join(&self.subfile_dir));
        self.names.iter().try_for_each(|name| {
            remove(&home.join(&self.config_dir).join(name.config()))?;
            (0..count).try_for_each(|index| {
                remove(&subfile_dir.join(name.subfile(SubfileIndex(index), count)))
            })
        })
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause)
            if !matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename
            ) =>
        {
            Err(Error::file("remove", path, cause))
        }
        _ => Ok(()),
    }
}
