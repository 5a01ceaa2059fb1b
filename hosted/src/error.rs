//! The errors of this crate, and of the closures that it runs.

use std::any::Any;
use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use gabion_core::Rank;
use gabion_core::blocks::{BlockId, GridError};
use gabion_core::group::GroupError;
use serde::{Deserialize, Serialize};

/// The result of a call into Gabion, or of a closure that it runs.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message is one line, and includes the cause.
///
/// `Debug` prints the message too, because that is what a `main` that returns the error shows.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The world has ended, because a rank failed.
    #[error("rank {rank}: {message}")]
    #[non_exhaustive]
    RankFailed {
        /// The rank that failed.
        rank: Rank,
        /// That rank's error.
        message: String,
    },
    /// A rank has died, and the others live on. [`World::shrink`](crate::World::shrink) gives them
    /// a new world.
    #[error("rank {rank} has died")]
    #[non_exhaustive]
    RankLost {
        /// The first rank whose death this one has learned of.
        rank: Rank,
    },
    /// The flag of [`WorldBuilder::interrupt`](crate::WorldBuilder::interrupt) was raised.
    #[error("interrupted")]
    Interrupted,
    /// A closure panicked, with this message.
    #[error("panicked: {0}")]
    Panicked(String),
    /// A file or folder could not be used.
    #[error("cannot {action} {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// What was tried, such as "read".
        action: Cow<'static, str>,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// One block needs more memory than the budget leaves for it.
    #[error(
        "block {block} needs {needed_bytes} bytes, which a budget of {budget_bytes} bytes cannot \
         hold; a budget of {sufficient_bytes} bytes, or a block of {room_bytes} bytes, would fit"
    )]
    #[non_exhaustive]
    Budget {
        /// The block.
        block: BlockId,
        /// The block's size, with its scratch memory and its spilled messages.
        needed_bytes: u64,
        /// The budget that was set.
        budget_bytes: u64,
        /// The most that this budget allows one block.
        room_bytes: u64,
        /// A budget that would hold the block.
        sufficient_bytes: u64,
    },
    /// Spilled bytes could not be written, or did not come back whole.
    #[error("cannot spill: {0}")]
    Spill(std::io::Error),
    /// Some blocks of a checkpoint fail their checksums, or lie past its end.
    #[error("cannot restore {path:?}: {}", damage(blocks))]
    #[non_exhaustive]
    Damaged {
        /// The checkpoint.
        path: PathBuf,
        /// All such blocks, in ascending order.
        blocks: Vec<BlockId>,
    },
    /// A grid cannot be cut as asked.
    #[error(transparent)]
    Grid(#[from] GridError),
    /// A broadcast, fence or fetch failed. The world still stands.
    #[error(transparent)]
    Group(#[from] GroupError),
    /// Bytes are not a value of the type that was asked for, or a value has no encoding.
    #[error("{0}")]
    Encoding(String),
    /// The program asked for something impossible, or its ranks disagree.
    #[error("{0}")]
    Usage(String),
    /// MPI failed, or a peer broke the protocol.
    #[error("{0}")]
    Transport(String),
    /// An error of the caller's own.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn damage(blocks: &[BlockId]) -> String {
    const MAX_NAMED_COUNT: usize = 10;
    let named =
        Vec::from_iter(blocks.iter().take(MAX_NAMED_COUNT).map(BlockId::to_string)).join(", ");
    match blocks.len() {
        1 => format!("block {named} is damaged"),
        ..=MAX_NAMED_COUNT => format!("blocks {named} are damaged"),
        count => format!("blocks {named} and {} more are damaged", count - MAX_NAMED_COUNT),
    }
}

impl Error {
    /// Wraps an error or a message of the caller's own, to return it from a closure.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    pub(crate) fn file(action: &'static str, path: &Path, cause: std::io::Error) -> Self {
        Self::File { action: action.into(), path: path.to_owned(), cause }
    }

    pub(crate) fn usage(problem: impl Into<String>) -> Self {
        Self::Usage(problem.into())
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::other(format!("cannot start a thread: {cause}"))
    }

    pub(crate) fn transport(cause: impl fmt::Display) -> Self {
        Self::Transport(cause.to_string())
    }

    /// Returns the text of this error. It may be the caller's own, whose `Display` may panic.
    pub(crate) fn message(&self) -> String {
        catch(|| Ok(self.to_string()))
            .unwrap_or_else(|panic| format!("an error whose `Display` {panic}"))
    }

    /// Takes two errors that one failure caused. Keeps the cause, and drops the one that only
    /// reports that a rank has failed.
    pub(crate) fn or_cause(self, other: Self) -> Self {
        let is_consequence = matches!(self, Self::RankFailed { .. });
        let (kept, dropped) = if is_consequence { (other, self) } else { (self, other) };
        drop_quietly(dropped);
        kept
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::other)
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        match &error {
            Error::File { cause, .. } | Error::Spill(cause) => Self::new(cause.kind(), error),
            _ => Self::other(error),
        }
    }
}

/// An `io::Error` in a form that can travel between ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cause {
    errno: Option<i32>,
    message: String,
}

impl From<&std::io::Error> for Cause {
    fn from(error: &std::io::Error) -> Self {
        Self { errno: error.raw_os_error(), message: error.to_string() }
    }
}

impl From<Cause> for std::io::Error {
    fn from(Cause { errno, message }: Cause) -> Self {
        errno.map_or_else(|| Self::other(message), Self::from_raw_os_error)
    }
}

/// An [`Error`] in a form that can travel, so that all ranks can fail alike while the world stands.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RemoteError {
    File { action: String, path: OsString, cause: Cause },
    Usage(String),
    Other(String),
}

impl RemoteError {
    pub(crate) fn of(error: &Error) -> Self {
        match error {
            Error::File { action, path, cause } => {
                Self::File { action: action.to_string(), path: path.into(), cause: cause.into() }
            }
            Error::Usage(message) => Self::Usage(message.clone()),
            other => Self::Other(other.message()),
        }
    }
}

impl From<RemoteError> for Error {
    fn from(remote: RemoteError) -> Self {
        match remote {
            RemoteError::File { action, path, cause } => {
                Self::File { action: action.into(), path: path.into(), cause: cause.into() }
            }
            RemoteError::Usage(message) => Self::Usage(message),
            RemoteError::Other(message) => Self::other(message),
        }
    }
}

/// Runs `work`, and turns a panic into an error. Every caller ends the world on an error, so no
/// rank goes on with what the panic left half done.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    fn message(payload: &(dyn Any + Send)) -> &str {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
    }
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let error = Error::Panicked(message(&*payload).to_owned());
        drop_quietly(payload);
        Err(error)
    })
}

/// Drops a value of the caller's, whose `Drop` may panic, where unwinding would do harm.
pub(crate) fn drop_quietly<T>(value: T) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| drop(value))) {
        // Dropping this could panic in turn.
        std::mem::forget(payload);
    }
}
