//! A daemon's part in fences: it waits for the children that lead to participants, and reports to
//! its parent once. Only the head ends a fence, which is why all participants agree on the end.
//!
//! A round records who has arrived, not how many, and keeps what each child brought until the round
//! ends. It can therefore drop a lost relay's part, and take the same again from the orphans.

use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::HashMap;
use hashbrown::hash_map::RawEntryMut;

use super::message::Arrival;
use super::scope::{Ended, Participants, Signature};
use super::view::View;
use super::{GroupError, Name, Purpose};

#[derive(Debug)]
struct Round {
    number: u64,
    witness: Name,
    purpose: Purpose,
    /// The frames from each source.
    parts: Vec<Option<Bytes>>,
    missing_count: usize,
    /// What was last reported, to say again to a new parent.
    report: Option<Result<Bytes, GroupError>>,
}

#[derive(Debug)]
struct Series {
    participants: Participants,
    /// The children that lead to participants, and this daemon if it is one; in ascending order.
    /// Empty once no fence of the series can finish, which each participant finds out for itself.
    sources: Vec<Name>,
    rounds: Vec<Round>,
    ended: Ended,
    /// The emptied `parts` of a round that has ended, which the next round reuses.
    spare: Vec<Option<Bytes>>,
}

#[derive(Debug, Default)]
pub(super) struct Gather {
    series: HashMap<Signature, Series>,
}

impl Gather {
    /// Takes a child's arrival, and yields this daemon's own if it is due.
    pub(super) fn handle_arrival(
        &mut self,
        view: &View,
        from: Name,
        arrival: Arrival,
    ) -> Result<Option<Arrival>, GroupError> {
        let series = self.series(view, &arrival.signature)?;
        // A late arrival comes from a relay that is lost, or from a participant that missed a
        // deadline.
        let Ok(source) = series.sources.binary_search(&from) else { return Ok(None) };
        if series.ended.contains(arrival.round) {
            return Ok(None);
        }
        if !series.ended.admits(arrival.round) {
            return Err(GroupError::Protocol { name: from });
        }
        let index = series.round_index(&arrival);
        let round = &mut series.rounds[index];
        let Arrival { signature, witness, purpose, outcome, .. } = arrival;
        let report = match outcome {
            _ if matches!(round.report, Some(Err(_))) => None,
            Ok(_) if purpose != round.purpose => Some(Err(round.mismatch(witness, purpose))),
            Ok(frames) => round.add(source, frames),
            Err(GroupError::TimedOut { missing: Name::INVALID }) => {
                let lacking = round.parts.iter().position(Option::is_none);
                let missing = lacking.map_or(Name::INVALID, |source| series.sources[source]);
                Some(Err(GroupError::TimedOut { missing }))
            }
            Err(failure) => Some(Err(failure)),
        };
        let Some(report) = report else { return Ok(None) };
        Ok(Some(round.report(signature, report)))
    }

    /// Returns the children that a fence's end must reach. With the `last` fragment, the round is
    /// over.
    pub(super) fn handle_release(
        &mut self,
        view: &View,
        signature: &Signature,
        round: u64,
        is_last: bool,
    ) -> Result<&[Name], GroupError> {
        let series = self.series(view, signature)?;
        if is_last && !series.ended.contains(round) {
            series.ended.insert(round);
            if let Some(index) = series.rounds.iter().position(|open| open.number == round) {
                series.spare = series.rounds.swap_remove(index).parts;
                series.spare.clear();
            }
        }
        Ok(&series.sources)
    }

    /// Follows a change of the view, whose departures from `first` on are new. Returns the reports
    /// that a new parent lacks, in an order that does not depend on the table's.
    pub(super) fn reshape(&mut self, view: &View, first: usize, has_moved: bool) -> Vec<Arrival> {
        let is_reshaped = view.departures[first..].iter().any(|one| one.name.job.is_daemons());
        let mut reports = Vec::new();
        for (signature, series) in &mut self.series {
            if view.obstacle(&series.participants, first).is_some() {
                (series.sources, series.rounds) = (Vec::new(), Vec::new());
            } else if is_reshaped && !series.sources.is_empty() {
                series.replace_sources(sources(view, &series.participants));
            }
            if !has_moved {
                continue;
            }
            for round in &mut series.rounds {
                if let Some(old) = round.report.take() {
                    reports.push(round.report(signature.clone(), old));
                }
            }
        }
        reports.sort_by_cached_key(
            |Arrival { signature: Signature { scope, context }, round, .. }| {
                (scope.job, scope.list.clone(), *context, *round)
            },
        );
        reports
    }

    fn series(&mut self, view: &View, signature: &Signature) -> Result<&mut Series, GroupError> {
        Ok(match self.series.raw_entry_mut().from_key(signature) {
            RawEntryMut::Occupied(series) => series.into_mut(),
            RawEntryMut::Vacant(place) => {
                let participants = Participants::new(&signature.scope, &view.roster)?;
                let is_open = view.obstacle(&participants, 0).is_none();
                let sources = if is_open { sources(view, &participants) } else { Vec::new() };
                let (rounds, ended, spare) = Default::default();
                let series = Series { participants, sources, rounds, ended, spare };
                place.insert(signature.detached(), series).1
            }
        })
    }
}

fn sources(view: &View, participants: &Participants) -> Vec<Name> {
    let mut sources = view.children();
    sources.retain(|&child| view.leads_to(child, participants));
    if participants.contains(view.own) {
        // A daemon has a lower number than its children, so the list stays sorted.
        sources.insert(0, view.own);
    }
    sources
}

impl Series {
    /// Returns the index of the round that an arrival is for. A first arrival opens the round.
    fn round_index(&mut self, &Arrival { round, witness, purpose, .. }: &Arrival) -> usize {
        if let Some(index) = self.rounds.iter().position(|open| open.number == round) {
            return index;
        }
        let missing_count = self.sources.len();
        let mut parts = core::mem::take(&mut self.spare);
        parts.resize(missing_count, None);
        self.rounds.push(Round {
            number: round,
            witness,
            purpose,
            parts,
            missing_count,
            report: None,
        });
        self.rounds.len() - 1
    }

    fn replace_sources(&mut self, sources: Vec<Name>) {
        for round in &mut self.rounds {
            let part = |name| round.parts[self.sources.binary_search(name).ok()?].take();
            round.parts = sources.iter().map(part).collect();
            round.missing_count = round.parts.iter().filter(|part| part.is_none()).count();
        }
        self.sources = sources;
    }
}

impl Round {
    /// Stores the `frames` of one source. Returns all frames of the round if these were the last
    /// that were missing.
    fn add(&mut self, source: usize, frames: Bytes) -> Option<Result<Bytes, GroupError>> {
        if self.parts[source].is_none() {
            self.missing_count -= 1;
        }
        self.parts[source] = Some(frames);
        if self.missing_count > 0 || self.report.is_some() {
            return None;
        }
        let mut filled = self.parts.iter().flatten().filter(|part| !part.is_empty());
        if filled.clone().nth(1).is_none() {
            // A single part needs no copy.
            return Some(Ok(filled.next().cloned().unwrap_or_default()));
        }
        let mut all = Vec::with_capacity(filled.clone().map(Bytes::len).sum());
        for part in filled {
            all.extend_from_slice(part);
        }
        Some(Ok(all.into()))
    }

    fn mismatch(&self, witness: Name, purpose: Purpose) -> GroupError {
        let mut pair = [(self.witness, self.purpose), (witness, purpose)];
        pair.sort_by_key(|&(name, _)| name);
        GroupError::Mismatch { names: pair.map(|one| one.0), purposes: pair.map(|one| one.1) }
    }

    fn report(&mut self, signature: Signature, outcome: Result<Bytes, GroupError>) -> Arrival {
        self.report = Some(outcome.clone());
        let Self { number: round, witness, purpose, .. } = *self;
        Arrival { signature, round, witness, purpose, outcome }
    }
}
