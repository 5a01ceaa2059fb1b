//! The service's end of one queue pair. It keeps its own indices, and never reads them back.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use gabion_core::driver::io::{Fault, Reply};
use gabion_core::io::offload::{Command, Outage, Place};

use super::{Region, Span};

/// One session on one queue pair. Every call must be given the same region.
#[derive(Debug)]
pub struct ServiceEnd {
    index: usize,
    session: u64,
    taken_count: u32,
    reply_count: u32,
    published_count: u32,
    is_garbled: bool,
}

impl ServiceEnd {
    /// Starts to serve pair `index`, if a client of this `epoch` asks for it. No command of an
    /// earlier session on the pair may still be running.
    #[inline]
    pub fn accept(region: &Region, index: usize, epoch: u32) -> Option<Self> {
        let session = requested_session(region, index);
        if session >> 32 != epoch.into() {
            return None;
        }
        let pair = &region.pairs[index];
        pair.commands.publish(0);
        pair.replies.publish(0);
        pair.accepted.0.store(session.to_le(), Release);
        Some(Self {
            index,
            session,
            taken_count: 0,
            reply_count: 0,
            published_count: 0,
            is_garbled: false,
        })
    }

    /// Returns whether the client has left, or another has taken its place.
    #[inline]
    pub fn is_left(&self, region: &Region) -> bool {
        requested_session(region, self.index) != self.session
    }

    /// Returns whether the client has published an impossible index. Such a client is served no
    /// more.
    #[inline]
    pub fn is_garbled(&self) -> bool {
        self.is_garbled
    }

    /// Returns how many commands wait to be [taken](Self::take).
    ///
    /// # Errors
    /// If that is more than the ring holds. The client learns of it too.
    #[inline]
    pub fn waiting_count(&mut self, region: &Region) -> Result<u32, Outage> {
        let pair = &region.pairs[self.index];
        let count = pair.commands.count_from(self.taken_count);
        if self.is_garbled || count as usize > Region::DEPTH {
            self.is_garbled = true;
            pair.accepted.0.store(0, Release);
            return Err(Outage::Garbled);
        }
        Ok(count)
    }

    /// Returns the next of the waiting commands, whose place lies within the arena.
    ///
    /// # Errors
    /// The id and the fault to answer with.
    #[inline]
    pub fn take(&mut self, region: &Region) -> Result<Command, (u32, Fault)> {
        let pair = &region.pairs[self.index];
        let words = pair.commands.read(self.taken_count);
        self.taken_count = self.taken_count.wrapping_add(1);
        let command = Command::decode(words)?;
        if pair.span(command.place).is_none() {
            return Err((command.id, Fault::BadPlace));
        }
        Ok(command)
    }

    /// Returns the bytes at `place` in the arena of pair `index`, if it has them.
    #[inline]
    pub fn span(region: &Region, index: usize, place: Place) -> Option<Span<'_>> {
        region.pairs[index].span(place)
    }

    /// Writes the reply to a command that was taken.
    #[inline]
    pub fn reply(&mut self, region: &Region, reply: Reply) {
        region.pairs[self.index].replies.write(self.reply_count, reply.to_words());
        self.reply_count = self.reply_count.wrapping_add(1);
    }

    /// Hands over all replies so far. If the client must be woken, this returns the word that it
    /// sleeps on.
    #[inline]
    pub fn publish<'a>(&mut self, region: &'a Region) -> Option<&'a AtomicU32> {
        let (replies, new) = (&region.pairs[self.index].replies, self.reply_count);
        let old = core::mem::replace(&mut self.published_count, new);
        if old == new {
            return None;
        }
        replies.publish(new);
        replies.has_passed_alarm(old, new).then_some(&replies.tail.0)
    }
}

#[inline]
fn requested_session(region: &Region, index: usize) -> u64 {
    u64::from_le(region.sessions.0[index].load(Acquire))
}
