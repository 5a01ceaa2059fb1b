use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Admission, Limits, Residency};
use proptest::prelude::*;

fn account(budget_bytes: u64, block_count: usize) -> Residency {
    let mut limits = Limits::NONE;
    (limits.budget_bytes, limits.block_count) = (budget_bytes, block_count);
    Residency::new(limits)
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn workers_stay_within_the_limits_and_never_wait_alone(
        steps in prop::collection::vec((0..12u32, 0..3u8), 1..300),
        limit in 1..8usize,
    ) {
        let mut residency = account(800, limit);
        let bytes = |block: BlockId| 50 * u64::from(block.0 + 1);
        let (mut running, mut resident, mut made) = (Vec::new(), Vec::new(), Vec::new());
        for (block, action) in steps {
            let block = BlockId(block);
            if action == 0 && !running.is_empty() {
                let done = running.remove(0);
                residency.handle_idle(done, bytes(done), 0);
                continue;
            }
            let extra_bytes = if made.contains(&block) { 0 } else { bytes(block) };
            match residency.admit(block, extra_bytes, 0, false) {
                Admission::Run => {
                    resident.retain(|other| *other != block);
                    running.push(block);
                    resident.push(block);
                    made.push(block);
                }
                Admission::Evict(victim) => {
                    prop_assert!(resident.contains(&victim) && !running.contains(&victim));
                    resident.retain(|other| *other != victim);
                    residency.handle_spilled(victim);
                }
                Admission::Wait => prop_assert!(!running.is_empty()),
                other => prop_assert!(false, "{other:?}"),
            }
            let held_bytes: u64 = resident.iter().copied().map(bytes).sum();
            prop_assert_eq!(residency.held_bytes(), held_bytes);
            prop_assert!(held_bytes <= 700 && resident.len() <= limit);
        }
    }
}

#[test]
fn the_lowest_keep_leaves_first_and_then_the_last_to_run() {
    let mut residency = account(250, usize::MAX);
    for (block, keep) in [(0, 1), (1, 0), (2, 0), (3, 1)] {
        residency.handle_idle(BlockId(block), 100, keep);
    }
    for victim in [2, 1].map(BlockId) {
        assert_eq!(residency.poll_eviction(0), Some(victim));
        residency.handle_spilled(victim);
    }
    assert_eq!(residency.poll_eviction(0), None);
}

#[test]
fn queues_give_way_once_no_block_can() {
    let mut residency = account(800, usize::MAX);
    assert_eq!(residency.admit(BlockId(0), 600, 300, true), Admission::SpillQueues(200));
    assert_eq!(residency.admit(BlockId(0), 600, 100, true), Admission::Run);
}

#[test]
fn the_budget_that_is_suggested_for_a_block_admits_it() {
    for bytes in 2..2000 {
        let admit = |budget_bytes| account(budget_bytes, 1).admit(BlockId(0), bytes, 0, false);
        assert_eq!(admit(bytes - 1), Admission::TooLarge(bytes));
        assert_eq!(admit(Limits::budget_for(bytes)), Admission::Run);
    }
}

#[test]
fn a_block_of_unknown_size_leaves_half_the_headroom() {
    let mut limits = Limits::NONE;
    assert_eq!(limits.unknown_bytes(), 0);
    limits.budget_bytes = 1600;
    assert_eq!(
        (limits.room_bytes(), limits.unknown_bytes(), Limits::budget_for(1400)),
        (1400, 1300, 1600)
    );
}

#[test]
fn nothing_leaves_while_there_is_room_and_a_removed_block_frees_its_own() {
    let mut residency = account(800, 2);
    for block in [0, 1].map(BlockId) {
        assert_eq!(residency.admit(block, 350, 0, true), Admission::Run);
        residency.handle_idle(block, 350, 0);
    }
    residency.handle_removal(BlockId(0));
    assert_eq!(residency.held_bytes(), 350);
}

#[test]
fn a_worker_that_is_alone_runs_even_if_queues_cannot_shrink() {
    assert_eq!(account(800, 1).admit(BlockId(0), 600, 300, false), Admission::Run);
}
