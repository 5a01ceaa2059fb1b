//! How a failure or a death anywhere becomes an error in every wait.
//!
//! A *failure* is an error or a panic on a rank that lives, and ends the world. A *loss* is the
//! death of a rank, which only some transports outlive. It fails every call but those of a launch,
//! whose protocols go on without that rank.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gabion_core::Rank;
use gabion_core::driver::group::Hypercube;
use parking_lot::Mutex;

use super::wait::Role;
use super::{Buffer, Channel, Endpoint, FAILED_CLOSE_TIMEOUT, Packet};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Health {
    failure: OnceLock<(Rank, String)>,
    /// Whether this rank's world has been made.
    has_joined: AtomicBool,
    /// A failure that came after other ranks had joined, and waits until this one has too.
    early_failure: OnceLock<(Rank, String)>,
    first_loss: OnceLock<Rank>,
    losses: Mutex<Vec<Rank>>,
    pub(super) interrupt: Option<Arc<AtomicBool>>,
    pub(super) is_closed: AtomicBool,
}

impl Health {
    pub(super) fn new(interrupt: Option<Arc<AtomicBool>>) -> Self {
        Self { interrupt, ..Self::default() }
    }
}

impl Endpoint {
    /// Returns why the world cannot go on. A loss comes first, because it may have caused the
    /// failure.
    pub(crate) fn failure(&self) -> Option<Error> {
        match self.health.first_loss.get() {
            Some(&rank) => Some(Error::RankLost { rank }),
            None => self.reported_failure(),
        }
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        match self.health.first_loss.get() {
            Some(&rank) if !self.is_interrupted() => Err(Error::RankLost { rank }),
            _ => self.check_despite_losses(),
        }
    }

    #[inline]
    pub(crate) fn check_despite_losses(&self) -> Result<()> {
        if self.is_interrupted() {
            self.fail(&Error::Interrupted);
            return Err(Error::Interrupted);
        }
        match self.reported_failure() {
            Some(error) => Err(error),
            None if self.health.is_closed.load(Relaxed) => Err(Error::usage("the world is closed")),
            None => Ok(()),
        }
    }

    /// Returns the ranks that this one knows to be dead, in ascending order.
    pub(crate) fn lost_ranks(&self) -> Vec<Rank> {
        self.health.losses.lock().clone()
    }

    /// Ends the world, unless it has already failed. Every rank learns of a loss by itself.
    pub(crate) fn fail(&self, error: &Error) {
        let is_known_loss =
            matches!(error, Error::RankLost { .. }) && self.health.first_loss.get().is_some();
        if !is_known_loss && self.health.failure.get().is_none() {
            self.record_failure(self.rank(), error.message());
        }
    }

    pub(super) fn handle_failure_notice(&self, notice: &Packet) {
        let message = String::from_utf8_lossy(&notice.body).into_owned();
        let rank = Rank(notice.head[0] as u32);
        let has_sender_joined = notice.head[1] != 0;
        if has_sender_joined && !self.health.has_joined.load(Relaxed) {
            self.health.early_failure.get_or_init(|| (rank, message));
        } else {
            self.record_failure(rank, message);
        }
    }

    /// Says that the world has been made. A later failure keeps no other rank from making it.
    pub(crate) fn handle_join(&self) {
        self.health.has_joined.store(true, Relaxed);
        if let Some((rank, message)) = self.health.early_failure.get() {
            self.record_failure(*rank, message.clone());
        }
    }

    pub(super) fn record_loss(&self, rank: Rank) {
        let mut losses = self.health.losses.lock();
        losses.push(rank);
        losses.sort_unstable();
        self.health.first_loss.get_or_init(|| rank);
    }

    /// Waits until all ranks that live are leaving, where the transport outlives deaths. Says
    /// whether they all want a successor.
    pub(super) fn take_leave(&self, wants_successor: bool) -> bool {
        let may_be_stuck = self.health.first_loss.get().is_none() && self.failure().is_some();
        let deadline = may_be_stuck.then(|| Instant::now() + FAILED_CLOSE_TIMEOUT);
        self.take_over(Role::Waiter, deadline, || {
            let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
            self.transport.poll_leave(wants_successor).or(is_overdue.then_some(false))
        })
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.health.interrupt.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    #[inline]
    fn reported_failure(&self) -> Option<Error> {
        let (rank, message) = self.health.failure.get()?;
        Some(Error::RankFailed { rank: *rank, message: message.clone() })
    }

    /// Records a failure. Each rank passes on the first failure that it learns of, and no other. It
    /// therefore sends and gets few notices, even if all ranks fail at once.
    fn record_failure(&self, rank: Rank, message: String) {
        if self.health.failure.set((rank, message.clone())).is_err() {
            return;
        }
        let mut receivers =
            Vec::from_iter(Hypercube::new(self.rank(), self.rank_count()).informed_ranks());
        receivers.sort_unstable();
        receivers.dedup();
        let head = [rank.0.into(), self.health.has_joined.load(Relaxed).into(), 0, 0];
        for to in receivers {
            let body = Buffer::from_vec(message.clone().into_bytes()).into();
            self.send(to, Packet { channel: Channel::FAILURE, head, body });
        }
        self.notify();
    }
}
