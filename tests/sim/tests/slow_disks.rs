//! A disk that does not answer holds up no barrier and no failure notice, on ranks as real threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gabion::blocks::{BlockId, FileStorage, Link, Master, QueueLoad, SpillPolicy, Storage};
use gabion::io::{Options, Placement};
use gabion::{Error, Rank, World, simulation};

#[derive(Default)]
struct Gate {
    is_reached: AtomicBool,
    is_open: AtomicBool,
}

fn wait_for(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        std::thread::yield_now();
    }
}

struct Stuck(Arc<Gate>, FileStorage);

impl Storage for Stuck {
    fn put(&self, bytes: &[u8]) -> io::Result<u64> {
        self.0.is_reached.store(true, SeqCst);
        wait_for(&self.0.is_open);
        self.1.put(bytes)
    }

    fn get(&self, key: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.1.get(key, bytes)
    }

    fn remove(&self, key: u64, len: usize) {
        self.1.remove(key, len);
    }
}

struct SpillsArrivals(bool);

impl SpillPolicy for SpillsArrivals {
    fn should_spill(&self, _: &QueueLoad) -> bool {
        self.0
    }
}

#[test]
fn a_rank_whose_spill_is_stuck_still_meets_others_and_hears_of_failures() {
    let gate = Arc::new(Gate::default());
    let outcome = World::builder().ranks(2).run(|world| {
        let storage = Stuck(gate.clone(), FileStorage::new(std::env::temp_dir()));
        let policy = SpillsArrivals(world.rank() == Rank::HEAD);
        let mut blocks = Master::builder(world).storage(storage).spill_policy(policy).build()?;
        blocks.add_all(2, |_| Link::new(), |_| Ok(()))?;
        if world.rank() == Rank(1) {
            blocks.for_each(|(), link| {
                (0..3).try_for_each(|_| link.send(BlockId(0), vec![1u8; 1 << 20]))
            })?;
            wait_for(&gate.is_reached);
        }
        (0..10).try_for_each(|_| world.barrier())?;
        if world.rank() == Rank(1) {
            return Err(Error::other("the flux is off"));
        }
        let error = blocks.exchange().unwrap_err();
        gate.is_open.store(true, SeqCst);
        Err::<(), _>(error)
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the flux is off");
}

#[test]
fn a_concentrator_never_serves_on_the_thread_that_waits_in_a_barrier() {
    let folder = tempfile::tempdir().unwrap();
    let run = |world: &World| {
        let options = Options::new().placement(Placement::Total(1));
        let file = options.create_set(world, folder.path().join("set"))?;
        simulation::set_disk(Box::new(|_| panic!("this thread has made a call for another rank")));
        if world.rank() == Rank(1) {
            (0..2000).try_for_each(|index| file.write_at(index, &[1]))?;
        }
        world.barrier()?;
        simulation::set_disk(Box::new(|_| Ok(usize::MAX)));
        assert_eq!(file.size()?, 2000);
        file.close()
    };
    World::builder().ranks(2).run(run).unwrap();
}
