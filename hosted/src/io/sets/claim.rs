//! Which config belongs to a stub, by the evidence of names and inodes.
//!
//! From the strongest: the config is *linked*, and has the stub's name and inode; it has the stub's
//! inode, because the stub was renamed; it has the stub's name, because the set was copied. Another
//! host may just have changed any of that, so no answer comes from this host's cache.

use std::cell::LazyCell;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::name::{Member, Name};
use super::{is_hdf5, may_be_bare, name_of};
use crate::io::Options;
use crate::io::draft::Leftover;
use crate::io::storage::path::{entries, folder_of, keeps_inodes};
use crate::io::storage::stamp::{FileTime, Stamp, is_there};

/// A config file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub(crate) folder: PathBuf,
    pub(crate) name: Name,
}

impl Candidate {
    /// Creates the config that `path` names, if its name is one's.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let (name, member) = Name::parse(path.file_name()?)?;
        (member == Member::Config).then(|| Self { folder: folder_of(path).to_owned(), name })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(self.name.config())
    }

    /// Returns when the config was written, or copied here.
    fn arrived(&self) -> Option<FileTime> {
        let stamp = Stamp::at(&self.path()).ok()?;
        stamp.born.max(Some(stamp.modified))
    }

    /// Returns whether the file in `home` that the config is named after could still be its stub.
    fn has_named_stub(&self, home: &Path) -> bool {
        let named = home.join(&self.name.stub);
        let Ok(linked) = name_of(&named) else { return false };
        linked == self.name
            || (!is_there(&self.folder.join(linked.config())) && may_be_bare(&named))
    }

    /// Returns whether `file` was this config's stub, before it got another name.
    pub(crate) fn is_renamed_to(&self, file: &Path) -> bool {
        let Ok(stamp) = Stamp::at(file) else { return false };
        let home = folder_of(file);
        if stamp.inode != self.name.id || has_inode(&home.join(&self.name.stub), self.name.id) {
            return false;
        }
        // The number of a removed file is soon given to another, and in a copy it may be any
        // file's.
        if stamp.born > self.arrived() || self.is_copy() || !may_be_stub(file) {
            return false;
        }
        let has_own_config = || {
            configs_in(&self.folder).iter().any(|other| Some(&*other.name.stub) == file.file_name())
        };
        !self.has_named_stub(home) || (stamp.born.is_some() && !has_own_config())
    }

    /// Returns whether `file` may be a new empty file that got the inode number of this config's
    /// removed stub. Without a time of birth, such a file looks the same as the renamed stub.
    pub(super) fn inode_may_be_reused_by(&self, file: &Path) -> bool {
        let Ok(stamp) = Stamp::at(file) else { return false };
        let has_only_inode =
            stamp.inode == self.name.id && Some(&*self.name.stub) != file.file_name();
        let is_newer = Some(stamp.modified) > self.arrived();
        has_only_inode && stamp.born.is_none() && stamp.bytes == 0 && is_newer
    }

    /// Returns whether the config's original still lies where it was written.
    fn is_copy(&self) -> bool {
        let recorded = Config::read(&self.path()).ok().and_then(|config| config.subfile_dir);
        let inode = |path: PathBuf| Stamp::at(&path).ok().map(|stamp| stamp.inode);
        let original = recorded.and_then(|folder| inode(folder.join(self.name.config())));
        original.is_some() && original != inode(self.path())
    }

    /// Returns whether the config's original stub still stands, and is not `stub`.
    fn has_other_stub(&self, stub: &Path) -> bool {
        let recorded = Config::read(&self.path()).ok().and_then(|config| config.stub);
        recorded.is_some_and(|old| {
            has_inode(&old, self.name.id) && old.canonicalize().is_ok_and(|old| old != stub)
        })
    }

    /// Returns the file in `home` that is this set's stub under another name. It may be a draft.
    pub(crate) fn renamed_stub(&self, home: &Path) -> Option<PathBuf> {
        // Some FUSE file systems list a placeholder for every inode.
        const UNKNOWN_INODE: u64 = u32::MAX as u64;
        entries(home)
            .filter(|entry| [self.name.id, UNKNOWN_INODE].contains(&entry.ino()))
            .filter(|entry| Name::parse(&entry.file_name()).is_none())
            .map(|entry| entry.path())
            .find(|path| self.is_renamed_to(path))
    }

    /// Returns whether the config's stub is in `home` or in the config's own folder, under another
    /// name.
    fn has_renamed_stub(&self, home: &Path) -> bool {
        self.renamed_stub(home).is_some()
            || (self.folder != home && self.renamed_stub(&self.folder).is_some())
    }
}

pub(crate) fn has_inode(path: &Path, inode: u64) -> bool {
    Stamp::at(path).is_ok_and(|stamp| stamp.inode == inode) && path.is_file()
}

/// Returns whether the file at `path` is empty or HDF5. Any other is read as itself, whatever lies
/// beside it.
pub(super) fn may_be_stub(path: &Path) -> bool {
    Stamp::at(path).is_ok_and(|stamp| path.is_file() && (stamp.bytes == 0 || is_hdf5(path)))
}

pub(crate) fn configs_in(folder: &Path) -> Vec<Candidate> {
    entries(folder).filter_map(|entry| Candidate::at(&entry.path())).collect()
}

/// Returns the configs in the subfolders of `folder`, but for those with a stub of their own there.
pub(super) fn configs_below(folder: &Path) -> Vec<Candidate> {
    let folders = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let configs = folders.flat_map(|entry| configs_in(&entry.path()));
    configs.filter(|config| !config.folder.join(&config.name.stub).exists()).collect()
}

/// Returns the stub's folder, and then those that the options name.
fn search_folders(stub: &Path, options: &Options) -> Vec<PathBuf> {
    let chosen = [options.chosen_config_dir(), options.chosen_subfile_dir()].into_iter().flatten();
    let mut folders = vec![folder_of(stub).to_owned()];
    folders.extend(chosen.filter_map(|folder| folder.canonicalize().ok()));
    folders.dedup();
    folders
}

/// Returns the config that is linked to `stub`. This lists no folder.
pub(super) fn linked_config(stub: &Path, options: &Options) -> Option<Candidate> {
    let name = name_of(stub).ok()?;
    let folders = search_folders(stub, options).into_iter();
    let mut configs = folders.map(|folder| Candidate { folder, name: name.clone() });
    configs.find(|own| is_there(&own.path()))
}

/// Returns the configs that came later than the `linked` one, and that `stub` may have been written
/// for.
///
/// A stub keeps its inode number when `cp` writes another set's over it, and on some file systems
/// even when `mv` does.
fn rivals(linked: &Candidate, stub: &Path) -> Vec<Candidate> {
    let since = linked.arrived();
    let Some(stamp) = Stamp::at(stub).ok().filter(|stamp| Some(stamp.modified) > since) else {
        return Vec::new();
    };
    let home = folder_of(stub);
    let may_be_moved = stamp.bytes == 0 && !keeps_inodes(home);
    let mut rivals = configs_in(&linked.folder);
    rivals.retain(|other| {
        let is_named = other.name.stub == linked.name.stub;
        other != linked
            && (is_named || (may_be_moved && !is_there(&home.join(&other.name.stub))))
            && other.arrived() > since
            && !other.has_renamed_stub(home)
            && !other.has_other_stub(stub)
    });
    // While a run replaces the set, the old one counts until its config has gone.
    let is_for_stub = |draft: &Leftover| draft.destination().as_deref() == Some(stub);
    if !rivals.is_empty() && Leftover::all_in(home).iter().any(is_for_stub) {
        rivals.clear();
    }
    rivals
}

/// Returns the configs that belong to `stub` by the strongest evidence that any has. If the user
/// `is_sure` that it is a stub, a config whose own stub is gone will do.
pub(crate) fn configs_of(stub: &Path, options: &Options, is_sure: bool) -> Vec<Candidate> {
    if let Some(linked) = linked_config(stub, options) {
        return [rivals(&linked, stub), vec![linked]].concat();
    }
    let home = folder_of(stub);
    let own = name_of(stub).ok();
    let is_linked = |config: &Candidate| own.as_ref() == Some(&config.name);
    let is_renamed = |config: &Candidate| {
        own.as_ref().is_some_and(|own| own.id == config.name.id) && config.is_renamed_to(stub)
    };
    let is_copied = |config: &Candidate| {
        Some(&*config.name.stub) == stub.file_name() && !config.has_renamed_stub(home)
    };
    let may_adopt = is_sure && may_be_stub(stub);
    let is_orphan = |config: &Candidate| {
        may_adopt && !is_there(&home.join(&config.name.stub)) && !config.has_renamed_stub(home)
    };
    // A folder that many jobs share may hold other sets of this name, so there only the inode
    // counts.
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
