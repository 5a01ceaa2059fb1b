//! The packets between clients and concentrators.

use gabion_core::Head;
use gabion_core::io::FileId;

use crate::transport::{Buffer, Channel, Packet};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Label {
    /// This many requests, and then the bytes of the writes among them, in order.
    Requests(usize),
    /// This many replies, and then the bytes of the reads among them, in order.
    Replies(usize),
    /// The sender has dropped its handle on the file without closing it.
    Dropped(FileId),
    /// An [`Order`](super::control::Order) with this serial number.
    Order(u64),
    /// The answer to that order.
    Answer(u64),
}

impl Label {
    pub(super) fn on(self, body: Buffer) -> Packet {
        let head = match self {
            Self::Requests(count) => [1, count as u64, 0, 0],
            Self::Replies(count) => [2, count as u64, 0, 0],
            Self::Dropped(file) => [3, file.0.into(), 0, 0],
            Self::Order(serial) => [4, serial, 0, 0],
            Self::Answer(serial) => [5, serial, 0, 0],
        };
        Packet { channel: Channel::IO, head, body: body.into() }
    }

    pub(super) fn of(head: Head) -> Result<Self> {
        match head {
            [1, count, ..] => Ok(Self::Requests(count as usize)),
            [2, count, ..] => Ok(Self::Replies(count as usize)),
            [3, file, ..] => Ok(Self::Dropped(FileId(file as u32))),
            [4, serial, ..] => Ok(Self::Order(serial)),
            [5, serial, ..] => Ok(Self::Answer(serial)),
            _ => Err(damaged()),
        }
    }
}

/// Cuts a body into its `count` headers and the bytes after them.
pub(super) fn split<const N: usize>(body: &[u8], count: usize) -> Result<(&[[u8; N]], &[u8])> {
    let (headers, rest) = body.split_at_checked(count.saturating_mul(N)).ok_or_else(damaged)?;
    Ok((headers.as_chunks().0, rest))
}

pub(super) fn damaged() -> Error {
    Error::transport("an I/O packet is damaged")
}
