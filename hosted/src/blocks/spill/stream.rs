//! The streams that a block is saved to and loaded from. Long slices pass straight between the
//! block and the storage, so spilling a block needs no second copy of it.

use std::any::Any;
use std::{fmt, io};

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Segment, Spill};
use crate::transport::prepare_to_fill;
use crate::{Error, Result, codec};

/// Shorter writes are collected, so that they share a storage call.
const STAGING_BYTES: usize = 32 << 10;

/// Takes pieces that are not empty, and no longer than a [`Segment`].
pub(crate) type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;
/// Reads as [`io::Read::read`] does.
type Source<'a> = dyn FnMut(&mut [u8]) -> Result<usize> + 'a;

/// What a master hands to every [`Spill::load`].
pub(crate) type LoadContext = dyn Any + Send + Sync;

/// Where [`Spill::save`] writes. It is also an [`io::Write`].
pub struct Saver<'a> {
    sink: &'a mut Sink<'a>,
    staged: Vec<u8>,
}

impl Saver<'_> {
    pub(crate) fn save<B: Spill>(block: &B, sink: &mut Sink<'_>) -> Result<()> {
        let mut saver = Saver { sink: &mut |piece| sink(piece), staged: Vec::new() };
        block.save(&mut saver).and_then(|()| saver.flush_staged())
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
            self.flush_staged()?;
        }
        if bytes.len() > STAGING_BYTES {
            return bytes.chunks(Segment::MAX_BYTES).try_for_each(&mut self.sink);
        }
        self.staged.extend_from_slice(bytes);
        Ok(())
    }

    fn flush_staged(&mut self) -> Result<()> {
        if !self.staged.is_empty() {
            (self.sink)(&self.staged)?;
        }
        self.staged.clear();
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
    source: &'a mut Source<'a>,
    /// The source has no more than this, which keeps a wrong length from being allocated.
    limit_bytes: u64,
    context: &'a LoadContext,
}

fn read_too_much() -> Error {
    Error::Encoding("a block's `load` read more than its `save` wrote".into())
}

impl<'a> Loader<'a> {
    /// Returns the master's [load context](crate::blocks::MasterBuilder::load_context), if that is
    /// a `T`.
    pub fn context<T: Any>(&self) -> Option<&'a T> {
        self.context.downcast_ref()
    }

    /// Returns a size that the saved block does not exceed. Check a length against it before you
    /// allocate.
    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }
}

impl Loader<'_> {
    pub(crate) fn load<B: Spill>(
        context: &LoadContext,
        limit_bytes: u64,
        source: &mut Source<'_>,
    ) -> Result<B> {
        Self::load_over(None, context, limit_bytes, source)
    }

    /// Loads a block, into the memory of a `spare` one if there is any.
    pub(crate) fn load_over<B: Spill>(
        spare: Option<B>,
        context: &LoadContext,
        limit_bytes: u64,
        source: &mut Source<'_>,
    ) -> Result<B> {
        let input = &mut Loader { source: &mut |bytes| source(bytes), limit_bytes, context };
        let block = match spare {
            Some(spare) => B::load_over(spare, input),
            None => B::load(input),
        }?;
        if source(&mut [0])? > 0 {
            return Err(Error::Encoding("a block's `load` read less than its `save` wrote".into()));
        }
        Ok(block)
    }

    /// Reads what [`Saver::put_slice`] wrote.
    pub fn take_vec<T: Pod>(&mut self) -> Result<Vec<T>> {
        self.take_vec_over(Vec::new())
    }

    /// Reads what [`Saver::put_slice`] wrote, into the memory of `spare` if that has the same
    /// length. Otherwise it frees `spare` first.
    pub fn take_vec_over<T: Pod>(&mut self, spare: Vec<T>) -> Result<Vec<T>> {
        let mut len = [0; 8];
        self.take_bytes(&mut len)?;
        let len = u64::from_le_bytes(len);
        if len.saturating_mul(size_of::<T>() as u64) > self.limit_bytes {
            return Err(read_too_much());
        }
        let mut values = spare;
        if [values.len(), values.capacity()] != [len as usize; 2] {
            drop(values);
            values = bytemuck::zeroed_vec(len as usize);
            prepare_to_fill(bytemuck::cast_slice_mut(&mut values));
        }
        self.take_bytes(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Reads what [`Saver::put_value`] wrote.
    pub fn take_value<T: DeserializeOwned>(&mut self) -> Result<T> {
        codec::decode(&self.take_vec()?)
    }

    fn take_bytes(&mut self, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            match (self.source)(bytes)? {
                0 => return Err(read_too_much()),
                len => bytes = &mut bytes[len..],
            }
        }
        Ok(())
    }
}

impl io::Read for Loader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok((self.source)(bytes)?)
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
