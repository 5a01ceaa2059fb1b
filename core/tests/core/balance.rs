use gabion_core::Rank;
use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Balancer, BlockMove};
use proptest::prelude::*;

/// Runs the balancers of all ranks.
fn plan_moves(work_by_rank: &[Vec<(BlockId, u64)>]) -> Vec<(BlockId, Rank)> {
    let load = |blocks: &Vec<(BlockId, u64)>| blocks.iter().map(|own| u128::from(own.1)).sum();
    let loads = Vec::from_iter(work_by_rank.iter().map(load));
    let start = |(rank, blocks): (u32, &Vec<_>)| Balancer::new(Rank(rank), blocks, loads.clone());
    let (mut ranks, mut plan) = (Vec::from_iter((0..).zip(work_by_rank).map(start)), Vec::new());
    while let Some(round) = ranks.iter_mut().map(Balancer::poll_moves).collect::<Option<Vec<_>>>() {
        for rank in ranks.iter_mut() {
            rank.handle_round(&round);
        }
        plan.extend(round.iter().flatten().map(|one| (one.block, one.to)));
    }
    plan
}

#[test]
fn one_busy_rank_feeds_a_thousand_idle_ones_and_the_reverse() {
    let blocks =
        |rank: u32, count| Vec::from_iter((0..count).map(|at| (BlockId(rank << 16 | at), 1)));
    let one_busy = (0..1000).map(|rank| blocks(rank, if rank == 7 { 3000 } else { 0 }));
    assert_eq!(plan_moves(&Vec::from_iter(one_busy)).len(), 2997);
    let one_idle = (0..20).map(|rank| blocks(rank, if rank == 7 { 0 } else { 20 }));
    assert_eq!(plan_moves(&Vec::from_iter(one_idle)).len(), 19);
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn no_rank_is_left_more_than_a_block_above_the_mean(
        work in prop::collection::vec(prop::collection::vec(0..100u64, 0..40), 1..9),
    ) {
        let blocks =
            |(rank, all): (u32, &Vec<u64>)| (rank * 100..).map(BlockId).zip(all.clone()).collect();
        let mut loads = Vec::from_iter(work.iter().map(|all| all.iter().sum::<u64>()));
        let (before, mean) =
            (*loads.iter().max().unwrap(), loads.iter().sum::<u64>() / loads.len() as u64);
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

/// Returns the work and the receiver of each block that `rank` gives in the first round.
fn first_moves(rank: u32, work: &[u64], loads: &[u128]) -> Vec<(u64, u32)> {
    let blocks = Vec::from_iter((0..).map(BlockId).zip(work.iter().copied()));
    let moves = Balancer::new(Rank(rank), &blocks, loads.to_vec()).poll_moves().unwrap();
    moves.iter().map(|one| (one.work, one.to.0)).collect()
}

#[test]
fn donors_get_receivers_in_proportion_to_their_excess() {
    let loads = [60, 80, 40, 40, 40, 40];
    assert_eq!(first_moves(0, &[10; 6], &loads), [(10, 4)]);
    assert_eq!(first_moves(1, &[10; 8], &loads), [(10, 2), (10, 3), (10, 5)]);
}

#[test]
fn a_receiver_is_filled_only_up_to_the_mean() {
    let loads = [16, 16, 2, 6];
    assert_eq!(first_moves(1, &[1; 16], &loads), [(1, 3); 4]);
    assert_eq!(first_moves(1, &[4, 6, 6], &loads), [(4, 3)]);
}

#[test]
fn a_plan_has_no_round_if_the_ranks_are_even_and_never_more_than_64() {
    assert_eq!(Balancer::new(Rank(0), &[], vec![5, 5]).poll_moves(), None);

    let mut receiver = Balancer::new(Rank(1), &[], vec![1000, 0]);
    let small_move = BlockMove { block: BlockId(0), work: 1, to: Rank(1) };
    let mut round_count = 0;
    while receiver.poll_moves().is_some() {
        receiver.handle_round(&[vec![small_move], vec![]]);
        round_count += 1;
    }
    assert_eq!(round_count, 64);
}
