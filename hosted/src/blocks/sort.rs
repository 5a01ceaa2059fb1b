//! A sample sort across blocks.
//!
//! An item's key is its value, then its block, then its place there. No two keys are equal, so
//! duplicates spread as evenly as anything else, and the sort is stable.

use std::cmp::Ordering;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use gabion_core::blocks::BlockId;
use gabion_core::group::Contributions;
use parking_lot::Mutex;

use super::{Master, Pass};
use crate::Result;
use crate::group::Call;

/// Each block's share of the samples. The sizes of the result vary by about one over its root.
const SAMPLES_PER_BLOCK: u64 = 256;
/// Rank 0 holds all samples, so many blocks get fewer each.
const MAX_SAMPLE_COUNT: u64 = 1 << 22;

/// An item, and its block and place.
type Key<T> = (T, [u64; 2]);

fn encode<T: Pod>((item, place): &Key<T>, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(bytes_of(item));
    bytes.extend_from_slice(bytes_of(place));
}

fn decode<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = Key<T>> {
    let keys = bytes.chunks_exact(size_of::<T>() + 16).map(|key| key.split_at(size_of::<T>()));
    keys.map(|(item, place)| (pod_read_unaligned(item), pod_read_unaligned(place)))
}

/// Where a block starts its even steps through its items, as a part of one step. Blocks with like
/// data would otherwise all pick the same few quantiles.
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
        let (block_count, len) = (u64::from(self.dense_count()?), Mutex::new(0));
        let sort = Pass::new(|block, _| {
            items(block).sort_by(&compare);
            *len.lock() += items(block).len() as u64;
            Ok(())
        });
        self.run([sort.scratch_bytes(|peek| peek.block_bytes)])?;
        let len = self.world().all_reduce(len.into_inner(), |a, b| a + b)?;
        if len == 0 {
            return Ok(());
        }
        let splitters = self.choose_splitters(&items, &compare, (len, block_count))?;
        self.for_each(|block, link| {
            let (items, own) = (std::mem::take(items(block)), u64::from(link.id().0));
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
        self.run([merge.scratch_bytes(|peek| 2 * peek.message_bytes)])
    }

    /// The first key of each block from 1 on.
    fn choose_splitters<T: Pod + Send + Sync>(
        &mut self,
        items: &(impl Fn(&mut B) -> &mut Vec<T> + Sync),
        compare: &(impl Fn(&T, &T) -> Ordering + Sync),
        (len, block_count): (u64, u64),
    ) -> Result<Vec<Key<T>>> {
        let sample_count =
            (SAMPLES_PER_BLOCK * block_count).min(MAX_SAMPLE_COUNT).max(8 * block_count);
        let (step, samples) = (len.div_ceil(sample_count) as usize, Mutex::new(Vec::new()));
        let sample = Pass::unchanging(|block, link| {
            let first = (stagger(link.id()) * step as f64) as usize;
            let mut samples = samples.lock();
            for (index, item) in items(block).iter().enumerate().skip(first).step_by(step) {
                encode(&(*item, [link.id().0.into(), index as u64]), &mut samples);
            }
            Ok(())
        });
        self.run([sample])?;
        let choose = |all: Contributions| {
            let (mut keys, mut chosen) = (Vec::from_iter(all.iter().flat_map(decode)), Vec::new());
            keys.sort_unstable_by(|a: &Key<T>, b| compare(&a.0, &b.0).then(a.1.cmp(&b.1)));
            let key = |block| keys.get((block * keys.len() as u64 / block_count) as usize);
            (1..block_count).filter_map(key).for_each(|key| encode(key, &mut chosen));
            Ok(chosen)
        };
        let (world, samples) = (self.world(), samples.into_inner());
        Ok(decode(&world.assembly().decide(world.endpoint(), Call::Sort, 0, &samples, choose)?)
            .collect())
    }
}
