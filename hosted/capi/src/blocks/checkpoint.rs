//! Checkpoints. A block is stored as exactly the bytes that its `save` wrote.

use std::ffi::c_void;

use gabion::Result;
use gabion::blocks::Master;
use gabion::io::File;
use serde_bytes::{ByteBuf, Bytes};

use super::block::Block;
use super::master::gabion_master;
use crate::argument::{In, Out, Owned};
use crate::bytes::gabion_bytes;
use crate::file::{gabion_file, take_idle};
use crate::status::{gabion_status, guard};

/// Runs `step` with the master and the file. The caller keeps the file if they are refused.
fn with_file<T>(
    master: &In<'_, gabion_master>,
    file: Owned<gabion_file>,
    step: impl FnOnce(&mut Master<Block>, File) -> Result<T>,
) -> Result<T> {
    let master = master.get("master")?;
    master.class.require_saving("a checkpoint")?;
    master.with(|blocks| step(blocks, take_idle(file)?))
}

/// Writes all ranks' blocks, links and pending messages, and rank 0's grid and `state`, to a `file`
/// that has just been created. It takes the place of an older one only once it is whole and on the
/// medium. The call closes and frees `file`, unless the master lacks `save` or `load`, an argument
/// is null, or a request is open. The caller keeps `state`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_checkpoint(
    master: In<'_, gabion_master>,
    file: Owned<gabion_file>,
    state: In<'_, c_void>,
    state_bytes: usize,
) -> gabion_status {
    guard(|| {
        let state = Bytes::new(state.bytes(state_bytes, "state")?);
        with_file(&master, file, |blocks, file| blocks.checkpoint(file, &state))
    })
}

/// As `gabion_master_checkpoint`, but it returns once the blocks have been copied, and a thread
/// writes the copy. If that fails, the world ends with its error.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_start_checkpoint(
    master: In<'_, gabion_master>,
    file: Owned<gabion_file>,
    state: In<'_, c_void>,
    state_bytes: usize,
) -> gabion_status {
    guard(|| {
        let state = Bytes::new(state.bytes(state_bytes, "state")?);
        with_file(&master, file, |blocks, file| blocks.start_checkpoint(file, &state))
    })
}

/// Waits until the checkpoint that was started last has its name, and fails if it never will.
///
/// One thread at a time may call a master.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_finish_checkpoint(master: In<'_, gabion_master>) -> gabion_status {
    guard(|| master.get("master")?.with(Master::finish_checkpoint))
}

/// Fills an empty master from a checkpoint that any number of ranks wrote, and stores its state. If
/// the file is damaged, the master stays empty. The call frees `file` as `gabion_master_checkpoint`
/// does. The caller owns `*state`, until `gabion_bytes_free`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_restore(
    master: In<'_, gabion_master>,
    file: Owned<gabion_file>,
    state: Out<'_, *mut gabion_bytes>,
) -> gabion_status {
    let restore = || {
        let state: ByteBuf = with_file(&master, file, Master::restore)?;
        Ok(gabion_bytes::One(state.into_vec().into()))
    };
    guard(|| state.create("state", restore))
}
