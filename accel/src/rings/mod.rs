//! Version 1 of the link to an offloaded I/O concentrator: memory that is coherent and atomic on
//! both sides, and both ends of its rings. A new port uses [`service`](crate::service) instead.
//!
//! Either side may write anything into this memory at any time. So every word is an atomic that is
//! read once and then checked, and the data arenas are atomic bytes that are only copied.
//!
//! ```
//! use gabion_accel::rings::{Region, ServiceEnd};
//! use gabion_core::driver::io::{Fault, Reply};
//!
//! /// Refuses each command that waits.
//! fn refuse_all(region: &Region, end: &mut ServiceEnd) {
//!     for _ in 0..end.waiting_count(region).unwrap_or(0) {
//!         let id = end.take(region).map_or_else(|(id, _)| id, |command| command.id);
//!         end.reply(region, Reply { id, outcome: Err(Fault::NotOpen) });
//!     }
//!     end.publish(region);
//! }
//! ```

mod bytewise;
mod client;
mod region;
mod registers;
mod ring;
mod service;
mod span;

use core::sync::atomic;

pub use client::ClientEnd;
pub use region::Region;
#[doc(hidden)]
pub use registers::Registers;
pub use service::ServiceEnd;
pub use span::Span;
