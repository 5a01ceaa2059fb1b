//! Reductions over all blocks.

use std::ffi::{c_int, c_void};

use gabion::Result;
use gabion::blocks::{Context, Partners, Pass, Pattern, Schedule, Step, Tally};
use serde_bytes::ByteBuf;

use super::block::Block;
use super::context::gabion_context;
use super::master::gabion_master;
use super::pass::{closure_of, gabion_work_fn};
use crate::argument::{Growable, In, Opaque, Out, callback, given, refusal};
use crate::status::{call_back, gabion_status, guard};

/// Each group sends to its first block, which alone goes on. Block 0 is left at the end.
pub const GABION_REDUCE_MERGE: c_int = 1;
/// Each block sends to all of its group, and all go on.
pub const GABION_REDUCE_SWAP: c_int = 2;
/// A merge, and then a broadcast.
pub const GABION_REDUCE_ALL: c_int = 3;
/// A merge backwards: from block 0 to all.
pub const GABION_REDUCE_BROADCAST: c_int = 4;

/// How the blocks of a reduction are put into groups, round by round.
#[repr(C)]
pub struct gabion_schedule {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The ids of all ranks' blocks must be 0 to this number - 1.
    pub block_count: u32,
    /// The most blocks of a group. Default: 2 in a reduction, and all in an all-to-all.
    pub radix: u32,
    /// If not 0, distant ids meet first. Default: adjacent ones, so values combine in block order.
    pub is_distant_first: u32,
    /// If not 0, a block of a reduction goes on as soon as its incoming blocks have sent. It may
    /// then send only to its outgoing blocks. Default: an exchange ends each round.
    pub has_no_barrier: u32,
}

// SAFETY: It holds only integers, which fill whole words.
unsafe impl Growable for gabion_schedule {}

/// The items from `start` up to, but without, `end`.
#[repr(C)]
pub struct gabion_range {
    /// The first item.
    pub start: usize,
    /// The item after the last.
    pub end: usize,
}

/// One block's part in one round of a reduction. A block is often among its own partners. Later
/// versions may add fields at the end.
#[repr(C)]
pub struct gabion_step<'a> {
    /// The number of exchanges before this step.
    pub round: u32,
    /// 1 if the reduction ends with this step, and else 0.
    pub is_last: u32,
    /// The blocks that have sent to this one, in ascending order.
    pub incoming: In<'a, u32>,
    /// The number of incoming blocks.
    pub incoming_count: usize,
    /// The blocks to send to, in ascending order.
    pub outgoing: In<'a, u32>,
    /// The number of outgoing blocks.
    pub outgoing_count: usize,
}

/// Takes one step. It borrows `block`, `context` and `step` until it returns.
pub type gabion_step_fn = Option<
    extern "C" fn(
        block: Opaque,
        context: *const gabion_context<'_, '_>,
        step: *const gabion_step<'_>,
        user: Opaque,
    ) -> gabion_status,
>;
/// Fills the lent `value`, which is aligned to 16 bytes, with a block's contribution.
pub type gabion_contribute_fn =
    Option<extern "C" fn(block: Opaque, value: *mut c_void, user: Opaque) -> gabion_status>;
/// Folds `next` into `total`. It borrows both, and they are aligned to 16 bytes.
pub type gabion_combine_fn =
    Option<extern "C" fn(total: *mut c_void, next: *const c_void, user: Opaque)>;

impl gabion_schedule {
    fn convert(&self, default_radix: u32) -> Result<Schedule> {
        let radix = given(self.radix).unwrap_or(default_radix);
        if radix < 2 {
            return Err(refusal("`radix` must be at least 2"));
        }
        let schedule = Schedule::new(self.block_count, radix);
        Ok(if self.is_distant_first == 0 { schedule } else { schedule.distant_first() })
    }
}

fn reduce(
    master: &In<'_, gabion_master>,
    pattern: c_int,
    schedule: &Schedule,
    has_barrier: bool,
    work: gabion_step_fn,
    user: Opaque,
) -> Result<()> {
    let pattern = match pattern {
        GABION_REDUCE_MERGE => Pattern::Merge,
        GABION_REDUCE_SWAP => Pattern::Swap,
        GABION_REDUCE_ALL => Pattern::AllReduce,
        GABION_REDUCE_BROADCAST => Pattern::Broadcast,
        _ => return Err(refusal(format!("{pattern} is no GABION_REDUCE_ constant"))),
    };
    let work = callback(work, "work")?;
    let ids = |partners: Partners| Vec::from_iter(partners.map(|id| id.0));
    let take_step = |block: &mut Block, context: &mut Context<'_>, step: &Step<'_>| {
        let mut context = gabion_context::new(context);
        context.step = Some(step);
        let incoming = ids(step.incoming());
        let outgoing = ids(step.outgoing());
        let step = gabion_step {
            round: step.round(),
            is_last: step.is_last().into(),
            incoming: incoming[..].into(),
            incoming_count: incoming.len(),
            outgoing: outgoing[..].into(),
            outgoing_count: outgoing.len(),
        };
        call_back("work", || work(block.data, &context, &step, user))
    };
    master.get("master")?.with(|blocks| {
        if has_barrier {
            blocks.reduce(pattern, schedule, take_step)
        } else {
            blocks.iterate_reduction(pattern, schedule, take_step)
        }
    })
}

/// Runs `work` on the blocks in the rounds of the `GABION_REDUCE_` constant `pattern`, with an
/// exchange in between. Adjacent ids meet first, in groups of at most `radix`. The ids of all
/// ranks' blocks must be 0 to `block_count` - 1. The caller keeps `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_reduce(
    master: In<'_, gabion_master>,
    pattern: c_int,
    block_count: u32,
    radix: u32,
    work: gabion_step_fn,
    user: Opaque,
) -> gabion_status {
    let schedule =
        gabion_schedule { size: 0, block_count, radix, is_distant_first: 0, has_no_barrier: 0 };
    guard(|| reduce(&master, pattern, &schedule.convert(radix)?, true, work, user))
}

/// As `gabion_master_reduce`, by a `schedule`, which the caller keeps.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_reduce_by(
    master: In<'_, gabion_master>,
    pattern: c_int,
    schedule: In<'_, gabion_schedule>,
    work: gabion_step_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let schedule = schedule.options("schedule")?;
        reduce(&master, pattern, &schedule.convert(2)?, schedule.has_no_barrier == 0, work, user)
    })
}

fn step_of<'a>(context: &In<'a, gabion_context<'a, '_>>) -> Result<&'a Step<'a>> {
    context.get("context")?.step.ok_or_else(|| refusal("the callback is not one of a reduction"))
}

/// In a swap of an array of `count` items, stores the part that this block has been sent.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_part<'a>(
    context: In<'a, gabion_context<'a, '_>>,
    count: usize,
    part: Out<'_, gabion_range>,
) -> gabion_status {
    let find = || {
        let part = step_of(&context)?.part(count);
        Ok(gabion_range { start: part.start, end: part.end })
    };
    guard(|| part.put("part", find))
}

/// In a swap of an array of `count` items, stores the slice of this block's part that goes to the
/// outgoing `block`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_portion<'a>(
    context: In<'a, gabion_context<'a, '_>>,
    count: usize,
    block: u32,
    portion: Out<'_, gabion_range>,
) -> gabion_status {
    let find = || match step_of(&context)?.portions(count).find(|(to, _)| to.0 == block) {
        Some((_, slice)) => Ok(gabion_range { start: slice.start, end: slice.end }),
        None => Err(refusal(format!("block {block} is not among the outgoing blocks"))),
    };
    guard(|| portion.put("portion", find))
}

/// Runs `send` on every block, and delivers what it sends to any block, as an exchange does. The
/// messages pass through the groups of `schedule`, so that each block talks to few others. The
/// caller keeps `schedule` and `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_all_to_all(
    master: In<'_, gabion_master>,
    schedule: In<'_, gabion_schedule>,
    send: gabion_work_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let schedule = schedule.options("schedule")?;
        let send = closure_of(send, user)?;
        let schedule = schedule.convert(schedule.block_count.max(2))?;
        let send = |block: &mut Block, context: &mut Context<'_>| send(block, context);
        master.get("master")?.with(|blocks| blocks.all_to_all(&schedule, send))
    })
}

/// Allocates `bytes` that any C type can use, and copies `start` to their start.
fn aligned(bytes: usize, start: &[u8]) -> Vec<u128> {
    let mut words = vec![0; bytes.max(start.len()).div_ceil(16)];
    bytemuck::cast_slice_mut(&mut words)[..start.len()].copy_from_slice(start);
    words
}

/// Folds one value of `bytes` from each block of all ranks, in block order, into every rank's
/// `total`. The result does not depend on threads or ranks. `contribute` must not change its block,
/// and `combine` runs on rank 0. Without any block, `total` is left alone. The caller keeps `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_all_reduce(
    master: In<'_, gabion_master>,
    contribute: gabion_contribute_fn,
    combine: gabion_combine_fn,
    user: Opaque,
    total: Out<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        let contribute = callback(contribute, "contribute")?;
        let combine = callback(combine, "combine")?;
        let total = total.bytes(bytes, "total")?;
        let tally = Tally::new();
        let packed = |words: Vec<u128>| ByteBuf::from(&bytemuck::cast_slice(&words)[..bytes]);
        let fold = |before: ByteBuf, next: ByteBuf| {
            let mut total = aligned(bytes, &before);
            combine(total.as_mut_ptr().cast(), aligned(bytes, &next).as_ptr().cast(), user);
            packed(total)
        };
        let folded = master.get("master")?.with(|blocks| {
            blocks.run([Pass::read_only(|block: &Block, context| {
                let mut value = aligned(bytes, &[]);
                call_back("contribute", || {
                    contribute(block.data, value.as_mut_ptr().cast(), user)
                })?;
                tally.add(context.id(), packed(value));
                Ok(())
            })])?;
            if blocks.world().all_gather(&bytes)?.iter().any(|&theirs| theirs != bytes) {
                return Err(refusal("the ranks disagree on `bytes`"));
            }
            tally.all_reduce(blocks.world(), fold)
        })?;
        if let Some(folded) = folded {
            total.write_copy_of_slice(&folded);
        }
        Ok(())
    })
}
