//! Moving blocks between ranks.

use gabion::Rank;
use gabion::blocks::BlockId;

use super::master::gabion_master;
use crate::argument::{In, Opaque, Out};
use crate::status::{gabion_status, guard};

/// A block, and where it is to go.
#[repr(C)]
pub struct gabion_move {
    /// The block.
    pub block: u32,
    /// The block's new rank.
    pub rank: u32,
}

/// Returns the work that a block stands for, in any unit. It must not change the block.
pub type gabion_weigh_fn = Option<extern "C" fn(block: Opaque, user: Opaque) -> u64>;

/// Moves blocks to other ranks, with their links and the messages that wait for them. Any rank may
/// name any block. The assigner follows, and local indices change. The master needs `save` and
/// `load`. The caller keeps `moves`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_move_blocks(
    master: In<'_, gabion_master>,
    moves: In<'_, gabion_move>,
    count: usize,
) -> gabion_status {
    guard(|| {
        let master = master.get("master")?;
        let moves = moves.slice(count, "moves")?;
        master.class.require_saving("moving blocks")?;
        let moves = moves.iter().map(|one| (BlockId(one.block), Rank(one.rank)));
        master.with(|blocks| blocks.move_blocks(moves))
    })
}

/// Evens out the ranks' work by moving few blocks, and stores how many moved. Without `weigh`, a
/// block's work is its time in passes since the last call. The caller keeps `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_balance(
    master: In<'_, gabion_master>,
    weigh: gabion_weigh_fn,
    user: Opaque,
    moved_count: Out<'_, usize>,
) -> gabion_status {
    let balance = || {
        let master = master.get("master")?;
        master.class.require_saving("balancing")?;
        master.with(|blocks| match weigh {
            Some(weigh) => blocks.balance_by(|block| weigh(block.data, user)),
            None => blocks.balance(),
        })
    };
    guard(|| moved_count.put("moved_count", balance))
}
