//! One open file's subfiles at their services. Each is opened when a request first needs it, so a
//! set may have more of them than a process has handles.

use std::ffi::OsString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gabion_core::io::driver::HANDLE_COUNT;
use gabion_core::io::driver::window::DEPTH;
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Fault, FileId, Layout, Statistics, SubfileIndex, Target};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::ring::Waiter;
use crate::io::client::Piece;
use crate::io::completion::Completion;
use crate::io::descriptor::{Access, SubfilePaths};
use crate::io::offload::job;

/// The service can start on this much while the caller copies more.
const BATCH_BYTES: usize = 64 << 10;
const GROUP_COUNT: usize = 256;

static SERIAL: AtomicU64 = AtomicU64::new(0);

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The control file of the service, unless the services are ranks of the MPI job.
    pub(in crate::io::offload) service: Option<OsString>,
    /// Each one's names at the service, and its identity there.
    pub(in crate::io::offload) subfiles: Vec<(SubfilePaths, u64)>,
    pub(in crate::io::offload) is_writable: bool,
    pub(in crate::io::offload) syncs_each_write: bool,
}

struct Holder {
    serial: u64,
    subfile: SubfileIndex,
    late_fault: Arc<OnceLock<Fault>>,
}

/// Who has each of a connection's handles.
pub(super) struct Handles {
    holders: [Option<Holder>; HANDLE_COUNT],
    /// The next to be taken from its holder.
    victim: usize,
}

impl Default for Handles {
    fn default() -> Self {
        Self { holders: [const { None }; _], victim: 0 }
    }
}

impl Handles {
    /// A free handle. It takes one from its holder if it must, but never the one that is `spared`.
    fn vacate(&mut self, connection: &Connection, spared: Option<usize>) -> usize {
        if let Some(free) = self.holders.iter().position(Option::is_none) {
            return free;
        }
        let victim = (self.victim + usize::from(spared == Some(self.victim))) % HANDLE_COUNT;
        self.victim = (victim + 1) % HANDLE_COUNT;
        self.close(connection, victim);
        victim
    }

    fn close(&mut self, connection: &Connection, handle: usize) {
        let Some(holder) = self.holders[handle].take() else { return };
        connection.drain();
        let close = Command::new(Operation::Close, target(handle), 0, 0);
        if let Err(fault) = connection.call(close, [&[], &[]]) {
            holder.late_fault.get_or_init(|| fault);
        }
    }
}

pub(crate) struct Offload {
    /// Subfile `i` belongs to the service at `i` modulo their number.
    connections: Vec<Arc<Connection>>,
    pub(crate) listing: Listing,
    serial: u64,
    /// What closing a handle reported.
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
        let names = paths.map(|paths| Ok((paths.try_map(|path| connection.name_of(path))?, 0)));
        let subfiles = names.collect::<io::Result<_>>()?;
        let Access { is_new, is_writable, syncs_each_write, renews_checksums, .. } = access;
        let service = connection.path.clone().map(OsString::from);
        let listing = Listing { service, subfiles, is_writable, syncs_each_write };
        let mut this = Self::new(vec![connection.clone()], listing);
        let flags =
            u16::from(is_new) * Command::NEW + u16::from(renews_checksums) * Command::RENEWS;
        let mut lengths = Vec::new();
        for index in 0..this.listing.subfiles.len() {
            let handles = &mut *connection.handles.lock();
            let handle = handles.vacate(&connection, None);
            let opened = this.open_one(
                &connection,
                handles,
                handle,
                SubfileIndex(index as u32),
                (flags, mode),
            );
            let length = opened.and_then(|identity| {
                this.listing.subfiles[index].1 = identity;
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
        first.map_err(|fault| this.cause(fault)).map(|_| this)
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

    /// Whether its services can copy to the subfiles of `other`.
    pub(crate) fn shares_storage(&self, other: &Self) -> bool {
        self.shares_service(SubfileIndex(0), other, SubfileIndex(0))
    }

    /// Whether one service has its `subfile` and that of `other`, and can copy between them.
    pub(crate) fn shares_service(
        &self,
        subfile: SubfileIndex,
        other: &Self,
        theirs: SubfileIndex,
    ) -> bool {
        self.works_near_storage()
            && Arc::ptr_eq(self.connection_of(subfile), other.connection_of(theirs))
    }

    /// Sends `pieces` as fast as there is room. Their loans must stand until they are answered.
    pub(in crate::io) fn submit(
        &self,
        completion: &Arc<Completion>,
        mut pieces: impl Iterator<Item = Piece>,
    ) {
        let mut group = Vec::new();
        loop {
            group.extend(pieces.by_ref().take(GROUP_COUNT));
            completion.expect(group.len());
            group.sort_by_key(|piece| piece.command.target);
            for pieces in group.chunk_by(|a, b| a.command.target == b.command.target) {
                let subfile = pieces[0].command.target.subfile;
                let connection = self.connection_of(subfile);
                connection.await_turn(&pieces[0].command);
                let mut handles = connection.handles.lock();
                let handle = self.handle(connection, &mut handles, subfile, None);
                send(connection, handle.map(|own| [own; 2]), completion, pieces);
            }
            if group.len() < GROUP_COUNT {
                return;
            }
            group.clear();
        }
    }

    /// Sends `pieces` that copy to `destination`, whose storage its services share.
    pub(in crate::io) fn submit_copies(
        &self,
        destination: &Self,
        completion: &Arc<Completion>,
        pieces: impl Iterator<Item = Piece>,
    ) {
        for piece in pieces {
            let Command { target, destination: written, .. } = piece.command;
            let connection = self.connection_of(target.subfile);
            connection.await_turn(&piece.command);
            let handles = &mut *connection.handles.lock();
            let both = self.handle(connection, handles, target.subfile, None).and_then(|own| {
                Ok([own, destination.handle(connection, handles, written.subfile, Some(own))?])
            });
            completion.expect(1);
            send(connection, both, completion, &[piece]);
        }
    }

    /// Has `pieces` served, and ends their loans before it returns.
    pub(in crate::io) fn run(
        &self,
        layout: Layout,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<u64, Fault> {
        let completion = Completion::new(layout);
        // The caller's iterator may panic while earlier pieces are under way.
        let submitted = catch_unwind(AssertUnwindSafe(|| self.submit(&completion, pieces)));
        self.finish(&completion);
        submitted.map_or_else(|panic| resume_unwind(panic), |()| completion.outcome())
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

    /// The counters of each of its services.
    pub(crate) fn statistics(&self) -> io::Result<Vec<Statistics>> {
        self.connections.iter().map(|connection| connection.statistics()).collect()
    }

    /// Closes its handles, and reports any error that closing one ever gave.
    pub(crate) fn close(&self) -> io::Result<()> {
        for connection in &self.connections {
            let mut handles = connection.handles.lock();
            for handle in 0..HANDLE_COUNT {
                if handles.holders[handle].as_ref().is_some_and(|own| own.serial == self.serial) {
                    handles.close(connection, handle);
                }
            }
        }
        self.late_fault.get().map_or(Ok(()), |&fault| Err(self.cause(fault)))
    }

    pub(crate) fn cause(&self, fault: Fault) -> io::Error {
        let failed = self.connections.iter().find(|connection| connection.outage().is_some());
        failed.unwrap_or(self.first_connection()).cause(fault)
    }

    /// The handle of `subfile` among the `handles` of `connection`. The one that is `spared` stays
    /// open.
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
        let handle = handles.vacate(connection, spared);
        let identity = self.open_one(connection, handles, handle, subfile, (0, 0))?;
        if identity == self.listing.subfiles[subfile.0 as usize].1 {
            return Ok(handle);
        }
        handles.close(connection, handle);
        Err(Fault::Storage(Errno::STALE.raw_os_error() as u16))
    }

    /// Opens `subfile` as a free `handle`, with further flags and the permissions of a new file.
    /// Returns its identity.
    fn open_one(
        &self,
        connection: &Connection,
        handles: &mut Handles,
        handle: usize,
        subfile: SubfileIndex,
        (flags, mode): (u16, u32),
    ) -> Result<u64, Fault> {
        let Listing { ref subfiles, is_writable, syncs_each_write, .. } = self.listing;
        let SubfilePaths { data, checksums } = &subfiles[subfile.0 as usize].0;
        let names = [Some(data), checksums.as_ref()];
        let names = names.map(|name| name.map_or(&[][..], |name| name.as_encoded_bytes()));
        let mut command = Command::new(Operation::Open, target(handle), 0, mode.into());
        command.flags = flags
            + u16::from(is_writable) * Command::WRITABLE
            + u16::from(syncs_each_write) * Command::SYNCS_EACH_WRITE;
        [command.data.bytes, command.extra.bytes] = names.map(|name| name.len() as u32);
        let (identity, _) = connection.call(command, names)?;
        let (serial, late_fault) = (self.serial, self.late_fault.clone());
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

/// Sends `pieces` with the `handles` of their target and their destination, or fails them for want
/// of those.
fn send(
    connection: &Connection,
    handles: Result<[usize; 2], Fault>,
    completion: &Arc<Completion>,
    pieces: &[Piece],
) {
    let [own, written] = match handles {
        Ok(handles) => handles.map(target),
        Err(fault) => {
            return pieces.iter().for_each(|piece| completion.answer(&piece.command, Err(fault)));
        }
    };
    let lent = connection.lent.lock().clone();
    let (mut sender, mut batch_bytes) = (connection.sender(), 0);
    for &piece @ Piece { mut command, loan, arguments, .. } in pieces {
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
        sender.push(command, sent, Waiter::Request(piece, completion.clone()));
        if batch_bytes >= BATCH_BYTES || command.extra.bytes > 0 {
            batch_bytes = 0;
            sender.publish();
        }
    }
}

fn target(handle: usize) -> Target {
    Target { file: FileId(handle as u32), ..Target::default() }
}
