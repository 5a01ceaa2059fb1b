//! A participant's part in fences: it counts the rounds of each group, and holds their outcomes.
//!
//! A fence ends with the first entry that concerns it: its release, the departure of a participant,
//! or an abort. All processes see entries in one order, so all see the same end.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use hashbrown::HashMap;

use super::attributes::Attributes;
use super::fragment::Reassembler;
use super::links::Links;
use super::message::{Arrival, Message, Release};
use super::scope::{Ended, Participants, Signature};
use super::view::View;
use super::{FenceKind, Frames, GroupError, Name, Purpose, frames};

/// A series of fences, as one of its participants knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(usize);

/// A fence that this process has entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FenceId {
    group: GroupId,
    round: u64,
}

#[derive(Debug)]
enum Slot {
    /// The fence waits for its release. `is_wanted` says whether anybody will ask for the outcome.
    Open { purpose: Purpose, deadline: Option<Duration>, is_wanted: bool },
    /// The fence has ended. A deadline can end it before this process has entered it.
    Ended(Result<Frames, GroupError>),
}

#[derive(Debug)]
struct Series {
    signature: Signature,
    participants: Participants,
    own_index: u32,
    next_round: u64,
    ended: Ended,
    obstacle: Option<GroupError>,
    slots: BTreeMap<u64, Slot>,
}

#[derive(Debug, Default)]
pub(super) struct Fences {
    ids: HashMap<Signature, GroupId>,
    series: Vec<Series>,
    /// No deadline of an open fence is earlier than this.
    pub(super) alarm: Option<Duration>,
    /// The start of the result that is arriving. The fragments of one result follow each other, so
    /// at most one is incomplete.
    partial: Vec<u8>,
}

impl Fences {
    pub(super) fn group(
        &mut self,
        view: &View,
        signature: &Signature,
    ) -> Result<GroupId, GroupError> {
        if let Some(&id) = self.ids.get(signature) {
            return Ok(id);
        }
        let participants = Participants::new(&signature.scope, &view.roster)?;
        let own_index = signature.scope.index_of(view.own);
        let id = GroupId(self.series.len());
        self.series.push(Series {
            own_index: own_index.ok_or(GroupError::Outsider { name: view.own })?,
            signature: signature.detached(),
            obstacle: view.obstacle(&participants, 0),
            participants,
            next_round: 0,
            ended: Ended::default(),
            slots: BTreeMap::new(),
        });
        self.ids.insert(self.series[id.0].signature.clone(), id);
        Ok(id)
    }

    pub(super) fn enter(
        &mut self,
        group: GroupId,
        purpose: Purpose,
        contribution: &[u8],
        deadline: Option<Duration>,
        view: &View,
        links: &mut Links,
    ) -> Result<FenceId, GroupError> {
        let series = &mut self.series[group.0];
        let round = series.next_round;
        if series.obstacle.is_none() && !series.ended.admits(round) {
            return Err(GroupError::TooManyFences);
        }
        series.next_round += 1;
        if series.ended.contains(round) {
            return Ok(FenceId { group, round });
        }
        if let Some(obstacle) = series.obstacle {
            series.slots.insert(round, Slot::Ended(Err(obstacle)));
            return Ok(FenceId { group, round });
        }
        let mut frame = Bytes::new();
        if !contribution.is_empty() {
            let mut bytes = Vec::new();
            frames::push(&mut bytes, series.own_index.into(), &[contribution]);
            frame = bytes.into();
        }
        series.slots.insert(round, Slot::Open { purpose, deadline, is_wanted: true });
        self.alarm = self.alarm.into_iter().chain(deadline).min();
        links.send(view.gatherer, series.signature.arrival(view.own, round, purpose, Ok(frame)));
        Ok(FenceId { group, round })
    }

    /// Asks the head to call off each fence whose deadline has passed.
    pub(super) fn handle_time(&mut self, now: Duration, view: &View, links: &mut Links) {
        if self.alarm.take_if(|alarm| *alarm <= now).is_none() {
            return;
        }
        for Series { signature, slots, .. } in &mut self.series {
            for (&round, slot) in slots {
                let Slot::Open { purpose, deadline, .. } = slot else { continue };
                if deadline.take_if(|deadline| *deadline <= now).is_some() {
                    // The first daemon on the way up that lacks somebody fills in the name.
                    let failure = Err(GroupError::TimedOut { missing: Name::INVALID });
                    links
                        .send(view.gatherer, signature.arrival(view.own, round, *purpose, failure));
                }
                self.alarm = self.alarm.into_iter().chain(*deadline).min();
            }
        }
    }

    pub(super) fn handle_release(
        &mut self,
        view: &View,
        Release { signature, round, is_for_first, outcome }: Release,
        reassembler: &mut Reassembler,
        attributes: &mut Attributes,
    ) -> Result<(), GroupError> {
        let group = match self.ids.get(&signature) {
            Some(&group) => group,
            // A replay brings releases to processes that have no part in them.
            None if signature.scope.index_of(view.own).is_none() => return Ok(()),
            None => self.group(view, &signature)?,
        };
        let series = &mut self.series[group.0];
        let is_unwanted = |slot: &Slot| match slot {
            Slot::Open { purpose, is_wanted, .. } => !is_wanted && purpose.kind != FenceKind::Modex,
            _ => false,
        };
        let is_for_others = is_for_first && series.own_index > 0;
        let drops_bytes = is_for_others || series.slots.get(&round).is_some_and(is_unwanted);
        let outcome = match outcome {
            Ok(fragment) if drops_bytes => {
                self.partial = Vec::new();
                fragment.is_last.then(|| Ok(Bytes::new()))
            }
            Ok(fragment) => reassembler.join(view.head, &mut self.partial, fragment)?.map(Ok),
            Err(failure) => Some(Err(failure)),
        };
        let Some(mut outcome) = outcome else { return Ok(()) };
        if series.obstacle.is_some() {
            return Ok(());
        }
        let broken = GroupError::Protocol { name: view.head };
        if series.ended.contains(round) || !series.ended.admits(round) {
            return Err(broken);
        }
        if let (Some(Slot::Open { purpose, .. }), Ok(all)) =
            (series.slots.get(&round), &mut outcome)
            && purpose.kind == FenceKind::Modex
        {
            let all = core::mem::take(all);
            attributes.store_all(&signature.scope, &view.roster, &all).ok_or(broken)?;
        }
        series.ended.insert(round);
        series.end(round, outcome.map(Frames));
        Ok(())
    }

    /// Fails the fences that the view's departures from `first` on, or its abort, rule out.
    pub(super) fn handle_obstacles(&mut self, view: &View, first: usize) {
        for series in self.series.iter_mut().filter(|series| series.obstacle.is_none()) {
            series.obstacle = view.obstacle(&series.participants, first);
            let Some(obstacle) = series.obstacle else { continue };
            let open = series.slots.iter().filter(|(_, slot)| matches!(slot, Slot::Open { .. }));
            for round in Vec::from_iter(open.map(|(&round, _)| round)) {
                series.end(round, Err(obstacle));
            }
        }
    }

    pub(super) fn poll(&mut self, fence: FenceId) -> Option<Result<Frames, GroupError>> {
        let slots = &mut self.series[fence.group.0].slots;
        let Slot::Ended(_) = slots.get(&fence.round)? else { return None };
        let Slot::Ended(outcome) = slots.remove(&fence.round)? else { return None };
        Some(outcome)
    }

    pub(super) fn forget(&mut self, fence: FenceId) {
        match self.series[fence.group.0].slots.get_mut(&fence.round) {
            Some(Slot::Open { is_wanted, .. }) => *is_wanted = false,
            _ => drop(self.poll(fence)),
        }
    }
}

impl Series {
    fn end(&mut self, round: u64, outcome: Result<Frames, GroupError>) {
        let open = self.slots.insert(round, Slot::Ended(outcome));
        if matches!(open, Some(Slot::Open { is_wanted: false, .. })) {
            self.slots.remove(&round);
        }
    }
}

impl Signature {
    fn arrival(
        &self,
        witness: Name,
        round: u64,
        purpose: Purpose,
        outcome: Result<Bytes, GroupError>,
    ) -> Message {
        Message::Arrival(Arrival { signature: self.clone(), round, witness, purpose, outcome })
    }
}
