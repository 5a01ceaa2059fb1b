//! Steps without a barrier: which block may take which step.
//!
//! In each step a block may send to its *targets*, which are known beforehand. When it has finished
//! the step, it tells each of them so, behind its messages. A block may take its next step once all
//! the blocks that have it as a target, its *sources*, have told it. It then has the messages that
//! an exchange would have brought.

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::{BlockId, Link, Pattern, Schedule};

/// Which blocks send to which, in each step of a loop without barriers.
#[derive(Clone, Copy, Debug)]
pub enum StepPlan<'a> {
    /// Every block sends along its link, in each of this many steps. Links must be mutual.
    Links(u32),
    /// The blocks follow a reduction.
    Reduction(Pattern, &'a Schedule),
}

/// A step that a block has yet to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextStep {
    /// The number of the step.
    pub step: u32,
    /// The number of sources that the block must hear from before the step.
    pub source_count: u32,
}

impl StepPlan<'_> {
    /// Returns the number of steps.
    pub fn step_count(&self) -> u32 {
        match *self {
            Self::Links(step_count) => step_count,
            Self::Reduction(pattern, schedule) => schedule.exchange_count(pattern) + 1,
        }
    }

    /// Replaces the contents of `targets` by the blocks that block `id` may send to in `step`, in
    /// ascending order.
    pub fn list_targets(&self, id: BlockId, link: &Link, step: u32, targets: &mut Vec<BlockId>) {
        targets.clear();
        match *self {
            Self::Links(_) => {
                targets.extend(link.neighbors().iter().map(|neighbor| neighbor.block()));
                targets.push(id);
                targets.sort_unstable();
                targets.dedup();
            }
            Self::Reduction(pattern, schedule) => {
                targets
                    .extend(schedule.step(pattern, step, id).iter().flat_map(|own| own.outgoing()));
            }
        }
    }

    /// Returns the first step that block `id` takes from `step` on. `target_count` is the number of
    /// its targets in the step before.
    pub fn next_step(&self, id: BlockId, step: u32, target_count: u32) -> Option<NextStep> {
        (step..self.step_count()).find_map(|step| {
            let source_count = match *self {
                Self::Links(_) => target_count,
                Self::Reduction(pattern, all) => {
                    all.step(pattern, step, id)?.incoming().len() as u32
                }
            };
            Some(NextStep { step, source_count })
        })
    }

    /// Returns where a block stands among those that are ready for the same step. The lowest runs
    /// first.
    ///
    /// In a reduction, partners run one after another. Along links, the blocks that other ranks
    /// wait for run first, so that their messages travel while the others compute.
    pub fn position(&self, id: BlockId, has_remote_neighbor: bool) -> u64 {
        match *self {
            Self::Links(_) => u64::from(!has_remote_neighbor) << u32::BITS | u64::from(id.0),
            Self::Reduction(_, schedule) => schedule.place_among_partners(id),
        }
    }
}

/// Returns one block's term of a checksum over all links. The terms of all blocks add up to zero if
/// all links are mutual. If they are not, a sum of zero is very unlikely.
pub fn link_imbalance(id: BlockId, targets: &[BlockId]) -> u64 {
    let scramble = |from: BlockId, to: BlockId| {
        let bits = crate::wire::join(from.0, to.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = (bits ^ bits >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits ^ bits >> 29
    };
    let term = |&target| scramble(id, target).wrapping_sub(scramble(target, id));
    targets.iter().map(term).fold(0, u64::wrapping_add)
}

#[derive(Debug, Default)]
struct Block {
    position: u64,
    /// The step that the block waits to take. It is `None` while the block is ready or runs, and
    /// after its last step.
    awaited: Option<NextStep>,
    /// For each step that the block has not started, how many of its sources have finished the step
    /// before.
    heard: Vec<(u32, u32)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    urgency: u32,
    position: Reverse<u64>,
    step: u32,
    local: u32,
}

/// The blocks of one rank, by local index.
#[derive(Debug)]
pub struct Dataflow {
    /// Whether later steps run before earlier ones. A reduction halves its messages with each step,
    /// so going deep first keeps them in the cache. Along links that would save nothing, and would
    /// leave other ranks waiting.
    is_depth_first: bool,
    blocks: Vec<Block>,
    ready: BinaryHeap<Ready>,
    unfinished_count: usize,
}

impl Dataflow {
    /// Creates a dataflow without blocks.
    pub fn new(plan: &StepPlan<'_>) -> Self {
        let is_depth_first = matches!(plan, StepPlan::Reduction(..));
        Self { is_depth_first, blocks: Vec::new(), ready: BinaryHeap::new(), unfinished_count: 0 }
    }

    /// Adds the next block, with its [position](StepPlan::position) and its first step.
    pub fn push(&mut self, position: u64, first: Option<NextStep>) {
        self.blocks.push(Block { position, ..Block::default() });
        self.unfinished_count += 1;
        self.handle_finish(self.blocks.len() - 1, first);
    }

    /// Records that one source of a block's `step` has sent all its messages for it.
    pub fn handle_source(&mut self, local: usize, step: u32) {
        let heard = &mut self.blocks[local].heard;
        match heard.iter_mut().find(|(other, _)| *other == step) {
            Some((_, count)) => *count += 1,
            None => heard.push((step, 1)),
        }
        self.mark_if_ready(local);
    }

    /// Records that a block has finished a step, and which is its `next`.
    pub fn handle_finish(&mut self, local: usize, next: Option<NextStep>) {
        self.blocks[local].awaited = next;
        if next.is_none() {
            self.unfinished_count -= 1;
        }
        self.mark_if_ready(local);
    }

    /// Appends at most `limit` blocks that are ready for one step to `locals`, and yields that
    /// step.
    pub fn poll_batch(&mut self, limit: usize, locals: &mut Vec<u32>) -> Option<u32> {
        let step = self.ready.peek()?.step;
        while locals.len() < limit
            && let Some(&Ready { step: next_step, local, .. }) = self.ready.peek()
            && next_step == step
        {
            self.ready.pop();
            locals.push(local);
        }
        Some(step)
    }

    /// Returns how many blocks are ready.
    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Returns whether every block has finished its last step.
    pub fn is_finished(&self) -> bool {
        self.unfinished_count == 0
    }

    fn mark_if_ready(&mut self, local: usize) {
        let block = &mut self.blocks[local];
        let Some(NextStep { step, source_count }) = block.awaited else { return };
        let heard = block.heard.iter().find(|(other, _)| *other == step);
        if heard.map_or(0, |&(_, count)| count) < source_count {
            return;
        }
        block.heard.retain(|(other, _)| *other != step);
        block.awaited = None;
        let urgency = if self.is_depth_first { step } else { u32::MAX - step };
        let position = Reverse(block.position);
        let local = local as u32;
        self.ready.push(Ready { urgency, position, step, local });
    }
}
