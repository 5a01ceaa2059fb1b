//! How a post takes in packets without holding up the rank's other channels.
//!
//! A packet that needs the storage, or that finds the queues busy with it, is left to the
//! endpoint's helper. So are all that follow it, which keeps their order. Its receipt waits until
//! then.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gabion_core::Rank;
use gabion_core::blocks::Notice;

use super::Post;
use super::post::Queues;
use crate::transport::{Buffer, Endpoint, Handler, Packet};
use crate::{Error, Result};

/// A thread that holds the queues for longer than this is taken to be at the storage.
const LOCK_PATIENCE: Duration = Duration::from_micros(200);

impl Post {
    fn take_in(
        &self,
        endpoint: &Endpoint,
        queues: &mut Queues,
        from: Rank,
        notice: Notice,
        body: Buffer,
    ) -> Result<()> {
        if let Notice::Receipt { bytes } = notice {
            queues.exchange.handle_receipt(bytes).map_err(Error::transport)?;
            return self.transmit(endpoint, queues);
        }
        let bytes = body.len() as u64;
        queues.heap(notice, body, &self.pool)?;
        queues.quiescence.handle_arrival();
        self.relieve(queues)?;
        self.acknowledge(endpoint, from, bytes);
        Ok(())
    }

    fn acknowledge(&self, endpoint: &Endpoint, to: Rank, bytes: u64) {
        let (channel, head) = (self.channel, Notice::Receipt { bytes }.encode());
        endpoint.send(to, Packet { channel, head, body: Buffer::default().into() });
    }

    /// Has the helper run `chore` on the queues. `bytes` stay in memory until then.
    fn defer(
        &self,
        endpoint: &Endpoint,
        bytes: u64,
        chore: impl FnOnce(&Self, &Endpoint, &mut Queues) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this: Arc<Self> = self.own.upgrade().expect("the endpoint holds its handlers");
        // One more byte makes even an empty packet count.
        self.deferred_bytes.fetch_add(bytes + 1, SeqCst);
        endpoint.defer(move |endpoint| {
            let outcome = chore(&this, endpoint, &mut this.queues.lock());
            this.deferred_bytes.fetch_sub(bytes + 1, SeqCst);
            outcome
        })
    }
}

impl Handler for Post {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let notice = Notice::decode(packet.head).map_err(Error::transport)?;
        let mut body = packet.body.into_buffer();
        body.set_home(Some(&self.pool));
        let (bytes, is_receipt) = (body.len() as u64, matches!(notice, Notice::Receipt { .. }));
        let is_next = self.deferred_bytes.load(SeqCst) == 0;
        let queues = if is_next { self.queues.try_lock_for(LOCK_PATIENCE) } else { None };
        match queues {
            Some(mut queues) if !is_receipt => {
                queues.heap(notice, body, &self.pool)?;
                queues.quiescence.handle_arrival();
                let kinds = self.overfull_kinds(&queues);
                if kinds.is_empty() {
                    self.acknowledge(endpoint, from, bytes);
                    return Ok(());
                }
                self.defer(endpoint, bytes, move |this, endpoint, queues| {
                    kinds.into_iter().try_for_each(|kind| this.spill(queues, kind))?;
                    this.acknowledge(endpoint, from, bytes);
                    Ok(())
                })
            }
            Some(mut queues) if queues.spilled_outgoing_count == 0 => {
                self.take_in(endpoint, &mut queues, from, notice, body)
            }
            _ => self.defer(endpoint, bytes, move |this, endpoint, queues| {
                this.take_in(endpoint, queues, from, notice, body)
            }),
        }
    }

    /// While the storage lags, long bodies wait at their senders.
    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        (self.deferred_bytes.load(SeqCst) <= self.open_chunk_bytes()).then(|| self.pool.take(bytes))
    }
}
