//! `gabion bench group` under `mpirun` and on threads, and its simulation.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gabion_tests::mpirun;
use serde_json::Value;

use super::{GABION, Options, figure, mark, medians};
use crate::shell;

/// In the order of the command's results, each with the goal over MPI.
const WORKS: [(&str, f64); 4] = [
    ("Barrier", 1.5),
    ("Broadcast, 8 B", 1.5),
    ("Allgather, 64 B", 1.5),
    ("Broadcast, 64 MiB", 1.2),
];

pub(super) fn bench(mut command: Command, flags: &str) -> Result<Value> {
    Ok(serde_json::from_str(&shell::read(
        command.args(["bench", "group"]).args(flags.split(' ')),
    )?)?)
}

pub(super) fn run(options: &Options, _: &Path) -> Result<()> {
    println!("| Collective | Ranks | Open MPI, µs | Gabion on MPI | Ratio | On threads | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    for rank_count in [2, 4] {
        let figures: [f64; 12] = medians(options, || {
            let on_mpi = bench(mpirun(rank_count, GABION), "--turns 5")?;
            let on_threads =
                bench(Command::new(GABION), &format!("--turns 5 --ranks {rank_count}"))?;
            let keys = [(&on_mpi, "mpi_seconds"), (&on_mpi, "seconds"), (&on_threads, "seconds")];
            let all = (0..WORKS.len())
                .flat_map(|work| keys.map(|(json, key)| json["results"][work][key].as_f64()));
            all.collect::<Option<Vec<_>>>()
                .and_then(|all| all.try_into().ok())
                .context("a figure is missing")
        })?;
        for ((name, goal), seconds) in WORKS.into_iter().zip(figures.as_chunks::<3>().0) {
            let [theirs, on_mpi, on_threads] = seconds.map(|seconds| seconds * 1e6);
            let ratio =
                |ours: f64, goal| format!("{:.2}{}", ours / theirs, mark(ours <= goal * theirs));
            println!(
                "| {name} | {rank_count} | {theirs:.2} | {on_mpi:.2} | {} | {on_threads:.2} | {} |",
                ratio(on_mpi, goal),
                ratio(on_threads, 1.0),
            );
        }
    }
    let simulation = bench(Command::new(GABION), "--simulate")?;
    let seconds = figure(&simulation, "seconds")?;
    println!(
        "\n{} daemons, simulated in {seconds:.1} s{}\n",
        simulation["daemons"],
        mark(seconds < 60.0)
    );
    println!(
        "| Mode | Collective | Rounds | Messages | Most at a daemon | Most bytes at a daemon |"
    );
    println!("|---|---|---|---|---|---|");
    for result in simulation["results"].as_array().into_iter().flatten() {
        let keys =
            ["mode", "collective", "rounds", "messages", "max_daemon_messages", "max_daemon_bytes"];
        println!("| {} |", keys.map(|key| result[key].to_string().replace('"', "")).join(" | "));
    }
    Ok(())
}
