//! Virtual time, and the links between the processes. A link keeps its own order, and races all
//! others.
//!
//! Each process is a thread, but only one runs at a time. When it waits, it plays events until one
//! of them wakes a process, and hands over to that. If no event is left then, the job hangs. A dead
//! process gets no turn, and so cleans nothing up, until the job has been judged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::sync::Arc;

use gabion::Rank;
use gabion::simulation::{Medium, Packet};
use gabion_tests::mix;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::dice::Dice;
use super::plan::Plan;

/// A run with more events than this is taken to go on for ever.
const MAX_EVENT_COUNT: u64 = 1_000_000;
/// A process that looks for packets has been computing for a while, once in this many looks.
const DELAY_RATE: u64 = 4;
const IO_CHANNEL: u32 = 3;
const GRANT_LABEL: u64 = 7;

/// A world, a sending process and a receiving one.
type LinkId = (usize, usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The first packet of a link has come to its end.
    Arrival(LinkId),
    /// The links of all worlds from one process to another stop, or go on.
    Stall(usize, usize),
    Release(usize, usize),
    Death(usize),
    /// A process has done with its computing.
    Return(usize),
    /// Something other than a packet has happened for a process that waits.
    News(usize),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Status {
    #[default]
    Computing,
    Waiting,
    Ended,
}

#[derive(Default)]
struct Process {
    status: Status,
    is_dead: bool,
    slowness: u64,
    /// By world.
    inboxes: BTreeMap<usize, Vec<(Rank, Packet)>>,
}

impl Process {
    fn is_at_work(&self) -> bool {
        !self.is_dead && self.status != Status::Ended
    }
}

#[derive(Default)]
struct World {
    /// The process of each rank.
    members: Vec<usize>,
    /// Whether each process that is leaving wants a successor.
    wishes: BTreeMap<usize, bool>,
    /// Whether all do, once that is known. The successor is the next world.
    agreement: Option<bool>,
}

struct State {
    dice: Dice,
    now_us: u64,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    event_count: u64,
    links: BTreeMap<LinkId, VecDeque<Packet>>,
    /// For each pair of processes that is stalled, the arrivals that are overdue.
    stalls: BTreeMap<(usize, usize), Vec<LinkId>>,
    processes: Vec<Process>,
    worlds: Vec<World>,
    /// The process whose turn it is, until the job has ended or hangs.
    running: Option<usize>,
    /// Whether all processes may run, to get only errors and end.
    is_released: bool,
    outlives_deaths: bool,
    is_traced: bool,
    record: Record,
}

/// What has happened in a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record {
    pub(super) notes: BTreeSet<&'static str>,
    pub(super) dead: BTreeSet<usize>,
    pub(super) has_hung: bool,
    /// Of every packet and its time.
    digest: u64,
}

pub(super) struct Network {
    state: Mutex<State>,
    /// By process.
    turns: Vec<Condvar>,
    end: Condvar,
}

/// One process's handle on the network, in one world.
#[derive(Clone)]
pub(super) struct Host {
    network: Arc<Network>,
    process: usize,
    world: usize,
}

impl Network {
    pub(super) fn new(plan: &Plan, is_traced: bool) -> Arc<Self> {
        let (count, mut dice) = (plan.rank_count as usize, Dice::new(!plan.seed));
        let slowness = |_| if dice.one_in(plan.faults.slow_rate) { 25 } else { 1 };
        let process = |slowness| Process { slowness, ..Process::default() };
        let mut state = State {
            processes: (0..count).map(slowness).map(process).collect(),
            dice,
            now_us: 0,
            events: BinaryHeap::new(),
            event_count: 0,
            links: BTreeMap::new(),
            stalls: BTreeMap::new(),
            worlds: vec![World { members: (0..count).collect(), ..World::default() }],
            running: None,
            is_released: false,
            outlives_deaths: plan.faults.death_count > 0,
            is_traced,
            record: Record::default(),
        };
        if state.processes.iter().any(|process| process.slowness > 1) {
            state.record.notes.insert("a slow rank");
        }
        state.plan_faults(plan);
        (0..count).for_each(|process| state.soon(process, Event::Return(process)));
        state.play();
        Arc::new(Self {
            end: Condvar::new(),
            state: Mutex::new(state),
            turns: (0..count).map(|_| Condvar::new()).collect(),
        })
    }

    /// Runs `work` as `process`, when its turn has come.
    pub(super) fn run<T>(self: &Arc<Self>, process: usize, work: impl FnOnce(Host) -> T) -> T {
        self.await_turn(&mut self.state.lock(), process);
        let value = work(Host { network: self.clone(), process, world: 0 });
        let mut state = self.state.lock();
        state.processes[process].status = Status::Ended;
        self.hand_over(&mut state);
        value
    }

    /// Waits for the job's end, runs `look`, and then lets the processes go that are left.
    pub(super) fn finish<T>(&self, look: impl FnOnce() -> T) -> (Record, T) {
        let mut state = self.state.lock();
        self.end.wait_while(&mut state, |state| state.running.is_some());
        let outcome = (state.record.clone(), look());
        state.is_released = true;
        self.turns.iter().for_each(|turn| _ = turn.notify_one());
        outcome
    }

    fn pause(&self, state: &mut MutexGuard<'_, State>, process: usize, status: Status) {
        state.processes[process].status = status;
        self.hand_over(state);
        self.await_turn(state, process);
    }

    fn hand_over(&self, state: &mut State) {
        if state.is_released {
            return;
        }
        state.play();
        match state.running {
            Some(process) => _ = self.turns[process].notify_one(),
            None => _ = self.end.notify_one(),
        }
    }

    fn await_turn(&self, state: &mut MutexGuard<'_, State>, process: usize) {
        let must_wait = |state: &mut State| state.running != Some(process) && !state.is_released;
        self.turns[process].wait_while(state, must_wait);
    }
}

impl State {
    fn plan_faults(&mut self, plan: &Plan) {
        let count = self.processes.len();
        for _ in 0..plan.faults.stall_count {
            let (from, to) = (self.dice.index(count), self.dice.index(count));
            let start_us = self.dice.below(plan.span_us());
            let end_us = start_us + 1 + self.dice.below(500);
            self.events.extend(
                [(start_us, Event::Stall(from, to)), (end_us, Event::Release(from, to))]
                    .map(Reverse),
            );
        }
        // Deaths come close together, so that one strikes while another is being dealt with.
        let mut at_us = self.dice.below(plan.span_us());
        for _ in 0..plan.faults.death_count {
            self.events.push(Reverse((at_us, Event::Death(self.dice.index(count)))));
            at_us += self.dice.below(300);
        }
    }

    /// Has `event` happen after a little of the time of `process`.
    fn soon(&mut self, process: usize, event: Event) {
        let most_us = if self.dice.one_in(30) { 300 } else { 20 };
        let delay_us = (1 + self.dice.below(most_us)) * self.processes[process].slowness;
        self.events.push(Reverse((self.now_us + delay_us, event)));
    }

    /// Plays events until one gives a process its turn.
    fn play(&mut self) {
        self.running = None;
        while self.running.is_none() && self.processes.iter().any(Process::is_at_work) {
            self.event_count += 1;
            let next = self.events.pop().filter(|_| self.event_count < MAX_EVENT_COUNT);
            let Some(Reverse((time_us, event))) = next else {
                return self.record.has_hung = true;
            };
            self.now_us = time_us;
            if self.is_traced && !matches!(event, Event::Arrival(_)) {
                println!("{time_us:7} µs {event:?}");
            }
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival(link) => self.deliver(link),
            Event::Stall(from, to) => _ = self.stalls.entry((from, to)).or_default(),
            Event::Release(from, to) => {
                for link in self.stalls.remove(&(from, to)).unwrap_or_default() {
                    self.soon(from, Event::Arrival(link));
                }
            }
            Event::Death(victim) => self.kill(victim),
            Event::Return(process) if self.processes[process].is_dead => {}
            Event::Return(process) => self.running = Some(process),
            Event::News(process) => self.wake(process),
        }
    }

    fn wake(&mut self, process: usize) {
        if let Process { status: Status::Waiting, is_dead: false, .. } = self.processes[process] {
            self.running = Some(process);
        }
    }

    fn send(&mut self, link: LinkId, packet: Packet) {
        self.links.entry(link).or_default().push_back(packet);
        self.soon(link.1, Event::Arrival(link));
    }

    fn deliver(&mut self, link @ (world, from, to): LinkId) {
        if let Some(overdue) = self.stalls.get_mut(&(from, to)) {
            self.record.notes.insert("a stalled link");
            return overdue.push(link);
        }
        let Some(packet) = self.links.entry(link).or_default().pop_front() else { return };
        let (channel, head, bytes) = packet.outline();
        if self.is_traced {
            println!(
                "{:7} µs {link:?} on channel {channel}: {head:x?}, {bytes} bytes",
                self.now_us
            );
        }
        if (channel, head[0]) == (IO_CHANNEL, GRANT_LABEL) {
            self.record.notes.insert("a grant");
        }
        let facts = [self.now_us, from as u64, to as u64, channel.into()].into_iter().chain(head);
        self.record.digest = facts.fold(self.record.digest, |all, fact| mix(all ^ fact));
        let sender = self.rank_of(world, from);
        self.processes[to].inboxes.entry(world).or_default().push((sender, packet));
        self.wake(to);
    }

    fn rank_of(&self, world: usize, process: usize) -> Rank {
        let members = &self.worlds[world].members;
        Rank(members.iter().position(|&member| member == process).expect("it is a member") as u32)
    }

    /// Loses some of the last packets on each link from `victim`, and then tells every rank.
    fn kill(&mut self, victim: usize) {
        let Process { status, is_dead, .. } = &mut self.processes[victim];
        if *status == Status::Ended || std::mem::replace(is_dead, true) {
            return;
        }
        self.record.dead.insert(victim);
        self.record.notes.insert(if victim == 0 { "a dead head" } else { "a dead rank" });
        for world in 0..self.worlds.len() {
            let members = self.worlds[world].members.clone();
            for &peer in members.iter().filter(|&&peer| peer != victim && members.contains(&victim))
            {
                let packets = self.links.entry((world, victim, peer)).or_default();
                packets.truncate(self.dice.index(packets.len() + 1));
                self.send((world, victim, peer), Packet::loss());
            }
            self.agree(world);
        }
    }

    /// Ends the agreement of a world, if all its ranks that live have joined it.
    fn agree(&mut self, world: usize) {
        let World { members, wishes, agreement } = &mut self.worlds[world];
        let mut living = members.clone();
        living.retain(|&process| !self.processes[process].is_dead);
        if agreement.is_some() || !living.iter().all(|process| wishes.contains_key(process)) {
            return;
        }
        *agreement = Some(living.iter().all(|process| wishes[process]));
        for &process in living.iter() {
            self.soon(process, Event::News(process));
        }
        self.worlds.push(World { members: living, ..World::default() });
    }
}

impl Host {
    pub(super) fn note(&self, note: &'static str) {
        self.network.state.lock().record.notes.insert(note);
    }

    /// Creates new dice, which follow from the seed.
    pub(super) fn dice(&self) -> Dice {
        Dice::new(self.network.state.lock().dice.roll())
    }
}

impl Medium for Host {
    fn place(&self) -> (Rank, u32) {
        let state = self.network.state.lock();
        (state.rank_of(self.world, self.process), state.worlds[self.world].members.len() as u32)
    }

    fn send(&self, to: Rank, packet: Packet) {
        let mut state = self.network.state.lock();
        let link = (self.world, self.process, state.worlds[self.world].members[to.index()]);
        if !state.is_released {
            state.send(link, packet);
        }
    }

    fn receive(&self) -> Option<Vec<(Rank, Packet)>> {
        let mut state = self.network.state.lock();
        if !state.is_released && state.dice.one_in(DELAY_RATE) {
            state.soon(self.process, Event::Return(self.process));
            self.network.pause(&mut state, self.process, Status::Computing);
        }
        let packets = state.processes[self.process].inboxes.remove(&self.world);
        (!state.is_released).then(|| packets.unwrap_or_default())
    }

    fn await_event(&self) {
        let mut state = self.network.state.lock();
        let World { wishes, agreement, .. } = &state.worlds[self.world];
        let may_leave = agreement.is_some() && wishes.contains_key(&self.process);
        if !may_leave && !state.is_released {
            self.network.pause(&mut state, self.process, Status::Waiting);
        }
    }

    fn poll_leave(&self, wants_successor: bool) -> Option<bool> {
        let mut state = self.network.state.lock();
        if !state.outlives_deaths || state.is_released {
            return Some(false);
        }
        state.worlds[self.world].wishes.insert(self.process, wants_successor);
        state.agree(self.world);
        state.worlds[self.world].agreement
    }

    fn successor(&self) -> Box<dyn Medium> {
        Box::new(Self { world: self.world + 1, ..self.clone() })
    }
}
