//! Transfers that run while the caller goes on.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use gabion::Result;
use gabion::io::{File, Pending};

use crate::argument::{In, Out, Owned};
use crate::file::gabion_file;
use crate::status::{gabion_status, guard};

/// A read or write under way.
pub struct gabion_request {
    /// The transfer. It borrows from `_file`, and is dropped first.
    pending: Pending<'static>,
    _file: Arc<File>,
}

fn start(
    file: &In<'_, gabion_file>,
    request: Out<'_, *mut gabion_request>,
    begin: impl FnOnce(&'static File) -> Result<Pending<'static>>,
) -> gabion_status {
    let make = || {
        let file = file.get("file")?.0.clone();
        // SAFETY: The request keeps the file alive, at this address, for longer than the borrow.
        Ok(gabion_request { pending: begin(unsafe { &*Arc::as_ptr(&file) })?, _file: file })
    };
    guard(|| request.create("request", make))
}

/// Starts a `gabion_file_read`. Gabion borrows `data`, and the caller owns `*request`, until
/// `gabion_request_wait`. It waits only while this rank has too much in flight.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_start_read(
    file: In<'_, gabion_file>,
    offset: u64,
    data: Out<'_, c_void>,
    bytes: usize,
    request: Out<'_, *mut gabion_request>,
) -> gabion_status {
    // SAFETY: The caller lends the bytes until it has waited.
    start(&file, request, |file| unsafe {
        file.start_read_uninit(offset, data.bytes(bytes, "data")?)
    })
}

/// Starts a `gabion_file_write`. Gabion borrows `data`, and the caller owns `*request`, until
/// `gabion_request_wait`. A later call of this thread that overlaps it runs after it.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_start_write(
    file: In<'_, gabion_file>,
    offset: u64,
    data: In<'_, c_void>,
    bytes: usize,
    request: Out<'_, *mut gabion_request>,
) -> gabion_status {
    // SAFETY: The caller lends the bytes until it has waited.
    start(&file, request, |file| unsafe {
        file.start_write_lent(offset, data.bytes(bytes, "data")?)
    })
}

/// Stores 1 if `gabion_request_wait` would return at once, and else 0. The caller keeps the
/// request.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_request_test(
    request: In<'_, gabion_request>,
    is_done: Out<'_, c_int>,
) -> gabion_status {
    guard(|| is_done.put("is_done", || Ok(request.get("request")?.pending.is_done().into())))
}

/// Waits for the transfer, and returns its status. Whatever that is, the request is freed and the
/// buffer is the caller's again.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_request_wait(request: Owned<gabion_request>) -> gabion_status {
    guard(|| {
        let gabion_request { pending, _file } = request.take("request")?;
        pending.wait().map(drop)
    })
}
