//! Buffers in a client's window, from and to which the service copies by itself.

use std::fmt;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{FallocateFlags, fallocate};

use super::lent_ranges::LentRange;
use super::{Connection, Offload};

/// A multiple of the page size on any host.
const ALIGNMENT_BYTES: usize = 64 << 10;

/// Memory that [`File::lend_buffer`](crate::io::File::lend_buffer) has given. It may outlive the
/// file, and serves every file of the same service.
pub struct LentBuffer {
    /// The mapping, which may be longer than the buffer.
    map: MmapMut,
    len: usize,
    /// The connection whose window has the buffer, and the buffer's range there.
    home: Option<(Arc<Connection>, Range<usize>)>,
}

impl LentBuffer {
    pub(crate) fn new(offload: Option<&Offload>, len: usize) -> io::Result<Self> {
        let connection = offload.map(Offload::first_connection);
        let usable = connection.filter(|connection| len > 0 && connection.outage().is_none());
        let memory = usable.and_then(|connection| connection.link.memory());
        let (Some(connection), Some(memory)) = (usable, memory) else {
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
