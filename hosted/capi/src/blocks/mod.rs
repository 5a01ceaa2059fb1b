//! Block-parallel computing on blocks that the caller's callbacks make, change, save and free.

mod array;
mod block;
mod checkpoint;
mod context;
mod grid;
mod item_vector;
mod items;
mod master;
mod migrate;
mod partition;
mod pass;
mod real_grid;
mod reduce;
mod sort;
