//! Programs that go through every protocol, and what must hold when they have ended.

use std::time::Duration;

use gabion_core::driver::group::FetchId;
use gabion_core::group::Event;

use super::*;

#[derive(Clone, Debug)]
enum Op {
    Xcast(JobId, Bytes),
    Flush,
    /// Enters without waiting.
    Fence(Scope, FenceKind),
    /// Waits for the fences that are open.
    Join,
    Commit,
    Fetch(Name),
}

#[derive(Default)]
struct Program {
    ops: std::collections::VecDeque<Op>,
    has_begun: bool,
    fetch: Option<FetchId>,
    open: std::collections::VecDeque<(Scope, FenceKind, FenceId)>,
    fences: Vec<(Scope, FenceKind, Outcome)>,
    fetched: Vec<(Name, Result<(), GroupError>)>,
}

pub(super) struct Simulation {
    pub(super) launch: Launch,
    programs: BTreeMap<Name, Program>,
    casts: Vec<(Name, JobId, Bytes)>,
}

fn word(name: Name) -> Vec<u8> {
    name.to_string().repeat(name.vpid as usize % 3).into_bytes()
}

impl Program {
    /// Does what it can of the next step, and says whether that step is over.
    fn advance(&mut self, process: &mut Process, roster: &Roster) -> Option<()> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        process.check().ok()?;
        match self.ops.front()?.clone() {
            Op::Xcast(job, bytes) => process.xcast(job, TAG, bytes).unwrap(),
            Op::Flush => {
                is_first.then(|| process.flush());
                process.is_acknowledged().then_some(())?;
            }
            Op::Fence(scope, kind) => {
                let group = process.group(scope.clone(), 0).unwrap();
                let bytes =
                    if kind == FenceKind::Allgather { word(process.name()) } else { vec![] };
                let fence = process.enter(group, kind.into(), &bytes, None).unwrap();
                self.open.push_back((scope, kind, fence));
            }
            Op::Join => {
                while let Some((scope, kind, fence)) = self.open.front().cloned() {
                    let sorted =
                        process.poll_fence(fence)?.map(|all| all.sorted(scope.len(roster)));
                    let outcome = sorted.map(|all| all.unwrap().iter().map(Vec::from).collect());
                    self.fences.push((scope, kind, outcome));
                    self.open.pop_front();
                }
            }
            Op::Commit => process.commit().unwrap(),
            Op::Fetch(owner) => {
                let fetch = *self.fetch.get_or_insert_with(|| process.fetch(owner, None).unwrap());
                self.fetched.push((owner, process.poll_fetch(fetch)?));
                self.fetch = None;
            }
        }
        self.has_begun = false;
        self.ops.pop_front().map(drop)
    }
}

impl Simulation {
    pub(super) fn start(mode: Mode, seed: u64, long: &Bytes) -> Self {
        let mut launch = Launch::small(mode, seed);
        let list = [B.process(2), A.process(1), A.process(4), DAEMONS.process(3)];
        let (mut programs, mut casts) = (BTreeMap::new(), Vec::new());
        for name in Vec::from_iter(launch.processes.keys().copied()) {
            launch.act(name, |process| process.set_attribute("word", &word(name)));
            let short = |job, index| Op::Xcast(job, format!("{name}, {index}").into());
            let fence = |kind| Op::Fence(Scope::job(name.job), kind);
            let mut ops = match name.job {
                A => vec![fence(FenceKind::Barrier), fence(FenceKind::Allgather), Op::Commit],
                B => vec![Op::Fetch(A.process(name.vpid + 2)), fence(FenceKind::Modex)],
                _ => vec![],
            };
            ops.extend(
                list.contains(&name).then(|| Op::Fence(Scope::list(list), FenceKind::Allgather)),
            );
            ops.push(Op::Join);
            if [HEAD, DAEMONS.process(5), A.process(2), TOOL].contains(&name) {
                ops.insert(0, short(A, 0));
                ops.extend([short(JobId::ANY, 1), short(DAEMONS, 2), Op::Flush]);
            }
            if name == A.process(3) {
                ops.extend([Op::Xcast(A, long.clone()), Op::Flush]);
            }
            ops.extend(
                (name.job == A).then(|| [fence(FenceKind::Modex), Op::Join]).into_iter().flatten(),
            );
            let cast = |op: &Op| {
                if let Op::Xcast(job, bytes) = op {
                    Some((name, *job, bytes.clone()))
                } else {
                    None
                }
            };
            casts.extend(ops.iter().filter_map(cast));
            programs.insert(name, Program { ops: ops.into(), ..Program::default() });
        }
        let mut run = Self { launch, programs, casts };
        for name in Vec::from_iter(run.programs.keys().copied()) {
            run.advance(name);
        }
        run
    }

    fn advance(&mut self, name: Name) {
        let (program, roster) = (self.programs.get_mut(&name).unwrap(), self.launch.roster.clone());
        self.launch.act(name, |process| while program.advance(process, &roster).is_some() {});
    }

    /// Delivers at most `count` packets, and says whether there were so many.
    pub(super) fn go(&mut self, count: usize) -> bool {
        (0..count).all(|_| self.launch.step().map(|name| self.advance(name)).is_some())
    }

    /// Runs to the end, and checks all that the living have seen.
    pub(super) fn check(mut self, killed: &[Name]) {
        assert!(!self.go(100_000), "the packets never end");
        let roster = self.launch.roster.clone();
        let daemon_of = |name| roster.node_of(name).map(|node| roster.daemon(node));
        let is_dead =
            |name| killed.iter().any(|&dead| dead == name || Some(dead) == daemon_of(name));
        let mut living = Vec::new();
        for (&name, process) in
            self.launch.processes.iter().filter(|(name, _)| !killed.contains(name))
        {
            let is_done = self.programs[&name].ops.is_empty();
            match process.check() {
                Ok(()) if killed.contains(&HEAD) => assert!(name == TOOL && is_done),
                Ok(()) => {
                    assert!(!is_dead(name) && is_done, "{name} hangs");
                    living.extend((name != TOOL).then_some(name));
                }
                Err(GroupError::HeadLost) => assert!(killed.contains(&HEAD)),
                Err(error) => {
                    let daemon =
                        daemon_of(name).filter(|&daemon| daemon != HEAD && is_dead(daemon));
                    assert_eq!(Some(error), daemon.map(|name| GroupError::Lost { name }), "{name}");
                }
            }
        }
        self.check_casts(&living, is_dead);
        self.check_fences(&living, is_dead);
        let mut events = living.iter().map(|name| {
            let process = self.launch.processes.get_mut(name).unwrap();
            assert_eq!(process.poll_deadline(), None::<Duration>);
            Vec::from_iter(std::iter::from_fn(|| process.poll_event()))
        });
        let Some(first) = events.next() else { return };
        assert!(events.all(|events| events == first));
        let dead = Vec::from_iter(self.programs.keys().copied().filter(|&name| is_dead(name)));
        assert!(
            first.len() == dead.len()
                && dead.iter().all(|&name| first.contains(&Event::Lost(name)))
        );
    }

    /// Returns all of a job have the same messages in the same order: a prefix of each sender's,
    /// which is all of them if it lives.
    fn check_casts(&mut self, living: &[Name], is_dead: impl Fn(Name) -> bool) {
        let mut by_job = BTreeMap::new();
        for &name in living {
            let received = self.launch.received(name, TAG);
            for &sender in self.programs.keys() {
                let due =
                    self.casts.iter().filter(|cast| cast.0 == sender && cast.1.covers(name.job));
                let due = Vec::from_iter(due.map(|cast| &cast.2));
                let got = Vec::from_iter(received.iter().filter(|m| m.0 == sender).map(|m| &m.1));
                assert!(due.starts_with(&got) && (is_dead(sender) || got.len() == due.len()));
            }
            assert!(*by_job.entry(name.job).or_insert(received.clone()) == received);
        }
    }

    fn check_fences(&self, living: &[Name], is_dead: impl Fn(Name) -> bool) {
        let mut verdicts = std::collections::HashMap::new();
        for name in living {
            let (process, program) = (&self.launch.processes[name], &self.programs[name]);
            let knows = |other| process.attribute(other, "word") == Some(word(other).into());
            for (scope, kind, outcome) in &program.fences {
                let names =
                    Vec::from_iter((0..scope.len(&self.launch.roster)).map(|i| scope.name(i)));
                match (outcome, kind) {
                    (Ok(all), FenceKind::Allgather) => {
                        assert!(names.into_iter().map(word).eq(all.clone()))
                    }
                    (Ok(_), FenceKind::Modex) => assert!(names.into_iter().all(knows)),
                    (Ok(_), _) => {}
                    (Err(GroupError::Lost { name }), _) => {
                        assert!(is_dead(*name) && names.contains(name))
                    }
                    (Err(other), _) => panic!("{other}"),
                }
                assert_eq!(*verdicts.entry((scope, kind.to_string())).or_insert(outcome), outcome);
            }
            for &(owner, outcome) in &program.fetched {
                assert!(if outcome.is_ok() { knows(owner) } else { is_dead(owner) });
            }
        }
    }
}
