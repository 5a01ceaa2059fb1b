//! A launch of real processes on a simulated network.

mod bounds;
mod calls;
mod delivery;
mod losses;
mod original;
mod program;
mod violations;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use gabion_core::driver::group::{FenceId, Process, Roster, Scope, Transmit};
use gabion_core::group::{DaemonIndex, FenceKind, GroupError, JobId, Mode, ModeRule, Name, Tag};

use crate::network::Network;

const DAEMONS: JobId = JobId::new(0, 0);
const A: JobId = JobId::new(0, 1);
const B: JobId = JobId::new(0, 2);
const HEAD: Name = DAEMONS.process(0);
const TOOL: Name = JobId::new(9, 1).process(0);
const TAG: Tag = Tag(2);
const MODES: [Mode; 8] = [
    Mode::Direct,
    Mode::Linear,
    Mode::Chain,
    Mode::Binomial,
    Mode::Radix(1),
    Mode::Radix(2),
    Mode::Radix(3),
    Mode::Radix(64),
];

struct Launch {
    roster: Arc<Roster>,
    processes: BTreeMap<Name, Process>,
    network: Network<Name, Transmit>,
    /// The sender, the receiver and the length of each packet that has arrived.
    traffic: Vec<(Name, Name, usize)>,
}

impl Launch {
    /// Creates a launch. `a` and `b` are the nodes of the members of two jobs.
    fn new(rule: impl Into<ModeRule>, node_count: u32, [a, b]: [&[u32]; 2], seed: u64) -> Self {
        let (mut roster, rule) = (Roster::new(0, node_count), rule.into());
        for (number, nodes) in [(1, a), (2, b)].into_iter().filter(|job| !job.1.is_empty()) {
            roster.add_job(number, nodes.iter().copied().map(DaemonIndex).collect()).unwrap();
        }
        let (roster, network) = (Arc::new(roster), Network::new(seed));
        let mut launch = Self { roster, processes: BTreeMap::new(), network, traffic: Vec::new() };
        for name in [DAEMONS, A, B].map(|job| launch.names(job)).concat().into_iter().chain([TOOL])
        {
            launch.processes.insert(name, Process::new(name, launch.roster.clone(), rule).unwrap());
        }
        launch
    }

    /// Creates a launch of seven nodes. Under radix 2, daemon 1 is a relay without members.
    fn small(rule: impl Into<ModeRule>, seed: u64) -> Self {
        Self::new(rule, 7, [&[0, 3, 3, 5, 6, 2], &[4, 0, 5]], seed)
    }

    fn names(&self, job: JobId) -> Vec<Name> {
        (0..self.roster.job_size(job).unwrap_or(0)).map(|vpid| job.process(vpid)).collect()
    }

    fn act<T>(&mut self, name: Name, step: impl FnOnce(&mut Process) -> T) -> T {
        let process = self.processes.get_mut(&name).unwrap();
        let value = step(process);
        while let Some(transmit) = process.poll_transmit() {
            self.network.send(name, transmit.to, transmit);
        }
        value
    }

    /// Delivers one packet, and returns its receiver.
    fn step(&mut self) -> Option<Name> {
        let (from, to, Transmit { head, body, .. }) = self.network.next()?;
        self.traffic.push((from, to, body.len()));
        self.act(to, |process| process.handle_packet(from, head, body));
        Some(to)
    }

    fn settle(&mut self) {
        while self.step().is_some() {}
    }

    fn kill(&mut self, name: Name) {
        let ends = self.network.cut(name);
        self.act(name, Process::halt);
        // A connection that loses packets breaks, and a dead process's answer to anything says so.
        for end in ends {
            self.act(name, |dead| dead.handle_packet(end, [0; 4], Bytes::new()));
        }
    }

    fn xcast(&mut self, from: Name, job: JobId, bytes: impl Into<Bytes>) {
        self.act(from, |process| process.xcast(job, TAG, bytes.into())).unwrap();
    }

    /// Takes all that `name` has received on `tag`.
    fn received(&mut self, name: Name, tag: Tag) -> Vec<(Name, Bytes)> {
        let process = self.processes.get_mut(&name).unwrap();
        let next = || process.poll_message(Name::ANY, tag).ok().flatten();
        std::iter::from_fn(next).map(|delivery| (delivery.from, delivery.bytes)).collect()
    }

    fn enter(&mut self, name: Name, scope: &Scope, kind: FenceKind, bytes: &[u8]) -> FenceId {
        self.act(name, |process| {
            let group = process.group(scope.clone(), 0).unwrap();
            process.enter(group, kind.into(), bytes, None).unwrap()
        })
    }

    /// Returns the contributions of `count` participants, if the fence has ended.
    fn outcome(&mut self, name: Name, fence: FenceId, count: usize) -> Option<Outcome> {
        let frames = self.act(name, |process| process.poll_fence(fence))?;
        Some(frames.map(|all| all.sorted(count as u32).unwrap().iter().map(Vec::from).collect()))
    }

    /// Has all of `job` enter one fence, and returns their outcomes.
    fn fence(
        &mut self,
        job: JobId,
        kind: FenceKind,
        bytes: impl Fn(Name) -> Vec<u8>,
    ) -> Vec<Outcome> {
        let (names, scope) = (self.names(job), Scope::job(job));
        let fences =
            Vec::from_iter(names.iter().map(|&n| (n, self.enter(n, &scope, kind, &bytes(n)))));
        self.settle();
        fences.into_iter().map(|(name, id)| self.outcome(name, id, names.len()).unwrap()).collect()
    }
}

type Outcome = Result<Vec<Vec<u8>>, GroupError>;

/// Bytes that do not compress.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    (0..).flat_map(|index| gabion_tests::mix(seed << 32 | index).to_le_bytes()).take(len).collect()
}
