//! One process of a launch, as a state machine. This file has what its program can ask of it;
//! `inbound` has what other processes can.

mod inbound;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use bytes::Bytes;

use super::attributes::Attributes;
use super::fences::Fences;
use super::fetches::Fetches;
use super::fragment::{FRAGMENT_BYTES, Fragmenter, Reassembler};
use super::gather::Gather;
use super::inbox::Inbox;
use super::links::Links;
use super::message::{Departure, Entry, Message};
use super::modex_server::ModexServer;
use super::outbox::Outbox;
use super::relay::Relay;
use super::scope::Signature;
use super::sequencer::Sequencer;
use super::view::View;
use super::{
    Delivery, FenceId, FenceKind, FetchId, Frames, GroupError, GroupId, JobId, MAX_MESSAGE_BYTES,
    Mode, ModeRule, Name, Purpose, Roster, Scope, Tag, Transmit,
};

type Result<T> = core::result::Result<T, GroupError>;

/// News of another process. All processes get the same events, in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It died. A daemon's loss is followed by that of each of its members.
    Lost(Name),
    /// It left in good order.
    Left(Name),
}

/// The head, a daemon, a member or a tool, as its name and the roster decide.
///
/// The driver carries each [`Transmit`] to its receiver's [`handle_packet`](Self::handle_packet).
/// A process that ends says so itself. If one dies without a word, the driver must call
/// [`handle_loss`](Self::handle_loss) on each that has exchanged packets with it, or sends it one.
/// A time is the span since any fixed moment.
#[derive(Debug)]
pub struct Process {
    view: View,
    links: Links,
    relay: Relay,
    gather: Gather,
    modex_server: ModexServer,
    /// The sequencer, if this process is the head.
    sequencer: Option<Box<Sequencer>>,
    outbox: Outbox,
    inbox: Inbox,
    reassembler: Reassembler,
    fences: Fences,
    fetches: Fetches,
    attributes: Attributes,
    compresses: bool,
    has_left: bool,
    /// How many of the view's departures [`Self::poll_event`] has yielded.
    event_count: usize,
    /// How many of the view's departures [`Self::poll_message`] has looked at.
    noticed_count: usize,
    end: Option<GroupError>,
}

impl Process {
    /// Creates the process `name`, in a tree of the mode that `rule` picks.
    ///
    /// # Errors
    /// If `name` is neither on the roster nor fit for a tool, which has a job of its own.
    pub fn new(name: Name, roster: Arc<Roster>, rule: ModeRule) -> Result<Self> {
        let is_tool = roster.job_size(name.job).is_none() && !name.job.is_daemons();
        if roster.node_of(name).is_none() && !(is_tool && name.job < JobId::ANY) {
            return Err(GroupError::UnknownProcess { name });
        }
        let mode = rule.select(roster.node_count(), false);
        let view = View::new(name, roster, mode);
        let mut links = Links::new(name);
        let mut relay = Relay::default();
        relay.reshape(view.children(), &mut links);
        Ok(Self {
            sequencer: view.is_head().then(Box::default),
            view,
            links,
            relay,
            gather: Gather::default(),
            modex_server: ModexServer::default(),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            reassembler: Reassembler::default(),
            fences: Fences::default(),
            fetches: Fetches::default(),
            attributes: Attributes::default(),
            compresses: false,
            has_left: false,
            event_count: 0,
            noticed_count: 0,
            end: None,
        })
    }

    /// Sets whether to compress the long messages that this process sends. The default is not to.
    pub fn set_compression(&mut self, packs: bool) {
        self.compresses = packs;
    }

    /// Returns the name of this process.
    pub fn name(&self) -> Name {
        self.view.own
    }

    /// Returns the tree's shape now.
    pub fn mode(&self) -> Mode {
        self.view.mode
    }

    /// Says whether the process still runs.
    ///
    /// # Errors
    /// With what has ended it: the loss of the head, of its daemon or of itself, or a bad packet.
    pub fn check(&self) -> Result<()> {
        self.end.map_or(Ok(()), Err)
    }

    /// Yields the next packet to send. A driver that is about to exit sends these first.
    #[inline]
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.links.transmits.pop_front()
    }

    /// Returns when [`handle_time`](Self::handle_time) is next due.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.fences.alarm.into_iter().chain(self.fetches.deadline()).min()
    }

    /// Acts on the deadlines up to `now`.
    pub fn handle_time(&mut self, now: Duration) {
        self.fences.handle_time(now, &self.view, &mut self.links);
        self.fetches.handle_time(now);
        self.settle();
    }

    /// Broadcasts `bytes` to every live process of `job`, this one too if it is of that job.
    ///
    /// # Errors
    /// If the job is unknown, the tag reserved, or the message too long.
    pub fn xcast(&mut self, job: JobId, tag: Tag, bytes: Bytes) -> Result<()> {
        self.check_active()?;
        if job != JobId::ANY && self.view.roster.job_size(job).is_none() {
            return Err(GroupError::UnknownJob { job });
        } else if tag.is_reserved() {
            return Err(GroupError::ReservedTag { tag });
        } else if bytes.len() as u64 > MAX_MESSAGE_BYTES {
            return Err(GroupError::TooLong { bytes: bytes.len() as u64 });
        }
        if job.covers(self.view.own.job) && self.check_inside().is_ok() {
            self.inbox.own.push_back(bytes.clone());
        }
        let is_far = || self.view.daemon_of(self.view.own) != Some(self.view.head);
        let is_relayed = self.view.has_relays || (bytes.len() > FRAGMENT_BYTES && is_far());
        self.outbox.push(job, tag, Fragmenter::new(bytes, is_relayed, self.compresses));
        self.outbox.pump(&self.view, &mut self.links);
        self.settle();
        Ok(())
    }

    /// Returns whether all broadcasts are on their way. A sender that waits for this stays in its
    /// window.
    pub fn is_sent(&self) -> bool {
        self.outbox.is_sent()
    }

    /// Asks for the acknowledgement of all broadcasts so far, which otherwise comes in batches.
    pub fn flush(&mut self) {
        self.outbox.request_confirmation();
        self.outbox.pump(&self.view, &mut self.links);
        self.settle();
    }

    /// Returns whether every live process is known to have all of this one's broadcasts.
    pub fn is_acknowledged(&self) -> bool {
        self.outbox.is_confirmed()
    }

    /// Takes the oldest broadcast on `tag` whose sender matches `from`.
    ///
    /// # Errors
    /// If there is none and a sender that matches is gone. With a wildcard, each loss is reported
    /// once; a job of which no other process is left is reported every time.
    pub fn poll_message(&mut self, from: Name, tag: Tag) -> Result<Option<Delivery>> {
        if let Some(delivery) = self.inbox.take(from, tag) {
            return Ok(Some(delivery));
        }
        self.check_inside()?;
        let View { own, departures, roster, .. } = &self.view;
        if from.job != JobId::ANY && from.vpid != Name::ANY_VPID {
            // Only a tool can be of another launch.
            if from.job.launch() == own.job.launch() && roster.node_of(from).is_none() {
                return Err(GroupError::UnknownProcess { name: from });
            }
            return self.view.departure(from).map_or(Ok(None), |gone| Err(gone.error()));
        }
        while let Some(gone) = departures.get(self.noticed_count) {
            self.noticed_count += 1;
            if gone.is_lost && from.matches(gone.name) {
                return Err(gone.error());
            }
        }
        let has_ended = |size| {
            let is_silent = |name| name == *own || self.view.departure(name).is_some();
            departures.len() as u32 + 1 >= size
                && (0..size).all(|vpid| is_silent(from.job.process(vpid)))
        };
        if let Some(last) = departures.iter().rfind(|gone| from.matches(gone.name))
            && self.inbox.own.is_empty()
            && roster.job_size(from.job).is_some_and(has_ended)
        {
            return Err(last.error());
        }
        Ok(None)
    }

    /// Yields the next departure.
    pub fn poll_event(&mut self) -> Option<Event> {
        let Departure { name, is_lost } = *self.view.departures.get(self.event_count)?;
        self.event_count += 1;
        Some(if is_lost { Event::Lost(name) } else { Event::Left(name) })
    }

    /// Returns the group for fences among `scope` in `context`. Asking again gives the same group.
    ///
    /// # Errors
    /// If the scope names an unknown job or process, repeats one, or lacks this process.
    pub fn group(&mut self, scope: Scope, context: u32) -> Result<GroupId> {
        self.fences.group(&self.view, &Signature { scope, context })
    }

    /// Enters the next fence of `group`. A modex contributes the staged attributes instead.
    ///
    /// # Errors
    /// If this process has ended, or has too many fences open.
    pub fn enter(
        &mut self,
        group: GroupId,
        purpose: Purpose,
        contribution: &[u8],
        deadline: Option<Duration>,
    ) -> Result<FenceId> {
        self.check_active()?;
        let staged = (purpose.kind == FenceKind::Modex).then(|| self.attributes.staged());
        let contribution = staged.as_deref().unwrap_or(contribution);
        let fence =
            self.fences.enter(group, purpose, contribution, deadline, &self.view, &mut self.links);
        self.settle();
        fence
    }

    /// Yields a fence's outcome once. The frames are empty unless it gathers for this process.
    pub fn poll_fence(&mut self, fence: FenceId) -> Option<Result<Frames>> {
        self.fences.poll(fence).or_else(|| self.end.map(Err))
    }

    /// Says that nobody will ask for a fence's outcome. The fence goes on.
    pub fn forget(&mut self, fence: FenceId) {
        self.fences.forget(fence);
    }

    /// Stages a copy of `value` for later modexes and commits, in place of any under `key`.
    pub fn set_attribute(&mut self, key: &str, value: &[u8]) {
        self.attributes.stage(key, value);
    }

    /// Returns the value that a modex or a fetch stored for `name` under `key`.
    pub fn attribute(&self, name: Name, key: &str) -> Option<Bytes> {
        self.attributes.get(name, key)
    }

    /// Hands the staged attributes to this node's daemon, which serves them to whoever fetches.
    ///
    /// # Errors
    /// If this process has ended, or is a tool.
    pub fn commit(&mut self) -> Result<()> {
        self.check_inside()?;
        let daemon = self.view.daemon_of(self.view.own).unwrap_or(self.view.head);
        self.send(daemon, Message::Commit(Some(self.attributes.staged().into())));
        Ok(())
    }

    /// Drops all staged and stored attributes, and takes back what was committed.
    pub fn purge(&mut self) {
        self.attributes = Attributes::default();
        self.reassembler = Reassembler::default();
        if let Some(daemon) = self.view.daemon_of(self.view.own) {
            self.send(daemon, Message::Commit(None));
        }
    }

    /// Asks for the attributes of `owner`, which are stored as soon as it has committed.
    ///
    /// # Errors
    /// If this process has ended or is a tool, or `owner` is not on the roster.
    pub fn fetch(&mut self, owner: Name, deadline: Option<Duration>) -> Result<FetchId> {
        self.check_inside()?;
        let daemon =
            self.view.daemon_of(owner).ok_or(GroupError::UnknownProcess { name: owner })?;
        let fetch = self.fetches.add(owner, deadline);
        self.fetches.handle_departures(&self.view);
        self.send(daemon, Message::Fetch { serial: fetch.0, owner });
        Ok(fetch)
    }

    /// Yields a fetch's outcome once.
    pub fn poll_fetch(&mut self, fetch: FetchId) -> Option<Result<()>> {
        self.fetches.poll(fetch).or_else(|| self.end.map(Err))
    }

    /// Begins an abort. Every fence fails, and from then on the head sends to each process itself,
    /// starting with whatever is not yet acknowledged, so that no stuck relay can hold it up.
    pub fn abort(&mut self) {
        self.send(self.view.head, Message::Submit(Entry::Abort(self.view.own)));
    }

    /// Leaves in good order, once the own broadcasts are acknowledged. A daemon goes on relaying.
    pub fn leave(&mut self) {
        if !self.has_left {
            self.has_left = true;
            let name = self.view.own;
            let above = self.view.daemon_of(self.view.own);
            let notice = Entry::Departures(alloc::vec![Departure { name, is_lost: false }]);
            (self.inbox, self.reassembler, self.attributes) = Default::default();
            self.send(above.unwrap_or(self.view.head), Message::Submit(notice));
        }
    }

    fn check_active(&self) -> Result<()> {
        self.check()?;
        if self.has_left { Err(GroupError::Left { name: self.view.own }) } else { Ok(()) }
    }

    /// Fails for a tool, which gets no entries and so could not tell if it waited in vain.
    fn check_inside(&self) -> Result<()> {
        self.check_active()?;
        let is_tool = self.view.parent.is_none() && !self.view.is_head();
        if is_tool { Err(GroupError::UnknownProcess { name: self.view.own }) } else { Ok(()) }
    }

    fn send(&mut self, to: Name, message: Message) {
        if self.end.is_none() {
            self.links.send(to, message);
            self.settle();
        }
    }
}
