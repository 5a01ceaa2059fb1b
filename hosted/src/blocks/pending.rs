//! The messages that wait for a rank's blocks, while those blocks are moved or written out.
//!
//! There are two kinds: those that the last exchange delivered and no pass took, and those sent
//! since. Both are taken out, and then sent again under their own envelopes to wherever their
//! blocks now are: the first kind before an exchange, and the second after it.

use gabion_core::blocks::BlockId;

use super::mail::{Inbox, Message, ReceiveScratch};
use super::{Context, Master};
use crate::Result;

/// One kind of message, by the local index that its block had.
pub(super) struct PendingMessages {
    inbox: Inbox,
    block_count: usize,
}

impl PendingMessages {
    /// Returns an upper bound of the size of all messages, if each gets `header_bytes` more.
    pub(super) fn bytes(&self, header_bytes: u64) -> u64 {
        let counts = (0..self.block_count).map(|local| self.inbox.count(local));
        counts.map(|(count, bytes)| count as u64 * header_bytes + bytes).sum()
    }
}

impl<B: Send> Master<B> {
    /// Takes out both kinds. *Collective.*
    pub(super) fn take_pending(&mut self) -> Result<[PendingMessages; 2]> {
        let delivered = self.detach_inbox()?;
        self.deliver()?;
        Ok([delivered, self.detach_inbox()?])
    }

    /// Sends both kinds again, and shows each block's to `see` on the way, with their kind and
    /// their block's former local index. *Collective.*
    pub(super) fn put_pending(
        &mut self,
        pending: [PendingMessages; 2],
        mut see: impl FnMut(usize, usize, &Message<'_>),
    ) -> Result<()> {
        self.repost(|kind, link| {
            let PendingMessages { inbox, block_count } = &pending[kind];
            let mut scratch = ReceiveScratch::default();
            for local in 0..*block_count {
                for message in inbox.take(local, &mut scratch)? {
                    let message = message?;
                    see(kind, local, &message);
                    link.forward(message.envelope(), message.bytes())?;
                }
                inbox.clear(&mut scratch);
            }
            Ok(())
        })
    }

    /// Has `forward` send the delivered messages, kind 0, and then those still to deliver, kind 1.
    pub(super) fn repost(
        &mut self,
        mut forward: impl FnMut(usize, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        self.send_as(BlockId(0), |_, link| forward(0, link))?;
        self.deliver()?;
        self.send_as(BlockId(0), |_, link| forward(1, link))
    }

    fn detach_inbox(&mut self) -> Result<PendingMessages> {
        let block_count = self.len();
        let mut empty = Inbox::new(&self.router);
        for _ in 0..block_count {
            empty.push();
        }
        let mut inbox = std::mem::replace(self.table.inbox.get_mut(), empty);
        // A detached inbox cannot be spilled later, when blocks need the room.
        if self.router.has_budget() {
            inbox.spill_large(u64::MAX)?;
            inbox.spill_batches()?;
        }
        Ok(PendingMessages { inbox, block_count })
    }
}
