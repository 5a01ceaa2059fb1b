//! Whole jobs on the real drivers of the `gabion` crate, with a simulated network and faulty disks.
//!
//! A seed gives a [`Plan`]: the ranks, the work and the faults. Each rank then runs an
//! ordinary program, and the results are compared with a serial model. Nothing but the seed decides
//! a run.

mod dice;
mod disk;
mod judge;
mod model;
mod network;
mod plan;
mod program;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion::group::Mode;

use self::plan::{Phase, Plan};

/// In how many runs each fault struck, and each kind of end came about.
type Tally = BTreeMap<&'static str, u64>;

/// Runs every seed, on all cores. A single seed also prints its events.
fn sweep(seeds: Range<u64>) -> Tally {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    let (tally, is_traced) = (parking_lot::Mutex::new(Tally::new()), seeds.end - seeds.start == 1);
    let work = || {
        let claim = |seed| (seed < seeds.end.min(failed.load(Relaxed))).then_some(seed + 1);
        while let Ok(seed) = next.fetch_update(Relaxed, Relaxed, claim) {
            match std::panic::catch_unwind(|| judge::run(&Plan::new(seed), is_traced)) {
                Ok(run) => {
                    run.notes.iter().for_each(|note| *tally.lock().entry(note).or_default() += 1)
                }
                Err(_) => _ = failed.fetch_min(seed, Relaxed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let seed = failed.into_inner();
    assert!(
        seed == u64::MAX,
        "seed {seed} failed; `cargo xtask simulate --first {seed} --seeds 1` replays it"
    );
    tally.into_inner()
}

#[test]
fn whole_jobs_keep_every_promise_under_every_fault() {
    let tally = sweep(0..400);
    let notes = [
        "a broken disk",
        "a damaged spill",
        "a dead head",
        "a dead rank",
        "a failing program",
        "a full disk",
        "a grant",
        "a passing disk error",
        "a restored checkpoint",
        "a short transfer",
        "a shrunk world",
        "a slow rank",
        "a spill",
        "a stalled link",
        "ended with named errors",
        "ended with the result",
    ];
    assert!(notes.iter().all(|note| tally.get(note) > Some(&1)), "{tally:#?}");
}

#[test]
fn a_death_while_a_launch_is_joined_leaves_no_rank_waiting() {
    for seed in 0..300 {
        let mut plan = Plan::new(seed);
        plan.phases = vec![Phase::Launch(Mode::Radix(2))];
        plan.faults.death_count = 1;
        judge::run(&plan, false);
    }
}

#[test]
fn a_concentrator_that_stops_after_a_failure_is_not_blamed_for_it() {
    for seed in 0..300 {
        let mut plan = Plan::new(seed);
        plan.phases = vec![Phase::Write];
        (plan.faults.broken_rate, plan.faults.stall_count) = (20, 30);
        judge::run(&plan, false);
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 5000..5040 {
        let run = || judge::run(&Plan::new(seed), false);
        assert_eq!(run(), run(), "seed {seed}");
    }
}

#[test]
#[ignore = "`cargo xtask simulate` gives it its seeds"]
fn the_chosen_seeds_keep_every_promise() {
    let number = |name| std::env::var(name).unwrap().parse().unwrap();
    for (note, count) in sweep(number("GABION_FIRST_SEED")..number("GABION_END_SEED")) {
        println!("{count:9}  {note}");
    }
}
