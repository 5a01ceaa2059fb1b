//! The path of a message.
//!
//! A worker's [`Outbox`] packs small messages into one *batch* for each rank, and sends a large
//! message by itself. The [`Router`] sends both to their rank while other blocks still compute, and
//! puts what arrives into a `MessageQueue`. The exchange indexes that queue by block, which makes
//! it the [`Inbox`] of the next round. A payload is copied at most once on its own rank, and is
//! read where it lies. Only steps without a barrier copy a small payload again, into
//! [`StepQueues`].

mod arrivals;
mod chain;
mod inbox;
mod message;
mod outbox;
mod queue;
mod router;
mod step_queues;

use std::sync::Arc;

pub(super) use inbox::{Inbox, ReceiveScratch};
pub use message::{Message, Messages};
pub(super) use outbox::Outbox;
pub(super) use queue::MessageQueue;
pub(super) use router::{Router, Settings};
pub(super) use step_queues::StepQueues;

use super::spill::{Blob, Store};
use crate::Result;
use crate::transport::{Buffer, Pool};

/// A message of at least this size is *large*, and has a buffer of its own.
pub(super) const MIN_LARGE_BYTES: usize = 16 << 10;

/// The bytes of a large message, or of a batch that waits to leave.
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

    /// Moves the bytes to the storage. Returns the memory that this freed.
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
