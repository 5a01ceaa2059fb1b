//! The file that holds a region: its mapping, the locks that say who lives, and sleep on its words.
//!
//! A client holds a lock on the byte with its queue pair's index, and whoever runs the service on
//! the byte after the last of those. The kernel drops a lock however its process ends.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use gabion_accel::rings::Region;
use gabion_core::io::offload::Outage;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::thread::futex;

pub(super) const SERVICE_LOCK: usize = Region::PAIR_COUNT;

#[derive(Debug)]
pub(super) struct Memory {
    pub(super) file: File,
    map: MmapRaw,
}

/// Whether `file` is a whole region of this version.
pub(super) fn recognize(file: &File) -> Result<(), Outage> {
    let mut start = [0; 12];
    let bytes = file.metadata().map_or(0, |found| found.len());
    if bytes > 0 {
        file.read_exact_at(&mut start, 0).map_err(|_| Outage::Foreign)?;
        Region::recognize(&start)?;
    }
    if bytes >= Region::BYTES as u64 { Ok(()) } else { Err(Outage::Absent) }
}

impl Memory {
    /// The file must have a region's length before the region is used.
    pub(super) fn map(file: File) -> io::Result<Self> {
        Ok(Self { map: MmapOptions::new().len(Region::BYTES).map_raw(&file)?, file })
    }

    pub(super) fn region(&self) -> &Region {
        let start =
            std::ptr::NonNull::new(self.map.as_mut_ptr()).expect("a mapping has an address");
        // SAFETY: The mapping starts at a page, has a region's length, and lives as long as `self`.
        unsafe { Region::at(start) }
    }

    /// Gives the file real memory, because a store into a full file system would kill the process.
    pub(super) fn reserve(&self, range: Range<usize>) -> io::Result<()> {
        let (start, bytes) = (range.start as u64, range.len() as u64);
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), start, bytes) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub(super) fn try_lock(&self, byte: usize) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) fn has_service(&self) -> bool {
        let holder = self.control(libc::F_OFD_GETLK, libc::F_WRLCK, SERVICE_LOCK);
        holder.is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    /// Ends the sessions of clients that have died. This handle must hold no pair.
    pub(super) fn sweep(&self) -> io::Result<()> {
        for pair in (0..Region::PAIR_COUNT).filter(|&pair| self.region().is_taken(pair)) {
            if self.try_lock(pair)? {
                self.region().release(pair);
                self.control(libc::F_OFD_SETLK, libc::F_UNLCK, pair)?;
                self.press_doorbell();
            }
        }
        Ok(())
    }

    pub(super) fn press_doorbell(&self) {
        self.region().press_doorbell().inspect(|word| wake(word));
    }

    fn control(&self, command: i32, kind: i32, byte: usize) -> io::Result<i32> {
        let (l_type, l_whence, l_start) = (kind as _, libc::SEEK_SET as _, byte as _);
        let mut lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
        // SAFETY: These commands take a pointer to such a record.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}

/// Sleeps while `word` has `value`, until it is woken. Returns whether the time ran out.
pub(super) fn sleep((word, value): (&AtomicU32, u32), timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    futex::wait(word, futex::Flags::empty(), value, timeout.as_ref()) == Err(Errno::TIMEDOUT)
}

pub(super) fn wake(word: &AtomicU32) {
    // It fails only for an address that is not mapped.
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
