//! The voxels that a local step reads, and those that it writes.

use std::ops::Range;

use bytemuck::Pod;
use gabion_accel::steps::Lines;

use crate::Dtype;
use crate::region::{C, Region, T, X, Y, Z, spatial};
use crate::strided::Strided;

/// The input of a local step for one [`Tile`], with its halo and with what lies beyond the edges.
///
/// Its axes are z, y and x. With a halo of `[hz, hy, hx]`, the voxel `[z, y, x]` of the tile lies
/// over the voxel `[z + hz, y + hy, x + hx]` of the window.
#[derive(Debug)]
pub struct Window<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) dtype: Dtype,
    /// Where each plane starts, in voxels.
    pub(super) plane_offsets: &'a [usize],
    /// Where each row starts in a plane, in voxels.
    pub(super) row_offsets: &'a [usize],
    pub(super) width: usize,
    pub(super) is_continued: bool,
}

impl<'a> Window<'a> {
    /// Returns the type of the window's voxels.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the number of the window's planes, rows and columns.
    pub fn shape(&self) -> [usize; 3] {
        [self.plane_offsets.len(), self.row_offsets.len(), self.width]
    }

    /// Returns one row. A bool is a `u8` that is 0 or 1.
    ///
    /// # Panics
    /// If the row lies outside, or `V` has another size than a voxel.
    #[inline]
    pub fn row<V: Pod>(&self, z: usize, y: usize) -> &'a [V] {
        &self.values()[self.offset(z, y)..][..self.width]
    }

    /// Returns the bytes of one row, for a step that takes any type.
    ///
    /// # Panics
    /// If the row lies outside.
    #[inline]
    pub fn row_bytes(&self, z: usize, y: usize) -> &'a [u8] {
        let voxel_bytes = self.dtype.bytes();
        &self.bytes[self.offset(z, y) * voxel_bytes..][..self.width * voxel_bytes]
    }

    /// Returns whether the window's tile lies just behind the last tile, along z. The scratch
    /// memory is then as that call left it, unless its size depends on the depth.
    pub(crate) fn is_continued(&self) -> bool {
        self.is_continued
    }

    /// Returns the memory that holds all its rows.
    #[inline]
    pub(crate) fn values<V: Pod>(&self) -> &'a [V] {
        assert_eq!(size_of::<V>(), self.dtype.bytes());
        bytemuck::cast_slice(self.bytes)
    }

    /// Returns where a row starts among its [values](Self::values).
    #[inline]
    pub(crate) fn offset(&self, z: usize, y: usize) -> usize {
        self.plane_offsets[z] + self.row_offsets[y]
    }

    /// Returns the window of these `rows` and `columns` of all planes.
    pub(super) fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            bytes: &self.bytes[columns.start * self.dtype.bytes()..],
            row_offsets: &self.row_offsets[rows],
            width: columns.len(),
            is_continued: false,
            ..*self
        }
    }

    fn has_dense_planes(&self) -> bool {
        self.row_offsets.iter().enumerate().all(|(y, &offset)| offset == y * self.width)
    }
}

/// A box of one time point and channel, for a local step to fill. Its axes are z, y and x.
#[derive(Debug)]
pub struct Tile<'a> {
    /// The tile's memory. It starts at the first voxel, and may go on after the last.
    pub(super) bytes: &'a mut [u8],
    pub(super) dtype: Dtype,
    pub(super) region: Region,
    /// The distance between planes, in voxels. `row_stride` is that between rows.
    pub(super) plane_stride: usize,
    pub(super) row_stride: usize,
}

impl<'a> Tile<'a> {
    /// Creates the tile of a buffer that holds just `region`, which lies in one frame.
    pub(crate) fn dense(bytes: &'a mut [u8], dtype: Dtype, region: Region) -> Self {
        let [.., height, width] = region.shape();
        let bytes = &mut bytes[..region.len() * dtype.bytes()];
        Self { bytes, dtype, region, plane_stride: height * width, row_stride: width }
    }

    /// Returns the type of the tile's voxels.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the number of the tile's planes, rows and columns.
    pub fn shape(&self) -> [usize; 3] {
        spatial(&self.region.shape())
    }

    /// Returns the place of the tile's first voxel in the step's result.
    pub fn corner(&self) -> [u64; 3] {
        spatial(&self.region.corner())
    }

    /// Returns the index of the tile's time point.
    pub fn time(&self) -> u64 {
        self.region.0[T].start
    }

    /// Returns the index of the tile's channel.
    pub fn channel(&self) -> u64 {
        self.region.0[C].start
    }

    /// Returns one row. A bool is a `u8`, and must be set to 0 or 1.
    ///
    /// # Panics
    /// If the row lies outside, or `V` has another size than a voxel.
    #[inline]
    pub fn row_mut<V: Pod>(&mut self, z: usize, y: usize) -> &mut [V] {
        let [depth, height, width] = self.shape();
        assert!(z < depth && y < height);
        let offset = z * self.plane_stride + y * self.row_stride;
        &mut self.values_mut()[offset..][..width]
    }

    /// Returns the bytes of one row, for a step that makes any type.
    ///
    /// # Panics
    /// If the row lies outside.
    #[inline]
    pub fn row_bytes_mut(&mut self, z: usize, y: usize) -> &mut [u8] {
        let [depth, height, width] = self.shape();
        assert!(z < depth && y < height);
        let offset = z * self.plane_stride + y * self.row_stride;
        let voxel_bytes = self.dtype.bytes();
        let row_bytes = width * voxel_bytes;
        &mut self.bytes[offset * voxel_bytes..][..row_bytes]
    }

    /// Fills the tile from a `window` without a halo. `map` gets stretches of equal length of both.
    ///
    /// # Panics
    /// If the shapes differ, or a type has another size than its voxels.
    #[inline]
    pub fn map_from<A: Pod, B: Pod>(
        &mut self,
        window: &Window<'_>,
        mut map: impl FnMut(&[A], &mut [B]),
    ) {
        assert_eq!([size_of::<A>(), size_of::<B>()], [window.dtype.bytes(), self.dtype.bytes()]);
        self.map_bytes_from(window, |from, to| {
            map(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to))
        });
    }

    /// As [`map_from`](Self::map_from), for voxels of any type.
    #[inline]
    pub(crate) fn map_bytes_from(
        &mut self,
        window: &Window<'_>,
        mut map: impl FnMut(&[u8], &mut [u8]),
    ) {
        let shape @ [depth, height, width] = self.shape();
        assert_eq!(shape, window.shape());
        let (from_bytes, to_bytes) = (window.dtype.bytes(), self.dtype.bytes());
        let is_dense = self.row_stride == width && window.has_dense_planes();
        let (count, len) = if is_dense { (1, height * width) } else { (height, width) };
        for z in 0..depth {
            for y in 0..count {
                let offset = z * self.plane_stride + y * self.row_stride;
                let from = &window.bytes[window.offset(z, y) * from_bytes..][..len * from_bytes];
                map(from, &mut self.bytes[offset * to_bytes..][..len * to_bytes]);
            }
        }
    }

    /// Returns one row and those that follow it along z or y, which are the `axis` 0 or 1.
    #[inline]
    pub(crate) fn lines_from<V: Pod>(&mut self, z: usize, y: usize, axis: usize) -> Lines<'_, V> {
        let strides = [self.plane_stride, self.row_stride];
        let len = self.shape()[2];
        let values = &mut self.values_mut()[z * strides[0] + y * strides[1]..];
        Lines { values, stride: strides[axis], len }
    }

    /// Returns the tile's memory, from the first voxel on.
    #[inline]
    pub(crate) fn values_mut<V: Pod>(&mut self) -> &mut [V] {
        assert_eq!(size_of::<V>(), self.dtype.bytes());
        bytemuck::cast_slice_mut(self.bytes)
    }

    /// Returns whether the tile's voxels follow each other without gaps.
    pub(crate) fn is_dense(&self) -> bool {
        let [depth, height, width] = self.shape();
        let has_dense_planes = height == 1 || self.row_stride == width;
        has_dense_planes && (depth == 1 || self.plane_stride == height * width)
    }

    /// Returns the tile of a `region` that lies inside this one.
    pub(super) fn part(&mut self, region: Region) -> Tile<'_> {
        let offset = self.region.offset_of(region.corner(), self.strides());
        Tile { bytes: &mut self.bytes[offset * self.dtype.bytes()..], region, ..*self }
    }

    pub(super) fn strided(&mut self) -> Strided<&mut [u8], 5> {
        Strided { strides: self.strides(), bytes: self.bytes }
    }

    pub(super) fn strides(&self) -> [usize; 5] {
        let mut strides = [0; 5];
        (strides[Z], strides[Y], strides[X]) = (self.plane_stride, self.row_stride, 1);
        strides
    }
}
