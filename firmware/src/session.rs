//! One client: its credit and its handles, against which each of its commands is checked.

use gabion_accel::rings::{Region, ServiceEnd};
use gabion_core::io::offload::{Access, Action, Command, Place};
use gabion_core::io::{Credit, Fault, FileId, Kind, Reply, Request, SubfileIndex, Target};

use crate::FileKey;

const EBADF: u16 = 9;

#[derive(Clone, Copy, Debug)]
enum Handle {
    Closed,
    /// The storage is opening or closing it.
    Changing,
    Open {
        identity: u64,
        is_writable: bool,
        syncs_each_write: bool,
        request_count: u16,
    },
}

/// What a request needs besides what the queue knows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) key: FileKey,
    pub(crate) place: Place,
    pub(crate) syncs: bool,
}

/// A change to a handle. It conflicts with no request, so it does not pass through the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chore {
    pub(crate) key: FileKey,
    /// `None` if the service closes what a client has left open.
    pub(crate) id: Option<u32>,
    /// The name and the access, or `None` to close.
    pub(crate) opening: Option<(Place, Access)>,
}

pub(crate) enum Admitted {
    Request(Request, Job),
    Chore(Chore),
    Statistics(u32, Place),
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) end: ServiceEnd,
    pair: usize,
    credit: Credit,
    handles: [Handle; Region::HANDLE_COUNT],
}

impl Session {
    pub(crate) fn new(end: ServiceEnd, pair: usize) -> Self {
        let credit = Credit::share(Region::ARENA_BYTES as u64, 1);
        Self { end, pair, credit, handles: [Handle::Closed; Region::HANDLE_COUNT] }
    }

    /// The next waiting command, or its id and the fault to answer with.
    pub(crate) fn take(&mut self, region: &Region) -> Result<Admitted, (u32, Fault)> {
        let command = self.end.take(region)?;
        self.admit(command).map_err(|fault| (command.id, fault))
    }

    fn admit(&mut self, Command { id, action, place }: Command) -> Result<Admitted, Fault> {
        let (number, opening) = match action {
            Action::Request(request) => return self.admit_request(request, place),
            Action::Statistics => return Ok(Admitted::Statistics(id, place)),
            Action::Open(number, access) => (number as usize, Some((place, access))),
            Action::Close(number) => (number as usize, None),
            _ => return Err(Fault::UnknownRequest),
        };
        let handle = self.handles.get_mut(number).ok_or(Fault::BadHandle)?;
        match (*handle, opening) {
            (Handle::Closed, Some(_)) | (Handle::Open { request_count: 0, .. }, None) => {}
            (Handle::Closed, None) => return Err(Fault::NotOpen),
            _ => return Err(Fault::BadHandle),
        }
        *handle = Handle::Changing;
        Ok(Admitted::Chore(Chore { key: FileKey::new(self.pair, number), id: Some(id), opening }))
    }

    fn admit_request(&mut self, request: Request, place: Place) -> Result<Admitted, Fault> {
        let number = request.target().file.0 as usize;
        let Handle::Open { identity, is_writable, syncs_each_write, request_count } =
            self.handles.get_mut(number).ok_or(Fault::BadHandle)?
        else {
            return Err(Fault::NotOpen);
        };
        if !*is_writable && matches!(request.kind(), Kind::Write | Kind::Truncate) {
            return Err(Fault::Storage(EBADF));
        } else if !self.credit.try_spend(request.transfer_bytes()) {
            return Err(Fault::NoCredit);
        }
        *request_count += 1;
        // The queue must see that two clients' handles are one file.
        let (file, subfile) = (FileId(*identity as u32), SubfileIndex((*identity >> 32) as u32));
        let job = Job { key: FileKey::new(self.pair, number), place, syncs: *syncs_each_write };
        Ok(Admitted::Request(request.with_target(Target { file, subfile }), job))
    }

    pub(crate) fn end_request(&mut self, region: &Region, job: Job, reply: Reply) {
        if let Handle::Open { request_count, .. } = &mut self.handles[job.key.handle()] {
            *request_count -= 1;
        }
        self.credit.refund(job.place.bytes.into());
        self.end.reply(region, reply);
    }

    pub(crate) fn end_chore(&mut self, region: &Region, chore: Chore, outcome: Result<u64, Fault>) {
        self.handles[chore.key.handle()] = match (chore.opening, outcome) {
            (Some((_, Access { is_writable, syncs_each_write, .. })), Ok(identity)) => {
                Handle::Open { identity, is_writable, syncs_each_write, request_count: 0 }
            }
            _ => Handle::Closed,
        };
        chore.id.into_iter().for_each(|id| self.end.reply(region, Reply { id, outcome }));
    }

    /// Starts to close a handle that has no request left.
    pub(crate) fn close_one(&mut self) -> Option<Chore> {
        let is_idle = |handle: &Handle| matches!(handle, Handle::Open { request_count: 0, .. });
        let number = self.handles.iter().position(is_idle)?;
        self.handles[number] = Handle::Changing;
        Some(Chore { key: FileKey::new(self.pair, number), id: None, opening: None })
    }

    pub(crate) fn has_files(&self) -> bool {
        self.handles.iter().any(|handle| !matches!(handle, Handle::Closed))
    }
}
