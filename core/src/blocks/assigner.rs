//! Which rank holds which block. Every rank computes the same answer without asking another.

use alloc::vec::Vec;

use hashbrown::HashMap;

use super::BlockId;
use crate::Rank;

/// A rule that gives each block its rank, and the blocks that have moved away from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigner {
    rule: Rule,
    moved: HashMap<BlockId, Rank>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Contiguous { block_count: u32 },
    RoundRobin,
    Table(Vec<Rank>),
}

impl Assigner {
    /// Gives each rank one run of the blocks below `block_count`. The first runs are the longer.
    pub fn contiguous(block_count: u32) -> Self {
        Self::of(Rule::Contiguous { block_count })
    }

    /// Deals any number of blocks to the ranks in turn.
    pub fn round_robin() -> Self {
        Self::of(Rule::RoundRobin)
    }

    /// Gives block `i` to the `i`-th of `ranks`.
    pub fn table(ranks: impl IntoIterator<Item = Rank>) -> Self {
        Self::of(Rule::Table(ranks.into_iter().collect()))
    }

    fn of(rule: Rule) -> Self {
        Self { rule, moved: HashMap::new() }
    }

    /// Gives `block` to `rank`, whatever the rule says.
    pub fn reassign(&mut self, block: BlockId, rank: Rank) {
        self.moved.insert(block, rank);
    }

    /// Returns the rank of `block`, or `None` if the rule gives it none of the `rank_count` ranks.
    #[inline]
    pub fn rank_of(&self, block: BlockId, rank_count: u32) -> Option<Rank> {
        if let Some(&rank) = self.moved.get(&block) {
            return (rank.0 < rank_count).then_some(rank);
        }
        match &self.rule {
            Rule::Contiguous { block_count } if rank_count == 1 => {
                (block.0 < *block_count).then_some(Rank::HEAD)
            }
            Rule::Contiguous { block_count } if block.0 < *block_count => {
                let short = block_count.checked_div(rank_count)?;
                let long_count = block_count % rank_count;
                Some(Rank(if block.0 < long_count * short + long_count {
                    block.0 / (short + 1)
                } else {
                    (block.0 - long_count) / short
                }))
            }
            Rule::Contiguous { .. } => None,
            Rule::RoundRobin => block.0.checked_rem(rank_count).map(Rank),
            Rule::Table(ranks) => {
                ranks.get(block.0 as usize).copied().filter(|rank| rank.0 < rank_count)
            }
        }
    }

    /// Returns the blocks below `block_count` that belong to `rank`, in ascending order.
    pub fn blocks_of(&self, rank: Rank, rank_count: u32, block_count: u32) -> Vec<BlockId> {
        if rank.0 >= rank_count {
            return Vec::new();
        } else if !self.moved.is_empty() {
            let is_own = |&id: &BlockId| self.rank_of(id, rank_count) == Some(rank);
            return (0..block_count).map(BlockId).filter(is_own).collect();
        }
        match &self.rule {
            Rule::Contiguous { block_count: all } => {
                let first = |rank: u32| rank * (all / rank_count) + rank.min(all % rank_count);
                (first(rank.0)..first(rank.0 + 1).min(block_count)).map(BlockId).collect()
            }
            Rule::RoundRobin => {
                (rank.0..block_count).step_by(rank_count as usize).map(BlockId).collect()
            }
            Rule::Table(ranks) => (0..block_count)
                .zip(ranks)
                .filter_map(|(block, owner)| (*owner == rank).then_some(BlockId(block)))
                .collect(),
        }
    }

    /// Returns the first block below `block_count` that has no rank, if there is one.
    pub fn first_unassigned(&self, rank_count: u32, block_count: u32) -> Option<BlockId> {
        if !self.moved.is_empty() {
            return (0..block_count)
                .map(BlockId)
                .find(|&id| self.rank_of(id, rank_count).is_none());
        }
        let assigned_count = match &self.rule {
            Rule::Contiguous { block_count } => *block_count,
            Rule::RoundRobin => u32::MAX,
            Rule::Table(ranks) => {
                ranks.iter().take_while(|rank| rank.0 < rank_count).count() as u32
            }
        };
        (assigned_count < block_count).then_some(BlockId(assigned_count))
    }
}
