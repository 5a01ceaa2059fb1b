//! The decoded chunks of one array, which the workers of a rank share.
//!
//! A worker *pins* the layer of chunks that it is streaming through, and the plan has room for
//! that. What no worker has pinned stays as long as the capacity allows, oldest out first.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gabion::Result;

use crate::region::Shape;

/// The voxels of a chunk.
pub(super) struct Decoded {
    pub(super) bytes: Vec<u8>,
    pub(super) strides: [usize; 5],
}

/// A chunk that is decoded, or soon will be.
#[derive(Default)]
pub(super) struct Entry {
    decoded: OnceLock<Decoded>,
    /// A second worker that needs the chunk waits here for the first. Unlike `parking_lot`'s, this
    /// lock keeps no table of its waiters that a `fork` would inherit.
    decoding: Mutex<()>,
}

impl Entry {
    pub(super) fn get_or_decode(
        &self,
        decode: impl FnOnce() -> Result<Decoded>,
    ) -> Result<&Decoded> {
        if let Some(decoded) = self.decoded.get() {
            return Ok(decoded);
        }
        let _decoding = self.decoding.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(decoded) = self.decoded.get() {
            return Ok(decoded);
        }
        let decoded = decode()?;
        Ok(self.decoded.get_or_init(|| decoded))
    }
}

#[derive(Default)]
pub(super) struct Cache {
    /// The chunks, by their place in the grid of chunks.
    entries: HashMap<Shape, Arc<Entry>>,
    /// The chunks in the order of their release. Some may have been pinned again since.
    released: VecDeque<Shape>,
    capacity: usize,
    /// The memory of evicted chunks, which is used again because fresh pages are slow.
    spare_buffers: Vec<Vec<u8>>,
}

impl Cache {
    /// Creates a cache that keeps this many chunks besides the pinned ones.
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn pin(&mut self, place: Shape) -> Arc<Entry> {
        self.entries.entry(place).or_default().clone()
    }

    pub(super) fn release(&mut self, place: Shape, entry: Arc<Entry>) {
        drop(entry);
        self.released.push_back(place);
        while self.released.len() > self.capacity {
            let oldest = self.released.pop_front().expect("the queue is not empty");
            let is_unpinned =
                self.entries.get(&oldest).is_some_and(|entry| Arc::strong_count(entry) == 1);
            if is_unpinned {
                let entry = self.entries.remove(&oldest).and_then(Arc::into_inner);
                let decoded = entry.and_then(|entry| entry.decoded.into_inner());
                self.spare_buffers.extend(decoded.map(|decoded| decoded.bytes));
            }
        }
    }

    pub(super) fn take_buffer(&mut self) -> Vec<u8> {
        self.spare_buffers.pop().unwrap_or_default()
    }
}
