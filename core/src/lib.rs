//! Every protocol decision of Gabion, as state machines that do no I/O.
//!
//! Nothing here reads a clock, starts a thread or draws a random number. Facts enter by
//! `handle_*`, work leaves by `poll_*`, and time is an argument. The `gabion` crate drives these
//! machines with threads, MPI and files.
//!
//! [`io`] and the routing in [`group`] need no allocator. The rest is behind the `alloc` feature.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(feature = "alloc")]
pub mod blocks;
pub mod group;
pub mod io;
mod rank;
mod wire;

pub use rank::Rank;
pub use wire::Head;
