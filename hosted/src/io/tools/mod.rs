//! Whole-set operations: split a file, and fuse, inspect or relink a set.

mod copy;
mod fuse;
mod inspect;
mod split;
mod stub;

pub use copy::Copier;
pub use inspect::{Inspection, inspect, relink};
