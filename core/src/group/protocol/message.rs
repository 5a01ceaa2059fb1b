//! What processes say to each other.

use alloc::vec::Vec;

use bytes::Bytes;

use super::piece::Piece;
use super::scope::Signature;
use super::{GroupError, JobId, Name, Purpose, Tag};

/// A process is gone: dead, or else in good order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Departure {
    pub(super) name: Name,
    pub(super) is_lost: bool,
}

impl Departure {
    pub(super) fn error(self) -> GroupError {
        let name = self.name;
        if self.is_lost { GroupError::Lost { name } } else { GroupError::Left { name } }
    }
}

/// One piece of a broadcast.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cast {
    pub(super) origin: Name,
    pub(super) job: JobId,
    pub(super) tag: Tag,
    pub(super) piece: Piece,
}

/// The end of a fence, or one piece of its result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Release {
    pub(super) signature: Signature,
    pub(super) round: u64,
    pub(super) is_for_first: bool,
    pub(super) outcome: Result<Piece, GroupError>,
}

impl Release {
    pub(super) fn is_last(&self) -> bool {
        self.outcome.as_ref().map_or(true, |piece| piece.is_last)
    }
}

/// A participant, or a subtree of them, has entered a fence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Arrival {
    pub(super) signature: Signature,
    pub(super) round: u64,
    /// One participant that has this purpose.
    pub(super) witness: Name,
    pub(super) purpose: Purpose,
    /// The frames of the contributions, or a reason to call the fence off.
    pub(super) outcome: Result<Bytes, GroupError>,
}

/// What the head numbers, and every process applies in that order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Cast(Cast),
    Release(Release),
    /// Asks for an acknowledgement of all entries so far.
    Checkpoint,
    Departures(Vec<Departure>),
    Abort(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// From a parent to a child.
    Entry(u64, Entry),
    /// From a child: its subtree has all entries up to this one.
    Ack(u64),
    /// From a child.
    Arrival(Arrival),
    /// To the head: a piece, a checkpoint or an abort to number, or departures to make known.
    Submit(Entry),
    /// From the head: this many more of the receiver's pieces have reached everybody.
    Confirm(u64),
    /// From a process that has ended: who is lost, which is either the sender or the head.
    Ended(Name),
    /// From a process to its daemon: the attributes to serve from now on, or none.
    Commit(Option<Bytes>),
    /// To the daemon of this process: a request for its attributes, which has a serial number.
    Fetch(u64, Name),
    /// The answer.
    Fetched(u64, Name, Result<Bytes, GroupError>),
}
