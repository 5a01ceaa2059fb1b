//! What a block can do during a pass: look at its neighbours, send and receive.

use std::ffi::c_void;

use gabion::Result;
use gabion::blocks::{BlockId, Context, Neighbor};
use parking_lot::Mutex;

use super::block::exclusive;
use crate::argument::{In, Opaque, Out, callback, refusal};
use crate::status::{call_back, gabion_status, guard};

/// One block's view of the others, for the length of a callback.
pub struct gabion_context<'a, 'b>(Mutex<&'a mut Context<'b>>);

/// The far end of an edge. For any block that is no neighbour, set `block` and leave the rest 0.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct gabion_neighbor {
    /// The block.
    pub block: u32,
    /// The step along each axis that leads to it: -1, 0 or 1.
    pub direction: [i8; 4],
    /// For each axis, -1 or 1 if the edge crosses the lower or upper periodic boundary.
    pub wrap: [i8; 4],
}

/// Takes one message. It borrows `sender`, and `data`, which is aligned to 16 bytes, until it returns.
pub type gabion_message_fn = Option<
    extern "C" fn(
        sender: *const gabion_neighbor,
        data: *const c_void,
        bytes: usize,
        user: Opaque,
    ) -> gabion_status,
>;

impl From<Neighbor> for gabion_neighbor {
    fn from(neighbor: Neighbor) -> Self {
        Self { block: neighbor.block().0, direction: neighbor.direction(), wrap: neighbor.wrap() }
    }
}

impl From<gabion_neighbor> for Neighbor {
    fn from(gabion_neighbor { block, direction, wrap }: gabion_neighbor) -> Self {
        Self::new(BlockId(block)).with_direction(direction).with_wrap(wrap)
    }
}

impl<'a, 'b> gabion_context<'a, 'b> {
    pub(super) fn new(context: &'a mut Context<'b>) -> Self {
        Self(Mutex::new(context))
    }
}

fn using<'b, T>(
    context: &In<'_, gabion_context<'_, 'b>>,
    step: impl FnOnce(&mut Context<'b>) -> Result<T>,
) -> Result<T> {
    step(*exclusive(&context.get("context")?.0, "context")?)
}

/// Stores the block's id.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_id(
    context: In<'_, gabion_context<'_, '_>>,
    id: Out<'_, u32>,
) -> gabion_status {
    guard(|| id.put("id", || using(&context, |own| Ok(own.id().0))))
}

/// Stores the number of the block's neighbours.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_neighbor_count(
    context: In<'_, gabion_context<'_, '_>>,
    count: Out<'_, usize>,
) -> gabion_status {
    guard(|| count.put("count", || using(&context, |own| Ok(own.neighbors().len()))))
}

/// Stores a copy of the neighbour at `index`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_neighbor(
    context: In<'_, gabion_context<'_, '_>>,
    index: usize,
    neighbor: Out<'_, gabion_neighbor>,
) -> gabion_status {
    let absent = || refusal(format!("there is no neighbour {index}"));
    let get = || using(&context, |own| own.neighbors().get(index).copied().ok_or_else(absent));
    guard(|| neighbor.put("neighbor", || get().map(Into::into)))
}

/// Sends a copy of `data`, which the next exchange delivers.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_send(
    context: In<'_, gabion_context<'_, '_>>,
    to: In<'_, gabion_neighbor>,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| using(&context, |own| own.send(*to.get("to")?, data.bytes(bytes, "data")?)))
}

/// Takes the messages that the last exchange delivered, and calls `each` on this thread for one after
/// another: by sender, and then in the order of sending. `each` may send. The caller keeps `user`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_receive(
    context: In<'_, gabion_context<'_, '_>>,
    each: gabion_message_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let each = callback(each, "each")?;
        using(&context, Context::messages)?.try_for_each(|message| {
            let message = message?;
            let data: &[u8] = message.as_slice()?;
            call_back("each", || {
                each(&message.sender().into(), data.as_ptr().cast(), data.len(), user)
            })
        })
    })
}
