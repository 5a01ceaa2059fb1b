//! Puts a new set or file in the place of an old one, in one step.
//!
//! A set's files carry the inode of its stub. A new set can therefore grow under its final names
//! beside the old one, and the rename of its stub switches from one to the other.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gabion_core::io::{Layout, SubfileIndex};

use super::config::Config;
use super::journal::{Journal, draft_stub, recover};
use super::name::Name;
use super::{Length, Set};
use crate::io::Options;
use crate::io::draft::{folder_of, replaceable, resolve, sync_folder};
use crate::{Error, Result};

/// How many inodes are tried for a stub, if a copied set already uses their numbers.
const MAX_STUB_TRIES: usize = 8;

/// Checks that a new file may take `path`, and returns the set whose stub it would replace.
pub(crate) fn prepare_to_replace(path: &Path, options: &Options) -> Result<Option<Set>> {
    let failure = |cause| Error::file("create", path, cause);
    let stub = resolve(path).map_err(failure)?;
    if stub.file_name().and_then(Name::parse).is_some() {
        return Err(failure(io::Error::other("such names are kept for the files of a set")));
    }
    recover(&stub)?;
    if replaceable(&stub).map_err(failure)?.is_none() {
        return Ok(None);
    }
    // A set that merely might be this stub's is not ours to remove.
    let old = Set::behind(&stub, options).ok().flatten();
    Ok(old.filter(|old| Some(&*old.name.stub) == stub.file_name()))
}

/// A set that has no stub yet. Dropping it removes its files.
pub(crate) struct SetDraft {
    pub(crate) set: Set,
    journal: Journal,
}

impl SetDraft {
    pub(crate) fn create(
        path: &Path,
        options: &Options,
        layout: Layout,
        concentrator_count: u32,
    ) -> Result<Self> {
        let old = prepare_to_replace(path, options)?;
        let failure = |cause| Error::file("create", path, cause);
        let stub = resolve(path).map_err(failure)?;
        let existing = |folder: std::path::PathBuf| {
            folder.canonicalize().map_err(|cause| Error::file("create a set in", &folder, cause))
        };
        let subfile_dir =
            existing(options.chosen_subfile_dir().unwrap_or(folder_of(&stub).to_owned()))?;
        let config_dir = existing(options.chosen_config_dir().unwrap_or(subfile_dir.clone()))?;
        let mut journal = Journal::begin(&stub)?;
        let config = Config {
            layout,
            concentrator_count,
            length: Length::Open,
            stub: None,
            subfile_dir: None,
        };
        let name = Name { stub: stub.file_name().unwrap_or_default().to_owned(), id: 0 };
        let mut set = Set { stub, config, name, config_dir, subfile_dir, linked_name: None };
        make_stub(&mut set).map_err(failure)?;
        journal.promise((&set.stub, set.name.id), old.as_ref(), Some(&set))?;
        Ok(Self { set, journal })
    }

    /// The permission bits that this process gives a new file there.
    pub(crate) fn mode(&self) -> Result<u32> {
        let found = draft_stub(&self.set.stub).metadata();
        found
            .map(|found| found.mode())
            .map_err(|cause| Error::file("create", &self.set.stub, cause))
    }

    pub(crate) fn publish(mut self, logical_bytes: u64, is_durable: bool) -> Result<()> {
        self.set.config.length = Length::Closed(logical_bytes);
        let Set { stub, name, subfile_dir, .. } = &self.set;
        self.set.write_config(name, is_durable)?;
        let sync = |folder| if is_durable { sync_folder(folder) } else { Ok(()) };
        let switched = sync(subfile_dir).and_then(|()| fs::rename(draft_stub(stub), stub));
        switched
            .and_then(|()| sync(folder_of(stub)))
            .map_err(|cause| Error::file("write", stub, cause))?;
        self.journal.settle().map(drop)
    }
}

/// Makes the hidden stub, and names the set after its inode.
fn make_stub(set: &mut Set) -> io::Result<()> {
    // An inode cannot be given out again while its file is open.
    let mut rejected = Vec::new();
    for _ in 0..MAX_STUB_TRIES {
        let file = File::create_new(draft_stub(&set.stub))?;
        set.name.id = file.metadata()?.ino();
        if !set.config_path().exists() && !set.subfile(SubfileIndex(0)).exists() {
            return Ok(());
        }
        fs::remove_file(draft_stub(&set.stub))?;
        rejected.push(file);
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

impl Set {
    /// Removes the set if `switch` makes `witness` a file with the given inode. A run that is
    /// killed after that leaves the rest to the next.
    pub(crate) fn retire(
        &self,
        (witness, inode): (&Path, u64),
        switch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let witness = resolve(witness).map_err(|cause| Error::file("open", witness, cause))?;
        let mut journal = Journal::begin(&self.stub)?;
        journal.promise((&witness, inode), Some(self), None)?;
        switch()?;
        journal.settle().map(drop)
    }
}
