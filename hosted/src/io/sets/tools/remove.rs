//! Removes a set or a plain file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::io::Options;
use crate::io::offload::{Call, Catalog};
use crate::io::sets::{Candidate, Members, Name, Set};
use crate::io::storage::path::{folder_of, unless_missing};
use crate::io::storage::stamp::{FileTime, Stamp};
use crate::{Error, Result};

/// What [`remove`] took away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removal {
    /// The number of files.
    pub file_count: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

/// The files that a name stands for, when it is to be removed or moved.
pub(crate) struct Named {
    /// A plain file, a stub or a link.
    pub(crate) file: Option<PathBuf>,
    pub(crate) set: Option<Set>,
    /// When `file` had last changed, at the time that it was found.
    changed: Option<FileTime>,
}

fn last_change(path: &Path) -> Option<FileTime> {
    Stamp::at(path).ok().map(|stamp| stamp.changed)
}

impl Named {
    fn new(file: Option<PathBuf>, set: Option<Set>) -> Self {
        Self { changed: file.as_deref().and_then(last_change), file, set }
    }

    /// Creates the config and the subfiles of `set`, without a stub.
    pub(crate) fn files_of(set: Option<Set>) -> Self {
        Self::new(None, set)
    }

    /// Finds the files that `path` stands for. `action` is the verb for error messages.
    pub(crate) fn find(path: &Path, options: &Options, action: &'static str) -> Result<Self> {
        let refusal = |problem: &str| Error::file(action, path, io::Error::other(problem));
        if Candidate::at(path).is_some() {
            let set = Set::locate(path, options)?;
            let is_own = set.has_sole_stub() && set.has_bare_stub()?;
            return Ok(Self::new(is_own.then(|| set.stub.clone()), Some(set)));
        }
        let file = Some(path.to_owned());
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => Err(refusal("it is a folder; name a file or a set")),
            Ok(_) if path.file_name().and_then(Name::parse).is_some() => {
                Err(refusal("it is a subfile; name its set by the stub or the config"))
            }
            Ok(found) if found.is_file() => Ok(Self::new(file, Set::owned_by(path, options)?)),
            Ok(_) => Ok(Self::new(file, None)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let set = Set::owned_by(path, options)?;
                let set = set.ok_or_else(|| Error::file(action, path, cause))?;
                Ok(Self::files_of(Some(set)))
            }
            Err(cause) => Err(Error::file(action, path, cause)),
        }
    }

    /// Removes the files. The config goes last, so that what a killed run leaves is an orphan that
    /// the next run finds.
    pub(crate) fn remove(&self) -> Result<Removal> {
        if let Some(file) = &self.file
            && last_change(file) != self.changed
        {
            return Err(Error::file("remove", file, io::Error::other("it has changed meanwhile")));
        }
        let mut paths = Vec::from_iter(self.file.clone());
        if let Some(set) = &self.set {
            let home = folder_of(&set.stub);
            paths.extend(Members::of(set, home).paths(home).into_iter().rev());
        }
        let mut removal = Removal::default();
        for path in paths {
            let Ok(found) = path.symlink_metadata() else { continue };
            unless_missing(fs::remove_file(&path))
                .map_err(|cause| Error::file("remove", &path, cause))?;
            removal.file_count += 1;
            removal.bytes += found.len();
        }
        Ok(removal)
    }
}

/// Removes the file at `path`, and its set if it is a stub. It works on this rank's own file
/// system, or on that of the job's offload service.
///
/// A set may be damaged, and its stub missing. If it is named by its config, a stub that holds a
/// file of its own is kept. A link is removed, and not what it leads to.
///
/// # Errors
/// If there is no such file or set, if `path` is a folder or a subfile, or if it could mean several
/// sets.
pub fn remove(path: impl AsRef<Path>, options: &Options) -> Result<Removal> {
    if let Some(catalog) = Catalog::serving(path.as_ref(), options) {
        return catalog.call(Call::Remove, &[path.as_ref()]);
    }
    Named::find(path.as_ref(), options, "remove")?.remove()
}
