//! The broadcasts that have reached a process, by tag.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::HashMap;

use super::message::Cast;
use super::piece::Joiner;
use super::{GroupError, Name, Tag};

/// A broadcast, as one of its receivers gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The process that sent it.
    pub from: Name,
    /// The payload.
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    queues: HashMap<Tag, VecDeque<Delivery>>,
    /// The message that each sender is in the middle of.
    partials: HashMap<Name, Vec<u8>>,
    /// This process's messages to its own job, which only wait for their place in the order.
    pub(super) own: VecDeque<Bytes>,
}

impl Inbox {
    pub(super) fn handle_cast(
        &mut self,
        own: Name,
        Cast { origin, tag, piece, .. }: Cast,
        joiner: &mut Joiner,
    ) -> Result<(), GroupError> {
        let whole = if origin == own {
            self.own.pop_front_if(|_| piece.is_last)
        } else {
            let mut partial = (!self.partials.is_empty())
                .then(|| self.partials.remove(&origin))
                .flatten()
                .unwrap_or_default();
            let whole = joiner.join(origin, &mut partial, piece)?;
            if whole.is_none() {
                self.partials.insert(origin, partial);
            }
            whole
        };
        if let Some(bytes) = whole {
            self.queues.entry(tag).or_default().push_back(Delivery { from: origin, bytes });
        }
        Ok(())
    }

    /// What `name` had begun to send will never be whole.
    pub(super) fn handle_departure(&mut self, name: Name) {
        self.partials.remove(&name);
    }

    pub(super) fn take(&mut self, from: Name, tag: Tag) -> Option<Delivery> {
        let queue = self.queues.get_mut(&tag)?;
        let delivery = queue.remove(queue.iter().position(|next| from.matches(next.from))?);
        // A program that gives each message a tag of its own must not grow the table for ever.
        if queue.is_empty() && self.queues.len() > 64 {
            self.queues.remove(&tag);
        }
        delivery
    }
}
