//! What processes say to each other.

use alloc::vec::Vec;

use bytes::Bytes;

use super::fragment::Fragment;
use super::scope::Signature;
use super::{GroupError, JobId, Name, Purpose, Tag};

/// The news that a process is gone. It is *lost* if it died, and else has left in good order.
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

/// One fragment of a broadcast.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cast {
    pub(super) origin: Name,
    pub(super) job: JobId,
    pub(super) tag: Tag,
    pub(super) fragment: Fragment,
}

/// The end of a fence, or one fragment of its result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Release {
    pub(super) signature: Signature,
    pub(super) round: u64,
    pub(super) is_for_first: bool,
    pub(super) outcome: Result<Fragment, GroupError>,
}

impl Release {
    pub(super) fn is_last(&self) -> bool {
        self.outcome.as_ref().map_or(true, |fragment| fragment.is_last)
    }
}

/// A participant, or a subtree of them, has entered a fence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Arrival {
    pub(super) signature: Signature,
    pub(super) round: u64,
    /// One participant that entered with this purpose, which a mismatch can name.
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
    /// A parent passes the entry with this number to a child.
    Entry { number: u64, entry: Entry },
    /// A child tells its parent that its subtree has all entries up to this one.
    Ack(u64),
    /// A child tells its parent of an arrival at a fence.
    Arrival(Arrival),
    /// A process gives the head a fragment, a checkpoint or an abort to number, or departures to
    /// make known.
    Submit(Entry),
    /// The head tells a sender that this many more of its fragments have reached everybody.
    Confirm(u64),
    /// A process that has ended says who is lost: either itself or the head.
    Ended(Name),
    /// A process gives its daemon the attributes to serve from now on, or takes them back.
    Commit(Option<Bytes>),
    /// A process asks the daemon of `owner` for that owner's attributes.
    Fetch { serial: u64, owner: Name },
    /// The daemon answers the fetch with this `serial` number.
    Fetched { serial: u64, owner: Name, outcome: Result<Bytes, GroupError> },
}
