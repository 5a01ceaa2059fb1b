//! The system calls on one subfile.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use gabion_core::io::{Fault, Step, Transfer};
use rustix::io::{Errno, pread, preadv, pwrite, pwritev, retry_on_intr};

fn fault(errno: Errno) -> Fault {
    Fault::Storage(errno.raw_os_error() as u16)
}

pub(super) fn fault_of(cause: std::io::Error) -> Fault {
    fault(Errno::from_io_error(&cause).unwrap_or(Errno::INVAL))
}

/// Reads adjacent ranges. On an error, also says how many bytes had been read.
pub(super) fn read(
    file: &File,
    offset: u64,
    mut slices: &mut [IoSliceMut<'_>],
) -> Result<(), (u64, Fault)> {
    let transfer = Transfer::read(slices.iter().map(|slice| slice.len() as u64).sum());
    let has_ended = drive(transfer, |done_bytes| {
        let bytes = match slices {
            [only] => pread(file, &mut **only, offset + done_bytes),
            _ => preadv(file, slices, offset + done_bytes),
        }?;
        IoSliceMut::advance_slices(&mut slices, bytes);
        Ok(bytes)
    })?;
    if has_ended {
        slices.iter_mut().for_each(|slice| slice.fill(0));
    }
    Ok(())
}

/// Writes adjacent ranges. On an error, also says how many bytes had been written.
pub(super) fn write(
    file: &File,
    offset: u64,
    mut slices: &mut [IoSlice<'_>],
) -> Result<(), (u64, Fault)> {
    let transfer = Transfer::write(slices.iter().map(|slice| slice.len() as u64).sum());
    let call = |done_bytes| {
        let bytes = match slices {
            [only] => pwrite(file, only, offset + done_bytes),
            _ => pwritev(file, slices, offset + done_bytes),
        }?;
        IoSlice::advance_slices(&mut slices, bytes);
        Ok(bytes)
    };
    drive(transfer, call).map(drop)
}

/// Repeats `call` as the core says. Returns whether the subfile ended early.
fn drive(
    mut transfer: Transfer,
    mut call: impl FnMut(u64) -> Result<usize, Errno>,
) -> Result<bool, (u64, Fault)> {
    loop {
        let result = call(transfer.done_bytes());
        match transfer.handle_result(result.map(|bytes| bytes as u64).map_err(fault)) {
            Step::Resume(0) => {}
            Step::Resume(wait_us) => std::thread::sleep(Duration::from_micros(wait_us)),
            Step::ZeroRest => return Ok(true),
            Step::Done(Ok(())) => return Ok(false),
            Step::Done(Err(fault)) => return Err((transfer.done_bytes(), fault)),
        }
    }
}

pub(super) fn truncate(file: &File, bytes: u64) -> Result<u64, Fault> {
    retry_on_intr(|| rustix::fs::ftruncate(file, bytes)).map(|()| 0).map_err(fault)
}

pub(super) fn size(file: &File) -> Result<u64, Fault> {
    rustix::fs::fstat(file).map(|status| status.st_size as u64).map_err(fault)
}

pub(super) fn sync_data(file: &File) -> Result<(), Fault> {
    retry_on_intr(|| rustix::fs::fdatasync(file)).map_err(fault)
}

pub(super) fn sync(file: &File) -> Result<u64, Fault> {
    retry_on_intr(|| rustix::fs::fsync(file)).map(|()| 0).map_err(fault)
}
