//! The collectives of a [`World`](crate::World), which blocks and I/O also run on. They follow the
//! core's hypercube, so no rank has more to do than the logarithm of the number of ranks.

mod butterfly;
mod call;
mod census;
mod operation;
mod slices;
mod team;
mod tree;
mod values;

pub(crate) use butterfly::Wave;
pub(crate) use call::Call;
pub(crate) use census::take_census;
pub(crate) use team::Team;
pub(crate) use tree::Item;
