//! A weighted mean of shifted copies of an array: one pass of a separable filter, along any axis.
//!
//! With `c` the value under the middle tap, the result is `c + sum(weight * (value - c))`. That
//! keeps a constant exactly, and makes the rounding error a part of the local contrast and not of
//! the values' size, which matters for data such as 30,000 ± 100 in `f32`. A `c` that is huge or
//! not finite is replaced by zero, so infinities spread as they do in a plain sum.

use super::{Isa, Kernels, Sample};

/// Below this size, subtracting `c` cannot make a finite value overflow.
const MAX_CENTER: f32 = 1e30;

/// One term of a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap<R> {
    /// Where in the source the term for the first output lies.
    pub offset: usize,
    /// Its weight.
    pub weight: R,
}

/// `f32` or `f64`.
pub trait Real: Sample {
    /// The nearest value to `sample`.
    fn from_sample<T: Sample>(sample: T) -> Self;

    #[doc(hidden)]
    fn filter(kernels: Kernels, source: &[Self], taps: &[Tap<Self>], out: &mut [Self]);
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
}

/// A register of floats. The functions need the instruction set that the type belongs to.
trait Vector: Copy {
    type Lane: Copy + Default;

    unsafe fn splat(value: Self::Lane) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once.
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Zero in the lanes that are not within [`MAX_CENTER`].
    unsafe fn tame(self) -> Self;
}

macro_rules! vectors {
    ($($type:ty: $lane:ty, $splat:expr, $add:expr, $sub:expr, $mul_add:expr, |$v:ident| $tame:expr;)*) => {$(
        #[allow(unsafe_op_in_unsafe_fn, reason = "each body is one intrinsic, under the trait's rule")]
        impl Vector for $type {
            type Lane = $lane;

            #[inline(always)]
            unsafe fn splat(value: $lane) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                $add(self, other)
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
            unsafe fn tame(self) -> Self {
                let $v = self;
                $tame
            }
        }
    )*};
}

vectors! {
    f32: f32, f32::from, core::ops::Add::add, core::ops::Sub::sub, libm::fmaf,
        |v| if v.abs() < MAX_CENTER { v } else { 0.0 };
    f64: f64, f64::from, core::ops::Add::add, core::ops::Sub::sub, libm::fma,
        |v| if v.abs() < MAX_CENTER.into() { v } else { 0.0 };
}

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
vectors! {
    __m256: f32, _mm256_set1_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_fmadd_ps, |v| {
        let size = _mm256_andnot_ps(Self::splat(-0.0), v);
        _mm256_and_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(size, Self::splat(MAX_CENTER)), v)
    };
    __m256d: f64, _mm256_set1_pd, _mm256_add_pd, _mm256_sub_pd, _mm256_fmadd_pd, |v| {
        let size = _mm256_andnot_pd(Self::splat(-0.0), v);
        _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(size, Self::splat(MAX_CENTER.into())), v)
    };
    __m512: f32, _mm512_set1_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_fmadd_ps, |v| {
        let limit = Self::splat(MAX_CENTER);
        _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(_mm512_abs_ps(v), limit), v)
    };
    __m512d: f64, _mm512_set1_pd, _mm512_add_pd, _mm512_sub_pd, _mm512_fmadd_pd, |v| {
        let limit = Self::splat(MAX_CENTER.into());
        _mm512_maskz_mov_pd(_mm512_cmp_pd_mask::<_CMP_LT_OQ>(_mm512_abs_pd(v), limit), v)
    };
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
use core::arch::aarch64::*;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
vectors! {
    float32x4_t: f32, vdupq_n_f32, vaddq_f32, vsubq_f32, |a, b, term| vfmaq_f32(term, a, b),
        |v| vbslq_f32(vcaltq_f32(v, Self::splat(MAX_CENTER)), v, Self::splat(0.0));
    float64x2_t: f64, vdupq_n_f64, vaddq_f64, vsubq_f64, |a, b, term| vfmaq_f64(term, a, b),
        |v| vbslq_f64(vcaltq_f64(v, Self::splat(MAX_CENTER.into())), v, Self::splat(0.0));
}

/// Computes `N` adjacent registers of output.
///
/// # Safety
/// The processor must have `V`'s instructions, and all those lanes must lie in both arrays.
#[inline(always)]
unsafe fn filter_registers<V: Vector, const N: usize>(
    source: *const V::Lane,
    taps: &[Tap<V::Lane>],
    out: *mut V::Lane,
) {
    // SAFETY: The caller's promise. Nothing here needs alignment.
    unsafe {
        let mut centers = source.add(taps[taps.len() / 2].offset).cast::<[V; N]>().read_unaligned();
        for center in &mut centers {
            *center = center.tame();
        }
        let mut sums = [V::splat(V::Lane::default()); N];
        for tap in taps {
            let (values, weight) = (source.add(tap.offset).cast::<V>(), V::splat(tap.weight));
            for index in 0..N {
                let value = values.add(index).read_unaligned();
                sums[index] = value.sub(centers[index]).mul_add(weight, sums[index]);
            }
        }
        for index in 0..N {
            out.cast::<V>().add(index).write_unaligned(sums[index].add(centers[index]));
        }
    }
}

/// Filters with `N` registers at a time, enough to hide the latency of a multiply-add. Returns
/// false, and does nothing, if `out` is shorter than that.
///
/// # Safety
/// The processor must have `V`'s instructions, and every tap's values must lie in `source`.
#[inline(always)]
unsafe fn try_filter<V: Vector, const N: usize>(
    source: &[V::Lane],
    taps: &[Tap<V::Lane>],
    out: &mut [V::Lane],
) -> bool {
    let width = size_of::<[V; N]>() / size_of::<V::Lane>();
    let Some(last) = out.len().checked_sub(width) else { return false };
    for start in (0..out.len()).step_by(width) {
        // The last step overlaps the one before, which only computes some outputs twice.
        let start = start.min(last);
        // SAFETY: The caller's promise, and `start + width` is within `out`.
        unsafe {
            filter_registers::<V, N>(source.as_ptr().add(start), taps, out.as_mut_ptr().add(start))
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

            fn filter(kernels: Kernels, source: &[Self], taps: &[Tap<Self>], out: &mut [Self]) {
                let reach = taps.iter().map(|tap| tap.offset).max().expect("a filter has taps");
                assert!(out.len() <= source[reach..].len());
                kernels.vectorize(
                    #[inline(always)]
                    // SAFETY: `kernels` proves the instruction set, and the reach was just checked.
                    || unsafe {
                        let is_done = match kernels.0 {
                            Isa::Scalar => false,
                            #[cfg(target_arch = "x86_64")]
                            Isa::Avx2 => {
                                try_filter::<$avx2, 6>(source, taps, out)
                                    || try_filter::<$avx2, 1>(source, taps, out)
                            }
                            #[cfg(target_arch = "x86_64")]
                            Isa::Avx512 => {
                                try_filter::<$avx512, 8>(source, taps, out)
                                    || try_filter::<$avx512, 2>(source, taps, out)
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
