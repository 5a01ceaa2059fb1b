//! Boxes of voxels.
//!
//! The engine sees every array with five axes, in the order t, c, z, y, x. An axis that an array
//! lacks has length one. One time point of one channel is a *frame*.

use std::array::from_fn;
use std::ops::Range;

/// A length along each of the engine's five axes.
pub(crate) type Shape = [u64; 5];

/// The places of the axes in a [`Shape`].
pub(crate) const T: usize = 0;
pub(crate) const C: usize = 1;
pub(crate) const Z: usize = 2;
pub(crate) const Y: usize = 3;
pub(crate) const X: usize = 4;

/// Returns the number of voxels in `shape`, or the largest number if they are more.
pub(crate) fn voxel_count(shape: &[u64]) -> u64 {
    shape.iter().copied().fold(1, u64::saturating_mul)
}

/// Returns the z, y and x of five values.
pub(crate) fn spatial<V: Clone>(values: &[V; 5]) -> [V; 3] {
    from_fn(|axis| values[Z + axis].clone())
}

/// Returns the shape of one frame with this `spatial` shape.
pub(crate) fn one_frame([z, y, x]: [u64; 3]) -> Shape {
    [1, 1, z, y, x]
}

/// Returns the distance in voxels between neighbours along each axis of an array in C order.
pub(crate) fn strides<const N: usize>(shape: [usize; N]) -> [usize; N] {
    from_fn(|axis| shape[axis + 1..].iter().product())
}

/// Returns how many tiles of the shape `tile` cover `shape` along each axis.
pub(crate) fn tile_counts<const N: usize>(shape: [u64; N], tile: [u64; N]) -> [u64; N] {
    from_fn(|axis| shape[axis].div_ceil(tile[axis]))
}

/// Returns the number of `place` in C order, in a grid of this `shape`.
pub(crate) fn flatten<const N: usize>(place: [u64; N], shape: [u64; N]) -> u64 {
    (0..N).fold(0, |slower, axis| slower * shape[axis] + place[axis])
}

/// Returns the place with the number `index` in C order, in a grid of this `shape`.
pub(crate) fn unflatten<const N: usize>(mut index: u64, shape: [u64; N]) -> [u64; N] {
    let mut place = [0; N];
    for axis in (0..N).rev() {
        place[axis] = index % shape[axis];
        index /= shape[axis];
    }
    place
}

/// A box, as a range along each axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region<const N: usize = 5>(pub(crate) [Range<u64>; N]);

impl<const N: usize> Region<N> {
    pub(crate) fn whole(shape: [u64; N]) -> Self {
        Self(shape.map(|len| 0..len))
    }

    /// Creates the tile at `place` in the grid of `tile`s that covers `shape`.
    pub(crate) fn tile_at(place: [u64; N], tile: [u64; N], shape: [u64; N]) -> Self {
        Self(from_fn(|axis| {
            let start = place[axis] * tile[axis];
            start..shape[axis].min(start.saturating_add(tile[axis]))
        }))
    }

    pub(crate) fn corner(&self) -> [u64; N] {
        self.0.each_ref().map(|range| range.start)
    }

    pub(crate) fn extent(&self) -> [u64; N] {
        self.0.each_ref().map(|range| range.end.saturating_sub(range.start))
    }

    /// Returns the extent of a region that is in memory.
    pub(crate) fn shape(&self) -> [usize; N] {
        self.extent().map(|len| len as usize)
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Returns this region with another `range` along one `axis`.
    pub(crate) fn with(&self, axis: usize, range: Range<u64>) -> Self {
        let mut ranges = self.0.clone();
        ranges[axis] = range;
        Self(ranges)
    }

    pub(crate) fn overlap(&self, other: &Self) -> Self {
        Self(from_fn(|axis| {
            let (ours, theirs) = (&self.0[axis], &other.0[axis]);
            ours.start.max(theirs.start)..ours.end.min(theirs.end)
        }))
    }

    /// Returns where `place` lies in a buffer that holds this region with these `strides`.
    pub(crate) fn offset_of(&self, place: [u64; N], strides: [usize; N]) -> usize {
        (0..N).map(|axis| (place[axis] - self.0[axis].start) as usize * strides[axis]).sum()
    }

    /// Returns the places of the `tile`s that this region touches, in a grid that starts at the
    /// origin.
    pub(crate) fn touched(&self, tile: [u64; N]) -> Self {
        Self(from_fn(|axis| self.0[axis].start / tile[axis]..self.0[axis].end.div_ceil(tile[axis])))
    }

    /// Lists all places of this region, in C order.
    pub(crate) fn places(&self) -> impl Iterator<Item = [u64; N]> + use<N> {
        let corner = self.corner();
        let extent = self.extent();
        (0..voxel_count(&extent)).map(move |index| {
            let step = unflatten(index, extent);
            from_fn(|axis| corner[axis] + step[axis])
        })
    }

    /// Cuts this region into tiles of at most this `shape`, from its corner on, in C order.
    pub(crate) fn tiles(&self, shape: [u64; N]) -> impl Iterator<Item = Self> + use<N> {
        let corner = self.corner();
        let extent = self.extent();
        let places = Self::whole(tile_counts(extent, shape)).places();
        places.map(move |place| Self::tile_at(place, shape, extent).shifted(corner))
    }

    pub(crate) fn shifted(&self, offset: [u64; N]) -> Self {
        Self(from_fn(|axis| self.0[axis].start + offset[axis]..self.0[axis].end + offset[axis]))
    }

    /// Lists the longest stretches that this region has in an array of this `shape` in C order, as
    /// ranges of voxels.
    pub(crate) fn stretches(&self, shape: [u64; N]) -> impl Iterator<Item = Range<u64>> + use<N> {
        let mut starts = self.clone();
        let mut len = 1;
        for axis in (0..N).rev() {
            let Range { start, end } = self.0[axis];
            len *= end - start;
            starts.0[axis] = start..end.min(start + 1);
            if end - start < shape[axis] {
                break;
            }
        }
        let first_voxels = starts.places().map(move |place| flatten(place, shape));
        first_voxels.map(move |first| first..first + len)
    }
}

impl Region {
    /// Cuts this region into its frames.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Self> + use<> {
        self.tiles(one_frame([u64::MAX; 3]))
    }
}

#[cfg(test)]
mod tests {
    use super::Region;

    #[test]
    fn stretches_join_whole_rows_and_planes() {
        let stretches = |region: Region<3>| Vec::from_iter(region.stretches([4, 3, 5]));
        assert_eq!(stretches(Region([1..2, 0..2, 1..3])), [16..18, 21..23]);
        assert_eq!(stretches(Region([1..3, 1..3, 0..5])), [20..30, 35..45]);
        assert_eq!(stretches(Region([1..3, 0..3, 0..5])).pop(), Some(15..45));
    }
}
