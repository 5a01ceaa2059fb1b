//! What a client asks of an IOC, and the rule that says which requests must keep their order.

use core::ops::Range;

use super::{Fault, MAX_FILE_BYTES, SubfileIndex};
use crate::wire;

/// An open set, as its IOCs know it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct FileId(pub u32);

/// The subfile that a request is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Target {
    /// The open set.
    pub file: FileId,
    /// The subfile within it.
    pub subfile: SubfileIndex,
}

/// An operation on one subfile. Offsets are the subfile's own. A driver answers one that it does
/// not know with [`Fault::UnknownRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Op {
    /// Reads a range. What lies past the end reads as zeros.
    Read {
        /// The first byte.
        offset: u64,
        /// The length, which is not zero.
        bytes: u64,
    },
    /// Writes a range.
    Write {
        /// The first byte.
        offset: u64,
        /// The length, which is not zero.
        bytes: u64,
    },
    /// Sets the length.
    Truncate {
        /// The new length.
        bytes: u64,
    },
    /// Asks for the length.
    Size,
    /// Puts all earlier writes on the medium.
    Sync,
}

/// An [`Op`] without its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Kind {
    /// [`Op::Read`].
    Read,
    /// [`Op::Write`].
    Write,
    /// [`Op::Truncate`].
    Truncate,
    /// [`Op::Size`].
    Size,
    /// [`Op::Sync`].
    Sync,
}

impl Kind {
    pub(super) const COUNT: usize = 5;
}

/// A request whose range is known to lie within a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Request {
    id: u32,
    target: Target,
    kind: Kind,
    offset: u64,
    bytes: u64,
}

impl Request {
    /// The size of a request on the wire.
    pub const WIRE_BYTES: usize = 32;

    /// Makes a request. The client chooses `id`, and finds it again in the reply.
    ///
    /// # Errors
    /// [`Fault::Range`] if a transfer is empty, or a range ends past [`MAX_FILE_BYTES`].
    #[inline]
    pub fn new(id: u32, target: Target, op: Op) -> Result<Self, Fault> {
        let (kind, offset, bytes) = match op {
            Op::Read { bytes: 0, .. } | Op::Write { bytes: 0, .. } => return Err(Fault::Range),
            Op::Read { offset, bytes } => (Kind::Read, offset, bytes),
            Op::Write { offset, bytes } => (Kind::Write, offset, bytes),
            Op::Truncate { bytes } => (Kind::Truncate, bytes, 0),
            Op::Size => (Kind::Size, 0, 0),
            Op::Sync => (Kind::Sync, 0, 0),
        };
        match offset.checked_add(bytes) {
            Some(..=MAX_FILE_BYTES) => Ok(Self { id, target, kind, offset, bytes }),
            _ => Err(Fault::Range),
        }
    }

    /// Returns the number that the client has given the request.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Returns this request with another id.
    #[inline]
    #[must_use]
    pub fn with_id(self, id: u32) -> Self {
        Self { id, ..self }
    }

    /// Returns this request for another subfile.
    #[inline]
    #[must_use]
    pub fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Returns the subfile that the request is about.
    #[inline]
    pub fn target(&self) -> Target {
        self.target
    }

    /// Returns the kind of operation.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Returns the operation.
    #[inline]
    pub fn op(&self) -> Op {
        let Self { offset, bytes, .. } = *self;
        match self.kind {
            Kind::Read => Op::Read { offset, bytes },
            Kind::Write => Op::Write { offset, bytes },
            Kind::Truncate => Op::Truncate { bytes: offset },
            Kind::Size => Op::Size,
            Kind::Sync => Op::Sync,
        }
    }

    /// Returns the number of bytes that the request reads or writes, which is zero for the other
    /// kinds.
    #[inline]
    pub fn transfer_bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns whether the two requests must run in their order of arrival: they name the same
    /// subfile, their ranges overlap, and one of them writes. Truncate, size and sync count as
    /// writing the whole subfile.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.span(), other.span());
        mine.start < theirs.end
            && theirs.start < mine.end
            && !(self.is_shared() && other.is_shared())
    }

    /// Returns whether this is the same kind of transfer as `previous`, and starts where that one
    /// ends.
    #[inline]
    pub fn continues(&self, previous: &Self) -> bool {
        self.bytes > 0
            && (self.kind, self.target) == (previous.kind, previous.target)
            && self.offset == previous.offset + previous.bytes
    }

    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        self.kind == Kind::Read
    }

    /// Returns the range that the request occupies on one number line, along which all subfiles lie
    /// end to end.
    #[inline]
    pub(super) fn span(&self) -> Range<u128> {
        let base = u128::from(wire::join(self.target.subfile.0, self.target.file.0)) << 64;
        let (offset, bytes) =
            if self.bytes > 0 { (self.offset, self.bytes) } else { (0, MAX_FILE_BYTES) };
        base + u128::from(offset)..base + u128::from(offset + bytes)
    }

    /// Returns the request as it travels.
    #[inline]
    pub fn encode(&self) -> [u8; Self::WIRE_BYTES] {
        let target = wire::join(self.target.file.0, self.target.subfile.0);
        wire::to_bytes([wire::join(self.id, self.kind as u32 + 1), target, self.offset, self.bytes])
    }

    /// Reads a request from a peer.
    ///
    /// # Errors
    /// The id and the fault to answer with, because a bad request is owed a reply too.
    #[inline]
    pub fn decode(bytes: &[u8; Self::WIRE_BYTES]) -> Result<Self, (u32, Fault)> {
        let [name, target, offset, bytes] = wire::to_words(bytes);
        let (id, code) = wire::split(name);
        let (file, subfile) = wire::split(target);
        let op = match code {
            1 => Op::Read { offset, bytes },
            2 => Op::Write { offset, bytes },
            3 => Op::Truncate { bytes: offset },
            4 => Op::Size,
            5 => Op::Sync,
            _ => return Err((id, Fault::UnknownRequest)),
        };
        let target = Target { file: FileId(file), subfile: SubfileIndex(subfile) };
        Self::new(id, target, op).map_err(|fault| (id, fault))
    }
}
