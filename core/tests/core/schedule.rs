use gabion_core::blocks::{BlockId, Pattern, Schedule};

fn schedules() -> impl Iterator<Item = Schedule> {
    let both =
        |(count, radix)| [Schedule::new(count, radix), Schedule::new(count, radix).distant_first()];
    (0..=40)
        .chain([64, 97, 130])
        .flat_map(|count| [2, 3, 8].map(|radix| (count, radix)))
        .flat_map(both)
}

#[test]
fn what_one_step_sends_the_next_receives() {
    for schedule in schedules() {
        for pattern in [Pattern::Merge, Pattern::Swap, Pattern::AllReduce, Pattern::Broadcast] {
            let mut sent = Vec::new();
            for round in 0..=schedule.exchange_count(pattern) {
                let ids = (0..schedule.block_count()).map(BlockId);
                let steps = ids.filter_map(|id| Some((id, schedule.step(pattern, round, id)?)));
                let is_last = round == schedule.exchange_count(pattern);
                for (_, step) in steps.clone() {
                    assert_eq!((step.round(), step.is_last()), (round, is_last));
                    assert_eq!(step.incoming().len(), step.incoming().take(999).count());
                }
                let heard = steps
                    .clone()
                    .flat_map(|(to, step)| step.incoming().map(move |from| (to, from)));
                assert_eq!(Vec::from_iter(heard), sent);
                sent = steps
                    .flat_map(|(from, step)| step.outgoing().map(move |to| (to, from)))
                    .collect();
                sent.sort();
            }
            assert_eq!(sent, []);
        }
    }
}

#[test]
fn a_swaps_parts_tile_the_array_and_its_hops_reach_any_block() {
    for schedule in schedules() {
        let (ids, last) =
            ((0..schedule.block_count()).map(BlockId), schedule.exchange_count(Pattern::Swap));
        let mut parts = Vec::from_iter(
            ids.clone().map(|id| schedule.step(Pattern::Swap, last, id).unwrap().part(101)),
        );
        parts.sort_by_key(|part| (part.start, part.end));
        assert!(parts.is_empty() || parts.into_iter().flatten().eq(0..101));
        for (from, to) in ids.clone().flat_map(|from| ids.clone().map(move |to| (from, to))) {
            assert_eq!((0..last).fold(from, |at, round| schedule.next_hop(round, at, to)), to);
        }
    }
}

#[test]
fn a_swap_sends_each_block_the_part_that_it_then_has() {
    for schedule in schedules() {
        let step = |round, id| schedule.step(Pattern::Swap, round, id).unwrap();
        for round in 0..schedule.exchange_count(Pattern::Swap) {
            for id in (0..schedule.block_count()).map(BlockId) {
                let due = step(round, id).outgoing().map(|to| (to, step(round + 1, to).part(101)));
                assert!(step(round, id).portions(101).eq(due));
            }
        }
    }
}

#[test]
fn there_is_no_step_past_the_last_round_or_block() {
    let schedule = Schedule::new(4, 2);
    let exists = |(round, id)| schedule.step(Pattern::Swap, round, BlockId(id)).is_some();
    assert_eq!([(2, 3), (3, 3), (2, 4)].map(exists), [true, false, false]);
    assert_eq!(Schedule::for_grid([0, 4], 2).exchange_count(Pattern::Swap), 0);
}
