//! `gabion bench blocks`: the flags, the set-up and the report. `workloads` has the arithmetic.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use gabion::blocks::{BlockId, Link, Master, Pass, Tally};
use gabion::{Error, Result, World};
use serde_json::{Value, json};

use super::workloads::{Block, Setup, digest};
use super::{mix, timed, trials};
use crate::invocation::with;
use crate::options::RankArguments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// 4,096 blocks send 64 B to 26 periodic neighbours; 8 rounds
    HaloSmall,
    /// 64 blocks send 1 MiB to 6 neighbours; 20 rounds
    HaloLarge,
    /// 64 blocks sum 4 MiB by binary swap; 20 times
    SwapReduce,
    /// 256 blocks send 256 B to every block; 20 times
    AllToAll,
    /// 64 blocks start 256 tokens that each make 2,000 hops
    Iexchange,
    /// 64 blocks of 16 MiB, 8 resident, are rewritten in each of 2 halo rounds
    OutOfCore,
    /// 64 blocks compute for 50 rounds: unevenly with balancing, evenly, and unevenly
    Balance,
    /// 64 blocks compute, send 256 KiB to 6 neighbours, and then do both; 8 rounds of each
    Overlap,
}

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    workload: Workload,
    /// The number of blocks
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 24))]
    blocks: Option<u32>,
    /// The number of rounds, repeats or hops
    #[arg(long, value_name = "R", value_parser = value_parser!(u64).range(1..))]
    rounds: Option<u64>,
    /// The size of a message, of a block's tokens, or of a block
    #[arg(long, value_name = "B", value_parser = value_parser!(u64).range(1..=1 << 32))]
    bytes: Option<u64>,
    /// The threads of each rank
    #[arg(long, value_name = "T", default_value_t = 1)]
    threads: usize,
    /// The most blocks in memory, over all ranks
    #[arg(long, value_name = "L", value_parser = value_parser!(u32).range(1..))]
    resident_blocks: Option<u32>,
    /// Where the others go [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// For a halo or a swap: do its copying and arithmetic within each block, and send nothing
    #[arg(long)]
    bare: bool,
    #[command(flatten)]
    pub(crate) ranks: RankArguments,
}

/// What a workload has unless the flags say otherwise.
struct Defaults {
    block_count: u32,
    round_count: u64,
    bytes: u64,
    neighbor_count: usize,
    /// The bytes must be a multiple of this.
    unit_bytes: u64,
}

impl Arguments {
    fn defaults(&self) -> Defaults {
        const WORD_BYTES: u64 = 8;
        let usual = Defaults {
            block_count: 64,
            round_count: 20,
            bytes: 256 << 10,
            neighbor_count: 6,
            unit_bytes: WORD_BYTES,
        };
        match self.workload {
            Workload::HaloSmall => Defaults {
                block_count: 4096,
                round_count: 8,
                bytes: 64,
                neighbor_count: 26,
                ..usual
            },
            Workload::HaloLarge => Defaults { bytes: 1 << 20, ..usual },
            Workload::SwapReduce => {
                let unit_bytes = WORD_BYTES * u64::from(self.blocks.unwrap_or(usual.block_count));
                Defaults { bytes: 4 << 20, neighbor_count: 0, unit_bytes, ..usual }
            }
            Workload::AllToAll => {
                Defaults { block_count: 256, bytes: 256, neighbor_count: 0, ..usual }
            }
            Workload::Iexchange => {
                Defaults { round_count: 2000, bytes: 4096, unit_bytes: 16, ..usual }
            }
            Workload::OutOfCore => {
                Defaults { round_count: 2, bytes: 16 << 20, unit_bytes: 1024, ..usual }
            }
            Workload::Balance => Defaults { round_count: 50, unit_bytes: 1024, ..usual },
            Workload::Overlap => Defaults { round_count: 8, ..usual },
        }
    }

    fn setup(&self) -> Result<Setup> {
        let Defaults { block_count, round_count, bytes, neighbor_count, unit_bytes } =
            self.defaults();
        let block_count = self.blocks.unwrap_or(block_count);
        let bytes = self.bytes.unwrap_or(bytes);
        let side = f64::from(block_count).cbrt().round() as u32;
        let problem = if neighbor_count > 0 && (side < 3 || side.pow(3) != block_count) {
            "--blocks must be a cube, 27 or more".into()
        } else if self.workload == Workload::SwapReduce && !block_count.is_power_of_two() {
            "--blocks must be a power of two".into()
        } else if !bytes.is_multiple_of(unit_bytes) {
            format!("--bytes must be a multiple of {unit_bytes}")
        } else if self.bare
            && !matches!(
                self.workload,
                Workload::HaloSmall | Workload::HaloLarge | Workload::SwapReduce
            )
        {
            "--bare is for halo-small, halo-large and swap-reduce".into()
        } else {
            let round_count = self.rounds.unwrap_or(round_count);
            let len = bytes as usize / 8;
            return Ok(Setup { block_count, round_count, len, side, neighbor_count });
        };
        Err(Error::Usage(problem))
    }
}

/// Returns the neighbours on a periodic cube, in the order of their steps, fastest along x.
fn link(&Setup { side, neighbor_count, .. }: &Setup, id: BlockId) -> Link {
    let neighbor = |code: u32| {
        let steps = [code % 3, code / 3 % 3, code / 9];
        let distance = steps.iter().filter(|&&step| step != 1).count();
        let place = |axis: u32| (id.0 / side.pow(axis) + side + steps[axis as usize] - 1) % side;
        let is_linked = match neighbor_count {
            26 => distance > 0,
            6 => distance == 1,
            _ => false,
        };
        is_linked.then(|| BlockId(place(0) + side * (place(1) + side * place(2))))
    };
    (0..27).filter_map(neighbor).collect()
}

pub(crate) fn run(world: &World, arguments: &Arguments) -> Result<Value> {
    let setup = arguments.setup()?;
    let workload = arguments.workload;
    let Setup { block_count, len, .. } = setup;
    let resident = arguments.resident_blocks.or((workload == Workload::OutOfCore).then_some(8));
    let resident = resident.map(|count| (count / world.rank_count()).max(1) as usize);
    let builder =
        with(Master::builder(world).threads(arguments.threads), resident, |all, count| {
            all.resident_blocks(count)
        });
    let mut blocks =
        with(builder, arguments.spill_dir.clone(), |all, dir| all.spill_dir(dir)).build()?;
    let block_len = match workload {
        Workload::HaloSmall | Workload::HaloLarge => len * setup.neighbor_count,
        Workload::AllToAll => len * block_count as usize,
        Workload::Iexchange => 0,
        _ => len,
    };
    blocks.add_all(block_count, |id| link(&setup, id), |id| Ok(Block::new(id, block_len)))?;
    let copy_count = if arguments.bare { blocks.len() } else { 0 };
    let copies = Vec::from_iter((0..copy_count).map(|_| vec![1; block_len].into()));
    let mut extra = json!({});
    let ((), cost) = timed(world, || {
        match workload {
            Workload::SwapReduce if arguments.bare => setup.bare_swap(&mut blocks, &copies)?,
            _ if arguments.bare => setup.bare_halo(&mut blocks, &copies)?,
            Workload::HaloSmall => setup.halo(&mut blocks, len, len)?,
            Workload::HaloLarge => setup.iterated_halo(&mut blocks)?,
            Workload::OutOfCore => setup.halo(&mut blocks, len / 128, 1)?,
            Workload::SwapReduce => setup.swap_reduce(&mut blocks)?,
            Workload::AllToAll => setup.all_to_all(&mut blocks)?,
            Workload::Iexchange => setup.tokens(&mut blocks)?,
            Workload::Balance => extra = trials::balance(&setup, &mut blocks)?,
            Workload::Overlap => extra = trials::overlap(&setup, &mut blocks)?,
        }
        Ok(())
    })?;

    let terms = Tally::new();
    blocks.run([Pass::read_only(|block: &Block, context| {
        let words = if workload == Workload::SwapReduce { &[] } else { &block.words[..] };
        terms.add(context.id(), mix(block.sum.wrapping_add(digest(words))));
        Ok(())
    })])?;
    let checksum = terms.all_reduce(world, u64::wrapping_add)?.unwrap_or(0);
    let mut report = json!({
        "workload": workload.to_possible_value().map(|value| value.get_name().to_owned()),
        "ranks": world.rank_count(),
        "threads": blocks.thread_count(),
        "blocks": block_count,
        "rounds": setup.round_count,
        "seconds": cost.seconds,
        "checksum": format!("{checksum:016x}"),
    });
    for (key, value) in extra.as_object().into_iter().flatten() {
        report[key] = value.clone();
    }
    Ok(report)
}
