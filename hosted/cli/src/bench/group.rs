//! `gabion bench group`: each collective back to back, in turns with MPI's own.

use std::time::Instant;

use clap::Args;
use gabion::group::{Bytes, Mode, Process, Tag, forecast};
use gabion::{Error, Rank, Result, World};
use serde_json::{Value, json};

use super::rival::{Collective, Rival};
use super::{mix, timed};
use crate::options::RankArguments;

/// One collective to time.
#[derive(Clone, Copy)]
struct Work {
    collective: Collective,
    bytes: usize,
    /// How often it is repeated in one turn.
    repeat_count: u32,
}

/// What to time of a launch's collectives.
const WORKS: [Work; 4] = [
    Work { collective: Collective::Barrier, bytes: 0, repeat_count: 2000 },
    Work { collective: Collective::Broadcast, bytes: 8, repeat_count: 4000 },
    Work { collective: Collective::Allgather, bytes: 64, repeat_count: 2000 },
    Work { collective: Collective::Broadcast, bytes: 64 << 20, repeat_count: 4 },
];
/// What to time of the world's collectives.
const WORLD_WORKS: [Work; 5] = [
    Work { collective: Collective::Barrier, bytes: 0, repeat_count: 2000 },
    Work { collective: Collective::Broadcast, bytes: 8, repeat_count: 4000 },
    Work { collective: Collective::Allgather, bytes: 64, repeat_count: 2000 },
    Work { collective: Collective::Sum, bytes: 8, repeat_count: 2000 },
    Work { collective: Collective::Sum, bytes: 8 << 20, repeat_count: 8 },
];
const MODES: [Mode; 7] = [
    Mode::Direct,
    Mode::Linear,
    Mode::Chain,
    Mode::Binomial,
    Mode::Radix(2),
    Mode::Radix(8),
    Mode::Radix(Mode::DEFAULT_RADIX),
];
const TAG: Tag = Tag(2);

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// How many turns each collective gets. The median counts
    #[arg(long, value_name = "N", default_value_t = 11)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Time only the collectives of the world, and not those of a launch
    #[arg(long)]
    world_only: bool,
    /// Time nothing, but count each mode's rounds and messages in a simulation of N daemons
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "65536")]
    simulate: Option<u32>,
    #[command(flatten)]
    pub(crate) ranks: RankArguments,
}

impl Arguments {
    pub(crate) fn wants_mpi(&self) -> bool {
        cfg!(feature = "mpi") && self.ranks.ranks.is_none() && self.simulate.is_none()
    }
}

pub(crate) fn run(world: &World, arguments: &Arguments) -> Result<Value> {
    if let Some(daemon_count) = arguments.simulate {
        return if world.rank() == Rank::HEAD { simulate(daemon_count) } else { Ok(Value::Null) };
    }
    let mut world_results = Vec::new();
    for work @ Work { collective, bytes: len, repeat_count: count } in WORLD_WORKS {
        let mut values = vec![0.0; len / size_of::<f64>()];
        let ours = |checks| repeat_on_world(world, collective, &mut values, count, checks);
        world_results.push(take_turns(world, arguments, work, ours)?);
    }
    let mut results = Vec::new();
    if !arguments.world_only {
        let process = Process::builder(world).join()?;
        for work @ Work { collective, bytes: len, repeat_count: count } in WORKS {
            let words = (0..len as u64 / 8).flat_map(|index| mix(index).to_le_bytes());
            let bytes = Bytes::from_iter(words);
            let ours = |checks| repeat(&process, collective, &bytes, count, checks);
            results.push(take_turns(world, arguments, work, ours)?);
        }
    }
    Ok(json!({
        "ranks": world.rank_count(),
        "nodes": world.node_count(),
        "results": results,
        "world_results": world_results,
    }))
}

/// Times `ours` and MPI's own in turns. The first turn warms both up, and has `ours` check every
/// value that it gets.
fn take_turns(
    world: &World,
    arguments: &Arguments,
    Work { collective, bytes: len, repeat_count: count }: Work,
    mut ours: impl FnMut(bool) -> Result<()>,
) -> Result<Value> {
    let mut rival = arguments.wants_mpi().then(|| Rival::new(collective, len));
    let (mut own_turns, mut mpi_turns) = (Vec::new(), Vec::new());
    for turn in 0..=arguments.turns {
        let ((), cost) = timed(world, || ours(turn == 0))?;
        own_turns.push(cost.seconds);
        if let Some(rival) = &mut rival {
            let ((), cost) = timed(world, || rival.repeat(count))?;
            mpi_turns.push(cost.seconds);
        }
    }
    let [seconds, mpi_seconds] = [own_turns, mpi_turns].map(|mut turns| {
        let counted = turns.get_mut(1..)?;
        counted.sort_by(f64::total_cmp);
        Some(counted[counted.len() / 2] / f64::from(count))
    });
    Ok(json!({
        "collective": collective, "bytes": len, "seconds": seconds, "mpi_seconds": mpi_seconds,
    }))
}

fn repeat_on_world(
    world: &World,
    collective: Collective,
    values: &mut [f64],
    count: u32,
    checks: bool,
) -> Result<()> {
    let rank_count = f64::from(world.rank_count());
    let gathered_count = if matches!(collective, Collective::Allgather) { values.len() } else { 0 };
    let mut all = vec![0.0; gathered_count * world.rank_count() as usize];
    for _ in 0..count {
        if checks {
            values.fill(f64::from(world.rank().0 + 1));
        }
        match collective {
            Collective::Barrier => world.barrier(),
            Collective::Broadcast => world.broadcast_slice(Rank::HEAD, values),
            Collective::Allgather => world.all_gather_slice(values, &mut all),
            Collective::Sum => world.all_reduce_slice(values, |a, b| a + b),
        }?;
        let is_right = || match collective {
            Collective::Barrier | Collective::Broadcast => values.iter().all(|&own| own == 1.0),
            Collective::Allgather => {
                (0..).zip(&all).all(|(at, &own)| own == (at / values.len() + 1) as f64)
            }
            Collective::Sum => {
                values.iter().all(|&own| own == rank_count * (rank_count + 1.0) / 2.0)
            }
        };
        if checks && !is_right() {
            return Err(Error::other(format!("{collective:?} delivered the wrong values")));
        }
    }
    Ok(())
}

fn repeat(
    process: &Process,
    collective: Collective,
    bytes: &Bytes,
    count: u32,
    checks: bool,
) -> Result<()> {
    let job = process.job()?;
    let root = process.name().job.process(0);
    for _ in 0..count {
        let is_right = match collective {
            Collective::Barrier => job.barrier().map(|()| true)?,
            Collective::Allgather => {
                let all = job.allgather(bytes)?;
                !checks || all.iter().all(|one| one == bytes)
            }
            Collective::Broadcast => {
                if process.name() == root {
                    process.xcast(root.job, TAG, bytes.clone())?;
                }
                let received = process.receive(root, TAG)?.bytes;
                !checks || received == bytes
            }
            Collective::Sum => unreachable!("a launch has no sum"),
        };
        if !is_right {
            return Err(Error::other(format!("{collective:?} delivered the wrong bytes")));
        }
    }
    Ok(())
}

fn simulate(daemon_count: u32) -> Result<Value> {
    let started = Instant::now();
    let mut results = Vec::new();
    for mode in MODES {
        for forecast in forecast(mode, daemon_count)? {
            let mut result = json!(forecast);
            result["mode"] = json!(mode.to_string());
            results.push(result);
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    Ok(json!({ "daemons": daemon_count, "seconds": seconds, "results": results }))
}
