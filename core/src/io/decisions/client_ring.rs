//! What a client has sent to an offload service, and must send again if that service restarts.
//!
//! Commands get their ids and their bytes of the arena in turn, and both come free in the same
//! order. Transfers that are adjacent in a file are thus adjacent in memory too.
//!
//! Repeating the unanswered commands in their order gives the right bytes. A service lets a
//! conflicting command start only once the client can see the earlier one's answer, so no command
//! is repeated after a later one has changed its range.

use heapless::Deque;

use super::window::{ARENA, DEPTH};
use crate::io::offload::Outage;
use crate::io::v2::{Command, Operation};

const ARENA_BYTES: u64 = (ARENA.end - ARENA.start) as u64;
/// The most bytes that a client's long commands may cover. Its share has room for four such
/// commands, and the room of one is left to short commands.
const MAX_LONG_BYTES: u64 = 3 * Command::MAX_LONG_BYTES;

/// A client checks this many bytes of reads at a time, while the service works on the next.
const CHECK_STEP_BYTES: u64 = 512 << 10;

#[inline]
fn unchecked_bytes(command: &Command) -> u64 {
    let is_checked_read = command.operation == Operation::Read && command.has_checksum_list();
    if is_checked_read { command.bytes } else { 0 }
}

#[inline]
fn long_bytes(command: &Command) -> u64 {
    if command.operation.is_long() { command.bytes.min(Command::MAX_LONG_BYTES) } else { 0 }
}

#[derive(Debug)]
struct Sent<T> {
    /// Where the command's bytes start and end. These positions count on when the arena wraps
    /// around.
    start: u64,
    end: u64,
    command: Command,
    /// The caller's note, or `None` once the command has been answered.
    note: Option<T>,
}

/// A client's commands under way, each with a note `T` that comes back with its answer.
#[derive(Debug)]
pub struct ClientRing<T> {
    /// The commands from the oldest unanswered one on.
    sent: Deque<Sent<T>, DEPTH>,
    next_id: u32,
    unanswered_count: u32,
    /// The bytes that the unanswered long commands cover.
    long_bytes: u64,
    /// The bytes of the unanswered reads whose checksums the client will check.
    unchecked_bytes: u64,
}

impl<T> Default for ClientRing<T> {
    fn default() -> Self {
        Self {
            sent: Deque::new(),
            next_id: 0,
            unanswered_count: 0,
            long_bytes: 0,
            unchecked_bytes: 0,
        }
    }
}

impl<T> ClientRing<T> {
    /// Returns the number of commands that have no answer yet.
    pub fn unanswered_count(&self) -> u32 {
        self.unanswered_count
    }

    /// Returns the most answers that a client should sleep through.
    pub fn max_sleep_count(&self) -> u32 {
        let step_count = self.unchecked_bytes.div_ceil(CHECK_STEP_BYTES).max(1);
        u64::from(self.unanswered_count).div_ceil(step_count) as u32
    }

    /// Returns whether the long commands under way leave room for `command`. A service takes a
    /// client's commands in order, so a short one waits for the long ones beyond the client's
    /// share.
    pub fn welcomes(&self, command: &Command) -> bool {
        self.long_bytes + long_bytes(command) <= MAX_LONG_BYTES
    }

    /// Gives `command` its id, and room in the arena for its `extra`. Its `data` gets room too,
    /// unless it has an offset already.
    ///
    /// # Errors
    /// Gives the note back if the ring or the arena is full.
    #[inline]
    pub fn push(&mut self, mut command: Command, note: T) -> Result<Command, T> {
        let data_bytes = if command.data.offset == 0 { command.data.bytes } else { 0 };
        let bytes = u64::from(data_bytes) + u64::from(command.extra.bytes);
        let next = self.sent.back().map_or(0, |last| last.end);
        let is_split = next % ARENA_BYTES + bytes > ARENA_BYTES;
        let start = if is_split { next.next_multiple_of(ARENA_BYTES) } else { next };
        let oldest = self.sent.front().map_or(start, |first| first.start);
        if start + bytes - oldest > ARENA_BYTES || self.sent.is_full() {
            return Err(note);
        }
        let offset = ARENA.start + (start % ARENA_BYTES) as u32;
        if command.data.offset == 0 {
            command.data.offset = offset;
        }
        command.extra.offset = offset + data_bytes;
        command.id = self.next_id;
        self.next_id = self.next_id.wrapping_add(1);
        self.unanswered_count += 1;
        self.long_bytes += long_bytes(&command);
        self.unchecked_bytes += unchecked_bytes(&command);
        let sent = Sent { start, end: start + bytes, command, note: Some(note) };
        assert!(self.sent.push_back(sent).is_ok());
        Ok(command)
    }

    /// Takes the answer to command `id`. Its bytes stay in the arena until the next push.
    ///
    /// # Errors
    /// If no such command waits for an answer.
    #[inline]
    pub fn handle_answer(&mut self, id: u32) -> Result<(Command, T), Outage> {
        let oldest_id = self.next_id.wrapping_sub(self.sent.len() as u32);
        let sent = self.sent.get_mut(id.wrapping_sub(oldest_id) as usize).ok_or(Outage::Garbled)?;
        let command = sent.command;
        let note = sent.note.take().ok_or(Outage::Garbled)?;
        self.unanswered_count -= 1;
        self.long_bytes -= long_bytes(&command);
        self.unchecked_bytes -= unchecked_bytes(&command);
        while self.sent.front().is_some_and(|first| first.note.is_none()) {
            self.sent.pop_front();
        }
        Ok((command, note))
    }

    /// Returns the commands to send to a service that has restarted, in order.
    pub fn repeats(&self) -> impl Iterator<Item = Command> {
        let unanswered = self.sent.iter().filter(|sent| sent.note.is_some());
        unanswered.map(|Sent { command, .. }| Command {
            flags: command.flags | Command::REPEATED,
            ..*command
        })
    }

    /// Gives up on the oldest unanswered command, and returns it.
    pub fn abandon_one(&mut self) -> Option<(Command, T)> {
        let id = self.sent.front()?.command.id;
        self.handle_answer(id).ok()
    }
}
