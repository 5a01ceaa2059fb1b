//! Carries out the core's residency decisions: it loads and evicts blocks within the budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use gabion_core::blocks::BlockId;
use gabion_core::driver::blocks::{Admission, Limits, Residency};
use parking_lot::Mutex;

use super::mail::Router;
use super::spill::{Blob, Spill, Store};
use super::table::{Held, Slot, Table};
use crate::{Error, Result, World};

/// A block type's [`Spill`] functions, so that only a master with limits needs the trait.
pub(super) struct Methods<B> {
    memory_bytes: fn(&B) -> u64,
    save: fn(&B, &Arc<Store>) -> Result<Blob>,
    load: fn(&Blob, Option<B>) -> Result<B>,
}

impl<B: Spill> Methods<B> {
    pub(super) fn new() -> Self {
        Self { memory_bytes: B::memory_bytes, save: Blob::of, load: Blob::load }
    }
}

pub(super) struct Pager<B> {
    world: World,
    router: Arc<Router>,
    methods: Methods<B>,
    limits: Limits,
    residency: Mutex<Residency>,
    /// A count of the changes that may end a worker's wait.
    change_count: AtomicU64,
    /// The size of the largest block so far, plus one. It is zero before the first block.
    largest_bytes: AtomicU64,
    pub(super) load_count: AtomicU64,
}

impl<B> Pager<B> {
    pub(super) fn new(
        world: &World,
        router: &Arc<Router>,
        methods: Methods<B>,
        limits: Limits,
    ) -> Self {
        let [change_count, largest_bytes, load_count] = [0; 3].map(AtomicU64::new);
        let world = world.clone();
        let router = router.clone();
        let residency = Mutex::new(Residency::new(limits));
        Self { world, router, methods, limits, residency, change_count, largest_bytes, load_count }
    }

    pub(super) fn size_of(&self, block: &B) -> u64 {
        (self.methods.memory_bytes)(block)
    }

    /// Returns the memory to set aside for a block that is about to be made. If `known_bytes` is
    /// zero, the first block gets so much that it is made alone.
    pub(super) fn estimate_bytes(&self, known_bytes: u64) -> u64 {
        if known_bytes > 0 {
            return known_bytes.min(self.limits.room_bytes());
        }
        let unknown_bytes = self.limits.unknown_bytes();
        self.largest_bytes.load(Relaxed).checked_sub(1).unwrap_or(unknown_bytes)
    }

    /// Makes room for block `id` and `extra_bytes`. [`Self::release`] must follow. Returns the
    /// block that it has spilled last, whose memory [`Self::load`] may use.
    pub(super) fn admit(
        &self,
        table: &Table<B>,
        id: BlockId,
        extra_bytes: impl Fn() -> u64,
    ) -> Result<Option<B>> {
        let mut queues_can_shrink = true;
        // A block that has been saved, and is still in the account.
        let mut saved: Option<(BlockId, Option<B>)> = None;
        loop {
            let seen = self.change_count.load(SeqCst);
            let extra_bytes = extra_bytes();
            let queue_bytes = self.router.queue_bytes();
            let (victim, mut spare) = match saved.take() {
                Some((victim, block)) => (Some(victim), block),
                None => (None, None),
            };
            let admission = self.account(|all| {
                let held_bytes = all.held_bytes();
                if let Some(victim) = victim {
                    all.handle_spilled(victim);
                }
                let admission = all.admit(id, extra_bytes, queue_bytes, queues_can_shrink);
                // The evicted block is freed before another worker can get its room, unless this
                // block takes over all of that room.
                if !matches!(admission, Admission::Run) || all.held_bytes() < held_bytes {
                    spare = None;
                }
                admission
            });
            if victim.is_some() {
                self.announce();
            }
            match admission {
                Admission::Run => return Ok(spare),
                Admission::Evict(victim) => saved = Some((victim, self.save(table, victim)?)),
                Admission::SpillQueues(bytes) => {
                    queues_can_shrink = self.spill_queues(table, bytes)?
                }
                Admission::Wait => {
                    let has_changed = || (self.change_count.load(SeqCst) != seen).then_some(());
                    self.world.endpoint().wait_for(has_changed)?;
                    queues_can_shrink = true;
                }
                Admission::TooLarge(needed_bytes) => return Err(self.too_large(id, needed_bytes)),
            }
        }
    }

    /// Brings an admitted block into memory, unless it is there or not yet made.
    pub(super) fn load(&self, id: BlockId, held: &mut Held<B>, spare: Option<B>) -> Result<()> {
        if let (None, Some(blob)) = (&held.block, &held.spilled) {
            let _span =
                tracing::info_span!("load", rank = self.world.rank().0, block = id.0).entered();
            held.block = Some((self.methods.load)(blob, spare)?);
            self.load_count.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Lets an admitted block be evicted again, and spills whatever its growth has crowded out.
    pub(super) fn release(&self, table: &Table<B>, slot: &Slot<B>) -> Result<()> {
        let bytes = slot.held.lock().block.as_ref().map_or(0, |block| self.size_of(block));
        if bytes > self.limits.room_bytes() {
            return Err(self.too_large(slot.id, bytes));
        }
        slot.bytes.store(bytes, Relaxed);
        self.largest_bytes.fetch_max(bytes + 1, Relaxed);
        let keep = self.router.policy.keep(slot.id, bytes);
        self.account(|all| all.handle_idle(slot.id, bytes, keep));
        self.announce();
        while let Some(victim) = self.account(|all| all.poll_eviction(self.router.queue_bytes())) {
            drop(self.save(table, victim)?);
            self.account(|all| all.handle_spilled(victim));
            self.announce();
        }
        Ok(())
    }

    pub(super) fn forget(&self, id: BlockId) {
        self.account(|all| all.handle_removal(id));
    }

    /// Writes a block out, and takes it from its slot. The block still counts in the account.
    fn save(&self, table: &Table<B>, id: BlockId) -> Result<Option<B>> {
        let mut held =
            table.slots[table.locals.get(id).expect("the account has only our blocks")].held.lock();
        if let (Some(block), None) = (&held.block, &held.spilled) {
            let _span =
                tracing::info_span!("spill", rank = self.world.rank().0, block = id.0).entered();
            held.spilled = Some((self.methods.save)(block, &self.router.store)?);
        }
        Ok(held.block.take())
    }

    /// Spills queues, beginning with those that are needed last. Returns whether that freed
    /// anything.
    fn spill_queues(&self, table: &Table<B>, wanted_bytes: u64) -> Result<bool> {
        if self.router.spill_all()? > 0 {
            return Ok(true);
        }
        let _span =
            tracing::info_span!("spill", rank = self.world.rank().0, queue = "delivered").entered();
        if table.inbox.read().spill_large(wanted_bytes)? > 0 {
            return Ok(true);
        }
        table.inbox.try_write().map_or(Ok(false), |mut inbox| Ok(inbox.spill_batches()? > 0))
    }

    fn account<T>(&self, change: impl FnOnce(&mut Residency) -> T) -> T {
        let mut residency = self.residency.lock();
        let answer = change(&mut residency);
        self.router.block_bytes.store(residency.held_bytes(), Relaxed);
        answer
    }

    fn announce(&self) {
        self.change_count.fetch_add(1, SeqCst);
        self.world.endpoint().notify();
    }

    fn too_large(&self, block: BlockId, needed_bytes: u64) -> Error {
        let budget_bytes = self.limits.budget_bytes;
        let room_bytes = self.limits.room_bytes();
        let sufficient_bytes = Limits::budget_for(needed_bytes);
        Error::Budget { block, needed_bytes, budget_bytes, room_bytes, sufficient_bytes }
    }
}
