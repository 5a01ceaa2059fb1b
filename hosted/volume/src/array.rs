//! A flat array in C order inside a file: the one form that operations read and write.

use std::ops::Range;

use bytemuck::Pod;
use gabion::Result;
use gabion::io::File;

use crate::Dtype;
use crate::frame::{Frame, coalesce};

pub(crate) struct Array {
    pub(crate) file: File,
    /// Where the first voxel lies.
    pub(crate) offset: u64,
    pub(crate) shape: Vec<u64>,
    pub(crate) dtype: Dtype,
    /// Whether its byte order is not this machine's.
    pub(crate) is_swapped: bool,
}

impl Array {
    pub(crate) fn frame(&self) -> Frame {
        Frame::new(&self.shape)
    }

    /// The offset in the file of the voxel with this index.
    pub(crate) fn offset_of(&self, index: u64) -> u64 {
        self.offset + index * self.dtype.bytes() as u64
    }

    /// Fills `values` with the voxels from `start` on.
    pub(crate) fn read<T: Pod>(&self, start: u64, values: &mut [T]) -> Result<()> {
        let len = (size_of_val(values) / self.dtype.bytes()) as u64;
        self.read_ranges(std::iter::once(start..start + len), bytemuck::cast_slice_mut(values))
    }

    /// Fills `bytes` with the voxels of ascending `ranges`, in this machine's byte order.
    pub(crate) fn read_ranges(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
        bytes: &mut [u8],
    ) -> Result<()> {
        let mut rest = &mut *bytes;
        self.file.read_vectored_at(self.extents(ranges).map(|(offset, len)| {
            (offset, rest.split_off_mut(..len).expect("the buffer holds the ranges"))
        }))?;
        match (self.dtype.bytes(), self.is_swapped) {
            // NumPy takes any byte but zero as true.
            _ if self.dtype == Dtype::Bool => {
                bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1))
            }
            (2, true) => swap(bytes, u16::swap_bytes),
            (4, true) => swap(bytes, u32::swap_bytes),
            (8, true) => swap(bytes, u64::swap_bytes),
            _ => {}
        }
        Ok(())
    }

    /// Writes `values` to the voxels of ascending `ranges`.
    pub(crate) fn write_ranges<T: Pod>(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
        values: &[T],
    ) -> Result<()> {
        assert!(!self.is_swapped && size_of::<T>() == self.dtype.bytes());
        let mut rest: &[u8] = bytemuck::cast_slice(values);
        self.file.write_vectored_at(self.extents(ranges).map(|(offset, len)| {
            (offset, rest.split_off(..len).expect("the buffer holds the ranges"))
        }))
    }

    fn extents(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> impl Iterator<Item = (u64, usize)> {
        let extent = |range: Range<u64>| {
            (self.offset_of(range.start), (range.end - range.start) as usize * self.dtype.bytes())
        };
        coalesce(ranges).map(extent)
    }
}

fn swap<T: Pod>(bytes: &mut [u8], swap_bytes: impl Fn(T) -> T) {
    bytemuck::cast_slice_mut(bytes).iter_mut().for_each(|word| *word = swap_bytes(*word));
}
