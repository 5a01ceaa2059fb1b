//! Collectives over blocks.

use gabion_core::blocks::BlockId;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::collective::{Call, Item};
use crate::{Result, World, codec};

/// Values that blocks contribute during passes, to be combined in block order afterwards.
///
/// The order makes the result independent of threads and ranks, also for floating-point sums and
/// for operations that do not commute. Each rank keeps its own values in memory.
#[derive(Debug)]
pub struct Tally<T> {
    values: Mutex<Vec<(u32, T)>>,
}

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self { values: Mutex::new(Vec::new()) }
    }
}

impl<T: Serialize + DeserializeOwned> Tally<T> {
    /// Creates a tally without values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Contributes `value` for `block`. A block may contribute any number of times, or never.
    pub fn add(&self, block: BlockId, value: T) {
        self.values.lock().push((block.0, value));
    }

    /// Folds the values of all ranks from the left, in block order. Rank 0 does so as they arrive,
    /// and holds few of them at once. *Collective.*
    ///
    /// # Errors
    /// If the world has failed. No values at all are no error, but `None`.
    pub fn all_reduce(self, world: &World, combine: impl FnMut(T, T) -> T) -> Result<Option<T>> {
        let mut own = self.values.into_inner();
        own.sort_by_key(|(block, _)| *block);
        let item = |(key, value)| Ok(Item { key, bytes: codec::encode(&value)? });
        world.fold_items(Call::Tally, own.into_iter().map(item), combine)
    }

    /// Gives every rank the values of all ranks, in block order. *Collective.*
    ///
    /// # Errors
    /// If the world has failed.
    pub fn all_gather(self, world: &World) -> Result<Vec<(BlockId, T)>> {
        let by_rank = world.share(Call::GatherTally, &self.values.into_inner())?;
        let named = by_rank.into_iter().flatten().map(|(block, value)| (BlockId(block), value));
        let mut all = Vec::from_iter(named);
        all.sort_by_key(|(block, _)| *block);
        Ok(all)
    }
}
