//! A ring with one producer and one consumer, and the two ways to wake a sleeper. Every ordering
//! between a client and a service is in this file, which the tests also build against loom.
//!
//! A ring has no index for its consumer. A client keeps at most a ring's depth of commands
//! unanswered, so an answer proves that its command has been read, and a command that the answer a
//! whole ring before it has. A client that does otherwise overwrites only its own entries.

use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicU32, AtomicU64, fence};

/// A value that has its cache lines to itself.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(super) struct Line<T>(pub(super) T);

/// Entries of `WORDS` little-endian words. Indices count all entries ever, and wrap at 2^32.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Ring<const WORDS: usize, const DEPTH: usize> {
    /// The number of published entries.
    pub(super) tail: Line<AtomicU32>,
    /// The tail at which the consumer wants to be woken.
    pub(super) alarm: Line<AtomicU32>,
    pub(super) entries: [[AtomicU64; WORDS]; DEPTH],
}

impl<const WORDS: usize, const DEPTH: usize> Ring<WORDS, DEPTH> {
    #[inline]
    fn entry(&self, index: u32) -> &[AtomicU64; WORDS] {
        const { assert!(DEPTH.is_power_of_two()) };
        &self.entries[index as usize % DEPTH]
    }

    #[inline]
    pub(super) fn write(&self, index: u32, words: [u64; WORDS]) {
        for (to, word) in self.entry(index).iter().zip(words) {
            to.store(word.to_le(), Relaxed);
        }
    }

    /// Hands over the entries before `tail`, and the bytes that they point at.
    #[inline]
    pub(super) fn publish(&self, tail: u32) {
        self.tail.0.store(tail.to_le(), Release);
    }

    /// Returns how many entries from `head` on are published. The count comes from the peer, so the
    /// caller must check it.
    #[inline]
    pub(super) fn count_from(&self, head: u32) -> u32 {
        u32::from_le(self.tail.0.load(Acquire)).wrapping_sub(head)
    }

    #[inline]
    pub(super) fn read(&self, index: u32) -> [u64; WORDS] {
        self.entry(index).each_ref().map(|word| u64::from_le(word.load(Relaxed)))
    }

    /// Asks to be woken at `tail`. The consumer must look at the ring again before it sleeps.
    pub(super) fn set_alarm(&self, tail: u32) {
        self.alarm.0.store(tail.to_le(), Relaxed);
        fence(SeqCst);
    }

    /// Returns whether the producer, which has moved the tail from `old` to `new`, must wake the
    /// consumer.
    #[inline]
    pub(super) fn has_passed_alarm(&self, old: u32, new: u32) -> bool {
        fence(SeqCst);
        new.wrapping_sub(u32::from_le(self.alarm.0.load(Relaxed))) < new.wrapping_sub(old)
    }
}

/// Lets any client wake a service that watches many rings. It is zero unless the service sleeps.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(super) struct Doorbell(pub(super) AtomicU32);

impl Doorbell {
    pub(super) const ARMED: u32 = u32::MAX;

    /// Asks to be woken. The service must look at all rings again before it sleeps.
    pub(super) fn arm(&self) {
        self.0.swap(Self::ARMED, Relaxed);
        fence(SeqCst);
    }

    /// Says whether the caller, which has just published something, must wake the service.
    #[inline]
    pub(super) fn press(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}
