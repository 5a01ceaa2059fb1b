//! Which blocks stay in memory.
//!
//! A worker asks to be admitted to a block, and is told what to do first if there is no room. It
//! holds nothing while it waits, and a worker that is alone never waits, so workers cannot
//! deadlock. Among blocks that are equally worth keeping, the one that ran last leaves first: a
//! pass visits every block once, so that block is the last to be needed again.

use alloc::collections::BTreeSet;
use core::cmp::Reverse;

use hashbrown::HashMap;

use super::BlockId;

/// One part in this many of a budget is kept free for the messages that running blocks send.
const HEADROOM_PARTS: u64 = 8;

/// How much one rank may keep in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// For blocks, queues and buffers together.
    pub budget_bytes: u64,
    /// The most blocks in memory at once.
    pub block_count: usize,
}

impl Limits {
    /// No limit at all.
    pub const NONE: Self = Self { budget_bytes: u64::MAX, block_count: usize::MAX };

    /// Returns the most that one block, its scratch memory and its spilled messages may take.
    pub fn room_bytes(&self) -> u64 {
        self.budget_bytes - self.budget_bytes / HEADROOM_PARTS
    }

    /// Returns the memory to set aside for a block of unknown size. That leaves half the headroom
    /// to the messages of ranks that are ahead, which would else be spilled however large the
    /// budget is.
    pub fn unknown_bytes(&self) -> u64 {
        match self.budget_bytes {
            u64::MAX => 0,
            budget_bytes => self.room_bytes() - budget_bytes / HEADROOM_PARTS / 2,
        }
    }

    /// Returns a budget whose [room](Self::room_bytes) holds `needed_bytes`.
    pub fn budget_for(needed_bytes: u64) -> u64 {
        needed_bytes.saturating_add(needed_bytes / (HEADROOM_PARTS - 1))
    }
}

/// The answer to a worker that wants to run a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Load the block if need be, run it, and call [`Residency::handle_idle`].
    Run,
    /// Spill this block, call [`Residency::handle_spilled`], and ask again.
    Evict(BlockId),
    /// Spill this many bytes of queues, and ask again.
    SpillQueues(u64),
    /// Ask again when another worker has finished.
    Wait,
    /// No eviction can help: the block needs this many bytes.
    TooLarge(u64),
}

/// The order in which idle blocks leave memory: the least leaves first.
type Precedence = (u64, Reverse<u64>, BlockId);

#[derive(Clone, Copy, Debug)]
enum Place {
    Idle(Precedence),
    /// Running or being spilled, with this many bytes set aside.
    Busy(u64),
    Spilled,
}

/// The memory account of one rank's blocks.
#[derive(Debug)]
pub struct Residency {
    limits: Limits,
    blocks: HashMap<BlockId, (u64, Place)>,
    idle: BTreeSet<Precedence>,
    held_bytes: u64,
    busy_count: usize,
    tick: u64,
}

impl Residency {
    /// Creates an account without blocks.
    pub fn new(limits: Limits) -> Self {
        let blocks = HashMap::new();
        let idle = BTreeSet::new();
        Self { limits, blocks, idle, held_bytes: 0, busy_count: 0, tick: 0 }
    }

    /// Returns the bytes of all blocks in memory, and of what running blocks have set aside.
    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// Decides whether `block` may run with `extra_bytes` beside its own, while queues hold
    /// `queue_bytes`. A block that the account does not know is about to be made. Pass
    /// `queues_can_shrink` as false when spilling them has just freed nothing.
    pub fn admit(
        &mut self,
        block: BlockId,
        extra_bytes: u64,
        queue_bytes: u64,
        queues_can_shrink: bool,
    ) -> Admission {
        let (bytes, place) = self.blocks.get(&block).copied().unwrap_or((0, Place::Spilled));
        let needed_bytes = bytes.saturating_add(extra_bytes);
        let (added_bytes, added_count) = match place {
            _ if needed_bytes > self.limits.room_bytes() => {
                return Admission::TooLarge(needed_bytes);
            }
            Place::Busy(_) => return Admission::Wait,
            Place::Idle(_) => (extra_bytes, 0),
            Place::Spilled => (needed_bytes, 1),
        };
        let block_bytes = self.held_bytes.saturating_add(added_bytes);
        let excess_bytes =
            block_bytes.saturating_add(queue_bytes).saturating_sub(self.limits.room_bytes());
        let is_crowded = self.idle.len() + self.busy_count + added_count > self.limits.block_count;
        if excess_bytes > 0 || is_crowded {
            if let Some(&(.., victim)) = self.idle.iter().find(|(.., other)| *other != block) {
                let victim_bytes = self.blocks[&victim].0;
                self.place(victim, victim_bytes, Place::Busy(victim_bytes));
                return Admission::Evict(victim);
            }
            if queues_can_shrink && !is_crowded && block_bytes <= self.limits.room_bytes() {
                return Admission::SpillQueues(excess_bytes);
            }
            // For a worker that is alone, only buffers in flight are left. They use the headroom.
            if self.busy_count > 0 {
                return Admission::Wait;
            }
        }
        self.place(block, bytes, Place::Busy(needed_bytes));
        Admission::Run
    }

    /// Records that `block` has run and now takes `bytes`. Blocks with a low `keep` leave first.
    pub fn handle_idle(&mut self, block: BlockId, bytes: u64, keep: u64) {
        self.tick += 1;
        self.place(block, bytes, Place::Idle((keep, Reverse(self.tick), block)));
    }

    /// Yields a block to spill while blocks that grew, or queues, exceed the budget.
    pub fn poll_eviction(&mut self, queue_bytes: u64) -> Option<BlockId> {
        if self.held_bytes.saturating_add(queue_bytes) <= self.limits.budget_bytes {
            return None;
        }
        let &(.., victim) = self.idle.first()?;
        let bytes = self.blocks[&victim].0;
        self.place(victim, bytes, Place::Busy(bytes));
        Some(victim)
    }

    /// Records that `block` has left memory.
    ///
    /// # Panics
    /// If the account does not know the block.
    pub fn handle_spilled(&mut self, block: BlockId) {
        self.place(block, self.blocks[&block].0, Place::Spilled);
    }

    /// Forgets `block`.
    pub fn handle_removal(&mut self, block: BlockId) {
        self.place(block, 0, Place::Spilled);
        self.blocks.remove(&block);
    }

    fn place(&mut self, block: BlockId, bytes: u64, place: Place) {
        match self.blocks.insert(block, (bytes, place)) {
            Some((old_bytes, Place::Idle(precedence))) => {
                self.idle.remove(&precedence);
                self.held_bytes -= old_bytes;
            }
            Some((_, Place::Busy(old_bytes))) => {
                self.busy_count -= 1;
                self.held_bytes -= old_bytes;
            }
            Some((_, Place::Spilled)) | None => {}
        }
        match place {
            Place::Idle(precedence) => {
                self.idle.insert(precedence);
                self.held_bytes += bytes;
            }
            Place::Busy(busy_bytes) => {
                self.busy_count += 1;
                self.held_bytes += busy_bytes;
            }
            Place::Spilled => {}
        }
    }
}
