//! The drafts of other runs: finding them, and settling those whose writer is dead.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Names;
use super::first_release::FirstRelease;
use super::journal::{self, Found};
use super::writer::{Liveness, Writer};
use crate::io::storage::path::{entries, folder_of};
use crate::io::storage::stamp::{Version, is_there};

/// The folder that was swept last. A program that writes many files into one folder lists it only
/// once.
static LAST_SWEPT: Mutex<Option<PathBuf>> = Mutex::new(None);

/// All the hidden files of one draft.
#[derive(Debug)]
pub(crate) struct Leftover(Kind);

#[derive(Debug)]
enum Kind {
    Current { names: Names, writer: Writer },
    FirstRelease(FirstRelease),
}

/// Returns the name of the draft that a hidden file of this `name` belongs to.
fn draft_name(name: &OsStr) -> Option<&str> {
    let name = name.to_str()?;
    let suffixes = [Names::JOURNAL, Names::OLD, Names::DROPPED];
    let draft = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    Writer::of_name(draft).map(|_| draft)
}

/// Returns whether a file of this `name` is part of a draft.
pub(crate) fn is_hidden_name(name: &OsStr) -> bool {
    draft_name(name).is_some() || FirstRelease::at(Path::new(name)).is_some()
}

impl Leftover {
    pub(crate) fn all_in(folder: &Path) -> Vec<Self> {
        let mut drafts = BTreeSet::new();
        let mut older = BTreeSet::new();
        for entry in entries(folder) {
            match draft_name(&entry.file_name()) {
                Some(name) => _ = drafts.insert(name.to_owned()),
                None => older.extend(FirstRelease::at(&entry.path())),
            }
        }
        let current = drafts.into_iter().filter_map(|name| {
            let writer = Writer::of_name(&name)?;
            Some(Kind::Current { names: Names { draft: folder.join(name) }, writer })
        });
        current.chain(older.into_iter().map(Kind::FirstRelease)).map(Self).collect()
    }

    pub(crate) fn liveness(&self) -> Liveness {
        match &self.0 {
            Kind::Current { writer, .. } => writer.liveness(),
            Kind::FirstRelease(old) => old.liveness(),
        }
    }

    /// Describes the process that wrote the draft.
    pub(crate) fn writer(&self) -> String {
        match &self.0 {
            Kind::Current { writer, .. } => writer.to_string(),
            Kind::FirstRelease(_) => "an earlier version of Gabion".into(),
        }
    }

    /// Returns the name that the draft was to take, if it has a record of that.
    pub(crate) fn destination(&self) -> Option<PathBuf> {
        match &self.0 {
            Kind::Current { names, .. } => {
                let found = journal::read(&names.journal()).ok()??;
                Some(names.folder().join(found.entry.destination))
            }
            Kind::FirstRelease(old) => old.destination(),
        }
    }

    /// Returns the files and folders that belong to the draft now, the hidden ones first.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let mut paths = match &self.0 {
            Kind::Current { names, .. } => {
                let mut paths =
                    vec![names.draft.clone(), names.dropped(), names.journal(), names.old()];
                if let Ok(Some(Found { entry, .. })) = journal::read(&names.journal()) {
                    let sets = match state(names, entry.finished, &entry.destination) {
                        State::Unpublished => Vec::from_iter(entry.abandoned),
                        State::Published => entry.superseded,
                        State::Overtaken => Vec::new(),
                    };
                    paths.extend(sets.iter().flat_map(|members| members.paths(names.folder())));
                }
                paths
            }
            Kind::FirstRelease(old) => old.paths(),
        };
        paths.retain(|path| path.symlink_metadata().is_ok());
        paths
    }

    /// Does what the draft's writer would have done next: it undoes an unpublished draft, and
    /// completes a published one. Returns the file that was published, if it still stands.
    pub(crate) fn settle(&self) -> io::Result<Option<PathBuf>> {
        let names = match &self.0 {
            Kind::Current { names, .. } => names,
            Kind::FirstRelease(old) => return old.settle(),
        };
        // If the journal is another user's or a later version's, this fails, and the draft stays.
        journal::read(&names.journal())?;
        names.withdraw()?;
        // Another run may be settling the draft too. That run removes the journal before the draft.
        let is_withdrawn = is_there(&names.dropped());
        let Some(Found { entry, written }) = journal::read(&names.journal())? else {
            return names.clear().map(|()| None);
        };
        if is_withdrawn {
            return names.roll_back(&entry).map(|()| None);
        }
        if state(names, entry.finished, &entry.destination) != State::Published {
            return names.clear().map(|()| None);
        }
        // Other hosts may have given the same names to a new set since.
        names.roll_forward(&entry, Some(written))?;
        Ok(Some(names.folder().join(entry.destination)))
    }
}

#[derive(PartialEq, Eq)]
enum State {
    Unpublished,
    Published,
    /// The draft is gone, and another file has its destination. Nothing can be told of its sets.
    Overtaken,
}

fn state(names: &Names, finished: Option<Version>, destination: &OsStr) -> State {
    if is_there(&names.draft) || is_there(&names.dropped()) {
        State::Unpublished
    } else if finished.is_some() && Version::at(&names.folder().join(destination)).ok() == finished
    {
        State::Published
    } else {
        State::Overtaken
    }
}

/// Removes the drafts that dead runs have left in `folder`.
pub(super) fn sweep(folder: &Path) {
    let previous = LAST_SWEPT.lock().replace(folder.to_owned());
    if previous.as_deref() == Some(folder) {
        return;
    }
    for leftover in Leftover::all_in(folder) {
        if leftover.liveness() == Liveness::Dead {
            // A draft that cannot be removed is another user's.
            let _ = leftover.settle();
        }
    }
}

fn drafts_for(destination: &Path) -> impl Iterator<Item = Leftover> {
    let all = Leftover::all_in(folder_of(destination)).into_iter();
    all.filter(move |leftover| leftover.destination().as_deref() == Some(destination))
}

/// Settles the journals that dead runs have left for `destination`. Returns the file that one of
/// them had published, if it still stands.
pub(crate) fn recover(destination: &Path) -> io::Result<Option<PathBuf>> {
    let mut published = None;
    for leftover in drafts_for(destination) {
        if leftover.liveness() == Liveness::Dead {
            published = leftover.settle()?.or(published);
        }
    }
    Ok(published)
}

/// Returns whether a process of this host is making a set for `destination`.
pub(crate) fn is_being_written(destination: &Path) -> bool {
    drafts_for(destination).any(|leftover| leftover.liveness() == Liveness::Running)
}
