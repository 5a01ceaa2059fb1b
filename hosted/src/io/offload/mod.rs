//! A concentrator outside the program: in another process, on a card, or in further ranks of an MPI
//! job.
//!
//! Each client process has a [`window`] of its own, which the service reaches only by copies.
//! [`client`] and [`service`] are the two ends. A service on this host is found by its [`control`]
//! file, and met by a [`greeting`]. [`job`] has what differs for the ranks of an MPI job.

mod client;
mod control;
mod greeting;
mod job;
mod service;
mod window;

pub use client::{ClientStatus, LentBuffer, ServiceStatus, Traffic};
pub(super) use client::{Connection, ListedSubfile, Listing, Offload};
pub use job::is_served;
pub(super) use job::{Call, Catalog, Ending, FuseResult, Opening, RemoteFile, SplitResult};
pub use service::{Listener, Server};
