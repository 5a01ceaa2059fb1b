//! Finds a set's files from its stub, its config or their folder.
//!
//! A set may have been copied, moved or renamed, so names and places count and the config's paths
//! do not. One of those is followed only when inodes prove that this is the very set it describes.
//! Work on a copy can therefore never reach the original.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gabion_core::io::SubfileIndex;

use super::config::Config;
use super::name::{Member, Name};
use super::{Set, is_hdf5, name_of};
use crate::io::Options;
use crate::io::draft::{folder_of, resolve};
use crate::{Error, Result};

/// A config's folder, and the name of its set.
type Candidate = (PathBuf, Name);

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn configs_in(folder: &Path) -> Vec<Candidate> {
    let names = entries(folder).filter_map(|entry| Name::parse(&entry.file_name()));
    names
        .filter(|(_, member)| *member == Member::Config)
        .map(|(name, _)| (folder.to_owned(), name))
        .collect()
}

/// The configs in the subfolders of `folder`, but for those with a stub of their own there.
fn configs_below(folder: &Path) -> Vec<Candidate> {
    let folders = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let configs = folders.flat_map(|entry| configs_in(&entry.path()));
    configs.filter(|(folder, name)| !folder.join(&name.stub).exists()).collect()
}

fn config_named(path: &Path) -> Option<Candidate> {
    let (name, member) = Name::parse(path.file_name()?)?;
    (member == Member::Config).then(|| (folder_of(path).to_owned(), name))
}

fn the_only(mut candidates: Vec<Candidate>, path: &Path) -> Result<Option<Candidate>> {
    if candidates.len() <= 1 {
        return Ok(candidates.pop());
    }
    let mut configs: Vec<_> =
        candidates.iter().map(|(folder, name)| folder.join(name.config())).collect();
    configs.sort();
    let problem =
        format!("it could mean {} sets; name one of their configs: {configs:?}", configs.len());
    Err(Error::file("open", path, io::Error::other(problem)))
}

/// Where the stub of what `path` names may be or have been, even if the set is half removed.
pub(crate) fn possible_stubs(path: &Path) -> Vec<PathBuf> {
    let Ok(path) = resolve(path) else { return Vec::new() };
    match config_named(&path) {
        Some((folder, name)) => {
            folder.ancestors().take(2).map(|folder| folder.join(&name.stub)).collect()
        }
        None if path.is_dir() => {
            entries(&path).filter_map(|entry| super::journal::stub_of(&entry.path())).collect()
        }
        None => vec![path],
    }
}

impl Set {
    /// The set that `path` names.
    pub(crate) fn locate(path: &Path, options: &Options) -> Result<Self> {
        let none = || Error::file("open", path, io::Error::other("no set's config belongs to it"));
        match Self::search(path, options, true)? {
            Some(set) => Ok(set),
            None => Err(path
                .metadata()
                .map_or_else(|cause| Error::file("open", path, cause), |_| none())),
        }
    }

    /// The set that a reader of `path` means, if any. A stub is empty, or holds HDF5 metadata; any
    /// other file is its own content, whatever lies beside it.
    pub(crate) fn behind(path: &Path, options: &Options) -> Result<Option<Self>> {
        let may_be_set = |file: fs::Metadata| {
            file.is_dir() || (file.is_file() && (file.len() == 0 || is_hdf5(path)))
        };
        if config_named(path).is_some() || path.metadata().is_ok_and(may_be_set) {
            return Self::search(path, options, false);
        }
        Ok(None)
    }

    fn search(given: &Path, options: &Options, is_sure: bool) -> Result<Option<Self>> {
        let path = resolve(given).map_err(|cause| Error::file("open", given, cause))?;
        let candidate = match config_named(&path) {
            Some(candidate) => Some(candidate),
            None if path.is_dir() => {
                let here = Some(configs_in(&path)).filter(|configs| !configs.is_empty());
                the_only(here.unwrap_or_else(|| configs_below(&path)), given)?
            }
            None => {
                let candidate = the_only(configs_of(&path, options, is_sure), given)?;
                return candidate
                    .map(|candidate| Self::assemble(candidate, Some(path), options))
                    .transpose();
            }
        };
        candidate.map(|candidate| Self::assemble(candidate, None, options)).transpose()
    }

    fn assemble(
        (config_dir, name): Candidate,
        stub: Option<PathBuf>,
        options: &Options,
    ) -> Result<Self> {
        let config = Config::read(&config_dir.join(name.config()))?;
        let stub = stub.unwrap_or_else(|| find_stub(&config_dir, &name, &config));
        let (home, own_name) = (folder_of(&stub), name_of(&stub).ok());
        let is_original = own_name.as_ref().is_some_and(|own| own.id == name.id);
        let recorded = config.subfile_dir.as_deref();
        let inside = recorded
            .zip(config.stub.as_deref())
            .and_then(|(dir, old)| dir.strip_prefix(folder_of(old)).ok());
        let folders = [
            Some(config_dir.clone()),
            Some(home.to_owned()),
            inside
                .filter(|inside| !inside.iter().any(|part| part == ".."))
                .map(|inside| home.join(inside)),
            options.chosen_subfile_dir(),
            recorded.filter(|_| is_original).map(Path::to_owned),
        ];
        let (count, names) = (config.layout.subfile_count(), [Some(&name), own_name.as_ref()]);
        let holds_one = |folder: &&PathBuf| {
            let ends = [0, count - 1].map(SubfileIndex);
            names.iter().flatten().any(|name| {
                ends.iter().any(|&index| folder.join(name.subfile(index, count)).exists())
            })
        };
        // Subfiles on other nodes' own disks cannot be seen from here.
        let subfile_dir = folders
            .iter()
            .flatten()
            .find(holds_one)
            .or(folders[3..].iter().flatten().next())
            .unwrap_or(&config_dir);
        let subfile_dir = subfile_dir.canonicalize().unwrap_or_else(|_| subfile_dir.clone());
        let linked_name = own_name.filter(|own| *own != name);
        Ok(Self { stub, config, name, config_dir, subfile_dir, linked_name })
    }
}

/// The configs that belong to `stub` by the strongest evidence that any has. If the user `is_sure`
/// that it is a stub, a config whose own stub is gone will do.
fn configs_of(stub: &Path, options: &Options, is_sure: bool) -> Vec<Candidate> {
    let (home, own) = (folder_of(stub), name_of(stub).ok());
    let chosen = [options.chosen_config_dir(), options.chosen_subfile_dir()].into_iter().flatten();
    let mut folders: Vec<_> = [home.to_owned()]
        .into_iter()
        .chain(chosen.filter_map(|folder| folder.canonicalize().ok()))
        .collect();
    folders.dedup();
    if let Some(own) = &own
        && let Some(folder) = folders.iter().find(|folder| folder.join(own.config()).exists())
    {
        return vec![(folder.clone(), own.clone())];
    }
    let is_orphan = |name: &Name| own.is_some() && !home.join(&name.stub).exists();
    let tests: [&dyn Fn(&Name) -> bool; 3] = [
        &|name| Some(&*name.stub) == stub.file_name(),
        &|name| is_orphan(name) && own.as_ref().is_some_and(|own| own.id == name.id),
        &|name| {
            is_orphan(name)
                && is_sure
                && stub.metadata().is_ok_and(|file| file.len() == 0 || is_hdf5(stub))
        },
    ];
    let (beside, below) = (configs_in(home), std::cell::LazyCell::new(|| configs_below(home)));
    // A folder that many jobs share may hold other sets of this name, so there only the inode counts.
    let apart: Vec<_> = folders[1..]
        .iter()
        .flat_map(|folder| configs_in(folder))
        .filter(|config| !has_other_stub(config, stub))
        .collect();
    let pick = |configs: &[Candidate], test: &dyn Fn(&Name) -> bool| {
        Some(configs.iter().filter(|(_, name)| test(name)).cloned().collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
    };
    tests
        .into_iter()
        .find_map(|test| {
            pick(&beside, test).or_else(|| pick(&apart, test)).or_else(|| pick(&below, test))
        })
        .unwrap_or_default()
}

/// Whether a config's original stub still stands, and is not `stub`.
fn has_other_stub((folder, name): &Candidate, stub: &Path) -> bool {
    let recorded = Config::read(&folder.join(name.config())).ok().and_then(|config| config.stub);
    recorded.is_some_and(|old| {
        has_inode(&old, name.id) && old.canonicalize().is_ok_and(|old| old != stub)
    })
}

fn has_inode(path: &Path, inode: u64) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.ino() == inode)
}

fn find_stub(config_dir: &Path, name: &Name, config: &Config) -> PathBuf {
    let beside = config_dir.join(&name.stub);
    let was_apart = config.stub.as_deref().map(folder_of) != config.subfile_dir.as_deref();
    let above = config_dir.parent().map(|folder| folder.join(&name.stub));
    let above = above.filter(|stub| has_inode(stub, name.id) || (was_apart && stub.is_file()));
    let is_unmoved = config
        .subfile_dir
        .as_ref()
        .is_some_and(|old| old.canonicalize().is_ok_and(|old| old == config_dir));
    let recorded = config.stub.clone().filter(|stub| is_unmoved && has_inode(stub, name.id));
    let renamed = || {
        entries(config_dir)
            .map(|entry| entry.path())
            .find(|path| has_inode(path, name.id) && is_hdf5(path))
    };
    Some(beside.clone())
        .filter(|stub| stub.exists())
        .or(recorded)
        .or(above)
        .or_else(renamed)
        .unwrap_or(beside)
}
