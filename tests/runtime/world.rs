use gabion::blocks::Master;
use gabion::{Error, Rank, World};

use crate::Stage;

fn is_last(world: &World) -> bool {
    world.rank().0 == world.rank_count() - 1
}

pub(crate) fn collectives_keep_rank_order(stage: &Stage) {
    stage.run(|world| {
        let (rank, count) = (world.rank().0, world.rank_count());
        assert_eq!((count, world.node_count()), (stage.rank_count, count.div_ceil(2)));
        for round in 0..20 {
            // Empty, inline and long contributions take different paths through MPI.
            let text =
                |rank: u32| rank.to_string().repeat([0, 3, 40_000][(rank + round) as usize % 3]);
            let all: Vec<_> = (0..count).map(text).collect();
            assert_eq!(world.all_gather(&text(rank))?, all);
            assert_eq!(world.all_reduce(text(rank), |a, b| a + &b)?, all.concat());
            assert_eq!(
                world.broadcast(Rank(round % count), || Ok(text(rank)))?,
                text(round % count)
            );
            assert_eq!(world.gather(&text(rank))?, (rank == 0).then_some(all));
            world.barrier()?;
        }
        Ok(())
    });
}

pub(crate) fn an_error_on_one_rank_ends_all_with_its_message(stage: &Stage) {
    for culprit in [0, stage.rank_count - 1] {
        stage.fails_everywhere("the flux is off", |world| {
            if world.rank().0 == culprit {
                return Err(Error::other("the flux is off"));
            }
            let error = world.barrier().unwrap_err();
            assert_eq!(error.to_string(), format!("rank {culprit}: the flux is off"));
            Err(error)
        });
    }
}

pub(crate) fn a_panic_on_one_rank_ends_all_with_its_message(stage: &Stage) {
    stage.fails_everywhere("panicked: on purpose", |world| {
        assert!(!is_last(world), "on purpose");
        Master::<()>::builder(world).build()?.exchange()
    });
}

pub(crate) fn a_rank_that_leaves_early_is_named(stage: &Stage) {
    let outcome = stage.try_run(|world| if is_last(world) { Ok(()) } else { world.barrier() });
    let expected = format!("rank {} is leaving the world", stage.rank_count - 1);
    assert_eq!(
        outcome.is_err_and(|error| error.to_string().contains(&expected)),
        stage.rank_count > 1
    );
}

pub(crate) fn ranks_in_different_collectives_are_named(stage: &Stage) {
    if stage.rank_count > 1 {
        stage.fails_everywhere("is in an allgather, while rank 0 is in a barrier", |world| {
            if world.rank().0 > 0 { world.all_gather(&1).map(drop) } else { world.barrier() }
        });
    }
}

#[test]
fn an_error_from_main_reads_as_its_message() {
    let error = gabion::io::File::open(&World::builder().build().unwrap(), "/no/file").unwrap_err();
    assert!(format!("{error:?}").starts_with(r#"cannot open "/no/file": No such file"#));
}
