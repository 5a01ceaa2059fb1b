//! Where Gabion's simulator takes the place of the network and of the disk. It is no part of the
//! API.
//!
//! A simulated rank has one thread, and reads no clock for any decision. The simulator runs one
//! rank at a time, so its seed decides all that happens.

use std::cell::RefCell;
use std::sync::Arc;

use rustix::io::Errno;

use crate::transport::{self, Activity, BufferFor, Signal, Threading, Transport};
use crate::{Error, Rank, Result, World, WorldBuilder};

/// A packet on its way.
#[derive(Debug)]
pub struct Packet(transport::Packet);

impl Packet {
    /// Creates the notice that the sender has died.
    pub fn loss() -> Self {
        Self(transport::Packet::loss())
    }

    /// Returns the packet's channel, its head and the length of its body.
    pub fn outline(&self) -> (u32, [u64; 4], usize) {
        (self.0.channel.0, self.0.head, self.0.body.len())
    }
}

/// One rank's end of a simulated network.
pub trait Medium: Send + Sync {
    /// Returns this rank, and the number of ranks.
    fn place(&self) -> (Rank, u32);

    /// Queues a packet. Those for one rank must arrive in order.
    fn send(&self, to: Rank, packet: Packet);

    /// Returns what has arrived, with its senders. `None` once this rank must stop.
    fn receive(&self) -> Option<Vec<(Rank, Packet)>>;

    /// Lets the other ranks run until something has happened for this one.
    fn await_event(&self);

    /// Yields once all ranks that live have started to call this, and says whether all want a
    /// successor.
    fn poll_leave(&self, wants_successor: bool) -> Option<bool>;

    /// Returns this rank's end of a new network among those ranks.
    fn successor(&self) -> Box<dyn Medium>;
}

/// Runs `work` as [`WorldBuilder::run`] does, for one rank on `medium`. An I/O server has no
/// result.
///
/// # Errors
/// If `work` fails or panics on any rank.
pub fn run_rank<T>(
    builder: &WorldBuilder,
    medium: Box<dyn Medium>,
    work: impl FnOnce(&World) -> Result<T>,
) -> Result<Option<T>> {
    builder.run_rank(Simulated::on(medium), work)
}

/// A simulated disk. It gets whether a system call on a subfile writes, and returns the most bytes
/// that the call is to report, or its error number.
pub type Disk = Box<dyn FnMut(bool) -> Result<usize, i32>>;

thread_local! {
    static DISK: RefCell<Option<Disk>> = const { RefCell::new(None) };
}

/// Has `disk` decide about this thread's reads and writes of subfiles.
pub fn set_disk(disk: Disk) {
    DISK.set(Some(disk));
}

/// Makes a read or write `call`, as far as this thread's disk allows.
pub(crate) fn disturb(
    is_write: bool,
    call: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let verdict = DISK.with_borrow_mut(|disk| disk.as_mut().map(|disk| disk(is_write)));
    let limit_bytes = verdict.unwrap_or(Ok(usize::MAX)).map_err(Errno::from_raw_os_error)?;
    Ok(call()?.min(limit_bytes))
}

struct Simulated {
    medium: Box<dyn Medium>,
    signal: Arc<Signal>,
}

impl Simulated {
    fn on(medium: Box<dyn Medium>) -> Box<dyn Transport> {
        Box::new(Self { medium, signal: Arc::default() })
    }
}

impl Transport for Simulated {
    fn rank(&self) -> Rank {
        self.medium.place().0
    }

    fn rank_count(&self) -> u32 {
        self.medium.place().1
    }

    fn process_rank_count(&self) -> u32 {
        1
    }

    fn threading(&self) -> Threading {
        Threading::Forbidden
    }

    fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    fn send(&self, to: Rank, mut packet: transport::Packet) {
        // A budget must not depend on when another rank drops this.
        if let transport::Body::Owned(body) = &mut packet.body {
            body.set_home(None);
        }
        self.medium.send(to, Packet(packet));
    }

    fn poll(
        &self,
        _: BufferFor<'_>,
        arrived: &mut Vec<(Rank, transport::Packet)>,
    ) -> Result<Activity> {
        let packets =
            self.medium.receive().ok_or_else(|| Error::transport("the rank is stopped"))?;
        let activity = if packets.is_empty() { Activity::Quiet } else { Activity::Moved };
        arrived.extend(packets.into_iter().map(|(from, packet)| (from, packet.0)));
        Ok(activity)
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn await_event(&self) {
        self.medium.await_event();
    }

    fn poll_leave(&self, wants_successor: bool) -> Option<bool> {
        self.medium.poll_leave(wants_successor)
    }

    fn successor(&self) -> Result<Box<dyn Transport>> {
        Ok(Self::on(self.medium.successor()))
    }

    fn close(&self, _: bool) {}
}
