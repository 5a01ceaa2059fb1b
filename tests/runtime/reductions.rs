use gabion::blocks::{BlockId, Link, Master, Pattern, Progress, Schedule, Spill, Tally};
use gabion::{Error, Result, World};
use gabion_tests::mix;

use crate::Stage;

/// Replaces all blocks by `count` new ones.
pub(crate) fn refill<B: Send + Spill>(
    blocks: &mut Master<B>,
    count: u32,
    make: impl Fn(u32) -> B + Sync,
) -> Result<()> {
    blocks.clear()?;
    blocks.add_all(count, |_| Link::new(), |id| Ok(make(id.0)))
}

/// Lists every rank's blocks, in order.
pub(crate) fn gathered<T>(blocks: &mut Master<Vec<T>>) -> Result<Vec<Vec<T>>>
where
    T: Clone + Send + serde::Serialize + serde::de::DeserializeOwned,
{
    let all = Tally::new();
    blocks.for_each(|block, link| {
        all.add(link.id(), block.clone());
        Ok(())
    })?;
    Ok(all.all_gather(blocks.world())?.into_iter().map(|(_, block)| block).collect())
}

fn check_patterns(blocks: &mut Master<Vec<u32>>, count: u32, radix: u32) -> Result<()> {
    let (schedule, all) = (Schedule::new(count, radix), Vec::from_iter(0..count));
    for pattern in [Pattern::Merge, Pattern::Swap, Pattern::AllReduce, Pattern::Broadcast] {
        refill(blocks, count, |id| vec![id])?;
        blocks.reduce_values(pattern, &schedule, |block| block, |a, b| [a, b].concat())?;
        let expected: &[u32] = if pattern == Pattern::Broadcast { &[0] } else { &all };
        let holder_count = if pattern == Pattern::Merge { 1 } else { usize::MAX };
        assert!(
            gathered(blocks)?.iter().take(holder_count).all(|block| block == expected),
            "{pattern:?} {count} {radix}"
        );
    }
    Ok(())
}

fn check_all_to_all(blocks: &mut Master<Vec<u32>>, count: u32, radix: u32) -> Result<()> {
    refill(blocks, count, |_| Vec::new())?;
    let message = |from, to, index| {
        vec![from << 16 | to; if from + to == 3 { [5000, 0][index] } else { 1 + index }]
    };
    blocks.all_to_all(&Schedule::new(count, radix), |_, link| {
        let mut all = (0..2).flat_map(|index| (0..count).map(move |to| (to, index)));
        all.try_for_each(|(to, index)| link.send(BlockId(to), message(link.id().0, to, index)))
    })?;
    blocks.for_each(|_, link| {
        let own = link.id().0;
        let all = link
            .messages()?
            .map(|one| one.map(|one| (one.sender().block().0, one.into_vec().unwrap())).unwrap());
        assert!(all.eq((0..2 * count).map(|at| (at / 2, message(at / 2, own, at as usize % 2)))));
        Ok(())
    })
}

pub(crate) fn every_pattern_combines_in_block_order(stage: &Stage) {
    stage.with_masters(|blocks| {
        [(0, 2), (1, 2), (3, 2), (12, 3), (30, 8)]
            .into_iter()
            .try_for_each(|(count, radix)| check_patterns(blocks, count, radix))
    });
}

pub(crate) fn an_all_to_all_delivers_as_an_exchange_does(stage: &Stage) {
    stage.with_masters(|blocks| {
        [(0, 2), (1, 2), (4, 2), (7, 3), (24, 2), (24, 24)]
            .into_iter()
            .try_for_each(|(count, radix)| check_all_to_all(blocks, count, radix))
    });
}

#[test]
fn every_block_count_to_130_reduces_at_radix_2_3_and_8() {
    let run = |world: &World| {
        let mut blocks = Master::builder(world).build()?;
        for (count, radix) in (1..=130).flat_map(|count| [2, 3, 8].map(|radix| (count, radix))) {
            check_patterns(&mut blocks, count, radix)?;
            check_all_to_all(&mut blocks, count, radix)?;
        }
        Ok(())
    };
    World::builder().ranks(3).run(run).unwrap();
}

pub(crate) fn a_swap_leaves_each_block_the_sum_of_its_part(stage: &Stage) {
    const LEN: usize = 10_001;
    stage.with_masters(|blocks| {
        refill(blocks, 12, |id| Vec::from_iter((0..LEN as u32).map(|index| index * id)))?;
        blocks.reduce(
            Pattern::Swap,
            &Schedule::for_grid([12], 2).distant_first(),
            |block, link, step| {
                let part = step.part(LEN);
                if step.round() > 0 {
                    block[part.clone()].fill(0);
                    link.receive(|_, terms: &[u32]| {
                        block[part.clone()].iter_mut().zip(terms).for_each(|(a, b)| *a += b)
                    })?;
                }
                for (to, part) in step.portions(LEN) {
                    link.send_with(to, part.len(), |out| out.copy_from_slice(&block[part]))?;
                }
                if step.is_last() {
                    *block = block[part].to_vec();
                }
                Ok(())
            },
        )?;
        assert!(gathered(blocks)?.concat().into_iter().eq((0..LEN as u32).map(|index| index * 66)));
        Ok(())
    });
}

pub(crate) fn a_reduction_that_does_not_fit_the_blocks_is_refused(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).build()?;
        refill(&mut blocks, 6, |_| ())?;
        let refusal = |blocks: &mut Master<()>, count| match blocks
            .all_to_all(&Schedule::new(count, 2), |_, _| Ok(()))
        {
            Err(Error::Usage(text)) => text,
            other => panic!("{other:?}"),
        };
        assert_eq!(refusal(&mut blocks, 8), "the schedule is for 8 blocks, but there are 6");
        blocks.for_each(|(), link| link.send(BlockId(0), &[1u8]))?;
        assert_eq!(refusal(&mut blocks, 6), "what the blocks have sent must be exchanged first");
        blocks.exchange()?;
        blocks.local_index(BlockId(2)).map(|_| blocks.release(BlockId(2))).transpose()?;
        assert!(refusal(&mut blocks, 5).ends_with("without a gap, but the last of 5 is 5"));
        Ok(())
    });
}

pub(crate) fn iexchange_runs_until_all_is_quiet_and_no_longer(stage: &Stage) {
    // A token visits blocks at random and splits now and then. Each block counts its visits.
    let next = |[seed, life]: [u64; 2]| {
        (0..1 + u64::from(life % 25 == 0))
            .filter(move |_| life > 0)
            .map(move |i| [mix(seed + i), life - 1])
    };
    stage.with_masters(|blocks| {
        for count in [1, 3, 20] {
            let (mut expected, mut tokens) = (vec![vec![0, 0]; count as usize], vec![[0, 110]]);
            while let Some(token) = tokens.pop() {
                expected[(token[0] % count) as usize][0] += 1;
                tokens.extend(next(token));
            }
            // The first token is sent before the call, and block 0 is busy for 30 turns.
            refill(blocks, count as u32, |id| vec![0u32, if id == 0 { 30 } else { 0 }])?;
            blocks.for_each(|block, link| {
                if block[1] > 0 { link.send(BlockId(0), &[[0u64, 110]]) } else { Ok(()) }
            })?;
            blocks.iexchange(|block, link| {
                for token in link.concatenate()? {
                    block[0] += 1;
                    next(token).try_for_each(|token| {
                        link.send(BlockId((token[0] % count) as u32), &[token])
                    })?;
                }
                block[1] = block[1].saturating_sub(1);
                Ok(if block[1] > 0 { Progress::Busy } else { Progress::Idle })
            })?;
            // What a quick rank sends next belongs to the next round.
            blocks.for_each(|_, link| link.send(BlockId(count as u32 - 1), &[link.id().0]))?;
            blocks.exchange()?;
            blocks.for_each(|_, link| {
                assert_eq!(
                    link.messages()?.len() as u64,
                    if u64::from(link.id().0) == count - 1 { count } else { 0 }
                );
                Ok(())
            })?;
            assert_eq!(gathered(blocks)?, expected);
        }
        Ok(())
    });
}

pub(crate) fn iexchange_keeps_each_senders_order_and_the_budget(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).memory_bytes(1 << 20).threads(2).build()?;
        // A block counts its turns, and the messages from each sender.
        refill(&mut blocks, 6, |_| vec![0u32; 7])?;
        blocks.iexchange(|block, link| {
            link.receive(|from, values: &[u32]| {
                assert_eq!(values[0], block[from.block().0 as usize]);
                block[from.block().0 as usize] += 1;
            })?;
            for index in (0..200).filter(|_| block[6] < 3).map(|index| block[6] * 200 + index) {
                link.send(
                    BlockId((link.id().0 + 3) % 6),
                    vec![index; [1, 900, 9000][index as usize % 3]],
                )?;
            }
            block[6] += 1;
            Ok(if block[6] < 3 { Progress::Busy } else { Progress::Idle })
        })?;
        assert!(gathered(&mut blocks)?.iter().all(|block| block[..6].iter().sum::<u32>() == 600));
        assert!(
            world.all_reduce(blocks.statistics().spilled_bytes, |a, b| a + b)? > 0
                || world.rank_count() > 1
        );
        Ok(())
    });
}

pub(crate) fn iexchange_does_not_let_messages_lapse(stage: &Stage) {
    stage.fails_everywhere("block 0 did not take its messages", |world| {
        let mut blocks = Master::builder(world).build()?;
        refill(&mut blocks, 2, |_| ())?;
        blocks.iexchange(|(), link| link.send(BlockId(0), &[1u8]).map(|()| Progress::Idle))
    });
}
