//! Who talks to whom in the rounds of a k-ary reduction.
//!
//! A block's id is read as a number of mixed base. Each *stage* takes one digit, and the blocks
//! that differ only in that digit form a group. The stages and their order are DIY's.

use alloc::vec::Vec;
use core::ops::Range;

use super::BlockId;

/// The way in which a reduction's groups talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Each group sends to its first block, which alone goes on. Block 0 is left at the end.
    Merge,
    /// Each block sends to all of its group, and all go on.
    Swap,
    /// A merge, and then a broadcast.
    AllReduce,
    /// A merge backwards: from block 0 to all.
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stage {
    size: u32,
    /// The difference between the ids of a group.
    stride: u32,
}

impl Stage {
    fn digit(self, id: BlockId) -> u32 {
        id.0 / self.stride % self.size
    }

    /// Returns the first `count` blocks of the group of `id`.
    fn group(self, id: BlockId, count: u32) -> Partners {
        Partners { next: id.0 - self.digit(id) * self.stride, stride: self.stride, count }
    }
}

/// The groups of a reduction over the blocks from 0 up to some count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    divisions: Vec<u32>,
    radix: u32,
    stages: Vec<Stage>,
}

impl Schedule {
    /// Creates a schedule with groups of at most `radix` blocks, and at least 2. What is left of
    /// the count when no such size divides it becomes one group. Adjacent blocks meet first, so an
    /// operation that combines its messages in their order need not commute.
    pub fn new(block_count: u32, radix: u32) -> Self {
        Self::for_grid([block_count], radix)
    }

    /// Creates a schedule as [`new`](Self::new) does, for a grid with these `divisions`. It reduces
    /// along one axis after another.
    ///
    /// # Panics
    /// If the grid has 2^32 blocks or more.
    pub fn for_grid<const D: usize>(divisions: [u32; D], radix: u32) -> Self {
        divisions.iter().try_fold(1, |all: u32, &n| all.checked_mul(n)).expect("ids have 32 bits");
        Self { divisions: divisions.into(), radix: radix.max(2), stages: Vec::new() }.plan(true)
    }

    /// Makes distant blocks meet first. A swap then leaves the parts in block order, but the
    /// operation must commute.
    pub fn distant_first(self) -> Self {
        self.plan(false)
    }

    fn plan(mut self, is_adjacent_first: bool) -> Self {
        let mut rests = self.divisions.clone();
        self.stages.clear();
        while self.block_count() > 0 && rests.iter().any(|&rest| rest > 1) {
            let mut axis_stride = 1;
            for (rest, &division) in rests.iter_mut().zip(&self.divisions) {
                if *rest > 1 {
                    let sizes = 2..=self.radix.min(*rest);
                    let size = sizes.rev().find(|&size| rest.is_multiple_of(size)).unwrap_or(*rest);
                    let step = if is_adjacent_first { division / *rest } else { *rest / size };
                    self.stages.push(Stage { size, stride: step * axis_stride });
                    *rest /= size;
                }
                axis_stride *= division;
            }
        }
        self
    }

    /// Returns the number of blocks.
    pub fn block_count(&self) -> u32 {
        self.divisions.iter().product()
    }

    /// Returns the number of exchanges that `pattern` takes. It has one more step than that.
    pub fn exchange_count(&self, pattern: Pattern) -> u32 {
        self.stages.len() as u32 * if pattern == Pattern::AllReduce { 2 } else { 1 }
    }

    /// Returns what block `id` does in step `round` of `pattern`; `None` if it rests.
    pub fn step(&self, pattern: Pattern, round: u32, id: BlockId) -> Option<Step<'_>> {
        let last = self.exchange_count(pattern);
        if round > last || id.0 >= self.block_count() {
            return None;
        }
        let round_index = round as usize;
        let count = self.stages.len();
        // In a step of a merge, a block receives from its group of the stage before, and sends to
        // its group of the stage after.
        let merge = |at: usize, fan: fn(Stage) -> u32| {
            let (done, rest) = self.stages.split_at(at);
            let incoming = done.last().map(|stage| stage.group(id, stage.size));
            let outgoing = rest.first().map(|&stage| stage.group(id, fan(stage)));
            let is_active = pattern == Pattern::Swap || done.iter().all(|s| s.digit(id) == 0);
            is_active.then_some([incoming, outgoing].map(Option::unwrap_or_default))
        };
        let broadcast =
            |at| merge(count - at, |_| 1).map(|[incoming, outgoing]| [outgoing, incoming]);
        let [incoming, outgoing] = match pattern {
            Pattern::Swap => merge(round_index, |stage| stage.size)?,
            Pattern::Broadcast => broadcast(round_index)?,
            Pattern::AllReduce if round_index > count => broadcast(round_index - count)?,
            Pattern::AllReduce if round_index == count => {
                [merge(count, |_| 1)?[0].clone(), broadcast(0)?[1].clone()]
            }
            Pattern::Merge | Pattern::AllReduce => merge(round_index, |_| 1)?,
        };
        let swapped = if pattern == Pattern::Swap { &self.stages[..round_index] } else { &[] };
        Some(Step { id, round, is_last: round == last, incoming, outgoing, swapped })
    }

    /// Returns where `id` comes in an order that keeps the blocks of each group together, round by
    /// round.
    pub(super) fn place_among_partners(&self, id: BlockId) -> u64 {
        let append =
            |place, stage: &Stage| place * u64::from(stage.size) + u64::from(stage.digit(id));
        self.stages.iter().rev().fold(0, append)
    }

    /// In an all-to-all, returns the block to which `at` passes a message for `to` in step `round`.
    ///
    /// # Panics
    /// If a swap has no exchange after that step.
    pub fn next_hop(&self, round: u32, at: BlockId, to: BlockId) -> BlockId {
        let stage = self.stages[round as usize];
        BlockId(stage.group(at, 1).next + stage.digit(to) * stage.stride)
    }
}

/// Some blocks of a group, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partners {
    next: u32,
    stride: u32,
    count: u32,
}

impl Iterator for Partners {
    type Item = BlockId;

    fn next(&mut self) -> Option<BlockId> {
        self.count = self.count.checked_sub(1)?;
        let id = BlockId(self.next);
        self.next = self.next.wrapping_add(self.stride);
        Some(id)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count as usize, Some(self.count as usize))
    }
}

impl ExactSizeIterator for Partners {}

/// One block's part in one round of a reduction. A block is often among its own partners.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    id: BlockId,
    round: u32,
    is_last: bool,
    incoming: Partners,
    outgoing: Partners,
    swapped: &'a [Stage],
}

impl Step<'_> {
    /// Returns the number of exchanges before this step.
    pub fn round(&self) -> u32 {
        self.round
    }

    /// Returns whether the reduction ends with this step.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Returns the blocks that have sent to this one.
    pub fn incoming(&self) -> Partners {
        self.incoming.clone()
    }

    /// Returns the blocks to send to.
    pub fn outgoing(&self) -> Partners {
        self.outgoing.clone()
    }

    /// In a swap of an array of `len` items, returns the part that this block has been sent.
    pub fn part(&self, len: usize) -> Range<usize> {
        let narrow = |part, stage: &Stage| slice(part, stage.digit(self.id), stage.size);
        self.swapped.iter().fold(0..len, narrow)
    }

    /// In a swap, lists each outgoing block with its slice of this block's [`part`](Self::part).
    pub fn portions(&self, len: usize) -> impl Iterator<Item = (BlockId, Range<usize>)> + use<> {
        let part = self.part(len);
        let count = self.outgoing.count;
        self.outgoing().zip(0..).map(move |(to, index)| (to, slice(part.clone(), index, count)))
    }
}

fn slice(part: Range<usize>, index: u32, count: u32) -> Range<usize> {
    let edge = |index| (part.len() as u128 * u128::from(index) / u128::from(count)) as usize;
    part.start + edge(index)..part.start + edge(index + 1)
}
