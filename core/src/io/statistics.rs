//! What an IOC has done so far.

use core::array;

use super::{Kind, Request};
use crate::wire;

const WORD_COUNT: usize = 3 * Kind::COUNT;

/// The counters of one IOC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Statistics {
    request_counts: [u64; Kind::COUNT],
    bytes: [u64; Kind::COUNT],
    pub(super) longest_queue: u32,
    pub(super) queued_ns: u64,
    pub(super) service_ns: u64,
}

impl Statistics {
    /// The size of the counters on the wire.
    pub const WIRE_BYTES: usize = 8 * WORD_COUNT;

    pub(super) const ZERO: Self = Self {
        request_counts: [0; Kind::COUNT],
        bytes: [0; Kind::COUNT],
        longest_queue: 0,
        queued_ns: 0,
        service_ns: 0,
    };

    /// Returns the number of finished requests of this kind.
    pub fn request_count(&self, kind: Kind) -> u64 {
        self.request_counts[kind as usize]
    }

    /// Returns the bytes that finished requests of this kind asked to transfer.
    pub fn bytes(&self, kind: Kind) -> u64 {
        self.bytes[kind as usize]
    }

    /// Returns the most requests that were waiting or running at once.
    pub fn longest_queue(&self) -> u32 {
        self.longest_queue
    }

    /// Returns the time from arrival to start, summed over all requests.
    pub fn queued_ns(&self) -> u64 {
        self.queued_ns
    }

    /// Returns the time from start to finish, summed over all requests.
    pub fn service_ns(&self) -> u64 {
        self.service_ns
    }

    /// Returns the counters as they travel.
    pub fn to_bytes(&self) -> [u8; Self::WIRE_BYTES] {
        let rest = [self.longest_queue.into(), self.queued_ns, self.service_ns, 0, 0];
        let rows = [self.request_counts, self.bytes, rest];
        wire::to_bytes::<WORD_COUNT, _>(array::from_fn(|index| rows.as_flattened()[index]))
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8; Self::WIRE_BYTES]) -> Self {
        let words: [u64; WORD_COUNT] = wire::to_words(bytes);
        let [request_counts, bytes, [longest_queue, queued_ns, service_ns, ..]] =
            array::from_fn(|row| words.as_chunks::<{ Kind::COUNT }>().0[row]);
        Self { request_counts, bytes, longest_queue: longest_queue as u32, queued_ns, service_ns }
    }

    #[inline]
    pub(super) fn count(&mut self, request: &Request) {
        let kind = request.kind() as usize;
        self.request_counts[kind] += 1;
        self.bytes[kind] = self.bytes[kind].saturating_add(request.transfer_bytes());
    }
}
