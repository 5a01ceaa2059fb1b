//! Whether a command may enter a concentrator's queue, and what it must keep its order with.

use core::ops::Range;

use super::checksums;
use super::window::MAX_TRANSFER_BYTES;
use crate::io::v2::{Command, Operation};
use crate::io::{Credit, Fault, FileId, Op, Request, SubfileIndex, Target};
use crate::wire;

const EBADF: u16 = 9;

/// What a concentrator knows of a subfile that a client has open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenFile {
    /// The same for all handles on one file, so that their commands keep their order.
    pub identity: u64,
    /// Whether the subfile may be written and truncated.
    pub is_writable: bool,
    /// Whether a write is answered only once it is on the medium.
    pub syncs_each_write: bool,
    /// Whether the subfile has a checksum file.
    pub has_checksums: bool,
}

/// What one client has in a concentrator.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    pub(super) credit: Credit,
    /// The number of the client's commands that wait or run.
    pub(super) command_count: u32,
}

impl Account {
    /// Creates the account of a client that has sent nothing.
    pub fn new(credit: Credit) -> Self {
        Self { credit, command_count: 0 }
    }
}

/// A range that a command reads or writes.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) request: Request,
    /// The range that conflicts with other commands. With checksums, it covers every piece that the
    /// request touches.
    pub(super) span: Range<u128>,
}

/// A command that has been checked and paid for.
#[derive(Debug)]
pub struct Admitted {
    pub(super) claim: Claim,
    /// The destination of a copy.
    pub(super) second_claim: Option<Claim>,
    pub(super) is_long: bool,
    pub(super) cost_bytes: u64,
}

impl Claim {
    #[inline]
    fn new(file: OpenFile, op: Op) -> Result<Self, Fault> {
        if matches!(op, Op::Write { .. } | Op::Truncate { .. }) && !file.is_writable {
            return Err(Fault::Storage(EBADF));
        }
        let (low, high) = wire::split(file.identity);
        let target = Target { file: FileId(low), subfile: SubfileIndex(high) };
        let request = Request::new(0, target, op)?;
        let mut span = request.span();
        if file.has_checksums {
            let piece_bytes = checksums::PIECE_BYTES as u128;
            span = span.start - span.start % piece_bytes..span.end.next_multiple_of(piece_bytes);
        }
        Ok(Self { request, span })
    }
}

impl Admitted {
    /// Checks `command`, which is about `file`. A copy writes `destination`.
    #[inline]
    pub(super) fn new(
        command: &Command,
        file: OpenFile,
        destination: Option<OpenFile>,
    ) -> Result<Self, Fault> {
        use Operation::*;
        let Command { operation, offset, bytes, .. } = *command;
        check_lengths(command, file)?;
        let op = match operation {
            Read | Crc32c | Crc32 | Scan | Gather | Copy | Verify => Op::Read { offset, bytes },
            Write | Renew => Op::Write { offset, bytes },
            Truncate => Op::Truncate { bytes: offset },
            Size | Coverage => Op::Size,
            Sync => Op::Sync,
            Open | Close | Status => return Err(Fault::UnknownRequest),
        };
        let claim = Claim::new(file, op)?;
        let own = Self { claim, second_claim: None, is_long: operation.is_long(), cost_bytes: 0 };
        match operation {
            Copy => own.with_destination(command, file, destination.ok_or(Fault::NotOpen)?),
            _ => Ok(own),
        }
    }

    fn with_destination(
        self,
        command: &Command,
        source: OpenFile,
        destination: OpenFile,
    ) -> Result<Self, Fault> {
        let Command { destination_offset: offset, bytes, .. } = *command;
        let mut second = Claim::new(destination, Op::Write { offset, bytes })?;
        if source.identity != destination.identity {
            return Ok(Self { second_claim: Some(second), ..self });
        }
        if command.offset.abs_diff(offset) < bytes {
            return Err(Fault::Overlap);
        }
        // Two claims on one piece would wait for each other, so one covers both ranges.
        let first = self.claim.span;
        second.span = first.start.min(second.span.start)..first.end.max(second.span.end);
        Ok(Self { claim: second, ..self })
    }
}

#[inline]
fn check_lengths(command: &Command, file: OpenFile) -> Result<(), Fault> {
    let Command { operation, offset, bytes, data, extra, .. } = *command;
    let is_valid = match operation {
        Operation::Read | Operation::Write if file.has_checksums => {
            let lengths = [0, checksums::list_bytes(offset, bytes)];
            bytes <= MAX_TRANSFER_BYTES && lengths.contains(&extra.bytes.into())
        }
        Operation::Read | Operation::Write => extra.bytes == 0,
        Operation::Verify | Operation::Renew if !file.has_checksums => false,
        // The runs of a gather may lie far apart, so their number is bounded instead.
        Operation::Gather => data.bytes as usize <= Command::MAX_RESULT_BYTES,
        _ if operation.is_long() => {
            bytes <= Command::MAX_LONG_BYTES && data.bytes as usize <= Command::MAX_RESULT_BYTES
        }
        _ => bytes == 0,
    };
    if is_valid { Ok(()) } else { Err(Fault::BadArguments) }
}
