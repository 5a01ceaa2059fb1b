//! A rank's handle on a parallel file.

pub(super) mod close_action;
pub(super) mod cursor;
pub(super) mod description;
pub(super) mod direct;
mod export;
pub(super) mod near;
mod open;
pub(super) mod opener;
mod overwrite;
pub(super) mod pending;
pub(super) mod route;

use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io, mem};

use gabion_core::Rank;
use gabion_core::io::{Layout, Statistics};
use serde::{Deserialize, Serialize};

use super::client::completion::{Completion, Loan};
use super::file::close_action::CloseAction;
use super::file::description::Description;
use super::file::direct::Direct;
use super::file::opener::Opener;
use super::file::pending::{DetachedTransfers, Failures, StartedTransfer};
use super::file::route::{Direction, Route};
use super::head::{combine_at_head, run_at_head};
use super::offload::Offload;
use super::orders::execute::Order;
use super::packet::{self, Header};
use super::watch::FileWatch;
use super::{LentBuffer, Options, Pending};
use crate::collective::Call;
use crate::error::Cause;
use crate::io::draft::Durability;
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// A plain file or a striped set that all ranks of a world have open.
///
/// A failed call leaves the world standing, so the caller may go on or give up. Dropping a file
/// waits for no other rank; what was created and not [closed](Self::close) then vanishes.
pub struct File {
    pub(super) detached: DetachedTransfers,
    pub(super) close_action: CloseAction,
    is_closed: bool,
    pub(super) route: Route,
}

impl File {
    /// Opens a file for reading, as [`Options::open`] does with default options. *Collective.*
    pub fn open(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(world, path)
    }

    /// Starts a new plain file, as [`Options::create`] does with default options. *Collective.*
    pub fn create(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        Options::new().create(world, path)
    }

    /// Starts an empty plain file in `folder` that never gets a name. *Collective.*
    pub fn scratch(world: &World, folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(world, |opener| opener.scratch(folder.as_ref()))
    }

    /// Starts an empty file that never gets a name, and is striped over the nodes. Each node keeps
    /// its part in its own `folder`, which the others need not see. *Collective.*
    pub fn striped_scratch(world: &World, folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(world, |opener| opener.striped_scratch(folder.as_ref()))
    }

    /// Has the head `open` a file, and every other rank join it. *Collective.*
    pub(super) fn start(
        world: &World,
        open: impl FnOnce(Opener<'_>) -> Result<(Route, CloseAction)>,
    ) -> Result<Self> {
        let id = world.io().next_file_id();
        let mut at_own_rank = None;
        let description = run_at_head(world, Call::OpenFile, id, || {
            let (route, close_action) = open(Opener { world, id })?;
            let description = Description::of(&route);
            at_own_rank = Some((route, close_action));
            Ok(description)
        })?;
        let may_differ = description.may_fail_here();
        let opened = match at_own_rank {
            Some(opened) => Ok(opened),
            None => description.join(world, id).map(|route| (route, CloseAction::None)),
        };
        let file = opened.map(|(route, close_action)| Self {
            detached: DetachedTransfers::default(),
            close_action,
            is_closed: false,
            route,
        });
        if may_differ { world.agree(file)? } else { file }
    }

    /// Makes the file's collective calls go through `world`, which is a clone of its own.
    pub(crate) fn with_world(mut self, world: World) -> Self {
        self.route.world = world;
        self
    }

    /// Returns the path of the plain file, or of the set's stub.
    pub fn path(&self) -> &Path {
        &self.route.path
    }

    /// Returns how the file is striped, which is [`Layout::PLAIN`] unless it is a set.
    pub fn layout(&self) -> Layout {
        self.route.layout
    }

    /// Returns whether the file is a set with [checksums](Options::checksums).
    pub fn has_checksums(&self) -> bool {
        self.route.has_checksums
    }

    /// Returns `bytes` of zeros in memory that the file's offload service can reach. A transfer
    /// from or to it costs the caller no copy. Without such a service it is ordinary memory.
    ///
    /// # Errors
    /// If there is no memory, or this process has borrowed 2 GiB from the service.
    pub fn lend_buffer(&self, bytes: usize) -> Result<LentBuffer> {
        let buffer = LentBuffer::new(self.route.offload.as_ref(), bytes);
        buffer.map_err(|cause| Error::file("get a buffer for", self.path(), cause))
    }

    /// Returns the ranks of the file's concentrators. Subfile `i` belongs to the one at `i` modulo
    /// their number. There are none if the file is [offloaded](Options::offload), and only the
    /// caller if it is [direct](super::Placement::Direct).
    pub fn concentrators(&self) -> &[Rank] {
        &self.route.iocs
    }

    /// Fills `bytes` from `offset` on. What lies past the end reads as zeros.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.route.read_at(offset, bytes)
    }

    /// Fills many ranges, as [`read_at`](Self::read_at) fills one. They are in flight together.
    pub fn read_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a mut [u8])>,
    ) -> Result<()> {
        self.route.transfer(
            Direction::Read,
            ranges.into_iter().map(|(offset, bytes)| (offset, Loan::exclusive(bytes))),
        )
    }

    /// Fills many ranges of memory that need not be initialized. If it succeeds, all of that memory
    /// is initialized.
    pub fn read_uninit_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a mut [MaybeUninit<u8>])>,
    ) -> Result<()> {
        let loans = ranges.into_iter().map(|(offset, bytes)| (offset, Loan::uninit(bytes)));
        self.route.transfer(Direction::Read, loans)
    }

    /// Writes `bytes` from `offset` on. When it returns, every rank can read them. After an error,
    /// a part of them may have been written.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_vectored_at([(offset, bytes)])
    }

    /// Writes many ranges, as [`write_at`](Self::write_at) writes one. Where they overlap, the
    /// later one wins.
    pub fn write_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        self.route.transfer(
            Direction::Write,
            ranges.into_iter().map(|(offset, bytes)| (offset, Loan::shared(bytes))),
        )
    }

    /// Starts to fill `bytes` from `offset` on. It waits only while this rank is out of credit.
    pub fn start_read(&self, offset: u64, bytes: Vec<u8>) -> Result<Pending<'_>> {
        let (completion, loan) = Completion::owning(self.layout(), bytes);
        self.start_transfer(Direction::Read, offset, completion, loan)
    }

    /// Starts to write `bytes` from `offset` on. It waits only while this rank is out of credit.
    /// A later call of this thread that overlaps it runs after it.
    pub fn start_write(&self, offset: u64, bytes: Vec<u8>) -> Result<Pending<'_>> {
        let (completion, loan) = Completion::owning(self.layout(), bytes);
        self.start_transfer(Direction::Write, offset, completion, loan)
    }

    /// Starts to fill `bytes` as [`start_read`](Self::start_read) does, but only borrows them.
    ///
    /// # Safety
    /// `bytes` must stay alive and unused until [`Pending::wait`] returns. If the result is dropped
    /// instead, that holds until the file is closed or dropped.
    pub unsafe fn start_read_lent(&self, offset: u64, bytes: &mut [u8]) -> Result<Pending<'_>> {
        self.start_transfer(
            Direction::Read,
            offset,
            Completion::new(self.layout()),
            Loan::exclusive(bytes),
        )
    }

    /// Starts to fill `bytes` as [`start_read_lent`](Self::start_read_lent) does. They need not be
    /// initialized.
    ///
    /// # Safety
    /// As for [`start_read_lent`](Self::start_read_lent).
    pub unsafe fn start_read_uninit(
        &self,
        offset: u64,
        bytes: &mut [MaybeUninit<u8>],
    ) -> Result<Pending<'_>> {
        self.start_transfer(
            Direction::Read,
            offset,
            Completion::new(self.layout()),
            Loan::uninit(bytes),
        )
    }

    /// Starts to write `bytes` as [`start_write`](Self::start_write) does, but only borrows them.
    ///
    /// # Safety
    /// `bytes` must stay alive and unchanged for as long as in
    /// [`start_read_lent`](Self::start_read_lent).
    pub unsafe fn start_write_lent(&self, offset: u64, bytes: &[u8]) -> Result<Pending<'_>> {
        self.start_transfer(
            Direction::Write,
            offset,
            Completion::new(self.layout()),
            Loan::shared(bytes),
        )
    }

    fn start_transfer(
        &self,
        direction: Direction,
        offset: u64,
        completion: Arc<Completion>,
        loan: Loan,
    ) -> Result<Pending<'_>> {
        self.route.start(direction, offset, &completion, loan)?;
        Ok(Pending::new(
            &self.route,
            &self.detached,
            StartedTransfer { direction, offset, completion },
        ))
    }

    /// Returns the length of the file in bytes.
    pub fn size(&self) -> Result<u64> {
        self.route.size()
    }

    /// Cuts the file, or extends it with zeros.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.route.set_size(bytes)
    }

    /// Puts every answered write, of any rank, on the medium. For a
    /// [direct](super::Placement::Direct) file that holds only of the ranks on this host.
    pub fn sync(&self) -> Result<()> {
        self.route.sync()
    }

    /// Returns the counters of each of the file's concentrators, for all files that it has served.
    /// The counters of an offload service come under the caller's rank.
    pub fn statistics(&self) -> Result<Vec<(Rank, Statistics)>> {
        let world = &self.route.world;
        let hosts = self.route.hosts();
        if let Some(offload) = &self.route.offload {
            let counters = offload.statistics().map_err(|e| Error::file("measure", self.path(), e));
            return Ok(counters?.into_iter().map(|own| (world.rank(), own)).collect());
        }
        let answers: Vec<Vec<u8>> = world
            .io()
            .command(world.endpoint(), hosts.iter().map(|&host| (host, Order::Statistics)))?;
        let decode = |bytes: &Vec<u8>| bytes.first_chunk().map(Statistics::from_bytes);
        let counters = answers.iter().map(decode).collect::<Option<Vec<_>>>();
        Ok(hosts.into_iter().zip(counters.ok_or_else(packet::damaged)?).collect())
    }

    /// Waits for all transfers, closes the file, and gives a created one its name. Readers see the
    /// old file or the whole new one, and never a part. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if a transfer failed that nobody waited for, or the name cannot be
    /// given. A created file is then dropped, and an older one is as it was. It is also an error if
    /// a file that was written has been removed meanwhile, or a [watched](Options::watch) one
    /// changed.
    pub fn close(self) -> Result<()> {
        self.finish(|close_action, route| close_action.complete(route, Durability::Cached))
    }

    /// Closes the file as [`close`](Self::close) does. The bytes and the name are on the medium
    /// when it returns.
    pub fn close_synced(self) -> Result<()> {
        self.end(Call::SyncFile, |close_action, route| {
            close_action.complete(route, Durability::Synced)
        })
    }

    /// Closes the file as [`close`](Self::close) does, but drops a file that was created.
    /// *Collective.*
    pub fn discard(self) -> Result<()> {
        self.end(Call::DiscardFile, CloseAction::discard)
    }

    /// On rank 0, returns the [fingerprint](super::Watch::fingerprint) that a
    /// [watched](Options::watch) file had when it was opened. It is `None` on other ranks and for
    /// other files.
    pub fn fingerprint(&self) -> Option<u64> {
        match &self.close_action {
            CloseAction::Watched(watch) => Some(watch.fingerprint()),
            CloseAction::Remote(file) => file.fingerprint,
            _ => None,
        }
    }

    /// On the head, checks now that a [watched](Options::watch) file has not changed.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        match &self.close_action {
            CloseAction::Watched(watch) => watch.require_unchanged(),
            CloseAction::Remote(file) => file.require_unchanged(),
            _ => Ok(()),
        }
    }

    /// On the head, takes over the watch of a [watched](Options::watch) file.
    pub(super) fn take_watch(&mut self) -> Option<FileWatch> {
        match mem::replace(&mut self.close_action, CloseAction::None) {
            CloseAction::Watched(watch) => Some(watch),
            other => {
                self.close_action = other;
                None
            }
        }
    }

    pub(super) fn finish(
        self,
        settle: impl FnOnce(CloseAction, &Route) -> Result<()>,
    ) -> Result<()> {
        self.end(Call::CloseFile, settle)
    }

    /// Closes what only this rank has open. The head keeps its own subfiles open for its close
    /// action.
    fn leave(&self, durability: Durability) -> io::Result<()> {
        let Route { id, offload, direct, world, .. } = &self.route;
        if direct.is_none() || world.rank() == Rank::HEAD {
            return offload.as_ref().map_or(Ok(()), Offload::close);
        }
        let synced = if durability == Durability::Synced { self.sync() } else { Ok(()) };
        Direct::leave(world.io(), *id).and(synced.map_err(io::Error::from))
    }

    /// Closes the file on this rank, and has the head `settle` it unless some rank reports a
    /// failure. All ranks must name the same `call`, which also says whether each syncs first.
    fn end(
        mut self,
        call: Call,
        settle: impl FnOnce(CloseAction, &Route) -> Result<()>,
    ) -> Result<()> {
        let failures = self.detached.drain(&self.route)?;
        let closed = self.leave(Durability::synced_if(call == Call::SyncFile));
        self.is_closed = true;
        let own = CloseReport { failures, close_error: closed.as_ref().err().map(Cause::from) };
        let route = &self.route;
        combine_at_head(&route.world, call, route.id, own, CloseReport::merge, |report| {
            let close_action = mem::replace(&mut self.close_action, CloseAction::None);
            match report.into_error() {
                None => settle(close_action, route),
                Some(cause) => {
                    close_action.discard(route)?;
                    Err(Error::file("close", &route.path, cause))
                }
            }
        })
    }
}

/// What some ranks tell the head when a file is closed.
#[derive(Serialize, Deserialize)]
struct CloseReport {
    /// The transfers that failed while nobody waited for them.
    failures: Failures,
    /// The first error from closing a rank's own descriptors.
    close_error: Option<Cause>,
}

impl CloseReport {
    fn merge(self, later: Self) -> Self {
        Self {
            failures: self.failures.merge(later.failures),
            close_error: self.close_error.or(later.close_error),
        }
    }

    /// Returns why the file must be discarded, if it must.
    fn into_error(self) -> Option<io::Error> {
        if let Some(cause) = self.close_error {
            return Some(cause.into());
        }
        let Failures { count, named } = self.failures;
        if count == 0 {
            return None;
        }
        let named = named.join("; ");
        Some(io::Error::other(format!("{count} transfers failed that nobody waited for: {named}")))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        // Requests that are still queued must find the file open. Nobody is left to hear of errors.
        let _ = self.detached.drain(&self.route);
        let Route { id, world, .. } = &self.route;
        for host in self.route.hosts() {
            if host == world.rank() {
                drop(world.io().concentrator().release(*id));
            } else {
                world.endpoint().send(host, Header::Dropped(*id).on(Buffer::default()));
            }
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("File").field("path", &self.route.path).finish_non_exhaustive()
    }
}
