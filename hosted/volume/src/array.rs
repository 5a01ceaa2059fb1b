//! A flat array in C order inside a file: the one form that operations read and write.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion::io::File;

use crate::Dtype;
use crate::coding::{Coding, Sample};
use crate::dtype::with_sample;
use crate::frame::{Frame, coalesce};
use crate::job::Job;

pub(crate) struct Array {
    pub(crate) file: Arc<File>,
    /// Where the first voxel lies.
    pub(crate) offset: u64,
    pub(crate) shape: Vec<u64>,
    /// The type that its coding gives.
    pub(crate) dtype: Dtype,
    coding: Coding,
}

impl Array {
    /// Closes its file, unless something else holds that. A network file system may report only now
    /// that a scratch file did not fit.
    pub(crate) fn close(self) -> Result<()> {
        Arc::into_inner(self.file).map_or(Ok(()), File::close)
    }

    pub(crate) fn plain(file: Arc<File>, offset: u64, shape: &[u64], dtype: Dtype) -> Self {
        Self::coded(file, offset, shape, Coding::native(Sample::Plain(dtype)))
    }

    pub(crate) fn coded(file: Arc<File>, offset: u64, shape: &[u64], coding: Coding) -> Self {
        Self { file, offset, shape: shape.into(), dtype: coding.dtype(), coding }
    }

    /// An empty one in the spill folder. *Collective.*
    pub(crate) fn scratch(job: &Job<'_>, shape: &[u64], dtype: Dtype) -> Result<Self> {
        Ok(Self::plain(Arc::new(File::scratch(job.world, job.spill_dir())?), 0, shape, dtype))
    }

    pub(crate) fn frame(&self) -> Frame {
        Frame::new(&self.shape)
    }

    /// The offset in the file of the voxel with this index.
    pub(crate) fn offset_of(&self, index: u64) -> u64 {
        self.offset + index * self.coding.sample.bytes() as u64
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
        self.coding.decode(bytes);
        Ok(())
    }

    /// Replaces `values` by the voxels of ascending `ranges`.
    pub(crate) fn read_reals(
        &self,
        job: &Job<'_>,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
        values: &mut Vec<f64>,
    ) -> Result<()> {
        values.resize(ranges.clone().map(|range| (range.end - range.start) as usize).sum(), 0.0);
        with_sample!(self.dtype, T => {
            let mut voxels = vec![T::default(); values.len()];
            self.read_ranges(ranges, bytemuck::cast_slice_mut(&mut voxels))?;
            job.kernels.convert(&voxels, values);
        });
        Ok(())
    }

    /// Writes `values` to the voxels of ascending `ranges`.
    pub(crate) fn write_ranges<T: Pod>(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
        values: &[T],
    ) -> Result<()> {
        assert_eq!(size_of::<T>(), self.dtype.bytes());
        self.write_bytes(ranges, bytemuck::cast_slice(values))
    }

    pub(crate) fn write_bytes(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
        mut bytes: &[u8],
    ) -> Result<()> {
        assert_eq!(self.coding, Coding::native(Sample::Plain(self.dtype)));
        self.file.write_vectored_at(self.extents(ranges).map(|(offset, len)| {
            (offset, bytes.split_off(..len).expect("the buffer holds the ranges"))
        }))
    }

    fn extents(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> impl Iterator<Item = (u64, usize)> {
        let extent = |range: Range<u64>| {
            (
                self.offset_of(range.start),
                (range.end - range.start) as usize * self.coding.sample.bytes(),
            )
        };
        coalesce(ranges).map(extent)
    }
}
