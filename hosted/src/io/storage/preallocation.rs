//! Has ext4 allocate blocks before they are written, in one step and not page by page.
//!
//! A long write gets its own blocks. Short writes that follow each other get blocks ahead of them,
//! never more than they have filled so far. The head frees those past the file's end when it closes
//! the file.

use std::fs::File;
use std::ops::Range;

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use super::path::is_on_ext4;

/// An allocation of fewer bytes is not worth a system call.
const MIN_BYTES: u64 = 512 << 10;
const MAX_AHEAD_BYTES: u64 = 4 << 20;

/// The preallocation of one subfile.
#[derive(Debug, Default)]
pub(crate) struct Preallocation(Mutex<Progress>);

#[derive(Debug, Default)]
struct Progress {
    /// What the latest writes have filled, one after another.
    filled: Range<u64>,
    allocated_end: u64,
}

impl Progress {
    /// Takes note of the write of `range`, and returns what is to be allocated before it.
    fn handle_write(&mut self, range: Range<u64>) -> Option<Range<u64>> {
        if range.start != self.filled.end {
            *self = Self { filled: range.start..range.start, allocated_end: range.start };
        }
        let ahead_bytes = (self.filled.end - self.filled.start).min(MAX_AHEAD_BYTES);
        let wanted = range.start..range.end.max(range.start + ahead_bytes);
        self.filled.end = range.end;
        if range.end <= self.allocated_end || wanted.end - wanted.start < MIN_BYTES {
            return None;
        }
        self.allocated_end = wanted.end;
        Some(wanted)
    }
}

impl Preallocation {
    /// Prepares `file` for the write of `range`.
    pub(crate) fn prepare(&self, file: &File, range: Range<u64>) {
        let wanted = self.0.lock().handle_write(range);
        if let Some(Range { start, end }) = wanted
            && is_on_ext4(file)
        {
            // Whatever stands in the way, the write itself reports.
            let _ = rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, end - start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn only_long_writes_and_long_sequences_are_preallocated() {
        let mut progress = Progress::default();
        assert_eq!(progress.handle_write(MIB..9 * MIB), Some(MIB..9 * MIB));
        assert_eq!(progress.handle_write(20 * MIB..20 * MIB + 1), None);
        let pages = (0..3072).map(|page| page * 4096..(page + 1) * 4096);
        let ends = pages.filter_map(|page| progress.handle_write(page)).map(|range| range.end);
        assert_eq!(Vec::from_iter(ends), [1, 2, 4, 8, 12].map(|count| count * MIB));
    }
}
