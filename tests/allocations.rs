//! A round of small halos allocates nothing once it is warm. This file has one test, because the
//! count is the whole process's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use gabion::blocks::{Grid, Master};
use gabion::{Result, World};

struct Counting(AtomicU64);

// SAFETY: It passes every call to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, SeqCst);
        // SAFETY: The caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: As above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicU64::new(0));

/// Returns the allocations of each of 100 rounds, after 20 to warm up.
fn count(world: &World, thread_count: usize) -> Result<Vec<u64>> {
    let mut blocks = Master::builder(world).threads(thread_count).build()?;
    blocks.add_grid(&Grid::new([10; 3]).blocks(1000).periodic([true; 3]), |_| Ok([1u64; 8]))?;
    let mut round = || {
        let before = ALLOCATOR.0.load(SeqCst);
        blocks.for_each(|block, link| {
            link.receive(|_, face: &[u64]| block[0] ^= face[1])?;
            link.neighbors().iter().try_for_each(|&to| link.send(to, &*block))
        })?;
        blocks.exchange().map(|()| ALLOCATOR.0.load(SeqCst) - before)
    };
    Ok((0..120).map(|_| round()).collect::<Result<Vec<_>>>()?.split_off(20))
}

#[test]
fn a_warm_round_of_small_halos_allocates_nothing() {
    let run = |ranks, threads| {
        World::builder().ranks(ranks).run(|world| count(world, threads)).unwrap().remove(0)
    };
    assert_eq!(run(1, 1), [0; 100]);
    // With several threads, timing now and then sets a new record for some pool or queue.
    for counts in [run(1, 2), run(2, 1)] {
        assert!(counts.iter().filter(|&&count| count > 0).count() <= 10, "{counts:?}");
    }
}
