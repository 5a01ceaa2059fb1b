//! Block-parallel computing, in memory or out of core.
//!
//! A [`Master`] holds a rank's blocks. A *pass* runs a closure on each of them, on a pool of
//! threads, and the closure may send messages to any block. [`Master::exchange`] ends the round
//! and delivers them. A block sees its messages in order of sender and then of sending, so results
//! do not depend on threads, ranks or memory.
//!
//! ```
//! use gabion::World;
//! use gabion::blocks::{Grid, Master};
//!
//! let world = World::from_env()?;
//! let mut blocks = Master::builder(&world).memory_bytes(1 << 20).build()?;
//! let ring = Grid::new([400]).blocks(4).periodic([true]);
//! blocks.add_grid(&ring, |cell| Ok(vec![cell.core.min[0]]))?;
//! blocks.for_each(|block, context| {
//!     context.neighbors().iter().try_for_each(|neighbor| context.send(*neighbor, &block[..]))
//! })?;
//! blocks.exchange()?;
//! blocks.for_each(|block, context| context.receive(|_, theirs: &[i64]| block.extend(theirs)))?;
//! assert_eq!(blocks.get(blocks.id_at(0))?, &[0, 100, 300]);
//! # Ok::<(), gabion::Error>(())
//! ```

mod builder;
mod checkpoint;
mod context;
mod global_array;
mod halo;
mod iexchange;
mod iterate;
mod locals;
mod mail;
mod master;
mod migrate;
mod pager;
mod partition;
mod pass;
mod pending;
mod reduce;
mod region;
mod scheduler;
mod sort;
mod spill;
mod table;
mod tally;
mod workers;

pub use builder::MasterBuilder;
pub(crate) use checkpoint::verify_checkpoint;
pub use context::{Context, Outcome, Payload};
pub use gabion_core::blocks::{
    Assigner, BlockId, Bounds, Cell, Coordinate, Decomposition, Grid, GridError, KdTree, Link,
    Neighbor, Partners, Patch, Patches, Pattern, Schedule, Step,
};
pub use iexchange::Progress;
pub use mail::{Message, Messages};
pub use master::{Master, Statistics};
pub use partition::Partition;
pub use pass::{Pass, Peek};
pub use region::ByteArray;
// The volume crate shares it. It is no part of the API.
#[doc(hidden)]
pub use spill::trim_heap_above;
pub use spill::{FileStorage, Loader, QueueKind, QueueLoad, Saver, Spill, SpillPolicy, Storage};
pub use tally::Tally;
