//! A flat array in C order inside a file: the one form that operations read and write.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion::io::File;

use crate::Dtype;
use crate::dtype::with_sample;
use crate::frame::{Frame, coalesce};
use crate::job::Job;

/// How a file's numbers stand for voxels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Coding {
    #[default]
    Plain,
    /// Numbers of this type, times a slope and plus an intercept, as float64.
    Scaled(Dtype, [f64; 2]),
    /// Float16, as float32.
    Half,
}

impl Coding {
    /// The size of what is stored for a voxel of `dtype`.
    pub(crate) fn bytes(self, dtype: Dtype) -> usize {
        match self {
            Self::Plain => dtype.bytes(),
            Self::Scaled(stored, _) => stored.bytes(),
            Self::Half => 2,
        }
    }

    /// Its type's name.
    pub(crate) fn name(self, dtype: Dtype) -> String {
        match self {
            Self::Plain => dtype.to_string(),
            Self::Scaled(stored, _) => stored.to_string(),
            Self::Half => "float16".into(),
        }
    }
}

pub(crate) struct Array {
    pub(crate) file: Arc<File>,
    /// Where the first voxel lies.
    pub(crate) offset: u64,
    pub(crate) shape: Vec<u64>,
    pub(crate) dtype: Dtype,
    pub(crate) coding: Coding,
    /// Whether its byte order is not this machine's.
    pub(crate) is_swapped: bool,
}

impl Array {
    /// Closes its file, unless something else holds that. A network file system may report only now
    /// that a scratch file did not fit.
    pub(crate) fn close(self) -> Result<()> {
        Arc::into_inner(self.file).map_or(Ok(()), File::close)
    }

    pub(crate) fn plain(file: Arc<File>, offset: u64, shape: &[u64], dtype: Dtype) -> Self {
        Self { file, offset, shape: shape.into(), dtype, coding: Coding::Plain, is_swapped: false }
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
        self.offset + index * self.coding.bytes(self.dtype) as u64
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
        let (size, stored_size) = (self.dtype.bytes(), self.coding.bytes(self.dtype));
        let (count, mut rest) = (bytes.len() / size, &mut *bytes);
        self.file.read_vectored_at(self.extents(ranges).map(|(offset, len)| {
            (offset, rest.split_off_mut(..len).expect("the buffer holds the ranges"))
        }))?;
        // Voxels grow as they are decoded, so the last comes first.
        let places = (0..count).rev().map(|index| [index * stored_size, index * size]);
        let is_big_endian = self.is_swapped != cfg!(target_endian = "big");
        match self.coding {
            // NumPy takes any byte but zero as true.
            Coding::Plain if self.dtype == Dtype::Bool => {
                bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
            }
            Coding::Plain => self.dtype.swap_if(self.is_swapped, bytes),
            Coding::Scaled(stored, [slope, intercept]) => places.for_each(|[from, to]| {
                let value = stored.decode(&bytes[from..], is_big_endian) * slope + intercept;
                bytes[to..to + 8].copy_from_slice(&value.to_ne_bytes());
            }),
            Coding::Half => places.for_each(|[from, to]| {
                let value =
                    half::f16::from_bits(Dtype::U16.decode(&bytes[from..], is_big_endian) as u16);
                bytes[to..to + 4].copy_from_slice(&value.to_f32().to_ne_bytes());
            }),
        }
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
        assert!(!self.is_swapped && self.coding == Coding::Plain);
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
                (range.end - range.start) as usize * self.coding.bytes(self.dtype),
            )
        };
        coalesce(ranges).map(extent)
    }
}
