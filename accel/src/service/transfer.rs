//! Serves short commands. The bytes of a transfer pass through the worker's buffer, a part at a
//! time.

use gabion_core::io::Fault;
use gabion_core::io::driver::checksums::{PIECE_BYTES, SUM_BYTES, list_bytes};
use gabion_core::io::driver::share_outcome;
use gabion_core::io::driver::window::MAX_TRANSFER_BYTES;
use gabion_core::io::v2::{Command, Operation};
use lock_api::RawMutex;

use super::port::{Board, CopyEngine, Storage};
use super::state::{Job, Task};
use super::worker::Worker;
use crate::near::Subfile;

const MAX_LIST_BYTES: usize = MAX_TRANSFER_BYTES as usize / PIECE_BYTES * SUM_BYTES;

/// Whether two commands of one client can be served as one: they are adjacent in the file and in
/// the client's memory.
fn is_joined(first: &Job, second: &Job) -> bool {
    let (file, first, second) = (first.file, &first.command, &second.command);
    second.continues(first)
        && first.data.offset + first.data.bytes == second.data.offset
        && !file.has_checksums
}

impl<R, E, S, B, const CLIENTS: usize> Worker<'_, R, E, S, B, CLIENTS>
where
    R: RawMutex,
    E: CopyEngine,
    S: Storage,
    B: Board,
{
    /// Serves `tasks`, which are one client's, and sets their outcomes.
    pub(super) async fn serve(&self, tasks: &mut [Task], buffer: &mut [u8]) {
        for joined in tasks.chunk_by_mut(|a, b| is_joined(&a.job, &b.job)) {
            let mut whole = joined[0].job;
            whole.command.bytes = joined.iter().map(|task| task.job.command.bytes).sum();
            let mut outcome_of = share_outcome(self.call(&whole, buffer).await);
            for task in joined {
                task.outcome = outcome_of(&task.job.command);
            }
        }
    }

    /// An error comes with the bytes that were transferred before it.
    async fn call(&self, job: &Job, buffer: &mut [u8]) -> Result<u64, (u64, Fault)> {
        let subfile = self.subfile(job.client, job.command.target.file, job.file);
        let outcome = match job.command.operation {
            Operation::Read | Operation::Write => {
                self.transfer(job, &subfile, buffer).await?;
                let must_sync =
                    job.command.operation == Operation::Write && job.file.syncs_each_write;
                if must_sync { subfile.sync().await.map(|()| 0) } else { Ok(0) }
            }
            Operation::Truncate => subfile.truncate(job.command.offset).await,
            Operation::Sync => subfile.sync().await.map(|()| 0),
            Operation::Size => subfile.size().await,
            Operation::Coverage => subfile.coverage().await,
            _ => Err(Fault::UnknownRequest),
        };
        outcome.map_err(|fault| (0, fault))
    }

    async fn transfer(
        &self,
        job: &Job,
        subfile: &Subfile<'_, S>,
        buffer: &mut [u8],
    ) -> Result<(), (u64, Fault)> {
        let mut part = job.command;
        let mut list = [0; MAX_LIST_BYTES];
        let mut done_bytes = 0;
        while done_bytes < job.command.bytes {
            // With checksums, each part but the last ends where a piece does.
            let skew_bytes =
                if job.file.has_checksums { part.offset % PIECE_BYTES as u64 } else { 0 };
            let bytes = (job.command.bytes - done_bytes).min(buffer.len() as u64 - skew_bytes);
            let list_len = if part.extra.bytes > 0 { list_bytes(part.offset, bytes) } else { 0 };
            let (data, list) = (&mut buffer[..bytes as usize], &mut list[..list_len as usize]);
            let outcome = match part.operation {
                Operation::Read => self.read(job.client, &part, subfile, data, list).await,
                _ => self.write(job.client, &part, subfile, data, list).await,
            };
            outcome.map_err(|(bytes, fault)| (done_bytes + bytes, fault))?;
            done_bytes += bytes;
            part.offset += bytes;
            part.data.offset += bytes as u32;
            part.extra.offset += list_len as u32;
        }
        Ok(())
    }

    async fn read(
        &self,
        client: usize,
        part: &Command,
        subfile: &Subfile<'_, S>,
        data: &mut [u8],
        list: &mut [u8],
    ) -> Result<(), (u64, Fault)> {
        // Bytes that were read but have not reached the client do not count as transferred.
        let unsent = |fault| (0, fault);
        subfile.read_unchecked(part.offset, data).await.map_err(|(_, fault)| unsent(fault))?;
        subfile.check_read(part.offset, data, list).await.map_err(unsent)?;
        if !list.is_empty() {
            self.engine.store(client, part.extra.offset, list).await.map_err(unsent)?;
        }
        self.engine.store(client, part.data.offset, data).await.map_err(unsent)
    }

    async fn write(
        &self,
        client: usize,
        part: &Command,
        subfile: &Subfile<'_, S>,
        data: &mut [u8],
        list: &mut [u8],
    ) -> Result<(), (u64, Fault)> {
        let unwritten = |fault| (0, fault);
        if !list.is_empty() {
            self.engine.fetch(client, part.extra.offset, list).await.map_err(unwritten)?;
        }
        self.engine.fetch(client, part.data.offset, data).await.map_err(unwritten)?;
        subfile.write(part.offset, data, list).await
    }
}
