//! What a seed stands for: the machine, the work, and the faults.

use gabion::blocks::Pattern;
use gabion::group::Mode;
use gabion::io::Placement;

use super::dice::Dice;

/// One step of the program, on all blocks or ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Each block takes its messages and sends to any blocks. The exchange may be left to the next
    /// such phase, so that messages wait through whatever comes in between.
    Round {
        is_exchanged: bool,
    },
    /// Steps without a barrier, along a ring.
    Iterate(u32),
    Reduce {
        pattern: Pattern,
        has_barriers: bool,
    },
    /// Tokens that make a few hops, without rounds.
    Tokens,
    Move,
    Balance,
    Checkpoint,
    /// Each block writes its part of a set twice, and reads another's.
    Write,
    Collectives,
    /// A launch's broadcasts, fences and attributes.
    Launch(Mode),
}

/// A rate is once in that many chances, and zero is never.
#[derive(Debug)]
pub(super) struct Faults {
    pub(super) short_rate: u64,
    pub(super) passing_rate: u64,
    pub(super) slow_rate: u64,
    pub(super) broken_rate: u64,
    pub(super) full_rate: u64,
    pub(super) damage_rate: u64,
    pub(super) stall_count: u64,
    pub(super) death_count: u64,
    /// The rank whose program gives up, and before which phase.
    pub(super) failure: Option<(u32, usize)>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    /// With the I/O servers.
    pub(super) rank_count: u32,
    pub(super) server_count: u32,
    pub(super) ranks_per_node: u32,
    pub(super) block_count: u32,
    pub(super) budget_bytes: Option<u64>,
    pub(super) resident_count: Option<usize>,
    pub(super) spills_eagerly: bool,
    pub(super) window_bytes: u64,
    /// `None` for the default.
    pub(super) placement: Option<Placement>,
    pub(super) subfile_count: u32,
    pub(super) stripe_bytes: u64,
    /// The length of each block's part of the set.
    pub(super) part_bytes: u64,
    pub(super) phases: Vec<Phase>,
    pub(super) faults: Faults,
}

impl Plan {
    pub(super) fn new(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let rank_count = 1 + dice.below(9) as u32;
        let server_count = if dice.one_in(6) { dice.below(rank_count.into()) as u32 } else { 0 };
        let phases = Vec::from_iter((0..3 + dice.below(6)).map(|_| Phase::new(dice)));
        let part_bytes = if dice.one_in(8) { 150_000 } else { 300 };
        let placements = [Placement::PerNode(1), Placement::EveryNth(1), Placement::Direct];
        Self {
            seed,
            rank_count,
            server_count,
            ranks_per_node: 1 + dice.below(4) as u32,
            block_count: 1 + dice.below(12) as u32,
            budget_bytes: dice.pick(&[None, Some(200_000), Some(2 << 20)]),
            resident_count: dice.pick(&[None, Some(1), Some(2)]),
            spills_eagerly: dice.one_in(3),
            window_bytes: dice.pick(&[1, 20_000, 1 << 20]),
            placement: Some(dice.pick(&placements)).filter(|_| server_count == 0),
            subfile_count: 1 + dice.below(9) as u32,
            stripe_bytes: 1 + part_bytes / dice.pick(&[1, 2, 5, 20]),
            part_bytes,
            faults: Faults::new(dice, rank_count - server_count, phases.len()),
            phases,
        }
    }

    /// Returns about how long a run takes, in virtual microseconds. Faults strike within it.
    pub(super) fn span_us(&self) -> u64 {
        400 * self.phases.len() as u64
    }
}

impl Phase {
    fn new(dice: &mut Dice) -> Self {
        let patterns = [Pattern::Merge, Pattern::Swap, Pattern::AllReduce, Pattern::Broadcast];
        let modes = [Mode::Direct, Mode::Linear, Mode::Chain, Mode::Binomial, Mode::Radix(2)];
        match dice.below(14) {
            0..=2 => Self::Round { is_exchanged: dice.one_in(2) },
            3 | 4 => Self::Iterate(1 + dice.below(4) as u32),
            5 => Self::Reduce { pattern: dice.pick(&patterns), has_barriers: dice.one_in(2) },
            6 => Self::Tokens,
            7 => Self::Move,
            8 => Self::Balance,
            9 | 10 => Self::Checkpoint,
            11 => Self::Write,
            12 => Self::Collectives,
            _ => Self::Launch(dice.pick(&modes)),
        }
    }
}

impl Faults {
    fn new(dice: &mut Dice, client_count: u32, phase_count: usize) -> Self {
        // Half the runs must reach their end, whatever else happens to them.
        let is_harsh = dice.one_in(2);
        let mut fatal = |choices: &[u64]| if is_harsh { dice.pick(choices) } else { 0 };
        let [broken_rate, full_rate, damage_rate] =
            [60, 60, 30].map(|rate| fatal(&[0, 0, 0, 0, rate]));
        let (death_count, has_failure) = (fatal(&[0, 0, 1, 1, 2, 3]), fatal(&[0, 0, 0, 0, 1]) > 0);
        let failure = (dice.below(client_count.into()) as u32, dice.index(phase_count));
        Self {
            short_rate: dice.pick(&[0, 2, 10]),
            passing_rate: dice.pick(&[0, 0, 20]),
            slow_rate: dice.pick(&[0, 4]),
            broken_rate,
            full_rate,
            damage_rate,
            stall_count: dice.pick(&[0, 0, 3, 30]),
            death_count,
            failure: has_failure.then_some(failure),
        }
    }
}
