use std::time::Duration;

use gabion::blocks::{BlockId, Bounds, Link, Master, Neighbor, Patch};
use gabion::{Rank, Result};

use crate::Stage;
use crate::reductions::refill;

pub(crate) const COUNT: u32 = 7;

fn content(id: u32, scale: usize) -> Vec<u32> {
    Vec::from_iter((0..[0, 3, 40 * scale][id as usize % 3] as u32).map(|index| index * id))
}

fn link(id: BlockId) -> Link {
    let patch = |id: u32| {
        Patch::new(Bounds { min: [i64::from(id)], max: [i64::from(id) + 1] }).refined(id, [2])
    };
    let next = (id.0 + 1) % COUNT;
    Link::with_patches(
        patch(id.0),
        [(Neighbor::new(BlockId(next)).with_direction([1]), patch(next))],
        [0.0],
    )
}

/// Each block sends a short message and a long one to the next.
fn send(blocks: &mut Master<Vec<u32>>, wave: u32, scale: usize) -> Result<()> {
    blocks.for_each(|_, link| {
        [1, 2 * scale]
            .into_iter()
            .try_for_each(|len| link.send(link.neighbors()[0], vec![wave; len]))
    })
}

/// Makes blocks with both kinds of pending message. Block 0 has taken what was delivered.
pub(crate) fn prepare(blocks: &mut Master<Vec<u32>>, scale: usize) -> Result<()> {
    blocks.add_all(COUNT, link, |id| Ok(content(id.0, scale)))?;
    send(blocks, 1, scale)?;
    blocks.exchange()?;
    blocks.for_each(|_, link| if link.id().0 == 0 { link.messages().map(drop) } else { Ok(()) })?;
    send(blocks, 2, scale)
}

/// Checks that all is as [`prepare`] left it, and that later messages come after the pending ones.
pub(crate) fn verify(blocks: &mut Master<Vec<u32>>, scale: usize) -> Result<()> {
    let expect = |blocks: &mut Master<Vec<u32>>, waves: &[u32]| {
        blocks.for_each(|block, context| {
            let id = context.id();
            assert!(*block == content(id.0, scale) && *context.link() == link(id));
            let from = Neighbor::new(BlockId((id.0 + COUNT - 1) % COUNT)).with_direction([-1]);
            let due = waves.iter().filter(|&&wave| (id.0, wave) != (0, 1));
            let got = context
                .messages()?
                .map(|one| one.map(|one| (one.sender(), one.into_vec().unwrap())).unwrap());
            assert!(
                got.eq(due.flat_map(|&wave| [1, 2 * scale].map(|len| (from, vec![wave; len]))))
            );
            Ok(())
        })
    };
    assert_eq!(blocks.world().all_reduce(blocks.len(), |a, b| a + b)?, COUNT as usize);
    expect(blocks, &[1])?;
    send(blocks, 3, scale)?;
    blocks.exchange()?;
    expect(blocks, &[2, 3])
}

pub(crate) fn blocks_move_with_their_links_and_pending_messages(stage: &Stage) {
    stage.with_masters(|blocks| {
        let (rank, count) = (blocks.world().rank(), blocks.world().rank_count());
        prepare(blocks, 2500)?;
        // Each rank sends its own away, and then the last rank calls some of them together.
        let away = Vec::from_iter(blocks.ids().map(|id| (id, Rank((rank.0 + 1 + id.0) % count))));
        blocks.move_blocks(away.clone())?;
        assert!(away.iter().all(|&(id, to)| blocks.assigner().rank_of(id, count) == Some(to)));
        blocks.move_blocks(
            [2, 5, 0]
                .map(|id| (BlockId(id), Rank(count - 1)))
                .into_iter()
                .filter(|one| one.1 == rank),
        )?;
        assert_eq!(blocks.local_index(BlockId(5)).is_some(), rank.0 == count - 1);
        verify(blocks, 2500)
    });
}

pub(crate) fn impossible_moves_are_refused(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).build()?;
        prepare(&mut blocks, 1)?;
        for (moves, text) in [
            (&[(1, 0), (1, 9)][..], "block 1 cannot move to both ranks 0 and 9"),
            (&[(1, 9)], "there is no rank 9 to move block 1 to"),
            (&[(6, 0), (7, 0)], "there is no block 7 to move"),
        ] {
            let moves = moves
                .iter()
                .filter(|_| world.rank().0 == 0)
                .map(|&(id, to)| (BlockId(id), Rank(to)));
            assert_eq!(blocks.move_blocks(moves).unwrap_err().to_string(), text);
        }
        verify(&mut blocks, 1)
    });
}

pub(crate) fn balancing_evens_out_declared_and_measured_work(stage: &Stage) {
    stage.with_masters(|blocks| {
        let world = blocks.world().clone();
        let work = |id: u32| if id < 10 { 20u64 } else { 1 };
        let most = |blocks: &Master<Vec<u64>>| {
            world.all_reduce(blocks.ids().map(|id| work(id.0)).sum::<u64>(), u64::max)
        };
        let mean = 240 / u64::from(world.rank_count());
        refill(blocks, 50, |id| vec![work(id)])?;
        assert_eq!(blocks.balance_by(|block| block[0])? > 0, world.rank_count() > 1);
        assert!(most(blocks)? <= mean + mean / 20);
        assert_eq!(blocks.balance_by(|block| block[0])?, 0);

        refill(blocks, 50, |id| vec![work(id)])?;
        let before = most(blocks)?;
        blocks.for_each(|block, _| {
            std::thread::sleep(Duration::from_millis(block[0] / 2));
            Ok(())
        })?;
        blocks.balance()?;
        assert!(most(blocks)? < before || world.rank_count() == 1);
        Ok(())
    });
}
