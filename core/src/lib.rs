//! Every protocol decision of Gabion, as state machines that do no I/O.
//!
//! Nothing here reads a clock, starts a thread or draws a random number. Facts enter by
//! `handle_*`, work leaves by `poll_*`, and time is an argument. The `gabion` crate drives these
//! machines with threads, MPI and files.
//!
//! [`io`] and the routing in [`group`] need no allocator. The rest is behind the `alloc` feature.
//! The example `ram_disk` is a whole I/O concentrator on this crate alone. What only such a
//! driver needs is in [`driver`].
//!
//! ```
//! use gabion_core::io::{Layout, SubfileIndex};
//!
//! let layout = Layout::new(1024, 4)?;
//! let subfiles = layout.extents(1000..2100).map(|extent| extent.subfile);
//! assert!(subfiles.eq([0, 1, 2].map(SubfileIndex)));
//! # Ok::<(), gabion_core::io::LayoutError>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(feature = "alloc")]
pub mod blocks;
pub mod driver;
pub mod group;
pub mod io;
mod rank;
mod wire;

pub use rank::Rank;
pub use wire::Head;
