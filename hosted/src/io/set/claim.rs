//! Which config belongs to a stub, by the evidence of names and inodes.
//!
//! From the strongest: the config is *linked*, and has the stub's name and inode; it has the stub's
//! inode, because the stub was renamed; it has the stub's name, because the set was copied.

use std::cell::LazyCell;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::config::Config;
use super::name::{Member, Name};
use super::{is_bare, is_hdf5, name_of};
use crate::io::Options;
use crate::io::path::{entries, folder_of};

/// A config file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub(crate) folder: PathBuf,
    pub(crate) name: Name,
}

impl Candidate {
    /// The config that `path` names, if its name is one's.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let (name, member) = Name::parse(path.file_name()?)?;
        (member == Member::Config).then(|| Self { folder: folder_of(path).to_owned(), name })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(self.name.config())
    }

    /// Whether the stub that it is named after has left `home`, or is another set's by now.
    pub(super) fn has_lost_its_stub(&self, home: &Path) -> bool {
        let named = home.join(&self.name.stub);
        let Ok(linked) = name_of(&named) else { return true };
        linked != self.name
            && (self.folder.join(linked.config()).exists() || !is_bare(&named).unwrap_or(true))
    }

    /// Whether `stub`, which has the inode in this config's name, is the file it was made for.
    /// The number of a removed file is soon given to another.
    fn was_made_for(&self, stub: &Path) -> bool {
        let born = stub.metadata().and_then(|found| found.created());
        let config = self.path().metadata();
        let written = config.and_then(|found| Ok(found.modified()?.max(found.created()?)));
        let is_younger = matches!((born, written), (Ok(born), Ok(written)) if born > written);
        !is_younger && !self.is_copy()
    }

    /// Whether the config's original still lies where it was written.
    fn is_copy(&self) -> bool {
        let recorded = Config::read(&self.path()).ok().and_then(|config| config.subfile_dir);
        let inode = |path: PathBuf| path.metadata().ok().map(|found| found.ino());
        let original = recorded.and_then(|folder| inode(folder.join(self.name.config())));
        original.is_some() && original != inode(self.path())
    }

    /// Whether its original stub still stands, and is not `stub`.
    fn has_other_stub(&self, stub: &Path) -> bool {
        let recorded = Config::read(&self.path()).ok().and_then(|config| config.stub);
        recorded.is_some_and(|old| {
            has_inode(&old, self.name.id) && old.canonicalize().is_ok_and(|old| old != stub)
        })
    }

    /// The file in `home` that was this set's stub before it got another name.
    pub(crate) fn renamed_stub(&self, home: &Path) -> Option<PathBuf> {
        // Some FUSE file systems list a placeholder for every inode.
        const UNKNOWN_INODE: u64 = u32::MAX as u64;
        entries(home)
            .filter(|entry| [self.name.id, UNKNOWN_INODE].contains(&entry.ino()))
            .filter(|entry| entry.file_name() != self.name.stub)
            .filter(|entry| Name::parse(&entry.file_name()).is_none())
            .map(|entry| entry.path())
            .find(|path| {
                has_inode(path, self.name.id) && may_be_stub(path) && self.was_made_for(path)
            })
    }
}

pub(super) fn has_inode(path: &Path, inode: u64) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.ino() == inode)
}

/// Whether the file at `path` is empty or HDF5. Any other is read as itself, whatever lies beside it.
pub(crate) fn may_be_stub(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && (file.len() == 0 || is_hdf5(path)))
}

pub(crate) fn configs_in(folder: &Path) -> Vec<Candidate> {
    entries(folder).filter_map(|entry| Candidate::at(&entry.path())).collect()
}

/// The configs in the subfolders of `folder`, but for those with a stub of their own there.
pub(super) fn configs_below(folder: &Path) -> Vec<Candidate> {
    let folders = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let configs = folders.flat_map(|entry| configs_in(&entry.path()));
    configs.filter(|config| !config.folder.join(&config.name.stub).exists()).collect()
}

/// The stub's folder, and then those that the options name.
fn search_folders(stub: &Path, options: &Options) -> Vec<PathBuf> {
    let chosen = [options.chosen_config_dir(), options.chosen_subfile_dir()].into_iter().flatten();
    let mut folders = vec![folder_of(stub).to_owned()];
    folders.extend(chosen.filter_map(|folder| folder.canonicalize().ok()));
    folders.dedup();
    folders
}

/// The config that is linked to `stub`. This lists no folder.
pub(crate) fn linked_config(stub: &Path, options: &Options) -> Option<Candidate> {
    let name = name_of(stub).ok()?;
    let folders = search_folders(stub, options).into_iter();
    folders.map(|folder| Candidate { folder, name: name.clone() }).find(|own| own.path().exists())
}

/// The configs that belong to `stub` by the strongest evidence that any has. If the user `is_sure`
/// that it is a stub, a config whose own stub is gone will do.
pub(crate) fn configs_of(stub: &Path, options: &Options, is_sure: bool) -> Vec<Candidate> {
    if let Some(linked) = linked_config(stub, options) {
        return vec![linked];
    }
    let home = folder_of(stub);
    let own = name_of(stub).ok();
    let is_linked = |config: &Candidate| own.as_ref() == Some(&config.name);
    let is_renamed = |config: &Candidate| {
        own.as_ref().is_some_and(|own| own.id == config.name.id)
            && config.has_lost_its_stub(home)
            && config.was_made_for(stub)
    };
    let is_copied = |config: &Candidate| Some(&*config.name.stub) == stub.file_name();
    let is_orphan =
        |config: &Candidate| is_sure && !home.join(&config.name.stub).exists() && may_be_stub(stub);
    // A folder that many jobs share may hold other sets of this name, so there only the inode counts.
    let apart = search_folders(stub, options).split_off(1);
    let apart = apart.iter().flat_map(|folder| configs_in(folder));
    let apart = Vec::from_iter(apart.filter(|config| !config.has_other_stub(stub)));
    let beside = configs_in(home);
    let below = LazyCell::new(|| configs_below(home));
    let tests: [&dyn Fn(&Candidate) -> bool; 4] = [&is_linked, &is_renamed, &is_copied, &is_orphan];
    for test in tests {
        let pick = |configs: &[Candidate]| {
            let found = Vec::from_iter(configs.iter().filter(|config| test(config)).cloned());
            if found.is_empty() { None } else { Some(found) }
        };
        if let Some(found) = pick(&beside).or_else(|| pick(&apart)).or_else(|| pick(&below)) {
            return found;
        }
    }
    Vec::new()
}
