//! Worlds.

use std::ffi::{c_char, c_int};

use gabion::{Error, Result, World, WorldBuilder};

use crate::argument::{Growable, In, Opaque, Out, Owned, callback, given, refusal, with};
use crate::status::{call_back, gabion_status, guard};

/// One rank's handle on all ranks.
pub struct gabion_world {
    pub(crate) world: World,
    /// Whether `gabion_world_run` owns this handle.
    is_lent: bool,
}

/// How a world is made.
#[repr(C)]
pub struct gabion_world_options {
    /// The `sizeof` this struct.
    pub size: usize,
    /// For `gabion_world_run`: the ranks to start as threads, unless MPI has the ranks. Default: 1.
    pub rank_count: u32,
    /// Treats this many consecutive ranks as a node. Default: the ranks of each host.
    pub ranks_per_node: u32,
    /// The fan-out of the tree that joins the nodes. Default: 64.
    pub radix: u32,
    /// For `gabion_world_run`: this many of the last ranks only serve I/O.
    pub io_server_count: u32,
    /// If not 0, the world stays within this process, whether or not MPI is there.
    pub is_local: u64,
}

// SAFETY: It holds only integers, and has no padding at its end.
unsafe impl Growable for gabion_world_options {}

/// One rank's program. `world` is lent to it until it returns.
pub type gabion_rank_fn =
    Option<extern "C" fn(world: *const gabion_world, user: Opaque) -> gabion_status>;

fn builder(options: &In<'_, gabion_world_options>) -> Result<WorldBuilder> {
    let options = options.options("options")?;
    let builder = World::builder().io_servers(options.io_server_count);
    let builder = with(builder, given(options.rank_count), WorldBuilder::ranks);
    let builder = with(builder, given(options.ranks_per_node), WorldBuilder::ranks_per_node);
    let builder = with(builder, given(options.radix), WorldBuilder::radix);
    Ok(if options.is_local == 0 { builder } else { builder.local() })
}

fn owned(world: World) -> gabion_world {
    gabion_world { world, is_lent: false }
}

/// Returns the library's version, such as "0.1.0". The text is static.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns 1 if the library was built with MPI, and else 0.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_has_mpi() -> c_int {
    cfg!(feature = "mpi").into()
}

/// Joins the MPI job that started this process, or else makes a world of one rank. It starts MPI if
/// need be, and then finalizes it at exit. The caller owns `*world`, until `gabion_world_close`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_create(
    options: In<'_, gabion_world_options>,
    world: Out<'_, *mut gabion_world>,
) -> gabion_status {
    guard(|| world.create("world", || builder(&options)?.build().map(owned)))
}

/// Makes a world of the ranks of the communicator with this Fortran handle. Gabion talks on a
/// duplicate, so the caller keeps its own. The caller owns `*world`, until `gabion_world_close`,
/// which must come before `MPI_Finalize`. C programs call `gabion_world_adopt`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_adopt_fortran(
    communicator: i32,
    options: In<'_, gabion_world_options>,
    world: Out<'_, *mut gabion_world>,
) -> gabion_status {
    #[cfg(feature = "mpi")]
    // SAFETY: The caller's promise.
    let adopt = |builder: WorldBuilder| unsafe { builder.adopt_fortran(communicator) };
    #[cfg(not(feature = "mpi"))]
    let adopt = |_| {
        Err(refusal(format!(
            "cannot adopt communicator {communicator}: Gabion was built without MPI"
        )))
    };
    guard(|| world.create("world", || adopt(builder(&options)?).map(owned)))
}

/// Runs `work` on every rank of a new world, and closes it. The ranks are threads, or under a
/// launcher the MPI processes. If `work` fails on one rank, all calls of the others fail with its
/// message. The caller keeps `user`, which all ranks of this process share.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_run(
    options: In<'_, gabion_world_options>,
    work: gabion_rank_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let work = callback(work, "work")?;
        let rank = |world: &World| {
            call_back("work", || work(&gabion_world { world: world.clone(), is_lent: true }, user))
        };
        builder(&options)?.run(rank).map(drop)
    })
}

/// Waits for all ranks, ends the world and frees the handle, even if a rank has failed. Files,
/// groups and masters that are still open then fail their calls, but must still be freed.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_close(world: Owned<gabion_world>) -> gabion_status {
    let is_ours = |own: &gabion_world| {
        if own.is_lent {
            Err(refusal("gabion_world_run closes the world that it lends"))
        } else {
            Ok(())
        }
    };
    guard(|| world.take_if("world", is_ours)?.world.close())
}

/// Stores this rank's number, counted from 0.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_rank(
    world: In<'_, gabion_world>,
    rank: Out<'_, u32>,
) -> gabion_status {
    guard(|| rank.put("rank", || Ok(world.get("world")?.world.rank().0)))
}

/// Stores the number of ranks, without any I/O servers.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_rank_count(
    world: In<'_, gabion_world>,
    count: Out<'_, u32>,
) -> gabion_status {
    guard(|| count.put("count", || Ok(world.get("world")?.world.rank_count())))
}

/// Returns once every rank has entered.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_barrier(world: In<'_, gabion_world>) -> gabion_status {
    guard(|| world.get("world")?.world.barrier())
}

/// Moves the messages that are due, and fails if any rank has failed. Call it now and then in long
/// work.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_check(world: In<'_, gabion_world>) -> gabion_status {
    guard(|| world.get("world")?.world.check())
}

/// Ends the world: every rank's calls fail with a copy of `message`. The handle must still be
/// closed.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_abort(
    world: In<'_, gabion_world>,
    message: In<'_, c_char>,
) -> gabion_status {
    guard(|| {
        world.get("world")?.world.abort(&Error::other(message.message()));
        Ok(())
    })
}
