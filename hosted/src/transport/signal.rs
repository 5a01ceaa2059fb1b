//! Waiting: spin briefly, then sleep until something changes.
//!
//! A waiter reads the epoch, looks at its condition, and sleeps only while the epoch stands still,
//! so no notification is lost. A notifier pays for a system call only if somebody sleeps.
//!
//! Sleepers use `std`'s condition variable. `parking_lot` lists its sleepers in one table for the
//! process, which in the child of a `fork` would name threads that do not exist.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

const SPIN_COUNT: u32 = 40;
/// About the cost of a few sleeps and wake-ups. Yielding leaves the core to ranks that share it.
const YIELD_TIME: Duration = Duration::from_micros(100);

/// A value on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Debug, Default)]
pub(crate) struct Signal {
    epoch: AtomicU64,
    sleeper_count: Apart<AtomicU32>,
    lock: Mutex<()>,
    condvar: Condvar,
}

impl Signal {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub(crate) fn notify(&self) {
        self.epoch.fetch_add(1, SeqCst);
        if self.sleeper_count.0.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.condvar.notify_all();
        }
    }

    /// Notifies as [`notify`](Self::notify) does, but wakes at most one sleeper.
    pub(crate) fn notify_one(&self) {
        self.epoch.fetch_add(1, SeqCst);
        if self.sleeper_count.0.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.condvar.notify_one();
        }
    }

    /// Notifies without touching what waiters spin on, of a change that they look for themselves
    /// after announcing their sleep.
    pub(super) fn notify_sleepers(&self) {
        std::sync::atomic::fence(SeqCst);
        if self.sleeper_count.0.load(SeqCst) > 0 {
            self.notify();
        }
    }

    /// Sleeps unless there has been a notification since `epoch` was read, or `has_news`.
    pub(crate) fn sleep(&self, epoch: u64, timeout: Option<Duration>, has_news: impl Fn() -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleeper_count.0.fetch_add(1, SeqCst);
        match timeout {
            _ if self.epoch() != epoch || has_news() => {}
            Some(timeout) => drop(self.condvar.wait_timeout(guard, timeout)),
            None => drop(self.condvar.wait(guard)),
        }
        self.sleeper_count.0.fetch_sub(1, SeqCst);
    }

    /// Waits until `poll` yields. Whoever changes its answer must notify.
    pub(crate) fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        let mut backoff = Backoff::default();
        loop {
            let epoch = self.epoch();
            if let Some(value) = poll() {
                return value;
            }
            if backoff.spin().is_some() {
                self.sleep(epoch, None, || false);
            }
        }
    }
}

/// The state of one wait that spins, then yields, and then sleeps.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    spin_count: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// Creates the state for a rank that shares its core, where spinning only delays what it waits
    /// for.
    pub(super) fn without_spinning() -> Self {
        Self { spin_count: SPIN_COUNT, since: None }
    }

    /// Spins or yields once. When it is time to sleep instead, this returns how long the wait has
    /// lasted.
    pub(super) fn spin(&mut self) -> Option<Duration> {
        if self.spin_count < SPIN_COUNT {
            self.spin_count += 1;
            std::hint::spin_loop();
            return None;
        }
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited < YIELD_TIME {
            std::thread::yield_now();
            return None;
        }
        Some(waited)
    }
}
