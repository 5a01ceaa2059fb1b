//! Bytes of a data arena.

use core::marker::PhantomData;
use core::ptr::NonNull;

/// A range that lies within an arena. A peer that breaks the protocol may change it at any time, so
/// it is no slice: its bytes are copied, or handed to a device.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    bytes: NonNull<[u8]>,
    arena: PhantomData<&'a ()>,
}

impl Span<'_> {
    /// # Safety
    /// The bytes must be valid to read and write, through shared pointers, while the span lives.
    pub(super) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Self { bytes, arena: PhantomData }
    }

    /// The bytes, for a system call or a device.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.bytes
    }

    /// Its length.
    pub fn byte_count(self) -> usize {
        self.bytes.len()
    }

    /// What follows the first `count` bytes.
    #[must_use]
    pub fn after(self, count: usize) -> Self {
        let count = count.min(self.byte_count());
        // SAFETY: The new start is within the span, or at its end.
        let start = unsafe { self.start().add(count) };
        Self { bytes: NonNull::slice_from_raw_parts(start, self.byte_count() - count), ..self }
    }

    /// Fills it from `bytes`.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn copy_from(self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.byte_count());
        // SAFETY: Both are valid for this length, and no slice of an arena exists.
        unsafe { self.start().copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len()) }
    }

    /// Fills `bytes` from it.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn copy_to(self, bytes: &mut [u8]) {
        assert_eq!(bytes.len(), self.byte_count());
        // SAFETY: As above.
        unsafe {
            self.start().copy_to_nonoverlapping(NonNull::from(bytes).cast(), self.byte_count())
        }
    }

    /// Fills it with zeros.
    pub fn clear(self) {
        // SAFETY: The span is valid to write.
        unsafe { self.start().write_bytes(0, self.byte_count()) }
    }

    fn start(self) -> NonNull<u8> {
        self.bytes.cast()
    }
}
