//! What a card, or an operating system, supplies to the service.

use gabion_core::driver::io::Fault;
use gabion_core::io::offload::{Access, Name};
use gabion_core::io::v2::Operation;

use crate::near::{FileIndex, Files};

/// What a client's doorbell shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doorbell {
    /// No client has this number.
    Vacant,
    /// The client has written this many commands since it attached, modulo 2^32.
    Rung(u32),
    /// The client has gone. Its number stays in use until it is [released](CopyEngine::release).
    Left,
}

/// The service's only way to its clients' memory. Clients are numbered from 0.
///
/// Copies may take any time, and may complete in any order. Each future is polled until it is
/// ready, without being woken.
#[expect(async_fn_in_trait, reason = "a future stays on the core that made it")]
pub trait CopyEngine {
    /// Returns a number that is above that of every attached client.
    fn client_limit(&self) -> usize;

    /// Reads the doorbell of `client`. A later fetch sees all that the client wrote before it rang.
    fn doorbell(&self, client: usize) -> Doorbell;

    /// Returns the process id or the rank of `client`, for reports.
    fn process(&self, client: usize) -> u32;

    /// Fills `into` from the client's memory at `offset`.
    ///
    /// # Errors
    /// [`Fault::BadPlace`] if it has no such bytes, or [`Fault::Outage`] if it has gone.
    async fn fetch(&self, client: usize, offset: u32, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies `from` into the client's memory at `offset`. It fails as a fetch does.
    async fn store(&self, client: usize, offset: u32, from: &[u8]) -> Result<(), Fault>;

    /// Tells the client that it has this many answers, modulo 2^32. It then sees all stores that
    /// have completed. The client must learn this even if the service ends right afterwards.
    async fn notify(&self, client: usize, answer_count: u32);

    /// Makes the number of a client that has left vacant. No copy of that client is under way.
    fn release(&self, client: usize);
}

/// Files below one root. An index is opened before any other call has it, and is closed after the
/// last. There are 128 indices for each client.
#[expect(async_fn_in_trait, reason = "a future stays on the core that made it")]
pub trait Storage: Files {
    /// Opens a regular file without following a link, and returns a number that tells it from
    /// others.
    async fn open(&self, file: FileIndex, name: Name<'_>, access: Access) -> Result<u64, Fault>;

    /// Frees the index, even if it fails.
    async fn close(&self, file: FileIndex) -> Result<(), Fault>;
}

/// A clock and a log.
pub trait Board {
    /// Returns the time since the service started. It never goes back.
    fn now_ns(&self) -> u64;

    /// Records what happened to `client`.
    fn log(&self, client: usize, event: Event);
}

/// Something that the service logs about a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// The client with this process id or rank has come.
    Attached(u32),
    /// The client has left, and its files are closed.
    Detached,
    /// The client's doorbell shows an impossible count, so the client is served no more.
    Garbled,
    /// One of the client's commands has failed.
    Failed(Operation, Fault),
}
