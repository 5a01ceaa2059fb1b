//! The system calls on one subfile.

use std::fs::File;
use std::io::IoSlice;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use gabion_accel::near::{FileIndex, Files};
use gabion_core::driver::io::{Fault, Step, Transfer};
use rustix::io::{Errno, pread, pwrite, pwritev, retry_on_intr};

#[cfg(feature = "simulation")]
use crate::simulation::disturb;

/// Makes a read or write `call`. Under the simulator, this function also injects faults.
#[cfg(not(feature = "simulation"))]
fn disturb(_is_write: bool, call: impl FnOnce() -> Result<usize, Errno>) -> Result<usize, Errno> {
    call()
}

fn fault(errno: Errno) -> Fault {
    Fault::Storage(errno.raw_os_error() as u16)
}

/// Turns a concentrator's `fault` into the error that a caller gets.
pub(crate) fn error_of(fault: Fault) -> std::io::Error {
    match fault {
        Fault::Storage(errno) => std::io::Error::from_raw_os_error(errno.into()),
        Fault::Range | Fault::Overlap => {
            std::io::Error::new(std::io::ErrorKind::InvalidInput, fault)
        }
        _ => std::io::Error::other(fault),
    }
}

pub(crate) fn fault_of(cause: std::io::Error) -> Fault {
    fault(Errno::from_io_error(&cause).unwrap_or(Errno::INVAL))
}

/// Memory that a read is to fill. Unlike an `IoSliceMut`, it need not be initialized.
#[repr(transparent)]
pub(crate) struct ReadTarget<'a>(libc::iovec, PhantomData<&'a mut [MaybeUninit<u8>]>);

impl<'a> ReadTarget<'a> {
    pub(crate) fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self(libc::iovec { iov_len: bytes.len(), iov_base: bytes.as_mut_ptr().cast() }, PhantomData)
    }

    fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: These are the bytes that it borrows.
        unsafe { std::slice::from_raw_parts_mut(self.0.iov_base.cast(), self.0.iov_len) }
    }

    /// Drops the first `count` bytes of `targets`.
    fn advance(targets: &mut &mut [Self], mut count: usize) {
        while let Some(first) = targets.first_mut() {
            if count < first.0.iov_len {
                first.0.iov_base = first.0.iov_base.wrapping_byte_add(count);
                first.0.iov_len -= count;
                return;
            }
            count -= first.0.iov_len;
            targets.split_off_first_mut();
        }
    }
}

fn read_once(file: &File, offset: u64, targets: &mut [ReadTarget<'_>]) -> Result<usize, Errno> {
    if let [only] = targets {
        return pread(file, only.bytes(), offset).map(|(filled, _)| filled.len());
    }
    let count = targets.len().min(libc::UIO_MAXIOV as usize) as libc::c_int;
    // SAFETY: A target is an `iovec` of memory that it borrows exclusively.
    let bytes =
        unsafe { libc::preadv(file.as_raw_fd(), targets.as_ptr().cast(), count, offset as i64) };
    let last_errno = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    usize::try_from(bytes).map_err(|_| last_errno())
}

/// Reads adjacent ranges. On an error, also says how many bytes had been read.
pub(crate) fn read(
    file: &File,
    offset: u64,
    mut targets: &mut [ReadTarget<'_>],
) -> Result<(), (u64, Fault)> {
    let transfer = Transfer::read(targets.iter().map(|target| target.0.iov_len as u64).sum());
    let has_ended = drive(transfer, |done_bytes| {
        let bytes = disturb(false, || read_once(file, offset + done_bytes, targets))?;
        ReadTarget::advance(&mut targets, bytes);
        Ok(bytes)
    })?;
    if has_ended {
        for target in targets {
            target.bytes().fill(MaybeUninit::new(0));
        }
    }
    Ok(())
}

/// Writes adjacent ranges. On an error, also says how many bytes had been written.
pub(crate) fn write(
    file: &File,
    offset: u64,
    mut slices: &mut [IoSlice<'_>],
) -> Result<(), (u64, Fault)> {
    let transfer = Transfer::write(slices.iter().map(|slice| slice.len() as u64).sum());
    let call = |done_bytes| {
        let bytes = disturb(true, || match &*slices {
            [only] => pwrite(file, only, offset + done_bytes),
            all => pwritev(file, all, offset + done_bytes),
        })?;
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

pub(crate) fn truncate(file: &File, bytes: u64) -> Result<u64, Fault> {
    retry_on_intr(|| rustix::fs::ftruncate(file, bytes)).map(|()| 0).map_err(fault)
}

pub(crate) fn size(file: &File) -> Result<u64, Fault> {
    rustix::fs::fstat(file).map(|status| status.st_size as u64).map_err(fault)
}

pub(crate) fn sync_data(file: &File) -> Result<(), Fault> {
    retry_on_intr(|| rustix::fs::fdatasync(file)).map_err(fault)
}

pub(crate) fn sync(file: &File) -> Result<u64, Fault> {
    retry_on_intr(|| rustix::fs::fsync(file)).map(|()| 0).map_err(fault)
}

/// Open files as the code near storage wants them. `F` finds the file of an index. Every call
/// blocks, so its future is ready at once.
pub(crate) struct Blocking<F>(pub(crate) F);

impl<D: Deref<Target = File>, F: Fn(FileIndex) -> Result<D, Fault>> Files for Blocking<F> {
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault> {
        let file = self.0(file)?;
        disturb(false, || pread(&*file, into, offset)).map(|len| len as u64).map_err(fault)
    }

    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault> {
        let file = self.0(file)?;
        disturb(true, || pwrite(&*file, from, offset)).map(|len| len as u64).map_err(fault)
    }

    async fn truncate(&self, file: FileIndex, bytes: u64) -> Result<(), Fault> {
        truncate(&*self.0(file)?, bytes).map(drop)
    }

    async fn size(&self, file: FileIndex) -> Result<u64, Fault> {
        size(&*self.0(file)?)
    }

    async fn sync(&self, file: FileIndex) -> Result<(), Fault> {
        sync(&*self.0(file)?).map(drop)
    }

    async fn pause(&self, wait_us: u64) {
        match wait_us {
            0 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(wait_us)),
        }
    }
}

/// Returns the result of a `future` that waits for nothing but calls that block.
pub(crate) fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("every call in it blocks"),
    }
}
