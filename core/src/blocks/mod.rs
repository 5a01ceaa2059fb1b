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

pub(crate) mod any_grid;
mod assigner;
mod axis;
pub(crate) mod balance;
mod bounds;
mod coordinate;
pub(crate) mod dataflow;
mod decomposition;
mod divisions;
pub(crate) mod exchange;
mod grid;
pub(crate) mod halo;
mod kdtree;
mod link;
mod patch;
pub(crate) mod quiescence;
pub(crate) mod record;
pub(crate) mod residency;
mod schedule;
pub(crate) mod slabs;

pub use assigner::Assigner;
pub use bounds::Bounds;
pub use coordinate::Coordinate;
pub use decomposition::{Cell, Decomposition};
pub use grid::{Grid, GridError};
pub use kdtree::KdTree;
pub use link::{BlockId, Link, MAX_AXES, Neighbor};
pub use patch::{Patch, Patches};
pub use schedule::{Partners, Pattern, Schedule, Step};
