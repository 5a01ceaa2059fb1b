//! One file to every node's own disk.
//!
//! The head reads the file once and broadcasts it to the daemons. A node that fails goes on
//! listening, so that the others get their copies. Queued broadcasts have no limit of their own, so
//! the daemons enter a fence after each stretch, and the head runs at most two stretches ahead.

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
use crate::io::{File, FileDraft, Options};
use crate::{Error, Result, World};

/// One piece of the core's, so that no node has to join any.
const CHUNK_BYTES: u64 = 256 << 10;
const CHUNKS_PER_STRETCH: u64 = 16;
const CONTENT: Tag = Tag(2);
const PLACEHOLDER: &[u8] = b"{node}";
const MAX_NAMED_COUNT: usize = 8;

/// Copies a file to every node, as Slurm's `sbcast` does.
#[must_use]
pub struct FileBroadcast<'a> {
    world: World,
    launch: ProcessBuilder,
    is_durable: bool,
    progress: Option<Box<dyn Fn(f64) + Send + Sync + 'a>>,
}

/// What a [`FileBroadcast`] copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The file's length.
    pub bytes: u64,
    /// The number of nodes that have it.
    pub nodes: u32,
    /// Its CRC-32, which each node checked.
    pub crc32: u32,
}

/// What the head knows of the file before it is read.
#[derive(Serialize, Deserialize)]
struct Source {
    bytes: u64,
    mode: u32,
    identity: (OsString, u64, u64),
}

fn host() -> OsString {
    OsString::from_vec(rustix::system::uname().nodename().to_bytes().to_vec())
}

fn identity(metadata: &Metadata) -> (OsString, u64, u64) {
    (host(), metadata.dev(), metadata.ino())
}

impl Source {
    fn of(file: &File) -> Result<Self> {
        let now =
            file.path().metadata().map_err(|cause| Error::file("read", file.path(), cause))?;
        Ok(Self { bytes: file.size()?, mode: now.mode() & 0o7777, identity: identity(&now) })
    }
}

impl<'a> FileBroadcast<'a> {
    /// A broadcast along the tree of `world`.
    pub fn new(world: &World) -> Self {
        let launch = Process::builder(world);
        Self { world: world.clone(), launch, is_durable: false, progress: None }
    }

    /// As [`ProcessBuilder::mode`].
    pub fn mode(self, rule: impl Into<ModeRule>) -> Self {
        Self { launch: self.launch.mode(rule), ..self }
    }

    /// Says whether each copy must be on its medium before [`run`](Self::run) returns.
    pub fn sync(self, is_durable: bool) -> Self {
        Self { is_durable, ..self }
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
        let (world, path) = (&self.world, file.as_ref());
        let file = Options::new().watch(true).open(world, path)?;
        let source = world.broadcast(Rank::HEAD, || Source::of(&file))?;
        let process = self.launch.clone().join()?;
        let serve = |daemon: &Process| {
            let destination = place(destination.as_ref(), daemon.name().vpid, path);
            let mut copy = Copy::create(&destination, &source);
            let crc32 = self.stream(daemon, &file, &source, &mut copy)?;
            let failure = copy.publish(&source, self.is_durable).err().map(|cause| {
                let error = Error::file("write", &destination, cause);
                format!("node {} ({}): {error}", daemon.name().vpid, host().display())
            });
            Ok((crc32, failure))
        };
        let own =
            process.daemon().map(serve).transpose().inspect_err(|error| world.abort(error))?;
        let nodes = Vec::from_iter(world.all_gather(&own)?.into_iter().flatten());
        // A node that shares the head's folder may have put its copy in the file's place.
        file.discard()?;
        let failures = Vec::from_iter(nodes.iter().filter_map(|(_, failure)| failure.as_deref()));
        if failures.is_empty() {
            return Ok(Copied {
                bytes: source.bytes,
                nodes: world.node_count(),
                crc32: nodes[0].0,
            });
        }
        let (count, named) = (failures.len(), &failures[..failures.len().min(MAX_NAMED_COUNT)]);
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
        let (daemons, head) = (daemon.job()?, daemon.daemons().process(0));
        let (mut sent, mut stretch) = (crc32fast::Hasher::new(), None::<PendingFence<'_>>);
        for (index, offset) in (1..).zip((0..source.bytes).step_by(CHUNK_BYTES as usize)) {
            if daemon.name() == head {
                let len = CHUNK_BYTES.min(source.bytes - offset) as usize;
                let mut chunk = daemon.overlay.pool.take(len);
                file.read_at(offset, chunk.grow(len))?;
                sent.update(&chunk);
                daemon.xcast(head.job, CONTENT, Bytes::from_owner(chunk))?;
            }
            copy.write(&daemon.receive(head, CONTENT)?.bytes);
            if u64::is_multiple_of(index, CHUNKS_PER_STRETCH) {
                stretch.replace(daemons.fence().start()?).map(PendingFence::wait).transpose()?;
                self.world.check()?;
                self.progress.iter().for_each(|tell| tell(offset as f64 / source.bytes as f64));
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

/// The name of node `node`'s copy of `file`.
fn place(destination: &Path, node: u32, file: &Path) -> PathBuf {
    let (mut rest, mut expanded) = (destination.as_os_str().as_bytes(), Vec::new());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|part| part == PLACEHOLDER) {
        expanded.extend([&rest[..at], node.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    let path = PathBuf::from(OsString::from_vec([&expanded, rest].concat()));
    file.file_name().filter(|_| path.is_dir()).map_or(path.clone(), |name| path.join(name))
}

/// One node's copy. After a failure it takes the rest of the bytes and drops them.
struct Copy {
    /// `None` if the destination is the file itself.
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
        Self { draft: (!is_source).then(create).transpose(), received: crc32fast::Hasher::new() }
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

    fn publish(self, source: &Source, is_durable: bool) -> io::Result<()> {
        let Some(mut draft) = self.draft? else { return Ok(()) };
        draft.file.set_permissions(Permissions::from_mode(source.mode))?;
        draft.supersede_old_set(&Options::new());
        draft.publish(is_durable)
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
        let source = Source { bytes: 3, mode: 0o644, identity: (host(), 0, 0) };
        for (arrived, is_sound) in [(b"abd", false), (b"abc", true)] {
            let path = folder.path().join("copy");
            let mut copy = Copy::create(&path, &source);
            copy.write(arrived);
            copy.verify(crc32fast::hash(b"abc"));
            assert_eq!((copy.publish(&source, false).is_ok(), path.exists()), (is_sound, is_sound));
        }
    }
}
