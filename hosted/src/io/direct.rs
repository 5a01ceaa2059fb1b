//! [`Placement::Direct`](super::Placement): every rank is the concentrator of its own requests.
//!
//! The head opens the file as always, and tells the others where its subfiles are. They open one
//! only when they first touch it, so a file system does not see ranks times subfiles opens.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gabion_core::io::FileId;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Service;
use super::descriptor::{Access, Subfile, SubfilePaths};

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Direct {
    pub(super) subfiles: Vec<Located>,
    access: Access,
    worker_count: u32,
}

/// A subfile's absolute paths, and the inodes that they must lead to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Located {
    pub(super) paths: SubfilePaths,
    pub(super) inode: u64,
    checksums_inode: u64,
}

impl Located {
    fn find(paths: SubfilePaths) -> io::Result<Self> {
        let inode = |path: &std::ffi::OsString| Path::new(path).metadata().map(|found| found.ino());
        Ok(Self {
            inode: inode(&paths.data)?,
            checksums_inode: paths.checksums.as_ref().map_or(Ok(0), inode)?,
            paths: paths.try_map(|path| Ok(std::path::absolute(path)?.into()))?,
        })
    }

    fn closed(&self, access: Access) -> std::sync::Arc<Subfile> {
        let SubfilePaths { data, checksums } = self.paths.clone();
        let checksums =
            checksums.map(|path| Subfile::closed(path.into(), self.checksums_inode, access, None));
        Subfile::closed(data.into(), self.inode, access, checksums)
    }
}

impl Direct {
    pub(super) fn describe(
        paths: impl IntoIterator<Item = SubfilePaths>,
        access: Access,
        worker_count: u32,
    ) -> io::Result<Self> {
        let subfiles = paths.into_iter().map(Located::find).collect::<io::Result<_>>()?;
        Ok(Self { subfiles, access, worker_count })
    }

    pub(super) fn is_writable(&self) -> bool {
        self.access.is_writable
    }

    /// Starts to serve the subfiles on this rank, once the first has shown that it can see them.
    pub(super) fn join(&self, service: &Service, file: FileId) -> io::Result<()> {
        let closed = |subfile: &Located| subfile.closed(self.access);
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
