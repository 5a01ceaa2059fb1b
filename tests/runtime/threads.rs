//! What concerns ranks as threads alone.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion::blocks::{Link, Master};
use gabion::group::{Mode, forecast};
use gabion::io::{File, Options, Placement};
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
#[ignore = "needs 3 GiB of memory, and is slow"]
fn slow_a_message_above_two_gibibytes_arrives_whole() {
    crate::messages::a_message_above_two_gibibytes_arrives_whole(&Stage::new(2));
}

#[test]
#[ignore = "needs 7 GiB of memory, and is slow"]
fn slow_a_transfer_above_two_gibibytes_is_whole() {
    crate::sets::a_transfer_above_two_gibibytes_is_whole(&Stage::new(2));
}

#[test]
fn ranks_of_their_own_only_serve() {
    crate::sets::with_servers(5);
}

#[test]
fn a_set_written_by_8_ranks_opens_with_1_3_or_11() {
    let folder = tempfile::tempdir().unwrap();
    let (stub, all) =
        (folder.path().join("set"), Vec::from_iter((0..8000).map(|at| (at / 1000) as u8)));
    let nodes = |rank_count| World::builder().ranks(rank_count).ranks_per_node(2);
    let write = |world: &World| {
        let file = gabion::io::Options::new().stripe_bytes(300).create_set(world, &stub)?;
        file.write_at(1000 * u64::from(world.rank().0), &[world.rank().0 as u8; 1000])?;
        file.close()
    };
    nodes(8).run(write).unwrap();
    for (rank_count, concentrator_count) in [(1, 1), (3, 2), (11, 4)] {
        let read = |world: &World| {
            let file = gabion::io::File::open(world, &stub)?;
            assert_eq!(
                (file.layout().subfile_count(), file.concentrators().len()),
                (4, concentrator_count)
            );
            file.start_read(0, vec![9; 8000])?.wait()
        };
        assert!(nodes(rank_count).run(read).unwrap().iter().all(|bytes| *bytes == all));
    }
}

#[test]
fn no_daemon_of_a_radix_tree_handles_more_than_three_times_its_links() {
    for radix in [2, 8, 64] {
        for cost in forecast(Mode::Radix(radix), 5000).unwrap() {
            // A daemon has a parent, a member, and as many children as the radix.
            assert!(cost.max_daemon_messages <= 3 * u64::from(radix + 2), "{cost:?}");
            assert!(cost.messages >= 2 * 9999, "{cost:?}");
        }
    }
}

/// An error of a caller's own, whose `Display` panics.
#[derive(Debug)]
struct Unprintable;

impl std::fmt::Display for Unprintable {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        panic!("on purpose")
    }
}

impl std::error::Error for Unprintable {}

/// The payload of a panic that panics again when it is dropped.
struct Undroppable;

impl Drop for Undroppable {
    fn drop(&mut self) {
        panic!("on purpose")
    }
}

#[test]
fn a_pass_ends_after_all_its_workers_whatever_its_error_does() {
    let failures: [fn() -> Error; 2] =
        [|| Error::other(Unprintable), || std::panic::panic_any(Undroppable)];
    for (failure, fails_on_caller) in
        failures.into_iter().flat_map(|one| [(one, true), (one, false)])
    {
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let world = World::from_env().unwrap();
            let mut blocks = Master::builder(&world).threads(2).build().unwrap();
            blocks.add_all(2, |_| Link::new(), |_| Ok(())).unwrap();
            let (caller, together) = (std::thread::current().id(), std::sync::Barrier::new(2));
            let has_other_ended = AtomicBool::new(false);
            let outcome = blocks.for_each(|(), _| {
                together.wait();
                if (std::thread::current().id() == caller) == fails_on_caller {
                    return Err(failure());
                }
                std::thread::sleep(std::time::Duration::from_millis(50));
                has_other_ended.store(true, Ordering::SeqCst);
                Ok(())
            });
            let is_over = outcome.is_err() && has_other_ended.load(Ordering::SeqCst);
            sender.send((is_over, world.check().unwrap_err().to_string())).unwrap();
        });
        let (is_over, message) = receiver.recv_timeout(std::time::Duration::from_secs(30)).unwrap();
        assert!(is_over && message.contains("panicked"), "{message}");
    }
}

#[test]
fn an_exported_file_is_written_from_another_world_unless_it_has_checksums() {
    let folder = tempfile::tempdir().unwrap();
    let stub = folder.path().join("set");
    let [head, other] = [(); 2].map(|()| World::builder().local().build().unwrap());
    let direct = Options::new().placement(Placement::Direct).subfiles(3).stripe_bytes(2);
    let file = direct.create_set(&head, &stub).unwrap();
    let imported = File::import(&other, &file.export().unwrap()).unwrap();
    imported.write_at(1, b"striped").unwrap();
    imported.close_synced().unwrap();
    file.close().unwrap();
    let whole = File::open(&head, &stub).unwrap().start_read(0, vec![1; 8]).unwrap().wait();
    assert_eq!(whole.unwrap(), b"\0striped");

    let checked = direct.checksums(true).create_set(&head, &stub).unwrap();
    assert!(checked.export().unwrap_err().to_string().contains("has checksums"));
}

#[test]
fn a_file_in_place_keeps_no_blocks_past_its_end() {
    const BYTES: u64 = 5 << 20;
    let (folder, world) = (tempfile::tempdir().unwrap(), World::builder().local().build().unwrap());
    let file = Options::new().in_place(true).create(&world, folder.path().join("log")).unwrap();
    for offset in (0..BYTES).step_by(1 << 16) {
        file.write_at(offset, &[1; 1 << 16]).unwrap();
    }
    file.close().unwrap();
    let found = folder.path().join("log").metadata().unwrap();
    assert!(found.len() == BYTES && found.blocks() * 512 < BYTES + (1 << 20));
}
