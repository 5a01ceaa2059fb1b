//! Memory for voxels of any type.

use std::ops::{Deref, DerefMut, Range};

pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// Bytes that start on a cache line, so that no vector load straddles two.
#[derive(Default)]
pub(crate) struct Buffer {
    storage: Vec<u8>,
    range: Range<usize>,
}

impl Buffer {
    /// Sets the buffer's length. Its bytes then have no particular values.
    pub(crate) fn resize(&mut self, len: usize) {
        if self.range.start + len > self.storage.len() {
            // The old memory goes first, so that the two never count together.
            self.storage = Vec::new();
            self.storage = vec![0; len + CACHE_LINE_BYTES];
            self.range.start = self.storage.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
        }
        self.range.end = self.range.start + len;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.range.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.range.clone()]
    }
}

/// Returns whether all of `bytes` are zero.
pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    // A loop without an early exit is vectorized.
    bytes.chunks(1024).all(|piece| piece.iter().fold(0, |any, byte| any | byte) == 0)
}

/// Creates `len` copies of `value`, in memory that the kernel provides all at once.
pub(crate) fn filled_vec<V: bytemuck::Pod>(len: usize, value: V) -> Vec<V> {
    let mut values = bytemuck::zeroed_vec(len);
    gabion::prepare_to_fill(bytemuck::cast_slice_mut(&mut values));
    values.fill(value);
    values
}
