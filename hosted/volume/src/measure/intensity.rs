//! The sums over the intensities of some voxels of one object.

use bytemuck::{Pod, Zeroable};
use gabion_accel::Kernels;
use gabion_accel::steps::Sum;
use gabion_accel::steps::{Maximum, Minimum, Reduction};

use super::voxel_run::VoxelRun;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Intensity {
    pub(super) sum: Sum,
    sum_of_squares: Sum,
    /// The sum of each value times its place along z, y and x.
    pub(super) weighted_sums: [Sum; 3],
    pub(super) min: f64,
    pub(super) max: f64,
}

impl Intensity {
    pub(super) fn empty() -> Self {
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, ..Self::zeroed() }
    }

    fn widen(&mut self, min: f64, max: f64) {
        // Adding zero turns the negative zero, which may or may not be chosen, into the positive.
        self.min = Minimum::of(self.min, min) + 0.0;
        self.max = Maximum::of(self.max, max) + 0.0;
    }

    /// Adds the `values` of a `run`. They have at most 16 bits, so their sums are exact as
    /// integers.
    #[inline(always)]
    pub(super) fn add_integers(&mut self, run: &VoxelRun, values: &[i32]) {
        let (mut min, mut max) = (i32::MAX, i32::MIN);
        let (mut sum, mut sum_of_squares, mut weighted) = (0i64, 0i64, 0i64);
        for &value in values {
            (min, max) = (min.min(value), max.max(value));
            sum += i64::from(value);
            sum_of_squares += i64::from(value) * i64::from(value);
            // Each value is added here once for each place from its own to the end of the run.
            weighted += sum;
        }
        self.widen(min.into(), max.into());
        self.sum.add_integer(sum.into());
        self.sum_of_squares.add_integer(sum_of_squares.into());
        let times = |place: u64| i128::from(sum) * i128::from(place);
        self.weighted_sums[0].add_integer(times(run.z));
        self.weighted_sums[1].add_integer(times(run.y));
        self.weighted_sums[2].add_integer(times(run.xs.end) - i128::from(weighted));
    }

    /// Adds the `values` of a `run`. `terms` is scratch memory.
    pub(super) fn add_reals(
        &mut self,
        kernels: Kernels,
        run: &VoxelRun,
        values: &[f64],
        terms: &mut Vec<f64>,
    ) {
        for &value in values {
            self.widen(value, value);
        }
        self.sum.add_slice(kernels, values);
        terms.clear();
        terms.extend(values.iter().flat_map(|&value| exact_product(value, value)));
        self.sum_of_squares.add_slice(kernels, terms);
        for (axis, sum) in self.weighted_sums.iter_mut().enumerate() {
            let place = |x: u64| [run.z, run.y, x][axis] as f64;
            terms.clear();
            terms.extend(run.xs.clone().zip(values).map(|(x, value)| value * place(x)));
            sum.add_slice(kernels, terms);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.widen(other.min, other.max);
        self.sum.absorb(other.sum);
        self.sum_of_squares.absorb(other.sum_of_squares);
        for (own, theirs) in self.weighted_sums.iter_mut().zip(other.weighted_sums) {
            own.absorb(theirs);
        }
    }

    /// Returns the standard deviation of its `count` values. The terms of the variance nearly
    /// cancel where the values vary little, so they are added with twice the digits of a float.
    pub(super) fn deviation(&self, count: f64) -> f64 {
        if self.min == self.max && self.min.is_finite() {
            return 0.0;
        }
        let [high, low] = self.sum.value_and_rest();
        let mut scaled_variance = Sum::default();
        for part in self.sum_of_squares.value_and_rest() {
            scaled_variance.add_slice(Kernels::SCALAR, &exact_product(part, count));
        }
        scaled_variance.add_slice(Kernels::SCALAR, &exact_product(-high, high));
        scaled_variance.add(-2.0 * high * low);
        let scaled_variance = scaled_variance.value();
        if scaled_variance < 0.0 { 0.0 } else { scaled_variance.sqrt() / count }
    }
}

/// Returns a product, and what rounding has taken from it.
#[inline(always)]
fn exact_product(a: f64, b: f64) -> [f64; 2] {
    let rounded = a * b;
    [rounded, if rounded.is_finite() { a.mul_add(b, -rounded) } else { 0.0 }]
}
