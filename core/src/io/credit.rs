//! Credit: what one client may have outstanding at one IOC, which fixes the IOC's memory.
//!
//! Both ends keep the same account. The client spends before it sends and is refunded by the
//! reply; the IOC refuses a request that the account does not cover. Where the least credit of all
//! clients would be too much, each batch also needs a grant.

use super::v2::{Command, Operation};

/// The account of one client at one IOC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Credit {
    request_count: u32,
    bytes: u64,
    piece_bytes: u64,
}

impl Credit {
    const MAX_REQUEST_COUNT: u32 = 512;
    pub(super) const MIN_BYTES: u64 = 64 << 10;
    /// A client can keep this many of its largest requests in flight, so that the transfer of
    /// one overlaps the storage call of another.
    const PIPELINE_DEPTH: u64 = 4;
    /// The most credit of one client. More bytes would have left the cache before they are copied.
    const MAX_BYTES: u64 = 1 << 20;

    /// Creates an equal share of an IOC's `memory_bytes` for each of `client_count` clients, from
    /// 64 KiB to 1 MiB.
    pub fn share(memory_bytes: u64, client_count: u32) -> Self {
        let bytes =
            (memory_bytes / u64::from(client_count.max(1))).clamp(Self::MIN_BYTES, Self::MAX_BYTES);
        let piece_bytes = 1 << (bytes / Self::PIPELINE_DEPTH).ilog2();
        // Each request needs less than this much for its bookkeeping at the IOC.
        const BOOKKEEPING_BYTES: u64 = 1 << 10;
        let request_count = (bytes / BOOKKEEPING_BYTES).min(Self::MAX_REQUEST_COUNT.into()) as u32;
        Self { request_count, bytes, piece_bytes }
    }

    /// Returns the size at which a client cuts a long transfer.
    pub fn piece_bytes(&self) -> u64 {
        self.piece_bytes
    }

    /// Returns what `command` takes of the account. Work near storage pays for its longest result,
    /// but never more than a whole account.
    #[doc(hidden)]
    #[inline]
    pub fn cost_bytes(&self, command: &Command) -> u64 {
        let bytes = command_bytes(command);
        if command.operation.is_long() {
            return bytes.min(Self::PIPELINE_DEPTH * self.piece_bytes);
        }
        bytes
    }

    /// Returns whether the account covers one more request of the largest size.
    pub(super) fn covers_a_piece(&self) -> bool {
        self.request_count > 0 && self.bytes >= self.piece_bytes
    }

    /// Pays for a request that transfers `bytes`, if the account covers it.
    #[inline]
    #[must_use]
    pub fn try_spend(&mut self, bytes: u64) -> bool {
        let is_covered = self.request_count > 0 && bytes <= self.bytes;
        if is_covered {
            self.request_count -= 1;
            self.bytes -= bytes;
        }
        is_covered
    }

    /// Takes back what an answered request of `bytes` cost.
    #[inline]
    pub fn refund(&mut self, bytes: u64) {
        self.request_count += 1;
        self.bytes += bytes;
    }
}

/// Returns the memory that the data or the result of `command` may take at a concentrator.
#[inline]
pub(super) fn command_bytes(command: &Command) -> u64 {
    match command.operation {
        Operation::Read | Operation::Write => command.bytes,
        operation if operation.is_long() => Command::MAX_RESULT_BYTES as u64,
        _ => 0,
    }
}
