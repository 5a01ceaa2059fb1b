//! What concerns ranks as threads alone.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion::blocks::{Link, Master};
use gabion::{Error, World};

use crate::Stage;

#[test]
fn a_master_outlives_its_world_and_worlds_come_in_turn() {
    for _ in 0..2 {
        let world = World::from_env().unwrap();
        let mut blocks = Master::builder(&world).build().unwrap();
        drop(world);
        blocks.add_all(3, |_| Link::new(), |_| Ok(())).unwrap();
        blocks.exchange().unwrap();
        assert_eq!(blocks.statistics().round_count, 1);
    }
}

#[test]
fn a_closed_world_refuses_calls() {
    let mut blocks = World::from_env().unwrap().run(|world| Master::<()>::builder(world).build());
    assert_eq!(blocks.as_mut().unwrap().exchange().unwrap_err().to_string(), "the world is closed");
}

#[test]
fn the_same_threads_run_every_pass() {
    let world = World::from_env().unwrap();
    let mut blocks = Master::builder(&world).threads(3).build().unwrap();
    blocks.add_all(3, |_| Link::new(), |_| Ok(())).unwrap();
    let (threads, together) = (parking_lot::Mutex::new(HashSet::new()), std::sync::Barrier::new(3));
    for _ in 0..10 {
        let meet = |(): &mut (), _: &mut gabion::blocks::Context<'_>| {
            threads.lock().insert(std::thread::current().id());
            together.wait();
            Ok(())
        };
        blocks.for_each(meet).unwrap();
    }
    assert_eq!(threads.lock().len(), 3);
}

#[test]
fn the_interrupt_flag_wakes_a_waiting_rank() {
    let (flag, has_woken) = (Arc::new(AtomicBool::new(false)), std::sync::Barrier::new(2));
    let outcome = World::builder().ranks(2).interrupt(flag.clone()).run(|world| {
        let waited = if world.rank().0 == 0 {
            world.barrier()
        } else {
            std::thread::sleep(std::time::Duration::from_millis(20));
            flag.store(true, Ordering::Relaxed);
            Ok(())
        };
        has_woken.wait();
        waited
    });
    assert!(matches!(outcome, Err(Error::Interrupted)));
}

#[test]
fn impossible_options_are_refused() {
    let builder = World::builder;
    for builder in
        [builder().ranks(0), builder().ranks_per_node(0), builder().radix(1), builder().ranks(2)]
    {
        assert!(matches!(builder.build(), Err(Error::Usage(_))));
    }
    let master = || Master::<Vec<u8>>::builder(&World::from_env().unwrap());
    assert!(master().threads(0).build().is_err() && master().resident_blocks(0).build().is_err());
    assert!(matches!(master().spill_dir("/no/such/folder").build(), Err(Error::File { .. })));
}

#[test]
#[ignore = "needs 3 GiB of memory"]
fn a_message_above_two_gibibytes_arrives_whole() {
    crate::messages::a_message_above_two_gibibytes_arrives_whole(&Stage {
        rank_count: 2,
        adopt: None,
    });
}
