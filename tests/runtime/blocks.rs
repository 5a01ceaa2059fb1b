use gabion::blocks::{Assigner, BlockId, Grid, Link, Master, Tally};
use gabion::{Error, Rank};

use crate::Stage;

pub(crate) fn blocks_can_be_added_found_relinked_released_and_cleared(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).resident_blocks(1).build()?;
        let [a, b, c] = [0, 1, 2].map(|turn| BlockId(turn * world.rank_count() + world.rank().0));
        for (local, id) in [a, b, c].into_iter().enumerate() {
            assert_eq!(blocks.add(id, vec![id.0], Link::from_iter([a]))?, local);
        }
        assert!(matches!(blocks.add(b, vec![], Link::new()), Err(Error::Usage(_))));
        let foreign = blocks.add(BlockId(c.0 + 1), vec![], Link::new());
        assert_eq!(foreign.is_err(), world.rank_count() > 1);
        foreign.iter().try_for_each(|_| blocks.release(BlockId(c.0 + 1)).map(drop))?;

        assert_eq!((blocks.local_index(b), blocks.id_at(2)), (Some(1), c));
        blocks.get_mut(b)?.push(7);
        assert_eq!(blocks.replace_link(b, Link::from_iter([c, c]))?, Link::from_iter([a]));
        blocks.for_each(|_, link| link.send(link.neighbors()[0], &[link.id().0]))?;
        blocks.exchange()?;

        assert_eq!(blocks.release(a)?, (vec![a.0], Link::from_iter([a])));
        assert!(blocks.ids().eq([c, b]) && blocks.get(a).is_err());
        blocks.for_each(|block, link| link.receive(|_, ids| block.extend_from_slice(ids)))?;
        assert_eq!(blocks.get(b)?, &[b.0, 7]);
        assert_eq!(blocks.get(c)?, &[c.0, b.0], "its messages follow a block to its new index");

        let load_count = blocks.statistics().load_count;
        blocks.clear()?;
        assert!(blocks.is_empty() && blocks.link(b).is_none());
        assert_eq!(blocks.statistics().load_count, load_count);
        Ok(())
    });
}

pub(crate) fn a_tally_folds_in_block_order(stage: &Stage) {
    let last = Assigner::table([Rank(stage.rank_count - 1); 3]);
    for (assigner, count) in
        [(Assigner::round_robin(), 26), (Assigner::contiguous(3), 3), (last, 3)]
    {
        stage.run(|world| {
            let mut blocks =
                Master::builder(world).threads(3).assigner(assigner.clone()).build()?;
            blocks.add_all(count, |_| Link::new(), |id| Ok(char::from(b'a' + id.0 as u8)))?;
            let (words, letters) = (Tally::new(), Tally::new());
            blocks.for_each(|letter, link| {
                words.add(link.id(), letter.to_string());
                words.add(link.id(), letter.to_uppercase().to_string());
                letters.add(link.id(), *letter);
                Ok(())
            })?;
            let alphabet = ('a'..='z').take(count as usize);
            let word = alphabet.clone().flat_map(|c| [c, c.to_ascii_uppercase()]).collect();
            assert_eq!(words.all_reduce(world, |a, b| a + &b)?, Some(word));
            assert_eq!(
                letters.all_gather(world)?,
                Vec::from_iter((0..).map(BlockId).zip(alphabet))
            );
            Ok(())
        });
    }
}

pub(crate) fn no_blocks_at_all_are_ordinary(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::<Vec<u8>>::builder(world).memory_bytes(0).build()?;
        blocks.add_all(0, |_| Link::new(), |_| unreachable!())?;
        blocks.for_each(|_, _| unreachable!())?;
        blocks.exchange()?;
        assert_eq!(Tally::<u8>::new().all_reduce(world, u8::max)?, None);
        Ok(())
    });
}

pub(crate) fn a_panic_in_a_pass_ends_every_rank(stage: &Stage) {
    stage.fails_everywhere("panicked: block 17 is cursed", |world| {
        let mut blocks = Master::builder(world).threads(3).resident_blocks(1).build()?;
        blocks.add_all(40, |_| Link::new(), |_| Ok(vec![0u8; 100]))?;
        blocks.for_each(|block, link| {
            assert!(link.id().0 != 17, "block {} is cursed", link.id());
            link.send(BlockId(0), &block[..])
        })?;
        blocks.exchange()
    });
}

pub(crate) fn two_masters_do_not_mix_their_messages(stage: &Stage) {
    stage.run(|world| {
        let mut masters = Vec::new();
        for mark in [1u8, 2] {
            // One rank may send before another has built its master.
            let mut blocks = Master::builder(world).build()?;
            blocks.add_all(7, |id| Link::from_iter([BlockId(6 - id.0)]), |_| Ok(mark))?;
            blocks.for_each(|mark, link| link.send(link.neighbors()[0], &[*mark]))?;
            masters.push(blocks);
        }
        masters.iter_mut().rev().try_for_each(|blocks| {
            blocks.exchange()?;
            blocks.for_each(|mark, link| {
                let marks = link.messages()?.map(|message| message?.into_vec::<u8>());
                assert_eq!(marks.collect::<Result<Vec<_>, _>>()?, [[*mark]]);
                Ok(())
            })
        })
    });
}

pub(crate) fn grid_halos_arrive_with_their_direction(stage: &Stage) {
    stage.run(|world| {
        // With one or two blocks on a periodic axis, several edges lead to the same block.
        let grid =
            Grid::new([8, 8, 9]).divisions([1, 2, 3]).ghosts(1).periodic([true, true, false]);
        let mut blocks = Master::builder(world).build()?;
        let grid = blocks.add_grid(&grid, |cell| Ok(*cell))?;
        blocks.for_each(|cell, link| {
            link.neighbors().iter().try_for_each(|neighbor| link.send(*neighbor, &cell.core.min))
        })?;
        blocks.exchange()?;
        blocks.for_each(|_, link| {
            let mut missing = link.neighbors().to_vec();
            link.receive(|from, corner: &[i64]| {
                assert_eq!(corner, grid.cell(from.block()).core.min);
                missing.remove(missing.iter().position(|&edge| edge == from).expect("an edge"));
                Ok(())
            })?;
            assert_eq!(missing, []);
            Ok(())
        })
    });
}
