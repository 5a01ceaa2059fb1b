//! Evens out the ranks' work with few moves. No rank needs to know another's blocks.
//!
//! All ranks know all ranks' loads. In each round they share out the ranks below the mean, the
//! *receivers*, among the ranks above it, the *donors*. Each donor chooses blocks for its own
//! receivers, and then all ranks learn of all moves. No block moves twice.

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
    /// The cost of running the block.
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
    /// For each rank, whether it had receivers but no block whose move would have helped.
    is_stuck: Vec<bool>,
    round_count: u32,
}

impl Balancer {
    /// Creates the balancer of `rank`, from the work of each of its `blocks` and the total work of
    /// each rank.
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
        let own = pairs.into_iter().filter(|&(donor, _)| donor == self.rank.index());
        let receivers = own.map(|(_, receiver)| (self.loads[receiver], receiver)).collect();
        Some(self.give(receivers))
    }

    /// Takes the moves of a round, by the rank that gives them.
    pub fn handle_round(&mut self, moves_by_rank: &[Vec<BlockMove>]) {
        for (donor, _) in self.pair_up() {
            self.is_stuck[donor] = moves_by_rank[donor].is_empty();
        }
        for (donor, moves) in moves_by_rank.iter().enumerate() {
            for one in moves {
                self.loads[donor] -= u128::from(one.work);
                self.loads[one.to.index()] += u128::from(one.work);
            }
        }
        self.round_count += 1;
    }

    /// Gives each receiver, the idlest first, to the donor that has the most work left to give.
    fn pair_up(&self) -> Vec<(usize, usize)> {
        let mut donors = BinaryHeap::new();
        let mut receivers = Vec::new();
        for (rank, &load) in self.loads.iter().enumerate() {
            if load < self.mean {
                receivers.push((load, rank));
            } else if self.is_too_high(load) && !self.is_stuck[rank] {
                donors.push((load - self.mean, Reverse(rank)));
            }
        }
        receivers.sort_unstable();
        let mut pairs = Vec::new();
        for (load, receiver) in receivers {
            let Some((excess, donor)) = donors.pop() else { break };
            pairs.push((donor.0, receiver));
            donors.push((excess.saturating_sub(self.mean - load), donor));
        }
        pairs
    }

    /// Gives the idlest of `receivers` the block that comes nearest to evening out the two ranks,
    /// for as long as that helps.
    fn give(&mut self, mut receivers: BTreeSet<(u128, usize)>) -> Vec<BlockMove> {
        let mut high = self.loads[self.rank.index()];
        let mut moves = Vec::new();
        while self.is_too_high(high)
            && let Some((low, receiver)) = receivers.pop_first()
            && low < self.mean
            && let Some((work, block)) = self.best_block(high, low)
        {
            self.movable.remove(&(work, block));
            high -= u128::from(work);
            receivers.insert((low + u128::from(work), receiver));
            moves.push(BlockMove { block, work, to: Rank(receiver as u32) });
        }
        moves
    }

    fn best_block(&self, high: u128, low: u128) -> Option<(u64, BlockId)> {
        // A move of more than the donor's excess, or the receiver's lack, would have to be evened
        // out again.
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
