//! What a caller shares with its requests: the buffers that it lends them, and the count of missing
//! answers.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gabion_core::driver::io::Fault;
use gabion_core::io::Layout;
use gabion_core::io::v2::{Command, Operation};
use parking_lot::Mutex;

/// Bytes that are lent to a request. The lender keeps them alive, and leaves them alone, until the
/// request has been answered or the loan withdrawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan(NonNull<[u8]>);

// SAFETY: A loan stands for a `&[u8]` or a `&mut [u8]`, and both may go to another thread.
unsafe impl Send for Loan {}

impl Loan {
    pub(crate) const NONE: Self = Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));

    /// Lends bytes that are only read.
    pub(crate) fn shared(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub(crate) fn exclusive(bytes: &mut [u8]) -> Self {
        Self(bytes.into())
    }

    /// Lends memory that is only written.
    pub(crate) fn uninit(bytes: &mut [MaybeUninit<u8>]) -> Self {
        let len = bytes.len();
        Self(NonNull::slice_from_raw_parts(NonNull::from(bytes).cast(), len))
    }

    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// Returns where the bytes lie in this process.
    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }

    /// Splits off the first `len` bytes.
    pub(crate) fn take(&mut self, len: usize) -> Self {
        let start = self.0.cast::<u8>();
        let rest = self.len().checked_sub(len).expect("within the loan");
        // SAFETY: `len` is within the lent bytes.
        self.0 = NonNull::slice_from_raw_parts(unsafe { start.add(len) }, rest);
        Self(NonNull::slice_from_raw_parts(start, len))
    }

    /// # Safety
    /// The loan must stand for as long as the result is used.
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: The caller's promise.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// The loan must be exclusive, and stand for as long as the result is used. Only initialized
    /// bytes may be written.
    pub(crate) unsafe fn target<'a>(self) -> &'a mut [MaybeUninit<u8>] {
        // SAFETY: The caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast().as_ptr(), self.len()) }
    }
}

/// The answers to some requests on one file.
#[derive(Debug)]
pub(crate) struct Completion {
    layout: Layout,
    missing_count: AtomicUsize,
    fault: OnceLock<Fault>,
    /// The greatest number in any answer.
    value: AtomicU64,
    /// The buffer of a transfer whose caller does not wait. Its requests keep it alive.
    bytes: Mutex<Vec<u8>>,
}

impl Completion {
    pub(crate) fn new(layout: Layout) -> Arc<Self> {
        let missing_count = AtomicUsize::new(0);
        let value = AtomicU64::new(0);
        Arc::new(Self {
            layout,
            missing_count,
            fault: OnceLock::new(),
            value,
            bytes: Mutex::default(),
        })
    }

    /// Creates a completion that keeps `bytes` alive, and an exclusive loan of them.
    pub(crate) fn owning(layout: Layout, bytes: Vec<u8>) -> (Arc<Self>, Loan) {
        let completion = Self::new(layout);
        let mut kept = completion.bytes.lock();
        *kept = bytes;
        let loan = Loan::exclusive(&mut kept);
        drop(kept);
        (completion, loan)
    }

    /// Gives back what [`Self::owning`] took.
    pub(crate) fn take_bytes(&self) -> Vec<u8> {
        assert!(self.is_done());
        std::mem::take(&mut self.bytes.lock())
    }

    pub(crate) fn expect(&self, request_count: usize) {
        self.missing_count.fetch_add(request_count, Ordering::Relaxed);
    }

    /// Takes the answer to `command`, which ends its loans. Offsets in the answer are turned from
    /// the subfile's into the logical file's.
    pub(crate) fn answer(&self, command: &Command, outcome: Result<u64, Fault>) {
        let subfile = command.target.subfile;
        let outcome = match (command.operation, outcome) {
            (_, Err(Fault::Checksum(offset))) => Err(self
                .layout
                .logical_offset(subfile, offset)
                .map_or(Fault::Range, Fault::Checksum)),
            (Operation::Read | Operation::Write, Ok(_)) => Ok(0),
            (Operation::Size, Ok(bytes)) => {
                self.layout.logical_bytes(subfile, bytes).ok_or(Fault::Range)
            }
            (_, outcome) => outcome,
        };
        match outcome {
            Ok(0) => {}
            Ok(bytes) => _ = self.value.fetch_max(bytes, Ordering::Relaxed),
            Err(fault) => _ = self.fault.set(fault),
        }
        self.missing_count.fetch_sub(1, Ordering::Release);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.missing_count() == 0
    }

    pub(crate) fn missing_count(&self) -> usize {
        self.missing_count.load(Ordering::Acquire)
    }

    /// Returns the first fault, or else the greatest number in any answer, such as the file's
    /// length.
    pub(crate) fn outcome(&self) -> Result<u64, Fault> {
        self.fault.get().map_or(Ok(self.value.load(Ordering::Relaxed)), |&fault| Err(fault))
    }
}
