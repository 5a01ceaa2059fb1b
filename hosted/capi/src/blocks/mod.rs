//! Block-parallel computing on blocks that the caller's callbacks make, change, save and free.

mod block;
mod context;
mod grid;
mod master;
mod reduce;
