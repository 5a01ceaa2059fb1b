//! Copies a box out of the array of a larger one, and into it.

use bytemuck::Pod;
use gabion_core::blocks::{BlockId, Bounds, MAX_AXES};

use crate::{Error, Result};

/// A box of a [padded](gabion_core::blocks::AnyGrid::padded) grid.
pub(super) type Region = Bounds<i64, MAX_AXES>;

/// The shape of an array in memory.
#[derive(Clone, Copy)]
pub(super) struct ArrayLayout {
    pub(super) bounds: Region,
    pub(super) value_bytes: usize,
}

impl ArrayLayout {
    /// The layout of `values`, which must be the array of a block's `bounds`.
    pub(super) fn of_block<T: Pod>(id: BlockId, bounds: Region, values: &[T]) -> Result<Self> {
        let (len, point_count) = (values.len(), bounds.point_count());
        if len != point_count {
            return Err(Error::Usage(format!(
                "the array of block {id} has {len} values, but the block has {point_count} points \
                 with its ghosts"
            )));
        }
        Ok(Self { bounds, value_bytes: size_of::<T>() })
    }

    /// The size of the values of a `part`.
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
