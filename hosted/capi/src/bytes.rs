//! Bytes that Gabion has received for the caller.

use std::ffi::{CString, c_void};

use gabion::group::{Bytes, Contributions};

use crate::argument::{In, Out, Owned, refusal};
use crate::status::{gabion_status, guard};

/// Received bytes: one part for each member after an allgather, one for each path of a list, and
/// else a single part.
pub enum gabion_bytes {
    One(Bytes),
    Each(Contributions),
    Paths(Vec<CString>),
}

/// Stores the number of parts.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_bytes_count(
    received: In<'_, gabion_bytes>,
    count: Out<'_, usize>,
) -> gabion_status {
    let part_count = || match received.get("received")? {
        gabion_bytes::One(_) => Ok(1),
        gabion_bytes::Each(parts) => Ok(parts.len()),
        gabion_bytes::Paths(paths) => Ok(paths.len()),
    };
    guard(|| count.put("count", part_count))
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
            gabion_bytes::Paths(paths) => paths.get(index).map(CString::as_bytes),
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
