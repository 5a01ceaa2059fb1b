//! Finds a set's files from its stub, its config or their folder.
//!
//! A set may have been copied, moved or renamed, so names and places count and the config's paths
//! do not. One of those is followed only when inodes prove that this is the very set it describes.
//! Work on a copy can therefore never reach the original.

use std::io;
use std::path::{Path, PathBuf};

use gabion_core::io::SubfileIndex;

use super::claim::{
    Candidate, configs_below, configs_in, configs_of, has_inode, linked_config, may_be_stub,
};
use super::config::Config;
use super::{Name, Set, name_of};
use crate::io::Options;
use crate::io::draft::{Leftover, is_hidden_name};
use crate::io::storage::path::{folder_of, resolve};
use crate::{Error, Result};

fn the_only(mut candidates: Vec<Candidate>, path: &Path) -> Result<Option<Candidate>> {
    if candidates.len() <= 1 {
        return Ok(candidates.pop());
    }
    let mut configs = Vec::from_iter(candidates.iter().map(Candidate::path));
    configs.sort();
    let problem =
        format!("it could mean {} sets; name one of their configs: {configs:?}", configs.len());
    Err(Error::file("open", path, io::Error::other(problem)))
}

/// Returns where the stub of what `path` names may be or have been, even if the set is half
/// removed.
pub(crate) fn possible_stubs(path: &Path) -> Vec<PathBuf> {
    let Ok(path) = resolve(path) else { return Vec::new() };
    match Candidate::at(&path) {
        Some(Candidate { folder, name }) => {
            folder.ancestors().take(2).map(|folder| folder.join(&name.stub)).collect()
        }
        None if path.is_dir() => {
            Leftover::all_in(&path).iter().filter_map(Leftover::destination).collect()
        }
        None => vec![path],
    }
}

impl Set {
    /// Creates the set that `path` names.
    pub(crate) fn locate(path: &Path, options: &Options) -> Result<Self> {
        let none = || Error::file("open", path, io::Error::other("no set's config belongs to it"));
        match Self::search(path, options, true)? {
            Some(set) => Ok(set),
            None => Err(path
                .metadata()
                .map_or_else(|cause| Error::file("open", path, cause), |_| none())),
        }
    }

    /// Returns the set that a reader of `path` may mean, if any. Its stub may hold newer data.
    pub(crate) fn behind(path: &Path, options: &Options) -> Result<Option<Self>> {
        if Candidate::at(path).is_some() || path.is_dir() || may_be_stub(path) {
            return Self::search(path, options, false);
        }
        // Any file may be a user block, so only a config that needs no listing is looked for.
        let Ok(stub) = resolve(path) else { return Ok(None) };
        let Some(config) = linked_config(&stub, options) else { return Ok(None) };
        Ok(Self::assemble(config, Some(stub), options).ok().filter(Self::has_user_block_in_stub))
    }

    /// Returns the set that goes when the file at `stub` is removed or replaced. A set that merely
    /// might be this file's does not.
    pub(crate) fn owned_by(stub: &Path, options: &Options) -> Result<Option<Self>> {
        let Some(set) = Self::search(stub, options, false)? else { return Ok(None) };
        let config = Candidate { folder: set.config_dir.clone(), name: set.name.clone() };
        if config.inode_may_be_reused_by(&set.stub) {
            let problem = format!(
                "it may be a new empty file, or the renamed stub of {:?}; name that config if you \
                 mean the set",
                config.path()
            );
            return Err(Error::file("open", stub, io::Error::other(problem)));
        }
        let is_beside = set.config_dir == folder_of(&set.stub);
        let is_named = Some(&*set.name.stub) == set.stub.file_name();
        let is_owned = set.is_linked() || (is_named && is_beside) || set.has_bare_stub()?;
        Ok(is_owned.then_some(set))
    }

    /// Creates the set that a new file at `destination` supersedes. Most files need no listing for
    /// that.
    pub(crate) fn replaced_at(destination: &Path, options: &Options) -> Option<Self> {
        if !may_be_stub(destination) && linked_config(destination, options).is_none() {
            return None;
        }
        Self::owned_by(destination, options).ok().flatten()
    }

    /// Returns the configs that a reader of the stub could mean.
    fn claimants(&self) -> Vec<Name> {
        let configs = configs_of(&self.stub, &Options::new().config_dir(&self.config_dir), false);
        configs.into_iter().map(|config| config.name).collect()
    }

    /// Returns whether the stub is that of another set, which has replaced this one.
    pub(crate) fn is_displaced(&self) -> bool {
        if self.linked_name.is_none() {
            return false;
        }
        let claimants = self.claimants();
        !claimants.is_empty() && !claimants.contains(&self.name)
    }

    /// Returns whether there is a stub, and no other set may need it.
    pub(crate) fn has_sole_stub(&self) -> bool {
        self.stub.exists() && self.claimants().iter().all(|name| *name == self.name)
    }

    fn search(given: &Path, options: &Options, is_sure: bool) -> Result<Option<Self>> {
        let path = resolve(given).map_err(|cause| Error::file("open", given, cause))?;
        let candidate = match Candidate::at(&path) {
            Some(candidate) => Some(candidate),
            None if path.is_dir() => {
                let here = Some(configs_in(&path)).filter(|configs| !configs.is_empty());
                the_only(here.unwrap_or_else(|| configs_below(&path)), given)?
            }
            None => {
                let candidate = the_only(configs_of(&path, options, is_sure), given)?;
                let Some(candidate) = candidate else { return Ok(None) };
                let set = Self::assemble(candidate, Some(path), options)?;
                // A file with neither the config's name nor its inode must show by its bytes that
                // it belongs to the set.
                let is_adopted = set
                    .linked_name
                    .as_ref()
                    .is_some_and(|own| own.stub != set.name.stub && own.id != set.name.id);
                return Ok((!is_adopted || set.stub_problem().is_none()).then_some(set));
            }
        };
        candidate.map(|candidate| Self::assemble(candidate, None, options)).transpose()
    }

    fn assemble(candidate: Candidate, stub: Option<PathBuf>, options: &Options) -> Result<Self> {
        let config = Config::read(&candidate.path())?;
        let stub = stub.unwrap_or_else(|| find_stub(&candidate, &config));
        let Candidate { folder: config_dir, name } = candidate;
        let home = folder_of(&stub);
        let own_name = name_of(&stub).ok();
        let is_original = own_name.as_ref().is_some_and(|own| own.id == name.id);
        let recorded = config.subfile_dir.as_deref();
        // Where the subfiles were, relative to the old stub's folder.
        let inside = recorded
            .zip(config.stub.as_deref())
            .and_then(|(dir, old)| dir.strip_prefix(folder_of(old)).ok());
        let inside = inside.filter(|inside| !inside.iter().any(|part| part == ".."));
        let nearby = [
            Some(config_dir.clone()),
            Some(home.to_owned()),
            inside.map(|inside| home.join(inside)),
        ];
        let trusted = if is_original { recorded.map(Path::to_owned) } else { None };
        let named = [options.chosen_subfile_dir(), trusted];
        let count = config.layout.subfile_count();
        let names = [Some(&name), own_name.as_ref()];
        let holds_one = |folder: &&PathBuf| {
            let ends = [0, count - 1].map(SubfileIndex);
            names.iter().flatten().any(|name| {
                ends.iter().any(|&index| folder.join(name.subfile(index, count)).exists())
            })
        };
        // Subfiles on other nodes' own disks cannot be seen from here.
        let seen = nearby.iter().chain(&named).flatten().find(holds_one);
        let subfile_dir = seen.or(named.iter().flatten().next()).unwrap_or(&config_dir);
        let subfile_dir = subfile_dir.canonicalize().unwrap_or_else(|_| subfile_dir.clone());
        let linked_name = own_name.filter(|own| *own != name);
        Ok(Self { stub, config, name, config_dir, subfile_dir, linked_name })
    }
}

/// Returns where the stub of a config is, or else where it would be.
fn find_stub(candidate: &Candidate, config: &Config) -> PathBuf {
    let Candidate { folder: config_dir, name } = candidate;
    let beside = config_dir.join(&name.stub);
    if has_inode(&beside, name.id) {
        return beside;
    }
    let was_apart = config.stub.as_deref().map(folder_of) != config.subfile_dir.as_deref();
    let above = config_dir.parent().map(|folder| folder.join(&name.stub));
    let above = above.filter(|stub| has_inode(stub, name.id) || (was_apart && stub.is_file()));
    let is_unmoved = config
        .subfile_dir
        .as_ref()
        .is_some_and(|old| old.canonicalize().is_ok_and(|old| old == *config_dir));
    let recorded = config.stub.clone().filter(|stub| is_unmoved && has_inode(stub, name.id));
    let is_draft = |stub: &PathBuf| stub.file_name().is_some_and(is_hidden_name);
    let renamed = |home: &Path| candidate.renamed_stub(home).filter(|stub| !is_draft(stub));
    if let Some(stub) = renamed(config_dir) {
        return stub;
    }
    if beside.exists() {
        return beside;
    }
    if let Some(stub) = recorded {
        return stub;
    }
    if is_unmoved
        && was_apart
        && let Some(old) = &config.stub
        && let Some(stub) = renamed(folder_of(old))
    {
        return stub;
    }
    above.unwrap_or(beside)
}
