//! Vector kernels that are chosen at run time, and the [`rings`] between a host and a DPU. Neither
//! needs `std`.
//!
//! Every instruction set gives the same bits as the scalar reference, so a result does not depend
//! on the machine, even in a job whose nodes differ.
//!
//! ```
//! use gabion_accel::Kernels;
//!
//! let mut bits = [0];
//! Kernels::best().mark_above(&[3u8, 9, 4, 7], 5.0, &mut bits);
//! assert_eq!(bits, [0b1010]);
//! ```

#![no_std]

mod kernels;
pub mod rings;

pub use kernels::{Bins, Kernels, Real, Sample, Tap};

#[doc(hidden)]
pub use kernels::steps;
