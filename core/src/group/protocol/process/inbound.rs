//! What a process does with the packets of others, and with news of their loss.

use alloc::collections::BTreeSet;

use bytes::Bytes;

use super::{Process, Result};
use crate::Head;
use crate::group::protocol::fetches::FetchId;
use crate::group::protocol::fragment::Fragmenter;
use crate::group::protocol::message::{Arrival, Departure, Entry, Message, Release};
use crate::group::{FenceKind, GroupError, JobId, Name};

impl Process {
    /// Takes a packet that `from` sent. One that breaks the protocol ends this process.
    pub fn handle_packet(&mut self, from: Name, head: Head, body: Bytes) {
        let message = Message::decode(head, body).ok_or(GroupError::Protocol { name: from });
        if self.end.is_none() {
            let outcome = message.and_then(|message| self.handle_message(from, message));
            self.conclude(outcome);
            self.settle();
        } else if !matches!(message, Ok(Message::Ended(_))) {
            self.links.send(from, self.ended_message());
        }
    }

    /// Takes the news that `name` is dead. A repeat is harmless.
    pub fn handle_loss(&mut self, name: Name) {
        if self.end.is_none() {
            let outcome = self.report(Departure { name, is_lost: true });
            self.conclude(outcome);
            self.settle();
        }
    }

    /// Ends the process where it stands, and drops what it has not sent. The others learn of that
    /// as they would from a broken connection.
    pub fn halt(&mut self) {
        if self.end.is_none() {
            self.links.transmits.clear();
            self.handle_loss(self.view.own);
        }
    }

    /// Ends the process if `outcome` is an error, and tells all processes that may be waiting for
    /// it.
    fn conclude(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        self.end = Some(error);
        let callers = self.sequencer.iter().flat_map(|sequencer| sequencer.callers.iter().copied());
        let above = self.view.parent.unwrap_or(self.view.head);
        for name in BTreeSet::from_iter(self.relay.children().chain(callers).chain([above])) {
            self.links.send(name, self.ended_message());
        }
    }

    fn ended_message(&self) -> Message {
        let is_head_lost = self.end == Some(GroupError::HeadLost);
        Message::Ended(if is_head_lost { self.view.head } else { self.view.own })
    }

    /// Does all that needs no other process. The head applies what it has numbered before it looks
    /// at anything else, so no decision rests on a view that is out of date.
    pub(super) fn settle(&mut self) {
        while self.end.is_none() {
            let outcome = if let Some(entry) = self.sequencer.as_mut().and_then(|s| s.poll_entry())
            {
                self.apply(self.relay.applied + 1, entry)
            } else if let Some(message) = self.links.loopback.pop_front() {
                self.handle_message(self.view.own, message)
            } else {
                return;
            };
            self.conclude(outcome);
        }
    }

    fn handle_message(&mut self, from: Name, message: Message) -> Result<()> {
        let broken = GroupError::Protocol { name: from };
        let is_local = |name| self.view.daemon_of(name) == Some(self.view.own);
        match message {
            Message::Entry { .. } if self.view.parent.is_none() => return Err(broken),
            Message::Entry { number, entry } if number > self.relay.applied => {
                return self.apply(number, entry);
            }
            Message::Entry { .. } => {}
            // During an abort a child gets entries from the head, and so may overtake its parent.
            Message::Ack(number) if number > self.relay.applied => {
                return if self.view.is_head() { Err(broken) } else { Ok(()) };
            }
            Message::Ack(number) => {
                self.relay.handle_ack(from, number);
                self.acknowledge();
            }
            Message::Arrival(arrival) => {
                if let Some(report) = self.gather.handle_arrival(&self.view, from, arrival)? {
                    self.pass_up(report);
                }
            }
            Message::Submit(entry) => return self.handle_submission(from, entry),
            Message::Confirm(count) => {
                if !self.outbox.handle_confirm(count) {
                    return Err(broken);
                }
                self.outbox.pump(&self.view, &mut self.links);
            }
            Message::Ended(name) => return self.report(Departure { name, is_lost: true }),
            Message::Commit(pairs) if is_local(from) => {
                self.modex_server.commit(from, pairs);
                self.modex_server.answer(from, &self.view, &mut self.links);
            }
            Message::Fetch { serial, owner } if is_local(owner) => {
                self.modex_server.ask(owner, from, serial);
                self.modex_server.answer(owner, &self.view, &mut self.links);
            }
            Message::Commit(_) | Message::Fetch { .. } => return Err(broken),
            Message::Fetched { serial, owner, outcome } => {
                let ending = outcome.as_ref().map(drop).map_err(|&error| error);
                let was_awaited = self.fetches.end(owner, FetchId(serial), ending);
                if was_awaited && let Ok(pairs) = outcome {
                    self.attributes.store(owner, &pairs).ok_or(broken)?;
                }
            }
        }
        Ok(())
    }

    /// Takes an entry that `from` wants the head to publish. A daemon passes departures on.
    fn handle_submission(&mut self, from: Name, entry: Entry) -> Result<()> {
        if let Entry::Departures(all) = entry {
            if let Some(sequencer) = &mut self.sequencer {
                sequencer.callers.insert(from);
            }
            for departure in all {
                self.report(departure)?;
            }
            return Ok(());
        }
        let broken = GroupError::Protocol { name: from };
        let Some(sequencer) = &mut self.sequencer else { return Err(broken) };
        if self.view.departure(from).is_some() {
            return Ok(());
        }
        match entry {
            Entry::Checkpoint => sequencer.checkpoint(),
            Entry::Release(_) => return Err(broken),
            entry => {
                let is_tool = self.view.roster.node_of(from).is_none();
                if is_tool {
                    sequencer.callers.insert(from);
                }
                sequencer.publish(entry);
            }
        }
        Ok(())
    }

    /// Acts on a departure that the head has not made known yet.
    fn report(&mut self, departure: Departure) -> Result<()> {
        let Departure { name, is_lost } = departure;
        let is_own_or_daemon =
            name == self.view.own || Some(name) == self.view.daemon_of(self.view.own);
        if is_lost && name == self.view.head {
            return Err(GroupError::HeadLost);
        } else if is_lost && is_own_or_daemon {
            return Err(GroupError::Lost { name });
        } else if !self.view.is_news(departure) {
            return Ok(());
        }
        match &mut self.sequencer {
            Some(sequencer) => sequencer.handle_departure(departure),
            None => {
                let notice = Entry::Departures(alloc::vec![departure]);
                self.links.send(self.view.head, Message::Submit(notice));
            }
        }
        if !name.job.is_daemons() {
            self.relay.give_up(name);
            self.acknowledge();
        }
        Ok(())
    }

    /// Sends a subtree's arrival to the parent. The head has no parent, and ends the fence instead.
    fn pass_up(&mut self, arrival: Arrival) {
        let Some(sequencer) = &mut self.sequencer else {
            let parent = self.view.parent.unwrap_or(self.view.head);
            return self.links.send(parent, Message::Arrival(arrival));
        };
        let Arrival { signature, round, purpose, outcome, .. } = arrival;
        let is_for_first = purpose.kind == FenceKind::Gather;
        let mut outcome =
            outcome.map(|all| Fragmenter::new(all, self.view.has_relays, self.compresses));
        loop {
            let outcome = outcome.as_mut().map(Fragmenter::cut).map_err(|error| *error);
            let release = Release { signature: signature.clone(), round, is_for_first, outcome };
            let is_last = release.is_last();
            sequencer.publish(Entry::Release(release));
            if is_last {
                return;
            }
        }
    }

    /// Passes an entry on, and only then acts on it.
    fn apply(&mut self, number: u64, entry: Entry) -> Result<()> {
        self.relay.applied = number;
        match &entry {
            Entry::Release(release) if self.view.own.job.is_daemons() => self.release(release)?,
            _ if self.relay.is_leaf() => {}
            _ => self.relay.pass_on(self.view.is_head(), &entry, &mut self.links),
        }
        let first = self.view.departures.len();
        let parent = self.view.parent;
        match entry {
            Entry::Cast(cast) if cast.job.covers(self.view.own.job) && !self.has_left => {
                self.inbox.handle_cast(self.view.own, cast, &mut self.reassembler)
            }
            Entry::Release(release) if !self.has_left => self.fences.handle_release(
                &self.view,
                release,
                &mut self.reassembler,
                &mut self.attributes,
            ),
            Entry::Cast(_) | Entry::Release(_) => Ok(()),
            Entry::Checkpoint => {
                self.relay.handle_checkpoint();
                self.acknowledge();
                Ok(())
            }
            Entry::Departures(all) => {
                for departure in all {
                    self.view.depart(departure);
                }
                self.reshape(first, parent)
            }
            Entry::Abort(name) => {
                self.view.abort(name);
                self.reshape(first, parent)
            }
        }
    }

    /// Passes a fence's end to the children that lead to its participants.
    fn release(&mut self, release: &Release) -> Result<()> {
        let Self { view, gather, links, relay, .. } = self;
        let Release { signature, round, is_for_first, .. } = release;
        let sources = gather.handle_release(view, signature, *round, release.is_last())?;
        let packet = Entry::Release(release.clone()).encode(relay.applied);
        let toward_first = is_for_first.then(|| view.child_toward(signature.scope.name(0)));
        for &child in sources.iter().filter(|&&source| source != view.own) {
            match (toward_first, &release.outcome) {
                (Some(toward), Ok(fragment)) if toward != Some(child) => {
                    let without_bytes =
                        Release { outcome: Ok(fragment.without_bytes()), ..release.clone() };
                    let entry = Entry::Release(without_bytes);
                    links.send(child, Message::Entry { number: relay.applied, entry });
                }
                _ => links.send_encoded(child, packet.clone()),
            }
        }
        relay.keep(view.is_head(), JobId::ANY, packet);
        Ok(())
    }

    /// Follows a change of the view, whose departures from `first` on are new.
    fn reshape(&mut self, first: usize, old_parent: Option<Name>) -> Result<()> {
        let Self { view, links, .. } = self;
        if let Some(daemon) = view.daemon_of(view.own)
            && view.is_lost(daemon)
        {
            return Err(GroupError::Lost { name: daemon });
        }
        if view.is_lost(view.own) {
            return Err(GroupError::Lost { name: view.own });
        }
        self.relay.reshape(view.children(), links);
        // An abort makes the head adopt members whose daemons have already given them up.
        let leavers = self.sequencer.iter().flat_map(|sequencer| &sequencer.leavers);
        for leaver in leavers.filter(|leaver| !leaver.name.job.is_daemons()) {
            self.relay.give_up(leaver.name);
        }
        self.fences.handle_obstacles(view, first);
        self.fetches.handle_departures(view);
        for &Departure { name, .. } in &view.departures[first..] {
            self.inbox.handle_departure(name);
            self.modex_server.answer(name, view, links);
        }
        let has_moved = view.parent.is_some() && view.parent != old_parent;
        if has_moved && let Some(parent) = view.parent {
            links.send(parent, Message::Ack(self.relay.stable));
        }
        for report in self.gather.reshape(view, first, has_moved) {
            self.pass_up(report);
        }
        self.acknowledge();
        Ok(())
    }

    /// Acknowledges the checkpoints that the whole subtree has passed.
    fn acknowledge(&mut self) {
        if !self.relay.poll_stable() {
            return;
        }
        let stable = self.relay.stable;
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.handle_stable(stable, &mut self.links);
        } else if let Some(parent) = self.view.parent {
            self.links.send(parent, Message::Ack(stable));
        }
    }
}
