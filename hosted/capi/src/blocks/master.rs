//! A rank's blocks, and the calls that add them and ask about them.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::Arc;

use gabion::blocks::{Assigner, BlockId, Link, Master, MasterBuilder};
use gabion::{Rank, Result};
use parking_lot::Mutex;

use super::block::{
    Block, Class, exclusive, gabion_destroy_fn, gabion_load_fn, gabion_load_over_fn,
    gabion_measure_fn, gabion_save_fn, in_use,
};
use super::context::gabion_neighbor;
use crate::argument::{Growable, In, Opaque, Out, Owned, callback, given, refusal, with};
use crate::status::{call_back, gabion_status, guard};
use crate::world::gabion_world;

/// Each rank gets one range of the blocks 0 to `block_count` - 1.
pub const GABION_ASSIGN_CONTIGUOUS: u32 = 1;
/// A block belongs to the rank of its id modulo the number of ranks.
pub const GABION_ASSIGN_ROUND_ROBIN: u32 = 2;
/// `ranks` has the rank of each of the blocks 0 to `block_count` - 1.
pub const GABION_ASSIGN_TABLE: u32 = 3;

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
    /// The threads that run blocks, the calling one included. Default: this rank's share of the
    /// cores.
    pub thread_count: u32,
    /// The folder to spill to. Gabion copies the string. Default: the temporary folder.
    pub spill_dir: In<'a, c_char>,
    /// Frees a block. Default: blocks are not freed.
    pub destroy: gabion_destroy_fn,
    /// Measures a block. It is called after each pass.
    pub measure: gabion_measure_fn,
    /// Saves a block. A block that is spilled is destroyed afterwards.
    pub save: gabion_save_fn,
    /// Loads a block, which may get another address than it had.
    pub load: gabion_load_fn,
    /// The last argument of those four callbacks. It must outlive the master.
    pub user: Opaque,
    /// A `GABION_ASSIGN_` constant, which gives each block its rank. Default: round robin for
    /// single blocks, and contiguous for blocks that are added or restored together.
    pub assigner: u32,
    /// The number of all ranks' blocks, if the assigner needs it.
    pub block_count: u32,
    /// The table of `GABION_ASSIGN_TABLE`. Gabion copies it.
    pub ranks: In<'a, u32>,
    /// Loads a block into the memory of a spare one, which spares the system the clearing of fresh
    /// memory. It gets the same `user`. Default: the spare block is destroyed, and `load` is
    /// called.
    pub load_over: gabion_load_over_fn,
}

// SAFETY: It holds only integers and pointers, and has no padding at its end.
unsafe impl Growable for gabion_master_options<'_> {}

/// The neighbours of a block that is being added.
pub struct gabion_link(RefCell<Link>);

/// Pushes the neighbours of block `id` to the lent `link`.
pub type gabion_link_fn =
    Option<extern "C" fn(id: u32, link: *const gabion_link, user: Opaque) -> gabion_status>;
/// Stores a new block `id`, which the master then owns. If it fails, it frees what it has made.
pub type gabion_make_block_fn =
    Option<extern "C" fn(id: u32, user: Opaque, block: *mut Opaque) -> gabion_status>;

/// What a master has done so far, on its own rank.
#[repr(C)]
pub struct gabion_statistics {
    /// The bytes of blocks and queues that were spilled.
    pub spilled_bytes: u64,
    /// The bytes that were read back.
    pub loaded_bytes: u64,
    /// How often a block was loaded.
    pub load_count: u64,
    /// The number of exchanges.
    pub round_count: u64,
    /// The number of threads that run blocks.
    pub thread_count: u64,
    /// Zeros, until later versions count more.
    pub reserved: [u64; 11],
}

impl gabion_master_options<'_> {
    fn assigner(&self) -> Result<Option<Assigner>> {
        match self.assigner {
            0 => Ok(None),
            GABION_ASSIGN_ROUND_ROBIN => Ok(Some(Assigner::round_robin())),
            GABION_ASSIGN_CONTIGUOUS | GABION_ASSIGN_TABLE if self.block_count == 0 => {
                Err(refusal("this assigner needs `block_count`"))
            }
            GABION_ASSIGN_CONTIGUOUS => Ok(Some(Assigner::contiguous(self.block_count))),
            GABION_ASSIGN_TABLE => {
                let ranks = self.ranks.slice(self.block_count as usize, "ranks")?;
                Ok(Some(Assigner::table(ranks.iter().copied().map(Rank))))
            }
            other => Err(refusal(format!("{other} is no GABION_ASSIGN_ constant"))),
        }
    }
}

impl gabion_master {
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut Master<Block>) -> Result<T>) -> Result<T> {
        step(&mut *self.blocks.try_lock().ok_or_else(|| in_use("master"))?)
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
        let options = options.options("options")?;
        let gabion_master_options { destroy, measure, save, load, load_over, user, .. } = options;
        let budget = given(options.memory_bytes);
        let limit = given(options.resident_block_count as usize);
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
        let builder = with(builder, options.assigner()?, MasterBuilder::assigner);
        let class = Arc::new(Class {
            destroy,
            measure,
            save,
            load,
            load_over,
            user,
            has_items: false.into(),
        });
        let blocks = builder.load_context(class.clone()).build()?;
        Ok(gabion_master { blocks: Mutex::new(blocks), class })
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

/// Adds block `id`, which the assigner must give this rank, with a copy of its `neighbors`. The
/// master owns `block` from now on, and destroys it if the call fails.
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

/// Stores this rank's block `id`, loaded if need be. The caller borrows it, and may change it,
/// until its next call of the master.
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

/// Fills an empty master with this rank's share of the blocks 0 to `block_count` - 1. They are made
/// in parallel, and within the budget. Without `link` they have no neighbours. The caller keeps
/// `user`.
///
/// Every rank makes the same call, from one thread, but none waits.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_add_all(
    master: In<'_, gabion_master>,
    block_count: u32,
    link: gabion_link_fn,
    make: gabion_make_block_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let master = master.get("master")?;
        let make = callback(make, "make")?;
        // All links are made before any block, so the first block reports a failure of `link`.
        let link_error = Mutex::new(None);
        let link_of = |id: BlockId| {
            let own = gabion_link(RefCell::default());
            if let Some(link) = link
                && let Err(error) = call_back("link", || link(id.0, &own, user))
            {
                link_error.lock().get_or_insert(error);
            }
            own.0.into_inner()
        };
        let class = &master.class;
        let make = |id: BlockId| {
            if let Some(error) = link_error.lock().take() {
                return Err(error);
            }
            class.make("make", |block| make(id.0, user, block))
        };
        master.with(|blocks| blocks.add_all(block_count, link_of, make))
    })
}

/// Appends a copy of `neighbor`.
///
/// Only the callback that got `link` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_link_push(
    link: In<'_, gabion_link>,
    neighbor: In<'_, gabion_neighbor>,
) -> gabion_status {
    guard(|| {
        exclusive(&link.get("link")?.0, "link")?.push(*neighbor.get("neighbor")?);
        Ok(())
    })
}

/// Stores the number of blocks on this rank.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_local_count(
    master: In<'_, gabion_master>,
    count: Out<'_, usize>,
) -> gabion_status {
    guard(|| count.put("count", || master.get("master")?.with(|blocks| Ok(blocks.len()))))
}

/// Stores the id of the block that has `local_index` on this rank.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_id_at(
    master: In<'_, gabion_master>,
    local_index: usize,
    id: Out<'_, u32>,
) -> gabion_status {
    let find = |blocks: &mut Master<Block>| {
        if local_index >= blocks.len() {
            return Err(refusal(format!("no block has the local index {local_index}")));
        }
        Ok(blocks.id_at(local_index).0)
    };
    guard(|| id.put("id", || master.get("master")?.with(find)))
}

/// Stores the rank that the assigner gives block `id`. It follows blocks that move.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_rank_of(
    master: In<'_, gabion_master>,
    id: u32,
    rank: Out<'_, u32>,
) -> gabion_status {
    let find = |blocks: &mut Master<Block>| match blocks
        .assigner()
        .rank_of(BlockId(id), blocks.world().rank_count())
    {
        Some(rank) => Ok(rank.0),
        None => Err(refusal(format!("the assigner gives block {id} no rank"))),
    };
    guard(|| rank.put("rank", || master.get("master")?.with(find)))
}

/// Stores the counters of this rank.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_statistics(
    master: In<'_, gabion_master>,
    statistics: Out<'_, gabion_statistics>,
) -> gabion_status {
    let count = |blocks: &mut Master<Block>| {
        let own = blocks.statistics();
        Ok(gabion_statistics {
            spilled_bytes: own.spilled_bytes,
            loaded_bytes: own.loaded_bytes,
            load_count: own.load_count,
            round_count: own.round_count,
            thread_count: blocks.thread_count() as u64,
            reserved: [0; _],
        })
    };
    guard(|| statistics.put("statistics", || master.get("master")?.with(count)))
}
