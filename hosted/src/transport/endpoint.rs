//! One rank's end of the transport: it hands each packet to its channel's handler.
//!
//! Whichever thread waits also moves packets, for all channels, so a rank that sits in a barrier
//! still takes in requests and acknowledges messages. One thread does so at a time. Handlers
//! therefore see packets in order. They may send, but must neither wait nor touch a disk.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use gabion_core::Rank;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::failure::Health;
use super::helper::Helper;
use super::listener::Listener;
use super::wait::{Role, Waiters};
use super::{Activity, Buffer, Channel, Packet, Pool, Ring, Signal, Threading, Transport};
use crate::Result;
use crate::error::{catch, drop_quietly};

pub(crate) trait Handler: Send + Sync {
    /// Takes one packet. An error ends the world.
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()>;

    /// Learns that `rank` has died, so that nothing more will come from it.
    fn handle_loss(&self, _endpoint: &Endpoint, _rank: Rank) {}

    /// Returns whether `packet` brings only work for [`Self::serve`], and no news for a waiter.
    fn is_request(&self, _packet: &Packet) -> bool {
        false
    }

    /// Sees to it that the requests that have come are served. Other threads can move packets
    /// meanwhile. The calling one may touch a disk only if its `role` is that of a server.
    fn serve(&self, _endpoint: &Endpoint, _role: Role) {}

    /// Returns an empty buffer for a body that is about to arrive, unless that had better wait.
    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        Some(Buffer::with_capacity(bytes))
    }
}

#[derive(Default)]
struct Dispatcher {
    handlers: HashMap<Channel, Arc<dyn Handler>>,
    /// Packets from ranks that opened a channel before this one. Their senders' windows bound them.
    early: Vec<(Rank, Packet)>,
    /// Channels open in ascending order, so one below this that has no handler is closed.
    next_channel: u32,
    arrived: Vec<(Rank, Packet)>,
}

/// What is left to do about some packets, once the dispatcher's lock is free again.
#[derive(Default)]
struct FollowUp {
    has_news: bool,
    server: Option<Arc<dyn Handler>>,
}

pub(crate) struct Endpoint {
    pub(super) transport: Box<dyn Transport>,
    pub(super) own: Weak<Self>,
    rank: Rank,
    rank_count: u32,
    pub(super) signal: Arc<Signal>,
    dispatcher: Mutex<Dispatcher>,
    /// A count of the packets that this rank has sent or received, and of the messages through its
    /// rings.
    packet_count: AtomicU64,
    pub(super) health: Health,
    pub(super) waiters: Waiters,
    pub(super) listener: Listener,
    pub(super) helper: Helper,
}

impl Endpoint {
    pub(crate) fn new(
        transport: Box<dyn Transport>,
        interrupt: Option<Arc<AtomicBool>>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|own| Self {
            own: own.clone(),
            rank: transport.rank(),
            rank_count: transport.rank_count(),
            signal: transport.signal().clone(),
            transport,
            dispatcher: Mutex::default(),
            packet_count: AtomicU64::new(0),
            health: Health::new(interrupt),
            waiters: Waiters::default(),
            listener: Listener::default(),
            helper: Helper::default(),
        })
    }

    #[inline]
    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    #[inline]
    pub(crate) fn rank_count(&self) -> u32 {
        self.rank_count
    }

    pub(crate) fn process_rank_count(&self) -> u32 {
        self.transport.process_rank_count()
    }

    pub(crate) fn threading(&self) -> Threading {
        self.transport.threading()
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.transport.is_simulated()
    }

    /// Returns the time between two steps that a clock triggers. A simulation must not depend on a
    /// clock.
    pub(crate) fn interval(&self, usual: Duration) -> Duration {
        if self.is_simulated() { Duration::ZERO } else { usual }
    }

    #[inline]
    pub(crate) fn count_packet(&self) {
        self.packet_count.fetch_add(1, Relaxed);
    }

    pub(crate) fn packet_count(&self) -> u64 {
        self.packet_count.load(Relaxed)
    }

    /// Returns the number of ranks that pass bodies to this one through shared memory, itself
    /// included.
    pub(crate) fn window_rank_count(&self) -> Option<usize> {
        self.transport.window().map(|window| window.rank_count())
    }

    /// Wakes this rank's waiters, after a change that one of them may be waiting for.
    pub(crate) fn notify(&self) {
        self.signal.notify();
    }

    pub(crate) fn send(&self, to: Rank, packet: Packet) {
        self.count_packet();
        self.transport.send(to, packet);
    }

    /// Returns an empty buffer of `pool` for a body that will go to rank `to`. Where that saves a
    /// copy, it lies in memory that the two ranks share.
    #[inline]
    pub(crate) fn buffer_to(&self, to: Rank, pool: &Arc<Pool>, bytes: usize) -> Buffer {
        match self.transport.window() {
            Some(window) if to != self.rank && window.reaches(to) => {
                pool.take_shared(window, bytes)
            }
            _ => pool.take(bytes),
        }
    }

    /// Returns the rings that [`Transport::rings`] gives.
    #[inline]
    pub(crate) fn rings(&self, reader: Rank, writer: Rank) -> Option<&[Ring]> {
        self.transport.rings(reader, writer)
    }

    /// Tells `rank` of a message in one of its rings, by [`Transport::wake`].
    #[inline]
    pub(crate) fn wake(&self, rank: Rank) {
        self.count_packet();
        self.transport.wake(rank);
    }

    /// Opens `channel`, or else the next free one, with the handler that `make` returns.
    pub(crate) fn open<H: Handler + 'static>(
        &self,
        channel: Option<Channel>,
        make: impl FnOnce(Channel) -> Arc<H>,
    ) -> Arc<H> {
        let mut dispatcher = self.dispatcher.lock();
        let channel =
            channel.unwrap_or(Channel(dispatcher.next_channel.max(Channel::FIRST_FREE.0)));
        assert!(channel.0 >= dispatcher.next_channel, "channels open in ascending order");
        dispatcher.next_channel = channel.0.checked_add(1).expect("fewer than 2^32 channels");
        let handler = make(channel);
        let mut follow_up = FollowUp::default();
        dispatcher.handlers.insert(channel, handler.clone());
        for (from, packet) in std::mem::take(&mut dispatcher.early) {
            self.dispatch(&mut dispatcher, from, packet, &mut follow_up);
        }
        for rank in self.lost_ranks() {
            handler.handle_loss(self, rank);
        }
        drop(dispatcher);
        self.conclude(follow_up, Role::Waiter);
        handler
    }

    pub(crate) fn close_channel(&self, channel: Channel) {
        self.dispatcher.lock().handlers.remove(&channel);
    }

    /// Moves the packets that are there, unless another thread is doing so.
    pub(super) fn step(&self, role: Role) -> Activity {
        // The other thread may have polled before our packet came, and then leave without a signal.
        // So the caller must poll again soon.
        let Some(mut dispatcher) = self.dispatcher.try_lock() else {
            return Activity::Transferring;
        };
        let mut arrived = std::mem::take(&mut dispatcher.arrived);
        let buffer_for = |channel, bytes| match dispatcher.handlers.get(&channel) {
            Some(handler) => handler.buffer(bytes),
            None => Some(Buffer::with_capacity(bytes)),
        };
        let activity = self.transport.poll(&buffer_for, &mut arrived).unwrap_or_else(|error| {
            self.fail(&error);
            Activity::Quiet
        });
        let mut follow_up = FollowUp::default();
        for (from, packet) in arrived.drain(..) {
            self.count_packet();
            self.dispatch(&mut dispatcher, from, packet, &mut follow_up);
        }
        dispatcher.arrived = arrived;
        drop(dispatcher);
        self.conclude(follow_up, role);
        activity
    }

    fn dispatch(
        &self,
        dispatcher: &mut Dispatcher,
        from: Rank,
        packet: Packet,
        after: &mut FollowUp,
    ) {
        if packet.channel == Channel::FAILURE {
            self.handle_failure_notice(&packet);
        } else if packet.channel == Channel::LOSS {
            self.record_loss(from);
            for handler in dispatcher.handlers.values() {
                handler.handle_loss(self, from);
            }
            after.has_news = true;
        } else if let Some(handler) = dispatcher.handlers.get(&packet.channel) {
            if !handler.is_request(&packet) {
                after.has_news = true;
            } else if after.server.is_none() {
                after.server = Some(handler.clone());
            }
            self.guard(|| handler.handle(self, from, packet));
        } else if packet.channel.0 >= dispatcher.next_channel {
            dispatcher.early.push((from, packet));
        }
    }

    fn conclude(&self, FollowUp { has_news, server }: FollowUp, role: Role) {
        if has_news {
            self.notify();
        }
        if let Some(server) = server {
            server.serve(self, role);
        }
        self.run_tasks_without_helper();
    }

    /// Runs work for other ranks. It may call the user's storage or policy, which may panic.
    pub(super) fn guard(&self, work: impl FnOnce() -> Result<()>) {
        if let Err(error) = catch(work) {
            self.fail(&error);
            drop_quietly(error);
        }
    }

    /// Lets go of the other ranks.
    pub(crate) fn close(&self) {
        self.take_leave(false);
        self.shut();
    }

    /// Closes, and returns a transport among the ranks that live, if they all ask for one.
    pub(crate) fn shrink(&self) -> Result<Box<dyn Transport>> {
        let successor = if self.take_leave(true) {
            self.transport.successor()
        } else {
            Err(crate::Error::usage("another rank has closed the world, and not shrunk it"))
        };
        self.shut();
        successor
    }

    fn shut(&self) {
        self.stop_helper();
        self.health.is_closed.store(true, Relaxed);
        let mut dispatcher = self.dispatcher.lock();
        dispatcher.handlers.clear();
        dispatcher.early.clear();
        self.transport.close(self.failure().is_some());
        self.notify();
    }
}
