//! Tells the stub that HDF5 2 leaves from a whole HDF5 file.
//!
//! That driver *mirrors* to the stub what rank 0 writes of the superblock and the object headers,
//! and gives it the file's full length. Such a stub may open as a file whose data is all zeros. It
//! is known by what it lacks: B-trees, heaps, and the set's raw data. Its headers are the set's,
//! but for those that another rank or driver has changed since.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::hdf5::Superblock;
use super::{Set, peek_file};
use crate::Result;

/// The signatures of structures that the driver never mirrors.
const UNMIRRORED: [&[u8; 4]; 7] = [b"TREE", b"HEAP", b"SNOD", b"GCOL", b"BTHD", b"FHDB", b"FADB"];
const STEP_BYTES: usize = 256 << 10;
/// A comparison ends once this many bytes agree, or this many do not.
const ENOUGH_SHARED_BYTES: u64 = 1 << 20;
const ENOUGH_UNSHARED_BYTES: u64 = 4096;
/// A mirror with stale headers lacks at least one byte for this many that it has.
const SHARED_PER_LACKING: u64 = 8;

/// Counts how the bytes of a stub and of its set compare, where they are not zero.
#[derive(Default)]
struct Overlap {
    shared: u64,
    /// The bytes that the set has, where the stub has zeros.
    lacking: u64,
    /// The bytes that the stub has, where the set has others.
    differing: u64,
    has_unmirrored: bool,
}

impl Overlap {
    fn add(&mut self, stub: &[u8], set: &[u8]) {
        for (&own, &original) in stub.iter().zip(set) {
            self.shared += u64::from(own != 0 && own == original);
            self.lacking += u64::from(own == 0 && original != 0);
            self.differing += u64::from(own != 0 && own != original);
        }
        self.has_unmirrored |= has_unmirrored(stub);
    }

    fn is_conclusive(&self) -> bool {
        self.has_unmirrored
            || self.shared >= ENOUGH_SHARED_BYTES
            || self.lacking + self.differing >= ENOUGH_UNSHARED_BYTES
    }

    fn is_mirror(&self) -> bool {
        let is_part = self.differing == 0 && self.lacking > 0;
        let is_stale_part =
            self.differing <= self.shared && self.lacking * SHARED_PER_LACKING >= self.shared;
        !self.has_unmirrored && (is_part || is_stale_part)
    }
}

fn has_unmirrored(bytes: &[u8]) -> bool {
    // A signature is followed by a small version or type, and a word of an attribute's text is not.
    let is_structure =
        |start: &[u8; 5]| start[4] <= 1 && UNMIRRORED.iter().any(|known| start.starts_with(*known));
    bytes.array_windows().any(is_structure)
}

/// Returns whether the file at `stub` has the driver's note, and starts with nothing that rules a
/// mirror out.
pub(super) fn may_be_mirror(stub: &Path) -> bool {
    let mut start = vec![0; STEP_BYTES];
    has_note(stub) && peek_file(stub, 0, &mut start).is_ok() && !has_unmirrored(&start)
}

pub(super) fn has_note(stub: &Path) -> bool {
    let read = |offset, bytes: &mut [u8]| peek_file(stub, offset, bytes);
    let stub_bytes = stub.metadata().map_or(0, |found| found.len());
    let superblock = Superblock::find(&read, stub_bytes).ok().flatten();
    superblock.is_some_and(|found| found.note(&read).is_some())
}

impl Set {
    /// Returns whether the stub's bytes are those of a mirror of this set.
    pub(super) fn is_stub_like_mirror(&self) -> Result<bool> {
        if self.config.is_fused {
            return Ok(false);
        }
        let set_bytes = self.check_here().0;
        let stub_bytes = self.stub.metadata()?.len();
        let read_stub = |offset, bytes: &mut [u8]| peek_file(&self.stub, offset, bytes);
        // A subfile may lie on another node's own disk. One that is lost is reported later.
        let read_set = |offset, bytes: &mut [u8]| {
            self.peek_with(offset, bytes, |path, offset, part| {
                peek_file(path, offset, part).or_else(|_| {
                    part.fill(0);
                    Ok(())
                })
            })
        };
        let own = Superblock::find(&read_stub, stub_bytes)?;
        let original = Superblock::find(&read_set, set_bytes)?;
        let (Some(own), Some(original)) = (own, original) else { return Ok(false) };
        let is_noted = original.note(&read_set).is_some();
        if !own.has_same_root(&original) || (is_noted && own.note(&read_stub).is_none()) {
            return Ok(false);
        }
        let is_sparse = self.is_stub_sparse();
        let mut overlap = Overlap::default();
        let mut stub_part = vec![0; STEP_BYTES];
        let mut set_part = vec![0; STEP_BYTES];
        for offset in (0..set_bytes.max(stub_bytes)).step_by(STEP_BYTES) {
            if offset > 0 && is_sparse && overlap.shared < ENOUGH_UNSHARED_BYTES {
                // The set starts with zeros, and the stub has no room for what follows.
                overlap.lacking += ENOUGH_UNSHARED_BYTES;
                break;
            }
            read_stub(offset, &mut stub_part)?;
            read_set(offset, &mut set_part)?;
            overlap.add(&stub_part, &set_part);
            if overlap.is_conclusive() {
                break;
            }
        }
        Ok(overlap.is_mirror())
    }

    /// Returns whether the stub takes less than half the room on disk that the subfiles do.
    pub(super) fn is_stub_sparse(&self) -> bool {
        let subfile_blocks: u64 = self.survey().iter().flatten().map(MetadataExt::blocks).sum();
        self.stub.metadata().is_ok_and(|stub| stub.blocks() < subfile_blocks / 2)
    }
}
