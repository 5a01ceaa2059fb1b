//! Serves short commands. The bytes of a transfer pass through the worker's buffer, a part at a
//! time.

use gabion_core::driver::io::checksums::{PIECE_BYTES, SUM_BYTES, list_bytes};
use gabion_core::driver::io::window::MAX_TRANSFER_BYTES;
use gabion_core::driver::io::{Fault, checksums, share_command_outcome};
use gabion_core::io::v2::{Command, Operation};
use lock_api::RawMutex;

use super::port::{Board, CopyEngine, Storage};
use super::state::{ClientCommand, Task};
use super::worker::Worker;
use crate::near::Subfile;

const MAX_LIST_BYTES: usize = MAX_TRANSFER_BYTES as usize / PIECE_BYTES * SUM_BYTES;

/// Returns whether two commands of one client can be served as one: they are adjacent in the file
/// and in the client's memory.
fn is_joined(first: &ClientCommand, second: &ClientCommand) -> bool {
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
        for joined in tasks.chunk_by_mut(|a, b| is_joined(&a.taken, &b.taken)) {
            let mut whole = joined[0].taken;
            whole.command.bytes = joined.iter().map(|task| task.taken.command.bytes).sum();
            let mut outcome_of = share_command_outcome(self.call(&whole, buffer).await);
            for task in joined {
                task.outcome = outcome_of(&task.taken.command);
            }
        }
    }

    /// Makes the storage call for `taken`. An error comes with the number of bytes that were
    /// transferred before it.
    async fn call(&self, taken: &ClientCommand, buffer: &mut [u8]) -> Result<u64, (u64, Fault)> {
        let subfile = self.subfile(taken.client, taken.command.target.file, taken.file);
        let outcome = match taken.command.operation {
            Operation::Read | Operation::Write => {
                self.transfer(taken, &subfile, buffer).await?;
                let must_sync =
                    taken.command.operation == Operation::Write && taken.file.syncs_each_write;
                if must_sync { subfile.sync().await.map(|()| 0) } else { Ok(0) }
            }
            Operation::Truncate => subfile.truncate(taken.command.offset).await,
            Operation::Sync => subfile.sync().await.map(|()| 0),
            Operation::Size => subfile.size().await,
            Operation::Coverage => subfile.coverage().await,
            _ => Err(Fault::UnknownRequest),
        };
        outcome.map_err(|fault| (0, fault))
    }

    async fn transfer(
        &self,
        taken: &ClientCommand,
        subfile: &Subfile<'_, S>,
        buffer: &mut [u8],
    ) -> Result<(), (u64, Fault)> {
        let mut part = taken.command;
        let mut list = [0; MAX_LIST_BYTES];
        let mut done_bytes = 0;
        while done_bytes < taken.command.bytes {
            // With checksums, each part but the last ends where a piece does.
            let mut room_bytes = buffer.len() as u64;
            if taken.file.has_checksums {
                room_bytes = checksums::bytes_to_piece_end(part.offset, room_bytes);
            }
            let bytes = (taken.command.bytes - done_bytes).min(room_bytes);
            let list_len =
                if part.has_checksum_list() { list_bytes(part.offset, bytes) } else { 0 };
            let (data, list) = (&mut buffer[..bytes as usize], &mut list[..list_len as usize]);
            let outcome = match part.operation {
                Operation::Read => self.read(taken.client, &part, subfile, data, list).await,
                _ => self.write(taken.client, &part, subfile, data, list).await,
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
