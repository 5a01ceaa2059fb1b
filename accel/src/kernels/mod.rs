//! The instruction sets, and the choice among them.

pub(crate) mod crc;
mod distance;
mod elementwise;
mod filter;
mod labels;
mod median;
mod neighbours;
mod reduction;
mod sample;
mod sum;
mod taps;

pub use elementwise::Bins;
pub use filter::Real;
pub use sample::Sample;
pub(crate) use sum::Sum;
pub use taps::Tap;

/// The inner loops of the steps of `gabion-volume`. They are no part of the API.
#[doc(hidden)]
pub mod steps {
    pub use super::distance::*;
    pub use super::labels::*;
    pub use super::median::*;
    pub use super::neighbours::*;
    pub use super::reduction::*;
    pub use super::sum::Sum;
    pub use super::taps::{Lines, Weights};
}

#[cfg(target_arch = "x86_64")]
cpufeatures::new!(has_avx2, "avx2", "fma", "bmi1", "bmi2", "popcnt");
#[cfg(target_arch = "x86_64")]
cpufeatures::new!(has_avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isa {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    Neon,
}

/// The kernels of one instruction set. Holding a value proves that this processor has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels(Isa);

impl Kernels {
    /// The scalar kernels, which run anywhere and are the reference for all others.
    pub const SCALAR: Self = Self(Isa::Scalar);

    /// Returns the kernels of each instruction set that this processor has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let candidates = [
            (Isa::Scalar, true),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, has_avx2::get()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, has_avx2::get() && has_avx512::get()),
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            (Isa::Neon, true),
        ];
        candidates.into_iter().filter_map(|(isa, is_present)| is_present.then_some(Self(isa)))
    }

    /// Returns the fastest kernels that this processor can run.
    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::SCALAR)
    }

    /// Compiles `work` once for each instruction set, and runs this one's. The closure and all that
    /// it calls must be `#[inline(always)]` to gain from that.
    #[inline(always)]
    pub fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
            fn avx2<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,fma,bmi1,bmi2,popcnt")]
            fn avx512<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            match self.0 {
                // SAFETY: `self` exists only if the processor has these features.
                Isa::Avx2 => return unsafe { avx2(work) },
                // SAFETY: As above.
                Isa::Avx512 => return unsafe { avx512(work) },
                Isa::Scalar => {}
            }
        }
        work()
    }
}
