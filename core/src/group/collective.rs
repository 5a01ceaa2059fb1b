//! One rank's part in a series of collectives: gather up the tree, decide at the head, and send
//! the verdict down. Barrier, allgather, broadcast and reduce differ only in what they carry.
//!
//! Every message names its round and its purpose, and a parent records who has arrived, not how
//! many. Ranks that call different collectives therefore get an error, not a hang or mixed data.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use super::{Frames, Seat};
use crate::{Head, Rank};

const UP: u64 = 1;
const DOWN: u64 = 2;

/// What a rank means a collective to do. All ranks must mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purpose {
    /// The kind of call, in the driver's numbering.
    pub call: u64,
    /// The object that it is about, such as a file.
    pub object: u64,
}

/// A message to hand to the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// The receiver.
    pub to: Rank,
    /// For [`Collective::handle_message`].
    pub head: Head,
    /// For [`Collective::handle_message`].
    pub body: Vec<u8>,
}

/// Why a collective cannot finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CollectiveError {
    /// A child is in another collective than this rank.
    #[error("rank {rank} is in another collective")]
    Mismatch {
        /// The child.
        rank: Rank,
        /// What the child is doing.
        theirs: Purpose,
        /// What this rank is doing.
        ours: Purpose,
    },
    /// A message came from the wrong rank, for the wrong round, or twice.
    #[error("rank {rank} sent a collective's message out of turn")]
    OutOfTurn {
        /// The sender.
        rank: Rank,
    },
}

#[derive(Debug)]
enum Phase {
    Outside,
    Gathering(Purpose),
    /// The head has everything, and its driver has not yet taken it.
    Gathered,
    AwaitingVerdict,
    Released(Vec<u8>),
    /// Ranks disagree, so this collective must never finish.
    Broken,
}

/// The collectives of one rank, one after another.
#[derive(Debug)]
pub struct Collective {
    rank: Rank,
    seat: Seat,
    round: u64,
    phase: Phase,
    /// By child. Children may arrive before this rank has entered.
    arrivals: Vec<Option<Purpose>>,
    missing_count: usize,
    frames: Frames,
    transmits: VecDeque<Transmit>,
}

impl Collective {
    /// The state of `rank`, which sits at `seat`, before its first collective.
    pub fn new(rank: Rank, seat: Seat) -> Self {
        Self {
            rank,
            round: 0,
            phase: Phase::Outside,
            arrivals: alloc::vec![None; seat.children.len()],
            missing_count: seat.children.len(),
            seat,
            frames: Frames::default(),
            transmits: VecDeque::new(),
        }
    }

    /// Enters the next collective.
    ///
    /// # Errors
    /// If a child has already entered with another purpose.
    ///
    /// # Panics
    /// If the outcome of the previous collective has not been taken.
    pub fn handle_entry(
        &mut self,
        purpose: Purpose,
        contribution: &[u8],
    ) -> Result<(), CollectiveError> {
        assert!(matches!(self.phase, Phase::Outside), "a rank is in one collective at a time");
        self.phase = Phase::Gathering(purpose);
        self.frames.push(self.rank, contribution);
        (0..self.arrivals.len()).try_for_each(|child| self.compare(child))?;
        self.pass_up();
        Ok(())
    }

    /// Takes a message from a neighbour in the tree.
    ///
    /// # Errors
    /// If the sender is in another collective, or broke the protocol.
    pub fn handle_message(
        &mut self,
        from: Rank,
        [way, round, call, object]: Head,
        body: &[u8],
    ) -> Result<(), CollectiveError> {
        let is_awaited = matches!(self.phase, Phase::AwaitingVerdict);
        match (way, self.seat.children.binary_search(&from)) {
            (UP, Ok(child)) if round == self.round && self.arrivals[child].is_none() => {
                self.arrivals[child] = Some(Purpose { call, object });
                self.missing_count -= 1;
                self.compare(child)?;
                self.frames.0.extend_from_slice(body);
                self.pass_up();
            }
            (DOWN, _) if round == self.round && is_awaited && self.seat.parent == Some(from) => {
                self.pass_down(body.to_vec());
            }
            _ => return Err(CollectiveError::OutOfTurn { rank: from }),
        }
        Ok(())
    }

    /// At the head, yields all contributions once every rank has entered.
    pub fn poll_gathered(&mut self) -> Option<Frames> {
        matches!(self.phase, Phase::Gathered).then(|| {
            self.phase = Phase::AwaitingVerdict;
            mem::take(&mut self.frames)
        })
    }

    /// At the head, releases every rank with `verdict`.
    ///
    /// # Panics
    /// Unless [`Self::poll_gathered`] has just yielded.
    pub fn handle_verdict(&mut self, verdict: Vec<u8>) {
        assert!(self.seat.parent.is_none() && matches!(self.phase, Phase::AwaitingVerdict));
        self.pass_down(verdict);
    }

    /// Yields the next message to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.transmits.pop_front()
    }

    /// Yields the verdict once, and leaves the collective.
    pub fn poll_outcome(&mut self) -> Option<Vec<u8>> {
        let Phase::Released(verdict) = &mut self.phase else { return None };
        let verdict = mem::take(verdict);
        self.phase = Phase::Outside;
        Some(verdict)
    }

    fn compare(&mut self, child: usize) -> Result<(), CollectiveError> {
        match (&self.phase, self.arrivals[child]) {
            (&Phase::Gathering(ours), Some(theirs)) if ours != theirs => {
                self.phase = Phase::Broken;
                Err(CollectiveError::Mismatch { rank: self.seat.children[child], theirs, ours })
            }
            _ => Ok(()),
        }
    }

    fn pass_up(&mut self) {
        let (&Phase::Gathering(purpose), 0) = (&self.phase, self.missing_count) else { return };
        self.phase = Phase::Gathered;
        if let Some(to) = self.seat.parent {
            let head = [UP, self.round, purpose.call, purpose.object];
            self.transmits.push_back(Transmit { to, head, body: mem::take(&mut self.frames.0) });
            self.phase = Phase::AwaitingVerdict;
        }
    }

    fn pass_down(&mut self, verdict: Vec<u8>) {
        let head = [DOWN, self.round, 0, 0];
        let transmit = |&to| Transmit { to, head, body: verdict.clone() };
        self.transmits.extend(self.seat.children.iter().map(transmit));
        self.round += 1;
        self.arrivals.fill(None);
        self.missing_count = self.arrivals.len();
        self.phase = Phase::Released(verdict);
    }
}
