//! One client: its ring's counts, its share and its handles. The service never reads a count back
//! from the client's memory.

use gabion_core::driver::io::status::Traffic;
use gabion_core::driver::io::window::{DEPTH, MAX_TRANSFER_BYTES};
use gabion_core::driver::io::{Account, Credit, Handles};

/// A client may have this many of the longest transfers in the queue.
const TRANSFER_COUNT: u64 = 4;

#[derive(Debug)]
pub(super) struct Session {
    /// The number of clients that attached before this one.
    pub(super) serial: u64,
    pub(super) process: u32,
    pub(super) account: Account,
    pub(super) handles: Handles,
    pub(super) traffic: Traffic,
    /// The count that the client's doorbell last showed.
    pub(super) rung_count: u32,
    /// The commands that have been fetched and accepted.
    pub(super) taken_count: u32,
    /// The slots for answers that workers have been given.
    pub(super) reserved_count: u32,
    /// The answers that the client has been told of.
    pub(super) notified_count: u32,
    /// The commands that have been taken and are not over, and the changes of handles that the
    /// service has begun by itself.
    pub(super) open_count: u32,
    /// Whether a worker is fetching the client's commands. Only one may, so that they keep their
    /// order.
    pub(super) is_fetching: bool,
    pub(super) is_garbled: bool,
}

impl Session {
    pub(super) fn new(serial: u64, process: u32) -> Self {
        Self {
            serial,
            process,
            account: Account::new(Credit::share(TRANSFER_COUNT * MAX_TRANSFER_BYTES, 1)),
            handles: Handles::default(),
            traffic: Traffic::ZERO,
            rung_count: 0,
            taken_count: 0,
            reserved_count: 0,
            notified_count: 0,
            open_count: 0,
            is_fetching: false,
            is_garbled: false,
        }
    }

    /// Returns the number of commands that the client has sent and has no answer to.
    pub(super) fn unanswered_count(&self) -> u32 {
        self.rung_count.wrapping_sub(self.notified_count)
    }

    /// Records the count that the doorbell shows. Returns false, and ignores the count, if the ring
    /// cannot hold so many commands.
    pub(super) fn handle_doorbell(&mut self, rung_count: u32) -> bool {
        let is_possible = rung_count.wrapping_sub(self.taken_count) as usize <= DEPTH;
        if is_possible {
            self.rung_count = rung_count;
        }
        is_possible
    }

    /// Returns the number of commands that wait in the client's ring.
    pub(super) fn waiting_count(&self) -> u32 {
        self.rung_count.wrapping_sub(self.taken_count)
    }

    /// Returns whether no worker is busy with the client, and the client has no file open.
    pub(super) fn is_idle(&self) -> bool {
        self.open_count == 0 && !self.is_fetching && self.handles.are_closed()
    }
}
