//! Group communication: the one tree that joins the nodes, and the protocols that run along it.
//!
//! One *daemon* runs on each node, and daemon 0 is the *head*. *Members* are the processes of jobs;
//! they hang below their node's daemon, and never relay. A *tool* is outside the tree.
//!
//! All protocols rest on one ordered log. The head numbers each broadcast, each end of a fence and
//! each departure, and the tree carries these *entries* to every process in that order. Broadcasts
//! are therefore totally ordered, and a race between a fence and a death has the same winner
//! everywhere. The price is that everything passes through the head, and that its loss is final.
//!
//! The collectives of a world need neither that order nor a head. They run along a hypercube.
//!
//! Routing needs no allocator:
//!
//! ```
//! use gabion_core::group::{DaemonIndex, Mode, Tree};
//!
//! let tree = Tree::new(Mode::Radix(2), 7);
//! assert!(tree.children(DaemonIndex(1)).eq([DaemonIndex(3), DaemonIndex(5)]));
//! ```

pub(crate) mod call_log;
pub(crate) mod hypercube;
mod mode;
mod name;
#[cfg(feature = "alloc")]
pub(crate) mod protocol;
#[cfg(feature = "alloc")]
mod topology;
mod tree;

pub use mode::{Mode, ModeRule, ParseModeError};
pub use name::{JobId, Name, Tag};
#[cfg(feature = "alloc")]
pub use protocol::{
    Contributions, Delivery, Event, FenceKind, GroupError, MAX_MESSAGE_BYTES, MAX_OPEN_FENCES,
    Purpose,
};
#[cfg(feature = "alloc")]
pub use topology::Topology;
pub use tree::{DaemonIndex, Tree};

#[cfg(feature = "alloc")]
#[doc(no_inline)]
pub use crate::driver::group::{
    FenceId, FetchId, Frames, GroupId, Process, Roster, Scope, Transmit,
};
