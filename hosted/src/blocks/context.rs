//! What a pass's closure can do besides changing its block: look at its link, send and receive.

use std::fmt;

use bytemuck::Pod;
use gabion_core::Rank;
use gabion_core::blocks::{Assigner, BlockId, Envelope, Link, Neighbor};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::mail::{Inbox, Messages, Outbox, Tray};
use crate::{Error, Result, codec};

/// One block's view of the others, for the length of a pass.
pub struct Context<'a> {
    pub(super) id: BlockId,
    pub(super) local: usize,
    pub(super) link: &'a Link,
    pub(super) assigner: &'a Assigner,
    pub(super) rank_count: u32,
    pub(super) sent_count: &'a mut u32,
    pub(super) outbox: &'a mut Outbox,
    pub(super) inbox: &'a Inbox,
    /// Gone once the messages have been taken.
    pub(super) tray: Option<&'a mut Tray>,
}

impl<'a> Context<'a> {
    /// The block's global id.
    #[inline]
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// The block's index on this rank.
    #[inline]
    pub fn local_index(&self) -> usize {
        self.local
    }

    /// The block's link.
    #[inline]
    pub fn link(&self) -> &'a Link {
        self.link
    }

    /// The far ends of the block's edges.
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
        match self.tray.take() {
            Some(tray) => self.inbox.take(self.local, tray),
            None => Ok(Messages::none(self.inbox)),
        }
    }

    /// Takes the [messages](Self::messages), and calls `each` with the sender and the values of each.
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

    /// As [`receive`](Self::receive), for what [`send_value`](Self::send_value) sent.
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

    #[inline]
    fn address(&mut self, to: Neighbor) -> Result<(Rank, Envelope)> {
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
            let (rank, envelope) = context.address(to)?;
            context.outbox.send_copy(rank, envelope, bytemuck::cast_slice(self))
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
            let (rank, envelope) = context.address(to)?;
            context.outbox.send_vec(rank, envelope, self)
        }
    }
}
