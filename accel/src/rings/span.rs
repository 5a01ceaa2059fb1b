//! Bytes of a data arena.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;

use super::bytewise;

/// A range that lies within an arena. A peer that breaks the protocol may change it at any time, so
/// it is no slice: its bytes are copied, or handed to a device. Copies that race give a mix of the
/// bytes, and nothing worse.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    bytes: NonNull<[u8]>,
    arena: PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// Creates a span of the bytes in `shared`.
    #[doc(hidden)]
    pub fn new(shared: &'a [AtomicU8]) -> Self {
        let start = NonNull::from(shared).cast();
        Self { bytes: NonNull::slice_from_raw_parts(start, shared.len()), arena: PhantomData }
    }

    fn shared(self) -> &'a [AtomicU8] {
        // SAFETY: The pointer was made from such a slice.
        unsafe { core::slice::from_raw_parts(self.bytes.cast().as_ptr(), self.bytes.len()) }
    }
}

impl Span<'_> {
    /// Returns the bytes, for a system call or a device.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.bytes
    }

    /// Returns the length of the span.
    pub fn byte_count(self) -> usize {
        self.bytes.len()
    }

    /// Returns the part of the span that follows its first `count` bytes.
    #[must_use]
    pub fn after(self, count: usize) -> Self {
        Self::new(&self.shared()[count.min(self.byte_count())..])
    }

    /// Copies `bytes` into the span.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn copy_from(self, bytes: &[u8]) {
        bytewise::store(self.shared(), bytes);
    }

    /// Copies the span into `bytes`.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn copy_to(self, bytes: &mut [u8]) {
        // SAFETY: The types have one layout, and only initialized bytes are written.
        self.copy_to_uninit(unsafe {
            &mut *(core::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>])
        });
    }

    /// Copies the span into `bytes`, which need not be initialized.
    #[inline]
    pub fn copy_to_uninit(self, bytes: &mut [MaybeUninit<u8>]) {
        bytewise::load(self.shared(), bytes);
    }

    /// Fills the span with zeros.
    pub fn clear(self) {
        const ZEROS: [u8; 1024] = [0; _];
        for part in self.shared().chunks(ZEROS.len()) {
            bytewise::store(part, &ZEROS[..part.len()]);
        }
    }
}
