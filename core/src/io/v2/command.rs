//! What a client asks of a concentrator.

use crate::io::offload::Place;
use crate::io::{Fault, FileId, Op, Request, SubfileIndex, Target};
use crate::wire;

const WORD_COUNT: usize = 8;

/// What a [`Command`] asks for. The *range* is its `bytes` from its `offset` on, in its subfile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Operation {
    /// Reads the range into `data`. If `extra` is not empty, it gets the CRC-32C of each piece.
    Read = 1,
    /// Writes `data` to the range. If `extra` is not empty, it holds the CRC-32C of each piece.
    Write,
    /// Sets the length to `offset`. With checksums, a long cut may stop early, and answers with the
    /// bytes that are left. The client then repeats it.
    Truncate,
    /// Answers with the length.
    Size,
    /// Puts all earlier writes on the medium.
    Sync,
    /// Opens the name in `data` as the handle that `target` names, with the checksum file that
    /// `extra` may name. A new file gets the permissions `bytes`. Answers with the file's identity.
    Open,
    /// Closes a handle on which no command is unanswered.
    Close,
    /// Puts the service's counters into `data`, and answers with their length.
    Status,
    /// Answers with the CRC-32C of the range.
    Crc32c,
    /// Answers with the CRC-32 of the range, as zlib computes it.
    Crc32,
    /// Counts the values that `extra` describes, puts the summary into `data`, and answers with its
    /// length.
    Scan,
    /// Reads the runs that `extra` describes into `data`, and answers with their length.
    Gather,
    /// Copies the range to `destination`, from `destination_offset` on.
    Copy,
    /// Lists in `data` the parts of the range that fail their checksums, and answers with the
    /// list's length.
    Verify,
    /// Stores the checksums of the range as it is now.
    Renew,
    /// Answers with the length that the subfile or its checksums cover, whichever is greater.
    Coverage,
}

impl Operation {
    const ALL: [Self; 16] = [
        Self::Read,
        Self::Write,
        Self::Truncate,
        Self::Size,
        Self::Sync,
        Self::Open,
        Self::Close,
        Self::Status,
        Self::Crc32c,
        Self::Crc32,
        Self::Scan,
        Self::Gather,
        Self::Copy,
        Self::Verify,
        Self::Renew,
        Self::Coverage,
    ];

    /// Returns whether the operation is work near storage, which reads far more than it returns and
    /// so may take long.
    #[inline]
    pub fn is_long(self) -> bool {
        use Operation::*;
        matches!(self, Crc32c | Crc32 | Scan | Gather | Copy | Verify | Renew)
    }

    /// Returns whether `data` travels to the concentrator, and not from it.
    #[inline]
    pub fn sends_data(self) -> bool {
        matches!(self, Self::Write | Self::Open)
    }

    /// Returns whether `extra` travels to the concentrator, and not from it.
    #[inline]
    pub fn sends_extra(self) -> bool {
        self != Self::Read
    }
}

/// One request. Its numbers have not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The number that the client has given the command, which comes back in the answer.
    pub id: u32,
    /// What to do.
    pub operation: Operation,
    /// Any of the flags below.
    pub flags: u16,
    /// The subfile. At an offload service, the file is a handle and the subfile is zero.
    pub target: Target,
    /// The first byte of the range.
    pub offset: u64,
    /// The length of the range.
    pub bytes: u64,
    /// The bytes that are transferred, or the room for a result.
    pub data: Place,
    /// Checksums, or arguments.
    pub extra: Place,
    /// The subfile that a copy writes.
    pub destination: Target,
    /// Where in that subfile the copy starts.
    pub destination_offset: u64,
}

impl Command {
    /// The file is opened for writing too.
    pub const WRITABLE: u16 = 1;
    /// Each write to the file that is opened is answered only once it is on the medium.
    pub const SYNCS_EACH_WRITE: u16 = 1 << 1;
    /// The file is made, and must not exist.
    pub const NEW: u16 = 1 << 2;
    /// The command was sent before, to a service that has ended. A new file may therefore exist.
    pub const REPEATED: u16 = 1 << 3;
    /// The checksum file is made, or emptied.
    pub const RENEWS: u16 = 1 << 4;
    /// A copy leaves out pages of zeros, because its destination has only zeros.
    pub const KEEPS_HOLES: u16 = 1 << 5;
    const KNOWN_FLAGS: u16 = (1 << 6) - 1;

    /// The longest range of work near storage. It bounds how long a conflicting write waits.
    pub const MAX_LONG_BYTES: u64 = 32 << 20;
    /// The longest result of work near storage.
    pub const MAX_RESULT_BYTES: usize = 256 << 10;

    /// Creates a command on `bytes` of `target` from `offset` on. All else is zero.
    #[inline]
    pub fn new(operation: Operation, target: Target, offset: u64, bytes: u64) -> Self {
        Self {
            id: 0,
            operation,
            flags: 0,
            target,
            offset,
            bytes,
            data: Place::default(),
            extra: Place::default(),
            destination: Target::default(),
            destination_offset: 0,
        }
    }

    /// Returns the bytes that this build needs for a command.
    pub const fn wire_bytes() -> usize {
        8 * WORD_COUNT
    }

    /// Returns whether `flag` is set.
    #[inline]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// Returns whether this is a read or a write that travels with a checksum for each piece.
    #[doc(hidden)]
    pub fn has_checksum_list(&self) -> bool {
        matches!(self.operation, Operation::Read | Operation::Write) && self.extra.bytes > 0
    }

    /// Returns whether this is the same transfer as `previous`, on the same subfile, and starts
    /// where that one ends.
    #[inline]
    pub fn continues(&self, previous: &Self) -> bool {
        matches!(self.operation, Operation::Read | Operation::Write)
            && (self.operation, self.target) == (previous.operation, previous.target)
            && self.offset == previous.offset + previous.bytes
    }

    /// Writes the command into `slot`, and zeros after it.
    ///
    /// # Panics
    /// If the slot has less than [`Self::wire_bytes`].
    #[inline]
    pub fn encode(&self, slot: &mut [u8]) {
        let target = |target: Target| wire::join(target.file.0, target.subfile.0);
        let place = |place: Place| wire::join(place.offset, place.bytes);
        let words: [u64; WORD_COUNT] = [
            wire::join(self.id, self.operation as u32 | u32::from(self.flags) << 16),
            target(self.target),
            self.offset,
            self.bytes,
            place(self.data),
            place(self.extra),
            target(self.destination),
            self.destination_offset,
        ];
        wire::write_words(&words, slot);
    }

    /// Reads a command from a peer.
    ///
    /// # Errors
    /// The id and the fault to answer with, if it asks for anything that this build does not know.
    #[inline]
    pub fn decode(slot: &[u8]) -> Result<Self, (u32, Fault)> {
        let [head, own, offset, bytes, data, extra, destination, destination_offset] =
            wire::read_words(slot);
        let (id, code_and_flags) = wire::split(head);
        let code = code_and_flags as u16;
        let flags = (code_and_flags >> 16) as u16;
        let unknown = (id, Fault::UnknownRequest);
        let operation = *Operation::ALL.get(usize::from(code).wrapping_sub(1)).ok_or(unknown)?;
        let has_later_words = slot.iter().skip(Self::wire_bytes()).any(|&byte| byte != 0);
        if flags & !Self::KNOWN_FLAGS != 0 || has_later_words {
            return Err(unknown);
        }
        let target = |word| {
            let (file, subfile) = wire::split(word);
            Target { file: FileId(file), subfile: SubfileIndex(subfile) }
        };
        let place = |word| {
            let (offset, bytes) = wire::split(word);
            Place { offset, bytes }
        };
        Ok(Self {
            id,
            operation,
            flags,
            target: target(own),
            offset,
            bytes,
            data: place(data),
            extra: place(extra),
            destination: target(destination),
            destination_offset,
        })
    }

    /// Returns the request of version 1 that asks for the same, if there is one.
    pub fn to_request(&self) -> Option<Request> {
        let Self { offset, bytes, .. } = *self;
        let op = match self.operation {
            Operation::Read => Op::Read { offset, bytes },
            Operation::Write => Op::Write { offset, bytes },
            Operation::Truncate => Op::Truncate { bytes: offset },
            Operation::Size => Op::Size,
            Operation::Sync => Op::Sync,
            _ => return None,
        };
        Request::new(self.id, self.target, op).ok()
    }
}

impl From<Request> for Command {
    fn from(request: Request) -> Self {
        let (operation, offset, bytes) = match request.op() {
            Op::Read { offset, bytes } => (Operation::Read, offset, bytes),
            Op::Write { offset, bytes } => (Operation::Write, offset, bytes),
            Op::Truncate { bytes } => (Operation::Truncate, bytes, 0),
            Op::Size => (Operation::Size, 0, 0),
            Op::Sync => (Operation::Sync, 0, 0),
        };
        Self { id: request.id(), ..Self::new(operation, request.target(), offset, bytes) }
    }
}
