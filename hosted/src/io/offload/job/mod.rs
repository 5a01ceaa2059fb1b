//! Services that are further ranks of an MPI job, and that alone see their storage.
//!
//! Commands and answers are those of any service. Each side has a copy of the client's window, and
//! [`message`]s carry what it has written to the other. Whatever needs names in a folder, such as
//! making or removing a set, is a [`Call`] that the first service carries out whole.

mod call;
mod catalog;
mod client;
mod executor;
mod message;
mod service;

pub(crate) use call::{Call, Ending, FuseResult, Opening, SplitResult};
pub use catalog::is_served;
pub(crate) use catalog::{Catalog, RemoteFile};
pub(super) use client::connections;
pub(super) use service::serve;
