//! The inner loops of distance transforms. A *seed* is a voxel from which distances are measured.

use core::ops::{Add, Mul, Sub};

use super::{Kernels, Real};

/// [`lower_by_parabolas`] computes this many outputs at once.
const GROUP_LEN: usize = 32;

/// A float with its arithmetic.
pub trait Float: Real + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    /// The distance from a seed that does not exist.
    const INFINITY: Self;
}

impl Float for f32 {
    const INFINITY: Self = Self::INFINITY;
}

impl Float for f64 {
    const INFINITY: Self = Self::INFINITY;
}

#[inline(always)]
fn lesser<R: Float>(a: R, b: R) -> R {
    if a < b { a } else { b }
}

/// Advances a scan away from seeds by one line, which has these `marks`. Each of `distances`
/// becomes zero where the mark is `seed`, and else grows by one.
pub fn step_away(kernels: Kernels, marks: &[u8], seed: u8, distances: &mut [u16]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (distance, &mark) in distances.iter_mut().zip(marks) {
                *distance = if mark == seed { 0 } else { distance.saturating_add(1) };
            }
        },
    );
}

/// Advances a scan towards seeds by one line. `marks` is the line that lies `reach` lines ahead.
pub fn step_nearer(kernels: Kernels, marks: &[u8], seed: u8, reach: u16, distances: &mut [u16]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (distance, &mark) in distances.iter_mut().zip(marks) {
                let own = reach | if mark == seed { 0 } else { u16::MAX };
                *distance = distance.wrapping_sub(1).min(own);
            }
        },
    );
}

/// Sets each of `squares` to `weight` times the square of its distance, or to infinity if that
/// exceeds `reach`.
pub fn square_within<R: Float>(
    kernels: Kernels,
    distances: &[u16],
    reach: u16,
    weight: R,
    squares: &mut [R],
) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (square, &distance) in squares.iter_mut().zip(distances) {
                let length = R::from_sample(distance);
                let penalty = if distance <= reach { R::default() } else { R::INFINITY };
                *square = length * length * weight + penalty;
            }
        },
    );
}

/// Raises each of `covers` to one less than the cover at the same index of a `neighbouring` line. A
/// *cover* says how many more lines a seed's neighbourhood reaches.
pub fn carry_covers(kernels: Kernels, neighbouring: &[u16], covers: &mut [u16]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (cover, other) in covers.iter_mut().zip(neighbouring) {
                *cover = other.saturating_sub(1).max(*cover);
            }
        },
    );
}

/// Sets each of `marks` to `seed`, which is 0 or 1, if its cover is above zero, and else to the
/// other of the two.
pub fn mark_covered(kernels: Kernels, covers: &[u16], seed: u8, marks: &mut [u8]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (mark, &cover) in marks.iter_mut().zip(covers) {
                *mark = u8::from(cover == 0) ^ seed;
            }
        },
    );
}

/// Sets this `bit` of each of `words` whose mark is zero.
pub fn pack_zeros(kernels: Kernels, marks: &[u8], bit: u32, words: &mut [u32]) {
    kernels.vectorize(
        #[inline(always)]
        move || {
            for (word, &mark) in words.iter_mut().zip(marks) {
                *word |= u32::from(mark == 0) << (bit % u32::BITS);
            }
        },
    );
}

/// One plane of some columns, whose seeds are known as bits for a group of 32 planes.
#[derive(Debug)]
pub struct Columns<'a, R> {
    /// The bits of each column.
    pub words: &'a [u32],
    /// The bit of this plane.
    pub bit: u32,
    /// The place of this plane along the columns.
    pub place: R,
    /// The place of each column's first seed after the group.
    pub later_seeds: &'a [R],
    /// The place of each column's last seed so far. It is brought up to date.
    pub earlier_seeds: &'a mut [R],
}

/// Sets each of `squares` to `weight` times the square of the distance to the nearest seed of its
/// column.
pub fn square_columns<R: Float>(
    kernels: Kernels,
    columns: Columns<'_, R>,
    weight: R,
    squares: &mut [R],
) {
    /// Counts the trailing zeros. Vector units cannot count zeros, but the exponent of the lowest
    /// bit says the same.
    #[inline(always)]
    fn trailing_zeros(word: u32) -> i32 {
        const EXPONENT_BIAS: i32 = 127;
        let lowest_bit = (word & word.wrapping_neg()).cast_signed() as f32;
        let exponent = lowest_bit.abs().to_bits() >> (f32::MANTISSA_DIGITS - 1);
        exponent.cast_signed().wrapping_sub(EXPONENT_BIAS)
    }
    let Columns { words, bit, place, later_seeds, earlier_seeds } = columns;
    let inputs = words.iter().zip(later_seeds);
    kernels.vectorize(
        #[inline(always)]
        move || {
            for ((square, earlier), (&word, &later)) in
                squares.iter_mut().zip(earlier_seeds).zip(inputs)
            {
                let ahead = word >> (bit % u32::BITS);
                let own_seed = if ahead & 1 == 1 { place } else { R::default() - R::INFINITY };
                let last_seed = if own_seed > *earlier { own_seed } else { *earlier };
                *earlier = last_seed;
                // A seed in the group is nearer than any after it.
                let in_group = R::from_sample(trailing_zeros(ahead));
                let forward =
                    lesser(if ahead == 0 { R::INFINITY } else { in_group }, later - place);
                let distance = lesser(forward, place - last_seed);
                *square = distance * distance * weight;
            }
        },
    );
}

/// The first terms of a parabola, on both sides of its vertex.
#[derive(Clone, Copy, Debug)]
pub struct Parabola<'a, R> {
    /// The cost that is added to a value 1, 2 and so on steps away. The costs ascend.
    pub costs: &'a [R],
    /// The length of a step in the source.
    pub stride: usize,
}

impl<R: Float> Parabola<'_, R> {
    #[inline(always)]
    fn lower<const N: usize>(self, source: &[R], middle: usize) -> [R; N] {
        let at = |start: usize| source[start..].first_chunk::<N>().expect("the source is padded");
        let mut least = *at(middle);
        for (step_count, &cost) in (1..).zip(self.costs) {
            // Testing for an early end costs as much as a step, so only every other step does it.
            if step_count % 2 == 1 && !is_any_above(&least, cost) {
                break;
            }
            let offset = step_count * self.stride;
            let before = at(middle - offset);
            let after = at(middle + offset);
            for lane in 0..N {
                least[lane] = lesser(lesser(before[lane], after[lane]) + cost, least[lane]);
            }
        }
        least
    }
}

#[inline(always)]
fn is_any_above<R: Float>(values: &[R], bound: R) -> bool {
    let mut is_above = false;
    for &value in values {
        is_above |= value > bound;
    }
    is_above
}

/// Sets each value of `out` to the least sum of a value of `source` and the cost of the steps to
/// it. None may be negative. `source` starts as many steps before `out` as there are costs.
/// Returns whether any result is above `bound`.
///
/// # Panics
/// If `source` is too short.
pub fn lower_by_parabolas<R: Float>(
    kernels: Kernels,
    source: &[R],
    parabola: Parabola<'_, R>,
    bound: R,
    out: &mut [R],
) -> bool {
    let first = parabola.costs.len() * parabola.stride;
    kernels.vectorize(
        #[inline(always)]
        move || {
            if let Some(last) = out.len().checked_sub(GROUP_LEN) {
                for start in (0..out.len()).step_by(GROUP_LEN) {
                    // The last group overlaps the one before.
                    let start = start.min(last);
                    let least = parabola.lower::<GROUP_LEN>(source, first + start);
                    out[start..][..GROUP_LEN].copy_from_slice(&least);
                }
            } else {
                for (start, value) in out.iter_mut().enumerate() {
                    [*value] = parabola.lower::<1>(source, first + start);
                }
            }
            is_any_above(out, bound)
        },
    )
}

/// Returns whether any of `values` is below infinity.
pub fn has_finite<R: Float>(kernels: Kernels, values: &[R]) -> bool {
    kernels.vectorize(
        #[inline(always)]
        move || {
            let mut is_found = false;
            for &value in values {
                is_found |= value < R::INFINITY;
            }
            is_found
        },
    )
}
