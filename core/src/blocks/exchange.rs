//! Rounds of messages between ranks: flow control, and when a round is over.
//!
//! Every packet is acknowledged once its receiver has queued it. A rank whose packets are all
//! acknowledged enters a barrier, so after the barrier nothing of the round is in flight. No rank
//! needs a table of all ranks. A rank that leaves the barrier early may send for the next round at
//! once, but it can never be two rounds ahead.

use alloc::collections::VecDeque;

use super::record::Envelope;
use crate::Head;

/// What a packet between two masters holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A batch of small messages, as [`Record`](super::record::Record)s.
    Batch {
        /// The round that the messages belong to.
        round: u64,
        /// The number of records.
        record_count: u64,
    },
    /// One large message.
    Large {
        /// The round that the message belongs to.
        round: u64,
        /// The message's sender and receiver.
        envelope: Envelope,
    },
    /// A batch of small messages for blocks that take steps without a barrier.
    StepBatch {
        /// The step that gets the messages.
        step: u32,
    },
    /// One large message for a block that takes steps without a barrier.
    StepLarge {
        /// The step that gets the message.
        step: u32,
        /// The message's sender and receiver.
        envelope: Envelope,
    },
    /// A list of blocks, as little-endian ids. For each of them, one more source has sent all its
    /// messages.
    Sources {
        /// The step that these blocks wait to take.
        step: u32,
    },
    /// The acknowledgement of any other kind of packet.
    Receipt {
        /// The size of what arrived.
        bytes: u64,
    },
}

impl Notice {
    /// Returns the notice as it travels.
    pub fn encode(&self) -> Head {
        match *self {
            Self::Batch { round, record_count } => [1, round, record_count, 0],
            Self::Large { round, envelope } => {
                let [order, target] = envelope.encode(0);
                [2, round, order, target]
            }
            Self::Receipt { bytes } => [3, bytes, 0, 0],
            Self::StepBatch { step } => [4, step.into(), 0, 0],
            Self::StepLarge { step, envelope } => {
                let [order, target] = envelope.encode(0);
                [5, step.into(), order, target]
            }
            Self::Sources { step } => [6, step.into(), 0, 0],
        }
    }

    /// Reads what [`Self::encode`] wrote.
    ///
    /// # Errors
    /// If the kind is unknown.
    pub fn decode(head: Head) -> Result<Self, ExchangeError> {
        match head {
            [1, round, record_count, _] => Ok(Self::Batch { round, record_count }),
            [2, round, order, target] => {
                Ok(Self::Large { round, envelope: Envelope::decode([order, target]).0 })
            }
            [3, bytes, ..] => Ok(Self::Receipt { bytes }),
            [4, step, ..] => Ok(Self::StepBatch { step: step as u32 }),
            [5, step, order, target] => {
                let envelope = Envelope::decode([order, target]).0;
                Ok(Self::StepLarge { step: step as u32, envelope })
            }
            [6, step, ..] => Ok(Self::Sources { step: step as u32 }),
            [kind, ..] => Err(ExchangeError::UnknownKind { kind }),
        }
    }
}

/// A packet that no correct peer sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExchangeError {
    /// The packet is of no known kind.
    #[error("a block packet has the unknown kind {kind}")]
    UnknownKind {
        /// What the packet claims.
        kind: u64,
    },
    /// The packet is for neither this round nor the next.
    #[error("a message for round {round} arrived in round {current}")]
    WrongRound {
        /// What the packet claims.
        round: u64,
        /// The receiver's round.
        current: u64,
    },
    /// More was acknowledged than sent.
    #[error("a receipt for {bytes} bytes matches nothing in flight")]
    StrayReceipt {
        /// What the receipt claims.
        bytes: u64,
    },
}

/// Which exchange delivers a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The exchange that ends this round delivers it.
    Current,
    /// The exchange after that delivers it, because the sender is a round ahead.
    Next,
}

/// One rank's side of the exchange. `P` is the driver's handle on a packet that waits to leave.
#[derive(Debug)]
pub struct Exchange<P> {
    round: u64,
    window_bytes: u64,
    in_flight_bytes: u64,
    backlog: VecDeque<(P, u64)>,
}

impl<P> Exchange<P> {
    /// Starts round 0. At most `window_bytes` are ever in flight, or else one larger packet.
    pub fn new(window_bytes: u64) -> Self {
        Self { round: 0, window_bytes, in_flight_bytes: 0, backlog: VecDeque::new() }
    }

    /// Returns the number of exchanges so far.
    pub fn round(&self) -> u64 {
        self.round
    }

    /// Queues a packet of `bytes` for another rank.
    ///
    /// # Panics
    /// If the packet is empty, because its receipt could not be told from none.
    pub fn handle_outgoing(&mut self, packet: P, bytes: u64) {
        assert!(bytes > 0);
        self.backlog.push_back((packet, bytes));
    }

    /// Yields the next packet that the window has room for.
    pub fn poll_transmit(&mut self) -> Option<P> {
        let after = self.in_flight_bytes + self.backlog.front()?.1;
        if after > self.window_bytes && self.in_flight_bytes > 0 {
            return None;
        }
        self.in_flight_bytes = after;
        self.backlog.pop_front().map(|(packet, _)| packet)
    }

    /// Returns the packets that wait for the window, newest first, so that a driver can spill them.
    pub fn backlog_mut(&mut self) -> impl Iterator<Item = &mut P> {
        self.backlog.iter_mut().rev().map(|(packet, _)| packet)
    }

    /// Records that a packet of `bytes` has arrived at its rank.
    ///
    /// # Errors
    /// If less than that is in flight.
    pub fn handle_receipt(&mut self, bytes: u64) -> Result<(), ExchangeError> {
        let rest = self.in_flight_bytes.checked_sub(bytes);
        self.in_flight_bytes = rest.ok_or(ExchangeError::StrayReceipt { bytes })?;
        Ok(())
    }

    /// Returns which exchange delivers a packet that was sent in `round`.
    ///
    /// # Errors
    /// If no correct peer can be in that round.
    pub fn turn_of(&self, round: u64) -> Result<Turn, ExchangeError> {
        match round.checked_sub(self.round) {
            Some(0) => Ok(Turn::Current),
            Some(1) => Ok(Turn::Next),
            _ => Err(ExchangeError::WrongRound { round, current: self.round }),
        }
    }

    /// Returns whether all that this rank sent has arrived, so that it may enter the round's
    /// barrier.
    pub fn is_drained(&self) -> bool {
        self.in_flight_bytes == 0 && self.backlog.is_empty()
    }

    /// Ends the round, once its barrier is over.
    ///
    /// # Panics
    /// If the rank is not drained.
    pub fn handle_barrier(&mut self) {
        assert!(self.is_drained());
        self.round += 1;
    }
}
