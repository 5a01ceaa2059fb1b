//! Kernels that the compiler vectorizes from one plain loop.
//!
//! Sums run in a fixed number of lanes, whatever the width of the vector unit. Their order of
//! additions, and so their rounding, is therefore the same everywhere.

use super::{Kernels, Real, Sample};

const LANE_COUNT: usize = 32;
/// Adding this to a small `f64` rounds it to an integer, which is then the sum's low bits.
const ROUNDER: f64 = (1u64 << 52) as f64;

/// Bins of equal width. Bin `i` starts at `i * step + low`, as NumPy's do, and the last is closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bins {
    low: f64,
    step: f64,
    count: u32,
}

impl Bins {
    /// Creates `count` bins from `low` to `high`. Returns `None` if they are so narrow that
    /// rounding could put a value into the wrong one, so that its bin must be searched for.
    pub fn new(low: f64, high: f64, count: u32) -> Option<Self> {
        let step = (high - low) / f64::from(count);
        let rounding = f64::EPSILON * low.abs().max(high.abs());
        (step.is_normal() && step > 16.0 * rounding).then_some(Self { low, step, count })
    }
}

#[inline(always)]
fn fold_lanes<T: Sample, A: Copy>(
    values: &[T],
    start: A,
    step: impl Fn(A, T) -> A,
) -> [A; LANE_COUNT] {
    let mut lanes = [start; LANE_COUNT];
    let (rows, rest) = values.as_chunks::<LANE_COUNT>();
    for row in rows {
        for lane in 0..LANE_COUNT {
            lanes[lane] = step(lanes[lane], row[lane]);
        }
    }
    let mut lanes = core::hint::black_box(lanes);
    for (lane, &value) in lanes.iter_mut().zip(rest) {
        *lane = step(*lane, value);
    }
    lanes
}

impl Kernels {
    /// Converts `values` to the nearest floats.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn convert<T: Sample, R: Real>(self, values: &[T], out: &mut [R]) {
        assert_eq!(values.len(), out.len());
        self.vectorize(
            #[inline(always)]
            || {
                for (out, &value) in out.iter_mut().zip(values) {
                    *out = R::from_sample(value);
                }
            },
        );
    }

    /// Sets bit `i % 64` of word `i / 64` if value `i`, as an `f64`, is above `threshold`.
    ///
    /// # Panics
    /// Unless there is one word for each 64 values, or part of them.
    pub fn mark_above<T: Sample>(self, values: &[T], threshold: f64, words: &mut [u64]) {
        #[inline(always)]
        fn word<T: Sample>(values: &[T], threshold: f64) -> u64 {
            let mut word = 0;
            for (index, value) in values.iter().enumerate() {
                word |= u64::from(value.to_f64() > threshold) << index;
            }
            word
        }
        assert_eq!(values.len().div_ceil(64), words.len());
        let (rows, rest) = values.as_chunks::<64>();
        self.vectorize(
            #[inline(always)]
            || {
                for (out, row) in words.iter_mut().zip(rows) {
                    *out = word(row, threshold);
                }
            },
        );
        words[rows.len()..].fill(word(rest, threshold));
    }

    /// Returns the sum of `values`, computed in `f64`.
    pub fn sum<T: Sample>(self, values: &[T]) -> f64 {
        self.fold(values, 0.0, |sum, value| sum + value.to_f64()).iter().sum()
    }

    /// Returns the sum of the squared distances from `center`, in `f64`.
    pub fn sum_of_squares<T: Sample>(self, values: &[T], center: f64) -> f64 {
        let square = |distance: f64| distance * distance;
        self.fold(values, 0.0, |sum, value| sum + square(value.to_f64() - center)).iter().sum()
    }

    /// Returns the least and the greatest of `values`, of which none may be NaN.
    pub fn extremes<T: Sample>(self, values: &[T]) -> Option<(T, T)> {
        let lesser = |a: T, b: T| if b < a { b } else { a };
        let greater = |a: T, b: T| if b > a { b } else { a };
        let first = *values.first()?;
        let least = self.fold(values, first, lesser).into_iter().fold(first, lesser);
        Some((least, self.fold(values, first, greater).into_iter().fold(first, greater)))
    }

    /// Finds the bin of each of `values`, which must lie within the bins.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn find_bins<T: Sample>(self, values: &[T], bins: Bins, indices: &mut [u32]) {
        assert_eq!(values.len(), indices.len());
        let Bins { low, step, count } = bins;
        let scale = 1.0 / step;
        self.vectorize(
            #[inline(always)]
            || {
                for (index, value) in indices.iter_mut().zip(values) {
                    // Rounding cannot mislead by half a bin, so one exact comparison decides.
                    let nearest = (value.to_f64() - low) * scale + ROUNDER;
                    let is_below = value.to_f64() < (nearest - ROUNDER) * step + low;
                    *index =
                        (nearest.to_bits() as u32).wrapping_sub(is_below.into()).min(count - 1);
                }
            },
        );
    }

    fn fold<T: Sample, A: Copy>(
        self,
        values: &[T],
        start: A,
        step: impl Fn(A, T) -> A,
    ) -> [A; LANE_COUNT] {
        self.vectorize(
            #[inline(always)]
            || fold_lanes(values, start, step),
        )
    }
}
