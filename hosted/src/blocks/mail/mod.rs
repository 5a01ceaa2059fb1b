//! The path of a message.
//!
//! A worker's [`Outbox`] packs small messages into one *chunk* for each rank, and posts a large one
//! by itself as a *parcel*. The [`Post`] sends these to their rank while other blocks still
//! compute, and heaps what arrives on a `Pile`. The exchange indexes that pile by block, which
//! makes it the [`Inbox`] of the next round. A payload is copied at most once on its own rank, and
//! is read where it lies. Only steps without a barrier copy a small one again, into a [`Flow`].

mod arrivals;
mod chain;
mod flow;
mod inbox;
mod message;
mod outbox;
mod pile;
mod post;

use std::sync::Arc;

pub(super) use flow::Flow;
pub(super) use inbox::{Inbox, Tray};
pub use message::{Message, Messages};
pub(super) use outbox::Outbox;
pub(super) use pile::Pile;
pub(super) use post::{Post, Settings};

use super::spill::{Blob, Store};
use crate::Result;
use crate::transport::{Buffer, Pool};

/// A message of at least this size is a parcel.
pub(super) const MIN_PARCEL_BYTES: usize = 16 << 10;

/// The bytes of a parcel, or of a chunk that waits to leave.
enum Body {
    Resident(Buffer),
    Spilled(Blob),
}

impl Body {
    fn memory_bytes(&self) -> u64 {
        match self {
            Self::Resident(buffer) => buffer.memory_bytes(),
            Self::Spilled(_) => 0,
        }
    }

    fn spilled_bytes(&self) -> u64 {
        match self {
            Self::Resident(_) => 0,
            Self::Spilled(blob) => blob.len() as u64,
        }
    }

    /// Returns the bytes that it freed.
    fn spill(&mut self, store: &Arc<Store>) -> Result<u64> {
        let freed_bytes = self.memory_bytes();
        if let Self::Resident(buffer) = self {
            let mut blob = Blob::new(store);
            blob.append(buffer)?;
            *self = Self::Spilled(blob);
        }
        Ok(freed_bytes)
    }

    fn load(self, pool: &Arc<Pool>) -> Result<Buffer> {
        match self {
            Self::Resident(buffer) => Ok(buffer),
            Self::Spilled(blob) => {
                let mut buffer = pool.take(blob.len());
                blob.read(buffer.grow(blob.len()))?;
                Ok(buffer)
            }
        }
    }
}
