//! One read or write against storage that may do less than asked, or fail for a moment.

use embedded_io::{Error, ErrorKind};

use super::v2::Command;
use super::{Fault, Request};

const MAX_READ_RETRIES: u32 = 10;
const FIRST_BACKOFF_US: u64 = 100;
/// Signals can interrupt a call many times, but storage that is always interrupted must not hang
/// the driver.
const MAX_INTERRUPTIONS: u32 = 10_000;

/// What the driver does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Step {
    /// Wait this many microseconds, then call the storage for the rest.
    Resume(u64),
    /// The subfile has ended: fill the rest of the buffer with zeros, and the read is done.
    ZeroRest,
    /// The transfer is over.
    Done(Result<(), Fault>),
}

/// The progress of one transfer.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    is_read: bool,
    total_bytes: u64,
    done_bytes: u64,
    retry_count: u32,
    interruption_count: u32,
}

impl Transfer {
    /// Starts a read of `bytes`.
    pub fn read(bytes: u64) -> Self {
        Self { is_read: true, ..Self::write(bytes) }
    }

    /// Starts a write of `bytes`.
    pub fn write(bytes: u64) -> Self {
        let (retry_count, interruption_count) = (0, 0);
        Self { is_read: false, total_bytes: bytes, done_bytes: 0, retry_count, interruption_count }
    }

    /// Returns how much has been transferred.
    pub fn done_bytes(&self) -> u64 {
        self.done_bytes
    }

    /// Takes the result of one storage call.
    ///
    /// A failed write is never repeated: a file system may report a lost write only once.
    pub fn handle_result(&mut self, result: Result<u64, Fault>) -> Step {
        match result {
            Ok(0) if self.is_read => Step::ZeroRest,
            Ok(0) => Step::Done(Err(Fault::WriteZero)),
            Ok(bytes) => {
                self.done_bytes = self.done_bytes.saturating_add(bytes).min(self.total_bytes);
                self.interruption_count = 0;
                if self.done_bytes < self.total_bytes {
                    Step::Resume(0)
                } else {
                    Step::Done(Ok(()))
                }
            }
            Err(fault) if fault.kind() == ErrorKind::Interrupted => {
                self.interruption_count += 1;
                let is_stuck = self.interruption_count > MAX_INTERRUPTIONS;
                if is_stuck { Step::Done(Err(fault)) } else { Step::Resume(0) }
            }
            Err(fault)
                if self.is_read && is_transient(fault) && self.retry_count < MAX_READ_RETRIES =>
            {
                self.retry_count += 1;
                Step::Resume(FIRST_BACKOFF_US << (self.retry_count - 1))
            }
            Err(fault) => Step::Done(Err(fault)),
        }
    }
}

/// Gives each of some adjacent requests, in order, its part of the `result` of the one call that
/// served them. An error comes with the bytes that were transferred before it.
pub fn share_outcome(
    result: Result<u64, (u64, Fault)>,
) -> impl FnMut(&Request) -> Result<u64, Fault> {
    let mut outcome_of = share_command_outcome(result);
    move |&request| outcome_of(&request.into())
}

/// Gives each of some adjacent commands its part of `result`, as [`share_outcome`] does for
/// requests.
#[inline]
pub fn share_command_outcome(
    result: Result<u64, (u64, Fault)>,
) -> impl FnMut(&Command) -> Result<u64, Fault> {
    let mut end_bytes = 0;
    move |&Command { bytes, .. }| {
        end_bytes += bytes;
        match result {
            Ok(value) => Ok(value + bytes),
            Err((done_bytes, _)) if bytes > 0 && end_bytes <= done_bytes => Ok(bytes),
            Err((_, fault)) => Err(fault),
        }
    }
}

/// Returns whether the fault may go away by itself, as those of a busy or recovering file system
/// do.
fn is_transient(fault: Fault) -> bool {
    const EIO: u16 = 5;
    const EAGAIN: u16 = 11;
    const ENOMEM: u16 = 12;
    const EBUSY: u16 = 16;
    const ETIMEDOUT: u16 = 110;
    matches!(fault, Fault::Storage(EIO | EAGAIN | ENOMEM | EBUSY | ETIMEDOUT))
}
