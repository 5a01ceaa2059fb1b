//! [`Placement::Direct`](super::Placement): every rank is the concentrator of its own requests.
//!
//! The head opens the file as always, and tells the others where its subfiles are. They open one
//! only when they first touch it, so a file system does not see ranks times subfiles opens.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gabion_core::io::FileId;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Service;
use super::descriptor::{Access, Subfile};

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Direct {
    /// The absolute path and the inode of each.
    subfiles: Vec<(OsString, u64)>,
    access: Access,
    worker_count: u32,
}

impl Direct {
    pub(super) fn describe(
        paths: impl IntoIterator<Item = PathBuf>,
        access: Access,
        worker_count: u32,
    ) -> io::Result<Self> {
        let describe =
            |path: PathBuf| Ok((std::path::absolute(&path)?.into(), path.metadata()?.ino()));
        let subfiles = paths.into_iter().map(describe).collect::<io::Result<_>>()?;
        Ok(Self { subfiles, access, worker_count })
    }

    /// Starts to serve the subfiles on this rank, once the first has shown that it can see them.
    pub(super) fn join(&self, service: &Service, file: FileId) -> io::Result<()> {
        let closed =
            |(path, inode): &(OsString, _)| Subfile::closed(path.into(), *inode, self.access);
        let subfiles: HashMap<_, _> = (0..).zip(self.subfiles.iter().map(closed)).collect();
        subfiles[&0].descriptor().map_err(super::route::cause)?;
        Ok(service.host(file, subfiles, 1, self.worker_count)?)
    }

    /// Closes this rank's descriptors, and reports any error that closing one ever gave.
    pub(super) fn leave(service: &Service, file: FileId) -> io::Result<()> {
        let subfiles = service.concentrator().evict(file);
        let errors = subfiles.values().filter_map(|subfile| subfile.close());
        let errors: Vec<_> = errors.map(crate::error::Cause::from).collect();
        errors.into_iter().next().map_or(Ok(()), |cause| Err(cause.into()))
    }
}
