//! A doorbell and an interrupt for two processes of one host, in the first page of a client's
//! window. A card has hardware for both. Only a [`CopyEngine`](crate::service::CopyEngine) and its
//! client see these words, and the service does not.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::ring::{Doorbell, Line, Ring};

/// The words that a client and an engine share. Any bytes are a valid value.
#[derive(Debug)]
#[repr(C)]
pub struct Registers {
    commands: Ring<0, 1>,
    answers: Ring<0, 1>,
    doorbell: Line<Doorbell>,
    heartbeat: Line<AtomicU32>,
    has_left: Line<AtomicU32>,
}

// `docs/design/offload.md` has these offsets. A change to any of them needs a new version.
const _: () = {
    use core::mem::offset_of;
    assert!(offset_of!(Registers, answers) == 256 && offset_of!(Registers, doorbell) == 512);
    assert!(offset_of!(Registers, heartbeat) == 640 && offset_of!(Registers, has_left) == 768);
};

impl Registers {
    /// Readies the words for a new service. The client calls this while it has none.
    pub fn reset(&self) {
        self.commands.publish(0);
        self.answers.publish(0);
    }

    /// Hands over `count` commands in all, and says whether the client must wake the engine.
    #[inline]
    pub fn ring(&self, count: u32) -> bool {
        self.commands.publish(count);
        self.doorbell.0.press()
    }

    /// Returns the count that the client last rang.
    #[inline]
    pub fn command_count(&self) -> u32 {
        self.commands.count_from(0)
    }

    /// Asks the client to wake the engine. The engine must read the count again before it sleeps.
    pub fn arm(&self) {
        self.doorbell.0.arm();
    }

    /// Hands over `count` answers in all. If the client must be woken, this returns the word that
    /// it sleeps on.
    #[inline]
    pub fn notify(&self, count: u32) -> Option<&AtomicU32> {
        let old_count = self.answer_count();
        self.answers.publish(count);
        self.answers.has_passed_alarm(old_count, count).then_some(self.answer_word())
    }

    /// Returns the count that the engine last notified.
    #[inline]
    pub fn answer_count(&self) -> u32 {
        self.answers.count_from(0)
    }

    /// Asks to be woken at `count` answers. The client may then sleep on the
    /// [word](Self::answer_word), unless that has changed.
    pub fn set_alarm(&self, count: u32) {
        self.answers.set_alarm(count);
    }

    /// Returns the word that holds the count of answers, little-endian.
    pub fn answer_word(&self) -> &AtomicU32 {
        &self.answers.tail.0
    }

    /// Shows that the service lives, by a `count` that changes at least once a second.
    pub fn beat(&self, count: u32) {
        self.heartbeat.0.store(count, Relaxed);
    }

    /// Returns the count of the last beat.
    pub fn heartbeat(&self) -> u32 {
        self.heartbeat.0.load(Relaxed)
    }

    /// Tells the engine to copy nothing more, because the client has given up.
    pub fn leave(&self) {
        self.has_left.0.store(1, SeqCst);
    }

    /// Returns whether the client has given up.
    #[inline]
    pub fn has_left(&self) -> bool {
        self.has_left.0.load(SeqCst) != 0
    }
}
