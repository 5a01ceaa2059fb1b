//! Evens out the ranks' work with few moves.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::BlockId;
use crate::Rank;

/// A rank that is above the mean by at most one part in this many keeps its blocks.
const TOLERANCE_PARTS: u128 = 50;

/// Chooses moves, given the work of each block of each rank.
///
/// The busiest rank gives the idlest the block that comes nearest to evening out the two, for as
/// long as that helps. No block moves twice.
pub fn plan_moves(work_by_rank: &[Vec<(BlockId, u64)>]) -> Vec<(BlockId, Rank)> {
    let movable = |blocks: &Vec<_>| blocks.iter().map(|&(id, work)| (work, id)).collect();
    let mut movable: Vec<BTreeSet<(u64, BlockId)>> = work_by_rank.iter().map(movable).collect();
    let load = |blocks: &BTreeSet<(u64, _)>| blocks.iter().map(|b| u128::from(b.0)).sum::<u128>();
    let mut loads = BTreeSet::from_iter(movable.iter().map(load).zip(0usize..));
    let mean = loads.iter().map(|&(load, _)| load).sum::<u128>() / loads.len().max(1) as u128;
    let mut moves = Vec::new();
    while let Some((high, giver)) = loads.pop_last().filter(|l| l.0 > mean + mean / TOLERANCE_PARTS)
        && let Some(&(low, taker)) = loads.first()
    {
        // More than a rank's excess or lack would only have to be evened out again.
        let ideal = u64::try_from((high - mean).min(mean.saturating_sub(low))).unwrap_or(u64::MAX);
        let blocks = &mut movable[giver];
        let nearest = [
            blocks.range(..(ideal, BlockId(0))).next_back(),
            blocks.range((ideal, BlockId(0))..).next(),
        ];
        let helps = |block: &&(u64, BlockId)| block.0 > 0 && u128::from(block.0) < high - low;
        // A rank that nothing can relieve drops out, and the others go on.
        let best = nearest.into_iter().flatten().filter(helps).min_by_key(|b| b.0.abs_diff(ideal));
        let Some(&(work, id)) = best else { continue };
        blocks.remove(&(work, id));
        loads.pop_first();
        loads.extend([(high - u128::from(work), giver), (low + u128::from(work), taker)]);
        moves.push((id, Rank(taker as u32)));
    }
    moves
}
