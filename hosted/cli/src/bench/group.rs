//! `gabion bench group`: each collective back to back, in turns with MPI's own.

use std::time::Instant;

use clap::Args;
use gabion::group::{Bytes, Mode, Process, Tag, forecast};
use gabion::{Error, Rank, Result, World};
use serde::Serialize;
use serde_json::{Value, json};

use super::{mix, rival, timed};
use crate::arguments::RankArguments;

/// What to time, its bytes, and how often it is repeated in one turn.
const WORKS: [(Collective, usize, u32); 4] = [
    (Collective::Barrier, 0, 2000),
    (Collective::Broadcast, 8, 4000),
    (Collective::Allgather, 64, 2000),
    (Collective::Broadcast, 64 << 20, 4),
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
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Time nothing, but count each mode's rounds and messages in a simulation of N daemons
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "65536")]
    simulate: Option<u32>,
    #[command(flatten)]
    pub(crate) ranks: RankArguments,
}

impl Arguments {
    pub(super) fn wants_mpi(&self) -> bool {
        cfg!(feature = "mpi") && self.ranks.ranks.is_none() && self.simulate.is_none()
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Collective {
    Barrier,
    Broadcast,
    Allgather,
}

pub(crate) fn run(world: &World, arguments: &Arguments) -> Result<Value> {
    if let Some(daemon_count) = arguments.simulate {
        return if world.rank() == Rank::HEAD { simulate(daemon_count) } else { Ok(Value::Null) };
    }
    let process = Process::builder(world).join()?;
    let mut results = Vec::new();
    for (collective, len, count) in WORKS {
        let words = (0..len as u64 / 8).flat_map(|index| mix(index).to_le_bytes());
        let (bytes, mut turns) = (Bytes::from_iter(words), [Vec::new(), Vec::new()]);
        let mut mpi_bytes = bytes.to_vec();
        // The first turn warms both up, and checks every byte that Gabion delivers.
        for turn in 0..=arguments.turns {
            let ours = timed(world, || repeat(&process, collective, &bytes, count, turn == 0))?.1;
            let theirs = || {
                rival::repeat(collective, &mut mpi_bytes, count);
                Ok(())
            };
            let theirs = arguments.wants_mpi().then(|| timed(world, theirs)).transpose()?;
            if turn > 0 {
                turns[0].push(ours.seconds);
                turns[1].extend(theirs.map(|((), cost)| cost.seconds));
            }
        }
        let [seconds, mpi_seconds] = turns.map(|mut turns| {
            turns.sort_by(f64::total_cmp);
            turns.get(turns.len() / 2).map(|seconds| seconds / f64::from(count))
        });
        results.push(json!({
            "collective": collective, "bytes": len, "seconds": seconds, "mpi_seconds": mpi_seconds,
        }));
    }
    Ok(json!({ "ranks": world.rank_count(), "nodes": world.node_count(), "results": results }))
}

fn repeat(
    process: &Process,
    collective: Collective,
    bytes: &Bytes,
    count: u32,
    checks: bool,
) -> Result<()> {
    let (job, root) = (process.job()?, process.name().job.process(0));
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
        };
        if !is_right {
            return Err(Error::other(format!("{collective:?} delivered the wrong bytes")));
        }
    }
    Ok(())
}

fn simulate(daemon_count: u32) -> Result<Value> {
    let (started, mut results) = (Instant::now(), Vec::new());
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
