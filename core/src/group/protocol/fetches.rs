//! An asker's part in direct modex: the questions that it has put to other nodes' daemons.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::view::View;
use super::{GroupError, Name};

/// A request for the attributes of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FetchId(pub(super) u64);

#[derive(Debug)]
struct Question {
    owner: Name,
    deadline: Option<Duration>,
    outcome: Option<Result<(), GroupError>>,
}

#[derive(Debug, Default)]
pub(super) struct Fetches {
    questions: BTreeMap<FetchId, Question>,
    count: u64,
}

impl Fetches {
    pub(super) fn add(&mut self, owner: Name, deadline: Option<Duration>) -> FetchId {
        self.count += 1;
        self.questions.insert(FetchId(self.count), Question { owner, deadline, outcome: None });
        FetchId(self.count)
    }

    /// Ends the questions about `owner` up to `last`, and says whether any was still open.
    pub(super) fn end(
        &mut self,
        owner: Name,
        last: FetchId,
        outcome: Result<(), GroupError>,
    ) -> bool {
        let mut was_any_open = false;
        for (_, question) in self.questions.range_mut(..=last) {
            if question.owner == owner && question.outcome.is_none() {
                question.outcome = Some(outcome);
                was_any_open = true;
            }
        }
        was_any_open
    }

    /// Ends the questions that no daemon is left to answer.
    pub(super) fn handle_departures(&mut self, view: &View) {
        for question in self.open() {
            let owner = question.owner;
            if view.is_lost(owner) {
                question.outcome = Some(Err(GroupError::Lost { name: owner }));
            } else if let Some(daemon) = view.daemon_of(owner)
                && view.is_lost(daemon)
            {
                question.outcome = Some(Err(GroupError::Lost { name: daemon }));
            }
        }
    }

    pub(super) fn handle_time(&mut self, now: Duration) {
        for question in self.open().filter(|open| open.deadline.is_some_and(|at| at <= now)) {
            question.outcome = Some(Err(GroupError::TimedOut { missing: question.owner }));
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let open = self.questions.values().filter(|question| question.outcome.is_none());
        open.filter_map(|question| question.deadline).min()
    }

    pub(super) fn poll(&mut self, fetch: FetchId) -> Option<Result<(), GroupError>> {
        let outcome = self.questions.get(&fetch)?.outcome?;
        self.questions.remove(&fetch);
        Some(outcome)
    }

    fn open(&mut self) -> impl Iterator<Item = &mut Question> {
        self.questions.values_mut().filter(|question| question.outcome.is_none())
    }
}
