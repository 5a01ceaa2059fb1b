//! Opens and closes the files behind a client's handles.

use gabion_core::driver::io::{Fault, FileId, HANDLE_COUNT, OpenFile};
use gabion_core::io::offload::{Access, Name, Place};
use gabion_core::io::v2::Command;
use lock_api::RawMutex;

use super::port::{Board, CopyEngine, Storage};
use super::state::ClientCommand;
use super::worker::Worker;
use crate::near::{FileIndex, Subfile};

/// Each handle has two file indices in a row: one for its subfile, and one for its checksum file.
const FILES_PER_HANDLE: u32 = 2;
const ENOENT: u16 = 2;
const EEXIST: u16 = 17;
/// A client must not make a set-user-id file in the service's name.
const ALLOWED_MODE: u16 = 0o666;

impl<'a, R, E, S, B, const CLIENTS: usize> Worker<'a, R, E, S, B, CLIENTS>
where
    R: RawMutex,
    E: CopyEngine,
    S: Storage,
    B: Board,
{
    /// Returns the subfile behind a `handle` of `client`.
    pub(super) fn subfile(&self, client: usize, handle: FileId, file: OpenFile) -> Subfile<'a, S> {
        let handle_index = (client * HANDLE_COUNT) as u32 + handle.0;
        let index = FILES_PER_HANDLE * handle_index;
        let checksums = file.has_checksums.then_some(FileIndex(index + 1));
        Subfile { files: self.storage, data: FileIndex(index), checksums }
    }

    /// Opens the files of a handle that [`Handles::begin_open`](gabion_core::driver::io::Handles)
    /// has reserved, and returns the subfile's identity.
    pub(super) async fn open(
        &self,
        taken: &ClientCommand,
        buffer: &mut [u8],
    ) -> Result<u64, Fault> {
        let opened = self.open_files(taken, buffer).await;
        self.state()
            .session(taken.client)
            .handles
            .end_change(taken.command.target.file, opened.ok());
        opened.map(|file| file.identity)
    }

    /// Closes the files of a handle that has been reserved for closing.
    pub(super) async fn close(&self, taken: &ClientCommand) -> Result<u64, Fault> {
        let subfile = self.subfile(taken.client, taken.command.target.file, taken.file);
        let mut outcome = self.storage.close(subfile.data).await;
        if let Some(checksums) = subfile.checksums {
            outcome = outcome.and(self.storage.close(checksums).await);
        }
        self.state().session(taken.client).handles.end_change(taken.command.target.file, None);
        outcome.map(|()| 0)
    }

    async fn open_files(
        &self,
        taken: &ClientCommand,
        buffer: &mut [u8],
    ) -> Result<OpenFile, Fault> {
        let command = &taken.command;
        let mut file = OpenFile {
            identity: 0,
            is_writable: command.has(Command::WRITABLE),
            syncs_each_write: command.has(Command::SYNCS_EACH_WRITE),
            has_checksums: command.extra.bytes > 0,
        };
        let subfile = self.subfile(taken.client, command.target.file, file);
        let name = self.fetch_name(taken.client, command.data, buffer).await?;
        let creates = command.has(Command::NEW);
        file.identity = self.open_file(subfile.data, name, command, creates).await?;
        if let Err(fault) = self.open_checksums(taken, &subfile, buffer).await {
            self.storage.close(subfile.data).await?;
            return Err(fault);
        }
        Ok(file)
    }

    async fn open_checksums(
        &self,
        taken: &ClientCommand,
        subfile: &Subfile<'_, S>,
        buffer: &mut [u8],
    ) -> Result<(), Fault> {
        let Some(index) = subfile.checksums else { return Ok(()) };
        let creates = taken.command.has(Command::NEW) || taken.command.has(Command::RENEWS);
        let name = self.fetch_name(taken.client, taken.command.extra, buffer).await?;
        match self.open_file(index, name, &taken.command, creates).await {
            Err(Fault::Storage(ENOENT)) => return Err(Fault::ChecksumFile),
            opened => opened?,
        };
        let outcome =
            if creates { subfile.reset_checksums().await } else { subfile.check_header().await };
        if outcome.is_err() {
            self.storage.close(index).await?;
        }
        outcome
    }

    /// Opens the file `name` with the access that `command` asks for. If `creates` is set, the file
    /// is created.
    async fn open_file(
        &self,
        index: FileIndex,
        name: Name<'_>,
        command: &Command,
        creates: bool,
    ) -> Result<u64, Fault> {
        let mut access = Access::default();
        access.is_writable = command.has(Command::WRITABLE);
        access.new_mode = creates.then_some(command.bytes as u16 & ALLOWED_MODE);
        match self.storage.open(index, name, access).await {
            Err(Fault::Storage(EEXIST)) if command.has(Command::REPEATED | Command::RENEWS) => {
                access.new_mode = None;
                self.storage.open(index, name, access).await
            }
            opened => opened,
        }
    }

    async fn fetch_name<'b>(
        &self,
        client: usize,
        place: Place,
        buffer: &'b mut [u8],
    ) -> Result<Name<'b>, Fault> {
        let name = buffer.get_mut(..place.bytes as usize).ok_or(Fault::BadName)?;
        self.engine.fetch(client, place.offset, name).await?;
        Name::new(name)
    }
}
