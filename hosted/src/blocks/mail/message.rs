//! A delivered message, and the types that it can be read as.

use std::fmt;

use bytemuck::Pod;
use gabion_core::blocks::Neighbor;
use gabion_core::driver::blocks::Envelope;
use serde::de::DeserializeOwned;

use super::inbox::{Entry, Inbox, Reloaded};
use crate::transport::Buffer;
use crate::{Error, Result, codec};

/// One message. It does not know the type that it was sent as.
#[derive(Debug)]
pub struct Message<'a> {
    envelope: Envelope,
    bytes: Bytes<'a>,
}

#[derive(Debug)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer),
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn borrowed(envelope: Envelope, bytes: &'a [u8]) -> Self {
        Self { envelope, bytes: Bytes::Borrowed(bytes) }
    }

    pub(super) fn owned(envelope: Envelope, buffer: Buffer) -> Self {
        Self { envelope, bytes: Bytes::Owned(buffer) }
    }

    /// Returns the block that sent the message, and the direction in which that block lies.
    #[inline]
    pub fn sender(&self) -> Neighbor {
        self.envelope.from
    }

    pub(crate) fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Returns the values, without a copy.
    ///
    /// # Errors
    /// If the bytes are not a whole number of `T`, or `T` is aligned to more than 16 bytes.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> Result<&[T]> {
        if align_of::<T>() > 16 {
            return Err(self.misfit::<T>());
        }
        bytemuck::try_cast_slice(self.bytes()).map_err(|_| self.misfit::<T>())
    }

    /// Takes the values out of the message. A large `Vec` that was sent within the process is not
    /// copied.
    ///
    /// # Errors
    /// If the bytes are not a whole number of `T`.
    pub fn into_vec<T: Pod>(mut self) -> Result<Vec<T>> {
        if let Bytes::Owned(buffer) = self.bytes {
            match buffer.try_into_vec() {
                Ok(values) => return Ok(values),
                Err(buffer) => self.bytes = Bytes::Owned(buffer),
            }
        }
        match self.bytes().len().checked_rem(size_of::<T>()) {
            Some(0) => Ok(bytemuck::pod_collect_to_vec(self.bytes())),
            _ => Err(self.misfit::<T>()),
        }
    }

    /// Returns the value of a [`send_value`](crate::blocks::Context::send_value).
    ///
    /// # Errors
    /// If it is not a `T`.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        codec::decode(self.bytes())
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Owned(buffer) => buffer,
        }
    }

    #[cold]
    fn misfit<T>(&self) -> Error {
        let len = self.bytes().len();
        let sender = self.sender().block();
        let name = std::any::type_name::<T>();
        Error::Encoding(format!("the {len} bytes from block {sender} are not a slice of {name}"))
    }
}

/// A block's messages, in order of sender and then of sending. A large one that was spilled is
/// loaded when its turn comes, which can fail.
pub struct Messages<'a> {
    inbox: &'a Inbox,
    entries: std::slice::Iter<'a, Entry>,
    reloaded: Reloaded<'a>,
}

impl<'a> Messages<'a> {
    pub(super) fn new(inbox: &'a Inbox, entries: &'a [Entry], reloaded: Reloaded<'a>) -> Self {
        Self { inbox, entries: entries.iter(), reloaded }
    }

    pub(crate) fn none(inbox: &'a Inbox) -> Self {
        Self::new(inbox, &[], [&[]; 2])
    }
}

impl<'a> Iterator for Messages<'a> {
    type Item = Result<Message<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.entries.next().map(|entry| self.inbox.open(entry, self.reloaded))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl ExactSizeIterator for Messages<'_> {}

impl fmt::Debug for Messages<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Messages({})", self.len())
    }
}
