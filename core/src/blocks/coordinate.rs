//! Integer and real coordinates.

use core::fmt::Debug;
use core::ops::{Add, Range, Sub};

/// A coordinate of a grid: `i64` for voxels, or `f64` for a continuous domain.
pub trait Coordinate: Arithmetic {}

impl Coordinate for i64 {}
impl Coordinate for f64 {}

/// What a grid computes with. It cannot be named outside the crate, which seals [`Coordinate`].
pub trait Arithmetic:
    Copy + Debug + Default + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Send + Sync
{
    /// The width of one point.
    const POINT: Self;
    const IS_REAL: bool;

    /// Returns whether the value is so far from overflow that sums of a few such values are safe.
    fn is_moderate(self) -> bool;

    fn to_f64(self) -> f64;

    fn to_bits(self) -> u64;

    fn from_bits(bits: u64) -> Self;

    /// Returns where part `index` of `count` starts in a span that starts at zero.
    fn cut(span: Self, index: u32, count: u32) -> Self;

    /// Returns the value in `0..period` that differs from this one by whole periods.
    fn modulo(self, period: Self) -> Self;
}

impl Arithmetic for i64 {
    const POINT: Self = 1;
    const IS_REAL: bool = false;

    fn is_moderate(self) -> bool {
        self.unsigned_abs() <= 1 << 60
    }

    fn to_f64(self) -> f64 {
        self as f64
    }

    fn to_bits(self) -> u64 {
        self.cast_unsigned()
    }

    fn from_bits(bits: u64) -> Self {
        bits.cast_signed()
    }

    /// Returns where a part starts. The last parts take one spare point each, so that no two widths
    /// differ by more than one.
    fn cut(span: Self, index: u32, count: u32) -> Self {
        let (index, count) = (i64::from(index), i64::from(count));
        span / count * index + (index - (count - span % count)).max(0)
    }

    fn modulo(self, period: Self) -> Self {
        self.rem_euclid(period)
    }
}

impl Arithmetic for f64 {
    const POINT: Self = 0.0;
    const IS_REAL: bool = true;

    fn is_moderate(self) -> bool {
        self.abs() <= 1e290
    }

    fn to_f64(self) -> f64 {
        self
    }

    fn to_bits(self) -> u64 {
        f64::to_bits(self)
    }

    fn from_bits(bits: u64) -> Self {
        f64::from_bits(bits)
    }

    fn cut(span: Self, index: u32, count: u32) -> Self {
        span * f64::from(index) / f64::from(count)
    }

    fn modulo(self, period: Self) -> Self {
        let rest = self % period;
        if rest < 0.0 { rest + period } else { rest }
    }
}

pub(super) fn holds<C: Coordinate>(range: &Range<C>, point: C) -> bool {
    point.is_moderate() && range.start <= point && point + C::POINT <= range.end
}
