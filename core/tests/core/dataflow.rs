use gabion_core::blocks::{BlockId, Link, Pattern, Schedule};
use gabion_core::driver::blocks::{Dataflow, StepPlan, link_imbalance};

/// Runs all blocks on one worker, and returns their steps in order, each with its block.
fn order(plan: StepPlan<'_>, links: &[Link], limit: usize) -> Vec<(u32, u32)> {
    let (mut dataflow, mut order) = (Dataflow::new(&plan), Vec::new());
    for id in (0..links.len() as u32).map(BlockId) {
        dataflow.push(plan.position(id, id.0 == 2), plan.next_step(id, 0, 0));
    }
    assert_eq!(dataflow.ready_count() > 0, plan.step_count() > 0);
    let (mut batch, mut targets) = (Vec::new(), Vec::new());
    while let Some(step) = dataflow.poll_batch(limit, &mut batch) {
        assert!(!dataflow.is_finished() && (1..=limit).contains(&batch.len()));
        for id in batch.drain(..).map(BlockId) {
            plan.list_targets(id, &links[id.0 as usize], step, &mut targets);
            let next = plan.next_step(id, step + 1, targets.len() as u32);
            dataflow.handle_finish(id.0 as usize, next);
            for target in targets.iter() {
                dataflow.handle_source(target.0 as usize, step + 1);
            }
            order.push((step, id.0));
        }
    }
    assert!(dataflow.is_finished() && dataflow.ready_count() == 0);
    order
}

#[test]
fn along_links_the_oldest_step_runs_first_and_in_it_the_blocks_at_the_border() {
    let line = [&[1][..], &[0, 2, 2], &[1]].map(|ids| ids.iter().copied().map(BlockId).collect());
    for limit in [1, 2] {
        assert_eq!(
            order(StepPlan::Links(2), &line, limit),
            [(0, 2), (0, 0), (0, 1), (1, 2), (1, 0), (1, 1)]
        );
    }
    assert_eq!(order(StepPlan::Links(0), &line, 1), []);
}

#[test]
fn a_reduction_finishes_one_group_before_it_starts_the_next() {
    let (schedule, links) = (Schedule::new(4, 2).distant_first(), vec![Link::new(); 4]);
    let swap = order(StepPlan::Reduction(Pattern::Swap, &schedule), &links, 1);
    assert_eq!(swap[..8], [(0, 0), (0, 2), (1, 0), (1, 2), (0, 1), (0, 3), (1, 1), (2, 0)]);
    let broadcast = order(StepPlan::Reduction(Pattern::Broadcast, &schedule), &links, 1);
    assert_eq!(broadcast, [(0, 0), (1, 0), (2, 0), (2, 2), (1, 1), (2, 1), (2, 3)]);
}

#[test]
fn only_mutual_links_balance() {
    let sum = |links: &[&[u32]]| {
        let term = |(id, link): (u32, &&[u32])| {
            link_imbalance(BlockId(id), &Vec::from_iter(link.iter().copied().map(BlockId)))
        };
        (0..).zip(links).map(term).fold(0, u64::wrapping_add)
    };
    assert_eq!(sum(&[&[0, 1, 2], &[0], &[0]]), 0);
    assert_ne!(sum(&[&[1], &[]]), 0);
    assert_ne!(sum(&[&[1], &[2], &[0]]), 0, "a ring that runs one way");
}

#[test]
fn the_blocks_of_a_reduction_have_a_position_each() {
    let schedule = Schedule::new(24, 3);
    let plan = StepPlan::Reduction(Pattern::Swap, &schedule);
    let mut positions = Vec::from_iter((0..24).map(|id| plan.position(BlockId(id), false)));
    positions.sort_unstable();
    assert_eq!(positions, Vec::from_iter(0..24));
}
