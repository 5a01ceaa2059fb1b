//! A list of one set's files, short enough for a journal.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use gabion_core::io::SubfileIndex;
use serde::{Deserialize, Serialize};

use super::Set;
use super::name::{Name, checksums_of};
use crate::Error;
use crate::io::options::MAX_SUBFILE_COUNT;
use crate::io::storage::path::unless_missing;
use crate::io::storage::stamp::{FileTime, Stamp, Version};

/// The files of one set. Paths below a *home* folder are relative to it, so that they move with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Members {
    /// The set's name. A set that is being relinked has two.
    names: Vec<Name>,
    subfile_count: u32,
    subfile_dir: OsString,
    config_dir: OsString,
    #[serde(default)]
    stub: Option<Stub>,
}

/// A stub that goes with its set, unless another file has taken its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stub {
    path: OsString,
    version: Version,
}

fn relative(path: &Path, home: &Path) -> OsString {
    path.strip_prefix(home).unwrap_or(path).into()
}

impl Members {
    /// Lists the config and the subfiles of `set`.
    pub(crate) fn of(set: &Set, home: &Path) -> Self {
        Self {
            names: [&set.name].into_iter().chain(set.other_name()).cloned().collect(),
            subfile_count: set.config.layout.subfile_count(),
            subfile_dir: relative(&set.subfile_dir, home),
            config_dir: relative(&set.config_dir, home),
            stub: None,
        }
    }

    /// Lists the config and the subfiles of `set`, and its stub as it is now.
    pub(crate) fn with_stub(set: &Set, home: &Path) -> Self {
        let stub = |version| Stub { path: relative(&set.stub, home), version };
        Self { stub: Version::at(&set.stub).ok().map(stub), ..Self::of(set, home) }
    }

    /// Returns the paths in the order of removal. The stub comes first and then the config, so that
    /// what a removal leaves is never taken for an empty file, or for a set.
    pub(crate) fn paths(&self, home: &Path) -> Vec<PathBuf> {
        let count = self.subfile_count.min(MAX_SUBFILE_COUNT);
        let subfile_dir = home.join(&self.subfile_dir);
        let mut paths = Vec::from_iter(self.stub.iter().map(|stub| home.join(&stub.path)));
        for name in self.names.iter().take(2) {
            paths.push(home.join(&self.config_dir).join(name.config()));
            let subfiles = (0..count).map(|index| name.subfile(SubfileIndex(index), count));
            let subfiles = subfiles.map(|subfile| subfile_dir.join(subfile));
            paths.extend(subfiles.clone());
            // Another program may have rewritten the config, so these go whatever it says.
            paths.extend(subfiles.map(checksums_of));
        }
        paths
    }

    /// Removes the files. If the stub is another by now, or any file has changed since `deadline`,
    /// they may be another set's, and all are spared.
    pub(crate) fn remove(&self, home: &Path, deadline: Option<FileTime>) -> io::Result<()> {
        if let Some(stub) = &self.stub
            && Version::at(&home.join(&stub.path)).is_ok_and(|now| now != stub.version)
        {
            return Ok(());
        }
        let paths = self.paths(home);
        // The stub may be a hard link of the file that was published.
        let mut others = paths.iter().skip(usize::from(self.stub.is_some()));
        if let Some(deadline) = deadline
            && others.any(|path| Stamp::at(path).is_ok_and(|now| now.changed > deadline))
        {
            return Ok(());
        }
        for path in paths {
            unless_missing(fs::remove_file(&path))
                .map_err(|cause| Error::file("remove", &path, cause))?;
        }
        Ok(())
    }
}
