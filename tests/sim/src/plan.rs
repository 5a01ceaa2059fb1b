//! What a seed stands for: the machine, the work, and the faults. It also says what must come out.

use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::blocks::{Assigner, BlockId, Envelope, Grid, Limits, Neighbor, Pattern, Schedule};
use gabion_core::group::{JobId, Mode, Roster, Topology};
use gabion_core::io::{Layout, Placement, SubfileIndex};

use crate::dice::Dice;

pub(crate) const JOB: JobId = JobId::new(0, 1);
/// About how long a run takes, in virtual microseconds. Faults strike within it.
pub(crate) const SPAN_US: u64 = 3000;

pub(crate) type Message = (Envelope, Vec<u8>);

#[derive(Debug)]
pub(crate) enum FileOp {
    Write(u64, Vec<u8>),
    Read(u64, u64),
    SetSize(u64),
    /// The length that must be found, if it is certain.
    Size(Option<u64>),
    Sync,
}

/// What one block does in one round.
#[derive(Default)]
pub(crate) struct Turn {
    pub(crate) sends: Vec<Message>,
    /// What it must find, in order.
    pub(crate) receives: Vec<Message>,
    pub(crate) file_ops: Vec<FileOp>,
    /// The block afterwards.
    pub(crate) content: Vec<u8>,
}

/// How often each fault strikes: once in this many chances, or never.
#[derive(Debug)]
pub(crate) struct Faults {
    pub(crate) short: u64,
    pub(crate) passing: u64,
    pub(crate) slow: u64,
    pub(crate) broken: u64,
    pub(crate) full: u64,
    pub(crate) stall_count: u64,
    pub(crate) death_count: u64,
    pub(crate) timeout_us: Option<u64>,
}

pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) topology: Topology,
    pub(crate) roster: Arc<Roster>,
    pub(crate) mode: Mode,
    pub(crate) assigner: Assigner,
    pub(crate) limits: Limits,
    pub(crate) window_bytes: u64,
    pub(crate) layout: Layout,
    iocs: Vec<Rank>,
    /// The unit of all lengths. Block `i` has the file's `i`-th run of this length to itself, and all
    /// blocks fight over the run after the last.
    pub(crate) unit_bytes: u64,
    /// By round, and then by block.
    pub(crate) turns: Vec<Vec<Turn>>,
    pub(crate) faults: Faults,
}

impl Plan {
    pub(crate) fn new(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let (rank_count, host_count) = (1 + dice.below(9), 1 + dice.below(12));
        let topology = Topology::from_names((0..rank_count).map(|_| dice.below(host_count)));
        let mut roster = Roster::new(0, topology.node_count());
        let nodes = (0..rank_count as u32).map(|rank| topology.node_of(Rank(rank)));
        roster.add_job(JOB.number(), nodes.collect()).expect("every rank has a node");
        let (block_count, unit_bytes) =
            (1 + dice.below(12) as u32, if dice.one_in(64) { 90_000 } else { 300 });
        let mut limits = Limits::NONE;
        limits.budget_bytes =
            dice.pick(&[u64::MAX, Limits::budget_for(unit_bytes), 3 * unit_bytes]);
        limits.block_count = dice.pick(&[usize::MAX, 1, 2]);
        let placements = [Placement::PerNode(1), Placement::EveryNth(2), Placement::Total(1)];
        let table = Assigner::table((0..block_count).map(|_| Rank(dice.below(rank_count) as u32)));
        let stripe_bytes = 1 + unit_bytes / dice.pick(&[1, 2, 5, 5, 5, 40]);
        let mut plan = Self {
            seed,
            iocs: dice.pick(&placements).ranks(&topology).expect("rank 0 is always picked"),
            topology,
            roster: roster.into(),
            mode: dice.pick(&[
                Mode::Direct,
                Mode::Linear,
                Mode::Chain,
                Mode::Binomial,
                Mode::Radix(2),
                Mode::Radix(3),
            ]),
            assigner: dice.pick(&[
                Assigner::contiguous(block_count),
                Assigner::round_robin(),
                table,
            ]),
            limits,
            window_bytes: dice.pick(&[1, unit_bytes, 100 * unit_bytes]),
            layout: Layout::new(stripe_bytes, 1 + dice.below(5) as u32).expect("neither is zero"),
            unit_bytes,
            turns: Vec::new(),
            faults: Faults::new(dice),
        };
        plan.add_turns(block_count, dice);
        plan
    }

    fn add_turns(&mut self, block_count: u32, dice: &mut Dice) {
        let grid = Grid::new([60, 60]).blocks(block_count).periodic([dice.one_in(2), false]);
        let (grid, schedule) =
            (grid.decompose().expect("it has room"), Schedule::new(block_count, 3));
        let (round_count, mut due) = (2 + dice.below(3) as u32, Vec::<Message>::new());
        for round in 0..round_count {
            let turn = |id: BlockId| {
                let mut targets = match dice.below(4) {
                    _ if round + 1 == round_count => Vec::new(),
                    0 => grid.link(id).neighbors().to_vec(),
                    1 => schedule
                        .step(Pattern::Swap, 0, id)
                        .into_iter()
                        .flat_map(|step| step.outgoing())
                        .map(Neighbor::new)
                        .collect(),
                    _ => Vec::from_iter(
                        (0..dice.below(4))
                            .map(|_| Neighbor::new(BlockId(dice.below(block_count.into()) as u32))),
                    ),
                };
                dice.shuffle(&mut targets);
                let message = |(to, sequence): (Neighbor, u32)| {
                    let len = dice.below(self.unit_bytes);
                    (Envelope { from: to.reversed(id), to: to.block(), sequence }, dice.bytes(len))
                };
                let sends = targets.into_iter().zip(0..).map(message).collect();
                let file_ops =
                    (0..dice.below(4)).map(|_| self.file_op(id, block_count, dice)).collect();
                let (receives, len) = (
                    due.extract_if(.., |(own, _)| own.to == id).collect(),
                    dice.below(self.unit_bytes),
                );
                Turn { sends, receives, file_ops, content: dice.bytes(len + 1) }
            };
            let turns = Vec::from_iter((0..block_count).map(BlockId).map(turn));
            due = turns.iter().flat_map(|turn| turn.sends.clone()).collect();
            self.turns.push(turns);
        }
    }

    fn file_op(&self, id: BlockId, block_count: u32, dice: &mut Dice) -> FileOp {
        let (unit, start) = (self.unit_bytes, dice.below(self.unit_bytes));
        let region = u64::from(dice.pick(&[id.0, id.0, block_count])) * unit;
        let len = 1 + dice.below(unit - start);
        match dice.below(12) {
            0 => FileOp::SetSize(u64::from(block_count) * unit + start),
            1 => FileOp::Size(None),
            2 => FileOp::Sync,
            3..=6 => FileOp::Read(region + start, len),
            _ => FileOp::Write(region + start, dice.bytes(len)),
        }
    }

    pub(crate) fn block_count(&self) -> u32 {
        self.turns[0].len() as u32
    }

    /// Where the part of the file ends that has only one writer for each byte.
    pub(crate) fn owned_bytes(&self) -> u64 {
        u64::from(self.block_count()) * self.unit_bytes
    }

    pub(crate) fn rank_count(&self) -> u32 {
        self.topology.rank_count()
    }

    pub(crate) fn rank_of(&self, block: BlockId) -> Rank {
        self.assigner.rank_of(block, self.rank_count()).expect("every block has a rank")
    }

    pub(crate) fn ioc_of(&self, subfile: SubfileIndex) -> Rank {
        self.iocs[subfile.0 as usize % self.iocs.len()]
    }
}

impl Faults {
    fn new(dice: &mut Dice) -> Self {
        // Half the runs must reach their end, whatever else happens to them.
        let is_harsh = dice.one_in(2);
        let mut fatal = |choices: &[u64]| if is_harsh { dice.pick(choices) } else { 0 };
        let (broken, full, death_count) =
            (fatal(&[0, 0, 0, 3]), fatal(&[0, 0, 0, 3]), fatal(&[0, 0, 1, 1, 2, 3]));
        let timeout_us = Some(fatal(&[0, 0, 0, SPAN_US / 8, SPAN_US])).filter(|&time| time > 0);
        Self {
            short: dice.pick(&[0, 2, 10]),
            passing: dice.pick(&[0, 3, 20]),
            slow: dice.pick(&[0, 4]),
            broken,
            full,
            stall_count: dice.pick(&[0, 0, 3, 100]),
            death_count,
            timeout_us,
        }
    }
}
