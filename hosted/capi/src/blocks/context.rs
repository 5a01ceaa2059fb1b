//! What a block can do during a pass: look at its neighbours, send and receive.

use std::cell::RefCell;
use std::ffi::c_void;

use gabion::Result;
use gabion::blocks::{BlockId, Context, Neighbor, Step};

use super::block::exclusive;
use crate::argument::{In, Opaque, Out, callback, refusal};
use crate::status::{GABION_OK, callback_error, forget_status, gabion_status, guard};

/// One block's view of the others, for the length of a callback.
pub struct gabion_context<'a, 'b> {
    inner: RefCell<&'a mut Context<'b>>,
    /// The block's step, if the callback is one of a reduction.
    pub(super) step: Option<&'a Step<'a>>,
}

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

/// Takes one message. It borrows `sender`, and `data`, which is aligned to 16 bytes, until it
/// returns.
pub type gabion_message_fn = Option<
    extern "C" fn(
        sender: *const gabion_neighbor,
        data: *const c_void,
        bytes: usize,
        user: Opaque,
    ) -> gabion_status,
>;

/// Writes all `bytes` of a message at the lent `data`, which is aligned to 16 bytes.
pub type gabion_fill_fn = Option<extern "C" fn(data: *mut c_void, bytes: usize, user: Opaque)>;

impl From<Neighbor> for gabion_neighbor {
    #[inline]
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
        Self { inner: RefCell::new(context), step: None }
    }
}

#[inline]
pub(super) fn using<'b, T>(
    context: &In<'_, gabion_context<'_, 'b>>,
    step: impl FnOnce(&mut Context<'b>) -> Result<T>,
) -> Result<T> {
    step(*exclusive(&context.get("context")?.inner, "context")?)
}

#[inline]
fn neighbor_at(context: &Context<'_>, index: usize) -> Result<Neighbor> {
    let absent = || refusal(format!("there is no neighbour {index}"));
    context.neighbors().get(index).copied().ok_or_else(absent)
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

/// Stores the block's index on this rank, counted from 0.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_local_index(
    context: In<'_, gabion_context<'_, '_>>,
    index: Out<'_, usize>,
) -> gabion_status {
    guard(|| index.put("index", || using(&context, |own| Ok(own.local_index()))))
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
    let get = || using(&context, |own| neighbor_at(own, index));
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

/// As `gabion_context_send`, to the neighbour at `index`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_send_to_neighbor(
    context: In<'_, gabion_context<'_, '_>>,
    index: usize,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| using(&context, |own| own.send(neighbor_at(own, index)?, data.bytes(bytes, "data")?)))
}

/// Cuts `data` into one equal piece for each neighbour, and sends each neighbour a copy of its own.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_scatter(
    context: In<'_, gabion_context<'_, '_>>,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    let scatter = |own: &mut Context<'_>| {
        let neighbors = own.neighbors();
        let data = data.bytes(bytes, "data")?;
        if !bytes.is_multiple_of(neighbors.len()) {
            let count = neighbors.len();
            return Err(refusal(format!("{bytes} bytes cannot be cut into {count} equal pieces")));
        }
        let piece_bytes = bytes / neighbors.len().max(1);
        for (index, &neighbor) in neighbors.iter().enumerate() {
            own.send(neighbor, &data[index * piece_bytes..][..piece_bytes])?;
        }
        Ok(())
    };
    guard(|| using(&context, scatter))
}

/// As `gabion_context_send`, to any `block`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_send_to_block(
    context: In<'_, gabion_context<'_, '_>>,
    block: u32,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| using(&context, |own| own.send(BlockId(block), data.bytes(bytes, "data")?)))
}

/// As `gabion_context_send`, but `fill` writes straight into the message, which saves a copy. It
/// must not use `context`. The caller keeps `user`.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_send_with(
    context: In<'_, gabion_context<'_, '_>>,
    to: In<'_, gabion_neighbor>,
    bytes: usize,
    fill: gabion_fill_fn,
    user: Opaque,
) -> gabion_status {
    /// The largest message. No memory has more, and no sum of sizes overflows with this.
    const MAX_BYTES: usize = 1 << 48;
    guard(|| {
        let to = *to.get("to")?;
        let fill = callback(fill, "fill")?;
        if bytes > MAX_BYTES {
            return Err(refusal(format!("no message holds {bytes} bytes")));
        }
        let write = |data: &mut [u8]| fill(data.as_mut_ptr().cast(), bytes, user);
        using(&context, |own| own.send_with(to, bytes, write))
    })
}

/// Takes the messages that the last exchange delivered, and calls `each` on this thread for one
/// after another: by sender, and then in the order of sending. `each` may send. The caller keeps
/// `user`.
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
        forget_status();
        for message in using(&context, Context::messages)? {
            let message = message?;
            let data: &[u8] = message.as_slice()?;
            let status = each(&message.sender().into(), data.as_ptr().cast(), data.len(), user);
            if status != GABION_OK {
                return Err(callback_error("each", status));
            }
        }
        Ok(())
    })
}
