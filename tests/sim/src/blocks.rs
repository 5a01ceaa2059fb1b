//! A rank's blocks, and the workers that load, run and spill them.

use std::collections::BTreeMap;

use gabion_core::Rank;
use gabion_core::blocks::{Admission, BlockId, Residency};
use gabion_core::io::Fault;

use crate::client::Client;
use crate::disk::{Call, Disk, Key};
use crate::plan::Message;
use crate::post::Post;
use crate::stage::{Event, Stage};

#[derive(Default)]
struct Block {
    /// `None` while it is spilled.
    content: Option<Vec<u8>>,
    bytes: u64,
    /// The memory that it has now, with what a worker has set aside.
    held_bytes: Option<u64>,
}

enum Task {
    Spill(BlockId, Call),
    Load(BlockId, Call),
    Run(BlockId),
}

#[derive(Default)]
struct Worker {
    wanted: Option<BlockId>,
    task: Option<Task>,
}

pub(crate) struct Blocks {
    rank: Rank,
    residency: Residency,
    blocks: BTreeMap<BlockId, Block>,
    workers: Vec<Worker>,
    round: usize,
    waiting: Vec<BlockId>,
    inbox: Vec<Message>,
    pub(crate) fault: Option<Fault>,
}

impl Blocks {
    pub(crate) fn new(rank: Rank, Stage { plan, dice, .. }: &mut Stage<'_>) -> Self {
        let ids = plan.assigner.blocks_of(rank, plan.rank_count(), plan.block_count());
        Self {
            rank,
            residency: Residency::new(plan.limits),
            blocks: ids.into_iter().map(|id| (id, Block::default())).collect(),
            workers: (0..=dice.below(3)).map(|_| Worker::default()).collect(),
            round: 0,
            waiting: Vec::new(),
            inbox: Vec::new(),
            fault: None,
        }
    }

    pub(crate) fn start_pass(&mut self, round: usize, inbox: Vec<Message>, stage: &mut Stage<'_>) {
        assert!(
            inbox.iter().all(|(own, _)| self.blocks.contains_key(&own.to)),
            "a message has gone astray"
        );
        (self.round, self.inbox, self.waiting) =
            (round, inbox, self.blocks.keys().copied().collect());
        stage.dice.shuffle(&mut self.waiting);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
            && self.workers.iter().all(|own| own.wanted.is_none() && own.task.is_none())
    }

    /// Finds a task for each worker that has none.
    pub(crate) fn employ(&mut self, post: &mut Post, stage: &mut Stage<'_>) {
        for index in 0..self.workers.len() {
            if self.workers[index].task.is_none() && self.fault.is_none() {
                self.workers[index].task = self.find_task(index, post, stage);
                self.workers[index]
                    .task
                    .iter()
                    .for_each(|_| stage.soon(self.rank, 0, Event::Worker(self.rank, index)));
            }
        }
    }

    fn find_task(&mut self, index: usize, post: &mut Post, stage: &mut Stage<'_>) -> Option<Task> {
        let wanted = &mut self.workers[index].wanted;
        *wanted = wanted.or_else(|| self.waiting.pop());
        let Some(id) = *wanted else {
            return self
                .residency
                .poll_eviction(post.queue_bytes)
                .map(|victim| self.spill(victim, stage));
        };
        let (old_bytes, new_bytes) = (
            self.blocks[&id].bytes,
            stage.plan.turns[self.round][id.0 as usize].content.len() as u64,
        );
        loop {
            match self.residency.admit(
                id,
                new_bytes.saturating_sub(old_bytes),
                post.queue_bytes,
                post.queue_bytes > 0,
            ) {
                Admission::Run => break,
                Admission::Evict(victim) => return Some(self.spill(victim, stage)),
                Admission::SpillQueues(_) => {
                    assert!(std::mem::take(&mut post.queue_bytes) > 0, "it asks in vain")
                }
                Admission::Wait => return None,
                Admission::TooLarge(bytes) => panic!("a block of {bytes} bytes was planned to fit"),
            }
        }
        self.workers[index].wanted = None;
        self.block(id).held_bytes = Some(old_bytes.max(new_bytes));
        let (held, limits) =
            (self.blocks.values().filter_map(|own| own.held_bytes), stage.plan.limits);
        assert_eq!(held.clone().sum::<u64>(), self.residency.held_bytes());
        assert!(
            self.residency.held_bytes() <= limits.budget_bytes
                && held.count() <= limits.block_count,
            "the budget is broken"
        );
        match self.blocks[&id].content {
            None if self.round > 0 => {
                Some(Task::Load(id, Call::read(Key::Spill(id.0), 0, old_bytes)))
            }
            _ => Some(Task::Run(id)),
        }
    }

    fn block(&mut self, id: BlockId) -> &mut Block {
        self.blocks.get_mut(&id).expect("the account has only this rank's blocks")
    }

    fn spill(&mut self, victim: BlockId, stage: &mut Stage<'_>) -> Task {
        stage.notes.insert("a spilled block");
        let content =
            self.block(victim).content.take().expect("only an idle block in memory is evicted");
        Task::Spill(victim, Call::write(Key::Spill(victim.0), 0, content))
    }

    pub(crate) fn handle_worker(
        &mut self,
        index: usize,
        (disk, post, client): (&mut Disk, &mut Post, &mut Client),
        stage: &mut Stage<'_>,
    ) {
        let (rank, mut task) =
            (self.rank, self.workers[index].task.take().expect("only a busy worker has events"));
        if let Task::Spill(_, call) | Task::Load(_, call) = &mut task {
            match disk.step(call, stage) {
                Ok(Ok(())) => {}
                Ok(Err(fault)) => return self.fault = Some(fault),
                Err(wait_us) => {
                    self.workers[index].task = Some(task);
                    return stage.soon(rank, wait_us, Event::Worker(rank, index));
                }
            }
        }
        match task {
            Task::Spill(id, _) => {
                self.block(id).held_bytes = None;
                self.residency.handle_spilled(id);
            }
            Task::Load(id, call) => {
                self.block(id).content = Some(call.bytes);
                self.run(id, post, client, stage);
            }
            Task::Run(id) => self.run(id, post, client, stage),
        }
    }

    fn run(&mut self, id: BlockId, post: &mut Post, client: &mut Client, stage: &mut Stage<'_>) {
        let turn_of = |round: usize| &stage.plan.turns[round][id.0 as usize];
        let (turn, before) = (turn_of(self.round), self.round.checked_sub(1).map(turn_of));
        assert!(
            self.blocks[&id].content.as_ref() == before.map(|turn| &turn.content),
            "block {id} has changed"
        );
        let received = self.inbox.iter().filter(|(own, _)| own.to == id);
        assert!(
            received.eq(&turn.receives),
            "block {id} has the wrong messages in round {}",
            self.round
        );
        post.send(&turn.sends, stage);
        turn.file_ops.iter().for_each(|op| client.submit(op, stage));
        let bytes = turn.content.len() as u64;
        *self.block(id) =
            Block { content: Some(turn.content.clone()), bytes, held_bytes: Some(bytes) };
        self.residency.handle_idle(id, bytes, stage.dice.below(2));
    }
}
