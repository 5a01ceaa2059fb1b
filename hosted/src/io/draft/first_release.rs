//! What a killed run of the first release may have left.
//!
//! Its drafts do not name their writer, who only held a lock on them. That a lock is free proves
//! the writer dead on a local disk, and nowhere else.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::journal::Stored;
use super::writer::{Liveness, PREFIX};
use crate::codec;
use crate::io::sets::Members;
use crate::io::storage::path::{folder_of, is_local, remove_all, sync_folder};

const VERSION: &[u8] = b"1\n";
const FOLDER_SUFFIX: &str = ".gabion-partial";
const JOURNAL_SUFFIX: &str = ".gabion-journal";
const STUB_SUFFIX: &str = ".gabion-stub";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FirstRelease {
    /// `.gabion-partial-NUMBER`.
    File(PathBuf),
    /// `.NAME.gabion-partial`, which holds `new`, and for a moment `old`.
    Folder { destination: PathBuf },
    /// `.NAME.gabion-journal`, and the new stub `.NAME.gabion-stub`.
    Set { stub: PathBuf },
}

/// The one entry of a journal. The run's rename has happened if `witness` has `witness_inode`.
#[derive(Deserialize)]
struct Entry {
    journal_inode: u64,
    witness: OsString,
    witness_inode: u64,
    /// The set to remove if the rename has happened. The stub goes with it, unless it is the
    /// witness.
    superseded: Option<Members>,
    /// The set to remove if the rename has not happened.
    abandoned: Option<Members>,
}

impl Entry {
    fn standing_witness(&self, home: &Path) -> Option<PathBuf> {
        let witness = home.join(&self.witness);
        let stands = witness.metadata().is_ok_and(|file| file.ino() == self.witness_inode);
        stands.then_some(witness)
    }
}

fn hidden(path: &Path, suffix: &str) -> PathBuf {
    let parts = [OsStr::new("."), path.file_name().unwrap_or_default(), OsStr::new(suffix)];
    path.with_file_name(OsString::from_iter(parts))
}

impl FirstRelease {
    /// Creates the draft that the file at `path` is part of.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_bytes();
        let named = |suffix: &str| {
            let own = name.strip_prefix(b".")?.strip_suffix(suffix.as_bytes())?;
            Some(path.with_file_name(OsStr::from_bytes(own)))
        };
        if let Some(number) = name.strip_prefix(PREFIX.as_bytes())
            && !number.is_empty()
            && number.iter().all(u8::is_ascii_digit)
        {
            return Some(Self::File(path.to_owned()));
        }
        if let Some(destination) = named(FOLDER_SUFFIX) {
            return Some(Self::Folder { destination });
        }
        named(JOURNAL_SUFFIX).map(|stub| Self::Set { stub })
    }

    /// Returns the file or folder that its writer had locked.
    fn locked(&self) -> PathBuf {
        match self {
            Self::File(path) => path.clone(),
            Self::Folder { destination } => hidden(destination, FOLDER_SUFFIX),
            Self::Set { stub } => hidden(stub, JOURNAL_SUFFIX),
        }
    }

    pub(super) fn liveness(&self) -> Liveness {
        let path = self.locked();
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let Ok(file) = File::options().read(true).custom_flags(flags).open(&path) else {
            return Liveness::Unknown;
        };
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Liveness::Running,
            Ok(()) if is_local(&path) => Liveness::Dead,
            _ => Liveness::Unknown,
        }
    }

    pub(super) fn destination(&self) -> Option<PathBuf> {
        match self {
            Self::File(_) => None,
            Self::Folder { destination } | Self::Set { stub: destination } => {
                Some(destination.clone())
            }
        }
    }

    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.locked()];
        if let Self::Set { stub } = self {
            paths.push(hidden(stub, STUB_SUFFIX));
            if let Ok(Some(entry)) = self.entry() {
                let home = folder_of(stub);
                let has_switched = entry.standing_witness(home).is_some();
                let doomed = if has_switched { entry.superseded } else { entry.abandoned };
                paths.extend(doomed.iter().flat_map(|members| members.paths(home)));
            }
        }
        paths
    }

    /// Undoes or completes the draft, as [`Leftover::settle`](super::Leftover::settle) does.
    pub(super) fn settle(&self) -> io::Result<Option<PathBuf>> {
        let mut published = None;
        match self {
            Self::File(_) => {}
            Self::Folder { destination } => {
                let old = self.locked().join("old");
                if old.exists() && !destination.exists() {
                    fs::rename(old, destination)?;
                }
            }
            Self::Set { stub } => {
                published = self.obey_journal(stub)?;
                remove_all(&hidden(stub, STUB_SUFFIX))?;
            }
        }
        remove_all(&self.locked())?;
        Ok(published)
    }

    /// Reads the journal's entry. Returns `None` if the journal is cut short, or is a copy.
    fn entry(&self) -> io::Result<Option<Entry>> {
        let stored = Stored::read(&self.locked(), VERSION)?;
        let entry = codec::decode::<Entry>(&stored.entries).ok();
        Ok(entry.filter(|entry| entry.journal_inode == stored.stamp.inode))
    }

    fn obey_journal(&self, stub: &Path) -> io::Result<Option<PathBuf>> {
        let Some(entry) = self.entry()? else { return Ok(None) };
        let home = folder_of(stub);
        let Some(witness) = entry.standing_witness(home) else {
            if let Some(members) = &entry.abandoned {
                members.remove(home, None)?;
            }
            return Ok(None);
        };
        if let Some(members) = &entry.superseded {
            // The rename must reach the medium first, or a crash could keep the removals and lose
            // the rename.
            sync_folder(folder_of(&witness))?;
            members.remove(home, None)?;
            if witness != stub {
                remove_all(stub)?;
            }
        }
        Ok(Some(witness))
    }
}
