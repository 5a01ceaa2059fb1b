//! Striped I/O: where a byte lies, and in which order an I/O concentrator (IOC) may serve
//! requests. Only [`Placement`] and grants allocate, so hosts and firmware run the same code.
//!
//! ```
//! use gabion_core::io::{Op, Queue, Request, Target};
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

mod credit;
#[doc(hidden)]
pub mod driver;
#[cfg(feature = "alloc")]
mod grants;
mod interval;
mod layout;
pub mod offload;
#[cfg(feature = "alloc")]
mod placement;
mod queue;
mod reply;
mod request;
mod statistics;
mod transfer;
pub mod v2;

pub use credit::Credit;
// These are for the `gabion` crate of the same version, and are no part of the API.
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use grants::{Grants, grant_bytes, needs_grants};
pub use layout::{Extent, Layout, LayoutError, MAX_FILE_BYTES, SubfileIndex};
#[cfg(feature = "alloc")]
pub use placement::Placement;
pub use queue::{Queue, Ticket};
pub use reply::{Fault, Reply};
pub use request::{FileId, Kind, Op, Request, Target};
pub use statistics::Statistics;
pub use transfer::{Step, Transfer, share_outcome};
