//! Packets between ranks: one small trait, with threads and MPI behind it.
//!
//! Sending never blocks, and packets from one rank to another arrive in order on each channel.
//! Flow control belongs to the protocols above, each of which bounds what it has in flight.

#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI has windows"))]
mod arena;
mod body;
mod buffer;
mod endpoint;
mod failure;
mod helper;
mod listener;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod pool;
mod ring;
mod services;
mod signal;
pub(crate) mod threads;
mod wait;
#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI has windows"))]
mod window;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use body::Body;
pub(crate) use buffer::Buffer;
pub use buffer::prepare_to_fill;
pub(crate) use endpoint::{Endpoint, Handler};
use gabion_core::{Head, Rank};
pub(crate) use pool::Pool;
pub(crate) use ring::{MAX_RING_BYTES, Ring, RingReader, RingWriter};
pub(crate) use services::Services;
pub(crate) use signal::Signal;
pub(crate) use wait::Role;
use window::Window;

use crate::{Error, Result};

/// How long a rank of a failed world waits for the others. One that is stuck outside Gabion must
/// not keep the error from the caller.
const FAILED_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives an empty buffer of some capacity for a body on a channel. If it gives none, a long body
/// waits at its sender.
pub(crate) type BufferFor<'a> = &'a dyn Fn(Channel, usize) -> Option<Buffer>;

/// Picks the handler of a packet at its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel(pub(crate) u32);

impl Channel {
    const FAILURE: Self = Self(0);
    pub(crate) const CENSUS: Self = Self(1);
    pub(crate) const COLLECTIVES: Self = Self(2);
    pub(crate) const IO: Self = Self(3);
    /// Masters and launches get this and the following channels, in the order in which they are
    /// built.
    const FIRST_FREE: Self = Self(4);
    /// The transport's own word that the sender is dead. Nothing follows from that rank.
    pub(crate) const LOSS: Self = Self(u32::MAX);
}

#[derive(Debug)]
pub(crate) struct Packet {
    pub(crate) channel: Channel,
    pub(crate) head: Head,
    pub(crate) body: Body,
}

impl Packet {
    #[cfg(any(feature = "mpi", feature = "simulation"))]
    pub(crate) fn loss() -> Self {
        Self { channel: Channel::LOSS, head: [0; 4], body: Buffer::default().into() }
    }
}

/// What threads may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI restricts threads"))]
pub(crate) enum Threading {
    /// There must be no threads.
    Forbidden,
    /// Threads may run, but packets move only while the program is inside a call to Gabion.
    InsideCalls,
    /// A thread may move packets at any time.
    Background,
}

thread_local! {
    static WORKS_IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// Says that this thread may be at work while the program is outside Gabion.
pub(crate) fn enter_background() {
    WORKS_IN_BACKGROUND.set(true);
}

/// What a poll found, from least to most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// Nothing has happened, and the signal will tell of the next packet.
    Signalled,
    /// Nothing has happened, and only another poll will find the next packet.
    Quiet,
    /// A transfer is under way, and needs polls to advance.
    Transferring,
    /// Something arrived or left.
    Moved,
}

pub(crate) trait Transport: Send + Sync {
    fn rank(&self) -> Rank;

    fn rank_count(&self) -> u32;

    /// Returns the number of ranks in this process.
    fn process_rank_count(&self) -> u32;

    fn threading(&self) -> Threading;

    /// Returns what this rank's waiting threads sleep on.
    fn signal(&self) -> &Arc<Signal>;

    /// Queues `packet`. If that fails, the next poll says so.
    fn send(&self, to: Rank, packet: Packet);

    /// Returns whether a poll would find a packet of which the signal has told only sleepers.
    fn has_packets(&self) -> bool {
        false
    }

    /// Returns the rings that `reader` reads, one for each edge of the hypercube, if it shares its
    /// memory with `writer`. One of the two is this rank.
    fn rings(&self, _reader: Rank, _writer: Rank) -> Option<&[Ring]> {
        None
    }

    /// Tells `rank` of a message in one of its rings, if it can sleep without a timeout.
    fn wake(&self, _rank: Rank) {}

    /// Returns the memory through which this rank passes bodies to the other ranks of its host.
    fn window(&self) -> Option<&Arc<Window>> {
        None
    }

    /// Advances transfers, and appends what has arrived. A transport that must copy a body asks
    /// `buffer_for` for the room.
    fn poll(
        &self,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity>;

    /// Returns whether nothing but a seed may decide what happens next.
    fn is_simulated(&self) -> bool {
        false
    }

    /// In a simulation, lets the other ranks run until something has happened for this one.
    fn await_event(&self) {}

    /// Returns where ranks outlive each other, yields once all that live have started to call this,
    /// and says whether all want a successor. Any other transport says no at once.
    fn poll_leave(&self, _wants_successor: bool) -> Option<bool> {
        Some(false)
    }

    /// Returns a new transport among the ranks that live, once they have all wanted one.
    fn successor(&self) -> Result<Box<dyn Transport>> {
        Err(Error::usage("these ranks cannot outlive each other"))
    }

    /// Lets go of the medium, and drops whatever is sent later. After a failure, other ranks may
    /// never get this far.
    fn close(&self, has_failed: bool);
}
