//! Why a group operation fails.

use super::{JobId, MAX_MESSAGE_BYTES, MAX_OPEN_FENCES, Name, Purpose, Tag};

/// Why a group operation failed. All participants of a fence get the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// The head is lost, which ends every process.
    #[error("the head, daemon 0, is lost")]
    HeadLost,
    /// A process died. If it is the caller or the caller's daemon, the caller has ended.
    #[error("{name} is lost")]
    Lost {
        /// The process.
        name: Name,
    },
    /// A process that the operation needs has left in good order.
    #[error("{name} has left")]
    Left {
        /// The process.
        name: Name,
    },
    /// A deadline passed.
    #[error("timed out waiting for {missing}")]
    TimedOut {
        /// One process that was waited for, or the daemon below which it runs.
        missing: Name,
    },
    /// Two participants entered the same fence to do different things.
    #[error(
        "{} is in {}, while {} is in {}", .names[1], .purposes[1].kind, .names[0], .purposes[0].kind
    )]
    Mismatch {
        /// The two participants, in ascending order.
        names: [Name; 2],
        /// What each of them meant to do.
        purposes: [Purpose; 2],
    },
    /// An abort is under way, so no fence can finish.
    #[error("{name} has begun an abort")]
    Aborted {
        /// The process that asked for it.
        name: Name,
    },
    /// The roster has no such job.
    #[error("there is no {job}")]
    UnknownJob {
        /// The job.
        job: JobId,
    },
    /// A job cannot be added to a roster.
    #[error("{job} is reserved or taken, has no member, or has one on an unknown node")]
    BadJob {
        /// The job.
        job: JobId,
    },
    /// The roster has no such process.
    #[error("{name} is no daemon or member of this launch")]
    UnknownProcess {
        /// The name.
        name: Name,
    },
    /// A list names a process twice.
    #[error("{name} is listed twice")]
    Repeated {
        /// The process.
        name: Name,
    },
    /// A process tried to use a group that it is not in.
    #[error("{name} is not in the group")]
    Outsider {
        /// The process.
        name: Name,
    },
    /// A broadcast was given one of the tags 14 to 17.
    #[error("tag {} is reserved", .tag.0)]
    ReservedTag {
        /// The tag.
        tag: Tag,
    },
    /// A message is longer than the limit, or than this process can hold.
    #[error("no room for a message of {bytes} bytes; the limit is {MAX_MESSAGE_BYTES}")]
    TooLong {
        /// Its length.
        bytes: u64,
    },
    /// A group's oldest fence must end before another starts.
    #[error("a group's fences can run at most {MAX_OPEN_FENCES} ahead of its oldest open one")]
    TooManyFences,
    /// A packet makes no sense.
    #[error("{name} broke the group protocol")]
    Protocol {
        /// The sender.
        name: Name,
    },
}
