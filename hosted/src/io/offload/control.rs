//! The file by which clients find a service on their host.
//!
//! It starts with the magic number, the version and the service's state. In version 1 the rest is
//! the shared memory itself. In version 2 a socket lies beside it, and clients only read the file.
//!
//! Whoever runs the service holds a lock on one byte, and a client of version 1 on the byte with
//! its queue pair's index. The kernel drops a lock however its process ends.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use gabion_accel::rings::Region;
use gabion_core::io::offload::Outage;
use gabion_core::io::v2::Versions;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::window;

pub(super) const SERVICE_LOCK: usize = Region::PAIR_COUNT;
const VERSION_OFFSET: u64 = 8;
const CRASH_MESSAGE: Range<u64> = 896..4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Starting = 0,
    Serving = 1,
    Crashed = 2,
}

/// The start of a control file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    /// The oldest version that the service speaks.
    pub(super) version: u32,
    pub(super) state: State,
}

impl Header {
    /// Reads the header of a control `file`. An empty file belongs to a service that has not begun.
    pub(super) fn read(file: &File) -> Result<Self, Outage> {
        let mut words = [[0; 4]; 4];
        let len = file.read_at(words.as_flattened_mut(), 0).map_err(|_| Outage::Foreign)?;
        let [first, second, version, state] = words;
        if len == 0 {
            return Err(Outage::Absent);
        } else if [first, second].as_flattened() != &Region::SIGNATURE[..8] {
            return Err(Outage::Foreign);
        }
        let state = match u32::from_le_bytes(state) {
            1 => State::Serving,
            2 => State::Crashed,
            _ => State::Starting,
        };
        Ok(Self { version: u32::from_le_bytes(version), state })
    }
}

/// Shows clients that a service of this build is in `state`.
pub(super) fn announce(file: &File, state: State) -> io::Result<()> {
    let words = [Versions::SERVED.oldest, state as u32].map(u32::to_le_bytes);
    file.write_all_at(words.as_flattened(), VERSION_OFFSET)
}

/// Shows clients that the service has crashed, and why.
pub(super) fn mark_crash(file: &File, cause: &str) -> io::Result<()> {
    let room = (CRASH_MESSAGE.end - CRASH_MESSAGE.start) as usize - 1;
    file.write_all_at(&Vec::from_iter(cause.bytes().take(room).chain([0])), CRASH_MESSAGE.start)?;
    announce(file, State::Crashed)
}

/// Returns why the service has crashed, if it has.
pub(super) fn crash_message(file: &File) -> Option<String> {
    let mut words = vec![0; (CRASH_MESSAGE.end - CRASH_MESSAGE.start) as usize];
    file.read_exact_at(&mut words, CRASH_MESSAGE.start).ok()?;
    let text = String::from_utf8_lossy(words.split(|&byte| byte == 0).next()?);
    (Header::read(file).ok()?.state == State::Crashed).then(|| text.escape_debug().to_string())
}

pub(super) fn has_service(file: &File) -> bool {
    let holder = control(file, libc::F_OFD_GETLK, libc::F_WRLCK, SERVICE_LOCK);
    holder.is_ok_and(|kind| kind != libc::F_UNLCK)
}

fn control(file: &File, command: i32, kind: i32, byte: usize) -> io::Result<i32> {
    let (l_type, l_whence, l_start) = (kind as _, libc::SEEK_SET as _, byte as _);
    let mut lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: These commands take a pointer to such a record.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// A control file, mapped as the shared memory of version 1.
#[derive(Debug)]
pub(super) struct Memory {
    pub(super) file: File,
    map: MmapRaw,
}

impl Memory {
    /// Maps `file`, which must have a region's length before the region is used.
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
        let start = range.start as u64;
        let bytes = range.len() as u64;
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), start, bytes) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub(super) fn try_lock(&self, byte: usize) -> io::Result<bool> {
        match control(&self.file, libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Ends the sessions of clients that have died. This handle must hold no pair.
    pub(super) fn sweep(&self) -> io::Result<()> {
        for pair in (0..Region::PAIR_COUNT).filter(|&pair| self.region().is_taken(pair)) {
            if self.try_lock(pair)? {
                self.region().release(pair);
                control(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, pair)?;
                self.press_doorbell();
            }
        }
        Ok(())
    }

    pub(super) fn press_doorbell(&self) {
        if let Some(word) = self.region().press_doorbell() {
            window::wake(word);
        }
    }
}
