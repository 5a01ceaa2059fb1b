//! A weighted mean of shifted copies of an array: one pass of a separable filter, along any axis.
//!
//! With `c` the value under the middle tap, the result is `c + sum(weight * (value - c))`. That
//! keeps a constant exactly, and makes the rounding error a part of the local contrast and not of
//! the values' size, which matters for data such as 30,000 ± 100 in `f32`. A `c` that is huge or
//! not finite is replaced by zero, so infinities spread as they do in a plain sum. Weights that do
//! not add up to one, such as those of a derivative, multiply `c` by their total.

use super::taps::{Lines, SlidingTaps, Tap, Taps, Weights};
use super::{Isa, Kernels, Sample};

/// Below this size, subtracting `c` cannot make a finite value overflow.
const MAX_CENTER: f32 = 1e30;
/// How far ahead the lines of a source are fetched into the cache.
const PREFETCH_BYTES: usize = 512;
const CACHE_LINE_BYTES: usize = 64;

/// A float that filters compute in: `f32` or `f64`.
pub trait Real: Sample {
    /// Creates the nearest value to `sample`.
    fn from_sample<T: Sample>(sample: T) -> Self;

    #[doc(hidden)]
    fn filter(kernels: Kernels, source: &[Self], taps: &[Tap<Self>], out: &mut [Self]) {
        let reach = taps.iter().map(|tap| tap.offset).max().expect("a filter has taps");
        assert!(out.len() <= source[reach..].len());
        let out = Lines { len: out.len(), stride: 0, values: out };
        // SAFETY: The reach was just checked.
        unsafe { Self::filter_unchecked(kernels, source, taps, out) }
    }

    /// # Safety
    /// Every tap's values must lie in `source`, and every line in `out`.
    #[doc(hidden)]
    unsafe fn filter_unchecked(
        kernels: Kernels,
        source: &[Self],
        taps: impl Taps<Self>,
        out: Lines<'_, Self>,
    );
}

impl Kernels {
    /// Sets each `out[i]` to the mean of `source[tap.offset + i]` over the `taps`, whose weights
    /// must add up to one.
    ///
    /// # Panics
    /// If there are no taps, or one reaches past the end of `source`.
    #[inline]
    pub fn filter<R: Real>(self, source: &[R], taps: &[Tap<R>], out: &mut [R]) {
        R::filter(self, source, taps, out);
    }

    /// Filters across the lines of `source` that start at `offsets`. Line `n` of `out` has its
    /// first weight on line `n`. The lines advance together, so each is loaded from memory once.
    ///
    /// # Panics
    /// If there are no weights or fewer offsets, or a line reaches past the end of its array.
    #[doc(hidden)]
    pub fn filter_lines<R: Real>(
        self,
        source: &[R],
        offsets: &[usize],
        weights: Weights<'_, R>,
        out: Lines<'_, R>,
    ) {
        assert!((1..=offsets.len()).contains(&weights.values.len()));
        let line_count = offsets.len() + 1 - weights.values.len();
        let reach = offsets.iter().copied().fold(0, usize::max);
        assert!(out.len <= source[reach..].len());
        assert!(out.len <= out.values[out.stride.saturating_mul(line_count - 1)..].len());
        let prefetch_count = if line_count > 1 { offsets.len().div_ceil(line_count) } else { 0 };
        let taps = SlidingTaps { offsets, weights, prefetch_count };
        // SAFETY: Both reaches were just checked.
        unsafe { R::filter_unchecked(self, source, taps, out) }
    }
}

/// A register of floats. The functions need the instruction set that the type belongs to.
trait Vector: Copy {
    type Lane: Copy + Default;

    unsafe fn splat(value: Self::Lane) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    /// Returns `self * factor + term`, rounded once.
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Sets the lanes whose size is not below [`MAX_CENTER`] to zero.
    unsafe fn zero_if_huge(self) -> Self;
}

macro_rules! vectors {
    ($(
        $type:ty: $lane:ty, $splat:expr, $sub:expr, $mul_add:expr, |$v:ident| $zero_if_huge:expr;
    )*) => {$(
        #[allow(unsafe_op_in_unsafe_fn, reason = "each body is one intrinsic")]
        impl Vector for $type {
            type Lane = $lane;

            #[inline(always)]
            unsafe fn splat(value: $lane) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                $sub(self, other)
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, term: Self) -> Self {
                $mul_add(self, factor, term)
            }

            #[inline(always)]
            unsafe fn zero_if_huge(self) -> Self {
                let $v = self;
                $zero_if_huge
            }
        }
    )*};
}

vectors! {
    f32: f32, f32::from, core::ops::Sub::sub, libm::fmaf,
        |v| if v.abs() < MAX_CENTER { v } else { 0.0 };
    f64: f64, f64::from, core::ops::Sub::sub, libm::fma,
        |v| if v.abs() < MAX_CENTER.into() { v } else { 0.0 };
}

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
vectors! {
    __m256: f32, _mm256_set1_ps, _mm256_sub_ps, _mm256_fmadd_ps, |v| {
        let size = _mm256_andnot_ps(Self::splat(-0.0), v);
        _mm256_and_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(size, Self::splat(MAX_CENTER)), v)
    };
    __m256d: f64, _mm256_set1_pd, _mm256_sub_pd, _mm256_fmadd_pd, |v| {
        let size = _mm256_andnot_pd(Self::splat(-0.0), v);
        _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(size, Self::splat(MAX_CENTER.into())), v)
    };
    __m512: f32, _mm512_set1_ps, _mm512_sub_ps, _mm512_fmadd_ps, |v| {
        let limit = Self::splat(MAX_CENTER);
        _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(_mm512_abs_ps(v), limit), v)
    };
    __m512d: f64, _mm512_set1_pd, _mm512_sub_pd, _mm512_fmadd_pd, |v| {
        let limit = Self::splat(MAX_CENTER.into());
        _mm512_maskz_mov_pd(_mm512_cmp_pd_mask::<_CMP_LT_OQ>(_mm512_abs_pd(v), limit), v)
    };
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
use core::arch::aarch64::*;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
vectors! {
    float32x4_t: f32, vdupq_n_f32, vsubq_f32, |a, b, term| vfmaq_f32(term, a, b),
        |v| vbslq_f32(vcaltq_f32(v, Self::splat(MAX_CENTER)), v, Self::splat(0.0));
    float64x2_t: f64, vdupq_n_f64, vsubq_f64, |a, b, term| vfmaq_f64(term, a, b),
        |v| vbslq_f64(vcaltq_f64(v, Self::splat(MAX_CENTER.into())), v, Self::splat(0.0));
}

/// Asks for the `bytes` at `place` to be fetched into the cache. They need not exist.
#[inline(always)]
fn prefetch(place: *const u8, bytes: usize) {
    for offset in (0..bytes).step_by(CACHE_LINE_BYTES) {
        let line = place.wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: Every x86-64 processor has the instruction, and it cannot fault.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(line.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// Computes `N` adjacent registers of one `line` of output.
///
/// # Safety
/// The processor must have `V`'s instructions, and all those lanes must lie in both arrays.
#[inline(always)]
unsafe fn filter_registers<V: Vector, const N: usize>(
    source: *const V::Lane,
    taps: impl Taps<V::Lane>,
    line: usize,
    out: *mut V::Lane,
) {
    // SAFETY: The caller's promise. Nothing here needs alignment.
    unsafe {
        let mut centers = source.add(taps.middle_offset(line)).cast::<[V; N]>().read_unaligned();
        for center in &mut centers {
            *center = center.zero_if_huge();
        }
        let mut sums = [V::splat(V::Lane::default()); N];
        for tap in taps.of_line(line) {
            let values = source.add(tap.offset).cast::<V>();
            let weight = V::splat(tap.weight);
            for index in 0..N {
                let value = values.add(index).read_unaligned();
                sums[index] = value.sub(centers[index]).mul_add(weight, sums[index]);
            }
        }
        let total = V::splat(taps.total());
        for index in 0..N {
            out.cast::<V>().add(index).write_unaligned(centers[index].mul_add(total, sums[index]));
        }
    }
}

/// Filters with `N` registers at a time, enough to hide the latency of a multiply-add. Returns
/// false, and does nothing, if the lines are shorter than that.
///
/// # Safety
/// The processor must have `V`'s instructions, every tap's values must lie in `source`, and every
/// line in `out`.
#[inline(always)]
unsafe fn try_filter<V: Vector, const N: usize>(
    source: &[V::Lane],
    taps: impl Taps<V::Lane>,
    out: &mut Lines<'_, V::Lane>,
) -> bool {
    let width = size_of::<[V; N]>() / size_of::<V::Lane>();
    let Some(last) = out.len.checked_sub(width) else { return false };
    for start in (0..out.len).step_by(width) {
        // The last step overlaps the one before, which only computes some outputs twice.
        let start = start.min(last);
        let source = source[start..].as_ptr();
        for line in 0..taps.line_count() {
            for &offset in taps.to_prefetch(line) {
                let ahead = source.wrapping_add(offset).wrapping_byte_add(PREFETCH_BYTES);
                prefetch(ahead.cast(), size_of::<[V; N]>());
            }
            // SAFETY: The caller's promise, and `start + width` is within a line.
            unsafe {
                let out = out.values.as_mut_ptr().add(line * out.stride + start);
                filter_registers::<V, N>(source, taps, line, out);
            }
        }
    }
    true
}

macro_rules! reals {
    ($($lane:ty: $from_sample:ident, $avx2:ty, $avx512:ty, $neon:ty;)*) => {$(
        impl Real for $lane {
            #[inline(always)]
            fn from_sample<T: Sample>(sample: T) -> Self {
                sample.$from_sample()
            }

            unsafe fn filter_unchecked(
                kernels: Kernels,
                source: &[Self],
                taps: impl Taps<Self>,
                mut out: Lines<'_, Self>,
            ) {
                let out = &mut out;
                kernels.vectorize(
                    #[inline(always)]
                    // SAFETY: `kernels` proves the instruction set. The rest is the caller's
                    // promise.
                    move || unsafe {
                        let is_done = match kernels.0 {
                            Isa::Scalar => false,
                            #[cfg(target_arch = "x86_64")]
                            Isa::Avx2 => {
                                try_filter::<$avx2, 4>(source, taps, out)
                                    || try_filter::<$avx2, 1>(source, taps, out)
                            }
                            #[cfg(target_arch = "x86_64")]
                            Isa::Avx512 => {
                                try_filter::<$avx512, 4>(source, taps, out)
                                    || try_filter::<$avx2, 1>(source, taps, out)
                            }
                            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
                            Isa::Neon => {
                                try_filter::<$neon, 8>(source, taps, out)
                                    || try_filter::<$neon, 1>(source, taps, out)
                            }
                        };
                        if !is_done {
                            try_filter::<$lane, 1>(source, taps, out);
                        }
                    },
                );
            }
        }
    )*};
}

reals! {
    f32: to_f32, __m256, __m512, float32x4_t;
    f64: to_f64, __m256d, __m512d, float64x2_t;
}
