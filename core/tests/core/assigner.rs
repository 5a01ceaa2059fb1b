use gabion_core::Rank;
use gabion_core::blocks::{Assigner, BlockId};
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn every_view_of_an_assigner_agrees_with_a_table(
        rank_count in 1..6u32,
        (rule_count, block_count) in (0..60u32, 0..60u32),
        table in prop::collection::vec(0..6u32, 0..20),
        moves in prop::collection::vec((0..20u32, 0..6u32), 0..2),
    ) {
        let mut runs = Vec::from_iter((0..rule_count).map(|id| id % rank_count));
        runs.sort_unstable();
        for (mut rule, owners) in [
            (Assigner::contiguous(rule_count), runs),
            (Assigner::round_robin(), Vec::from_iter((0..60).map(|id| id % rank_count))),
            (Assigner::table(table.iter().copied().map(Rank)), table),
        ] {
            for &(id, rank) in moves.iter() { rule.reassign(BlockId(id), Rank(rank)); }
            let owner = |BlockId(id): BlockId| {
                let moved = moves.iter().find(|one| one.0 == id).map(|one| &one.1);
                let owner = moved.or(owners.get(id as usize));
                owner.filter(|&&rank| rank < rank_count).copied().map(Rank)
            };
            let ids = (0..block_count).map(BlockId);
            prop_assert!(ids.clone().all(|id| rule.rank_of(id, rank_count) == owner(id)));
            let first = ids.clone().find(|&id| owner(id).is_none());
            prop_assert_eq!(rule.first_unassigned(rank_count, block_count), first);
            for rank in (0..=rank_count).map(Rank) {
                let own = Vec::from_iter(ids.clone().filter(|&id| owner(id) == Some(rank)));
                prop_assert_eq!(rule.blocks_of(rank, rank_count, block_count), own);
            }
        }
    }
}
