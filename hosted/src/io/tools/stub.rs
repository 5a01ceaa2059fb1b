//! Keeps `fuse` from destroying a stub that holds data of its own.
//!
//! A set outlives a `fuse` in place, and either it or the fused file may be changed afterwards.
//! Times cannot say which, since a copy or HDF5's own write of the superblock resets them.

use std::io;

use super::copy::PIECE_BYTES;
use crate::io::File;
use crate::io::set::hdf5::{Reader, Superblock};
use crate::io::set::peek_file;
use crate::{Error, Result};

/// Checks that the stub of `set` is missing, empty, a mere superblock, or the set's exact copy.
pub(super) fn require_dispensable(set: &File) -> Result<()> {
    let failure = |cause| Error::file("replace or remove", set.path(), cause);
    let stub_bytes = match set.path().metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        stub => stub.map_err(failure)?.len(),
    };
    let read = |offset, bytes: &mut [u8]| peek_file(set.path(), offset, bytes);
    if stub_bytes == 0
        || Superblock::find(&read, stub_bytes)?.is_some_and(|found| found.is_alone(&read))
        || (stub_bytes == set.size()? && is_copy(&read, set, stub_bytes)?)
    {
        return Ok(());
    }
    Err(failure(io::Error::other(
        "it holds other data than its subfiles; fuse into another file, or delete it first",
    )))
}

fn is_copy(read: Reader<'_>, set: &File, bytes: u64) -> Result<bool> {
    let (mut own, mut original) = (vec![0; PIECE_BYTES as usize], vec![0; PIECE_BYTES as usize]);
    for offset in (0..bytes).step_by(PIECE_BYTES as usize) {
        read(offset, &mut own)?;
        set.read_at(offset, &mut original)?;
        if own != original {
            return Ok(false);
        }
    }
    Ok(true)
}
