//! How a router takes in packets without holding up the rank's other channels.
//!
//! A packet that needs the storage, or that finds the queues busy with the storage, is left to the
//! endpoint's helper thread. So are all packets that follow it, which keeps their order. The
//! packet's receipt waits until the helper has taken it in.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gabion_core::Rank;
use gabion_core::driver::blocks::Notice;

use super::Router;
use super::router::Queues;
use crate::transport::{Buffer, Endpoint, Handler, Packet};
use crate::{Error, Result};

/// A thread that holds the queues for longer than this is taken to be at the storage.
const LOCK_PATIENCE: Duration = Duration::from_micros(200);

impl Router {
    /// Takes in one packet, on a thread that may use the storage.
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
        queues.enqueue(notice, body, &self.pool)?;
        queues.quiescence.handle_arrival();
        self.spill_overfull(queues)?;
        self.acknowledge(endpoint, from, bytes);
        Ok(())
    }

    /// Has the helper thread take in one packet.
    fn take_in_later(
        &self,
        endpoint: &Endpoint,
        from: Rank,
        notice: Notice,
        body: Buffer,
    ) -> Result<()> {
        self.defer(endpoint, body.len() as u64, move |this, endpoint, queues| {
            this.take_in(endpoint, queues, from, notice, body)
        })
    }

    fn acknowledge(&self, endpoint: &Endpoint, to: Rank, bytes: u64) {
        let channel = self.channel;
        let head = Notice::Receipt { bytes }.encode();
        endpoint.send(to, Packet { channel, head, body: Buffer::default().into() });
    }

    /// Has the helper run `task` on the queues. `bytes` stay in memory until then.
    fn defer(
        &self,
        endpoint: &Endpoint,
        bytes: u64,
        task: impl FnOnce(&Self, &Endpoint, &mut Queues) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this: Arc<Self> = self.own.upgrade().expect("the endpoint holds its handlers");
        // One more byte makes even an empty packet count.
        self.deferred_bytes.fetch_add(bytes + 1, SeqCst);
        endpoint.defer(move |endpoint| {
            let outcome = task(&this, endpoint, &mut this.queues.lock());
            this.deferred_bytes.fetch_sub(bytes + 1, SeqCst);
            outcome
        })
    }
}

impl Handler for Router {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let notice = Notice::decode(packet.head).map_err(Error::transport)?;
        let mut body = packet.body.into_buffer();
        body.set_home(Some(&self.pool));
        let bytes = body.len() as u64;
        let is_receipt = matches!(notice, Notice::Receipt { .. });
        let is_next = self.deferred_bytes.load(SeqCst) == 0;
        let queues = if is_next { self.queues.try_lock_for(LOCK_PATIENCE) } else { None };
        let Some(mut queues) = queues else {
            return self.take_in_later(endpoint, from, notice, body);
        };
        if is_receipt {
            // A receipt lets more packets leave, and loading a spilled one needs the storage.
            if queues.spilled_outgoing_count > 0 {
                drop(queues);
                return self.take_in_later(endpoint, from, notice, body);
            }
            return self.take_in(endpoint, &mut queues, from, notice, body);
        }
        queues.enqueue(notice, body, &self.pool)?;
        queues.quiescence.handle_arrival();
        let kinds = self.overfull_kinds(&queues);
        if kinds.is_empty() {
            self.acknowledge(endpoint, from, bytes);
            return Ok(());
        }
        self.defer(endpoint, bytes, move |this, endpoint, queues| {
            for kind in kinds {
                this.spill(queues, kind)?;
            }
            this.acknowledge(endpoint, from, bytes);
            Ok(())
        })
    }

    /// Gives a buffer for a body, unless the storage lags. Long bodies then wait at their senders.
    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        if self.deferred_bytes.load(SeqCst) > self.open_batch_bytes() {
            return None;
        }
        Some(self.pool.take(bytes))
    }
}
