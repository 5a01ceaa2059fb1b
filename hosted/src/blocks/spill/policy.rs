//! The caller's say in what leaves memory first.

use gabion_core::blocks::BlockId;

/// Chooses what to spill. It cannot lift the budget: what exceeds that is spilled in any case.
///
/// By default the block that ran last leaves first, because a pass needs it again last, and queues
/// leave only when the budget is full.
pub trait SpillPolicy: Send + Sync {
    /// Returns how much a block of `bytes` that has just run deserves to stay. The lowest leaves
    /// first.
    fn keep(&self, block: BlockId, bytes: u64) -> u64 {
        let _ = (block, bytes);
        0
    }

    /// Returns whether to spill a queue that has just grown, although the budget still has room.
    fn should_spill(&self, queue: &QueueLoad) -> bool {
        let _ = queue;
        false
    }
}

pub(crate) struct DefaultPolicy;

impl SpillPolicy for DefaultPolicy {}

/// The two kinds of queue on a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// Messages for this rank's blocks, which wait for their round.
    Incoming,
    /// Messages for other ranks, which wait until fewer bytes are in flight.
    Outgoing,
}

/// How full a queue and its rank are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueLoad {
    /// Which queue.
    pub kind: QueueKind,
    /// The memory that spilling the queue would free.
    pub queue_bytes: u64,
    /// All that counts against the budget.
    pub used_bytes: u64,
    /// The budget, or `u64::MAX`.
    pub budget_bytes: u64,
}
