//! The minimum, maximum or sum of two lines, place by place.

use super::{Kernels, Sample};

/// An associative way to make one value of two.
pub trait Reduction<T> {
    /// Combines two values into one.
    fn of(a: T, b: T) -> T;
}

/// The lesser value, or NaN if either is NaN.
#[derive(Debug)]
pub struct Minimum;

/// The greater value, or NaN if either is NaN.
#[derive(Debug)]
pub struct Maximum;

/// The sum.
#[derive(Debug)]
pub struct Addition;

#[inline(always)]
fn is_nan<T: Sample>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

impl<T: Sample> Reduction<T> for Minimum {
    #[inline(always)]
    fn of(a: T, b: T) -> T {
        if (a < b) | is_nan(a) { a } else { b }
    }
}

impl<T: Sample> Reduction<T> for Maximum {
    #[inline(always)]
    fn of(a: T, b: T) -> T {
        if (a > b) | is_nan(a) { a } else { b }
    }
}

impl Reduction<f64> for Addition {
    #[inline(always)]
    fn of(a: f64, b: f64) -> f64 {
        a + b
    }
}

/// Sets each value of `out` to the reduction of those at its place in `first` and `second`.
///
/// # Panics
/// If either is shorter than `out`.
pub fn combine<T: Sample, R: Reduction<T>>(
    kernels: Kernels,
    first: &[T],
    second: &[T],
    out: &mut [T],
) {
    let pairs = first[..out.len()].iter().zip(&second[..out.len()]);
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (out, (&a, &b)) in out.iter_mut().zip(pairs) {
                *out = R::of(a, b);
            }
        },
    );
}

/// Replaces each of `totals` by its reduction with the value at its place in `values`.
///
/// # Panics
/// If there are fewer values than totals.
pub fn accumulate<T: Sample, R: Reduction<T>>(kernels: Kernels, values: &[T], totals: &mut [T]) {
    let values = &values[..totals.len()];
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (total, &value) in totals.iter_mut().zip(values) {
                *total = R::of(*total, value);
            }
        },
    );
}
