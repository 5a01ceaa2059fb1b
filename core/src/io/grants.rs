//! Grants: how an IOC keeps its memory fixed with more clients than it has credit for.
//!
//! Such a client asks before it sends each batch of requests, and sends it as soon as it has the
//! grant. No grant rests with a client that has gone back to its own work, so none is ever
//! recalled.

use alloc::collections::VecDeque;

use super::Credit;
use super::credit::command_bytes;
use super::v2::Command;

/// What a request's bookkeeping takes at the IOC, at most.
const BOOKKEEPING_BYTES: u64 = 1 << 10;

/// The memory of one IOC that clients can be granted. `A` is the driver's handle on a client that
/// asks.
#[derive(Debug)]
pub struct Grants<A> {
    memory_bytes: u64,
    granted_bytes: u64,
    waiting: VecDeque<(A, u64)>,
}

/// Returns whether the [`Credit`] of `client_count` clients would exceed an IOC's `memory_bytes`.
pub fn needs_grants(memory_bytes: u64, client_count: u32) -> bool {
    memory_bytes / u64::from(client_count.max(1)) < Credit::MIN_BYTES
}

/// Returns what `command` takes of an IOC's room.
pub fn grant_bytes(command: &Command) -> u64 {
    command_bytes(command).saturating_add(BOOKKEEPING_BYTES)
}

impl<A> Grants<A> {
    /// Creates an account that grants at most `memory_bytes` at a time, or else one larger batch.
    pub fn new(memory_bytes: u64) -> Self {
        Self { memory_bytes, granted_bytes: 0, waiting: VecDeque::new() }
    }

    /// Queues a client's request to send a batch that takes `bytes`.
    pub fn handle_ask(&mut self, client: A, bytes: u64) {
        self.waiting.push_back((client, bytes));
    }

    /// Yields the client that has waited longest, once there is room for its batch.
    pub fn poll_grant(&mut self) -> Option<A> {
        let after = self.granted_bytes.saturating_add(self.waiting.front()?.1);
        if after > self.memory_bytes && self.granted_bytes > 0 {
            return None;
        }
        self.granted_bytes = after;
        self.waiting.pop_front().map(|(client, _)| client)
    }

    /// Frees the room of a command that has been answered.
    pub fn handle_answer(&mut self, command: &Command) {
        self.granted_bytes = self.granted_bytes.saturating_sub(grant_bytes(command));
    }
}
