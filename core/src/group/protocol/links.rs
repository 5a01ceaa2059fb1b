//! The packets that a process sends. A message to itself is queued too, so that handlers never
//! nest.

use alloc::collections::VecDeque;

use bytes::Bytes;

use super::Name;
use super::message::Message;
use crate::Head;

/// A packet to hand to the transport. Those for one receiver must arrive in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmit {
    /// The receiver.
    pub to: Name,
    /// The fixed part. The top two bits of its first word are zero, and free for the driver.
    pub head: Head,
    /// The part of any length.
    pub body: Bytes,
}

#[derive(Debug)]
pub(super) struct Links {
    own: Name,
    pub(super) transmits: VecDeque<Transmit>,
    pub(super) loopback: VecDeque<Message>,
}

impl Links {
    pub(super) fn new(own: Name) -> Self {
        Self { own, transmits: VecDeque::new(), loopback: VecDeque::new() }
    }

    #[inline(always)]
    pub(super) fn send(&mut self, to: Name, message: Message) {
        if to == self.own {
            self.loopback.push_back(message);
        } else {
            self.send_encoded(to, message.encode());
        }
    }

    #[inline]
    pub(super) fn send_encoded(&mut self, to: Name, (head, body): (Head, Bytes)) {
        self.transmits.push_back(Transmit { to, head, body });
    }
}
