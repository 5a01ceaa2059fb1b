//! A runtime for data that outgrows one core, one memory or one machine.
//!
//! A [`World`] is a set of ranks: threads of this process, or MPI processes with the `mpi` feature.
//! The same program runs on both. On a world, [`blocks`] computes on many blocks in parallel and
//! spills what does not fit, [`io`] funnels reads and writes through I/O concentrators, and
//! [`group`] broadcasts and gathers along a tree of nodes.
//!
//! ```
//! use gabion::{Rank, World};
//!
//! let sum_of_ranks = |world: &World| world.all_reduce(world.rank().0, |a, b| a + b);
//! let sums = World::builder().ranks(3).run(sum_of_ranks)?;
//! assert_eq!(sums, [3, 3, 3]);
//! # Ok::<(), gabion::Error>(())
//! ```
//!
//! An error or a panic on one rank ends every rank's current and later calls with
//! [`Error::RankFailed`], which names that rank and the cause. Where ranks can outlive each other,
//! a death gives [`Error::RankLost`], and [`World::shrink`] a new world.

mod background;
pub mod blocks;
mod codec;
mod collective;
mod error;
pub mod group;
pub mod io;
mod launch;
mod launcher;
mod nap;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod transport;
mod world;

pub use bytemuck::Pod;
pub use error::{Error, Result};
pub use gabion_core::Rank;
pub use launch::WorldBuilder;
#[cfg(feature = "mpi")]
pub use mpi;
// The volume crate shares it. It is no part of the API.
#[doc(hidden)]
pub use transport::prepare_to_fill;
pub use world::World;
