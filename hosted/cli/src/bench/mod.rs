//! Benchmarks that use only the public API, with the flags and the JSON of their peers.

pub(crate) mod blocks;
pub(crate) mod group;
pub(crate) mod io;
pub(crate) mod rival;
mod trials;
mod workloads;

use std::time::Instant;

use gabion::{Result, World};
use rustix::time::{ClockId, clock_gettime};

/// What a step cost: the slowest rank's time, and the processor time of all processes.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Runs `step` on all ranks at once.
fn timed<T>(world: &World, step: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    world.barrier()?;
    let started = Instant::now();
    let cpu_before = cpu_seconds();
    let value = step()?;
    let seconds = world.all_reduce(started.elapsed().as_secs_f64(), f64::max)?;
    let own_share = (cpu_seconds() - cpu_before) / f64::from(world.process_rank_count());
    Ok((value, Cost { seconds, cpu_seconds: world.all_reduce(own_share, |a, b| a + b)? }))
}

/// Returns the output function of SplitMix64.
fn mix(seed: u64) -> u64 {
    let bits = seed.wrapping_add(GOLDEN_STEP);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
