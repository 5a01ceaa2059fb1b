//! Opens and closes the files behind a client's handles.

use gabion_core::io::driver::{HANDLE_COUNT, OpenFile};
use gabion_core::io::offload::{Access, Name, Place};
use gabion_core::io::v2::Command;
use gabion_core::io::{Fault, FileId};
use lock_api::RawMutex;

use super::port::{Board, CopyEngine, Storage};
use super::state::Job;
use super::worker::Worker;
use crate::near::{FileIndex, Subfile};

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
    /// The subfile behind a `handle` of `client`.
    pub(super) fn subfile(&self, client: usize, handle: FileId, file: OpenFile) -> Subfile<'a, S> {
        let index = 2 * ((client * HANDLE_COUNT) as u32 + handle.0);
        let checksums = file.has_checksums.then_some(FileIndex(index + 1));
        Subfile { files: self.storage, data: FileIndex(index), checksums }
    }

    /// Opens a handle that is reserved for that, and returns its file's identity.
    pub(super) async fn open(&self, job: &Job, buffer: &mut [u8]) -> Result<u64, Fault> {
        let opened = self.open_files(job, buffer).await;
        self.state().session(job.client).handles.end_change(job.command.target.file, opened.ok());
        opened.map(|file| file.identity)
    }

    /// Closes a handle that is reserved for that.
    pub(super) async fn close(&self, job: &Job) -> Result<u64, Fault> {
        let subfile = self.subfile(job.client, job.command.target.file, job.file);
        let mut outcome = self.storage.close(subfile.data).await;
        if let Some(checksums) = subfile.checksums {
            outcome = outcome.and(self.storage.close(checksums).await);
        }
        self.state().session(job.client).handles.end_change(job.command.target.file, None);
        outcome.map(|()| 0)
    }

    async fn open_files(&self, job: &Job, buffer: &mut [u8]) -> Result<OpenFile, Fault> {
        let command = &job.command;
        let mut file = OpenFile {
            identity: 0,
            is_writable: command.has(Command::WRITABLE),
            syncs_each_write: command.has(Command::SYNCS_EACH_WRITE),
            has_checksums: command.extra.bytes > 0,
        };
        let subfile = self.subfile(job.client, command.target.file, file);
        let name = self.fetch_name(job.client, command.data, buffer).await?;
        file.identity = self.open_file(subfile.data, name, command, Command::NEW).await?;
        if let Err(fault) = self.open_checksums(job, &subfile, buffer).await {
            self.storage.close(subfile.data).await?;
            return Err(fault);
        }
        Ok(file)
    }

    async fn open_checksums(
        &self,
        job: &Job,
        subfile: &Subfile<'_, S>,
        buffer: &mut [u8],
    ) -> Result<(), Fault> {
        let Some(index) = subfile.checksums else { return Ok(()) };
        let makes = Command::NEW | Command::RENEWS;
        let name = self.fetch_name(job.client, job.command.extra, buffer).await?;
        match self.open_file(index, name, &job.command, makes).await {
            Err(Fault::Storage(ENOENT)) => return Err(Fault::ChecksumFile),
            opened => opened?,
        };
        let outcome = match job.command.has(makes) {
            true => subfile.reset_checksums().await,
            false => subfile.check_header().await,
        };
        if outcome.is_err() {
            self.storage.close(index).await?;
        }
        outcome
    }

    /// Opens `name` as `command` says. It is made if the command has one of the flags `makes`.
    async fn open_file(
        &self,
        index: FileIndex,
        name: Name<'_>,
        command: &Command,
        makes: u16,
    ) -> Result<u64, Fault> {
        let mut access = Access::default();
        access.is_writable = command.has(Command::WRITABLE);
        access.new_mode = command.has(makes).then_some(command.bytes as u16 & ALLOWED_MODE);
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
