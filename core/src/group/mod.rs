//! Group communication: the one tree that joins the nodes, and the collectives that run along it.
//!
//! ```
//! use gabion_core::group::{DaemonIndex, RadixTree};
//!
//! let tree = RadixTree::new(7, 2);
//! assert!(tree.children(DaemonIndex(1)).eq([DaemonIndex(3), DaemonIndex(5)]));
//! ```

#[cfg(feature = "alloc")]
mod collective;
#[cfg(feature = "alloc")]
mod frames;
#[cfg(feature = "alloc")]
mod topology;
mod tree;

#[cfg(feature = "alloc")]
pub use collective::{Collective, CollectiveError, Purpose, Transmit};
#[cfg(feature = "alloc")]
pub use frames::Frames;
#[cfg(feature = "alloc")]
pub use topology::{Seat, Topology};
pub use tree::{DaemonIndex, RadixTree};
