//! What a board, or an operating system, supplies to the service.

use core::sync::atomic::AtomicU32;

use gabion_accel::rings::{Region, Span};
use gabion_core::driver::io::{Fault, FileId};
use gabion_core::io::offload::{Access, Name};

/// One handle of one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileKey(u32);

impl FileKey {
    /// Every [index](Self::index) is below this.
    pub const COUNT: usize = Region::PAIR_COUNT * Region::HANDLE_COUNT;

    pub(crate) fn new(pair: usize, handle: usize) -> Self {
        Self((pair * Region::HANDLE_COUNT + handle) as u32)
    }

    /// Returns the key's number.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn pair(self) -> usize {
        self.index() / Region::HANDLE_COUNT
    }

    pub(crate) fn handle(self) -> FileId {
        FileId(self.0 % Region::HANDLE_COUNT as u32)
    }
}

/// Files below one root. A key is opened before any other call has it, and is closed after the
/// last.
///
/// Each future is polled until it is ready, without being woken.
#[expect(async_fn_in_trait, reason = "a future stays on the core that made it")]
pub trait Storage {
    /// Opens a regular file without following a link, and returns a number that tells it from
    /// others.
    async fn open(&self, key: FileKey, name: Name<'_>, access: Access) -> Result<u64, Fault>;

    /// Frees the key, even if it fails.
    async fn close(&self, key: FileKey) -> Result<(), Fault>;

    /// Reads some bytes from `offset` on, and returns their number, which is zero at the end of the
    /// file.
    async fn read(&self, key: FileKey, offset: u64, into: Span<'_>) -> Result<u64, Fault>;

    /// Writes some bytes at `offset`, and returns their number.
    async fn write(&self, key: FileKey, offset: u64, from: Span<'_>) -> Result<u64, Fault>;

    /// Sets the length of the file.
    async fn truncate(&self, key: FileKey, bytes: u64) -> Result<(), Fault>;

    /// Returns the length of the file.
    async fn size(&self, key: FileKey) -> Result<u64, Fault>;

    /// Puts the file on the medium.
    async fn sync(&self, key: FileKey) -> Result<(), Fault>;
}

/// Time, and the ways out to clients and to a log.
#[expect(async_fn_in_trait, reason = "a future stays on the core that made it")]
pub trait Platform {
    /// Returns a clock that never goes back.
    fn now_ns(&self) -> u64;

    /// Lets this much time pass.
    async fn pause(&self, wait_us: u64);

    /// Wakes the clients that sleep on `word`, if the platform can.
    fn wake(&self, word: &AtomicU32);

    /// Records what happened on queue pair `pair`.
    fn log(&self, pair: usize, event: Event);
}

/// Something that the service logs about a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_os = "none", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// A client has come.
    Attached,
    /// The client has left, and its files are closed.
    Detached,
    /// The client has damaged its ring, and is served no more.
    Garbled,
    /// The storage failed.
    Failed(Fault),
}
