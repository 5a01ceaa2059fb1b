//! Small messages, packed one after another into a batch.
//!
//! A record is a 16-byte header and a payload padded to 16 bytes, so every payload in an aligned
//! batch can be read in place as a slice of numbers.

use super::link::Steps;
use super::{BlockId, Neighbor};
use crate::wire;

/// Who sent a message, to whom, and where it stands among the sender's messages of the round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender, as the receiver sees it.
    pub from: Neighbor,
    /// The receiver.
    pub to: BlockId,
    /// How many messages the sender had sent before in this round.
    pub sequence: u32,
}

impl Envelope {
    /// Returns the key by which a block sees its messages: by sender, then in order of sending.
    #[inline]
    pub fn order(&self) -> u64 {
        wire::join(self.sequence, self.from.block.0)
    }

    /// Returns the envelope by itself, as it travels and is stored.
    pub fn to_bytes(&self) -> [u8; 16] {
        wire::to_bytes(self.encode(0))
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8; 16]) -> Self {
        Self::decode(wire::to_words(bytes)).0
    }

    #[inline]
    pub(super) fn encode(&self, payload_bytes: u16) -> [u64; 2] {
        let [low, high] = payload_bytes.to_le_bytes();
        let rest = u32::from_le_bytes([low, high, self.from.direction.0, self.from.wrap.0]);
        [self.order(), wire::join(self.to.0, rest)]
    }

    #[inline]
    pub(super) fn decode([order, target]: [u64; 2]) -> (Self, u16) {
        let (sequence, from) = wire::split(order);
        let (to, rest) = wire::split(target);
        let [low, high, direction, wrap] = rest.to_le_bytes();
        let from =
            Neighbor { block: BlockId(from), direction: Steps(direction), wrap: Steps(wrap) };
        (Self { from, to: BlockId(to), sequence }, u16::from_le_bytes([low, high]))
    }
}

/// One message inside a batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    envelope: Envelope,
    payload_bytes: usize,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// The size of a header, and the alignment of records within a batch.
    pub const HEADER_BYTES: usize = 16;

    /// Returns the space that a record with this much payload takes.
    #[inline]
    pub const fn size_for(payload_bytes: usize) -> usize {
        Self::HEADER_BYTES + payload_bytes.next_multiple_of(Self::HEADER_BYTES)
    }

    /// Returns the header to put before a payload.
    #[inline]
    pub fn header(envelope: &Envelope, payload_bytes: u16) -> [u8; 16] {
        wire::to_bytes(envelope.encode(payload_bytes))
    }

    /// Creates the record at the start of `bytes`, or `None` if it is cut short.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (envelope, payload_bytes) =
            Envelope::decode(wire::to_words(bytes.first_chunk::<16>()?));
        let payload_bytes = usize::from(payload_bytes);
        Some(Self { envelope, payload_bytes, bytes: bytes.get(..Self::size_for(payload_bytes))? })
    }

    /// Returns the message's sender and receiver.
    #[inline]
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Returns the bytes that were sent.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[Self::HEADER_BYTES..][..self.payload_bytes]
    }

    /// Returns the whole record, to copy it into another batch.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

/// The records of a batch, each with its offset. It stops at a record that is cut short.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    batch: &'a [u8],
    offset: usize,
}

impl<'a> Records<'a> {
    /// Starts at the first record of `batch`.
    #[inline]
    pub fn new(batch: &'a [u8]) -> Self {
        Self { batch, offset: 0 }
    }

    /// Returns whether every byte of the batch has been read as a record.
    pub fn is_exhausted(&self) -> bool {
        self.offset == self.batch.len()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = (usize, Record<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset;
        let record = Record::parse(&self.batch[self.offset..])?;
        self.offset += record.bytes.len();
        Some((offset, record))
    }
}
