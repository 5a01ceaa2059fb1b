//! Blocks: where they lie, who their neighbours are, when their messages travel, and which of
//! them stay in memory.
//!
//! ```
//! use gabion_core::blocks::{BlockId, Grid};
//!
//! let grid = Grid::new([100, 50]).blocks(12).ghosts(1).decompose()?;
//! assert_eq!(grid.divisions(), [6, 2]);
//! assert_eq!(grid.block_at([99, 49]), Some(BlockId(11)));
//! # Ok::<(), gabion_core::blocks::GridError>(())
//! ```

mod any_grid;
mod assigner;
mod axis;
mod balance;
mod bounds;
mod coordinate;
mod dataflow;
mod decomposition;
mod divisions;
mod exchange;
mod grid;
mod halo;
mod kdtree;
mod link;
mod patch;
mod quiescence;
mod record;
mod residency;
mod schedule;
mod slabs;

pub use assigner::Assigner;
pub use bounds::Bounds;
pub use coordinate::Coordinate;
pub use decomposition::{Cell, Decomposition};
pub use grid::{Grid, GridError};
pub use kdtree::KdTree;
pub use link::{BlockId, Link, MAX_AXES, Neighbor};
pub use patch::{Patch, Patches};
pub use schedule::{Partners, Pattern, Schedule, Step};
// These are for the `gabion` crate of the same version, and are no part of the API.
#[doc(hidden)]
pub use {
    any_grid::AnyGrid,
    balance::{Balancer, BlockMove},
    dataflow::{Course, Dataflow, NextStep, link_imbalance},
    exchange::{Exchange, ExchangeError, Notice, Turn},
    halo::HaloEdge,
    quiescence::Quiescence,
    record::{Envelope, Record, Records},
    residency::{Admission, Limits, Residency},
    slabs::Slabs,
};
