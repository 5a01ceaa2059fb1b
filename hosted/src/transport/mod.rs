//! Packets between ranks: one small trait, with threads and MPI behind it.
//!
//! Sending never blocks, and packets from one rank to another arrive in order. Flow control
//! belongs to the protocols above, each of which bounds what it has in flight.

mod body;
mod buffer;
mod endpoint;
mod listener;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod pool;
mod signal;
pub(crate) mod threads;

use std::sync::Arc;

pub(crate) use body::Body;
pub(crate) use buffer::Buffer;
pub use buffer::prepare_to_fill;
pub(crate) use endpoint::{Endpoint, Handler};
use gabion_core::{Head, Rank};
pub(crate) use pool::Pool;
pub(crate) use signal::Signal;

use crate::Result;

/// Picks the handler of a packet at its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel(pub(crate) u32);

impl Channel {
    const FAILURE: Self = Self(0);
    pub(crate) const CENSUS: Self = Self(1);
    pub(crate) const GROUP: Self = Self(2);
    pub(crate) const IO: Self = Self(3);
    /// Masters and launches get this and the following channels, in the order in which they are built.
    const FIRST_FREE: Self = Self(4);
}

#[derive(Debug)]
pub(crate) struct Packet {
    pub(crate) channel: Channel,
    pub(crate) head: Head,
    pub(crate) body: Body,
}

/// What threads may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI restricts threads"))]
pub(crate) enum Threading {
    /// There must be none.
    Forbidden,
    /// They may run, but packets move only while the program is inside a call to Gabion.
    InsideCalls,
    /// One may move packets at any time.
    Background,
}

/// What a poll found, from least to most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// Nothing, and the signal will tell of the next packet.
    Signalled,
    /// Nothing, and only another poll will find the next packet.
    Quiet,
    /// A transfer is under way, and needs polls to advance.
    Transferring,
    /// Something arrived or left.
    Moved,
}

pub(crate) trait Transport: Send + Sync {
    fn rank(&self) -> Rank;

    fn rank_count(&self) -> u32;

    /// The number of ranks in this process.
    fn process_rank_count(&self) -> u32;

    fn threading(&self) -> Threading;

    /// What this rank's waiting threads sleep on.
    fn signal(&self) -> &Arc<Signal>;

    /// Queues `packet`. If that fails, the next poll says so.
    fn send(&self, to: Rank, packet: Packet);

    /// Whether a poll would find a packet of which the signal has told only sleepers.
    fn has_packets(&self) -> bool {
        false
    }

    /// Advances transfers, and appends what has arrived. A transport that must copy a body asks
    /// `buffer_for` for an empty buffer of that capacity.
    fn poll(
        &self,
        buffer_for: &dyn Fn(Channel, usize) -> Buffer,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity>;

    /// Lets go of the medium, and drops whatever is sent later. After a failure, other ranks may
    /// never get this far.
    fn close(&self, has_failed: bool);
}
