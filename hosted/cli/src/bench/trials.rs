//! The workloads of `bench blocks` that have no peer. Each times one program in several ways.

use gabion::Result;
use gabion::blocks::{Context, Master};
use serde_json::{Value, json};

use super::workloads::{Block, Setup, send_faces};
use super::{mix, timed};

/// With this many sweeps, computing takes about as long as sending over links of 400 Mbit/s.
const OVERLAP_SWEEP_COUNT: u32 = 40;

fn compute(block: &mut Block, sweep_count: u32) {
    for _ in 0..sweep_count {
        block.sum = block.words.iter().fold(block.sum, |sum, word| mix(sum ^ word));
    }
}

/// Times the same total work when it is even, when the first quarter of the blocks has 13 times the
/// work of the others, and when that is balanced after one round. The balancing counts.
pub(super) fn balance(setup: &Setup, blocks: &mut Master<Block>) -> Result<Value> {
    let world = blocks.world().clone();
    let mut moved_count = 0;
    let own_ids = Vec::from_iter(blocks.ids());
    let mut seconds = |is_skewed: bool, balances: bool| {
        let run = || {
            for round in 0..setup.round_count {
                blocks.for_each(|block, context| {
                    let is_heavy = context.id().0 < setup.block_count / 4;
                    compute(block, if is_skewed { 1 + 12 * u32::from(is_heavy) } else { 4 });
                    block
                        .absorb(context, setup.len)
                        .and_then(|()| send_faces(block, context, setup.len / 128))
                })?;
                blocks.exchange()?;
                if balances && round == 0 {
                    moved_count = blocks.balance()?;
                }
            }
            Ok(())
        };
        let ((), cost) = timed(&world, run)?;
        blocks.move_blocks(own_ids.iter().map(|&id| (id, world.rank()))).map(|()| cost.seconds)
    };
    // The balanced run comes first, because a block's measured work includes all earlier passes.
    let balanced = seconds(true, true)?;
    let even = seconds(false, false)?;
    let skewed = seconds(true, false)?;
    Ok(json!({
        "even_seconds": even,
        "skewed_seconds": skewed,
        "balanced_seconds": balanced,
        "moved_blocks": moved_count,
    }))
}

/// Times computing alone, sending alone, and both. Without overlap the last is the sum of the
/// others.
pub(super) fn overlap(setup: &Setup, blocks: &mut Master<Block>) -> Result<Value> {
    let world = blocks.world().clone();
    let step_count = setup.step_count(0)?;
    let mut seconds = |sweep_count: u32, face_len: usize| {
        let step = |block: &mut Block, context: &mut Context<'_>, _| {
            compute(block, sweep_count);
            block.absorb(context, setup.len)?;
            let face = &block.words[..face_len];
            context.neighbors().iter().try_for_each(|&to| context.send(to, face))
        };
        let run = || blocks.iterate(step_count, step).and_then(|()| blocks.exchange());
        timed(&world, run).map(|((), cost)| cost.seconds)
    };
    let computing = seconds(OVERLAP_SWEEP_COUNT, 1)?;
    let sending = seconds(0, setup.len)?;
    let both = seconds(OVERLAP_SWEEP_COUNT, setup.len)?;
    Ok(json!({ "computing_seconds": computing, "sending_seconds": sending, "both_seconds": both }))
}
