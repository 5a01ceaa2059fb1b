//! New files, sets and folders, which take their name only when they are whole.
//!
//! A *draft* grows under a hidden name beside its destination, and is *published* by one rename.
//! These rules hold even where locks are local to a host, and inode numbers change:
//!
//! - A hidden name is used once. What has it is therefore the work of the process that made it up.
//! - A draft is removed by its writer, or by a run that can prove that writer dead.
//! - Whoever removes a draft renames it first. Either that rename succeeds or the writer's does, so
//!   a draft is never published with a part missing.
//! - What else a draft needs made or removed is in its [journal](journal) beforehand.

mod file;
mod first_release;
mod folder;
mod journal;
mod leftover;
mod writer;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use self::file::{FileDraft, create_scratch};
pub(super) use self::folder::FolderDraft;
use self::journal::Entry;
pub(super) use self::leftover::{Leftover, is_being_written, is_hidden_name, recover};
pub(super) use self::writer::Liveness;
use self::writer::Writer;
use super::sets::Members;
use super::storage::path::{folder_of, remove_all, sync_folder, unless_missing};
use super::storage::stamp::{FileTime, Version, is_there};

/// Whether what is published must outlive a loss of power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// The bytes and the name may stay in the kernel's cache.
    Cached,
    /// The bytes and the name are on the medium before the call returns.
    Synced,
}

impl Durability {
    pub(crate) fn synced_if(is_synced: bool) -> Self {
        if is_synced { Self::Synced } else { Self::Cached }
    }
}

/// The hidden names of one draft.
#[derive(Clone, Debug)]
struct Names {
    draft: PathBuf,
}

impl Names {
    const JOURNAL: &str = ".journal";
    const OLD: &str = ".old";
    const DROPPED: &str = ".dropped";

    fn with(&self, suffix: &str) -> PathBuf {
        let mut name = self.draft.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    fn folder(&self) -> &Path {
        folder_of(&self.draft)
    }

    fn journal(&self) -> PathBuf {
        self.with(Self::JOURNAL)
    }

    /// Returns where the folder that a draft replaces waits for its removal.
    fn old(&self) -> PathBuf {
        self.with(Self::OLD)
    }

    /// Returns where a draft waits for its removal.
    fn dropped(&self) -> PathBuf {
        self.with(Self::DROPPED)
    }

    /// Makes sure that the draft will not be published from now on.
    fn withdraw(&self) -> io::Result<()> {
        unless_missing(fs::rename(&self.draft, self.dropped()))
    }

    /// Undoes the work for a draft that has been withdrawn.
    fn roll_back(&self, entry: &Entry) -> io::Result<()> {
        let destination = self.folder().join(&entry.destination);
        if is_there(&self.old()) && !is_there(&destination) {
            fs::rename(self.old(), destination)?;
        }
        if let Some(members) = &entry.abandoned {
            members.remove(self.folder(), None)?;
        }
        self.clear()
    }

    /// Completes the work for a draft that has been published. Files that have changed since
    /// `deadline` are spared.
    fn roll_forward(&self, entry: &Entry, deadline: Option<FileTime>) -> io::Result<()> {
        if !entry.superseded.is_empty() {
            // The rename must reach the medium first, or a crash could keep the removals and lose
            // the rename.
            sync_folder(self.folder())?;
        }
        for members in &entry.superseded {
            members.remove(self.folder(), deadline)?;
        }
        self.clear()
    }

    /// Removes the draft's hidden files. A journal without its draft would mean that the draft was
    /// published, so the draft goes last.
    fn clear(&self) -> io::Result<()> {
        remove_all(&self.old())?;
        remove_all(&self.journal())?;
        remove_all(&self.dropped())
    }
}

/// A hidden name of this process, for a file or folder that the caller makes there. Dropping it
/// removes that, and undoes what the journal lists.
#[derive(Debug)]
pub(super) struct Draft {
    names: Names,
    destination: PathBuf,
    entry: Entry,
    is_published: bool,
}

impl Draft {
    /// Picks a hidden name beside `destination`, which is absolute and has no links in it.
    pub(super) fn beside(destination: PathBuf) -> Self {
        leftover::sweep(folder_of(&destination));
        let draft = destination.with_file_name(Writer::this_process().new_name());
        let name = destination.file_name().unwrap_or_default().to_owned();
        let entry = Entry { destination: name, ..Entry::default() };
        Self { names: Names { draft }, destination, entry, is_published: false }
    }

    pub(super) fn path(&self) -> &Path {
        &self.names.draft
    }

    pub(super) fn destination(&self) -> &Path {
        &self.destination
    }

    /// Has the set of `members`, which the caller is about to make, removed with the draft.
    pub(super) fn attach(&mut self, members: Members) -> io::Result<()> {
        self.entry.abandoned = Some(members);
        self.write_journal()
    }

    /// Has the set of `members` removed once the draft is published, before any that were named
    /// earlier.
    pub(super) fn supersede(&mut self, members: Members) {
        self.entry.superseded.insert(0, members);
    }

    /// Renames the draft to its destination.
    pub(super) fn publish(&mut self, durability: Durability) -> io::Result<()> {
        if !self.entry.superseded.is_empty() {
            self.entry.finished = Some(Version::at(self.path()).map_err(explain_loss)?);
            self.write_journal()?;
        }
        fs::rename(self.path(), &self.destination).map_err(explain_loss)?;
        self.is_published = true;
        if durability == Durability::Synced {
            sync_folder(self.names.folder())?;
        }
        self.names.roll_forward(&self.entry, None)
    }

    fn write_journal(&self) -> io::Result<()> {
        journal::append(&self.names.journal(), &self.entry)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_published {
            // What cannot be removed now stays, with its journal, for a later run.
            let _ = self.names.withdraw().and_then(|()| self.names.roll_back(&self.entry));
        }
    }
}

fn loss() -> io::Error {
    io::Error::other("its hidden draft was removed while it was being written")
}

/// Turns "not found" for a draft's own path into an error that says the draft was removed.
pub(super) fn explain_loss(cause: io::Error) -> io::Error {
    if cause.kind() == io::ErrorKind::NotFound { loss() } else { cause }
}
