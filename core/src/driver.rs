//! What only a driver needs.
//!
//! A *driver* moves the bytes for this crate's state machines, as the `gabion` crate and the
//! firmware do. A program that uses blocks, files or groups needs nothing from here.
//!
//! Each documented item also has a path in [`io`](crate::io) or [`group`](crate::group). The hidden
//! items are for Gabion's other crates of the same version, and are no part of the API.

/// The state machines behind a master of blocks.
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub mod blocks {
    pub use crate::blocks::any_grid::AnyGrid;
    pub use crate::blocks::balance::{Balancer, BlockMove};
    pub use crate::blocks::dataflow::{Dataflow, NextStep, StepPlan, link_imbalance};
    pub use crate::blocks::exchange::{Exchange, ExchangeError, Notice, Turn};
    pub use crate::blocks::halo::HaloEdge;
    pub use crate::blocks::quiescence::Quiescence;
    pub use crate::blocks::record::{Envelope, Record, Records};
    pub use crate::blocks::residency::{Admission, Limits, Residency};
    pub use crate::blocks::slabs::Slabs;
}

/// One process of the group protocol, and the messages that it asks its driver to send.
pub mod group {
    #[doc(hidden)]
    pub use crate::group::call_log::{CallLog, Comparison, Intent, Stamp};
    #[doc(hidden)]
    pub use crate::group::hypercube::{Action, Edge, Hypercube, Move};
    #[cfg(feature = "alloc")]
    pub use crate::group::protocol::{
        FenceId, FetchId, Frames, GroupId, Process, Roster, Scope, Transmit,
    };
}

/// The requests of a client, and the queue in which a concentrator orders them.
pub mod io {
    pub use crate::io::credit::Credit;
    #[doc(hidden)]
    pub use crate::io::decisions::*;
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    pub use crate::io::grants::{Grants, grant_bytes, needs_grants};
    pub use crate::io::queue::{Queue, Ticket};
    pub use crate::io::reply::{Fault, Reply};
    pub use crate::io::request::{FileId, Op, Request, Target};
    pub use crate::io::transfer::{Step, Transfer, share_outcome};
}
