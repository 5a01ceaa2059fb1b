//! A client's end of one queue pair.
//!
//! Commands get their ids and their bytes of the arena in turn, and both come free in the same
//! order. Transfers that are adjacent in a file are thus adjacent in memory too.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use gabion_core::driver::io::Reply;
use gabion_core::io::offload::{Action, Command, Outage, Place};
use heapless::Deque;

use super::region::Pair;
use super::{Region, Span};

const ARENA_BYTES: u64 = Region::ARENA_BYTES as u64;

#[derive(Debug)]
struct Sent<T> {
    /// Where the command's bytes start. The position counts on when the arena wraps around.
    position: u64,
    place: Place,
    /// The caller's note, or `None` once the command has been answered.
    note: Option<T>,
}

/// A client's commands under way, each with a note `T` that comes back with its reply. Every call
/// must be given the same region.
#[derive(Debug)]
pub struct ClientEnd<T> {
    index: usize,
    session: u64,
    /// The commands from the oldest unanswered one on.
    sent: Deque<Sent<T>, { Region::DEPTH }>,
    sent_count: u32,
    answer_count: u32,
    alarm: u32,
}

impl<T> ClientEnd<T> {
    /// Asks for queue pair `index`, which the caller must have made its own. Yields nothing while
    /// the service is starting. Press the doorbell, and wait until the end [is
    /// open](Self::is_open).
    ///
    /// # Errors
    /// If the service has crashed.
    pub fn attach(region: &Region, index: usize) -> Result<Option<Self>, Outage> {
        if !region.is_serving()? {
            return Ok(None);
        }
        let session = region.new_session();
        region.sessions.0[index].store(session.to_le(), Release);
        let sent = Deque::new();
        Ok(Some(Self { index, session, sent, sent_count: 0, answer_count: 0, alarm: 0 }))
    }

    /// Returns whether the service serves this end. It stops only if it finds the pair damaged.
    ///
    /// # Errors
    /// If the service has crashed or restarted.
    pub fn is_open(&self, region: &Region) -> Result<bool, Outage> {
        if !region.is_serving()? || u64::from(region.epoch()) != self.session >> 32 {
            return Err(Outage::Restarted);
        }
        Ok(u64::from_le(self.pair(region).accepted.0.load(Acquire)) == self.session)
    }

    /// Returns the number of replies so far.
    pub fn answer_count(&self) -> u32 {
        self.answer_count
    }

    /// Returns a number that changes with each command and each reply.
    pub fn activity(&self) -> u32 {
        self.sent_count.wrapping_add(self.answer_count)
    }

    /// Returns the number of commands that have no reply yet.
    pub fn unanswered_count(&self) -> u32 {
        self.sent_count.wrapping_sub(self.answer_count)
    }

    /// Writes a command with room for `bytes`, which the caller may fill until it
    /// [publishes](Self::publish).
    ///
    /// # Errors
    /// Gives the note back if the ring or the arena is full.
    #[inline]
    pub fn push<'a>(
        &mut self,
        region: &'a Region,
        action: Action,
        bytes: u32,
        note: T,
    ) -> Result<Span<'a>, T> {
        let next = self.sent.back().map_or(0, |last| last.position + u64::from(last.place.bytes));
        let is_split = next % ARENA_BYTES + u64::from(bytes) > ARENA_BYTES;
        let position = if is_split { next.next_multiple_of(ARENA_BYTES) } else { next };
        let oldest = self.sent.front().map_or(position, |first| first.position);
        if position + u64::from(bytes) - oldest > ARENA_BYTES || self.sent.is_full() {
            return Err(note);
        }
        let pair = self.pair(region);
        let id = self.sent_count;
        let place = Place { offset: (position % ARENA_BYTES) as u32, bytes };
        assert!(self.sent.push_back(Sent { position, place, note: Some(note) }).is_ok());
        pair.commands.write(id, Command { id, action, place }.encode());
        self.sent_count = id.wrapping_add(1);
        Ok(pair.span(place).expect("a place lies within the arena"))
    }

    /// Hands over all commands so far. Press the doorbell afterwards.
    #[inline]
    pub fn publish(&self, region: &Region) {
        self.pair(region).commands.publish(self.sent_count);
    }

    /// Gives `take` each reply that has come, with its command's note and bytes.
    ///
    /// # Errors
    /// If the service answers what was not asked.
    #[inline]
    pub fn poll_replies(
        &mut self,
        region: &Region,
        mut take: impl FnMut(T, Reply, Span<'_>),
    ) -> Result<(), Outage> {
        let pair = self.pair(region);
        let count = pair.replies.count_from(self.answer_count);
        if count > self.unanswered_count() {
            return Err(Outage::Garbled);
        }
        for _ in 0..count {
            let reply = Reply::from_words(pair.replies.read(self.answer_count));
            let oldest = self.sent_count.wrapping_sub(self.sent.len() as u32);
            let index = reply.id.wrapping_sub(oldest) as usize;
            let sent = self.sent.get_mut(index).ok_or(Outage::Garbled)?;
            let note = sent.note.take().ok_or(Outage::Garbled)?;
            let span = pair.span(sent.place).ok_or(Outage::Garbled)?;
            self.answer_count = self.answer_count.wrapping_add(1);
            take(note, reply, span);
            while self.sent.front().is_some_and(|first| first.note.is_none()) {
                self.sent.pop_front();
            }
        }
        Ok(())
    }

    /// Asks to be woken after `count` more replies, or sooner if another thread has. The caller may
    /// then sleep while the returned word has the returned value.
    pub fn set_alarm<'a>(&mut self, region: &'a Region, count: u32) -> (&'a AtomicU32, u32) {
        let replies = &self.pair(region).replies;
        let unanswered_count = self.unanswered_count();
        let count = count.min(unanswered_count);
        if !(1..=count).contains(&self.alarm.wrapping_sub(self.answer_count)) {
            self.alarm = self.answer_count.wrapping_add(count);
        }
        replies.set_alarm(self.alarm);
        (&replies.tail.0, self.answer_count.to_le())
    }

    /// Gives up on the unanswered commands, and returns their notes.
    pub fn abandon(self) -> impl Iterator<Item = T> {
        self.sent.into_iter().filter_map(|sent| sent.note)
    }

    #[inline]
    fn pair<'a>(&self, region: &'a Region) -> &'a Pair {
        &region.pairs[self.index]
    }
}
