//! The streams that a block is saved to and loaded from. Long slices pass straight between the
//! block and the storage, so spilling a block needs no second copy of it.

use std::sync::Arc;
use std::{fmt, io};

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Blob, Segment, Spill, Store};
use crate::{Error, Result, codec};

/// Shorter writes are collected, so that they share a storage call.
const STAGING_BYTES: usize = 32 << 10;

/// Where [`Spill::save`] writes. It is also an [`io::Write`].
pub struct Saver<'a> {
    blob: &'a mut Blob,
    staged: Vec<u8>,
}

impl Saver<'_> {
    pub(crate) fn save<B: Spill>(block: &B, store: &Arc<Store>) -> Result<Blob> {
        let mut blob = Blob::new(store);
        let mut saver = Saver { blob: &mut blob, staged: Vec::new() };
        block.save(&mut saver)?;
        saver.blob.append(&saver.staged)?;
        Ok(blob)
    }

    /// Writes a slice and its length, for [`Loader::take_vec`].
    pub fn put_slice<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        self.put_bytes(&(values.len() as u64).to_le_bytes())?;
        self.put_bytes(bytemuck::cast_slice(values))
    }

    /// Writes any serde value, for [`Loader::take_value`].
    pub fn put_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.put_slice(&codec::encode(value)?)
    }

    fn put_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if self.staged.len() + bytes.len() > STAGING_BYTES {
            self.blob.append(&self.staged)?;
            self.staged.clear();
        }
        if bytes.len() > STAGING_BYTES {
            return self.blob.append(bytes);
        }
        self.staged.extend_from_slice(bytes);
        Ok(())
    }
}

impl io::Write for Saver<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put_bytes(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where [`Spill::load`] reads. It is also an [`io::Read`].
pub struct Loader<'a> {
    store: &'a Store,
    segments: &'a [Segment],
    staged: Vec<u8>,
    staged_start: usize,
    remaining_bytes: usize,
}

impl Loader<'_> {
    pub(crate) fn load<B: Spill>(blob: &Blob) -> Result<B> {
        let (store, segments, staged) = (&*blob.store, &blob.segments[..], Vec::new());
        let mut loader =
            Loader { store, segments, staged, staged_start: 0, remaining_bytes: blob.len() };
        let block = B::load(&mut loader)?;
        if loader.remaining_bytes > 0 {
            return Err(Error::Encoding("a block's `load` read less than its `save` wrote".into()));
        }
        Ok(block)
    }

    /// Reads what [`Saver::put_slice`] wrote.
    pub fn take_vec<T: Pod>(&mut self) -> Result<Vec<T>> {
        let mut len = [0; 8];
        self.take_bytes(&mut len)?;
        let len = usize::try_from(u64::from_le_bytes(len)).unwrap_or(usize::MAX);
        self.require(len.saturating_mul(size_of::<T>()))?;
        let mut values = bytemuck::zeroed_vec(len);
        self.take_bytes(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Reads what [`Saver::put_value`] wrote.
    pub fn take_value<T: DeserializeOwned>(&mut self) -> Result<T> {
        codec::decode(&self.take_vec()?)
    }

    fn require(&self, bytes: usize) -> Result<()> {
        if bytes > self.remaining_bytes {
            return Err(Error::Encoding("a block's `load` read more than its `save` wrote".into()));
        }
        Ok(())
    }

    fn take_bytes(&mut self, mut bytes: &mut [u8]) -> Result<()> {
        self.require(bytes.len())?;
        self.remaining_bytes -= bytes.len();
        loop {
            let staged = &self.staged[self.staged_start..];
            let (now, rest) = bytes.split_at_mut(staged.len().min(bytes.len()));
            now.copy_from_slice(&staged[..now.len()]);
            self.staged_start += now.len();
            bytes = rest;
            if bytes.is_empty() {
                return Ok(());
            }
            let segment = *self.segments.split_off_first().expect("the length was checked");
            if let Some(piece) = bytes.split_off_mut(..segment.len()) {
                self.store.get(segment, piece)?;
            } else {
                self.staged.resize(segment.len(), 0);
                self.staged_start = 0;
                self.store.get(segment, &mut self.staged)?;
            }
        }
    }
}

impl io::Read for Loader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = bytes.len().min(self.remaining_bytes);
        self.take_bytes(&mut bytes[..len])?;
        Ok(len)
    }
}

impl fmt::Debug for Saver<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Saver").finish_non_exhaustive()
    }
}

impl fmt::Debug for Loader<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Loader").finish_non_exhaustive()
    }
}
