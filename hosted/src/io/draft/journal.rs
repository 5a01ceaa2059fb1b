//! A draft's journal: what else must be done if it is published, and what if it is not.
//!
//! The file is a magic line with a version, and then entries in MessagePack. The last whole entry
//! counts, so a run that is killed while it appends one has changed nothing.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::codec;
use crate::io::sets::Members;
use crate::io::storage::descriptor;
use crate::io::storage::path::require_regular;
use crate::io::storage::stamp::{FileTime, Stamp, Version};

const MAGIC: &[u8] = b"gabion journal ";
const VERSION: &[u8] = b"2\n";
const MAX_JOURNAL_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The inode of the journal itself. A copy of a journal has another, and may name files that
    /// are not the copy's.
    pub(super) journal_inode: u64,
    /// The name that the draft is to take, in the same folder.
    pub(super) destination: OsString,
    /// The set to remove unless the draft is published.
    pub(super) abandoned: Option<Members>,
    /// The sets to remove once the draft is published.
    pub(super) superseded: Vec<Members>,
    /// The length and time of the finished draft, by which a later run knows it under its new name.
    pub(super) finished: Option<Version>,
}

/// Adds `entry` to the journal at `path`, which is made if it is missing.
pub(super) fn append(path: &Path, entry: &Entry) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let found = file.metadata()?;
    let mut bytes = if found.len() == 0 { [MAGIC, VERSION].concat() } else { Vec::new() };
    bytes.extend(codec::encode(&Entry { journal_inode: found.ino(), ..entry.clone() })?);
    file.write_all(&bytes)?;
    descriptor::close(file)
}

/// A journal of any version, as it lies on disk.
pub(super) struct Stored {
    pub(super) stamp: Stamp,
    /// All that follows the first line. It is empty if that line was cut short.
    pub(super) entries: Vec<u8>,
}

impl Stored {
    /// Reads the journal at `path`, which must have this `version` and be this user's.
    pub(super) fn read(path: &Path, version: &[u8]) -> io::Result<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let found = require_regular(file.metadata()?)?;
        let mut text = Vec::new();
        file.take(MAX_JOURNAL_BYTES).read_to_end(&mut text)?;
        let parts = text.strip_prefix(MAGIC).and_then(|rest| rest.split_at_checked(version.len()));
        let (own_version, entries) = parts.unwrap_or((version, &[]));
        if own_version != version {
            return Err(io::Error::other(format!("a later version of Gabion left {path:?}")));
        }
        // Whoever can write to the folder could otherwise have this user delete any set.
        if !entries.is_empty() && found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("another user's run left {path:?}")));
        }
        Ok(Self { stamp: Stamp::from(&found), entries: entries.to_vec() })
    }
}

/// The entry of a journal that another run wrote.
pub(super) struct Found {
    pub(super) entry: Entry,
    pub(super) written: FileTime,
}

/// Returns the last whole entry of the journal at `path`, if there is one.
pub(super) fn read(path: &Path) -> io::Result<Option<Found>> {
    let stored = match Stored::read(path, VERSION) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        stored => stored?,
    };
    let mut rest = &stored.entries[..];
    let mut last = None;
    while let Ok(entry) = rmp_serde::from_read::<_, Entry>(&mut rest) {
        last = Some(entry);
    }
    let Some(mut entry) = last else { return Ok(None) };
    if entry.journal_inode != stored.stamp.inode {
        entry = Entry { destination: entry.destination, ..Entry::default() };
    }
    Ok(Some(Found { entry, written: stored.stamp.modified }))
}
