//! What a rank asks of the service that owns the storage. Calls and their results travel as
//! MessagePack with named fields, so they depend on no build. Every path in them is absolute.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::io::file::description::Description;

/// A call on the first of its paths. A second is the output.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// Opens a file. The result is [`Opened`].
    Open(Opening),
    /// Ends a file that was opened.
    End {
        token: u64,
        ending: Ending,
    },
    /// Checks that a watched file has not changed.
    Check {
        token: u64,
    },
    Inspect,
    Relink,
    Remove,
    Collect {
        removes: bool,
        dead_after: Option<Duration>,
    },
    Verify {
        renews: bool,
    },
    Split {
        is_synced: bool,
    },
    Fuse {
        is_synced: bool,
        removes: bool,
    },
    Copy {
        is_synced: bool,
    },
    Rename {
        is_synced: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    Open,
    Create,
    CreateSet,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Ending {
    Keep,
    Sync,
    Discard,
}

/// A call, with the options of a file as the calling rank has resolved them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) call: Call,
    pub(super) paths: Vec<OsString>,
    pub(super) stripe_bytes: u64,
    pub(super) subfile_count: u32,
    pub(super) subfile_dir: Option<OsString>,
    pub(super) config_dir: Option<OsString>,
    pub(super) syncs_each_write: bool,
    pub(super) is_writable: bool,
    pub(super) is_watched: bool,
    pub(super) has_checksums: bool,
}

/// The result of [`Call::Split`].
#[derive(Serialize, Deserialize)]
pub(crate) struct SplitResult {
    pub(crate) stripe_bytes: u64,
    pub(crate) subfile_count: u32,
    pub(crate) bytes: u64,
}

/// The result of [`Call::Fuse`].
#[derive(Serialize, Deserialize)]
pub(crate) struct FuseResult {
    pub(crate) output: OsString,
    pub(crate) bytes: u64,
}

/// A file that the service holds open for the ranks.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) token: u64,
    pub(super) description: Description,
    pub(super) fingerprint: Option<u64>,
}
