//! Copies a box out of the array of a larger one, and into it.

use gabion_core::blocks::{BlockId, Bounds, MAX_AXES};

use crate::{Error, Result};

/// A box of a [padded](gabion_core::driver::blocks::AnyGrid::padded) grid.
pub(super) type Region = Bounds<i64, MAX_AXES>;

/// The [array](super::Context::send_halo) of a block whose type of value is known only at run
/// time. `B` is `&[u8]` or `&mut [u8]`.
#[derive(Debug)]
pub struct ByteArray<B> {
    pub(super) bytes: B,
    pub(super) value_bytes: usize,
}

impl<B> ByteArray<B> {
    /// Wraps `bytes` as an array of values that each take `value_bytes`.
    pub fn new(bytes: B, value_bytes: usize) -> Self {
        Self { bytes, value_bytes }
    }
}

impl<B: AsRef<[u8]>> ByteArray<B> {
    /// Returns the layout of the array, which must be that of the `bounds` of block `id`.
    pub(super) fn layout(&self, id: BlockId, bounds: Region) -> Result<ArrayLayout> {
        ArrayLayout { bounds, value_bytes: self.value_bytes }.checked(id, self.bytes.as_ref())
    }
}

/// The shape of an array in memory.
#[derive(Clone, Copy)]
pub(super) struct ArrayLayout {
    pub(super) bounds: Region,
    pub(super) value_bytes: usize,
}

impl ArrayLayout {
    /// Returns the layout, unless the `array` of block `id` has another length.
    pub(super) fn checked(self, id: BlockId, array: &[u8]) -> Result<Self> {
        let point_count = self.bounds.point_count();
        if point_count.checked_mul(self.value_bytes) != Some(array.len()) {
            return Err(Error::Usage(format!(
                "the array of block {id} has {} values, but the block has {point_count} points \
                 with its ghosts",
                array.len() / self.value_bytes.max(1)
            )));
        }
        Ok(self)
    }

    /// Returns the size of the values of a `part`.
    pub(super) fn bytes_of(&self, part: Region) -> usize {
        part.point_count() * self.value_bytes
    }

    /// Fills `packed` with a `part` of `array`.
    pub(super) fn pack(&self, array: &[u8], part: Region, packed: &mut [u8]) {
        let mut start = 0;
        part.runs_in(self.bounds).for_each(|run| {
            let run = &array[run.start * self.value_bytes..run.end * self.value_bytes];
            packed[start..start + run.len()].copy_from_slice(run);
            start += run.len();
        });
    }

    /// Fills a `part` of `array` with what [`Self::pack`] made.
    pub(super) fn unpack(&self, packed: &[u8], part: Region, array: &mut [u8]) {
        let mut start = 0;
        part.runs_in(self.bounds).for_each(|run| {
            let run = &mut array[run.start * self.value_bytes..run.end * self.value_bytes];
            run.copy_from_slice(&packed[start..start + run.len()]);
            start += run.len();
        });
    }
}
