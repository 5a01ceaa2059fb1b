//! A rank's blocks by dense local index, each with its link and its delivered messages.

use std::sync::atomic::AtomicU64;

use gabion_core::blocks::{BlockId, Link};
use parking_lot::{Mutex, RwLock};

use super::locals::Locals;
use super::mail::Inbox;
use super::spill::{Blob, Saver, Sink, Spill};
use crate::Result;

pub(super) struct Slot<B> {
    pub(super) id: BlockId,
    pub(super) link: Link,
    /// The block's size when it last ran.
    pub(super) bytes: AtomicU64,
    /// The time that passes have spent on the block since the last balancing.
    pub(super) work_ns: AtomicU64,
    pub(super) held: Mutex<Held<B>>,
}

/// A block is in memory, or spilled, or both if it has not changed since it was loaded. It is
/// neither only until it has been made.
pub(super) struct Held<B> {
    pub(super) block: Option<B>,
    pub(super) spilled: Option<Blob>,
    /// The number of messages that the block has sent in this round.
    pub(super) sent_count: u32,
}

impl<B> Held<B> {
    pub(super) fn is_unmade(&self) -> bool {
        self.block.is_none() && self.spilled.is_none()
    }
}

impl<B: Spill> Held<B> {
    /// Gives `sink` what the block's `save` writes. A spilled block is not loaded for that.
    pub(super) fn stream(&self, sink: &mut Sink<'_>) -> Result<()> {
        match (&self.block, &self.spilled) {
            (Some(block), _) => Saver::save(block, sink),
            (None, blob) => blob.as_ref().expect("the block has been made").stream(sink),
        }
    }

    pub(super) fn saved_bytes(&self) -> Result<u64> {
        if let (None, Some(blob)) = (&self.block, &self.spilled) {
            return Ok(blob.len() as u64);
        }
        let mut bytes = 0;
        self.stream(&mut |piece| {
            bytes += piece.len() as u64;
            Ok(())
        })?;
        Ok(bytes)
    }
}

pub(super) struct Table<B> {
    pub(super) slots: Vec<Slot<B>>,
    pub(super) locals: Locals,
    /// The delivered messages. Workers read them while they run a block. The lock is taken for
    /// writing only to spill them, between blocks.
    pub(super) inbox: RwLock<Inbox>,
    /// A block that is released and added again within a round goes on counting from here, so that
    /// its messages keep their order.
    first_sequence: u32,
}

impl<B> Table<B> {
    pub(super) fn new(inbox: Inbox) -> Self {
        Self {
            slots: Vec::new(),
            locals: Locals::default(),
            inbox: RwLock::new(inbox),
            first_sequence: 0,
        }
    }

    /// Appends a slot for a block that is not yet made, and whose id is new.
    pub(super) fn push(&mut self, id: BlockId, link: Link) {
        self.locals.push(id);
        let held = Mutex::new(Held { block: None, spilled: None, sent_count: self.first_sequence });
        self.slots.push(Slot {
            id,
            link,
            bytes: AtomicU64::new(0),
            work_ns: AtomicU64::new(0),
            held,
        });
        self.inbox.get_mut().push();
    }

    /// Takes out a slot, and gives its index to the last one.
    pub(super) fn swap_remove(&mut self, local: usize) -> Result<(Option<B>, Link)> {
        let Slot { id, link, held, .. } = self.slots.swap_remove(local);
        self.locals.swap_remove(id, self.slots.get(local).map_or(id, |moved| moved.id));
        let held = held.into_inner();
        self.first_sequence = self.first_sequence.max(held.sent_count);
        self.inbox.get_mut().swap_remove(local).map(|()| (held.block, link))
    }

    /// Returns whether a block has sent anything in this round.
    pub(super) fn has_sent(&mut self) -> bool {
        self.first_sequence > 0
            || self.slots.iter_mut().any(|slot| slot.held.get_mut().sent_count > 0)
    }

    pub(super) fn start_round(&mut self) {
        self.first_sequence = 0;
        for slot in &mut self.slots {
            slot.held.get_mut().sent_count = 0;
        }
    }
}
