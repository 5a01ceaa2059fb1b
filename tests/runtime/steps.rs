use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use gabion::blocks::{BlockId, Context, Grid, Link, Master, Pattern, Schedule, Step, Tally};
use gabion::{Result, World};
use gabion_tests::mix;

use crate::Stage;

/// Mixes all that a block gets into it, in order, with where it came from.
fn absorb(block: &mut [u64], link: &mut Context<'_>) -> Result<()> {
    link.receive(|from, words: &[u64]| {
        let sender = u64::from(from.block().0) << 8 | from.direction::<2>()[0] as u8 as u64;
        block[0] = words.iter().fold(mix(block[0] ^ sender), |all, &word| mix(all ^ word));
    })
}

/// Sends none, one or two messages, which are empty, short or long.
fn send_some(
    block: &mut [u64],
    link: &mut Context<'_>,
    to: gabion::blocks::Neighbor,
) -> Result<()> {
    block[0] = mix(block[0]);
    for index in 0..block[0] % 3 {
        let len = [0, 3, 300, 5000][(block[0] >> (8 + 2 * index)) as usize % 4];
        link.send(to, vec![block[0] + index; len])?;
    }
    Ok(())
}

fn digests(blocks: &mut Master<Vec<u64>>) -> Result<Vec<(BlockId, u64)>> {
    let tally = Tally::new();
    blocks.for_each(|block, link| {
        absorb(block, link)?;
        tally.add(link.id(), block[0]);
        Ok(())
    })?;
    tally.all_gather(blocks.world())
}

pub(crate) fn steps_without_a_barrier_give_the_results_of_exchanges(stage: &Stage) {
    let work = |block: &mut Vec<u64>, link: &mut Context<'_>, step: u32| {
        // Messages that a step does not take are dropped.
        if !(link.id().0 + step).is_multiple_of(5) {
            absorb(block, link)?;
        }
        send_some(block, link, link.id().into())?;
        link.neighbors().iter().try_for_each(|&to| send_some(block, link, to))
    };
    stage.with_masters(|blocks| {
        for (block_count, step_count) in [(1, 3), (2, 0), (4, 1), (15, 7)] {
            let mut run = |has_barriers: bool| {
                let grid = Grid::new([30, 30]).blocks(block_count).periodic([true, false]);
                blocks.add_grid(&grid, |cell| Ok(vec![cell.core.min[0] as u64; 100]))?;
                blocks.for_each(|block, link| work(block, link, 9))?;
                blocks.exchange()?;
                let round_count = blocks.statistics().round_count;
                for step in (0..step_count).filter(|_| has_barriers) {
                    if step > 0 {
                        blocks.exchange()?;
                    }
                    blocks.for_each(|block, link| work(block, link, step))?;
                }
                if !has_barriers {
                    blocks.iterate(step_count, work)?;
                }
                let before = (digests(blocks)?, blocks.statistics().round_count - round_count);
                blocks.exchange()?;
                let after = digests(blocks)?;
                blocks.clear().map(|()| (before, after))
            };
            assert_eq!(run(false)?, run(true)?);
        }
        Ok(())
    });
}

pub(crate) fn a_reduction_without_a_barrier_gives_the_results_of_one_with(stage: &Stage) {
    let work = |block: &mut Vec<u64>, link: &mut Context<'_>, step: &Step<'_>| {
        absorb(block, link)?;
        step.outgoing().try_for_each(|to| send_some(block, link, to.into()))
    };
    stage.with_masters(|blocks| {
        for schedule in
            [Schedule::new(1, 2), Schedule::new(12, 3), Schedule::new(8, 2).distant_first()]
        {
            let mut run = |has_barriers: bool| {
                blocks.add_all(
                    schedule.block_count(),
                    |_| Link::new(),
                    |id| Ok(vec![id.0.into()]),
                )?;
                for pattern in
                    [Pattern::Merge, Pattern::Broadcast, Pattern::Swap, Pattern::AllReduce]
                {
                    if has_barriers {
                        blocks.reduce(pattern, &schedule, work)?
                    } else {
                        blocks.iterate_reduction(pattern, &schedule, work)?
                    }
                }
                let all = digests(blocks)?;
                blocks.clear().map(|()| all)
            };
            assert_eq!(run(false)?, run(true)?);
        }
        Ok(())
    });
}

pub(crate) fn a_master_can_be_dropped_right_after_its_last_step_has_sent(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_grid(&Grid::new([60]).blocks(6), |_| Ok(()))?;
        blocks.iterate(2, |(), link, step| {
            if step == 1 && world.rank().0 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            link.neighbors().iter().try_for_each(|&to| link.send(to, &[1u8]))
        })
    });
}

pub(crate) fn steps_that_would_hang_or_lose_messages_are_refused(stage: &Stage) {
    let line = |world: &World| {
        let mut blocks = Master::builder(world).build()?;
        blocks.add_grid(&Grid::new([60]).blocks(6), |_| Ok(())).map(|_| blocks)
    };
    stage.run(|world| {
        let mut blocks = line(world)?;
        let refusal = |blocks: &mut Master<()>, count| {
            blocks.iterate(count, |(), _, _| Ok(())).err().map(|error| error.to_string())
        };
        let uneven = refusal(&mut blocks, 2 + world.rank().0);
        assert_eq!(uneven.is_some_and(|text| text.contains("disagree")), stage.rank_count > 1);
        blocks.for_each(|(), link| link.send(BlockId(0), &[0u8]))?;
        assert!(refusal(&mut blocks, 2).unwrap().contains("must be exchanged first"));
        blocks.exchange()?;
        assert_eq!(refusal(&mut blocks, 2), None);
        if blocks.local_index(BlockId(3)).is_some() {
            blocks.replace_link(BlockId(3), Link::from_iter([BlockId(2)]))?;
        }
        assert!(refusal(&mut blocks, 2).unwrap().contains("whose own link does not name it"));
        Ok(())
    });
    stage.fails_everywhere("block 4 sent to block 0, which does not wait for it", |world| {
        line(world)?.iterate(3, |(), link, step| match (link.id().0, step) {
            (4, 1) => link.send(BlockId(0), &[0u8]),
            _ => Ok(()),
        })
    });
}

#[test]
fn a_slow_rank_delays_only_the_blocks_near_it() {
    let latest_steps = [(); 8].map(|()| AtomicU32::new(0));
    let run = |world: &World| {
        let mut blocks = Master::builder(world).threads(1).build()?;
        blocks.add_grid(&Grid::new([80]).blocks(8), |_| Ok(()))?;
        blocks.iterate(10, |(), link, step| {
            latest_steps[link.id().0 as usize].store(step, SeqCst);
            // Block 0 stays in its first step until each other is as far as its distance allows.
            let has_spread =
                || latest_steps.iter().map(|own| own.load(SeqCst)).eq([0, 0, 1, 2, 3, 4, 5, 6]);
            while (link.id().0, step) == (0, 0) && !has_spread() {
                std::thread::yield_now();
            }
            Ok(())
        })
    };
    World::builder().ranks(8).run(run).unwrap();
    assert!(latest_steps.iter().all(|own| own.load(SeqCst) == 9));
}
