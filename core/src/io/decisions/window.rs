//! The layout of a client's *window*: the memory that an offload service copies from and to.
//!
//! The first page is the link's, for its doorbell. Commands and answers lie in rings. A client
//! keeps at most [`DEPTH`] commands unanswered, so neither ring needs its consumer's index.

use core::ops::Range;

use crate::io::v2::{Answer, Command};

/// The most unanswered commands of a client.
pub const DEPTH: usize = 512;
/// The size of a slot in the ring of commands.
pub const COMMAND_BYTES: usize = Command::wire_bytes();
/// The size of a slot in the ring of answers.
pub const ANSWER_BYTES: usize = Answer::wire_bytes();
/// Where a client puts the names of the files that it opens again after a restart.
pub const SPARE: Range<u32> = 56 << 10..64 << 10;
/// Where a client puts the bytes of its commands. Four of the longest transfers fit, with their
/// checksums.
pub const ARENA: Range<u32> = 64 << 10..1344 << 10;
/// The longest transfer of one command.
pub const MAX_TRANSFER_BYTES: u64 = 256 << 10;

const COMMANDS_OFFSET: usize = 4096;
const ANSWERS_OFFSET: usize = COMMANDS_OFFSET + DEPTH * COMMAND_BYTES;

// `docs/design/offload.md` has these offsets. A change to any of them needs a new version.
const _: () = assert!(ANSWERS_OFFSET == 36_864 && ANSWER_BYTES == 16);

/// Returns where the command with this `index` lies. Indices count all commands ever, and wrap at
/// 2^32.
#[inline]
pub fn command_offset(index: u32) -> u32 {
    (COMMANDS_OFFSET + index as usize % DEPTH * COMMAND_BYTES) as u32
}

/// Returns where the answer with this `index` lies.
#[inline]
pub fn answer_offset(index: u32) -> u32 {
    (ANSWERS_OFFSET + index as usize % DEPTH * ANSWER_BYTES) as u32
}

/// Returns how many slots lie between the one with this `index` and the end of its ring.
#[inline]
pub fn slots_to_end(index: u32) -> usize {
    DEPTH - index as usize % DEPTH
}
