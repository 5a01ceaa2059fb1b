//! The folder that Gabion is installed in.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Returns a file or folder of the C interface's package.
pub(crate) fn source(name: &str) -> PathBuf {
    crate::workspace().join("hosted/capi").join(name)
}

pub(crate) struct Prefix<'a> {
    pub(crate) root: &'a Path,
    pub(crate) has_mpi: bool,
    /// What a program that links the static library needs besides, as linker flags.
    pub(crate) static_libraries: String,
}

impl Prefix<'_> {
    /// Makes room for the file `name`, and returns its path. A running program may have the old
    /// file mapped, so that is unlinked and not overwritten.
    pub(crate) fn vacate(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        let folder = path.parent().expect("it lies in the prefix");
        fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path).with_context(|| format!("cannot replace {path:?}"))?;
        }
        println!("Installing {}", path.display());
        Ok(path)
    }

    pub(crate) fn copy(&self, from: &Path, name: &str) -> Result<()> {
        fs::copy(from, self.vacate(name)?).with_context(|| format!("cannot install {from:?}"))?;
        Ok(())
    }

    /// Installs the template `name` of the `package` folder in `folder`, with its blanks filled in.
    pub(crate) fn fill(&self, folder: &str, name: &str) -> Result<()> {
        let text = fs::read_to_string(source("package").join(name))?
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@HAS_MPI@", if self.has_mpi { "TRUE" } else { "FALSE" })
            .replace("@STATIC_LIBRARIES@", &self.static_libraries);
        Ok(fs::write(self.vacate(&format!("{folder}/{name}"))?, text)?)
    }
}
