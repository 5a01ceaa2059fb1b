//! The terms of a filter, and where they lie in its source.

use super::Real;

/// One term of a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap<R> {
    /// Where in the source the term for the first output lies.
    pub offset: usize,
    /// The factor of the term.
    pub weight: R,
}

/// The weights of a filter.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a, R> {
    pub values: &'a [R],
    /// The sum of the weights.
    pub total: R,
}

/// Lines of output, each of which starts `stride` values after the one before.
#[doc(hidden)]
#[derive(Debug)]
pub struct Lines<'a, R> {
    pub values: &'a mut [R],
    pub stride: usize,
    pub len: usize,
}

/// The taps of each line of output.
#[doc(hidden)]
pub trait Taps<R>: Copy {
    fn line_count(self) -> usize;
    fn of_line(self, line: usize) -> impl Iterator<Item = Tap<R>>;
    fn middle_offset(self, line: usize) -> usize;
    fn total(self) -> R;
    /// Returns the offsets that are fetched ahead while this `line` is computed.
    fn to_prefetch(&self, line: usize) -> &[usize];
}

impl<R: Real> Taps<R> for &[Tap<R>] {
    #[inline(always)]
    fn line_count(self) -> usize {
        1
    }

    #[inline(always)]
    fn of_line(self, _: usize) -> impl Iterator<Item = Tap<R>> {
        self.iter().copied()
    }

    #[inline(always)]
    fn middle_offset(self, _: usize) -> usize {
        self[self.len() / 2].offset
    }

    #[inline(always)]
    fn total(self) -> R {
        R::from_sample(1u8)
    }

    #[inline(always)]
    fn to_prefetch(&self, _: usize) -> &[usize] {
        &[]
    }
}

/// The same weights on lines of input, moved on by one for each line of output.
#[derive(Clone, Copy)]
pub(super) struct SlidingTaps<'a, R> {
    pub(super) offsets: &'a [usize],
    pub(super) weights: Weights<'a, R>,
    /// How many lines of input are fetched ahead for each line of output.
    pub(super) prefetch_count: usize,
}

impl<R: Real> Taps<R> for SlidingTaps<'_, R> {
    #[inline(always)]
    fn line_count(self) -> usize {
        self.offsets.len() + 1 - self.weights.values.len()
    }

    #[inline(always)]
    fn of_line(self, line: usize) -> impl Iterator<Item = Tap<R>> {
        let weights = self.weights.values;
        let offsets = &self.offsets[line..][..weights.len()];
        (0..weights.len()).map(move |tap| Tap { offset: offsets[tap], weight: weights[tap] })
    }

    #[inline(always)]
    fn middle_offset(self, line: usize) -> usize {
        self.offsets[line + self.weights.values.len() / 2]
    }

    #[inline(always)]
    fn total(self) -> R {
        self.weights.total
    }

    #[inline(always)]
    fn to_prefetch(&self, line: usize) -> &[usize] {
        let rest = self.offsets.get(line * self.prefetch_count..).unwrap_or_default();
        &rest[..rest.len().min(self.prefetch_count)]
    }
}
