//! A whole job on the core's real state machines, with a simulated network, disks and clock.
//!
//! A seed gives a `Plan`: the nodes, the work and the faults. Each rank then runs a program that
//! exchanges messages between blocks within a memory budget, reads and writes a striped file, and
//! meets the others in fences, all at once. The drivers here stand in for those of the `gabion`
//! crate, and assert what Gabion promises as they go. Nothing but the seed decides a run.
//!
//! ```
//! let tally = gabion_sim::sweep(0..10).unwrap();
//! assert_eq!(tally["runs"], 10);
//! ```

mod blocks;
mod client;
mod concentrator;
mod dice;
mod disk;
mod job;
mod launch;
mod plan;
mod post;
mod program;
mod stage;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In how many runs each fault struck, and each kind of end came about.
pub type Tally = BTreeMap<&'static str, u64>;

/// Runs every seed, on all cores. A single seed also prints its events.
///
/// # Errors
/// At the first run that breaks a promise, with the command that replays it. Its assertion has been
/// printed.
pub fn sweep(seeds: Range<u64>) -> Result<Tally, String> {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    let work = || {
        let mut tally = Tally::new();
        let claim = |seed| (seed < seeds.end.min(failed.load(Relaxed))).then_some(seed + 1);
        while let Ok(seed) = next.fetch_update(Relaxed, Relaxed, claim) {
            match std::panic::catch_unwind(|| {
                job::run(&plan::Plan::new(seed), seeds.end - seeds.start == 1)
            }) {
                Ok(notes) => {
                    notes.into_iter().for_each(|note| *tally.entry(note).or_default() += 1)
                }
                Err(_) => _ = failed.fetch_min(seed, Relaxed),
            }
        }
        tally
    };
    let mut total = Tally::new();
    std::thread::scope(|scope| {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = Vec::from_iter((0..core_count).map(|_| scope.spawn(work)));
        for (note, count) in threads.into_iter().flat_map(|own| own.join().expect("it catches")) {
            *total.entry(note).or_default() += count;
        }
    });
    match failed.into_inner() {
        u64::MAX => Ok(total),
        seed => Err(format!(
            "seed {seed} failed; `cargo xtask simulate --first {seed} --seeds 1` replays it"
        )),
    }
}
