//! The packets between clients and concentrators.

use gabion_core::Head;
use gabion_core::io::FileId;
use gabion_core::io::v2::Command;

use super::errand::Run;
use crate::transport::{Buffer, Channel, Packet};
use crate::{Error, Result};

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Label {
    /// This many commands, and then for each in order the `data` and the `extra` that it sends.
    Requests { count: usize, is_granted: bool },
    /// This many answers, and then for each in order the `data` and the `extra` that it returns.
    Replies(usize),
    /// The sender has dropped its handle on the file without closing it.
    Dropped(FileId),
    /// A run of [`Order`](super::control::Order)s, each with its rank. The first is the receiver's.
    Orders(Run),
    /// The answers to that run.
    Answers(Run),
    /// The sender has a batch of requests that takes these bytes, and waits for a grant.
    Ask { serial: u64, bytes: u64 },
    /// The sender has room for the batch of that serial number.
    Grant(u64),
}

impl Label {
    pub(super) fn on(self, body: Buffer) -> Packet {
        let head = match self {
            Self::Requests { count, is_granted } => [1, count as u64, is_granted.into(), 0],
            Self::Replies(count) => [2, count as u64, 0, 0],
            Self::Dropped(file) => [3, file.0.into(), 0, 0],
            Self::Orders(Run { errand, index }) => [4, errand, index as u64, 0],
            Self::Answers(Run { errand, index }) => [5, errand, index as u64, 0],
            Self::Ask { serial, bytes } => [6, serial, bytes, 0],
            Self::Grant(serial) => [7, serial, 0, 0],
        };
        Packet { channel: Channel::IO, head, body: body.into() }
    }

    pub(super) fn of(head: Head) -> Result<Self> {
        match head {
            [1, count, flag, _] => {
                Ok(Self::Requests { count: count as usize, is_granted: flag != 0 })
            }
            [2, count, ..] => Ok(Self::Replies(count as usize)),
            [3, file, ..] => Ok(Self::Dropped(FileId(file as u32))),
            [4, errand, index, _] => Ok(Self::Orders(Run { errand, index: index as usize })),
            [5, errand, index, _] => Ok(Self::Answers(Run { errand, index: index as usize })),
            [6, serial, bytes, _] => Ok(Self::Ask { serial, bytes }),
            [7, serial, ..] => Ok(Self::Grant(serial)),
            _ => Err(damaged()),
        }
    }
}

/// Where the bytes behind `count` headers of `size` start.
///
/// That is on a cache line. Some AMD processors copy between the page cache and an address just
/// after the start of a page at a fraction of their speed.
pub(super) fn data_offset(count: usize, size: usize) -> usize {
    count.saturating_mul(size).checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX)
}

/// The room that the `extra` of `command` takes in a packet. What follows stays on a cache line.
pub(super) fn extra_bytes(command: &Command) -> usize {
    (command.extra.bytes as usize).next_multiple_of(LINE_BYTES)
}

/// Cuts a body into its `count` headers and the bytes after them.
pub(super) fn split<const N: usize>(body: &[u8], count: usize) -> Result<(&[[u8; N]], &[u8])> {
    let (headers, rest) = body.split_at_checked(data_offset(count, N)).ok_or_else(damaged)?;
    Ok((&headers.as_chunks().0[..count], rest))
}

pub(super) fn damaged() -> Error {
    Error::transport("an I/O packet is damaged")
}
