//! One rank: its parts, and the program that it runs on them.

use std::collections::VecDeque;
use std::time::Duration;

use gabion_core::Rank;
use gabion_core::blocks::{BlockId, Envelope, Neighbor};
use gabion_core::group::{Event, FenceId, FenceKind, FetchId, GroupError, Name, Scope, Tag};
use gabion_core::io::Fault;

use crate::blocks::Blocks;
use crate::client::Client;
use crate::concentrator::Concentrator;
use crate::dice::Dice;
use crate::disk::Disk;
use crate::launch::Launch;
use crate::plan::{FileOp, JOB, Message, Plan};
use crate::post::Post;
use crate::stage::Stage;

const TAG: Tag = Tag(2);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    Group(GroupError),
    Storage(Fault),
}

#[derive(Debug)]
enum Step {
    Enter(Scope, FenceKind),
    /// Waits for the oldest open fence.
    Join,
    Cast(Vec<u8>),
    Receive,
    Commit,
    Fetch(Name),
    AwaitFetch(Name, FetchId),
    Pass(usize),
    /// Waits until all that this rank has begun is done, and has arrived.
    Settle,
    TurnOver,
    /// Sends a token on a journey of this many hops.
    Launch(u8),
    /// Passes tokens on, without rounds, until all ranks are quiet.
    Relay,
    File(FileOp),
    Flush,
    AwaitFlush,
    Leave,
}

pub(crate) struct Program {
    rank: Rank,
    steps: VecDeque<Step>,
    fences: VecDeque<(Scope, FenceKind, FenceId)>,
    inbox: Vec<Message>,
    received_count: usize,
    pub(crate) failure: Option<Failure>,
    pub(crate) launch: Launch,
    pub(crate) post: Post,
    pub(crate) blocks: Blocks,
    pub(crate) client: Client,
    pub(crate) concentrator: Concentrator,
    pub(crate) disk: Disk,
}

/// What `name` contributes to a fence, or stages as an attribute.
fn word(name: Name, plan: &Plan) -> Vec<u8> {
    Dice::new(plan.seed ^ u64::from(name.vpid))
        .bytes(u64::from(name.vpid % 3) * plan.unit_bytes / 3)
}

/// Each rank makes the same rolls, so that all agree on what is collective.
fn steps(plan: &Plan, rank: Rank) -> VecDeque<Step> {
    let (dice, all) = (&mut Dice::new(plan.seed << 1 | 1), || Scope::job(JOB));
    let names = Vec::from_iter((0..plan.rank_count()).map(|vpid| JOB.process(vpid)));
    let (own, mut steps, mut cast_count) = (names[rank.index()], vec![Step::Commit], 0u8);
    let barrier = || [Step::Settle, Step::Enter(all(), FenceKind::Barrier), Step::Join];
    for round in 0..plan.turns.len() {
        let (mut some, len) = (names.clone(), dice.below(4 * plan.unit_bytes));
        dice.shuffle(&mut some);
        some.truncate(1 + dice.index(names.len()));
        let kind = dice.pick(&[FenceKind::Allgather, FenceKind::Gather, FenceKind::Modex]);
        for &sender in some.iter().take(dice.index(4)) {
            let mut bytes = dice.bytes(len + 1);
            (bytes[0], cast_count) = (cast_count, cast_count + 1);
            steps.extend((sender == own).then_some(Step::Cast(bytes)));
        }
        steps.extend((some[0] == own).then_some(Step::Fetch(dice.pick(&names))));
        // This fence stays open while the blocks run.
        steps.extend(some.contains(&own).then(|| Step::Enter(Scope::list(some.clone()), kind)));
        steps.push(Step::Pass(round));
        steps.extend(some.contains(&own).then_some(Step::Join));
        steps.extend(barrier().into_iter().chain([Step::TurnOver]));
    }
    let (hop_counts, total) =
        (Vec::from_iter(names.iter().map(|_| dice.below(6))), plan.owned_bytes() + dice.below(99));
    steps.extend([Step::Launch(hop_counts[rank.index()] as u8), Step::Relay]);
    steps.extend((rank == Rank::HEAD).then_some(Step::File(FileOp::SetSize(total))));
    steps.extend(barrier());
    let region = u64::from(rank.0 % plan.block_count()) * plan.unit_bytes;
    steps
        .extend([FileOp::Size(Some(total)), FileOp::Read(region, plan.unit_bytes)].map(Step::File));
    steps.extend((0..cast_count).map(|_| Step::Receive).chain([Step::Flush]));
    steps.into_iter().chain(barrier()).chain([Step::Leave]).collect()
}

impl std::fmt::Display for Program {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?}, after {:?}", self.steps.front(), self.failure)
    }
}

impl Program {
    pub(crate) fn new(rank: Rank, stage: &mut Stage<'_>) -> Self {
        let mut launch = Launch::new(rank, stage);
        launch.member.set_attribute("word", &word(launch.member.name(), stage.plan));
        Self {
            rank,
            steps: steps(stage.plan, rank),
            fences: VecDeque::new(),
            inbox: Vec::new(),
            received_count: 0,
            failure: None,
            launch,
            post: Post::new(rank, stage.plan.window_bytes),
            blocks: Blocks::new(rank, stage),
            client: Client::default(),
            concentrator: Concentrator::new(rank),
            disk: Disk::new(stage),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.steps.is_empty()
    }

    /// Does all that it can now.
    pub(crate) fn advance(&mut self, stage: &mut Stage<'_>) {
        while let Some(step) = self.steps.pop_front() {
            let outcome = match self.attempt(&step, stage) {
                Ok(false) => self.obstacle().map(|()| false),
                outcome => outcome,
            };
            match outcome {
                Ok(true) => {}
                Ok(false) => {
                    self.steps.push_front(step);
                    break;
                }
                Err(_) if self.failure.is_some() => self.steps.clear(),
                Err(failure) => self.give_up(failure, stage),
            }
        }
        self.blocks.employ(&mut self.post, stage);
        self.client.flush(self.rank, stage);
        self.launch.flush(stage);
    }

    /// Why waiting is in vain. Only the group tells a rank what has become of the others.
    fn obstacle(&mut self) -> Result<(), Failure> {
        self.launch.member.check().map_err(Failure::Group)?;
        match (self.blocks.fault.or(self.client.fault), self.launch.member.poll_event()) {
            _ if self.failure.is_some() => Ok(()),
            (Some(fault), _) => Err(Failure::Storage(fault)),
            (_, Some(Event::Lost(name))) => Err(Failure::Group(GroupError::Lost { name })),
            (_, Some(Event::Left(name))) => Err(Failure::Group(GroupError::Left { name })),
            _ => Ok(()),
        }
    }

    /// A rank that has failed still relays and serves.
    fn give_up(&mut self, failure: Failure, stage: &mut Stage<'_>) {
        self.failure = Some(failure);
        self.fences.drain(..).for_each(|(.., fence)| self.launch.member.forget(fence));
        if stage.dice.one_in(3) {
            self.launch.member.abort();
        }
        self.steps = [Step::Flush, Step::Leave].into();
    }

    /// Says whether the step is over.
    fn attempt(&mut self, step: &Step, stage: &mut Stage<'_>) -> Result<bool, Failure> {
        let (plan, member) = (stage.plan, &mut self.launch.member);
        let deadline =
            plan.faults.timeout_us.map(|time| Duration::from_micros(stage.now_us + time));
        match step {
            Step::Enter(scope, kind) => {
                let bytes = if *kind == FenceKind::Barrier {
                    Vec::new()
                } else {
                    word(member.name(), plan)
                };
                self.enter(scope.clone(), *kind, &bytes, deadline)?;
            }
            Step::Join => return self.join(plan),
            Step::Cast(bytes) => {
                member.xcast(JOB, TAG, bytes.clone().into()).map_err(Failure::Group)?
            }
            Step::Receive => return self.receive(stage),
            Step::Commit => member.commit().map_err(Failure::Group)?,
            &Step::Fetch(owner) => {
                let fetch = member.fetch(owner, deadline).map_err(Failure::Group)?;
                self.steps.push_front(Step::AwaitFetch(owner, fetch));
            }
            &Step::AwaitFetch(owner, fetch) => {
                let Some(outcome) = member.poll_fetch(fetch) else { return Ok(false) };
                outcome.map_err(Failure::Group)?;
                assert!(member.attribute(owner, "word") == Some(word(owner, plan).into()));
            }
            &Step::Pass(round) => {
                self.blocks.start_pass(round, std::mem::take(&mut self.inbox), stage)
            }
            Step::Settle => {
                let is_sound = self.blocks.fault.or(self.client.fault).is_none();
                return Ok(is_sound
                    && self.blocks.is_idle()
                    && self.post.exchange.is_drained()
                    && self.client.is_idle());
            }
            Step::TurnOver => self.inbox = self.post.turn_over(),
            &Step::Launch(hop_count) => self.pass_token(hop_count, stage),
            Step::Relay => return self.relay(deadline, stage),
            Step::File(op) => self.client.submit(op, stage),
            Step::Flush => {
                member.flush();
                self.steps.push_front(Step::AwaitFlush);
            }
            Step::AwaitFlush => return Ok(member.is_acknowledged()),
            Step::Leave => member.leave(),
        }
        Ok(true)
    }

    fn enter(
        &mut self,
        scope: Scope,
        kind: FenceKind,
        bytes: &[u8],
        deadline: Option<Duration>,
    ) -> Result<(), Failure> {
        let member = &mut self.launch.member;
        let group = member.group(scope.clone(), 0).expect("it is in the scope");
        let fence = member.enter(group, kind.into(), bytes, deadline).map_err(Failure::Group)?;
        self.fences.push_back((scope, kind, fence));
        Ok(())
    }

    fn join(&mut self, plan: &Plan) -> Result<bool, Failure> {
        let member = &mut self.launch.member;
        let Some(outcome) = member.poll_fence(self.fences[0].2) else { return Ok(false) };
        let (scope, kind, _) = self.fences.pop_front().expect("it was polled");
        let (frames, count) = (outcome.map_err(Failure::Group)?, scope.len(&plan.roster));
        let mut names = (0..count).map(|index| scope.name(index));
        if kind == FenceKind::Modex {
            assert!(
                names.all(|name| member.attribute(name, "word") == Some(word(name, plan).into()))
            );
        } else if kind == FenceKind::Allgather
            || (kind == FenceKind::Gather && scope.name(0) == member.name())
        {
            let all = frames.sorted(count).expect("each has contributed once");
            assert!(names.map(|name| word(name, plan)).eq(all.iter()), "a contribution is wrong");
        }
        Ok(true)
    }

    /// All ranks must get all broadcasts in one order, which keeps that of each sender.
    fn receive(&mut self, stage: &mut Stage<'_>) -> Result<bool, Failure> {
        let delivery = self.launch.member.poll_message(Name::ANY, TAG).map_err(Failure::Group)?;
        let Some(cast) = delivery.map(|own| (own.from, own.bytes)) else { return Ok(false) };
        if self.received_count == stage.casts.len() {
            assert!(
                stage.casts.iter().all(|old| old.0 != cast.0 || old.1[0] < cast.1[0]),
                "a broadcast is out of order"
            );
            let mut sent = steps(stage.plan, Rank(cast.0.vpid)).into_iter();
            assert!(
                sent.any(|step| matches!(step, Step::Cast(bytes) if bytes == cast.1)),
                "a broadcast has changed"
            );
            stage.casts.push(cast.clone());
        }
        assert!(stage.casts[self.received_count] == cast, "the ranks disagree on a broadcast");
        self.received_count += 1;
        Ok(true)
    }

    fn pass_token(&mut self, hop_count: u8, stage: &mut Stage<'_>) {
        if let Some(rest) = hop_count.checked_sub(1) {
            let to = BlockId(stage.dice.below(stage.plan.block_count().into()) as u32);
            stage.live_token_count += 1;
            self.post.send(
                &[(Envelope { from: Neighbor::new(to), to, sequence: 0 }, vec![rest])],
                stage,
            );
        }
    }

    fn relay(
        &mut self,
        deadline: Option<Duration>,
        stage: &mut Stage<'_>,
    ) -> Result<bool, Failure> {
        for (_, token) in std::mem::take(&mut self.post.piles[0]) {
            stage.live_token_count -= 1;
            self.pass_token(token[0], stage);
        }
        loop {
            if let Some(vote) = self.post.quiescence.poll_vote(self.post.exchange.is_drained()) {
                self.enter(Scope::job(JOB), FenceKind::Allgather, &[vote.into()], deadline)?;
            }
            let wave = self.fences.front().and_then(|own| self.launch.member.poll_fence(own.2));
            let Some(outcome) = wave else { return Ok(false) };
            self.fences.clear();
            let votes = outcome
                .map_err(Failure::Group)?
                .sorted(stage.plan.rank_count())
                .expect("each has voted");
            if self.post.quiescence.handle_wave(votes.iter().any(|vote| vote == [1])) {
                assert_eq!(stage.live_token_count, 0, "work has ended too early");
                return Ok(true);
            }
        }
    }
}
