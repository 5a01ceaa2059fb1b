//! The core's state machines, checked against plain models.

#![cfg(feature = "alloc")]

mod arrays;
mod assigner;
mod balance;
mod checksums;
mod client_ring;
mod concentrator;
mod dataflow;
mod diy;
mod exchange;
mod grants;
mod grid;
mod handles;
mod hypercube;
mod kdtree;
mod layout;
mod offload;
mod patches;
mod queue;
mod quiescence;
mod residency;
mod routing;
mod schedule;
mod status;
mod strided;
mod transfer;
mod wire;
mod wire_v2;

use proptest::test_runner::{Config, RngSeed};

/// Returns the same cases on every run, so that a failure can be repeated.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
