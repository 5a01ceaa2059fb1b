//! What a pass's closure can do besides changing its block: look at its link, send and receive.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;
use gabion_core::Rank;
use gabion_core::blocks::{Assigner, BlockId, Link, Neighbor, Schedule};
use gabion_core::driver::blocks::{AnyGrid, Envelope};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::mail::{Inbox, Messages, Outbox, ReceiveScratch};
use crate::{Error, Result, codec};

/// One block's view of the others, for the length of a pass.
pub struct Context<'a> {
    pub(super) id: BlockId,
    pub(super) local: usize,
    pub(super) link: &'a Link,
    pub(super) grid: Option<&'a AnyGrid>,
    pub(super) assigner: &'a Assigner,
    pub(super) rank_count: u32,
    pub(super) sent_count: &'a mut u32,
    pub(super) outbox: &'a mut Outbox,
    pub(super) inbox: &'a Inbox,
    /// The block's index in `inbox`.
    pub(super) inbox_index: usize,
    /// The only blocks that this block may send to, in ascending order.
    pub(super) targets: Option<&'a [BlockId]>,
    /// The worker's scratch space for messages. It is `None` once the messages have been taken.
    pub(super) scratch: Option<&'a mut ReceiveScratch>,
    pub(super) route: Option<&'a Schedule>,
}

impl<'a> Context<'a> {
    /// Returns the block's global id.
    #[inline]
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// Returns the block's index on this rank.
    #[inline]
    pub fn local_index(&self) -> usize {
        self.local
    }

    /// Returns the block's link.
    #[inline]
    pub fn link(&self) -> &'a Link {
        self.link
    }

    /// Returns the far ends of the block's edges.
    #[inline]
    pub fn neighbors(&self) -> &'a [Neighbor] {
        self.link.neighbors()
    }

    /// Sends plain values to a [`Neighbor`], or to any [`BlockId`], for the next round. A slice is
    /// copied once, whatever its elements; a large `Vec` is moved.
    ///
    /// # Errors
    /// If the assigner gives the block no rank, or a queue cannot be spilled.
    #[inline]
    pub fn send(&mut self, to: impl Into<Neighbor>, values: impl Payload) -> Result<()> {
        values.send_from(self, to.into())
    }

    /// Sends `len` plain values that `fill` writes straight into the message, which saves the copy
    /// that [`send`](Self::send) makes. It must write all of them.
    ///
    /// # Errors
    /// As for [`send`](Self::send), or if `T` is aligned to more than 16 bytes.
    #[inline]
    pub fn send_with<T: Pod>(
        &mut self,
        to: impl Into<Neighbor>,
        len: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let unfit = || Error::Encoding(format!("no message holds {len} of {}", type_name::<T>()));
        if align_of::<T>() > 16 || size_of::<T>() == 0 {
            return Err(unfit());
        }
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(unfit)?;
        self.write(to.into(), bytes, |bytes| fill(bytemuck::cast_slice_mut(bytes)))
    }

    /// Sends any serde value. As in JSON, `Some(None)` and `Some(())` arrive as `None`.
    ///
    /// # Errors
    /// As for [`send`](Self::send), or if the value refuses to be serialized.
    pub fn send_value<T: Serialize + ?Sized>(
        &mut self,
        to: impl Into<Neighbor>,
        value: &T,
    ) -> Result<()> {
        self.send(to, codec::encode(value)?)
    }

    /// Takes the messages that the last exchange delivered. A second call finds none, in this pass
    /// or a later one. Messages that no pass takes are dropped by the next exchange.
    ///
    /// # Errors
    /// If spilled messages cannot be loaded.
    pub fn messages(&mut self) -> Result<Messages<'a>> {
        match self.scratch.take() {
            Some(scratch) => self.inbox.take(self.inbox_index, scratch),
            None => Ok(Messages::none(self.inbox)),
        }
    }

    /// Takes the [messages](Self::messages), and calls `each` with the sender and the values of
    /// each.
    ///
    /// # Errors
    /// If a message is not a slice of `T`, or `each` fails.
    pub fn receive<T: Pod, R: Outcome>(
        &mut self,
        mut each: impl FnMut(Neighbor, &[T]) -> R,
    ) -> Result<()> {
        self.messages()?.try_for_each(|message| {
            let message = message?;
            each(message.sender(), message.as_slice()?).into_result()
        })
    }

    /// Takes the [messages](Self::messages), and joins their values.
    ///
    /// # Errors
    /// If a message is not a slice of `T`.
    pub fn concatenate<T: Pod>(&mut self) -> Result<Vec<T>> {
        let mut all = Vec::with_capacity(self.message_bytes() as usize / size_of::<T>().max(1));
        for message in self.messages()? {
            all.append(&mut message?.into_vec()?);
        }
        Ok(all)
    }

    /// Takes the messages as [`receive`](Self::receive) does, for values that
    /// [`send_value`](Self::send_value) sent.
    ///
    /// # Errors
    /// If a message is not a `T`, or `each` fails.
    pub fn receive_values<T: DeserializeOwned, R: Outcome>(
        &mut self,
        mut each: impl FnMut(Neighbor, T) -> R,
    ) -> Result<()> {
        self.messages()?.try_for_each(|message| {
            let message = message?;
            each(message.sender(), message.value()?).into_result()
        })
    }

    pub(super) fn has_messages(&self) -> bool {
        self.inbox.count(self.inbox_index).0 > 0
    }

    pub(super) fn message_bytes(&self) -> u64 {
        self.inbox.count(self.inbox_index).1
    }

    /// Passes on another block's message as that block's.
    pub(super) fn forward(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<()> {
        self.forward_with(envelope, bytes.len(), |payload| payload.copy_from_slice(bytes))
    }

    /// Passes on a message of `bytes` that `fill` writes, under another block's envelope.
    pub(super) fn forward_with(
        &mut self,
        envelope: Envelope,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let rank = self.assigner.rank_of(envelope.to, self.rank_count);
        let rank = rank.ok_or_else(|| refusal(envelope.from.block(), envelope.to, None))?;
        self.outbox.send(rank, envelope, bytes, fill)
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        to: Neighbor,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (rank, envelope) = self.address(to)?;
        let Some(schedule) = self.route else {
            return self.outbox.send(rank, envelope, bytes, fill);
        };
        if envelope.to.0 >= schedule.block_count() {
            return Err(refusal(self.id, envelope.to, None));
        }
        let (rank, outer) = self.address(schedule.next_hop(0, self.id, envelope.to).into())?;
        let inner = envelope.to_bytes();
        self.outbox.send(rank, outer, inner.len() + bytes, |all| {
            let (head, payload) = all.split_at_mut(inner.len());
            head.copy_from_slice(&inner);
            fill(payload);
        })
    }

    #[inline]
    fn address(&mut self, to: Neighbor) -> Result<(Rank, Envelope)> {
        if self.targets.is_some_and(|targets| targets.binary_search(&to.block()).is_err()) {
            return Err(not_a_target(self.id, to.block()));
        }
        let sequence = *self.sent_count;
        match (self.assigner.rank_of(to.block(), self.rank_count), sequence.checked_add(1)) {
            (Some(rank), Some(sent_count)) => {
                *self.sent_count = sent_count;
                Ok((rank, Envelope { from: to.reversed(self.id), to: to.block(), sequence }))
            }
            (rank, _) => Err(refusal(self.id, to.block(), rank)),
        }
    }
}

#[cold]
fn not_a_target(from: BlockId, to: BlockId) -> Error {
    Error::Usage(format!(
        "block {from} sent to block {to}, which does not wait for it; without a barrier a block \
         can send only to its neighbours, or to the outgoing blocks of its step in a reduction"
    ))
}

#[cold]
fn refusal(from: BlockId, to: BlockId, rank: Option<Rank>) -> Error {
    Error::Usage(match rank {
        None => format!("block {from} sent to block {to}, which the assigner gives no rank"),
        Some(_) => format!("block {from} sent 2^32 messages in one round"),
    })
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Context").field("id", &self.id).finish_non_exhaustive()
    }
}

/// What [`Context::send`] accepts: a `Vec` of plain values, or a reference to a slice, array or
/// `Vec` of them.
pub trait Payload: sealed::Sendable {}

impl<P: sealed::Sendable> Payload for P {}

/// What the closure of [`Context::receive`] may return: `()`, or a [`Result<()>`].
pub trait Outcome: sealed::Fallible {}

impl Outcome for () {}
impl Outcome for Result<()> {}

mod sealed {
    use super::{Context, Neighbor, Pod, Result};
    use crate::blocks::mail::MIN_LARGE_BYTES;
    use crate::transport::Buffer;

    pub trait Fallible {
        fn into_result(self) -> Result<()>;
    }

    impl Fallible for () {
        #[inline]
        fn into_result(self) -> Result<()> {
            Ok(())
        }
    }

    impl Fallible for Result<()> {
        #[inline]
        fn into_result(self) -> Result<()> {
            self
        }
    }

    pub trait Sendable {
        fn send_from(self, context: &mut Context<'_>, to: Neighbor) -> Result<()>;
    }

    impl<T: Pod> Sendable for &[T] {
        #[inline]
        fn send_from(self, context: &mut Context<'_>, to: Neighbor) -> Result<()> {
            let bytes: &[u8] = bytemuck::cast_slice(self);
            context.write(to, bytes.len(), |payload| payload.copy_from_slice(bytes))
        }
    }

    impl<T: Pod, const N: usize> Sendable for &[T; N] {
        #[inline]
        fn send_from(self, context: &mut Context<'_>, to: Neighbor) -> Result<()> {
            self.as_slice().send_from(context, to)
        }
    }

    impl<T: Pod> Sendable for &Vec<T> {
        #[inline]
        fn send_from(self, context: &mut Context<'_>, to: Neighbor) -> Result<()> {
            self.as_slice().send_from(context, to)
        }
    }

    impl<T: Pod> Sendable for Vec<T> {
        fn send_from(self, context: &mut Context<'_>, to: Neighbor) -> Result<()> {
            if size_of_val(&self[..]) < MIN_LARGE_BYTES || context.route.is_some() {
                return self.as_slice().send_from(context, to);
            }
            let (rank, envelope) = context.address(to)?;
            context.outbox.send_large(rank, envelope, Buffer::from_vec(self))
        }
    }
}
