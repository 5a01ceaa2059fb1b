//! Maps a block's id to its local index. Every message is looked up here, twice.

use gabion_core::blocks::BlockId;
use hashbrown::HashMap;

/// The local index of each of a rank's blocks. Most ranks have consecutive ids, which need no
/// table.
#[derive(Clone, Default)]
pub(crate) struct Locals {
    /// The id at local index 0, and how many blocks count up from it.
    first: u32,
    run_count: u32,
    others: HashMap<BlockId, u32>,
}

impl Locals {
    /// Creates the map of one block alone.
    pub(super) fn of(id: BlockId) -> Self {
        Self { first: id.0, run_count: 1, others: HashMap::new() }
    }

    #[inline]
    pub(super) fn get(&self, id: BlockId) -> Option<usize> {
        match id.0.wrapping_sub(self.first) {
            local if local < self.run_count => Some(local as usize),
            _ => self.others.get(&id).map(|&local| local as usize),
        }
    }

    /// Gives the next local index to `id`, which must be new.
    pub(super) fn push(&mut self, id: BlockId) {
        assert!(self.get(id).is_none());
        let local = self.run_count + self.others.len() as u32;
        if local == 0 {
            self.first = id.0;
        }
        if self.others.is_empty() && id.0.wrapping_sub(self.first) == local {
            self.run_count += 1;
        } else {
            self.others.insert(id, local);
        }
    }

    /// Forgets `id`, and gives its index to the block that was `last`.
    pub(super) fn swap_remove(&mut self, id: BlockId, last: BlockId) {
        let local = self.get(id).expect("the block is here") as u32;
        for index in local..self.run_count {
            self.others.insert(BlockId(self.first.wrapping_add(index)), index);
        }
        self.run_count = self.run_count.min(local);
        self.others.insert(last, local);
        self.others.remove(&id);
    }
}
