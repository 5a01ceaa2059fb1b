//! A sum of floats that does not depend on the order of its terms.
//!
//! The range of float64 is cut into fixed *bins* of 40 bits. Each term is split into whole
//! multiples of the units of the three highest bins that any term so far has reached, and those add
//! up as integers. The sum is thus exact to 80 bits below its largest term, and is rounded once.
//! This is the binned summation of Demmel and Nguyen.

use bytemuck::{Pod, Zeroable};

use super::{Kernels, Sample};

const BIN_BITS: i32 = 40;
const PART_COUNT: usize = 3;
/// The unit of bin 0 is two to this power: the least float.
const LEAST_EXPONENT: i32 = -1074;
/// The terms of the highest bin are scaled down by two to this power, so that nothing overflows.
const HIGHEST_BIN: i32 = 52;
const HEADROOM_BITS: i32 = 64;
/// The parts of this many terms fit an `i64`.
const MAX_TERM_COUNT: usize = 1 << 20;

/// A sum of any number of terms.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Sum {
    /// The multiples of the unit of each bin, from the highest down.
    parts: [i128; PART_COUNT],
    /// The bin of the last part.
    lowest_bin: i64,
    /// The sum of the terms that are not finite.
    irregular: f64,
}

fn two_to(exponent: i32) -> f64 {
    const EXPONENT_BIAS: i32 = 1023;
    match exponent + EXPONENT_BIAS {
        biased @ 1.. => f64::from_bits((biased as u64) << (f64::MANTISSA_DIGITS - 1)),
        _ => f64::from_bits(1 << (exponent - LEAST_EXPONENT)),
    }
}

/// Rounds `term` to the unit of `rounder`, and returns the rest. `total` gets the bits of their
/// sum, which exceed those of `rounder` by the multiple of the unit.
#[inline(always)]
fn take_part(term: f64, rounder: f64, total: &mut u64) -> f64 {
    let rounded = term + rounder;
    *total = total.wrapping_add(rounded.to_bits());
    term - (rounded - rounder)
}

impl Sum {
    pub(crate) const WORD_COUNT: usize = 2 * PART_COUNT + 2;

    /// Returns the sum as it travels: the low and the high word of each part, and then the rest.
    pub(crate) fn to_words(self) -> [u64; Self::WORD_COUNT] {
        let [[a, b], [c, d], [e, f]] = self.parts.map(|part| [part as u64, (part >> 64) as u64]);
        [a, b, c, d, e, f, self.lowest_bin as u64, self.irregular.to_bits()]
    }

    /// Reads a sum that a peer has computed for one command. Returns `None` if no command can give
    /// such a sum.
    pub(crate) fn from_words(words: [u64; Self::WORD_COUNT]) -> Option<Self> {
        /// A command has at most 2^25 terms.
        const MAX_PART_BITS: i32 = BIN_BITS + 26;
        let [a, b, c, d, e, f, lowest_bin, irregular] = words;
        let join = |[low, high]: [u64; 2]| (u128::from(high) << 64 | u128::from(low)) as i128;
        let parts = [[a, b], [c, d], [e, f]].map(join);
        let is_possible = lowest_bin <= HIGHEST_BIN as u64 + 1 - PART_COUNT as u64
            && parts.iter().all(|part| part.unsigned_abs() >> MAX_PART_BITS == 0);
        let irregular = f64::from_bits(irregular);
        is_possible.then_some(Self { parts, lowest_bin: lowest_bin as i64, irregular })
    }

    /// Makes room for terms of this `size`, and drops the bins that fall out at the low end.
    fn admit(&mut self, size: f64) {
        const EXPONENT_BIAS: i32 = 1022;
        let exponent = (size.abs().to_bits() >> (f64::MANTISSA_DIGITS - 1)) as i32 - EXPONENT_BIAS;
        // A term must round to zero in every bin above the highest.
        let highest_bin = (exponent - LEAST_EXPONENT) / BIN_BITS;
        self.raise_to(i64::from(highest_bin) + 1 - PART_COUNT as i64);
    }

    fn raise_to(&mut self, lowest_bin: i64) {
        if lowest_bin <= self.lowest_bin {
            return;
        }
        let shift = ((lowest_bin - self.lowest_bin) as usize).min(PART_COUNT);
        self.parts.rotate_right(shift);
        self.parts[..shift].fill(0);
        self.lowest_bin = lowest_bin;
    }

    /// Returns a factor for each term, and for each part the number that rounds a term to the
    /// part's unit when it is added.
    fn splitters(&self) -> (f64, [f64; PART_COUNT]) {
        let highest_bin = self.lowest_bin as i32 + PART_COUNT as i32 - 1;
        let shift = if highest_bin == HIGHEST_BIN { -HEADROOM_BITS } else { 0 };
        let rounder = |part: usize| {
            let unit_exponent = LEAST_EXPONENT + BIN_BITS * (highest_bin - part as i32) + shift;
            1.5 * two_to(unit_exponent + f64::MANTISSA_DIGITS as i32 - 1)
        };
        (two_to(shift), core::array::from_fn(rounder))
    }

    /// Adds one term, which may be infinite or NaN.
    pub fn add(&mut self, term: f64) {
        self.add_all(Kernels::SCALAR, &[term], term, |term| term);
    }

    /// Adds all `terms`, which may be infinite or NaN.
    pub fn add_slice(&mut self, kernels: Kernels, terms: &[f64]) {
        /// Fewer terms are not worth a call of a vector kernel.
        const MIN_VECTOR_LEN: usize = 16;
        let largest_bits = terms.iter().map(|term| term.abs().to_bits()).max();
        let largest = f64::from_bits(largest_bits.unwrap_or(0));
        if !largest.is_finite() {
            for &term in terms {
                self.add(term);
            }
            return;
        }
        let kernels = if terms.len() < MIN_VECTOR_LEN { Kernels::SCALAR } else { kernels };
        self.add_all(kernels, terms, largest, |term| term);
    }

    /// Adds a whole number exactly. The sum must have no other terms, and stay below 2^90.
    #[inline(always)]
    pub fn add_integer(&mut self, term: i128) {
        /// The highest bin whose unit is below one.
        const BIN: i32 = -LEAST_EXPONENT / BIN_BITS;
        self.lowest_bin = BIN.into();
        self.parts[PART_COUNT - 1] += term << (-LEAST_EXPONENT - BIN * BIN_BITS);
    }

    /// Adds the `term` of each of `values`. `largest` is the term of the greatest size. If that is
    /// not finite, it alone is added.
    #[inline(always)]
    pub fn add_all<T: Sample>(
        &mut self,
        kernels: Kernels,
        values: &[T],
        largest: f64,
        term: impl Fn(f64) -> f64,
    ) {
        if !largest.is_finite() {
            self.irregular += largest;
            return;
        }
        self.admit(largest);
        let (factor, rounders) = self.splitters();
        for values in values.chunks(MAX_TERM_COUNT) {
            let totals = kernels.vectorize(
                #[inline(always)]
                || {
                    let (mut high, mut middle, mut low) = (0u64, 0u64, 0u64);
                    for value in values {
                        let rest = take_part(term(value.to_f64()) * factor, rounders[0], &mut high);
                        let rest = take_part(rest, rounders[1], &mut middle);
                        take_part(rest, rounders[2], &mut low);
                    }
                    [high, middle, low]
                },
            );
            for ((part, total), rounder) in self.parts.iter_mut().zip(totals).zip(rounders) {
                let offset = rounder.to_bits().wrapping_mul(values.len() as u64);
                *part += i128::from(total.wrapping_sub(offset) as i64);
            }
        }
    }

    /// Adds the terms of `other`.
    pub fn absorb(&mut self, mut other: Self) {
        self.raise_to(other.lowest_bin);
        other.raise_to(self.lowest_bin);
        for (own, theirs) in self.parts.iter_mut().zip(other.parts) {
            *own += theirs;
        }
        self.irregular += other.irregular;
    }

    /// Returns the sum, rounded once.
    pub fn value(&self) -> f64 {
        let [high, middle, low] = self.parts;
        let upper = (high << BIN_BITS) + middle + (low >> BIN_BITS);
        let lower = low & ((1 << BIN_BITS) - 1);
        let exponent = LEAST_EXPONENT + BIN_BITS * self.lowest_bin as i32;
        let finite = match upper.checked_mul(1 << BIN_BITS) {
            Some(shifted) => (shifted + lower) as f64 * two_to(exponent),
            // The lowest bin can then only break a tie.
            None => (upper | i128::from(lower != 0)) as f64 * two_to(exponent + BIN_BITS),
        };
        finite + self.irregular
    }

    /// Returns the rounded sum, and the error of that rounding.
    pub fn value_and_rest(&self) -> [f64; 2] {
        let value = self.value();
        let mut rest = *self;
        if !value.is_finite() {
            return [value, 0.0];
        }
        // The value is a whole multiple of the lowest unit, and is taken off from the highest down.
        let mut remainder = value;
        for (index, part) in rest.parts.iter_mut().enumerate() {
            let bin = self.lowest_bin as i32 + (PART_COUNT - 1 - index) as i32;
            let unit = two_to(LEAST_EXPONENT + BIN_BITS * bin);
            let multiple = libm::trunc(remainder / unit);
            *part -= multiple as i128;
            remainder -= multiple * unit;
        }
        [value, rest.value()]
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::Sum;

    fn sum(terms: impl IntoIterator<Item = f64>) -> Sum {
        let mut sum = Sum::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }

    #[test]
    fn sums_are_rounded_once_over_the_whole_range() {
        assert_eq!(sum([0.1; 10]).value(), 1.0);
        assert_eq!(sum([1e18, 1.0, -1e18]).value(), 1.0);
        assert_eq!(sum([f64::MAX, f64::MAX, -f64::MAX]).value(), f64::MAX);
        assert_eq!(sum([f64::MAX, f64::MAX]).value(), f64::INFINITY);
        assert_eq!(sum([5e-324, 5e-324, 0.0]).value(), 1e-323);
        assert!(sum([f64::INFINITY, 1.0, f64::NEG_INFINITY]).value().is_nan());
        for exponent in -1000..1000 {
            let term = -1.9999999999999998 * 2f64.powi(exponent);
            assert_eq!(sum([term, term]).value(), 2.0 * term);
        }
    }

    #[test]
    fn neither_order_nor_grouping_changes_a_bit() {
        let terms =
            Vec::from_iter((0..500).map(|index| f64::from(index).sin() * 1.3f64.powi(index % 311)));
        let forward = sum(terms.iter().copied());
        for cut in [0, 1, 150, 499] {
            let mut merged = sum(terms[cut..].iter().rev().copied());
            merged.absorb(sum(terms[..cut].iter().copied()));
            assert_eq!(merged.parts, forward.parts);
        }
    }
}
