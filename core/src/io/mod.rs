//! Striped I/O: where a byte lies, and in which order an I/O concentrator (IOC) may serve
//! requests. Only [`Placement`] and grants allocate, so hosts and firmware run the same code.
//!
//! ```
//! use gabion_core::driver::io::{Op, Queue, Request, Target};
//!
//! let target = Target::default();
//! let write = Request::new(1, target, Op::Write { offset: 0, bytes: 4096 })?;
//! let read = Request::new(2, target, Op::Read { offset: 100, bytes: 8 })?;
//! let mut queue = Queue::<(), 8>::new();
//! queue.handle_request(write, (), 0).unwrap();
//! queue.handle_request(read, (), 0).unwrap();
//!
//! let (running, ()) = queue.poll_ready(0).unwrap();
//! assert!(queue.poll_ready(0).is_none(), "the read overlaps the write, so it waits");
//! queue.handle_done(running, 0);
//! assert_eq!(queue.poll_ready(0).unwrap().0.request(), read);
//! # Ok::<(), gabion_core::io::Fault>(())
//! ```

pub(crate) mod credit;
pub(crate) mod decisions;
#[cfg(feature = "alloc")]
pub(crate) mod grants;
mod interval;
mod layout;
pub mod offload;
#[cfg(feature = "alloc")]
mod placement;
pub(crate) mod queue;
pub(crate) mod reply;
pub(crate) mod request;
mod statistics;
pub(crate) mod transfer;
pub mod v2;

pub use layout::{Extent, Layout, LayoutError, MAX_FILE_BYTES, SubfileIndex};
#[cfg(feature = "alloc")]
pub use placement::Placement;
pub use request::Kind;
pub use statistics::Statistics;

#[doc(no_inline)]
pub use crate::driver::io::{
    Credit, Fault, FileId, Op, Queue, Reply, Request, Step, Target, Ticket, Transfer, share_outcome,
};
