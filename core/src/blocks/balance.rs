//! Evens out the ranks' work with few moves. No rank needs to know another's blocks.
//!
//! All ranks know all ranks' loads. In each round they share out the ranks below the mean, the
//! *takers*, among those above it, the *givers*. Each giver chooses blocks for its own takers, and
//! then all ranks learn of all moves. No block moves twice.

use alloc::collections::{BTreeSet, BinaryHeap};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::BlockId;
use crate::Rank;

/// A rank that is above the mean by at most one part in this many keeps its blocks.
const TOLERANCE_PARTS: u128 = 50;
const MAX_ROUND_COUNT: u32 = 64;

/// A block that is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockMove {
    /// The block.
    pub block: BlockId,
    /// Its work.
    pub work: u64,
    /// The rank that gets it.
    pub to: Rank,
}

/// One rank's part in planning the moves.
#[derive(Debug)]
pub struct Balancer {
    rank: Rank,
    /// This rank's blocks that have not moved, by their work.
    movable: BTreeSet<(u64, BlockId)>,
    loads: Vec<u128>,
    mean: u128,
    /// The ranks that had takers, and no block that would have helped.
    is_stuck: Vec<bool>,
    round_count: u32,
}

impl Balancer {
    /// Starts from the work of each of this rank's `blocks`, and the sum of those on each rank.
    pub fn new(rank: Rank, blocks: &[(BlockId, u64)], loads: Vec<u128>) -> Self {
        let movable = blocks.iter().map(|&(id, work)| (work, id)).collect();
        let mean = loads.iter().sum::<u128>() / loads.len() as u128;
        let is_stuck = alloc::vec![false; loads.len()];
        Self { rank, movable, loads, mean, is_stuck, round_count: 0 }
    }

    /// Yields this rank's moves of the next round, or `None` on every rank once the plan is whole.
    pub fn poll_moves(&mut self) -> Option<Vec<BlockMove>> {
        let pairs = self.pair_up();
        if pairs.is_empty() || self.round_count == MAX_ROUND_COUNT {
            return None;
        }
        let own = pairs.into_iter().filter(|&(giver, _)| giver == self.rank.index());
        let takers = own.map(|(_, taker)| (self.loads[taker], taker)).collect();
        Some(self.give(takers))
    }

    /// Takes the moves of a round, by the rank that gives them.
    pub fn handle_round(&mut self, moves_by_rank: &[Vec<BlockMove>]) {
        for (giver, _) in self.pair_up() {
            self.is_stuck[giver] = moves_by_rank[giver].is_empty();
        }
        for (giver, moves) in moves_by_rank.iter().enumerate() {
            for one in moves {
                self.loads[giver] -= u128::from(one.work);
                self.loads[one.to.index()] += u128::from(one.work);
            }
        }
        self.round_count += 1;
    }

    /// Gives each taker, the idlest first, to the giver that has the most left to give.
    fn pair_up(&self) -> Vec<(usize, usize)> {
        let (mut givers, mut takers) = (BinaryHeap::new(), Vec::new());
        for (rank, &load) in self.loads.iter().enumerate() {
            if load < self.mean {
                takers.push((load, rank));
            } else if self.is_too_high(load) && !self.is_stuck[rank] {
                givers.push((load - self.mean, Reverse(rank)));
            }
        }
        takers.sort_unstable();
        let mut pairs = Vec::new();
        for (load, taker) in takers {
            let Some((excess, giver)) = givers.pop() else { break };
            pairs.push((giver.0, taker));
            givers.push((excess.saturating_sub(self.mean - load), giver));
        }
        pairs
    }

    /// Gives the idlest of `takers` the block that comes nearest to evening out the two ranks, for
    /// as long as that helps.
    fn give(&mut self, mut takers: BTreeSet<(u128, usize)>) -> Vec<BlockMove> {
        let (mut high, mut moves) = (self.loads[self.rank.index()], Vec::new());
        while self.is_too_high(high)
            && let Some((low, taker)) = takers.pop_first()
            && low < self.mean
            && let Some((work, block)) = self.best_block(high, low)
        {
            self.movable.remove(&(work, block));
            high -= u128::from(work);
            takers.insert((low + u128::from(work), taker));
            moves.push(BlockMove { block, work, to: Rank(taker as u32) });
        }
        moves
    }

    fn best_block(&self, high: u128, low: u128) -> Option<(u64, BlockId)> {
        // More than a rank's excess or lack would only have to be evened out again.
        let ideal = u64::try_from((high - self.mean).min(self.mean - low)).unwrap_or(u64::MAX);
        let below = self.movable.range(..(ideal, BlockId(0))).next_back();
        let above = self.movable.range((ideal, BlockId(0))..).next();
        let helps = |&(work, _): &(u64, BlockId)| work > 0 && u128::from(work) < high - low;
        let nearest = below.into_iter().chain(above).copied();
        nearest.filter(helps).min_by_key(|(work, _)| work.abs_diff(ideal))
    }

    fn is_too_high(&self, load: u128) -> bool {
        load > self.mean + self.mean / TOLERANCE_PARTS
    }
}
