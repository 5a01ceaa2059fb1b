//! One open file's subfiles at their services. Each is opened when a request first needs it, so a
//! set may have more of them than a process has handles.

use std::ffi::OsString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gabion_core::driver::io::window::DEPTH;
use gabion_core::driver::io::{Fault, HANDLE_COUNT};
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Layout, Statistics, SubfileIndex};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::handles::{Handles, Holder, target};
use super::ring::Waiter;
use crate::io::client::completion::Completion;
use crate::io::client::groups::Groups;
use crate::io::client::subrequest::Subrequest;
use crate::io::offload::job;
use crate::io::storage::descriptor::{Access, SubfilePaths};

/// The service can start on this much while the caller copies more.
const BATCH_BYTES: usize = 64 << 10;

static SERIAL: AtomicU64 = AtomicU64::new(0);

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The control file of the service, unless the services are ranks of the MPI job.
    pub(in crate::io::offload) service: Option<OsString>,
    /// Each subfile as the service knows it.
    pub(in crate::io::offload) subfiles: Vec<ListedSubfile>,
    pub(in crate::io::offload) is_writable: bool,
    pub(in crate::io::offload) syncs_each_write: bool,
}

/// One subfile of a [`Listing`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ListedSubfile {
    /// The names of the subfile and of its checksum file at the service.
    pub(in crate::io::offload) paths: SubfilePaths,
    /// The number that the service answers when it opens the subfile.
    pub(in crate::io::offload) identity: u64,
}

/// What an open does besides opening.
#[derive(Clone, Copy, Default)]
struct Creation {
    /// [`Command::NEW`], [`Command::RENEWS`], both or none.
    flags: u16,
    /// The permission bits of a new file.
    mode: u32,
}

pub(crate) struct Offload {
    /// Subfile `i` belongs to the service at `i` modulo their number.
    connections: Vec<Arc<Connection>>,
    pub(crate) listing: Listing,
    serial: u64,
    /// The first fault from closing one of the file's handles.
    late_fault: Arc<OnceLock<Fault>>,
}

impl Offload {
    /// Opens the subfiles at `paths`, or makes them with `mode`. Returns the length of each too.
    pub(in crate::io) fn open(
        connection: Arc<Connection>,
        paths: impl Iterator<Item = SubfilePaths>,
        access: Access,
        mode: u32,
    ) -> io::Result<(Self, Vec<io::Result<u64>>)> {
        let names = paths.map(|paths| {
            let paths = paths.try_map(|path| connection.name_of(path))?;
            Ok(ListedSubfile { paths, identity: 0 })
        });
        let subfiles = names.collect::<io::Result<_>>()?;
        let Access { is_new, is_writable, syncs_each_write, renews_checksums, .. } = access;
        let service = connection.path.clone().map(OsString::from);
        let listing = Listing { service, subfiles, is_writable, syncs_each_write };
        let mut this = Self::new(vec![connection.clone()], listing);
        let mut creation = Creation { flags: 0, mode };
        if is_new {
            creation.flags |= Command::NEW;
        }
        if renews_checksums {
            creation.flags |= Command::RENEWS;
        }
        let mut lengths = Vec::new();
        for index in 0..this.listing.subfiles.len() {
            let handles = &mut *connection.handles.lock();
            let handle = connection.vacate(handles, None);
            let opened =
                this.open_one(&connection, handles, handle, SubfileIndex(index as u32), creation);
            let length = opened.and_then(|identity| {
                this.listing.subfiles[index].identity = identity;
                let size = Command::new(Operation::Size, target(handle), 0, 0);
                if is_new {
                    Ok(0)
                } else {
                    connection.call(size, [&[], &[]]).map(|(bytes, _)| bytes)
                }
            });
            match length {
                Err(fault @ (Fault::Outage | Fault::UnknownRequest)) => {
                    return Err(this.cause(fault));
                }
                length => lengths.push(length.map_err(|fault| this.cause(fault))),
            }
        }
        Ok((this, lengths))
    }

    /// Reaches what another rank has opened, and shows that this rank's service can.
    pub(crate) fn join(listing: Listing) -> io::Result<Self> {
        let connections = match &listing.service {
            Some(path) => vec![Connection::to(Path::new(path))?],
            None => job::connections()?,
        };
        let this = Self::new(connections, listing);
        let connection = this.first_connection();
        let first = this.handle(connection, &mut connection.handles.lock(), SubfileIndex(0), None);
        first.map_err(|fault| this.cause(fault))?;
        Ok(this)
    }

    fn new(connections: Vec<Arc<Connection>>, listing: Listing) -> Self {
        let serial = SERIAL.fetch_add(1, Relaxed);
        Self { connections, listing, serial, late_fault: Arc::default() }
    }

    pub(super) fn first_connection(&self) -> &Arc<Connection> {
        &self.connections[0]
    }

    fn connection_of(&self, subfile: SubfileIndex) -> &Arc<Connection> {
        &self.connections[subfile.0 as usize % self.connections.len()]
    }

    pub(crate) fn works_near_storage(&self) -> bool {
        self.first_connection().link.version() > 1
    }

    /// Returns whether this file's services can copy to the subfiles of `other`.
    pub(crate) fn shares_storage(&self, other: &Self) -> bool {
        self.shares_service(SubfileIndex(0), other, SubfileIndex(0))
    }

    /// Returns whether one service has this file's `subfile` and the subfile `theirs` of `other`,
    /// and can copy between them.
    pub(crate) fn shares_service(
        &self,
        subfile: SubfileIndex,
        other: &Self,
        theirs: SubfileIndex,
    ) -> bool {
        self.works_near_storage()
            && Arc::ptr_eq(self.connection_of(subfile), other.connection_of(theirs))
    }

    /// Sends `subrequests` as fast as there is room. Their loans must stand until they are
    /// answered.
    pub(in crate::io) fn submit(
        &self,
        completion: &Arc<Completion>,
        subrequests: impl Iterator<Item = Subrequest>,
    ) {
        let mut groups = Groups::new(subrequests);
        while let Some(group) = groups.next_sorted_by(|subrequest| subrequest.command.target) {
            completion.expect(group.len());
            for subrequests in group.chunk_by(|a, b| a.command.target == b.command.target) {
                let subfile = subrequests[0].command.target.subfile;
                let connection = self.connection_of(subfile);
                connection.await_turn(&subrequests[0].command);
                let mut handles = connection.handles.lock();
                let handle = self.handle(connection, &mut handles, subfile, None);
                send(connection, handle.map(|own| [own; 2]), completion, subrequests);
            }
        }
    }

    /// Sends `subrequests` that copy to `destination`, whose storage its services share.
    pub(in crate::io) fn submit_copies(
        &self,
        destination: &Self,
        completion: &Arc<Completion>,
        subrequests: impl Iterator<Item = Subrequest>,
    ) {
        for subrequest in subrequests {
            let Command { target, destination: written, .. } = subrequest.command;
            let connection = self.connection_of(target.subfile);
            connection.await_turn(&subrequest.command);
            let handles = &mut *connection.handles.lock();
            let both = self.handle(connection, handles, target.subfile, None).and_then(|own| {
                Ok([own, destination.handle(connection, handles, written.subfile, Some(own))?])
            });
            completion.expect(1);
            send(connection, both, completion, &[subrequest]);
        }
    }

    /// Has `subrequests` served, and ends their loans before it returns.
    pub(in crate::io) fn run(
        &self,
        layout: Layout,
        subrequests: impl Iterator<Item = Subrequest>,
    ) -> Result<u64, Fault> {
        let completion = Completion::new(layout);
        // The caller's iterator may panic while earlier pieces are under way.
        let submitted = catch_unwind(AssertUnwindSafe(|| self.submit(&completion, subrequests)));
        self.finish(&completion);
        if let Err(panic) = submitted {
            resume_unwind(panic);
        }
        completion.outcome()
    }

    pub(in crate::io) fn finish(&self, completion: &Completion) {
        if let [only] = &self.connections[..] {
            return only.wait(|| completion.missing_count().min(DEPTH) as u32);
        }
        let started = Instant::now();
        self.poll();
        while !completion.is_done() {
            self.first_connection().link.sleep(0, started.elapsed());
            self.poll();
        }
    }

    /// Takes the answers that have come.
    pub(crate) fn poll(&self) {
        for connection in &self.connections {
            connection.poll();
        }
    }

    /// Returns the counters of each of the file's services.
    pub(crate) fn statistics(&self) -> io::Result<Vec<Statistics>> {
        self.connections.iter().map(|connection| connection.statistics()).collect()
    }

    /// Closes the file's handles, and reports any error that closing one ever gave.
    pub(crate) fn close(&self) -> io::Result<()> {
        for connection in &self.connections {
            let mut handles = connection.handles.lock();
            for handle in 0..HANDLE_COUNT {
                if handles.holders[handle].as_ref().is_some_and(|own| own.serial == self.serial) {
                    connection.close_handle(&mut handles, handle);
                }
            }
        }
        self.late_fault.get().map_or(Ok(()), |&fault| Err(self.cause(fault)))
    }

    pub(crate) fn cause(&self, fault: Fault) -> io::Error {
        let failed = self.connections.iter().find(|connection| connection.outage().is_some());
        failed.unwrap_or(self.first_connection()).cause(fault)
    }

    /// Returns the handle of `subfile` among the `handles` of `connection`, and opens one if need
    /// be. The handle that is `spared` stays open.
    fn handle(
        &self,
        connection: &Connection,
        handles: &mut Handles,
        subfile: SubfileIndex,
        spared: Option<usize>,
    ) -> Result<usize, Fault> {
        let is_own = |holder: &Holder| (holder.serial, holder.subfile) == (self.serial, subfile);
        if let Some(handle) =
            handles.holders.iter().position(|one| one.as_ref().is_some_and(is_own))
        {
            return Ok(handle);
        }
        let handle = connection.vacate(handles, spared);
        let identity = self.open_one(connection, handles, handle, subfile, Creation::default())?;
        if identity == self.listing.subfiles[subfile.0 as usize].identity {
            return Ok(handle);
        }
        connection.close_handle(handles, handle);
        Err(Fault::Storage(Errno::STALE.raw_os_error() as u16))
    }

    /// Opens `subfile` as a free `handle`, and returns its identity.
    fn open_one(
        &self,
        connection: &Connection,
        handles: &mut Handles,
        handle: usize,
        subfile: SubfileIndex,
        creation: Creation,
    ) -> Result<u64, Fault> {
        let Listing { ref subfiles, is_writable, syncs_each_write, .. } = self.listing;
        let SubfilePaths { data, checksums } = &subfiles[subfile.0 as usize].paths;
        let names = [Some(data), checksums.as_ref()];
        let names = names.map(|name| name.map_or(&[][..], |name| name.as_encoded_bytes()));
        let mut command = Command::new(Operation::Open, target(handle), 0, creation.mode.into());
        command.flags = creation.flags;
        if is_writable {
            command.flags |= Command::WRITABLE;
        }
        if syncs_each_write {
            command.flags |= Command::SYNCS_EACH_WRITE;
        }
        [command.data.bytes, command.extra.bytes] = names.map(|name| name.len() as u32);
        let (identity, _) = connection.call(command, names)?;
        let serial = self.serial;
        let late_fault = self.late_fault.clone();
        handles.holders[handle] = Some(Holder { serial, subfile, late_fault });
        Ok(identity)
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        let _ = self.close();
    }
}

/// Sends `subrequests` with the `handles` of their target and their destination. If there are no
/// handles, it fails the subrequests.
fn send(
    connection: &Connection,
    handles: Result<[usize; 2], Fault>,
    completion: &Arc<Completion>,
    subrequests: &[Subrequest],
) {
    let [own, written] = match handles {
        Ok(handles) => handles.map(target),
        Err(fault) => {
            for subrequest in subrequests {
                completion.answer(&subrequest.command, Err(fault));
            }
            return;
        }
    };
    let lent = connection.lent.lock().clone();
    let mut sender = connection.sender();
    let mut batch_bytes = 0;
    for &subrequest @ Subrequest { mut command, loan, arguments, .. } in subrequests {
        (command.target, command.destination) = (own, written);
        command.data.bytes = loan.len() as u32;
        match lent.find(loan) {
            Some(offset) => command.data.offset = offset,
            None => batch_bytes += loan.len(),
        }
        // SAFETY: The caller's loans stand during this call, and what is sent is initialized.
        let sent = unsafe {
            [if command.operation.sends_data() { loan.bytes() } else { &[] }, arguments.bytes()]
        };
        sender.push(command, sent, Waiter::Request(subrequest, completion.clone()));
        if batch_bytes >= BATCH_BYTES || command.extra.bytes > 0 {
            batch_bytes = 0;
            sender.publish();
        }
    }
}
