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

    /// Whether `packet` brings only work for [`Self::serve`], and no news for a waiter.
    fn is_request(&self, _packet: &Packet) -> bool {
        false
    }

    /// Sees to it that the requests that have come are served. Other threads can move packets
    /// meanwhile. The calling one may touch a disk only if its `role` is that of a server.
    fn serve(&self, _endpoint: &Endpoint, _role: Role) {}

    /// An empty buffer for a body that is about to arrive, unless that had better wait.
    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        Some(Buffer::with_capacity(bytes))
    }
}

#[derive(Default)]
struct Switchboard {
    handlers: HashMap<Channel, Arc<dyn Handler>>,
    /// Packets from ranks that opened a channel before this one. Their senders' windows bound them.
    early: Vec<(Rank, Packet)>,
    /// Channels open in ascending order, so one below this that has no handler is closed.
    next_channel: u32,
    arrived: Vec<(Rank, Packet)>,
}

/// What is left to do about some packets, once the switchboard is free again.
#[derive(Default)]
struct Aftermath {
    has_news: bool,
    server: Option<Arc<dyn Handler>>,
}

pub(crate) struct Endpoint {
    pub(super) transport: Box<dyn Transport>,
    pub(super) own: Weak<Self>,
    rank: Rank,
    rank_count: u32,
    pub(super) signal: Arc<Signal>,
    switchboard: Mutex<Switchboard>,
    /// The packets that it has sent or received, and the messages through its rings.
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
            switchboard: Mutex::default(),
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

    /// The time between two steps that a clock triggers. A simulation must not depend on a clock.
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

    /// The number of ranks, this one included, that pass bodies to it through shared memory.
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

    /// An empty buffer of `pool` for a body that will go to rank `to`. Where that saves a copy, it
    /// lies in memory that the two ranks share.
    #[inline]
    pub(crate) fn buffer_to(&self, to: Rank, pool: &Arc<Pool>, bytes: usize) -> Buffer {
        match self.transport.window() {
            Some(window) if to != self.rank && window.reaches(to) => {
                pool.take_shared(window, bytes)
            }
            _ => pool.take(bytes),
        }
    }

    /// As [`Transport::rings`].
    #[inline]
    pub(crate) fn rings(&self, reader: Rank, writer: Rank) -> Option<&[Ring]> {
        self.transport.rings(reader, writer)
    }

    /// As [`Transport::wake`].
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
        let mut board = self.switchboard.lock();
        let channel = channel.unwrap_or(Channel(board.next_channel.max(Channel::FIRST_FREE.0)));
        assert!(channel.0 >= board.next_channel, "channels open in ascending order");
        board.next_channel = channel.0.checked_add(1).expect("fewer than 2^32 channels");
        let (handler, mut aftermath) = (make(channel), Aftermath::default());
        board.handlers.insert(channel, handler.clone());
        for (from, packet) in std::mem::take(&mut board.early) {
            self.dispatch(&mut board, from, packet, &mut aftermath);
        }
        for rank in self.lost_ranks() {
            handler.handle_loss(self, rank);
        }
        drop(board);
        self.conclude(aftermath, Role::Waiter);
        handler
    }

    pub(crate) fn close_channel(&self, channel: Channel) {
        self.switchboard.lock().handlers.remove(&channel);
    }

    /// Moves the packets that are there, unless another thread is doing so.
    pub(super) fn step(&self, role: Role) -> Activity {
        // The other thread may have polled before our packet came, and then leave: no signal.
        let Some(mut board) = self.switchboard.try_lock() else { return Activity::Transferring };
        let mut arrived = std::mem::take(&mut board.arrived);
        let buffer_for = |channel, bytes| match board.handlers.get(&channel) {
            Some(handler) => handler.buffer(bytes),
            None => Some(Buffer::with_capacity(bytes)),
        };
        let activity = self.transport.poll(&buffer_for, &mut arrived).unwrap_or_else(|error| {
            self.fail(&error);
            Activity::Quiet
        });
        let mut aftermath = Aftermath::default();
        for (from, packet) in arrived.drain(..) {
            self.count_packet();
            self.dispatch(&mut board, from, packet, &mut aftermath);
        }
        board.arrived = arrived;
        drop(board);
        self.conclude(aftermath, role);
        activity
    }

    fn dispatch(&self, board: &mut Switchboard, from: Rank, packet: Packet, after: &mut Aftermath) {
        if packet.channel == Channel::FAILURE {
            self.handle_failure_notice(&packet);
        } else if packet.channel == Channel::LOSS {
            self.record_loss(from);
            board.handlers.values().for_each(|handler| handler.handle_loss(self, from));
            after.has_news = true;
        } else if let Some(handler) = board.handlers.get(&packet.channel) {
            if !handler.is_request(&packet) {
                after.has_news = true;
            } else if after.server.is_none() {
                after.server = Some(handler.clone());
            }
            self.guard(|| handler.handle(self, from, packet));
        } else if packet.channel.0 >= board.next_channel {
            board.early.push((from, packet));
        }
    }

    fn conclude(&self, Aftermath { has_news, server }: Aftermath, role: Role) {
        if has_news {
            self.notify();
        }
        if let Some(server) = server {
            server.serve(self, role);
        }
        self.run_chores_without_helper();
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
        let successor = match self.take_leave(true) {
            true => self.transport.successor(),
            false => {
                Err(crate::Error::usage("another rank has closed the world, and not shrunk it"))
            }
        };
        self.shut();
        successor
    }

    fn shut(&self) {
        self.stop_helper();
        self.health.is_closed.store(true, Relaxed);
        let mut board = self.switchboard.lock();
        board.handlers.clear();
        board.early.clear();
        self.transport.close(self.failure().is_some());
        self.notify();
    }
}
