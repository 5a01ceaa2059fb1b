//! A rank's blocks, and the calls that add them, run them and exchange their messages.

use std::ffi::c_char;
use std::sync::Arc;

use gabion::Result;
use gabion::blocks::{BlockId, Master, MasterBuilder};
use parking_lot::Mutex;

use super::block::{
    Block, Class, Methods, exclusive, gabion_destroy_fn, gabion_load_fn, gabion_measure_fn,
    gabion_save_fn,
};
use super::context::{gabion_context, gabion_neighbor};
use crate::argument::{Growable, In, Opaque, Out, Owned, callback, given, refusal, with};
use crate::status::{call_back, gabion_status, guard};
use crate::world::gabion_world;

/// The blocks of one rank. Its callbacks run on its own threads, several at once, but never two on
/// one block. One that fails ends the world, and none may call the master.
pub struct gabion_master {
    blocks: Mutex<Master<Block>>,
    pub(super) class: Arc<Class>,
}

/// How a master is made. A limit on memory or on resident blocks needs all four callbacks.
#[repr(C)]
pub struct gabion_master_options<'a> {
    /// The `sizeof` this struct.
    pub size: usize,
    /// This rank's budget for blocks and messages. The rest is spilled. Default: no limit.
    pub memory_bytes: u64,
    /// The most blocks that this rank keeps in memory. Default: no limit.
    pub resident_block_count: u32,
    /// The threads that run blocks, the calling one included. Default: this rank's share of the cores.
    pub thread_count: u32,
    /// The folder to spill to. Gabion copies the string. Default: the temporary folder.
    pub spill_dir: In<'a, c_char>,
    /// Default: blocks are not freed.
    pub destroy: gabion_destroy_fn,
    /// It is asked after each pass.
    pub measure: gabion_measure_fn,
    /// The block is destroyed afterwards.
    pub save: gabion_save_fn,
    /// The block may get another address than it had.
    pub load: gabion_load_fn,
    /// The last argument of those four. It must outlive the master.
    pub user: Opaque,
}

// SAFETY: It holds only integers and pointers, and its last has the alignment of the whole.
unsafe impl Growable for gabion_master_options<'_> {}

/// Works on one block. It borrows `block` and `context` until it returns.
pub type gabion_work_fn = Option<
    extern "C" fn(
        block: Opaque,
        context: *const gabion_context<'_, '_>,
        user: Opaque,
    ) -> gabion_status,
>;

impl gabion_master {
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut Master<Block>) -> Result<T>) -> Result<T> {
        step(&mut *exclusive(&self.blocks, "master")?)
    }
}

/// Starts a master without blocks. The caller owns `*master`, until `gabion_master_destroy`.
///
/// Every rank calls it, in the same order as for its other masters and groups, but none waits.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_create(
    world: In<'_, gabion_world>,
    options: In<'_, gabion_master_options<'_>>,
    master: Out<'_, *mut gabion_master>,
) -> gabion_status {
    let create = || {
        let options @ gabion_master_options { destroy, measure, save, load, user, .. } =
            &options.options("options")?;
        let (budget, limit) =
            (given(options.memory_bytes), given(options.resident_block_count as usize));
        let can_spill = destroy.is_some() && measure.is_some() && save.is_some() && load.is_some();
        if (budget.is_some() || limit.is_some()) && !can_spill {
            return Err(refusal(
                "a master that spills needs `destroy`, `measure`, `save` and `load`",
            ));
        }
        let builder = Master::builder(&world.get("world")?.world);
        let builder = with(builder, budget, MasterBuilder::memory_bytes);
        let builder = with(builder, limit, MasterBuilder::resident_blocks);
        let builder = with(builder, given(options.thread_count as usize), MasterBuilder::threads);
        let builder = with(builder, options.spill_dir.optional_path(), MasterBuilder::spill_dir);
        let methods =
            Methods { destroy: *destroy, measure: *measure, save: *save, load: *load, user: *user };
        Ok(gabion_master { blocks: Mutex::new(builder.build()?), class: Class::new(methods) })
    };
    guard(|| master.create("master", create))
}

/// Destroys the blocks that are in memory, drops the spilled ones, and frees the handle.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_destroy(master: Owned<gabion_master>) -> gabion_status {
    guard(|| master.take_if("master", |master| master.with(|_| Ok(()))).map(drop))
}

/// Adds block `id`, which belongs to rank `id` modulo the number of ranks, with a copy of its
/// `neighbors`. The master owns `block` from now on, and destroys it if the call fails.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_add(
    master: In<'_, gabion_master>,
    id: u32,
    block: Opaque,
    neighbors: In<'_, gabion_neighbor>,
    neighbor_count: usize,
) -> gabion_status {
    guard(|| {
        let master = master.get("master")?;
        let block = master.class.block(block);
        let link = neighbors.slice(neighbor_count, "neighbors")?.iter().copied().collect();
        master.with(|blocks| blocks.add(BlockId(id), block, link).map(drop))
    })
}

/// Stores this rank's block `id`, loaded if need be. The caller borrows it, and may change it, until
/// its next call of the master.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_get(
    master: In<'_, gabion_master>,
    id: u32,
    block: Out<'_, Opaque>,
) -> gabion_status {
    guard(|| {
        block.put("block", || {
            master.get("master")?.with(|blocks| Ok(blocks.get_mut(BlockId(id))?.data))
        })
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
        let work = callback(work, "work")?;
        master.get("master")?.with(|blocks| {
            blocks.for_each(|block, context| {
                call_back("work", || work(block.data, &gabion_context::new(context), user))
            })
        })
    })
}

/// Delivers all that was sent since the last exchange, and drops the messages that nobody took.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_exchange(master: In<'_, gabion_master>) -> gabion_status {
    guard(|| master.get("master")?.with(Master::exchange))
}
