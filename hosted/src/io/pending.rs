//! Transfers that run while the caller goes on.

use std::collections::VecDeque;
use std::sync::Arc;

use gabion_core::io::Fault;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::File;
use super::completion::Completion;
use super::offload::Offload;
use super::route::{Route, Way};
use crate::Result;

/// A close names this many failures of a rank, as if of this many ranks, and counts the rest.
const MAX_NAMED_COUNT: usize = 16;
const NAMED_RANK_COUNT: usize = 16;

/// A read or write under way. It owns its buffer, unless that was lent.
///
/// If it is dropped, the transfer goes on, and closing the file reports a failure.
#[derive(Debug)]
pub struct Pending<'a> {
    file: &'a File,
    /// `None` once it has been waited for.
    transfer: Option<Transfer>,
}

#[derive(Debug)]
pub(super) struct Transfer {
    pub(super) way: Way,
    pub(super) offset: u64,
    pub(super) completion: Arc<Completion>,
}

impl<'a> Pending<'a> {
    pub(super) fn new(file: &'a File, transfer: Transfer) -> Self {
        Self { file, transfer: Some(transfer) }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.file.route.offload.iter().for_each(Offload::poll);
        let is_done = |transfer: &Transfer| {
            self.file.route.world.check().is_err() || transfer.completion.is_done()
        };
        self.transfer.as_ref().is_none_or(is_done)
    }

    /// Waits for the answer, and gives the buffer back. For a lent one the result is empty.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn wait(mut self) -> Result<Vec<u8>> {
        let Transfer { way, completion, .. } = self.transfer.take().expect("it is waited for once");
        let route = &self.file.route;
        route.finish(&completion)?;
        completion.outcome().map_err(|fault| route.error(way.action(), fault))?;
        Ok(completion.take_bytes())
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.transfer.take().into_iter().for_each(|transfer| self.file.orphans.adopt(transfer));
    }
}

/// The transfers that failed while nobody waited for them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Failures {
    pub(super) count: u64,
    /// What the first of them were.
    pub(super) named: Vec<String>,
}

impl Failures {
    pub(super) fn merge(mut self, later: Self) -> Self {
        self.count += later.count;
        self.named.extend(later.named);
        self.named.truncate(MAX_NAMED_COUNT * NAMED_RANK_COUNT);
        self
    }
}

/// The transfers of one file that nobody will wait for.
#[derive(Debug, Default)]
pub(super) struct Orphans(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    running: VecDeque<Transfer>,
    failures: Vec<(Way, u64, Fault)>,
    failure_count: u64,
}

impl Orphans {
    fn adopt(&self, transfer: Transfer) {
        let mut state = self.0.lock();
        state.running.push_back(transfer);
        state.reap();
    }

    /// Waits for all of them.
    pub(super) fn drain(&mut self, route: &Route) -> Result<Failures> {
        let state = self.0.get_mut();
        let finish = |transfer: &Transfer| route.finish(&transfer.completion);
        // Every loan must end, also after the first error.
        state.running.iter().map(finish).fold(Ok(()), Result::and)?;
        state.reap();
        let describe = |&(way, offset, fault): &(Way, u64, Fault)| {
            format!(
                "rank {}'s {} at {offset}: {}",
                route.world.rank(),
                way.action(),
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
        while let Some(Transfer { way, offset, completion }) =
            self.running.pop_front_if(|t| t.completion.is_done())
        {
            if let Err(fault) = completion.outcome() {
                self.failure_count += 1;
                self.failures.push((way, offset, fault));
                self.failures.truncate(MAX_NAMED_COUNT);
            }
        }
    }
}
