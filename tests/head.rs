//! Rank 0 has no more to hold or to handle than other ranks, however many there are.
//!
//! The ranks are threads, in nodes of 16. An allocation counts for the rank whose own thread made
//! it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use gabion::blocks::{Link, Master};
use gabion::io::Options;
use gabion::{Result, World};
use gabion_tests::mix;
use gabion_volume::{Dtype, Input, Runtime, Stats};

const MAX_RANK_COUNT: usize = 1024;
const RANKS_PER_NODE: u32 = 16;
/// Each rank's share of the data.
const SHARE_BYTES: usize = 64 << 10;

/// The last is for all other threads.
static LIVE_BYTES: [AtomicIsize; MAX_RANK_COUNT + 1] = [const { AtomicIsize::new(0) }; _];
static PEAK_BYTES: [AtomicIsize; MAX_RANK_COUNT + 1] = [const { AtomicIsize::new(0) }; _];

thread_local! {
    static RANK: Cell<usize> = const { Cell::new(MAX_RANK_COUNT) };
}

/// Keeps each allocation's rank in a word behind it.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn with_rank(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<usize>()).unwrap()
}

// SAFETY: It passes each call on to the system's allocator, for a longer layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let ((longer, offset), rank, bytes) =
            (with_rank(layout), RANK.get(), layout.size() as isize);
        PEAK_BYTES[rank].fetch_max(LIVE_BYTES[rank].fetch_add(bytes, Relaxed) + bytes, Relaxed);
        // SAFETY: The layout is not empty.
        let start = unsafe { System.alloc(longer) };
        if !start.is_null() {
            // SAFETY: The longer layout has a word there.
            unsafe { start.add(offset).cast::<usize>().write(rank) };
        }
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let (longer, offset) = with_rank(layout);
        // SAFETY: `alloc` has written the word.
        let rank = unsafe { start.add(offset).cast::<usize>().read() };
        LIVE_BYTES[rank].fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: `alloc` got it for this layout.
        unsafe { System.dealloc(start, longer) }
    }
}

fn stats(world: &World, folder: &Path) -> Result<()> {
    let shape = [world.rank_count().into(), 128, SHARE_BYTES as u64 / 4 / 128];
    let input = Input::new(folder.join("noise")).shape(shape).dtype(Dtype::F32);
    let runtime = Runtime::new(world).threads(1).blocks(world.rank_count());
    Stats::new().quantiles([0.5]).run(&runtime.memory_bytes(64 << 30), &input).map(drop)
}

fn sort_by(world: &World, _: &Path) -> Result<()> {
    let mut blocks = Master::builder(world).threads(1).build()?;
    let noise = |id: u32| (0..SHARE_BYTES as u64 / 8).map(move |at| mix(u64::from(id) << 32 | at));
    blocks.add_all(world.rank_count(), |_| Link::new(), |id| Ok(Vec::from_iter(noise(id.0))))?;
    blocks.sort_by(|items| items, u64::cmp)
}

fn write(world: &World, folder: &Path) -> Result<()> {
    let file =
        Options::new().stripe_bytes(SHARE_BYTES as u64).create_set(world, folder.join("set"))?;
    file.write_at((world.rank().index() * SHARE_BYTES) as u64, &vec![1; SHARE_BYTES])?;
    file.close()
}

/// Prints each job's row of a table, and checks rank 0 against the busiest other rank.
fn measure(rank_count: u32) {
    let folder = tempfile::tempdir().unwrap();
    let values = (0..rank_count as u64 * SHARE_BYTES as u64 / 4).map(|at| mix(at) as u16 as f32);
    let bytes = Vec::from_iter(values.flat_map(f32::to_le_bytes));
    std::fs::write(folder.path().join("noise"), bytes).unwrap();
    let jobs = [("stats", stats as fn(&_, &_) -> _), ("sort_by", sort_by), ("write", write)];
    for (name, job) in jobs {
        let run = |world: &World| {
            let (rank, packet_count) = (world.rank().index(), world.packet_count());
            RANK.set(rank);
            let before_bytes = LIVE_BYTES[rank].load(Relaxed);
            PEAK_BYTES[rank].store(before_bytes, Relaxed);
            job(world, folder.path())?;
            RANK.set(MAX_RANK_COUNT);
            let peak_bytes = (PEAK_BYTES[rank].load(Relaxed) - before_bytes) as u64;
            Ok([peak_bytes >> 10, world.packet_count() - packet_count])
        };
        let all =
            World::builder().ranks(rank_count).ranks_per_node(RANKS_PER_NODE).run(run).unwrap();
        let most = [0, 1].map(|column| all[1..].iter().map(|own| own[column]).max().unwrap());
        let ([kib, packets], [most_kib, most_packets]) = (all[0], most);
        println!("| {name} | {rank_count} | {kib} | {most_kib} | {packets} | {most_packets} |");
        // On a single node, rank 0 is the only concentrator.
        if rank_count > RANKS_PER_NODE {
            assert!(kib <= 2 * most_kib && packets <= 2 * most_packets);
        }
    }
}

#[test]
#[ignore = "`cargo xtask bench head` runs it"]
fn slow_up_to_1024_ranks_the_head_has_at_most_twice_anothers_load() {
    println!("| Job | Ranks | Rank 0, KiB | Most of another | Rank 0, packets | Most of another |");
    println!("|---|---|---|---|---|---|");
    [16, 64, 256, 1024].into_iter().for_each(measure);
}

#[test]
fn on_128_ranks_the_head_has_at_most_twice_anothers_load() {
    measure(128);
}
