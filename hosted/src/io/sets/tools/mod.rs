//! Operations on whole sets and files.

mod collect;
mod copy;
mod fuse;
mod inspect;
mod orphan;
mod relocate;
mod remote;
mod remove;
mod split;
mod verify;

pub use collect::{Collector, Garbage, GarbageKind};
pub use copy::Copier;
pub use inspect::{Inspection, inspect, relink, subfiles};
pub use remove::{Removal, remove};
pub use verify::{Damage, Verification, Verifier};
