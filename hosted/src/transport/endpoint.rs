//! One rank's end of the transport: it hands each packet to its channel's handler, and turns a
//! failure anywhere into an error in every wait.
//!
//! Whichever thread waits also moves packets, for all channels, so a rank that sits in a barrier
//! still serves I/O and acknowledges messages. One thread does so at a time. Handlers therefore see
//! packets in order; they may send, but must not wait.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gabion_core::Rank;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::listener::Listener;
use super::signal::Patience;
use super::{Activity, Buffer, Channel, Packet, Signal, Threading, Transport};
use crate::error::{catch, drop_quietly};
use crate::{Error, Result};

/// MPI has no call that sleeps, so a waiter naps between polls, for this part of its wait so far.
const NAP_PARTS: u32 = 8;
const MAX_QUIET_NAP: Duration = Duration::from_millis(25);
const MAX_TRANSFER_NAP: Duration = Duration::from_micros(200);
/// A flood of packets must not keep a rank from its own work for ever.
const MAX_STEPS_PER_PROGRESS: usize = 256;
/// How long the listener leaves the packets to other waiters before it looks again.
const RELIEF_NAP: Duration = Duration::from_millis(1);
/// A signal handler can set a flag, but cannot wake a sleeper.
const INTERRUPT_NAP: Duration = Duration::from_millis(50);

pub(crate) trait Handler: Send + Sync {
    /// Takes one packet. An error ends the world.
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()>;

    /// An empty buffer for a body that is about to arrive.
    fn buffer(&self, bytes: usize) -> Buffer {
        Buffer::with_capacity(bytes)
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

pub(crate) struct Endpoint {
    transport: Box<dyn Transport>,
    rank: Rank,
    rank_count: u32,
    signal: Arc<Signal>,
    switchboard: Mutex<Switchboard>,
    failure: OnceLock<(Rank, String)>,
    interrupt: Option<Arc<AtomicBool>>,
    is_closed: AtomicBool,
    is_crowded: AtomicBool,
    /// How many waits have begun to move packets. Those that have ended are the epoch of `relief`.
    wait_count: AtomicU64,
    relief: Signal,
    pub(super) listener: Listener,
}

impl Endpoint {
    pub(crate) fn new(transport: Box<dyn Transport>, interrupt: Option<Arc<AtomicBool>>) -> Self {
        Self {
            rank: transport.rank(),
            rank_count: transport.rank_count(),
            signal: transport.signal().clone(),
            transport,
            switchboard: Mutex::default(),
            failure: OnceLock::new(),
            interrupt,
            is_closed: AtomicBool::new(false),
            is_crowded: AtomicBool::new(false),
            wait_count: AtomicU64::new(0),
            relief: Signal::default(),
            listener: Listener::default(),
        }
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

    /// Says that there are more ranks than cores here.
    pub(crate) fn set_crowded(&self, is_crowded: bool) {
        self.is_crowded.store(is_crowded, Ordering::Relaxed);
    }

    /// Wakes this rank's waiters, after a change that one of them may be waiting for.
    pub(crate) fn notify(&self) {
        self.signal.notify();
    }

    pub(crate) fn send(&self, to: Rank, packet: Packet) {
        self.transport.send(to, packet);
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
        let handler = make(channel);
        board.handlers.insert(channel, handler.clone());
        for (from, packet) in std::mem::take(&mut board.early) {
            self.dispatch(&mut board, from, packet);
        }
        handler
    }

    pub(crate) fn close_channel(&self, channel: Channel) {
        self.switchboard.lock().handlers.remove(&channel);
    }

    /// Moves the packets that are there, unless another thread is doing so.
    pub(crate) fn progress(&self) {
        (0..MAX_STEPS_PER_PROGRESS).all(|_| self.step() == Activity::Moved);
    }

    fn step(&self) -> Activity {
        // The other thread may have polled before our packet came, and then leave: no signal.
        let Some(mut board) = self.switchboard.try_lock() else { return Activity::Transferring };
        let mut arrived = std::mem::take(&mut board.arrived);
        let buffer_for = |channel, bytes| match board.handlers.get(&channel) {
            Some(handler) => handler.buffer(bytes),
            None => Buffer::with_capacity(bytes),
        };
        let activity = self.transport.poll(&buffer_for, &mut arrived).unwrap_or_else(|error| {
            self.fail(&error);
            Activity::Quiet
        });
        let has_news = !arrived.is_empty();
        for (from, packet) in arrived.drain(..) {
            self.dispatch(&mut board, from, packet);
        }
        board.arrived = arrived;
        drop(board);
        if has_news {
            self.notify();
        }
        activity
    }

    fn dispatch(&self, board: &mut Switchboard, from: Rank, packet: Packet) {
        if packet.channel == Channel::FAILURE {
            let message = String::from_utf8_lossy(&packet.body).into_owned();
            self.record_failure(Rank(packet.head[0] as u32), message);
        } else if let Some(handler) = board.handlers.get(&packet.channel) {
            // A handler may call the user's storage or policy, which may panic.
            if let Err(error) = catch(|| handler.handle(self, from, packet)) {
                self.fail(&error);
                drop_quietly(error);
            }
        } else if packet.channel.0 >= board.next_channel {
            board.early.push((from, packet));
        }
    }

    /// Moves packets until `poll` yields, or the world ends.
    pub(crate) fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.wait_through_failure(|| match poll() {
            Some(value) => Some(Ok(value)),
            None => self.check().err().map(Err),
        })
    }

    /// As [`Self::wait_for`], but gives up at `deadline`.
    pub(crate) fn wait_until<T>(
        &self,
        deadline: Option<Instant>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.take_over(deadline, || match poll() {
            Some(value) => Some(Ok(Some(value))),
            None if deadline.is_some_and(|at| at <= Instant::now()) => {
                Some(self.check().map(|()| None))
            }
            None => self.check().err().map(Err),
        })
    }

    /// Moves packets until `poll` yields. It must depend on this rank's own threads alone.
    pub(crate) fn wait_through_failure<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        poll().unwrap_or_else(|| self.take_over(None, poll))
    }

    /// Relieves the listener until `poll` yields, which is asked at `alarm` at the latest.
    fn take_over<T>(&self, alarm: Option<Instant>, poll: impl FnMut() -> Option<T>) -> T {
        self.wait_count.fetch_add(1, Ordering::SeqCst);
        let value = self.pump(alarm, poll);
        self.relief.notify();
        value
    }

    /// Moves packets until `is_over`, but only while no other thread waits. Two threads that poll
    /// would only take the core and the lock from each other.
    pub(super) fn listen(&self, is_over: impl Fn() -> bool) {
        let is_relieved = |ended_count| self.wait_count.load(Ordering::SeqCst) > ended_count;
        while self.pump(None, || {
            if is_over() { Some(false) } else { is_relieved(self.relief.epoch()).then_some(true) }
        }) {
            // A rank that waits often and briefly must not pay for waking this thread each time.
            let ended_count = self.relief.epoch();
            std::thread::sleep(RELIEF_NAP);
            if is_relieved(ended_count) {
                self.relief.sleep(ended_count, None, || false);
            }
        }
    }

    fn pump<T>(&self, alarm: Option<Instant>, mut poll: impl FnMut() -> Option<T>) -> T {
        let is_crowded = self.is_crowded.load(Ordering::Relaxed);
        let fresh = if is_crowded { Patience::without_spinning } else { Patience::default };
        let mut patience = fresh();
        loop {
            let epoch = self.signal.epoch();
            if let Some(value) = poll() {
                return value;
            }
            let activity = self.step();
            if activity == Activity::Moved {
                patience = fresh();
            } else if let Some(waited) = patience.spin() {
                let nap = match activity {
                    Activity::Signalled => self.interrupt.as_ref().map(|_| INTERRUPT_NAP),
                    Activity::Quiet => Some(MAX_QUIET_NAP.min(waited / NAP_PARTS)),
                    _ => Some(MAX_TRANSFER_NAP.min(waited / NAP_PARTS)),
                };
                let left = alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
                let nap = nap.into_iter().chain(left).min();
                self.signal.sleep(epoch, nap, || self.transport.has_packets());
            }
        }
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        let (rank, message) = self.failure.get()?;
        Some(Error::RankFailed { rank: *rank, message: message.clone() })
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            self.fail(&Error::Interrupted);
            return Err(Error::Interrupted);
        }
        match self.failure() {
            Some(error) => Err(error),
            None if self.is_closed.load(Ordering::Relaxed) => {
                Err(Error::Usage("the world is closed".into()))
            }
            None => Ok(()),
        }
    }

    /// Ends the world, unless it has already failed.
    pub(crate) fn fail(&self, error: &Error) {
        if self.failure.get().is_none() {
            self.record_failure(self.rank, error.message());
        }
    }

    /// A failure goes to the head, and from there directly to every rank. No relay can hold it up,
    /// and if all ranks fail at once, the notices still number only twice the ranks.
    fn record_failure(&self, rank: Rank, message: String) {
        if self.failure.set((rank, message.clone())).is_err() {
            return;
        }
        let receivers = match self.rank {
            Rank::HEAD => 1..self.rank_count,
            own if own == rank => 0..1,
            _ => 0..0,
        };
        for to in receivers.map(Rank) {
            let body = Buffer::from_vec(message.clone().into_bytes()).into();
            self.send(
                to,
                Packet { channel: Channel::FAILURE, head: [rank.0.into(), 0, 0, 0], body },
            );
        }
        self.notify();
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let mut board = self.switchboard.lock();
        board.handlers.clear();
        board.early.clear();
        self.transport.close(self.failure.get().is_some());
        self.notify();
    }
}
