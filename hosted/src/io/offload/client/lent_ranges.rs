//! The parts of a client's window that are lent to the program as buffers.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::io::client::completion::Loan;
use crate::io::offload::window;

/// One buffer in a window.
#[derive(Clone, Debug)]
pub(super) struct LentRange {
    /// Where this process has mapped the buffer.
    pub(super) address: usize,
    pub(super) in_window: Range<usize>,
}

/// The buffers in one window, in ascending order.
#[derive(Clone, Debug, Default)]
pub(super) struct LentRanges(pub(super) Vec<LentRange>);

impl LentRanges {
    /// Returns where the window has `loan`, if that lies in one of the buffers.
    #[inline]
    pub(super) fn find(&self, loan: Loan) -> Option<u32> {
        self.0.iter().find_map(|LentRange { address, in_window }| {
            let skipped_len = loan.address().checked_sub(*address)?;
            let fits = skipped_len + loan.len() <= in_window.len();
            fits.then(|| (in_window.start + skipped_len) as u32)
        })
    }

    /// Makes the buffers private, so that what the program writes into them no longer reaches the
    /// window's `memory`. A service that was given up for stalled may wake in the middle of a copy.
    pub(super) fn withdraw(&self, memory: &File) {
        for LentRange { address, in_window } in &self.0 {
            let start = std::ptr::with_exposed_provenance_mut(*address);
            let offset = in_window.start;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
            // SAFETY: This replaces a buffer's own mapping, in one step, by one of the same bytes.
            // A buffer leaves the list before it is unmapped.
            unsafe {
                libc::mmap(start, in_window.len(), access, flags, memory.as_raw_fd(), offset as _)
            };
        }
    }

    /// Returns the first gap of `len` in a window of `window_len`, and how many buffers lie before
    /// it.
    pub(super) fn gap(&self, len: usize, window_len: usize) -> Option<(usize, Range<usize>)> {
        let ends = self.0.iter().map(|one| one.in_window.end);
        let starts = [window::MIN_BYTES].into_iter().chain(ends);
        let limits = self.0.iter().map(|one| one.in_window.start).chain([window_len]);
        let gaps = starts.zip(limits).map(|(start, limit)| start..limit);
        let (index, gap) = gaps.enumerate().find(|(_, gap)| gap.len() >= len)?;
        Some((index, gap.start..gap.start + len))
    }
}
