//! Waiting on an endpoint: a thread moves packets until its condition holds, or the world ends.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::signal::Backoff;
use super::{Activity, Endpoint, Signal, Threading};
use crate::Result;
use crate::nap::NapPolicy;

/// MPI has no call that sleeps, so a waiter naps between polls.
const QUIET_NAPS: NapPolicy = NapPolicy::up_to(Duration::from_millis(25));
/// MPI moves a long message only while it is polled.
const TRANSFER_NAPS: NapPolicy = NapPolicy::up_to(Duration::from_micros(200));
/// A flood of packets must not keep a rank from its own work for ever.
const MAX_STEPS_PER_PROGRESS: usize = 256;
/// How long the listener leaves the packets to other waiters before it looks again.
const RELIEF_NAP: Duration = Duration::from_millis(1);
/// How long a waiter leaves the packets to a server before it looks again.
const SERVER_NAP: Duration = Duration::from_micros(200);
/// A signal handler can set a flag, but cannot wake a sleeper.
const INTERRUPT_NAP: Duration = Duration::from_millis(50);
/// These spins take as long as a message between two cores. The yields help if there is only one.
const BRIEF_SPIN_COUNT: u32 = 24;
const BRIEF_YIELD_COUNT: u32 = 4;

/// What a thread that moves packets is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The thread waits for other ranks, and must not be held up by a disk.
    Waiter,
    /// The thread is there for I/O anyway, so it may serve the requests that it takes in.
    Server,
}

#[derive(Default)]
pub(super) struct Waiters {
    is_crowded: AtomicBool,
    /// How many waits have begun to move packets. Those that have ended are the epoch of `relief`.
    wait_count: AtomicU64,
    relief: Signal,
    /// A count that changes whenever a server has polled.
    server_poll_count: AtomicU64,
}

impl Endpoint {
    /// Says that there are more ranks than cores here.
    pub(crate) fn set_crowded(&self, is_crowded: bool) {
        self.waiters.is_crowded.store(is_crowded, Relaxed);
    }

    /// Moves the packets that are there, unless another thread is doing so.
    pub(crate) fn progress(&self) {
        for _ in 0..MAX_STEPS_PER_PROGRESS {
            if self.step(Role::Waiter) != Activity::Moved {
                break;
            }
        }
    }

    /// Moves the packets that are there, unless a thread is waiting. Returns what the first poll
    /// has found.
    pub(super) fn progress_unless_waited_on(&self) -> Activity {
        if self.waiters.wait_count.load(SeqCst) > self.waiters.relief.epoch() {
            return Activity::Quiet;
        }
        let activity = self.step(Role::Waiter);
        if activity == Activity::Moved {
            self.progress();
        }
        activity
    }

    /// Looks once for packets, and serves the requests among them.
    pub(crate) fn poll_as_server(&self) -> bool {
        self.step_as(Role::Server) == Activity::Moved
    }

    /// Polls as a server while packets keep coming, until it `has_work` or another server polls.
    pub(crate) fn poll_while_busy(&self, has_work: impl Fn() -> bool) {
        let poll_count = &self.waiters.server_poll_count;
        let mut backoff = self.backoff();
        let mut expected_count = poll_count.load(Relaxed);
        while !has_work() && poll_count.load(Relaxed) == expected_count {
            if self.threading() == Threading::Background {
                expected_count = expected_count.wrapping_add(1);
                if self.poll_as_server() {
                    backoff = self.backoff();
                }
            }
            if backoff.spin().is_some() {
                return;
            }
        }
    }

    /// Waits a few microseconds at most for `is_done`, without moving packets.
    #[inline]
    pub(crate) fn spin_until(&self, is_done: impl Fn() -> bool) {
        let is_crowded = self.waiters.is_crowded.load(Relaxed);
        let spin_count = if is_crowded { 0 } else { BRIEF_SPIN_COUNT };
        for count in 0..spin_count + BRIEF_YIELD_COUNT {
            if is_done() {
                return;
            }
            if count < spin_count { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }

    /// Moves packets until `poll` yields, or the world ends.
    pub(crate) fn wait_for<T>(&self, poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.wait_as(Role::Waiter, poll)
    }

    /// Moves packets in this `role` until `poll` yields, or the world ends.
    pub(crate) fn wait_as<T>(&self, role: Role, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.wait_through_failure(role, || match poll() {
            Some(value) => Some(Ok(value)),
            None => self.check().err().map(Err),
        })
    }

    /// Moves packets until `poll` yields, the world ends, or `deadline` passes.
    pub(crate) fn wait_until<T>(
        &self,
        deadline: Option<Instant>,
        poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.wait_while(Self::check, deadline, poll)
    }

    /// Waits as [`Self::wait_until`] does, with another `check` for the end of the world.
    pub(crate) fn wait_while<T>(
        &self,
        check: fn(&Self) -> Result<()>,
        deadline: Option<Instant>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.take_over(Role::Waiter, deadline, || match poll() {
            Some(value) => Some(Ok(Some(value))),
            None if deadline.is_some_and(|at| at <= Instant::now()) => {
                Some(check(self).map(|()| None))
            }
            None => check(self).err().map(Err),
        })
    }

    /// Moves packets until `poll` yields. It must depend on this rank's own threads alone.
    pub(crate) fn wait_through_failure<T>(
        &self,
        role: Role,
        mut poll: impl FnMut() -> Option<T>,
    ) -> T {
        poll().unwrap_or_else(|| self.take_over(role, None, poll))
    }

    /// Relieves the listener until `poll` yields, which is asked at `alarm` at the latest.
    pub(super) fn take_over<T>(
        &self,
        role: Role,
        alarm: Option<Instant>,
        poll: impl FnMut() -> Option<T>,
    ) -> T {
        self.waiters.wait_count.fetch_add(1, SeqCst);
        let value = self.pump(role, alarm, poll);
        self.waiters.relief.notify();
        value
    }

    /// Moves packets until `is_over`, but only while no other thread waits. Two threads that poll
    /// would only take the core and the lock from each other.
    pub(super) fn listen(&self, is_over: impl Fn() -> bool) {
        let Waiters { wait_count, relief, .. } = &self.waiters;
        let is_relieved = |ended_count| wait_count.load(SeqCst) > ended_count;
        while self.pump(Role::Waiter, None, || {
            if is_over() { Some(false) } else { is_relieved(relief.epoch()).then_some(true) }
        }) {
            // A rank that waits often and briefly must not pay for waking this thread each time. A
            // server may sit in a slow call, so the listener also returns while one is waiting.
            let ended_count = relief.epoch();
            std::thread::sleep(RELIEF_NAP);
            if is_relieved(ended_count) {
                relief.sleep(ended_count, Some(QUIET_NAPS.longest), || false);
                self.step(Role::Waiter);
            }
        }
    }

    fn backoff(&self) -> Backoff {
        if self.waiters.is_crowded.load(Relaxed) {
            Backoff::without_spinning()
        } else {
            Backoff::default()
        }
    }

    fn step_as(&self, role: Role) -> Activity {
        if role == Role::Server && self.threading() == Threading::Background {
            let count = &self.waiters.server_poll_count;
            count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
        }
        self.step(role)
    }

    fn pump<T>(
        &self,
        role: Role,
        alarm: Option<Instant>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> T {
        let mut backoff = self.backoff();
        let mut server_poll_count = self.waiters.server_poll_count.load(Relaxed);
        loop {
            let epoch = self.signal.epoch();
            if let Some(value) = poll() {
                return value;
            }
            // A waiter would only take requests away from the thread that can serve them.
            let latest_count = self.waiters.server_poll_count.load(Relaxed);
            if role == Role::Waiter && latest_count != server_poll_count {
                server_poll_count = latest_count;
                std::thread::sleep(SERVER_NAP);
                continue;
            }
            let activity = self.step_as(role);
            if activity == Activity::Moved {
                backoff = self.backoff();
            } else if self.transport.is_simulated() {
                if self.signal.epoch() == epoch {
                    self.transport.await_event();
                }
            } else if let Some(waited) = backoff.spin() {
                let nap = match activity {
                    Activity::Signalled => self.health.interrupt.as_ref().map(|_| INTERRUPT_NAP),
                    Activity::Quiet => Some(QUIET_NAPS.nap(waited)),
                    _ => Some(TRANSFER_NAPS.nap(waited)),
                };
                let left = alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
                let nap = nap.into_iter().chain(left).min();
                self.signal.sleep(epoch, nap, || self.transport.has_packets());
            }
        }
    }
}
