//! The items of a block, while a sort or a partition moves them.
//!
//! The library works on vectors of one Rust type, and C gives only the size of an item. So each
//! block hands its items over first, and gets its new ones back at the end. In between an item is
//! an array of words, whose length is the power of two that fits it.

use std::sync::atomic::Ordering;

use bytemuck::{bytes_of, bytes_of_mut};
use gabion::Result;
use gabion::blocks::{Master, Pass};

use super::array::gabion_field;
use super::block::Block;
use super::item_vector::Items;
use super::master::gabion_master;
use crate::argument::{Opaque, callback, refusal};
use crate::status::{call_back, gabion_status};

/// The largest item that can be sorted or partitioned.
pub const GABION_MAX_ITEM_BYTES: usize = 256;

/// Gives the array of `block` a length of `count`. Its old values need not be kept.
pub type gabion_resize_fn =
    Option<extern "C" fn(block: Opaque, count: usize, user: Opaque) -> gabion_status>;

/// Work that moves the items of all blocks, whatever their size.
pub(super) trait Rearrangement {
    type Outcome;

    fn run<const N: usize>(self, blocks: &mut Master<Block>) -> Result<Self::Outcome>;
}

/// Runs `work` on the items that `field` finds and `resize` makes room for.
pub(super) fn rearrange<W: Rearrangement>(
    master: &gabion_master,
    field: gabion_field,
    resize: gabion_resize_fn,
    work: W,
) -> Result<W::Outcome> {
    let field = field.checked()?;
    let resize = callback(resize, "resize")?;
    let resize =
        |block: &Block, count| call_back("resize", || resize(block.data, count, field.user));
    let run = match field.value_bytes {
        ..=8 => run_on_words::<1, W>,
        9..=16 => run_on_words::<2, W>,
        17..=32 => run_on_words::<4, W>,
        33..=64 => run_on_words::<8, W>,
        65..=128 => run_on_words::<16, W>,
        129..=GABION_MAX_ITEM_BYTES => run_on_words::<32, W>,
        bytes => {
            let problem = format!("an item has at most {GABION_MAX_ITEM_BYTES} bytes, not {bytes}");
            return Err(refusal(problem));
        }
    };
    master.with(|blocks| {
        master.class.has_items.store(true, Ordering::Relaxed);
        let outcome = run(blocks, field, &resize, work);
        master.class.has_items.store(false, Ordering::Relaxed);
        outcome
    })
}

fn run_on_words<const N: usize, W: Rearrangement>(
    blocks: &mut Master<Block>,
    field: gabion_field,
    resize: &(dyn Fn(&Block, usize) -> Result<()> + Sync),
    work: W,
) -> Result<W::Outcome> {
    let item_bytes = field.value_bytes;
    let widen = |item: &[u8]| {
        let mut words = [0u64; N];
        bytes_of_mut(&mut words)[..item_bytes].copy_from_slice(item);
        words
    };
    let hand_over = Pass::new(|block: &mut Block, _| {
        *block.items.typed() = field.bytes_of(block)?.chunks(item_bytes).map(widen).collect();
        resize(block, 0)
    });
    let growth = size_of::<[u64; N]>().div_ceil(item_bytes) as u64;
    blocks.run([hand_over.scratch_bytes(|peek| growth * peek.block_bytes)])?;

    // Work that was refused leaves the world standing, and the blocks then need their items too.
    let outcome = work.run::<N>(blocks);

    let hand_back = Pass::new(|block: &mut Block, _| {
        let items = std::mem::take(block.items.typed::<N>());
        block.items = Items::default();
        resize(block, items.len())?;
        let room = field.bytes_of_mut(block)?;
        if room.len() != items.len() * item_bytes {
            return Err(refusal(format!("`resize` has not made room for {} items", items.len())));
        }
        for (place, item) in room.chunks_mut(item_bytes).zip(&items) {
            place.copy_from_slice(&bytes_of(item)[..item_bytes]);
        }
        Ok(())
    });
    let handed_back = blocks.run([hand_back.scratch_bytes(|peek| peek.block_bytes)]);
    outcome.and_then(|outcome| handed_back.map(|()| outcome))
}
