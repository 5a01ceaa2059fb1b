//! The user block of an HDF5 file that is a set.
//!
//! HDF5 leaves the start of such a file to the program, which writes it with ordinary calls under
//! the file's name. Those bytes land in the stub. The stub then stands for the set as an empty one
//! does, and a copy of the set gets them as its first bytes.

use std::{fs, io};

use super::hdf5::Superblock;
use super::{Set, is_hdf5};
use crate::io::File;
use crate::io::storage::stamp::Stamp;
use crate::{Error, Result};

impl Set {
    /// Returns whether the stub holds the user block of the set's HDF5 file, or the start of it.
    pub(crate) fn has_user_block_in_stub(&self) -> bool {
        let stub_bytes = Stamp::at(&self.stub).map_or(0, |stamp| stamp.bytes);
        if stub_bytes == 0 || is_hdf5(&self.stub) {
            return false;
        }
        let read = |offset, bytes: &mut [u8]| self.peek(offset, bytes);
        let superblock = Superblock::find(&read, self.check_here().0).ok().flatten();
        superblock.is_some_and(|found| stub_bytes <= found.user_block_bytes())
    }

    /// Writes the user block that the stub holds, if any, to the start of a `copy` of the set.
    pub(crate) fn copy_user_block(&self, copy: &File) -> Result<()> {
        if !self.has_user_block_in_stub() {
            return Ok(());
        }
        let copied =
            fs::File::open(&self.stub).and_then(|mut stub| io::copy(&mut stub, &mut copy.cursor()));
        copied.map(drop).map_err(|cause| Error::file("copy", &self.stub, cause))
    }
}
