//! The packets between clients and concentrators.

use gabion_core::Head;
use gabion_core::driver::io::FileId;
use gabion_core::io::v2::Command;

use super::orders::fanout::Branch;
use crate::transport::{Buffer, Channel, Packet};
use crate::{Error, Result};

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Header {
    /// This many commands. After them come the `data` and the `extra` that each sends, in order.
    Requests { count: usize, is_granted: bool },
    /// This many answers. After them come the `data` and the `extra` that each returns, in order.
    Replies(usize),
    /// The sender has dropped its handle on the file without closing it.
    Dropped(FileId),
    /// A branch of [`Order`](super::orders::execute::Order)s, each with its rank. The first is the
    /// receiver's.
    Orders(Branch),
    /// The answers to the orders of a branch.
    Answers(Branch),
    /// The sender has a batch of requests that takes these bytes, and waits for a grant.
    Ask { serial: u64, bytes: u64 },
    /// The sender has room for the batch of that serial number.
    Grant(u64),
}

impl Header {
    pub(super) fn on(self, body: Buffer) -> Packet {
        let head = match self {
            Self::Requests { count, is_granted } => [1, count as u64, is_granted.into(), 0],
            Self::Replies(count) => [2, count as u64, 0, 0],
            Self::Dropped(file) => [3, file.0.into(), 0, 0],
            Self::Orders(Branch { fanout, index }) => [4, fanout, index as u64, 0],
            Self::Answers(Branch { fanout, index }) => [5, fanout, index as u64, 0],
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
            [4, fanout, index, _] => Ok(Self::Orders(Branch { fanout, index: index as usize })),
            [5, fanout, index, _] => Ok(Self::Answers(Branch { fanout, index: index as usize })),
            [6, serial, bytes, _] => Ok(Self::Ask { serial, bytes }),
            [7, serial, ..] => Ok(Self::Grant(serial)),
            _ => Err(damaged()),
        }
    }
}

/// Returns where the bytes behind `count` headers of `size` start.
///
/// The bytes start on a cache line. Some AMD processors copy between the page cache and an address
/// just after the start of a page at a fraction of their speed.
pub(super) fn data_offset(count: usize, size: usize) -> usize {
    count.saturating_mul(size).checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX)
}

/// Returns the room that the `extra` of `command` takes in a packet. What follows stays on a cache
/// line.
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
