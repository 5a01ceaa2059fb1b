//! The collectives of a [`World`](crate::World), which blocks and I/O also run on. They follow the
//! core's hypercube, so no rank has more to do than the logarithm of the number of ranks.

mod assembly;
mod butterfly;
mod call;
mod census;
mod slices;
mod tree;
mod turn;
mod values;

pub(crate) use assembly::Assembly;
pub(crate) use butterfly::Wave;
pub(crate) use call::Call;
pub(crate) use census::take_census;
pub(crate) use tree::Item;
