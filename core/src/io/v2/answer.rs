//! The one answer that every command gets.

use crate::io::{Fault, Reply};
use crate::wire;

/// The answer to one [`Command`](super::Command).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The id of the command.
    pub id: u32,
    /// The number that its [`Operation`](super::Operation) describes, and else zero.
    pub outcome: Result<u64, Fault>,
}

impl Answer {
    /// Creates the answer to the command `id`.
    pub fn new(id: u32, outcome: Result<u64, Fault>) -> Self {
        Self { id, outcome }
    }

    /// Returns the bytes that this build needs for an answer.
    pub const fn wire_bytes() -> usize {
        Reply::WIRE_BYTES
    }

    /// Writes the answer into `slot`, and zeros after it.
    ///
    /// # Panics
    /// If the slot has less than [`Self::wire_bytes`].
    #[inline]
    pub fn encode(&self, slot: &mut [u8]) {
        wire::write_words(&Reply { id: self.id, outcome: self.outcome }.to_words(), slot);
    }

    /// Reads an answer from a peer, without the words of later versions. Any bytes are some answer.
    #[inline]
    pub fn decode(slot: &[u8]) -> Self {
        let Reply { id, outcome } = Reply::from_words(wire::read_words(slot));
        Self { id, outcome }
    }
}
