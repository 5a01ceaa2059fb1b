//! [`Placement::Direct`](crate::io::Placement): every rank is the concentrator of its own requests.
//!
//! The head opens the file as always, and tells the others where its subfiles are. They open one
//! only when they first touch it, so a file system does not see ranks times subfiles opens.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gabion_core::driver::io::FileId;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::io::RankIo;
use crate::io::storage::descriptor::{Access, Subfile, SubfilePaths};

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Direct {
    pub(crate) subfiles: Vec<Located>,
    access: Access,
    worker_count: u32,
}

/// A subfile's absolute paths, and the inodes that they must lead to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Located {
    pub(crate) paths: SubfilePaths,
    pub(crate) inode: u64,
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
    pub(crate) fn describe(
        paths: impl IntoIterator<Item = SubfilePaths>,
        access: Access,
        worker_count: u32,
    ) -> io::Result<Self> {
        let subfiles = paths.into_iter().map(Located::find).collect::<io::Result<_>>()?;
        Ok(Self { subfiles, access, worker_count })
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.access.is_writable
    }

    /// Starts to serve the subfiles on this rank, after checking that it can open the first.
    pub(crate) fn join(&self, service: &RankIo, file: FileId) -> io::Result<()> {
        let closed = |subfile: &Located| subfile.closed(self.access);
        let subfiles: HashMap<_, _> = (0..).zip(self.subfiles.iter().map(closed)).collect();
        subfiles[&0].descriptor().map_err(crate::io::storage::calls::error_of)?;
        Ok(service.host(file, subfiles, 1, self.worker_count)?)
    }

    /// Closes this rank's descriptors, and reports any error that closing one ever gave.
    pub(crate) fn leave(service: &RankIo, file: FileId) -> io::Result<()> {
        let subfiles = service.concentrator().evict(file);
        let mut outcome = Ok(());
        for subfile in subfiles.values() {
            if let Some(cause) = subfile.close()
                && outcome.is_ok()
            {
                outcome = Err(crate::error::Cause::from(cause).into());
            }
        }
        outcome
    }
}
