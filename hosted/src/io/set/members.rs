//! A list of one set's files, short enough for a journal.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use gabion_core::io::SubfileIndex;
use serde::{Deserialize, Serialize};

use super::Set;
use super::name::Name;
use crate::Error;
use crate::io::options::MAX_SUBFILE_COUNT;
use crate::io::path::unless_missing;
use crate::io::stamp::{FileTime, Stamp};

/// Paths below a *home* folder are relative to it, so that they move with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Members {
    /// A set that is being relinked has two.
    names: Vec<Name>,
    subfile_count: u32,
    subfile_dir: OsString,
    config_dir: OsString,
    #[serde(default)]
    stub: Option<OsString>,
}

fn relative(path: &Path, home: &Path) -> OsString {
    path.strip_prefix(home).unwrap_or(path).into()
}

impl Members {
    /// The config and the subfiles of `set`.
    pub(crate) fn of(set: &Set, home: &Path) -> Self {
        Self {
            names: [&set.name].into_iter().chain(set.other_name()).cloned().collect(),
            subfile_count: set.config.layout.subfile_count(),
            subfile_dir: relative(&set.subfile_dir, home),
            config_dir: relative(&set.config_dir, home),
            stub: None,
        }
    }

    /// The config, the subfiles and the stub of `set`.
    pub(crate) fn with_stub(set: &Set, home: &Path) -> Self {
        Self { stub: Some(relative(&set.stub, home)), ..Self::of(set, home) }
    }

    /// The config comes first, so that what a removal leaves is never taken for a set.
    pub(crate) fn paths(&self, home: &Path) -> Vec<PathBuf> {
        let count = self.subfile_count.min(MAX_SUBFILE_COUNT);
        let subfile_dir = home.join(&self.subfile_dir);
        let mut paths = Vec::new();
        for name in self.names.iter().take(2) {
            paths.push(home.join(&self.config_dir).join(name.config()));
            let subfiles = (0..count).map(|index| name.subfile(SubfileIndex(index), count));
            paths.extend(subfiles.map(|subfile| subfile_dir.join(subfile)));
        }
        paths.extend(self.stub.iter().map(|stub| home.join(stub)));
        paths
    }

    /// Removes the files. If one has changed since `deadline`, they may be another set by now, and
    /// all are spared.
    pub(crate) fn remove(&self, home: &Path, deadline: Option<FileTime>) -> io::Result<()> {
        let paths = self.paths(home);
        if let Some(deadline) = deadline
            && paths.iter().any(|path| Stamp::at(path).is_ok_and(|now| now.changed > deadline))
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
