//! Whole-set operations: split a file, and fuse, inspect or relink a set.

mod copy;
mod fuse;
mod inspect;
mod split;

pub use copy::Copier;
pub use inspect::{Inspection, inspect, relink};
