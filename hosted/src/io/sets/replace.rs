//! Puts a new set or file in the place of an old one, in one step.
//!
//! A set's files carry the inode of its stub. A new set can therefore grow under its final names
//! beside the old one, and the rename of its stub switches from one to the other.

use std::fs::{self, File, FileTimes};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gabion_core::io::{Layout, SubfileIndex};

use super::config::Config;
use super::name::{Name, checksums_of};
use super::{Length, Members, Set, name_of};
use crate::io::Options;
use crate::io::draft::{self, Draft, Durability, explain_loss};
use crate::io::storage::path::{
    folder_of, keeps_inodes, replaceable, resolve, sync_folder, unless_missing,
};
use crate::io::storage::stamp::{Stamp, Version, is_there};
use crate::{Error, Result};

/// How many inodes are tried for a stub, if other sets of its name already use their numbers.
const MAX_STUB_TRIES: usize = 256;

/// Checks that a new file may take `path`, and returns its absolute name.
pub(crate) fn destination(path: &Path) -> Result<PathBuf> {
    let failure = |cause| Error::file("create", path, cause);
    let destination = resolve(path).map_err(failure)?;
    if destination.file_name().and_then(Name::parse).is_some() {
        return Err(failure(io::Error::other("such names are kept for the files of a set")));
    }
    replaceable(&destination).map_err(failure)?;
    Ok(destination)
}

/// A set that has no stub yet. Dropping it removes its files.
pub(crate) struct SetDraft {
    pub(crate) set: Set,
    /// The draft of the stub.
    draft: Draft,
    options: Options,
}

impl SetDraft {
    /// Starts a set with an empty stub, or with a hard link to `stub_content`.
    pub(crate) fn create(
        path: &Path,
        options: &Options,
        layout: Layout,
        concentrator_count: u32,
        stub_content: Option<&Path>,
    ) -> Result<Self> {
        let failure = |cause| Error::file("create", path, cause);
        let stub = destination(path)?;
        let existing = |folder: PathBuf| {
            folder.canonicalize().map_err(|cause| Error::file("create a set in", &folder, cause))
        };
        let subfile_dir =
            existing(options.chosen_subfile_dir().unwrap_or(folder_of(&stub).to_owned()))?;
        let config_dir = existing(options.chosen_config_dir().unwrap_or(subfile_dir.clone()))?;
        draft::recover(&stub).map_err(failure)?;
        if draft::is_being_written(&stub) {
            return Err(failure(io::Error::other("another run is changing it")));
        }
        let config = Config {
            layout,
            concentrator_count,
            length: Length::Open,
            is_fused: stub_content.is_some(),
            has_checksums: options.has_checksums,
            stub: None,
            subfile_dir: None,
        };
        let name = Name { stub: stub.file_name().unwrap_or_default().to_owned(), id: 0 };
        let mut set = Set { stub, config, name, config_dir, subfile_dir, linked_name: None };
        let mut draft = make_stub(&mut set, stub_content).map_err(failure)?;
        draft.attach(Members::of(&set, folder_of(&set.stub))).map_err(failure)?;
        Ok(Self { set, draft, options: options.clone() })
    }

    /// Returns the permission bits that this process gives a new file there.
    pub(crate) fn mode(&self) -> Result<u32> {
        let found = self.draft.path().metadata();
        found
            .map(|found| found.mode())
            .map_err(|cause| Error::file("create", &self.set.stub, cause))
    }

    /// Gives the stub, and the subfiles that this rank sees, these `permissions`.
    pub(crate) fn set_permissions(&self, permissions: &fs::Permissions) -> Result<()> {
        let checksums = self.set.indices().map(|index| self.set.checksums(index));
        let visible = self.set.subfiles().chain(checksums).filter(|path| path.exists());
        for path in visible.chain([self.draft.path().to_owned()]) {
            fs::set_permissions(&path, permissions.clone())
                .map_err(|cause| Error::file("create", &self.set.stub, cause))?;
        }
        Ok(())
    }

    /// Makes the set no more open to others than the file that it replaces.
    pub(crate) fn keep_old_permissions(&self) -> Result<()> {
        let Ok(old) = self.set.stub.metadata() else { return Ok(()) };
        if old.mode() == self.mode()? { Ok(()) } else { self.set_permissions(&old.permissions()) }
    }

    /// Returns whether it is certain that publishing the set renames none of its files but the
    /// stub.
    pub(crate) fn keeps_its_names(&self) -> bool {
        keeps_inodes(folder_of(&self.set.stub))
    }

    /// Has the set of `members` removed once this one is published.
    pub(crate) fn supersede(&mut self, members: Members) {
        self.draft.supersede(members);
    }

    pub(crate) fn publish(mut self, length: Length, durability: Durability) -> Result<()> {
        let stub = self.set.stub.clone();
        let failure = |cause| Error::file("write", &stub, cause);
        let own_stub = Stamp::at(self.draft.path()).map_err(explain_loss).map_err(failure)?;
        if let Some(old) = Set::replaced_at(&stub, &self.options) {
            self.draft.supersede(Members::of(&old, folder_of(&stub)));
        }
        self.set.config.length = length;
        self.set.write_config(&self.set.name, durability)?;
        if durability == Durability::Synced {
            sync_folder(&self.set.subfile_dir).map_err(failure)?;
        }
        self.draft.publish(durability).map_err(failure)?;
        // Another run may have replaced the stub already.
        let is_renumbered = Stamp::at(&stub)
            .is_ok_and(|now| now.modified == own_stub.modified && now.inode != own_stub.inode);
        if is_renumbered { self.follow_stub() } else { Ok(()) }
    }

    /// Names the set after its stub again, where the rename has changed the stub's inode number.
    fn follow_stub(mut self) -> Result<()> {
        let stub = self.set.stub.clone();
        let linked = name_of(&stub).map_err(|cause| Error::file("open", &stub, cause))?;
        // Such a file system gives the same number to every file of this name. A set whose stub was
        // moved or removed would now pass for this one, and it may still be wanted.
        let aside = Name { id: RandomState::new().hash_one(linked.id), ..linked.clone() };
        let in_the_way = self.set.config_dir.join(linked.config());
        if is_there(&in_the_way) {
            Set::locate(&in_the_way, &self.options)?.rename_files(aside)?;
        } else {
            // A removal that was killed leaves subfiles without a config.
            for index in self.set.indices() {
                let subfiles = [&linked, &aside].map(|name| self.set.subfile_as(name, index));
                for [stray, new_name] in [subfiles.clone().map(checksums_of), subfiles] {
                    unless_missing(fs::rename(&stray, new_name))
                        .map_err(|cause| Error::file("rename", &stray, cause))?;
                }
            }
        }
        let contents =
            |set: &Set| Vec::from_iter(set.subfiles().map(|path| Version::at(&path).ok()));
        let written = contents(&self.set);
        // Subfiles on other nodes' own disks keep their names. Gabion finds them all the same.
        if written.iter().all(Option::is_some) {
            self.set.relink()?;
        }
        let found = Set::locate(&stub, &self.options)?;
        if found.name != self.set.name || contents(&found) != written {
            return Err(Error::file(
                "write",
                &stub,
                io::Error::other("another run is changing it"),
            ));
        }
        Ok(())
    }
}

/// Makes the hidden stub, and names the set after its inode.
fn make_stub(set: &mut Set, content: Option<&Path>) -> io::Result<Draft> {
    // An inode cannot be given out again while its file exists.
    let mut rejected = Vec::new();
    for _ in 0..MAX_STUB_TRIES {
        let draft = Draft::beside(set.stub.clone());
        if let Some(content) = content {
            fs::hard_link(content, draft.path())?;
        } else {
            let file = File::create_new(draft.path())?;
            // This clock is finer than the kernel's, and so tells the stub from another run's.
            let now = SystemTime::now();
            let _ = file.set_times(FileTimes::new().set_modified(now).set_accessed(now));
        }
        set.name.id = draft.path().metadata()?.ino();
        let first = SubfileIndex(0);
        if ![set.config_path(), set.subfile(first), set.checksums(first)]
            .iter()
            .any(|path| path.exists())
        {
            return Ok(draft);
        }
        rejected.push(draft);
    }
    Err(io::Error::other("too many old sets have its name; `gabion gc` finds them"))
}
