//! One open file's subfiles at a service. Each is opened when a request first needs it, so a set may
//! have more of them than a process has handles.

use std::ffi::OsString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gabion_accel::rings::Region;
use gabion_core::io::offload::{Access, Action};
use gabion_core::io::{Fault, FileId, Kind, Layout, Op, Request, Statistics, SubfileIndex, Target};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::connection::{Connection, Waiter};
use crate::io::client::Piece;
use crate::io::completion::Completion;
use crate::io::descriptor;
use crate::io::route::cause;

/// The service can start on this much while the caller copies more.
const BATCH_BYTES: usize = 64 << 10;
const GROUP_COUNT: usize = 256;

static SERIAL: AtomicU64 = AtomicU64::new(0);

/// What another rank needs to reach the same subfiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    service: OsString,
    /// Each one's name at the service, and its identity there.
    subfiles: Vec<(OsString, u64)>,
    is_writable: bool,
    syncs_each_write: bool,
}

struct Holder {
    serial: u64,
    subfile: SubfileIndex,
    late_fault: Arc<OnceLock<Fault>>,
}

/// Who has each of a connection's handles.
pub(super) struct Handles {
    holders: [Option<Holder>; Region::HANDLE_COUNT],
    /// The next to be taken from its holder.
    victim: usize,
}

impl Default for Handles {
    fn default() -> Self {
        Self { holders: [const { None }; _], victim: 0 }
    }
}

impl Handles {
    /// A free handle.
    fn vacate(&mut self, connection: &Connection) -> usize {
        self.holders.iter().position(Option::is_none).unwrap_or_else(|| {
            let victim = self.victim;
            self.victim = (victim + 1) % Region::HANDLE_COUNT;
            self.close(connection, victim);
            victim
        })
    }

    fn close(&mut self, connection: &Connection, handle: usize) {
        let Some(holder) = self.holders[handle].take() else { return };
        connection.drain();
        if let Err(fault) = connection.call(Action::Close(handle as u32), &[]) {
            holder.late_fault.get_or_init(|| fault);
        }
    }
}

pub(crate) struct Offload {
    connection: Arc<Connection>,
    pub(crate) listing: Listing,
    serial: u64,
    /// What closing a handle reported.
    late_fault: Arc<OnceLock<Fault>>,
}

impl Offload {
    /// The longest transfer of one request. Four fit into the arena, so copying overlaps storing.
    pub(crate) const PIECE_BYTES: u64 = Region::ARENA_BYTES as u64 / 4;

    /// Opens the files at `paths`, or makes them with `mode`. Returns the length of each too.
    pub(crate) fn open(
        connection: Arc<Connection>,
        paths: impl Iterator<Item = PathBuf>,
        access: descriptor::Access,
        mode: u32,
    ) -> io::Result<(Self, Vec<io::Result<u64>>)> {
        let names = paths.map(|path| Ok((connection.name_of(&path)?, 0)));
        let descriptor::Access { is_new, is_writable, syncs_each_write } = access;
        let (service, subfiles) =
            (connection.path.clone().into(), names.collect::<io::Result<_>>()?);
        let listing = Listing { service, subfiles, is_writable, syncs_each_write };
        let (mut this, mut lengths) = (Self::new(connection.clone(), listing), Vec::new());
        for index in 0..this.listing.subfiles.len() {
            let (handles, subfile) = (&mut *connection.handles.lock(), SubfileIndex(index as u32));
            let opened = this.open_one(handles, subfile, is_new.then_some(mode as u16));
            let length = opened.and_then(|(handle, identity)| {
                this.listing.subfiles[index].1 = identity;
                let size = Action::Request(Request::new(0, target(handle), Op::Size)?);
                if is_new { Ok(0) } else { connection.call(size, &[]).map(|(bytes, _)| bytes) }
            });
            match length {
                Err(Fault::Outage) => return Err(this.cause(Fault::Outage)),
                length => lengths.push(length.map_err(cause)),
            }
        }
        Ok((this, lengths))
    }

    /// Reaches what another rank has opened, and shows that this rank's service can.
    pub(crate) fn join(listing: Listing) -> io::Result<Self> {
        let this = Self::new(Connection::to(Path::new(&listing.service))?, listing);
        let first = this.handle(&mut this.connection.handles.lock(), SubfileIndex(0));
        first.map_err(|fault| this.cause(fault)).map(|_| this)
    }

    fn new(connection: Arc<Connection>, listing: Listing) -> Self {
        Self {
            connection,
            listing,
            serial: SERIAL.fetch_add(1, Relaxed),
            late_fault: Arc::default(),
        }
    }

    /// Sends `pieces` as fast as there is room. Their loans must stand until they are answered.
    pub(crate) fn submit(
        &self,
        completion: &Arc<Completion>,
        mut pieces: impl Iterator<Item = Piece>,
    ) {
        let mut group = Vec::new();
        loop {
            group.extend(pieces.by_ref().take(GROUP_COUNT));
            completion.expect(group.len());
            group.sort_by_key(|piece| piece.request.target());
            let mut handles = self.connection.handles.lock();
            for pieces in group.chunk_by(|a, b| a.request.target() == b.request.target()) {
                match self.handle(&mut handles, pieces[0].request.target().subfile) {
                    Ok(handle) => self.send(handle, completion, pieces),
                    Err(fault) => {
                        pieces.iter().for_each(|p| completion.answer(&p.request, Err(fault)))
                    }
                }
            }
            if group.len() < GROUP_COUNT {
                return;
            }
            group.clear();
        }
    }

    fn send(&self, handle: usize, completion: &Arc<Completion>, pieces: &[Piece]) {
        let (mut sender, mut batch_bytes) = (self.connection.sender(), 0);
        for &Piece { request, loan, .. } in pieces {
            // SAFETY: The caller's loans stand during this call.
            let bytes = (request.kind() == Kind::Write).then(|| unsafe { loan.bytes() });
            let action = Action::Request(request.with_target(target(handle)));
            sender.push(
                action,
                loan.len(),
                Waiter::Request(request, loan, completion.clone()),
                bytes,
            );
            batch_bytes += loan.len();
            if batch_bytes >= BATCH_BYTES {
                batch_bytes = 0;
                sender.publish();
            }
        }
    }

    /// Has `pieces` served, and ends their loans before it returns.
    pub(crate) fn run(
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

    pub(crate) fn finish(&self, completion: &Completion) {
        self.connection.wait(|| completion.missing_count().min(Region::DEPTH) as u32);
    }

    /// Takes the replies that have come.
    pub(crate) fn poll(&self) {
        self.connection.poll();
    }

    pub(crate) fn statistics(&self) -> io::Result<Statistics> {
        let answer = self.connection.call(Action::Statistics, &[0; Statistics::WIRE_BYTES]);
        let (_, bytes) = answer.map_err(|fault| self.cause(fault))?;
        Ok(Statistics::from_bytes(bytes.first_chunk().expect("a place keeps its length")))
    }

    /// Closes its handles, and reports any error that closing one ever gave.
    pub(crate) fn close(&self) -> io::Result<()> {
        let mut handles = self.connection.handles.lock();
        for handle in 0..Region::HANDLE_COUNT {
            if handles.holders[handle].as_ref().is_some_and(|holder| holder.serial == self.serial) {
                handles.close(&self.connection, handle);
            }
        }
        self.late_fault.get().map_or(Ok(()), |&fault| Err(self.cause(fault)))
    }

    pub(crate) fn cause(&self, fault: Fault) -> io::Error {
        match self.connection.outage() {
            Some(outage) if fault == Fault::Outage => io::Error::other(outage),
            _ => cause(fault),
        }
    }

    fn handle(&self, handles: &mut Handles, subfile: SubfileIndex) -> Result<usize, Fault> {
        let is_own = |holder: &Holder| (holder.serial, holder.subfile) == (self.serial, subfile);
        if let Some(handle) =
            handles.holders.iter().position(|one| one.as_ref().is_some_and(is_own))
        {
            return Ok(handle);
        }
        let (handle, identity) = self.open_one(handles, subfile, None)?;
        if identity == self.listing.subfiles[subfile.0 as usize].1 {
            return Ok(handle);
        }
        handles.close(&self.connection, handle);
        Err(Fault::Storage(Errno::STALE.raw_os_error() as u16))
    }

    fn open_one(
        &self,
        handles: &mut Handles,
        subfile: SubfileIndex,
        new_mode: Option<u16>,
    ) -> Result<(usize, u64), Fault> {
        let Listing { ref subfiles, is_writable, syncs_each_write, .. } = self.listing;
        let (handle, name) = (handles.vacate(&self.connection), &subfiles[subfile.0 as usize].0);
        let mut access = Access::default();
        (access.is_writable, access.syncs_each_write, access.new_mode) =
            (is_writable, syncs_each_write, new_mode);
        let action = Action::Open(handle as u32, access);
        let (identity, _) = self.connection.call(action, name.as_encoded_bytes())?;
        let (serial, late_fault) = (self.serial, self.late_fault.clone());
        handles.holders[handle] = Some(Holder { serial, subfile, late_fault });
        Ok((handle, identity))
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        let _ = self.close();
    }
}

fn target(handle: usize) -> Target {
    Target { file: FileId(handle as u32), ..Target::default() }
}
