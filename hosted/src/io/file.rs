//! A rank's handle on a parallel file.

use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io, mem};

use gabion_core::Rank;
use gabion_core::io::{FileId, Layout, Statistics};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::completion::{Completion, Loan};
use super::control::Order;
use super::direct::Direct;
use super::duty::Duty;
use super::offload::Offload;
use super::opener::{Description, Opener};
use super::packet::{self, Label};
use super::pending::{Failures, Orphans, Transfer};
use super::route::{Route, Way};
use super::watch::FileWatch;
use super::{Cursor, LentBuffer, Options, Pending};
use crate::collective::Call;
use crate::error::{Cause, Echo};
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// A plain file or a striped set that all ranks of a world have open.
///
/// A failed call leaves the world standing, so the caller may go on or give up. Dropping a file
/// waits for no other rank; what was created and not [closed](Self::close) then vanishes.
pub struct File {
    pub(super) orphans: Orphans,
    pub(super) duty: Duty,
    is_closed: bool,
    pub(super) route: Route,
}

impl File {
    /// [`Options::open`] for reading, with default options. *Collective.*
    pub fn open(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(world, path)
    }

    /// [`Options::create`] with default options. *Collective.*
    pub fn create(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        Options::new().create(world, path)
    }

    /// Starts an empty plain file in `folder` that never gets a name. *Collective.*
    pub fn scratch(world: &World, folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(world, |opener| opener.scratch(folder.as_ref()))
    }

    /// As [`scratch`](Self::scratch), but striped over the nodes. Each keeps its part in its own
    /// `folder`, which the others need not see. *Collective.*
    pub fn striped_scratch(world: &World, folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(world, |opener| opener.striped_scratch(folder.as_ref()))
    }

    pub(super) fn start(
        world: &World,
        open: impl FnOnce(Opener<'_>) -> Result<(Route, Duty)>,
    ) -> Result<Self> {
        let (id, mut own) = (world.io().next_file_id(), None);
        let describe = |()| Ok(Description::of(&own.insert(open(Opener { world, id })?).0));
        let description = at_head(world, Call::OpenFile, id, (), |(), ()| (), describe)?;
        let may_differ = description.may_fail_here();
        let join = || Ok((description.join(world, id)?, Duty::None));
        let file =
            |(route, duty)| Self { orphans: Orphans::default(), duty, is_closed: false, route };
        let joined = own.map_or_else(join, Ok).map(file);
        if may_differ { world.agree(joined)? } else { joined }
    }

    /// The same file, whose collective calls now go through this clone of its `world`.
    pub(crate) fn with_world(mut self, world: World) -> Self {
        self.route.world = world;
        self
    }

    /// The plain file, or the set's stub.
    pub fn path(&self) -> &Path {
        &self.route.path
    }

    /// How it is striped: [`Layout::PLAIN`] unless it is a set.
    pub fn layout(&self) -> Layout {
        self.route.layout
    }

    /// Whether it is a set with [checksums](Options::checksums).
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

    /// The ranks of its concentrators. Subfile `i` belongs to the one at `i` modulo their number.
    /// There are none if it is [offloaded](Options::offload), and only the caller if it is
    /// [direct](super::Placement::Direct).
    pub fn concentrators(&self) -> &[Rank] {
        &self.route.iocs
    }

    /// Fills `bytes` from `offset` on. What lies past the end reads as zeros.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.route.read_at(offset, bytes)
    }

    /// As [`read_at`](Self::read_at), for many ranges, which are in flight together.
    pub fn read_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a mut [u8])>,
    ) -> Result<()> {
        self.route.transfer(
            Way::Read,
            ranges.into_iter().map(|(offset, bytes)| (offset, Loan::exclusive(bytes))),
        )
    }

    /// As [`read_vectored_at`](Self::read_vectored_at), into memory that need not be initialized.
    /// If it succeeds, all of that memory is.
    pub fn read_uninit_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a mut [MaybeUninit<u8>])>,
    ) -> Result<()> {
        let loans = ranges.into_iter().map(|(offset, bytes)| (offset, Loan::uninit(bytes)));
        self.route.transfer(Way::Read, loans)
    }

    /// Writes `bytes` from `offset` on. When it returns, every rank can read them. After an error,
    /// a part of them may have been written.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_vectored_at([(offset, bytes)])
    }

    /// As [`write_at`](Self::write_at), for many ranges. Where they overlap, the later one wins.
    pub fn write_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        self.route.transfer(
            Way::Write,
            ranges.into_iter().map(|(offset, bytes)| (offset, Loan::shared(bytes))),
        )
    }

    /// Starts to fill `bytes` from `offset` on. It waits only while this rank is out of credit.
    pub fn start_read(&self, offset: u64, bytes: Vec<u8>) -> Result<Pending<'_>> {
        self.start_transfer(Way::Read, offset, Completion::owning(self.layout(), bytes))
    }

    /// Starts to write `bytes` from `offset` on. It waits only while this rank is out of credit.
    /// A later call of this thread that overlaps it runs after it.
    pub fn start_write(&self, offset: u64, bytes: Vec<u8>) -> Result<Pending<'_>> {
        self.start_transfer(Way::Write, offset, Completion::owning(self.layout(), bytes))
    }

    /// As [`start_read`](Self::start_read), into memory that is not a `Vec`.
    ///
    /// # Safety
    /// `bytes` must stay alive and unused until [`Pending::wait`] returns. If the result is dropped
    /// instead, that holds until the file is closed or dropped.
    pub unsafe fn start_read_lent(&self, offset: u64, bytes: &mut [u8]) -> Result<Pending<'_>> {
        let lent = (Completion::new(self.layout()), Loan::exclusive(bytes));
        self.start_transfer(Way::Read, offset, lent)
    }

    /// As [`start_read_lent`](Self::start_read_lent), into memory that need not be initialized.
    ///
    /// # Safety
    /// As for [`start_read_lent`](Self::start_read_lent).
    pub unsafe fn start_read_uninit(
        &self,
        offset: u64,
        bytes: &mut [MaybeUninit<u8>],
    ) -> Result<Pending<'_>> {
        self.start_transfer(
            Way::Read,
            offset,
            (Completion::new(self.layout()), Loan::uninit(bytes)),
        )
    }

    /// As [`start_write`](Self::start_write), from memory that is not a `Vec`.
    ///
    /// # Safety
    /// `bytes` must stay alive and unchanged for as long as in
    /// [`start_read_lent`](Self::start_read_lent).
    pub unsafe fn start_write_lent(&self, offset: u64, bytes: &[u8]) -> Result<Pending<'_>> {
        self.start_transfer(
            Way::Write,
            offset,
            (Completion::new(self.layout()), Loan::shared(bytes)),
        )
    }

    fn start_transfer(
        &self,
        way: Way,
        offset: u64,
        bytes: (Arc<Completion>, Loan),
    ) -> Result<Pending<'_>> {
        let completion = self.route.start(way, offset, bytes)?;
        Ok(Pending::new(self, Transfer { way, offset, completion }))
    }

    /// A stream that starts at offset 0.
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor::new(self)
    }

    /// The length in bytes.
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

    /// The counters of each of its concentrators, for all files that it has served. Those of an
    /// offload service come under the caller's rank.
    pub fn statistics(&self) -> Result<Vec<(Rank, Statistics)>> {
        let (world, hosts) = (&self.route.world, self.route.hosts());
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
        self.finish(|duty, route| duty.fulfil(route, false))
    }

    /// As [`close`](Self::close), and the bytes and the name are on the medium when it returns.
    pub fn close_synced(self) -> Result<()> {
        self.end(Call::SyncFile, |duty, route| duty.fulfil(route, true))
    }

    /// As [`close`](Self::close), but a created file is dropped. *Collective.*
    pub fn discard(self) -> Result<()> {
        self.end(Call::DiscardFile, Duty::discard)
    }

    /// On rank 0, the [fingerprint](super::Watch::fingerprint) that a [watched](Options::watch)
    /// file had when it was opened. It is `None` on other ranks and for other files.
    pub fn fingerprint(&self) -> Option<u64> {
        match &self.duty {
            Duty::Watched(watch) => Some(watch.fingerprint()),
            Duty::Remote(file) => file.fingerprint,
            _ => None,
        }
    }

    /// On the head, checks now that a [watched](Options::watch) file has not changed.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        match &self.duty {
            Duty::Watched(watch) => watch.require_unchanged(),
            Duty::Remote(file) => file.require_unchanged(),
            _ => Ok(()),
        }
    }

    /// On the head, takes over the watch of a [watched](Options::watch) file.
    pub(super) fn take_watch(&mut self) -> Option<FileWatch> {
        match mem::replace(&mut self.duty, Duty::None) {
            Duty::Watched(watch) => Some(watch),
            other => {
                self.duty = other;
                None
            }
        }
    }

    pub(super) fn finish(self, settle: impl FnOnce(Duty, &Route) -> Result<()>) -> Result<()> {
        self.end(Call::CloseFile, settle)
    }

    /// Lets go of what this rank alone has open. The head needs its own until it has settled.
    fn leave(&self, is_durable: bool) -> io::Result<()> {
        let Route { id, offload, direct, world, .. } = &self.route;
        if direct.is_none() || world.rank() == Rank::HEAD {
            return offload.as_ref().map_or(Ok(()), Offload::close);
        }
        let synced = if is_durable { self.sync() } else { Ok(()) };
        Direct::leave(world.io(), *id).and(synced.map_err(io::Error::from))
    }

    fn end(mut self, call: Call, settle: impl FnOnce(Duty, &Route) -> Result<()>) -> Result<()> {
        let (failures, route) = (self.orphans.drain(&self.route)?, &self.route);
        let closed = self.leave(call == Call::SyncFile).err();
        self.is_closed = true;
        let own = (failures, closed.as_ref().map(Cause::from));
        let combine = |(a, a_closed): (Failures, Option<Cause>), (b, b_closed)| {
            (a.merge(b), a_closed.or(b_closed))
        };
        at_head(
            &route.world,
            call,
            route.id,
            own,
            combine,
            |(Failures { count, named }, closed)| {
                let duty = mem::replace(&mut self.duty, Duty::None);
                if let Some(cause) = closed {
                    return duty.discard(route).and(Err(Error::file(
                        "close",
                        &route.path,
                        cause.into(),
                    )));
                } else if count == 0 {
                    return settle(duty, route);
                }
                duty.discard(route)?;
                let named = named.join("; ");
                let cause = io::Error::other(format!(
                    "{count} transfers failed that nobody waited for: {named}"
                ));
                Err(Error::file("close", &route.path, cause))
            },
        )
    }
}

/// Runs `step` on the head with the combination of every rank's `value`, and gives all ranks its
/// result. An error of `step` leaves the world standing.
pub(super) fn at_head<V, T>(
    world: &World,
    call: Call,
    id: FileId,
    value: V,
    combine: impl FnMut(V, V) -> V,
    step: impl FnOnce(V) -> Result<T>,
) -> Result<T>
where
    V: Serialize + DeserializeOwned,
    T: Serialize + DeserializeOwned,
{
    let mut original = None;
    let outcome = world.decide(call.about(id.0), value, combine, |all| {
        Ok(step(all).map_err(|error| Echo::of(original.insert(error))))
    })?;
    outcome.map_err(|echo| original.unwrap_or_else(|| echo.into()))
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        // Requests that are still queued must find the file open. Nobody is left to hear of errors.
        let _ = self.orphans.drain(&self.route);
        let Route { id, world, .. } = &self.route;
        for host in self.route.hosts() {
            if host == world.rank() {
                drop(world.io().concentrator().let_go(*id));
            } else {
                world.endpoint().send(host, Label::Dropped(*id).on(Buffer::default()));
            }
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("File").field("path", &self.route.path).finish_non_exhaustive()
    }
}
