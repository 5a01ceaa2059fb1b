//! `gabion bench group` under `mpirun` and on threads, and its simulation.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use anyhow::{Context, Result};
use gabion_tests::mpirun;
use serde_json::Value;

use super::{GABION, Options, Series, figure, print_head, repeat};
use crate::shell;

/// In the order of the command's results.
const WORLD_WORKS: [&str; 5] =
    ["Barrier", "Broadcast, 8 B", "Allgather, 64 B", "Sum, 8 B", "Sum, 8 MiB"];
const LAUNCH_WORKS: [&str; 4] =
    ["Barrier", "Broadcast, 8 B", "Allgather, 64 B", "Broadcast, 64 MiB"];
const WORK_COUNT: usize = WORLD_WORKS.len() + LAUNCH_WORKS.len();

pub(super) fn bench(mut command: Command, flags: &str) -> Result<Value> {
    Ok(serde_json::from_str(&shell::read(
        command.args(["bench", "group"]).args(flags.split(' ')),
    )?)?)
}

/// Returns the microseconds under `key`, of the world's collectives and then of a launch's.
fn microseconds<const N: usize>(report: &Value, key: &str) -> Result<[f64; N]> {
    let lists = ["world_results", "results"].map(|list| report[list].as_array());
    let all = lists.into_iter().flatten().flatten().map(|result| Ok(figure(result, key)? * 1e6));
    all.collect::<Result<Vec<_>>>()?.try_into().ok().context("a figure is missing")
}

/// Prints the world's collectives beside MPI's, with the ranks that `launch` starts.
pub(super) fn compare_world(options: &Options, launch: impl Fn() -> Command) -> Result<()> {
    const COUNT: usize = WORLD_WORKS.len();
    let figures: [Series; 2 * COUNT] = repeat(options, || {
        let report = bench(launch(), "--turns 1 --world-only")?;
        let both: [[f64; COUNT]; 2] =
            [microseconds(&report, "mpi_seconds")?, microseconds(&report, "seconds")?];
        Ok(both.as_flattened().try_into()?)
    })?;
    print_head("Collective | Gabion, µs | Speed-up over Open MPI");
    let (theirs, ours) = figures.split_at(COUNT);
    for ((name, theirs), ours) in WORLD_WORKS.iter().zip(theirs).zip(ours) {
        println!("| {name} | {ours} | {} |", theirs / ours);
    }
    Ok(())
}

/// Runs the benchmark under `mpirun`. Open MPI is faster if it yields its core only where the ranks
/// outnumber the cores.
fn launch(rank_count: u32) -> Result<Command> {
    if rank_count as usize > std::thread::available_parallelism()?.get() {
        return Ok(mpirun(rank_count, GABION));
    }
    let mut command = Command::new("mpirun");
    command.args([
        "--allow-run-as-root",
        "--use-hwthread-cpus",
        "-n",
        &rank_count.to_string(),
        GABION,
    ]);
    Ok(command)
}

/// Returns the microseconds of the simplest barrier between two cores: each of two threads counts
/// up in a cache line of its own, and spins until the other has counted as far.
fn bare_barrier_microseconds() -> f64 {
    const BARRIER_COUNT: u32 = 1_000_000;
    #[repr(align(128))]
    struct Counter(AtomicU32);

    let counters = [0, 0].map(|count| Counter(AtomicU32::new(count)));
    let meet = |own: &Counter, other: &Counter| {
        for count in 1..=BARRIER_COUNT {
            own.0.store(count, Release);
            while other.0.load(Acquire) < count {}
        }
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| meet(&counters[0], &counters[1]));
        meet(&counters[1], &counters[0]);
    });
    started.elapsed().as_secs_f64() * 1e6 / f64::from(BARRIER_COUNT)
}

pub(super) fn run(options: &Options, _: &Path) -> Result<()> {
    // On one core, a thread that spins would wait out its time slice at each barrier.
    if std::thread::available_parallelism()?.get() > 1 {
        let [bare, own] = repeat(options, || {
            let report = bench(launch(2)?, "--turns 5 --world-only")?;
            let [barrier, ..] = microseconds::<{ WORLD_WORKS.len() }>(&report, "seconds")?;
            Ok([bare_barrier_microseconds(), barrier])
        })?;
        let ratio = &own / &bare;
        println!("A bare barrier of two takes {bare} µs, and Gabion's {ratio} times as long");
    }
    print_head("Of | Collective | Ranks | On MPI, µs | Speed-up over Open MPI | On threads, µs");
    for rank_count in [2, 4] {
        let figures: [Series; 3 * WORK_COUNT] = repeat(options, || {
            let on_mpi = bench(launch(rank_count)?, "--turns 5")?;
            let on_threads =
                bench(Command::new(GABION), &format!("--turns 5 --ranks {rank_count}"))?;
            let columns: [[f64; WORK_COUNT]; 3] = [
                microseconds(&on_mpi, "mpi_seconds")?,
                microseconds(&on_mpi, "seconds")?,
                microseconds(&on_threads, "seconds")?,
            ];
            Ok(columns.as_flattened().try_into()?)
        })?;
        let works = WORLD_WORKS.map(|name| ("World", name)).into_iter();
        for (index, (owner, name)) in
            works.chain(LAUNCH_WORKS.map(|name| ("Launch", name))).enumerate()
        {
            let [theirs, on_mpi, on_threads] =
                [0, 1, 2].map(|column| &figures[column * WORK_COUNT + index]);
            let speed_up = theirs / on_mpi;
            println!("| {owner} | {name} | {rank_count} | {on_mpi} | {speed_up} | {on_threads} |");
        }
    }
    let simulation = bench(Command::new(GABION), "--simulate")?;
    let seconds = figure(&simulation, "seconds")?;
    println!("\n{} daemons, simulated in {seconds:.1} s", simulation["daemons"]);
    print_head("Mode | Collective | Rounds | Messages | Most at a daemon | Most bytes at a daemon");
    for result in simulation["results"].as_array().into_iter().flatten() {
        let keys =
            ["mode", "collective", "rounds", "messages", "max_daemon_messages", "max_daemon_bytes"];
        println!("| {} |", keys.map(|key| result[key].to_string().replace('"', "")).join(" | "));
    }
    Ok(())
}
