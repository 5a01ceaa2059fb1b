//! Collectives over blocks.

use gabion_core::blocks::BlockId;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::group::Call;
use crate::{Result, World};

/// Values that blocks contribute during passes, to be combined in block order afterwards.
///
/// The order makes the result independent of threads and ranks, also for floating-point sums and
/// for operations that do not commute. The values stay in memory, and all pass through rank 0.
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
    /// A tally without values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Contributes `value` for `block`. A block may contribute any number of times, or never.
    pub fn add(&self, block: BlockId, value: T) {
        self.values.lock().push((block.0, value));
    }

    /// Folds the values of all ranks from the left, in block order. *Collective.*
    ///
    /// # Errors
    /// If the world has failed. No values at all are no error, but `None`.
    pub fn all_reduce(self, world: &World, combine: impl FnMut(T, T) -> T) -> Result<Option<T>> {
        // A list keeps an empty tally apart from a value that is itself `None`.
        let fold =
            |all: Vec<_>| Vec::from_iter(all.into_iter().map(|(_, value)| value).reduce(combine));
        Ok(self.combine(world, fold)?.pop())
    }

    /// Gives every rank the values of all ranks, in block order. *Collective.*
    ///
    /// # Errors
    /// If the world has failed.
    pub fn all_gather(self, world: &World) -> Result<Vec<(BlockId, T)>> {
        let all = self.combine(world, |all| all)?;
        Ok(all.into_iter().map(|(block, value)| (BlockId(block), value)).collect())
    }

    fn combine<R: Serialize + DeserializeOwned>(
        self,
        world: &World,
        verdict: impl FnOnce(Vec<(u32, T)>) -> R,
    ) -> Result<R> {
        world.combine(Call::Tally, 0, &self.values.into_inner(), |by_rank| {
            let mut all: Vec<_> = by_rank.into_iter().flatten().collect();
            all.sort_by_key(|(block, _)| *block);
            Ok(verdict(all))
        })
    }
}
