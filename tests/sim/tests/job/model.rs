//! What each block does, and what one serial loop makes of that.

use gabion::blocks::{BlockId, Schedule};
use gabion_tests::mix;

use super::plan::{Phase, Plan};

/// A receiver or a sender, and the words.
pub(super) type Message = (BlockId, Vec<u64>);
/// A value, and the hops that it has left.
pub(super) type Token = [u64; 2];

/// Creates a block. It is a digest of all that has happened to it, and padding that changes its
/// size.
pub(super) fn new_block(id: BlockId) -> Vec<u64> {
    vec![mix(id.0.into()); 1 + 700 * (id.0 as usize % 3)]
}

pub(super) fn absorb(digest: &mut u64, from: BlockId, words: &[u64]) {
    let start = mix(*digest ^ u64::from(from.0));
    *digest = words.iter().fold(start, |all, &word| all.rotate_left(7) ^ word);
}

/// Returns no, one or two messages for each of `targets`: empty, short, or long enough to travel
/// alone.
pub(super) fn messages(digest: &mut u64, targets: impl Iterator<Item = BlockId>) -> Vec<Message> {
    let mut all = Vec::new();
    for target in targets {
        *digest = mix(*digest);
        for index in 0..*digest % 3 {
            let len = [0, 3, 200, 2500][(*digest >> (8 + 2 * index)) as usize % 4];
            all.push((target, (0..len).map(|at| digest.wrapping_add(at + index)).collect()));
        }
    }
    all
}

pub(super) fn any_targets(plan: &Plan, digest: u64) -> impl Iterator<Item = BlockId> + use<> {
    let count = u64::from(plan.block_count);
    (0..3).map(move |index| BlockId((mix(digest ^ index) % count) as u32))
}

pub(super) fn ring(plan: &Plan, id: BlockId) -> [BlockId; 2] {
    [1, plan.block_count - 1].map(|step| BlockId((id.0 + step) % plan.block_count))
}

pub(super) fn schedule(plan: &Plan) -> Schedule {
    Schedule::new(plan.block_count, 2 + plan.seed as u32 % 2)
}

pub(super) fn first_token(id: BlockId) -> Token {
    [id.0.into(), 5]
}

/// Adds a token to a block, in any order, and returns where it goes next.
pub(super) fn pass_on(
    plan: &Plan,
    digest: &mut u64,
    [value, hop_count]: Token,
) -> Option<(BlockId, Token)> {
    let value = mix(value);
    *digest = digest.wrapping_add(value);
    let to = BlockId((value % u64::from(plan.block_count)) as u32);
    Some((to, [value, hop_count.checked_sub(1)?]))
}

/// Returns a block's part of the set. Its bytes repeat only after a prime number of them.
pub(super) fn part(plan: &Plan, digest: u64) -> Vec<u8> {
    super::dice::Dice::new(digest).bytes(plan.part_bytes)
}

/// The set's last byte.
pub(super) const END_MARK: u8 = 0xe0;

/// Returns where a file's end mark lies. It is behind a hole, which leaves most subfiles too short
/// until the set is closed.
pub(super) fn end_mark_offset(plan: &Plan) -> u64 {
    u64::from(plan.block_count) * plan.part_bytes + 2 * plan.stripe_bytes
}

/// What a whole job must leave.
pub(super) struct Outcome {
    pub(super) digests: Vec<u64>,
    /// The set, after each phase that writes it.
    pub(super) sets: Vec<Vec<u8>>,
}

struct Model<'a> {
    plan: &'a Plan,
    digests: Vec<u64>,
    /// By receiver, what an exchange has delivered and what has been sent since.
    delivered: Vec<Vec<Message>>,
    sent: Vec<Vec<Message>>,
}

pub(super) fn run(plan: &Plan) -> Outcome {
    let ids = (0..plan.block_count).map(BlockId);
    let none = vec![Vec::new(); plan.block_count as usize];
    let digests = ids.map(|id| new_block(id)[0]).collect();
    let mut model = Model { plan, digests, delivered: none.clone(), sent: none };
    let mut sets = Vec::new();
    for &phase in &plan.phases {
        match phase {
            Phase::Round { is_exchanged } => {
                model.pass(|_, digest| Some(any_targets(plan, digest).collect()));
                if is_exchanged {
                    model.exchange();
                }
            }
            Phase::Iterate(step_count) => {
                for _ in 0..step_count {
                    model.exchange();
                    model.pass(|id, _| Some(ring(plan, id).into()));
                }
            }
            Phase::Reduce { pattern, .. } => {
                let schedule = schedule(plan);
                for round in 0..=schedule.exchange_count(pattern) {
                    model.exchange();
                    model.pass(|id, _| {
                        Some(schedule.step(pattern, round, id)?.outgoing().collect())
                    });
                }
            }
            Phase::Tokens => model.tokens(),
            Phase::Write => sets.push(model.write()),
            _ => {}
        }
    }
    model.settle();
    Outcome { digests: model.digests, sets }
}

impl Model<'_> {
    /// Runs each block for which `targets` gives any list.
    fn pass(&mut self, targets: impl Fn(BlockId, u64) -> Option<Vec<BlockId>>) {
        for (id, digest) in (0..).map(BlockId).zip(&mut self.digests) {
            let Some(targets) = targets(id, *digest) else { continue };
            for (from, words) in self.delivered[id.0 as usize].drain(..) {
                absorb(digest, from, &words);
            }
            for (to, words) in messages(digest, targets.into_iter()) {
                self.sent[to.0 as usize].push((id, words));
            }
        }
    }

    fn exchange(&mut self) {
        for (delivered, sent) in self.delivered.iter_mut().zip(&mut self.sent) {
            *delivered = std::mem::take(sent);
            delivered.sort_by_key(|(from, _)| *from);
        }
    }

    /// Has the blocks take all messages of both kinds.
    fn settle(&mut self) {
        self.pass(|_, _| Some(Vec::new()));
        self.exchange();
        self.pass(|_, _| Some(Vec::new()));
    }

    fn tokens(&mut self) {
        self.settle();
        for id in (0..self.plan.block_count).map(BlockId) {
            let mut next = Some((id, first_token(id)));
            while let Some((at, token)) = next {
                next = pass_on(self.plan, &mut self.digests[at.0 as usize], token);
            }
        }
    }

    fn write(&mut self) -> Vec<u8> {
        let parts = Vec::from_iter(self.digests.iter().map(|&digest| part(self.plan, digest)));
        for (id, digest) in (0..).map(BlockId).zip(&mut self.digests) {
            let [next, _] = ring(self.plan, id);
            absorb(digest, next, &[checksum(&parts[next.0 as usize])]);
        }
        let mut set = parts.concat();
        set.resize(end_mark_offset(self.plan) as usize, 0);
        set.push(END_MARK);
        set
    }
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |all: u64, &byte| all.wrapping_mul(31).wrapping_add(byte.into()))
}
