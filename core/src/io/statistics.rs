//! What an IOC has done so far.

use super::{Kind, Request};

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
    pub(super) const ZERO: Self = Self {
        request_counts: [0; Kind::COUNT],
        bytes: [0; Kind::COUNT],
        longest_queue: 0,
        queued_ns: 0,
        service_ns: 0,
    };

    /// The number of finished requests of this kind.
    pub fn request_count(&self, kind: Kind) -> u64 {
        self.request_counts[kind as usize]
    }

    /// The bytes that finished requests of this kind asked to transfer.
    pub fn bytes(&self, kind: Kind) -> u64 {
        self.bytes[kind as usize]
    }

    /// The most requests that were waiting or running at once.
    pub fn longest_queue(&self) -> u32 {
        self.longest_queue
    }

    /// The time from arrival to start, summed over all requests.
    pub fn queued_ns(&self) -> u64 {
        self.queued_ns
    }

    /// The time from start to finish, summed over all requests.
    pub fn service_ns(&self) -> u64 {
        self.service_ns
    }

    /// The counters as they travel.
    pub fn encode(&self) -> [[u64; Kind::COUNT]; 3] {
        [
            self.request_counts,
            self.bytes,
            [self.longest_queue.into(), self.queued_ns, self.service_ns, 0, 0],
        ]
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode([request_counts, bytes, rest]: [[u64; Kind::COUNT]; 3]) -> Self {
        Self {
            request_counts,
            bytes,
            longest_queue: rest[0] as u32,
            queued_ns: rest[1],
            service_ns: rest[2],
        }
    }

    #[inline]
    pub(super) fn count(&mut self, request: &Request) {
        let kind = request.kind() as usize;
        self.request_counts[kind] += 1;
        self.bytes[kind] = self.bytes[kind].saturating_add(request.transfer_bytes());
    }
}
