//! One client: its share and its handles, against which each of its commands is checked.

use gabion_accel::rings::{Region, ServiceEnd};
use gabion_core::driver::io::{Account, Credit, Fault, FileId, Handles, OpenFile, Reply, Request};
use gabion_core::io::offload::{Access, Action, Command, Place};

use crate::FileKey;

/// A request on an open file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientRequest {
    pub(crate) request: Request,
    pub(crate) key: FileKey,
    pub(crate) place: Place,
    pub(crate) file: OpenFile,
}

/// A change to a handle. It conflicts with no request, so it does not pass through the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) key: FileKey,
    /// The id of the command, or `None` if the service closes what a client has left open.
    pub(crate) id: Option<u32>,
    /// The name and the access, or `None` to close.
    pub(crate) opening: Option<(Place, Access)>,
}

pub(crate) enum Taken {
    Request(ClientRequest),
    Change(Change),
    Statistics(u32, Place),
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) end: ServiceEnd,
    pair: usize,
    pub(crate) account: Account,
    pub(crate) handles: Handles,
}

impl Session {
    pub(crate) fn new(end: ServiceEnd, pair: usize) -> Self {
        let account = Account::new(Credit::share(Region::ARENA_BYTES as u64, 1));
        Self { end, pair, account, handles: Handles::default() }
    }

    /// Returns the next waiting command, or its id and the fault to answer with.
    pub(crate) fn take(&mut self, region: &Region) -> Result<Taken, (u32, Fault)> {
        let command = self.end.take(region)?;
        self.resolve(command).map_err(|fault| (command.id, fault))
    }

    fn resolve(&mut self, Command { id, action, place }: Command) -> Result<Taken, Fault> {
        let (handle, opening) = match action {
            Action::Request(request) => {
                let handle = request.target().file;
                let file = self.handles.file(handle)?;
                return Ok(Taken::Request(ClientRequest {
                    request,
                    key: self.key(handle),
                    place,
                    file,
                }));
            }
            Action::Statistics => return Ok(Taken::Statistics(id, place)),
            Action::Open(number, access) => {
                self.handles.begin_open(FileId(number))?;
                (FileId(number), Some((place, access)))
            }
            Action::Close(number) => {
                self.handles.begin_close(FileId(number))?;
                (FileId(number), None)
            }
            _ => return Err(Fault::UnknownRequest),
        };
        Ok(Taken::Change(Change { key: self.key(handle), id: Some(id), opening }))
    }

    pub(crate) fn end_change(
        &mut self,
        region: &Region,
        change: Change,
        outcome: Result<u64, Fault>,
    ) {
        let file = match (change.opening, outcome) {
            (Some((_, Access { is_writable, syncs_each_write, .. })), Ok(identity)) => {
                Some(OpenFile { identity, is_writable, syncs_each_write, has_checksums: false })
            }
            _ => None,
        };
        self.handles.end_change(change.key.handle(), file);
        if let Some(id) = change.id {
            self.end.reply(region, Reply { id, outcome });
        }
    }

    /// Starts to close a handle that has no request left.
    pub(crate) fn close_one(&mut self) -> Option<Change> {
        let (handle, _) = self.handles.begin_any_close()?;
        Some(Change { key: self.key(handle), id: None, opening: None })
    }

    fn key(&self, handle: FileId) -> FileKey {
        FileKey::new(self.pair, handle.0 as usize)
    }
}
