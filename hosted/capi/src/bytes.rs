//! Bytes that Gabion has received for the caller.

use std::ffi::c_void;

use gabion::group::{Bytes, Contributions};

use crate::argument::{In, Out, Owned, refusal};
use crate::status::{gabion_status, guard};

/// Received bytes: one part for each member after an allgather, and else a single part.
pub enum gabion_bytes {
    One(Bytes),
    Each(Contributions),
}

/// Stores where part `index` lies. It belongs to `received`, and has no alignment.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_bytes_get(
    received: In<'_, gabion_bytes>,
    index: usize,
    data: Out<'_, *const c_void>,
    bytes: Out<'_, usize>,
) -> gabion_status {
    guard(|| {
        let part = match received.get("received")? {
            gabion_bytes::One(part) => (index == 0).then_some(&part[..]),
            gabion_bytes::Each(parts) => parts.get(index),
        };
        let part = part.ok_or_else(|| refusal(format!("there is no part {index}")))?;
        data.put("data", || Ok(part.as_ptr().cast()))?;
        bytes.put("bytes", || Ok(part.len()))
    })
}

/// Frees `received`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_bytes_free(received: Owned<gabion_bytes>) -> gabion_status {
    guard(|| received.take("received").map(drop))
}
