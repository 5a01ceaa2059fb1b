//! The service's end of one queue pair. It keeps its own indices, and never reads them back.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use gabion_core::io::offload::{Command, Outage, Place};
use gabion_core::io::{Fault, Reply};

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
        let session = asked(region, index);
        (session >> 32 == epoch.into()).then(|| {
            let pair = &region.pairs[index];
            pair.commands.publish(0);
            pair.replies.publish(0);
            pair.accepted.0.store(session.to_le(), Release);
            let (taken_count, reply_count, published_count) = (0, 0, 0);
            Self { index, session, taken_count, reply_count, published_count, is_garbled: false }
        })
    }

    /// Whether the client has left, or another has taken its place.
    #[inline]
    pub fn is_left(&self, region: &Region) -> bool {
        asked(region, self.index) != self.session
    }

    /// Whether the client has published an index that cannot be. It is then served no more.
    #[inline]
    pub fn is_garbled(&self) -> bool {
        self.is_garbled
    }

    /// How many commands wait to be [taken](Self::take).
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

    /// The next of the waiting commands, whose place lies within the arena.
    ///
    /// # Errors
    /// The id and the fault to answer with.
    #[inline]
    pub fn take(&mut self, region: &Region) -> Result<Command, (u32, Fault)> {
        let pair = &region.pairs[self.index];
        let words = pair.commands.read(self.taken_count);
        self.taken_count = self.taken_count.wrapping_add(1);
        let command = Command::decode(words)?;
        pair.span(command.place).map(|_| command).ok_or((command.id, Fault::BadPlace))
    }

    /// The bytes at `place` in the arena of pair `index`, if it has them.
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

    /// Hands over all replies so far. Returns the word on which the client must be woken, if so.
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
fn asked(region: &Region, index: usize) -> u64 {
    u64::from_le(region.sessions.0[index].load(Acquire))
}
