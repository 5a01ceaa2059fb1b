//! Runs callbacks on the blocks, in rounds or without them.

use std::ffi::c_int;

use gabion::Result;
use gabion::blocks::{Context, Master, Pass, Peek, Progress};

use super::block::Block;
use super::context::gabion_context;
use super::master::gabion_master;
use crate::argument::{Growable, In, Opaque, callback};
use crate::status::{call_back, gabion_status, guard};

/// Works on one block. It borrows `block` and `context` until it returns.
pub type gabion_work_fn = Option<
    extern "C" fn(
        block: Opaque,
        context: *const gabion_context<'_, '_>,
        user: Opaque,
    ) -> gabion_status,
>;
/// As `gabion_work_fn`, for one step of many, counted from 0.
pub type gabion_iterate_fn = Option<
    extern "C" fn(
        block: Opaque,
        context: *const gabion_context<'_, '_>,
        step: u32,
        user: Opaque,
    ) -> gabion_status,
>;
/// As `gabion_work_fn`, for one turn of a block. It must take the block's messages. `*is_busy`
/// starts as 0, and any other value asks for another turn.
pub type gabion_turn_fn = Option<
    extern "C" fn(
        block: Opaque,
        context: *const gabion_context<'_, '_>,
        user: Opaque,
        is_busy: *mut c_int,
    ) -> gabion_status,
>;

/// What is known of a block without loading it. Later versions may add fields at the end.
#[repr(C)]
pub struct gabion_peek {
    /// The block.
    pub id: u32,
    /// The block's index on this rank.
    pub local_index: usize,
    /// The block's size when it last ran, or 0 if the master never spills.
    pub block_bytes: u64,
    /// The number of messages that wait for the block.
    pub message_count: usize,
    /// The size of those messages, with up to 31 bytes of framing for each.
    pub message_bytes: u64,
}

/// Returns 0 if the block of the lent `peek` is to run.
pub type gabion_skip_fn = Option<extern "C" fn(peek: *const gabion_peek, user: Opaque) -> c_int>;
/// Returns the memory that the work needs on the block of the lent `peek`, beyond the block's size.
pub type gabion_scratch_fn = Option<extern "C" fn(peek: *const gabion_peek, user: Opaque) -> u64>;

/// Work on all blocks, with what the master should know before it loads one.
#[repr(C)]
pub struct gabion_pass {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The work on one block. It has no default.
    pub work: gabion_work_fn,
    /// Chooses blocks to skip, which are not loaded. Default: all blocks run.
    pub skip: gabion_skip_fn,
    /// Says how much of the budget to set aside before a block runs. Default: growth counts once
    /// `work` has returned.
    pub scratch_bytes: gabion_scratch_fn,
    /// The last argument of those three callbacks.
    pub user: Opaque,
    /// If not 0, `work` changes no block, so one that was loaded for it is not written again.
    pub is_read_only: u64,
}

// SAFETY: It holds only integers and pointers, and has no padding at its end.
unsafe impl Growable for gabion_pass {}

impl From<&Peek<'_>> for gabion_peek {
    fn from(peek: &Peek<'_>) -> Self {
        let &Peek { id, local_index, block_bytes, message_count, message_bytes, .. } = peek;
        Self { id: id.0, local_index, block_bytes, message_count, message_bytes }
    }
}

/// Returns the caller's `work` as a closure for a pass.
pub(super) fn closure_of(
    work: gabion_work_fn,
    user: Opaque,
) -> Result<impl Fn(&Block, &mut Context<'_>) -> Result<()> + Sync> {
    let work = callback(work, "work")?;
    Ok(move |block: &Block, context: &mut Context<'_>| {
        call_back("work", || work(block.data, &gabion_context::new(context), user))
    })
}

/// Runs `work` on each of this rank's blocks. It waits for no other rank. The caller keeps `user`.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_for_each(
    master: In<'_, gabion_master>,
    work: gabion_work_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let work = closure_of(work, user)?;
        master.get("master")?.with(|blocks| blocks.for_each(|block, context| work(block, context)))
    })
}

/// As `gabion_master_for_each`, for a `pass`, which the caller keeps.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_run(
    master: In<'_, gabion_master>,
    pass: In<'_, gabion_pass>,
) -> gabion_status {
    /// The largest size that counts. The master adds sizes up, and the sum must not overflow.
    const MAX_SCRATCH_BYTES: u64 = 1 << 56;
    guard(|| {
        let gabion_pass { work, skip, scratch_bytes, user, is_read_only, .. } =
            pass.options("pass")?;
        let work = closure_of(work, user)?;
        let mut pass = match is_read_only {
            0 => Pass::new(|block, context| work(block, context)),
            _ => Pass::read_only(&work),
        };
        if let Some(skip) = skip {
            pass = pass.skip(move |peek| skip(&peek.into(), user) != 0);
        }
        if let Some(bytes) = scratch_bytes {
            pass = pass.scratch_bytes(move |peek| bytes(&peek.into(), user).min(MAX_SCRATCH_BYTES));
        }
        master.get("master")?.with(|blocks| blocks.run([pass]))
    })
}

/// Delivers all that was sent since the last exchange, and drops the messages that nobody took.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_exchange(master: In<'_, gabion_master>) -> gabion_status {
    guard(|| master.get("master")?.with(Master::exchange))
}

/// Runs `work` on every block for each of `step_count` steps, with the results of an exchange
/// between any two. A block goes on as soon as its own neighbours have finished a step. It may send
/// only to them and to itself, and links must be mutual. The caller keeps `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_iterate(
    master: In<'_, gabion_master>,
    step_count: u32,
    work: gabion_iterate_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let work = callback(work, "work")?;
        master.get("master")?.with(|blocks| {
            blocks.iterate(step_count, |block, context, step| {
                call_back("work", || work(block.data, &gabion_context::new(context), step, user))
            })
        })
    })
}

/// Gives every block a turn, and another whenever it has messages or is busy, until all ranks are
/// quiet. Messages need no exchange, and those of one sender keep their order. The caller keeps
/// `user`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_iexchange(
    master: In<'_, gabion_master>,
    work: gabion_turn_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let work = callback(work, "work")?;
        let turn = |block: &mut Block, context: &mut Context<'_>| {
            let context = gabion_context::new(context);
            let mut is_busy = 0;
            call_back("work", || work(block.data, &context, user, &mut is_busy))?;
            Ok(if is_busy == 0 { Progress::Idle } else { Progress::Busy })
        };
        master.get("master")?.with(|blocks| blocks.iexchange(turn))
    })
}
