use gabion::blocks::{BlockId, Master, Progress, Tally};
use gabion::{Rank, Result, World};
use gabion_tests::mix;

use crate::Stage;

/// Combines two values. It neither commutes nor associates, so any other order gives other bits.
fn combine(left: u64, right: u64) -> u64 {
    mix(left).wrapping_add(right)
}

/// Returns the pairs that the documentation promises: first those of the lowest ranks, until a
/// power of two is left.
fn pairwise(values: &[u64]) -> u64 {
    let mut values = values.to_vec();
    while values.len() > 1 {
        let extra_count = values.len() - (1 << values.len().ilog2());
        let paired = if extra_count > 0 { 2 * extra_count } else { values.len() };
        let pairs =
            Vec::from_iter(values[..paired].chunks(2).map(|pair| combine(pair[0], pair[1])));
        values.splice(..paired, pairs);
    }
    values[0]
}

pub(crate) fn slices_of_any_length_combine_in_the_same_pairs(stage: &Stage) {
    stage.run(|world| {
        let (rank, count) = (world.rank().0, world.rank_count());
        // These take a ring, a packet, a window, halving, and several segments.
        for len in [0, 1, 127, 129, 1000, 2051, 70_001] {
            let value = |rank: u32, index: usize| u64::from(rank) << 32 | index as u64;
            let values_of = |rank| Vec::from_iter((0..len).map(|index| value(rank, index)));
            let column = |index| Vec::from_iter((0..count).map(|rank| value(rank, index)));

            let mut values = values_of(rank);
            world.all_reduce_slice(&mut values, combine)?;
            assert!(values.into_iter().eq((0..len).map(|index| pairwise(&column(index)))));

            let mut all = vec![0; len * count as usize];
            world.all_gather_slice(&values_of(rank), &mut all)?;
            assert!(all.into_iter().eq((0..count).flat_map(values_of)));

            let (mut values, root) = (values_of(rank), len as u32 % count);
            world.broadcast_slice(Rank(root), &mut values)?;
            assert!(values == values_of(root));
        }
        let ranks = Vec::from_iter(0..u64::from(count));
        assert_eq!(world.all_reduce_pairwise(rank.into(), combine)?, pairwise(&ranks));
        let from_the_left = ranks.into_iter().reduce(combine);
        assert_eq!(Some(world.all_reduce(rank.into(), combine)?), from_the_left);
        Ok(())
    });
}

pub(crate) fn a_root_that_runs_ahead_loses_no_broadcast(stage: &Stage) {
    stage.run(|world| {
        for round in 0..600 {
            // Runs of long ones fill a ring, and go on as packets.
            let (root, len) =
                (Rank(round / 150 % world.rank_count()), [1, 250][round as usize / 75 % 2]);
            let mut values = vec![if world.rank() == root { round } else { 0 }; len];
            if world.rank() != root && round % 150 == 80 {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            world.broadcast_slice(root, &mut values)?;
            assert_eq!(values, vec![round; len]);
        }
        assert!(world.broadcast_slice(Rank(9), &mut [0u8]).is_err());
        assert!(world.all_gather_slice(&[1u8], &mut [0; 9]).is_err());
        world.barrier()
    });
}

pub(crate) fn many_long_values_fold_from_the_left(stage: &Stage) {
    stage.run(|world| {
        let (tally, count) = (Tally::new(), world.rank_count());
        let value = |block: u32| (u64::from(block), "x".repeat(30_000));
        for block in (world.rank().0..100).step_by(count as usize).rev() {
            tally.add(BlockId(block), value(block));
        }
        let all = tally.all_reduce(world, |a, b| (combine(a.0, b.0), b.1))?;
        assert_eq!(all.map(|all| all.0), (0..100).reduce(combine));
        Ok(())
    });
}

pub(crate) fn a_rank_that_always_comes_last_to_a_collective_still_serves(stage: &Stage) {
    stage.run(|world| {
        let file = stage.scratch(world)?;
        let write =
            (world.rank() != Rank::HEAD).then(|| file.start_write(0, vec![1])).transpose()?;
        loop {
            if world.rank() == Rank::HEAD {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            let mut is_done = [u8::from(write.as_ref().is_none_or(|write| write.is_done()))];
            world.all_reduce_slice(&mut is_done, u8::min)?;
            if is_done == [1] {
                drop(write);
                return file.discard();
            }
        }
    });
}

pub(crate) fn any_two_different_collectives_are_an_error_and_no_hang(stage: &Stage) {
    let calls: [fn(&World) -> Result<()>; 8] = [
        World::barrier,
        |world| world.all_reduce(1, |a, b| a + b).map(drop),
        |world| world.all_reduce_pairwise(1, |a, b| a + b).map(drop),
        |world| world.all_reduce_slice(&mut [0u8; 8], u8::max),
        |world| world.all_reduce_slice(&mut [0u8; 20_000], u8::max),
        |world| world.broadcast_slice(Rank(0), &mut [0u8]),
        |world| world.broadcast_slice(Rank(1), &mut [0u8]),
        |world| Master::<()>::builder(world).build()?.iexchange(|(), _| Ok(Progress::Idle)),
    ];
    let pairs =
        (0..calls.len()).flat_map(|odd| [1, 3, 7].map(|by| (odd, (odd + by) % calls.len())));
    for (odd, usual) in pairs.filter(|_| stage.rank_count > 1) {
        stage.fails_everywhere("the ranks disagree", |world| {
            let is_odd = world.rank().index() == (odd + usual) % stage.rank_count as usize;
            calls[if is_odd { odd } else { usual }](world)
        });
    }
}

#[test]
fn a_failure_gets_around_a_busy_head() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let receiver = parking_lot::Mutex::new(receiver);
    let all_have_joined = std::sync::Barrier::new(8);
    let outcome = World::builder().ranks(8).run(|world| {
        all_have_joined.wait();
        match world.rank().0 {
            // It returns to Gabion only when all the others have heard.
            0 => assert_eq!(receiver.lock().iter().take(6).count(), 6),
            3 => return Err(gabion::Error::other("the flux is off")),
            _ => {
                assert_eq!(world.barrier().unwrap_err().to_string(), "rank 3: the flux is off");
                sender.send(()).unwrap();
            }
        }
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the flux is off");
}
