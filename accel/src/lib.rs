//! Vector kernels that are chosen at run time, and the [`service`] that a DPU runs for its host.
//! Neither needs `std`. The [`rings`] are version 1 of the link between the two.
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
#[doc(hidden)]
pub mod near;
pub mod rings;
pub mod service;

pub use kernels::{Bins, Kernels, Real, Sample, Tap};

#[doc(hidden)]
pub use kernels::steps;
