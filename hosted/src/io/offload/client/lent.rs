//! Buffers in a client's window, from and to which the service copies by itself.

use std::fmt;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Connection, Offload};
use crate::io::completion::Loan;
use crate::io::offload::window;

/// A multiple of the page size on any host.
const ALIGNMENT_BYTES: usize = 64 << 10;

/// Memory that [`File::lend_buffer`](crate::io::File::lend_buffer) has given. It may outlive the
/// file, and serves every file of the same service.
pub struct LentBuffer {
    /// It may be longer than the buffer.
    map: MmapMut,
    len: usize,
    /// The connection whose window has it, and its range there.
    home: Option<(Arc<Connection>, Range<usize>)>,
}

/// One buffer in a window.
#[derive(Clone, Debug)]
struct LentRange {
    /// Where this process has mapped it.
    address: usize,
    in_window: Range<usize>,
}

/// The buffers in one window, in its order.
#[derive(Clone, Debug, Default)]
pub(super) struct LentRanges(Vec<LentRange>);

impl LentRanges {
    /// Where the window has `loan`, if that lies in one of the buffers.
    #[inline]
    pub(super) fn find(&self, loan: Loan) -> Option<u32> {
        self.0.iter().find_map(|LentRange { address, in_window }| {
            let skipped_len = loan.address().checked_sub(*address)?;
            let fits = skipped_len + loan.len() <= in_window.len();
            fits.then(|| (in_window.start + skipped_len) as u32)
        })
    }

    /// Keeps what the program writes into the buffers from now on away from the window's `memory`.
    /// A service that was given up for stalled may wake in the middle of a copy.
    pub(super) fn withdraw(&self, memory: &File) {
        for LentRange { address, in_window } in &self.0 {
            let (start, offset) =
                (std::ptr::with_exposed_provenance_mut(*address), in_window.start);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
            // SAFETY: This replaces a buffer's own mapping, in one step, by one of the same bytes.
            // A buffer leaves the list before it is unmapped.
            unsafe {
                libc::mmap(start, in_window.len(), access, flags, memory.as_raw_fd(), offset as _)
            };
        }
    }

    /// The first gap of `len` in a window of `window_len`, and how many buffers lie before it.
    fn gap(&self, len: usize, window_len: usize) -> Option<(usize, Range<usize>)> {
        let ends = self.0.iter().map(|one| one.in_window.end);
        let starts = [window::MIN_BYTES].into_iter().chain(ends);
        let limits = self.0.iter().map(|one| one.in_window.start).chain([window_len]);
        let gaps = starts.zip(limits).map(|(start, limit)| start..limit);
        let (index, gap) = gaps.enumerate().find(|(_, gap)| gap.len() >= len)?;
        Some((index, gap.start..gap.start + len))
    }
}

impl LentBuffer {
    pub(crate) fn new(offload: Option<&Offload>, len: usize) -> io::Result<Self> {
        let connection =
            offload.map(Offload::first_connection).filter(|own| len > 0 && own.outage().is_none());
        let Some((connection, memory)) = connection.and_then(|own| Some((own, own.link.memory()?)))
        else {
            return Ok(Self { map: MmapMut::map_anon(len)?, len, home: None });
        };
        let mut lent = connection.lent.lock();
        let window_len = memory.metadata()?.len() as usize;
        let gap =
            len.checked_next_multiple_of(ALIGNMENT_BYTES).and_then(|len| lent.gap(len, window_len));
        let (index, in_window) = gap.ok_or_else(|| {
            let problem = "a process can borrow at most 2 GiB from an offload service";
            io::Error::new(io::ErrorKind::OutOfMemory, problem)
        })?;
        // The pages are then this process's, and not the service's, in the accounts of a cgroup.
        fallocate(memory, FallocateFlags::empty(), in_window.start as u64, len as u64)?;
        // SAFETY: The file cannot shrink. The service writes to the buffer only while a read has
        // borrowed it.
        let map = unsafe {
            MmapOptions::new().offset(in_window.start as u64).len(in_window.len()).map_mut(memory)
        }?;
        lent.0.insert(
            index,
            LentRange { address: map.as_ptr().expose_provenance(), in_window: in_window.clone() },
        );
        Ok(Self { map, len, home: Some((connection.clone(), in_window)) })
    }
}

impl Drop for LentBuffer {
    fn drop(&mut self) {
        let Some((connection, in_window)) = &self.home else { return };
        let mut lent = connection.lent.lock();
        lent.0.retain(|one| one.in_window != *in_window);
        let memory = connection.link.memory().expect("it has lent the buffer");
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let freed = fallocate(memory, flags, in_window.start as u64, in_window.len() as u64);
        if freed.is_err() {
            self.map.fill(0);
        }
    }
}

impl Deref for LentBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[..self.len]
    }
}

impl DerefMut for LentBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[..self.len]
    }
}

impl fmt::Debug for LentBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LentBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
}
