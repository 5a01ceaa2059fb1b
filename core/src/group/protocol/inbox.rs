//! The broadcasts that have reached a process, by tag.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::HashMap;

use super::fragment::Reassembler;
use super::message::Cast;
use super::{GroupError, Name, Tag};

/// The queue of a tag is kept while it is empty, unless there are more tags than this.
const MAX_IDLE_QUEUE_COUNT: usize = 64;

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
    /// The start of each sender's message that has not arrived whole.
    partials: HashMap<Name, Vec<u8>>,
    /// This process's messages to its own job, which only wait for their place in the order.
    pub(super) own: VecDeque<Bytes>,
}

impl Inbox {
    pub(super) fn handle_cast(
        &mut self,
        own: Name,
        Cast { origin, tag, fragment, .. }: Cast,
        reassembler: &mut Reassembler,
    ) -> Result<(), GroupError> {
        let whole = if origin == own {
            self.own.pop_front_if(|_| fragment.is_last)
        } else {
            let mut partial = Vec::new();
            // Most messages are one fragment, and the first test spares them a hash.
            if !self.partials.is_empty()
                && let Some(start) = self.partials.remove(&origin)
            {
                partial = start;
            }
            let whole = reassembler.join(origin, &mut partial, fragment)?;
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

    /// Drops the incomplete message of a process that has departed.
    pub(super) fn handle_departure(&mut self, name: Name) {
        self.partials.remove(&name);
    }

    pub(super) fn take(&mut self, from: Name, tag: Tag) -> Option<Delivery> {
        let queue = self.queues.get_mut(&tag)?;
        let delivery = queue.remove(queue.iter().position(|next| from.matches(next.from))?);
        // A program that gives each message a tag of its own must not grow the table for ever.
        if queue.is_empty() && self.queues.len() > MAX_IDLE_QUEUE_COUNT {
            self.queues.remove(&tag);
        }
        delivery
    }
}
