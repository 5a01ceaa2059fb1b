//! Lost nodes, on ranks as threads.

use std::time::Duration;

use gabion::group::{Event, GroupError, Name, Process, Tag};
use gabion::{Error, Result, World};

const TAG: Tag = Tag(2);
const STEP_COUNT: usize = 9;

/// Runs step `index` of a program that goes through every protocol.
fn step(process: &Process, index: usize) -> Result<()> {
    let (own, job) = (process.name(), process.job()?);
    let (last, long) = (job.names().last().unwrap(), vec![3; 600_000]);
    match index {
        0 => job.barrier()?,
        1 if own == last => process.xcast(own.job, TAG, long)?,
        2 => assert!(
            job.names().map(|name| [name.vpid as u8]).eq(job.allgather([own.vpid as u8])?.iter())
        ),
        3 => assert!(process.receive(last, TAG)?.bytes == long),
        4 => process.flush()?,
        5 => job.modex()?,
        6 => process.commit()?,
        7 => assert_eq!(process.fetch(last, "none", Duration::MAX)?, None),
        8 => process.group(Vec::from_iter(job.names()).into_iter().rev())?.barrier()?,
        _ => {}
    }
    Ok(())
}

/// Runs the program on seven nodes of radix 2, of which node 1 only relays. The daemon of `node`
/// crashes when rank 3 reaches step `when`. Returns each member's first error, and its step.
fn lose(node: u32, when: usize) -> Vec<(Name, Option<(usize, GroupError)>)> {
    let run = |world: &World| {
        let rank = world.rank().0;
        let process = Process::builder(world).job(if rank == 1 { 2 } else { 1 }).join()?;
        let victim = process.daemons().process(node);
        let program = || {
            (0..STEP_COUNT).filter(|_| rank != 1).find_map(|index| {
                if (rank, index) == (3, when) {
                    process.xcast(process.daemons(), Tag::DAEMON_COMMAND, "crash").unwrap();
                }
                step(&process, index).err().map(|error| match error {
                    Error::Group(error) => (index, error),
                    other => panic!("{other}"),
                })
            })
        };
        let failure = std::thread::scope(|scope| {
            let daemon = process.daemon().filter(|daemon| daemon.name() == victim);
            daemon.inspect(|daemon| {
                let daemon = *daemon;
                scope.spawn(move || {
                    daemon.receive(Name::ANY, Tag::DAEMON_COMMAND).map(|_| daemon.crash())
                });
            });
            program()
        });
        let expected = match (node, rank == node) {
            (0, _) => Err(GroupError::HeadLost.to_string()),
            (_, true) => Err(GroupError::Lost { name: victim }.to_string()),
            (_, false) => Ok(Some(Event::Lost(victim))),
        };
        assert_eq!(
            process.event_within(Duration::MAX).map_err(|error| error.to_string()),
            expected
        );
        world.barrier()?;
        Ok((process.name(), failure))
    };
    World::builder().ranks(7).ranks_per_node(1).radix(2).run(run).unwrap()
}

#[test]
fn a_relay_may_be_lost_at_any_step_and_nothing_fails() {
    for when in (0..STEP_COUNT).cycle().take(10 * STEP_COUNT) {
        assert!(lose(1, when).iter().all(|(_, failure)| failure.is_none()));
    }
}

#[test]
fn a_participants_node_may_be_lost_at_any_step_and_all_others_fail_alike() {
    for when in (0..STEP_COUNT).cycle().take(10 * STEP_COUNT) {
        let mut outcomes = lose(2, when);
        let (name, _) = outcomes.drain(1..3).next_back().unwrap();
        let failure = outcomes[0].1;
        assert!(outcomes.iter().all(|outcome| outcome.1 == failure), "{outcomes:?}");
        assert!(failure.is_none_or(|(_, error)| error == GroupError::Lost { name }));
    }
}

#[test]
fn the_head_may_be_lost_at_any_step_and_is_named_everywhere() {
    for when in (0..STEP_COUNT).cycle().take(10 * STEP_COUNT) {
        let failures = lose(0, when).into_iter().filter_map(|(_, failure)| failure);
        assert!(failures.into_iter().all(|(_, error)| error == GroupError::HeadLost));
    }
}

#[test]
fn a_daemon_relays_while_its_rank_is_busy() {
    let gate = std::sync::Barrier::new(3);
    let run = |world: &World| {
        let process = Process::builder(world).job(1 + u16::from(world.rank().0 == 0)).join()?;
        if world.rank().0 > 0 {
            process.job()?.barrier()?;
        }
        gate.wait();
        Ok(())
    };
    World::builder().ranks(3).run(run).unwrap();
}
