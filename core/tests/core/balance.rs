use gabion_core::blocks::{BlockId, plan_moves};
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn no_rank_is_left_more_than_a_block_above_the_mean(
        work in prop::collection::vec(prop::collection::vec(0..100u64, 0..40), 1..9),
    ) {
        let blocks = |(rank, all): (u32, &Vec<u64>)| (rank * 100..).map(BlockId).zip(all.clone()).collect();
        let mut loads = Vec::from_iter(work.iter().map(|all| all.iter().sum::<u64>()));
        let (before, mean) = (*loads.iter().max().unwrap(), loads.iter().sum::<u64>() / loads.len() as u64);
        let mut moves = plan_moves(&Vec::from_iter((0..).zip(&work).map(blocks)));
        for &(BlockId(id), to) in &moves {
            let (from, own) = (id as usize / 100, work[id as usize / 100][id as usize % 100]);
            loads[from] -= own;
            loads[to.index()] += own;
        }
        prop_assert!(loads.iter().all(|&load| load <= before.min(mean + 100)));
        moves.sort();
        prop_assert!(moves.is_sorted_by(|a, b| a.0 < b.0), "a block moves twice");
    }
}

#[test]
fn even_ranks_keep_their_blocks_and_one_heavy_block_stays() {
    let blocks =
        |first: u32, work: &[u64]| Vec::from_iter((first..).map(BlockId).zip(work.to_vec()));
    assert_eq!(plan_moves(&[blocks(0, &[1; 101]), blocks(200, &[1; 99])]), []);
    assert_eq!(plan_moves(&[blocks(0, &[u64::MAX]), blocks(1, &[])]), []);
    assert_eq!(plan_moves(&[blocks(0, &[1; 10]), blocks(10, &[1; 2])]).len(), 4);
}

#[test]
fn a_move_is_the_size_of_the_excess_and_brings_two_ranks_closer() {
    let moved = |work: &[&[u64]]| {
        let blocks =
            |all: &&[u64]| Vec::from_iter(all.iter().map(|&own| (BlockId(own as u32), own)));
        Vec::from_iter(
            plan_moves(&Vec::from_iter(work.iter().map(blocks))).iter().map(|one| one.0.0),
        )
    };
    assert_eq!(moved(&[&[1, 10, 39, 60], &[190], &[]]), [10]);
    assert!(moved(&[&[1, 101], &[98]]).is_empty(), "2 % above the mean is near enough");
    assert!(moved(&[&[0, 50], &[10]]).is_empty(), "one has no work, and the other overshoots");
}
