//! Transfers that run while the caller goes on.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use gabion_core::driver::io::Fault;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::io::client::completion::Completion;

use super::route::{Direction, Route};
use crate::Result;

/// A failed close names at most this many failed transfers of each rank, and counts the rest.
const MAX_NAMED_COUNT: usize = 16;
/// All ranks together name at most as many failures as this many ranks could.
const NAMED_RANK_COUNT: usize = 16;

/// A read or write under way. It owns its buffer, unless that was lent.
///
/// If it is dropped, the transfer goes on, and closing the file reports a failure.
pub struct Pending<'a> {
    route: &'a Route,
    detached: &'a DetachedTransfers,
    /// The transfer, until it has been waited for.
    transfer: Option<StartedTransfer>,
}

#[derive(Debug)]
pub(crate) struct StartedTransfer {
    pub(crate) direction: Direction,
    pub(crate) offset: u64,
    pub(crate) completion: Arc<Completion>,
}

impl<'a> Pending<'a> {
    pub(crate) fn new(
        route: &'a Route,
        detached: &'a DetachedTransfers,
        transfer: StartedTransfer,
    ) -> Self {
        Self { route, detached, transfer: Some(transfer) }
    }

    /// Returns whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        if let Some(offload) = &self.route.offload {
            offload.poll();
        }
        let is_done = |transfer: &StartedTransfer| {
            self.route.world.check().is_err() || transfer.completion.is_done()
        };
        self.transfer.as_ref().is_none_or(is_done)
    }

    /// Waits for the answer, and gives the buffer back. For a lent one the result is empty.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn wait(mut self) -> Result<Vec<u8>> {
        let StartedTransfer { direction, completion, .. } =
            self.transfer.take().expect("it is waited for once");
        let route = self.route;
        route.finish(&completion)?;
        completion.outcome().map_err(|fault| route.error(direction.action(), fault))?;
        Ok(completion.take_bytes())
    }
}

impl<'a> fmt::Debug for Pending<'a> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending")
            .field("path", &self.route.path)
            .field("transfer", &self.transfer)
            .finish_non_exhaustive()
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let Some(transfer) = self.transfer.take() {
            self.detached.adopt(transfer);
        }
    }
}

/// The transfers that failed while nobody waited for them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failures {
    pub(crate) count: u64,
    /// Descriptions of the first of them.
    pub(crate) named: Vec<String>,
}

impl Failures {
    pub(crate) fn merge(mut self, later: Self) -> Self {
        self.count += later.count;
        self.named.extend(later.named);
        self.named.truncate(MAX_NAMED_COUNT * NAMED_RANK_COUNT);
        self
    }
}

/// The transfers of one file that nobody will wait for.
#[derive(Debug, Default)]
pub(crate) struct DetachedTransfers(Mutex<State>);

#[derive(Debug)]
struct Failure {
    direction: Direction,
    offset: u64,
    fault: Fault,
}

#[derive(Debug, Default)]
struct State {
    running: VecDeque<StartedTransfer>,
    failures: Vec<Failure>,
    failure_count: u64,
}

impl DetachedTransfers {
    fn adopt(&self, transfer: StartedTransfer) {
        let mut state = self.0.lock();
        state.running.push_back(transfer);
        state.reap();
    }

    /// Waits for all transfers, and returns those that failed.
    pub(crate) fn drain(&mut self, route: &Route) -> Result<Failures> {
        let state = self.0.get_mut();
        let mut outcome = Ok(());
        // Every loan must end, also after the first error.
        for transfer in &state.running {
            outcome = outcome.and(route.finish(&transfer.completion));
        }
        outcome?;
        state.reap();
        let describe = |&Failure { direction, offset, fault }: &Failure| {
            format!(
                "rank {}'s {} at {offset}: {}",
                route.world.rank(),
                direction.action(),
                route.cause(fault)
            )
        };
        Ok(Failures {
            count: state.failure_count,
            named: state.failures.iter().map(describe).collect(),
        })
    }
}

impl State {
    fn reap(&mut self) {
        while let Some(StartedTransfer { direction, offset, completion }) =
            self.running.pop_front_if(|t| t.completion.is_done())
        {
            if let Err(fault) = completion.outcome() {
                self.failure_count += 1;
                self.failures.push(Failure { direction, offset, fault });
                self.failures.truncate(MAX_NAMED_COUNT);
            }
        }
    }
}
