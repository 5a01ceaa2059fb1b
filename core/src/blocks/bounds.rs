//! Boxes, and where the points of an integer box lie in its array.
//!
//! The array of a box is in C order: the last axis runs fastest.

use core::array;
use core::ops::Range;

use super::Coordinate;
use super::coordinate::holds;

/// A box. An integer box leaves out `max`, as a `Range` does; a real box holds both of its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds<C, const D: usize> {
    /// The lower corner.
    pub min: [C; D],
    /// The upper corner.
    pub max: [C; D],
}

impl<C: Coordinate, const D: usize> Bounds<C, D> {
    /// Returns the width along each axis.
    pub fn shape(&self) -> [C; D] {
        array::from_fn(|axis| self.max[axis] - self.min[axis])
    }

    /// Returns the extent along one axis.
    pub fn range(&self, axis: usize) -> Range<C> {
        self.min[axis]..self.max[axis]
    }

    /// Returns whether the box holds `point`.
    pub fn contains(&self, point: [C; D]) -> bool {
        (0..D).all(|axis| holds(&self.range(axis), point[axis]))
    }

    pub(super) fn from_ranges(range: impl Fn(usize) -> Range<C>) -> Self {
        let ranges: [_; D] = array::from_fn(range);
        Self { min: ranges.each_ref().map(|r| r.start), max: ranges.each_ref().map(|r| r.end) }
    }
}

/// The array of an integer box has one value for each point, with the last axis running fastest.
impl<const D: usize> Bounds<i64, D> {
    /// Returns the number of points, or `usize::MAX` if there are more.
    pub fn point_count(&self) -> usize {
        self.widths().into_iter().fold(1, usize::saturating_mul)
    }

    /// Lists all points, in the order of the box's array.
    pub fn points(self) -> impl Iterator<Item = [i64; D]> {
        let first = (self.point_count() > 0).then_some(self.min);
        core::iter::successors(first, move |&point| self.point_after(point))
    }

    /// Returns the place of `point` in the box's array.
    ///
    /// # Panics
    /// If the box does not hold the point.
    #[inline]
    #[track_caller]
    pub fn index_of(&self, point: [i64; D]) -> usize {
        let widths = self.widths();
        let mut index = 0;
        for axis in 0..D {
            assert!(self.range(axis).contains(&point[axis]), "{point:?} is outside {self:?}");
            index = index * widths[axis] + (point[axis] - self.min[axis]) as usize;
        }
        index
    }

    /// Returns how far one step along each axis leads in the box's array.
    pub fn strides(&self) -> [usize; D] {
        let widths = self.widths();
        array::from_fn(|axis| widths[axis + 1..].iter().product())
    }

    /// Returns the points that both boxes hold. There may be none.
    #[doc(hidden)]
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_ranges(|axis| {
            self.min[axis].max(other.min[axis])..self.max[axis].min(other.max[axis])
        })
    }

    /// Lists the runs of adjacent values that this box takes in the array of `outer`, which holds
    /// it.
    #[doc(hidden)]
    pub fn runs_in(self, outer: Self) -> impl Iterator<Item = Range<usize>> {
        // A run spans the last axes as long as they are whole, and the one before them.
        let first_axis = (0..D).rfind(|&axis| self.range(axis) != outer.range(axis)).unwrap_or(0);
        let run_len: usize = self.widths()[first_axis..].iter().product();
        // The runs along the axis before those are a stride apart, which spares finding each.
        let row_axis = first_axis.saturating_sub(1);
        let row_run_count = if first_axis > 0 { self.widths()[row_axis] } else { 1 };
        let stride = outer.strides()[row_axis];
        let mut rows = self;
        for axis in row_axis..D {
            rows.max[axis] = self.max[axis].min(self.min[axis] + 1);
        }
        rows.points().flat_map(move |point| {
            let first = outer.index_of(point);
            let starts = (0..row_run_count).map(move |run| first + run * stride);
            starts.map(move |start| start..start + run_len)
        })
    }

    #[inline]
    fn widths(&self) -> [usize; D] {
        array::from_fn(|axis| self.max[axis].saturating_sub(self.min[axis]).max(0) as usize)
    }

    #[inline]
    fn point_after(&self, mut point: [i64; D]) -> Option<[i64; D]> {
        for axis in (0..D).rev() {
            point[axis] += 1;
            if point[axis] < self.max[axis] {
                return Some(point);
            }
            point[axis] = self.min[axis];
        }
        None
    }
}

/// Serde has no arrays of any length, so the corners are stored as lists.
#[cfg(feature = "serde")]
mod stored {
    use alloc::vec::Vec;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Bounds;

    #[derive(Serialize, Deserialize)]
    #[serde(rename = "Bounds")]
    struct Corners<List> {
        min: List,
        max: List,
    }

    impl<C: Serialize, const D: usize> Serialize for Bounds<C, D> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            Corners { min: &self.min[..], max: &self.max[..] }.serialize(serializer)
        }
    }

    impl<'de, C: Deserialize<'de>, const D: usize> Deserialize<'de> for Bounds<C, D> {
        fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
            let Corners { min, max } = Corners::<Vec<C>>::deserialize(deserializer)?;
            let corner = |list: Vec<C>| {
                let len = list.len();
                let problem = format_args!("a corner has {len} axes, and the box has {D}");
                list.try_into().map_err(|_| S::Error::custom(problem))
            };
            Ok(Self { min: corner(min)?, max: corner(max)? })
        }
    }
}
