//! What an offload service reports of itself.
//!
//! The report is a [`Summary`], and then a [`ClientRow`] for each client. The summary starts with
//! the lengths of both, so a later version can append words to either.

use crate::io::Statistics;
use crate::wire::{self, read_words, write_words};

/// Bucket `i` counts latencies of at most `2^i` microseconds. The last also counts longer ones.
pub const BUCKET_COUNT: usize = 26;

const TRAFFIC_WORD_COUNT: usize = 6;
const SUMMARY_WORD_COUNT: usize = 4 + TRAFFIC_WORD_COUNT + BUCKET_COUNT;

/// The counters of the commands of one client, or of all clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The commands that have been answered.
    pub command_count: u64,
    /// The commands whose answer was a fault.
    pub error_count: u64,
    /// The bytes of data and results that went to clients.
    pub sent_bytes: u64,
    /// The bytes of data and arguments that came from clients.
    pub received_bytes: u64,
    /// The bytes that work near storage has covered.
    pub scanned_bytes: u64,
    /// The time from arrival to answer, summed over the commands.
    pub latency_ns: u64,
}

impl Traffic {
    /// No traffic.
    pub const ZERO: Self = Self::from_words([0; _]);

    /// Adds `other`.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        let (own, theirs) = (self.to_words(), other.to_words());
        *self = Self::from_words(core::array::from_fn(|at| own[at].wrapping_add(theirs[at])));
    }

    #[inline]
    fn to_words(self) -> [u64; TRAFFIC_WORD_COUNT] {
        let Self { command_count, error_count, sent_bytes, received_bytes, .. } = self;
        [
            command_count,
            error_count,
            sent_bytes,
            received_bytes,
            self.scanned_bytes,
            self.latency_ns,
        ]
    }

    #[inline]
    const fn from_words(words: [u64; TRAFFIC_WORD_COUNT]) -> Self {
        let [command_count, error_count, sent_bytes, received_bytes, scanned_bytes, latency_ns] =
            words;
        Self { command_count, error_count, sent_bytes, received_bytes, scanned_bytes, latency_ns }
    }
}

/// Returns the bucket that counts a latency of `latency_ns`.
#[inline]
pub fn bucket_of(latency_ns: u64) -> usize {
    let index = latency_ns.div_ceil(1000).next_power_of_two().ilog2();
    (index as usize).min(BUCKET_COUNT - 1)
}

/// The counters of a whole service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The time since the service started.
    pub uptime_ns: u64,
    /// The slots of the service's queue that are in use.
    pub queue_depth: u64,
    /// The clients that have ever come.
    pub attach_count: u64,
    /// The traffic of all clients together.
    pub traffic: Traffic,
    /// The number of commands in each bucket of latency.
    pub latency_counts: [u64; BUCKET_COUNT],
    /// The counters of the service's queue.
    pub statistics: Statistics,
}

/// The counters of one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientRow {
    /// The number of clients that attached before this one.
    pub serial: u64,
    /// The client's process id, or its MPI rank.
    pub process: u32,
    /// The commands that the client has sent, and that have no answer yet.
    pub waiting_count: u32,
    /// The counters of the client's commands.
    pub traffic: Traffic,
}

impl Summary {
    /// The length of a summary on the wire.
    pub const WIRE_BYTES: usize = 8 * SUMMARY_WORD_COUNT + Statistics::WIRE_BYTES;

    /// Writes the summary into `slot`, which has [`Self::WIRE_BYTES`].
    pub fn encode(&self, slot: &mut [u8]) {
        let lengths = wire::join(Self::WIRE_BYTES as u32, ClientRow::WIRE_BYTES as u32);
        let (head, rest) = slot.split_at_mut(8 * 4);
        write_words(&[lengths, self.uptime_ns, self.queue_depth, self.attach_count], head);
        let (traffic, rest) = rest.split_at_mut(8 * TRAFFIC_WORD_COUNT);
        write_words(&self.traffic.to_words(), traffic);
        let (buckets, statistics) = rest.split_at_mut(8 * BUCKET_COUNT);
        write_words(&self.latency_counts, buckets);
        statistics.copy_from_slice(&self.statistics.to_bytes());
    }

    /// Reads a whole report from a peer, unless it is cut short.
    pub fn decode(report: &[u8]) -> Option<(Self, impl Iterator<Item = ClientRow>)> {
        let [lengths, uptime_ns, queue_depth, attach_count] = read_words(report);
        let (summary_bytes, row_bytes) = wire::split(lengths);
        let (summary, rows) = report.split_at_checked(summary_bytes as usize)?;
        let (traffic, rest) = summary.get(8 * 4..)?.split_at_checked(8 * TRAFFIC_WORD_COUNT)?;
        let (buckets, statistics) = rest.split_at_checked(8 * BUCKET_COUNT)?;
        let own = Self {
            uptime_ns,
            queue_depth,
            attach_count,
            traffic: Traffic::from_words(read_words(traffic)),
            latency_counts: read_words(buckets),
            statistics: Statistics::from_bytes(statistics.first_chunk()?),
        };
        let row_bytes = (row_bytes as usize).max(ClientRow::WIRE_BYTES);
        Some((own, rows.chunks_exact(row_bytes).map(ClientRow::decode)))
    }
}

impl ClientRow {
    /// The length of a row on the wire.
    pub const WIRE_BYTES: usize = 8 * (2 + TRAFFIC_WORD_COUNT);

    /// Writes the row into `slot`, which has [`Self::WIRE_BYTES`].
    pub fn encode(&self, slot: &mut [u8]) {
        let (head, traffic) = slot.split_at_mut(8 * 2);
        write_words(&[self.serial, wire::join(self.process, self.waiting_count)], head);
        write_words(&self.traffic.to_words(), traffic);
    }

    fn decode(slot: &[u8]) -> Self {
        let [serial, pair, traffic @ ..] = read_words::<{ 2 + TRAFFIC_WORD_COUNT }>(slot);
        let (process, waiting_count) = wire::split(pair);
        Self { serial, process, waiting_count, traffic: Traffic::from_words(traffic) }
    }
}
