//! The memory that a host shares with an offloaded I/O concentrator, and both ends of its rings.
//!
//! Either side may write anything into this memory at any time. So every word is an atomic that is
//! read once and then checked, and the data arenas are reached only through pointers.

mod client;
mod region;
mod ring;
mod service;
mod span;

use core::sync::atomic;

pub use client::ClientEnd;
pub use region::Region;
pub use service::ServiceEnd;
pub use span::Span;
