//! Checksummed segments on top of a [`Storage`]. No byte is handed back before it is verified.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::heap::HeapTrimmer;
use super::{LoadContext, Loader, Saver, Sink, Spill, Storage};
use crate::{Error, Result};

/// Where one piece lies, and how to tell that it is whole.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segment {
    key: u64,
    len: u32,
    checksum: u32,
}

impl Segment {
    /// Small enough to be still in the cache when it is checksummed.
    pub(crate) const MAX_BYTES: usize = 256 << 10;

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }
}

pub(crate) struct Store {
    storage: Box<dyn Storage>,
    pub(crate) written_bytes: AtomicU64,
    pub(crate) read_bytes: AtomicU64,
    pub(crate) load_context: Box<LoadContext>,
    heap: HeapTrimmer,
}

impl Store {
    pub(crate) fn new(storage: Box<dyn Storage>, load_context: Box<LoadContext>) -> Arc<Self> {
        Arc::new(Self {
            storage,
            written_bytes: AtomicU64::new(0),
            read_bytes: AtomicU64::new(0),
            load_context,
            heap: HeapTrimmer::default(),
        })
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Result<Segment> {
        assert!(bytes.len() <= Segment::MAX_BYTES);
        let checksum = crc32fast::hash(bytes);
        let key = self.storage.put(bytes).map_err(Error::Spill)?;
        self.written_bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.heap.count_moved(bytes.len() as u64);
        Ok(Segment { key, len: bytes.len() as u32, checksum })
    }

    pub(crate) fn get(&self, segment: Segment, bytes: &mut [u8]) -> Result<()> {
        self.storage.get(segment.key, bytes).map_err(Error::Spill)?;
        self.read_bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.heap.count_moved(bytes.len() as u64);
        if crc32fast::hash(bytes) == segment.checksum {
            return Ok(());
        }
        let problem = "spilled bytes came back damaged: their checksum does not match";
        Err(Error::Spill(io::Error::new(io::ErrorKind::InvalidData, problem)))
    }

    pub(crate) fn remove(&self, segment: Segment) {
        self.storage.remove(segment.key, segment.len());
    }
}

/// Any number of spilled bytes. Dropping it frees their space.
pub(crate) struct Blob {
    store: Arc<Store>,
    segments: Vec<Segment>,
}

impl Blob {
    pub(crate) fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), segments: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.segments.iter().map(Segment::len).sum()
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(Segment::MAX_BYTES) {
            self.segments.push(self.store.put(piece)?);
        }
        Ok(())
    }

    /// Fills `bytes`, which must be as long as the blob.
    pub(crate) fn read(&self, mut bytes: &mut [u8]) -> Result<()> {
        self.segments.iter().try_for_each(|&segment| {
            let piece = bytes.split_off_mut(..segment.len()).expect("the buffer fits the blob");
            self.store.get(segment, piece)
        })
    }

    pub(crate) fn of<B: Spill>(block: &B, store: &Arc<Store>) -> Result<Self> {
        let mut blob = Self::new(store);
        Saver::save(block, &mut |piece| blob.append(piece)).map(|()| blob)
    }

    pub(crate) fn load<B: Spill>(&self, spare: Option<B>) -> Result<B> {
        let mut segments = self.segments.iter();
        let mut staged = io::Cursor::new(Vec::new());
        Loader::load_over(spare, &*self.store.load_context, self.len() as u64, &mut |bytes| {
            if staged.position() == staged.get_ref().len() as u64 {
                let Some(&segment) = segments.next() else { return Ok(0) };
                if let Some(piece) = bytes.get_mut(..segment.len()) {
                    return self.store.get(segment, piece).map(|()| segment.len());
                }
                staged.get_mut().resize(segment.len(), 0);
                staged.set_position(0);
                self.store.get(segment, staged.get_mut())?;
            }
            Ok(io::Read::read(&mut staged, bytes)?)
        })
    }

    pub(crate) fn stream(&self, sink: &mut Sink<'_>) -> Result<()> {
        let mut piece = Vec::new();
        self.segments.iter().try_for_each(|&segment| {
            piece.resize(segment.len(), 0);
            self.store.get(segment, &mut piece).and_then(|()| sink(&piece))
        })
    }

    pub(crate) fn prefetch(&self) {
        for segment in &self.segments {
            self.store.storage.prefetch(segment.key, segment.len());
        }
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        // The storage keeps free space on a stack, so this order makes it hand the space out in
        // ascending order.
        for &segment in self.segments.iter().rev() {
            self.store.remove(segment);
        }
    }
}
