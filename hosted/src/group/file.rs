//! One file to every node's own disk.
//!
//! The head reads the file once and broadcasts it to the daemons. A node that fails goes on
//! listening, so that the others get their copies. Queued broadcasts have no limit of their own, so
//! the daemons enter a fence after every few fragments, and the head runs at most two fences ahead.

use std::ffi::OsString;
use std::fs::{Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, mem};

use bytes::Bytes;
use gabion_core::Rank;
use gabion_core::group::{ModeRule, Tag};
use serde::{Deserialize, Serialize};

use super::{PendingFence, Process, ProcessBuilder};
use crate::io::{Durability, File, FileDraft, Options};
use crate::{Error, Result, World};

/// The core's own fragment size, so that no node has to reassemble a message.
const FRAGMENT_BYTES: u64 = 256 << 10;
const FRAGMENTS_PER_FENCE: u64 = 16;
const CONTENT: Tag = Tag(2);
const PLACEHOLDER: &[u8] = b"{node}";
const MAX_NAMED_COUNT: usize = 8;

/// Copies a file to every node, as Slurm's `sbcast` does.
#[must_use]
pub struct FileBroadcast<'a> {
    world: World,
    launch: ProcessBuilder,
    durability: Durability,
    progress: Option<Box<dyn Fn(f64) + Send + Sync + 'a>>,
}

/// What a [`FileBroadcast`] copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The file's length.
    pub bytes: u64,
    /// The number of nodes that have the file.
    pub nodes: u32,
    /// The file's CRC-32, which each node checked.
    pub crc32: u32,
}

/// What the head knows of the file before it is read.
#[derive(Serialize, Deserialize)]
struct Source {
    bytes: u64,
    mode: u32,
    identity: Identity,
}

fn host() -> OsString {
    OsString::from_vec(rustix::system::uname().nodename().to_bytes().to_vec())
}

/// What tells a file from all others on all hosts.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Identity {
    host: OsString,
    device: u64,
    inode: u64,
}

/// What each node tells the others once it has its copy, or has failed.
#[derive(Serialize, Deserialize)]
struct NodeReport {
    crc32: u32,
    failure: Option<String>,
}

fn identity(metadata: &Metadata) -> Identity {
    Identity { host: host(), device: metadata.dev(), inode: metadata.ino() }
}

impl Source {
    fn of(file: &File) -> Result<Self> {
        let now =
            file.path().metadata().map_err(|cause| Error::file("read", file.path(), cause))?;
        Ok(Self { bytes: file.size()?, mode: now.mode() & 0o7777, identity: identity(&now) })
    }
}

impl<'a> FileBroadcast<'a> {
    /// Describes a broadcast along the tree of `world`.
    pub fn new(world: &World) -> Self {
        let launch = Process::builder(world);
        Self { world: world.clone(), launch, durability: Durability::Cached, progress: None }
    }

    /// Sets the tree's shape, as [`ProcessBuilder::mode`] does.
    pub fn mode(self, rule: impl Into<ModeRule>) -> Self {
        Self { launch: self.launch.mode(rule), ..self }
    }

    /// Says whether each copy must be on its medium before [`run`](Self::run) returns.
    pub fn sync(self, is_durable: bool) -> Self {
        Self { durability: Durability::synced_if(is_durable), ..self }
    }

    /// Calls `progress` now and then on each node's lowest rank, with the part that is done.
    pub fn progress(self, progress: impl Fn(f64) + Send + Sync + 'a) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    /// Copies rank 0's `file` to `destination` on each node, or into it if it is a folder.
    /// `{node}` in it stands for the node's number. Each copy has the file's mode bits, and appears
    /// whole or not at all. A striped set arrives as one plain file. *Collective.*
    ///
    /// # Errors
    /// On every rank alike. If some nodes failed, they are named, and the others have their copy.
    /// If the file cannot be read to its end or changes meanwhile, no node has, and the world ends.
    pub fn run(self, file: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<Copied> {
        let world = &self.world;
        let path = file.as_ref();
        let file = Options::new().watch(true).open(world, path)?;
        let source = world.broadcast(Rank::HEAD, || Source::of(&file))?;
        let process = self.launch.clone().join()?;
        let serve = |daemon: &Process| {
            let destination = place(destination.as_ref(), daemon.name().vpid, path);
            let mut copy = Copy::create(&destination, &source);
            let crc32 = self.stream(daemon, &file, &source, &mut copy)?;
            let failure = copy.publish(&source, self.durability).err().map(|cause| {
                let error = Error::file("write", &destination, cause);
                format!("node {} ({}): {error}", daemon.name().vpid, host().display())
            });
            Ok(NodeReport { crc32, failure })
        };
        let own = world.abort_on_error(process.daemon().map(serve).transpose())?;
        let nodes = Vec::from_iter(world.all_gather(&own)?.into_iter().flatten());
        // A node that shares the head's folder may have put its copy in the file's place.
        file.discard()?;
        let failures = Vec::from_iter(nodes.iter().filter_map(|node| node.failure.as_deref()));
        if failures.is_empty() {
            return Ok(Copied {
                bytes: source.bytes,
                nodes: world.node_count(),
                crc32: nodes[0].crc32,
            });
        }
        let count = failures.len();
        let named = &failures[..failures.len().min(MAX_NAMED_COUNT)];
        let rest = if count > named.len() { "; and others" } else { "" };
        Err(Error::other(format!(
            "{count} of {} nodes failed: {}{rest}",
            nodes.len(),
            named.join("; ")
        )))
    }

    /// Feeds the whole file to `copy`, and returns the head's checksum.
    fn stream(
        &self,
        daemon: &Process,
        file: &File,
        source: &Source,
        copy: &mut Copy,
    ) -> Result<u32> {
        let daemons = daemon.job()?;
        let head = daemon.daemons().process(0);
        let mut sent = crc32fast::Hasher::new();
        let mut last_fence = None::<PendingFence<'_>>;
        for (index, offset) in (1..).zip((0..source.bytes).step_by(FRAGMENT_BYTES as usize)) {
            if daemon.name() == head {
                let len = FRAGMENT_BYTES.min(source.bytes - offset) as usize;
                let mut fragment = daemon.overlay.pool.take(len);
                file.read_at(offset, fragment.grow(len))?;
                sent.update(&fragment);
                daemon.xcast(head.job, CONTENT, Bytes::from_owner(fragment))?;
            }
            copy.write(&daemon.receive(head, CONTENT)?.bytes);
            if u64::is_multiple_of(index, FRAGMENTS_PER_FENCE) {
                let started = daemons.fence().start()?;
                if let Some(previous) = last_fence.replace(started) {
                    previous.wait()?;
                }
                self.world.check()?;
                if let Some(report) = &self.progress {
                    report(offset as f64 / source.bytes as f64);
                }
            }
        }
        file.require_unchanged()?;
        // No node publishes before all have created their drafts, and the head has read everything.
        let sums = daemons.allgather(sent.finalize().to_le_bytes())?;
        let crc32 =
            sums.get(0).and_then(<[u8]>::first_chunk).map_or(0, |sum| u32::from_le_bytes(*sum));
        copy.verify(crc32);
        Ok(crc32)
    }
}

/// Returns the name of node `node`'s copy of `file`.
fn place(destination: &Path, node: u32, file: &Path) -> PathBuf {
    let mut rest = destination.as_os_str().as_bytes();
    let mut expanded = Vec::new();
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|part| part == PLACEHOLDER) {
        expanded.extend([&rest[..at], node.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    let path = PathBuf::from(OsString::from_vec([&expanded, rest].concat()));
    match file.file_name() {
        Some(name) if path.is_dir() => path.join(name),
        _ => path,
    }
}

/// One node's copy. After a failure it takes the rest of the bytes and drops them.
struct Copy {
    /// The draft of the copy, or `None` if the destination is the file itself.
    draft: io::Result<Option<FileDraft>>,
    received: crc32fast::Hasher,
}

impl Copy {
    fn create(path: &Path, source: &Source) -> Self {
        let is_source = path.metadata().is_ok_and(|old| identity(&old) == source.identity);
        let create = || {
            let draft = FileDraft::create(path)?;
            // The bytes must never be more readable than the file is.
            draft.file.set_permissions(Permissions::from_mode(source.mode & 0o777 | 0o600))?;
            Ok(draft)
        };
        let draft = if is_source { Ok(None) } else { create().map(Some) };
        Self { draft, received: crc32fast::Hasher::new() }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.received.update(bytes);
        if let Ok(Some(draft)) = &self.draft
            && let Err(cause) = (&*draft.file).write_all(bytes)
        {
            self.draft = Err(cause);
        }
    }

    fn verify(&mut self, crc32: u32) {
        if mem::take(&mut self.received).finalize() != crc32 && self.draft.is_ok() {
            self.draft = Err(io::Error::other("the bytes that arrived fail their checksum"));
        }
    }

    fn publish(self, source: &Source, durability: Durability) -> io::Result<()> {
        let Some(mut draft) = self.draft? else { return Ok(()) };
        draft.file.set_permissions(Permissions::from_mode(source.mode))?;
        draft.supersede_old_set(&Options::new());
        draft.publish(durability)
    }
}

impl fmt::Debug for FileBroadcast<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("FileBroadcast")
            .field("launch", &self.launch)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_fails_its_checksum_stays_absent() {
        let folder = tempfile::tempdir().unwrap();
        let source = Source { bytes: 3, mode: 0o644, identity: Identity::default() };
        for (arrived, is_sound) in [(b"abd", false), (b"abc", true)] {
            let path = folder.path().join("copy");
            let mut copy = Copy::create(&path, &source);
            copy.write(arrived);
            copy.verify(crc32fast::hash(b"abc"));
            let published = copy.publish(&source, Durability::Cached);
            assert_eq!(published.is_ok(), is_sound);
            assert_eq!(path.exists(), is_sound);
        }
    }
}
