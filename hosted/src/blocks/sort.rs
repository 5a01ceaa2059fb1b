//! A sample sort across blocks.
//!
//! An item's key is its value, then its block, then its place there. No two keys are equal, so
//! duplicates spread as evenly as anything else, and the sort is stable.
//!
//! The samples are themselves sorted across the blocks, by splitters from one sample of each block.
//! No rank therefore holds more than its share of them, and one key for each block.

use std::cmp::Ordering;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use gabion_core::blocks::BlockId;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::pass::Work;
use super::{Context, Master, Pass, Peek};
use crate::Result;
use crate::collective::Call;

/// The number of samples for each block. The sizes of the sorted blocks vary by about one over its
/// square root.
const SAMPLES_PER_BLOCK: u64 = 256;
/// The most samples in all. Very many blocks get fewer samples each.
const MAX_SAMPLE_COUNT: u64 = 1 << 22;
const MIN_SAMPLES_PER_BLOCK: u64 = 8;

/// An item, and its block and place.
type Key<T> = (T, [u64; 2]);

fn encode<T: Pod>(keys: &[Key<T>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (item, place) in keys {
        bytes.extend_from_slice(bytes_of(item));
        bytes.extend_from_slice(bytes_of(place));
    }
    bytes
}

fn decode<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = Key<T>> {
    let keys = bytes
        .chunks_exact(size_of::<T>() + size_of::<[u64; 2]>())
        .map(|key| key.split_at(size_of::<T>()));
    keys.map(|(item, place)| (pod_read_unaligned(item), pod_read_unaligned(place)))
}

/// Returns where a block starts its even steps through its items, as a part of one step. Blocks
/// with like data would otherwise all pick the same few quantiles.
pub(super) fn stagger(id: BlockId) -> f64 {
    f64::from(id.0.wrapping_add(1).wrapping_mul(0x9e37_79b9)) / 2f64.powi(32)
}

impl<B: Send> Master<B> {
    /// Sorts the `items` of all blocks, so that each block has about as many, in order, and none
    /// that belongs after those of the next block. Equal items keep their order. *Collective.*
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce). A block needs room for its items twice.
    pub fn sort_by<T: Pod + Send + Sync>(
        &mut self,
        items: impl Fn(&mut B) -> &mut Vec<T> + Sync,
        compare: impl Fn(&T, &T) -> Ordering + Sync,
    ) -> Result<()> {
        let block_count = u64::from(self.dense_count()?);
        let len = Mutex::new(0);
        let sort = Pass::new(|block, _| {
            items(block).sort_by(&compare);
            *len.lock() += items(block).len() as u64;
            Ok(())
        });
        self.run([sort.scratch_bytes(|peek| peek.block_bytes)])?;
        let len = self.world().all_reduce_pairwise(len.into_inner(), |a, b| a + b)?;
        if len == 0 {
            return Ok(());
        }
        let splitters = self.choose_splitters(&items, &compare, len, block_count)?;
        self.for_each(|block, link| {
            let items = std::mem::take(items(block));
            let own = u64::from(link.id().0);
            let mut start = 0;
            while let Some(item) = items.get(start) {
                let is_before = |(other, place): &Key<T>| {
                    compare(other, item).then(place.cmp(&[own, start as u64])).is_le()
                };
                let to = splitters.partition_point(is_before);
                let end = splitters.get(to).map_or(items.len(), |(limit, [block, index])| {
                    match block.cmp(&own) {
                        Ordering::Less => {
                            items.partition_point(|item| compare(item, limit).is_lt())
                        }
                        Ordering::Equal => *index as usize,
                        Ordering::Greater => {
                            items.partition_point(|item| compare(item, limit).is_le())
                        }
                    }
                });
                // A comparison that is no order must not make this loop for ever.
                let end = end.max(start + 1);
                link.send(BlockId(to as u32), &items[start..end])?;
                start = end;
            }
            Ok(())
        })?;
        self.exchange()?;
        let merge = Pass::new(|block, link| {
            *items(block) = link.concatenate()?;
            items(block).sort_by(&compare);
            Ok(())
        });
        // The joined items take as much as their messages, and a stable sort as much again.
        self.run([merge.scratch_bytes(|peek| 2 * peek.message_bytes)])
    }

    /// Returns the first key of each block from 1 on.
    fn choose_splitters<T: Pod + Send + Sync>(
        &mut self,
        items: &(impl Fn(&mut B) -> &mut Vec<T> + Sync),
        compare: &(impl Fn(&T, &T) -> Ordering + Sync),
        len: u64,
        block_count: u64,
    ) -> Result<Vec<Key<T>>> {
        let sample_count = (SAMPLES_PER_BLOCK * block_count)
            .min(MAX_SAMPLE_COUNT)
            .max(MIN_SAMPLES_PER_BLOCK * block_count);
        let step = len.div_ceil(sample_count) as usize;
        let samples = Mutex::new(Vec::new());
        let sample = Pass::unchanging(|block, link| {
            let first = (stagger(link.id()) * step as f64) as usize;
            let chosen = items(block).iter().enumerate().skip(first).step_by(step);
            let key = |(index, item): (usize, &T)| (*item, [link.id().0.into(), index as u64]);
            samples.lock().extend(chosen.map(key));
            Ok(())
        });
        self.run([sample])?;
        let order = |a: &Key<T>, b: &Key<T>| compare(&a.0, &b.0).then(a.1.cmp(&b.1));
        let runs = self.sort_samples(samples.into_inner(), block_count, &order)?;

        // Each run learns where it starts among all samples, and picks the splitters within it.
        let lengths = Vec::from_iter(runs.iter().map(|(id, run)| (*id, run.len() as u64)));
        let mut lengths = self.world().share(Call::Sort, &lengths)?.concat();
        lengths.sort_unstable();
        let total: u64 = lengths.iter().map(|(_, len)| len).sum();
        let mut places = (1..block_count).map(|block| block * total / block_count).peekable();
        let mut start = 0;
        let mut chosen = Vec::new();
        for (id, len) in lengths {
            while let Some(place) = places.next_if(|&place| place < start + len) {
                chosen.extend(runs.get(&id).map(|run| run[(place - start) as usize]));
            }
            start += len;
        }
        self.share_sorted(&chosen, &order)
    }

    /// Sorts all ranks' `samples` into one run for each block. Returns the runs of this rank.
    fn sort_samples<T: Pod + Send + Sync>(
        &mut self,
        mut samples: Vec<Key<T>>,
        block_count: u64,
        order: &(impl Fn(&Key<T>, &Key<T>) -> Ordering + Sync),
    ) -> Result<HashMap<BlockId, Vec<Key<T>>>> {
        samples.sort_unstable_by(order);
        let step = samples.len().div_ceil(self.len().max(1)).max(1);
        let first = (stagger(BlockId(self.world().rank().0)) * step as f64) as usize;
        let few = Vec::from_iter(samples.iter().skip(first).step_by(step).copied());
        let limits = self.share_sorted(&few, order)?;
        let block_of = |key: &Key<T>| {
            let below_count = limits.partition_point(|limit| order(limit, key).is_le());
            BlockId((below_count as u64).min(block_count - 1) as u32)
        };
        self.guard(|this| {
            this.send_as(BlockId(0), |_, link| {
                let mut parts = samples.chunk_by(|a, b| block_of(a) == block_of(b));
                parts.try_for_each(|part| link.send(block_of(&part[0]), encode(part)))
            })?;
            this.deliver()
        })?;
        let runs = Mutex::new(HashMap::new());
        let collect = |link: &mut Context<'_>| {
            let mut run = Vec::from_iter(decode(&link.concatenate()?));
            run.sort_unstable_by(order);
            runs.lock().insert(link.id(), run);
            Ok(())
        };
        self.run([Pass::of(Work::Mail(&collect)).skip(Peek::has_no_messages)])?;
        Ok(runs.into_inner())
    }

    /// Gives every rank all ranks' `keys`, sorted.
    fn share_sorted<T: Pod>(
        &self,
        keys: &[Key<T>],
        order: &impl Fn(&Key<T>, &Key<T>) -> Ordering,
    ) -> Result<Vec<Key<T>>> {
        let world = self.world();
        let all = world.team().share(world.endpoint(), Call::Sort, &encode(keys))?;
        let mut all = Vec::from_iter(all.iter().flat_map(decode));
        all.sort_unstable_by(order);
        Ok(all)
    }
}
