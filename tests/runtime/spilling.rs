use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use gabion::blocks::{
    BlockId, Link, Loader, Master, MasterBuilder, Pass, Peek, QueueKind, QueueLoad, Saver, Spill,
    SpillPolicy, Storage,
};
use gabion::{Error, Result, World};
use parking_lot::Mutex;

use crate::Stage;

/// Creates ten blocks of 100 kB on each rank.
fn ten(world: &World, builder: MasterBuilder<Vec<u8>>) -> Result<Master<Vec<u8>>> {
    let mut blocks = builder.build()?;
    blocks.add_all(10 * world.rank_count(), |_| Link::new(), |id| Ok(vec![id.0 as u8; 100_000]))?;
    Ok(blocks)
}

pub(crate) fn skipped_blocks_are_not_loaded_and_deferred_passes_share_a_load(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = ten(world, Master::builder(world).threads(1).resident_blocks(1))?;
        let receiver = blocks.id_at(4);
        let send = Pass::new(|_, link| link.send(receiver, &[1u8]));
        blocks.run([send.skip(|peek| peek.local_index != 9)])?;
        blocks.exchange()?;
        assert_eq!(blocks.statistics().load_count, 0);

        let bump = || {
            Pass::new(|block: &mut Vec<u8>, _| {
                block[0] += 100;
                Ok(())
            })
        };
        blocks.run([bump().skip(Peek::has_no_messages)])?;
        assert_eq!(blocks.statistics().load_count, 1);

        // The block that is resident runs first, so only the other nine are loaded.
        blocks.run([
            bump(),
            Pass::new(|block: &mut Vec<u8>, _| {
                block[1] = block[0];
                Ok(())
            }),
        ])?;
        assert_eq!(blocks.statistics().load_count, 1 + 9);
        assert_eq!(blocks.get(receiver)?[1], receiver.0 as u8 + 200);
        Ok(())
    });
}

pub(crate) fn an_unchanged_block_is_not_written_again(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = ten(world, Master::builder(world).resident_blocks(2))?;
        for _ in 0..5 {
            blocks.run([Pass::read_only(|block: &Vec<u8>, link| {
                assert!(block.iter().all(|&byte| byte == link.id().0 as u8));
                Ok(())
            })])?;
        }
        let statistics = blocks.statistics();
        assert!(statistics.load_count >= 40 && statistics.spilled_bytes <= 10 * 100_008);
        Ok(())
    });
}

/// A block that knows whether it was loaded over another.
struct Recycled(bool);

impl Spill for Recycled {
    fn memory_bytes(&self) -> u64 {
        100
    }

    fn save(&self, _: &mut Saver<'_>) -> Result<()> {
        Ok(())
    }

    fn load(_: &mut Loader<'_>) -> Result<Self> {
        Ok(Self(false))
    }

    fn load_over(_: Self, _: &mut Loader<'_>) -> Result<Self> {
        Ok(Self(true))
    }
}

pub(crate) fn a_block_is_loaded_over_the_one_that_made_room_for_it(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).threads(1).resident_blocks(1).build()?;
        blocks.add_all(5 * world.rank_count(), |_| Link::new(), |_| Ok(Recycled(false)))?;
        let recycled_count = AtomicU64::new(0);
        blocks.for_each(|block, _| {
            recycled_count.fetch_add(block.0.into(), SeqCst);
            Ok(())
        })?;
        assert_eq!([recycled_count.into_inner(), blocks.statistics().load_count], [4, 4]);
        Ok(())
    });
}

/// The bytes of one rank's [`Counted`] blocks now, and at most.
static GAUGES: [[AtomicU64; 2]; 5] = [const { [const { AtomicU64::new(0) }; 2] }; 5];

struct Counted {
    rank: usize,
    bytes: u64,
}

impl Counted {
    fn new(rank: usize, bytes: u64) -> Self {
        let [now, peak] = &GAUGES[rank];
        peak.fetch_max(now.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Self { rank, bytes }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        GAUGES[self.rank][0].fetch_sub(self.bytes, SeqCst);
    }
}

impl Spill for Counted {
    fn memory_bytes(&self) -> u64 {
        self.bytes
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(&(self.rank, self.bytes))
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        input.take_value().map(|(rank, bytes)| Self::new(rank, bytes))
    }
}

pub(crate) fn the_budget_bounds_the_blocks_in_memory(stage: &Stage) {
    stage.run(|world| {
        let rank = world.rank().index();
        let mut blocks = Master::builder(world).threads(8).memory_bytes(1000).build()?;
        blocks.add_all(100, |_| Link::new(), |_| Ok(Counted::new(rank, 200)))?;
        let work = Pass::new(|_, _| {
            let _scratch = Counted::new(rank, 150);
            std::thread::yield_now();
            Ok(())
        });
        blocks.run([work.scratch_bytes(|_| 150)])?;
        assert!((800..=1000).contains(&GAUGES[rank][1].swap(0, SeqCst)));
        Ok(())
    });
}

pub(crate) fn a_block_too_large_says_what_would_fit(stage: &Stage) {
    let with_budget = |world: &World, bytes| ten(world, Master::builder(world).memory_bytes(bytes));
    let advice = "a budget of 114285 bytes, or a block of 87500 bytes, would fit";
    stage.fails_everywhere(advice, |world| with_budget(world, 100_000).map(drop));
    stage.run(|world| with_budget(world, 114_285)?.for_each(|_, _| Ok(())));
}

/// Storage in memory, which can be told to fail.
#[derive(Clone, Default)]
struct Shelf {
    pieces: Arc<Mutex<HashMap<u64, Vec<u8>>>>,
    next_key: Arc<AtomicU64>,
    flips_a_bit: bool,
    is_full: bool,
}

impl Storage for Shelf {
    fn put(&self, bytes: &[u8]) -> io::Result<u64> {
        if self.is_full {
            return Err(io::Error::other("the shelf is full"));
        }
        let key = self.next_key.fetch_add(1, SeqCst);
        self.pieces.lock().insert(key, bytes.to_vec());
        Ok(key)
    }

    fn get(&self, key: u64, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.pieces.lock()[&key]);
        bytes[0] ^= u8::from(self.flips_a_bit);
        Ok(())
    }

    fn remove(&self, key: u64, len: usize) {
        assert_eq!(self.pieces.lock().remove(&key).unwrap().len(), len);
    }
}

/// Spills every queue, and counts how often: incoming, then outgoing.
struct Eager(Arc<[AtomicUsize; 2]>);

impl SpillPolicy for Eager {
    fn should_spill(&self, queue: &QueueLoad) -> bool {
        self.0[usize::from(queue.kind == QueueKind::Outgoing)].fetch_add(1, SeqCst);
        true
    }
}

pub(crate) fn both_kinds_of_queue_spill_by_the_callers_policy(stage: &Stage) {
    stage.run(|world| {
        let (shelf, counts) = (Shelf::default(), Arc::<[AtomicUsize; 2]>::default());
        let builder = Master::builder(world).storage(shelf.clone()).in_flight_bytes(1);
        let mut blocks = ten(world, builder.threads(1).spill_policy(Eager(counts.clone())))?;
        let last = 10 * world.rank_count() - 1;
        blocks.for_each(|block, link| {
            let to = BlockId(last - link.id().0);
            [100_000, 10, 50_000].into_iter().try_for_each(|len| link.send(to, &block[..len]))
        })?;
        blocks.exchange()?;
        let outgoing_count = world.all_reduce(counts[1].load(SeqCst), usize::max)?;
        assert!(counts[0].load(SeqCst) > 0 && (outgoing_count > 0) == (world.rank_count() > 1));

        let receive = Pass::new(|_, link| {
            let (mut lens, mark) = (Vec::new(), (last - link.id().0) as u8);
            link.receive(|_, bytes: &[u8]| {
                lens.push(bytes.iter().filter(|&&b| b == mark).count());
            })?;
            assert_eq!(lens, [100_000, 10, 50_000]);
            Ok(())
        });
        blocks.run([receive.skip(|peek| peek.local_index % 2 == 0)])?;
        assert!(!shelf.pieces.lock().is_empty());
        blocks.exchange()?;
        assert!(shelf.pieces.lock().is_empty(), "messages that nobody took are freed too");
        Ok(())
    });
}

struct Favourite;

impl SpillPolicy for Favourite {
    fn keep(&self, block: BlockId, _: u64) -> u64 {
        u64::from(block.0 % 10 == 5)
    }
}

pub(crate) fn the_callers_policy_chooses_the_blocks_that_stay(stage: &Stage) {
    stage.run(|world| {
        let builder = Master::builder(world).threads(1).resident_blocks(2).spill_policy(Favourite);
        let mut blocks = ten(world, builder)?;
        blocks.get(blocks.id_at(5))?;
        assert_eq!(blocks.statistics().load_count, 0);
        blocks.get(blocks.id_at(0))?;
        assert_eq!(blocks.statistics().load_count, 1);
        Ok(())
    });
}

pub(crate) fn damaged_spills_and_full_storage_are_errors(stage: &Stage) {
    let damaging = Shelf { flips_a_bit: true, ..Shelf::default() };
    let full = Shelf { is_full: true, ..Shelf::default() };
    for (shelf, cause) in [(damaging, "checksum does not match"), (full, "the shelf is full")] {
        stage.fails_everywhere(cause, |world| {
            let mut blocks =
                ten(world, Master::builder(world).resident_blocks(1).storage(shelf.clone()))?;
            blocks.for_each(|block, _| match block.len() {
                100_000 => Ok(()),
                _ => Err(Error::other("damaged bytes reached a block")),
            })
        });
    }
}

pub(crate) fn a_block_may_get_more_small_messages_than_the_budget_holds(stage: &Stage) {
    stage.run(|world| {
        let mut blocks = Master::builder(world).memory_bytes(1 << 20).build()?;
        blocks.add_all(6, |_| Link::new(), |_| Ok(()))?;
        let message =
            |from: u32, index: u32| vec![from << 16 | index; [1, 1000][index as usize % 2]];
        for is_read in [false, true] {
            blocks.for_each(|(), link| {
                (0..400).try_for_each(|index| link.send(BlockId(0), message(link.id().0, index)))
            })?;
            blocks.exchange()?;
            blocks.for_each(|(), link| {
                if is_read && link.id().0 == 0 {
                    let all = link
                        .messages()?
                        .map(|one| one.and_then(|one| one.into_vec::<u32>()).unwrap());
                    assert!(all.eq((0..6 * 400).map(|index| message(index / 400, index % 400))));
                }
                Ok(())
            })?;
        }
        Ok(())
    });
}
