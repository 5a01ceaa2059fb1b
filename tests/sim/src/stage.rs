//! What all ranks share: virtual time, the links between them, and the truth that they are checked
//! against. A link keeps its own order, and races all others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use bytes::Bytes;
use gabion_core::blocks::Notice;
use gabion_core::group::{Name, Transmit};
use gabion_core::{Head, Rank};

use crate::dice::Dice;
use crate::plan::{Plan, SPAN_US};

pub(crate) enum Packet {
    Group(Name, Transmit),
    Blocks(Head, Vec<u8>),
    Requests(Vec<u8>),
    Replies(Vec<u8>),
    /// The sender is dead, and nothing follows.
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    /// The first packet of a link, by its sender and its receiver, has come to its end.
    Arrival(Rank, Rank),
    Stall(Rank, Rank),
    Release(Rank, Rank),
    Death(Rank),
    Alarm(Rank),
    /// One of a rank's block workers, or of its concentrator's, has done a piece of work.
    Worker(Rank, usize),
    Server(Rank, usize),
}

#[derive(Default)]
struct Link {
    packets: VecDeque<Packet>,
    /// While it is stalled, how many arrivals are overdue.
    overdue_count: Option<u32>,
    is_used: bool,
    is_broken: bool,
}

pub(crate) struct Stage<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) dice: Dice,
    pub(crate) now_us: u64,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    links: Vec<Link>,
    slowness: Vec<u64>,
    pub(crate) dead: BTreeSet<Rank>,
    /// What has happened in this run, for the tally.
    pub(crate) notes: BTreeSet<&'static str>,
    /// Whether a disk has failed for good.
    pub(crate) has_lost_writes: bool,
    /// The part of the file that blocks own, as one serial program would leave it.
    pub(crate) file: Vec<u8>,
    /// The broadcasts, in the order of the first rank to get each.
    pub(crate) casts: Vec<(Name, Bytes)>,
    pub(crate) live_token_count: u64,
}

impl<'a> Stage<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let (mut dice, ranks) = (Dice::new(!plan.seed), (0..plan.rank_count()).map(Rank));
        let nodes =
            Vec::from_iter((0..plan.topology.node_count()).map(|_| dice.one_in(plan.faults.slow)));
        let slowness = |rank| if nodes[plan.topology.node_of(rank).0 as usize] { 25 } else { 1 };
        let mut pairs =
            Vec::from_iter(ranks.clone().flat_map(|from| ranks.clone().map(move |to| (from, to))));
        let mut stage = Self {
            plan,
            dice,
            now_us: 0,
            events: BinaryHeap::new(),
            links: pairs.iter().map(|_| Link::default()).collect(),
            slowness: ranks.map(slowness).collect(),
            dead: BTreeSet::new(),
            notes: BTreeSet::from_iter(nodes.contains(&true).then_some("a slow node")),
            has_lost_writes: false,
            file: vec![0; plan.owned_bytes() as usize],
            casts: Vec::new(),
            live_token_count: 0,
        };
        // Links stall one by one, and are then freed in another order.
        stage.dice.shuffle(&mut pairs);
        pairs.truncate(plan.faults.stall_count as usize);
        let mut at_us = stage.dice.below(SPAN_US);
        for event in [Event::Stall, Event::Release] {
            for &(from, to) in &pairs {
                at_us += 1 + stage.dice.below(40);
                stage.at(at_us, event(from, to));
            }
            stage.dice.shuffle(&mut pairs);
        }
        // Deaths come close together, so that one strikes while another is being dealt with.
        let mut at_us = stage.dice.below(SPAN_US);
        for _ in 0..plan.faults.death_count {
            let victim = Rank(stage.dice.below(plan.rank_count().into()) as u32);
            stage.at(at_us, Event::Death(victim));
            at_us += stage.dice.below(100);
        }
        stage
    }

    pub(crate) fn at(&mut self, time_us: u64, event: Event) {
        self.events.push(Reverse((time_us.max(self.now_us), event)));
    }

    /// Has `event` happen after a little of `rank`'s time, and `wait_us` more.
    pub(crate) fn soon(&mut self, rank: Rank, wait_us: u64, event: Event) {
        let most_us = if self.dice.one_in(30) { 300 } else { 20 };
        let delay_us = (1 + self.dice.below(most_us)) * self.slowness[rank.index()];
        self.at(self.now_us + wait_us + delay_us, event);
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let Reverse((time_us, event)) = self.events.pop()?;
        self.now_us = time_us;
        Some(event)
    }

    fn link(&mut self, from: Rank, to: Rank) -> &mut Link {
        &mut self.links[from.index() * self.slowness.len() + to.index()]
    }

    pub(crate) fn describe(&mut self, event: Event) -> String {
        let Event::Arrival(from, to) = event else { return format!("{event:?}") };
        let packet = match self.link(from, to).packets.front() {
            Some(Packet::Group(from, own)) => format!("{from} tells {} {:x?}", own.to, own.head),
            Some(Packet::Blocks(head, _)) => format!("{:?}", Notice::decode(*head)),
            Some(Packet::Requests(body)) => format!("{} bytes of requests", body.len()),
            Some(Packet::Replies(_)) => "a reply".into(),
            Some(Packet::Broken) => "the link breaks".into(),
            None => "lost".into(),
        };
        format!("{from} to {to}: {packet}")
    }

    pub(crate) fn send(&mut self, from: Rank, to: Rank, packet: Packet) {
        if self.dead.contains(&to) {
            return self.break_link(to, from);
        }
        self.link(to, from).is_used = true;
        self.link(from, to).is_used = true;
        self.link(from, to).packets.push_back(packet);
        self.soon(from, 0, Event::Arrival(from, to));
    }

    fn break_link(&mut self, dead: Rank, to: Rank) {
        if !std::mem::replace(&mut self.link(dead, to).is_broken, true) {
            self.link(dead, to).packets.push_back(Packet::Broken);
            self.soon(to, 0, Event::Arrival(dead, to));
        }
    }

    pub(crate) fn receive(&mut self, from: Rank, to: Rank) -> Option<Packet> {
        let link = self.link(from, to);
        let Some(count) = &mut link.overdue_count else { return link.packets.pop_front() };
        *count += 1;
        self.notes.insert("a stalled link");
        None
    }

    pub(crate) fn stall(&mut self, from: Rank, to: Rank) {
        self.link(from, to).overdue_count = Some(0);
    }

    pub(crate) fn release(&mut self, from: Rank, to: Rank) {
        let count = self.link(from, to).overdue_count.take().unwrap_or(0);
        (0..count).for_each(|_| self.soon(from, 0, Event::Arrival(from, to)));
    }

    /// Loses the last packets of `victim`. Its death is noticed by those that have talked to it, and by
    /// the head, which launched it. If that is the victim, the launch ends for all.
    pub(crate) fn kill(&mut self, victim: Rank) {
        if !self.dead.insert(victim) {
            return;
        }
        for peer in (0..self.plan.rank_count()).map(Rank) {
            let count = self.link(victim, peer).packets.len();
            let kept_count = self.dice.index(count + 1);
            self.link(victim, peer).packets.truncate(kept_count);
            if self.link(victim, peer).is_used || [peer, victim].contains(&Rank::HEAD) {
                self.break_link(victim, peer);
            }
        }
    }
}
