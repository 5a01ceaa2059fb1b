//! A rank's blocks, and the calls that add them, run them and exchange their messages.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gabion_core::blocks::{Assigner, BlockId, Cell, Coordinate, Decomposition, Grid, Link};
use gabion_core::driver::blocks::AnyGrid;

use super::mail::{Inbox, MessageQueue, Router};
use super::pager::Pager;
use super::pass::Work;
use super::scheduler::{Scheduler, Sweep, WorkerState};
use super::table::Table;
use super::{Context, MasterBuilder, Pass};
use crate::error::catch;
use crate::{Error, Result, World};

/// The blocks of one rank.
///
/// A call that names the wrong block is refused, and changes nothing. Any other error, and any
/// panic in a closure, ends the world.
pub struct Master<B> {
    pub(super) table: Table<B>,
    pager: Option<Pager<B>>,
    scheduler: Scheduler,
    pub(super) router: Arc<Router>,
    pub(super) assigner: Assigner,
    pub(super) has_own_assigner: bool,
    pub(super) grid: Option<AnyGrid>,
    /// Whether the world's background writer may be writing this master's checkpoint.
    pub(super) has_started_checkpoint: bool,
    /// The block that the caller last borrowed. It is measured again before the next call.
    lent_local: Option<usize>,
    round_count: u64,
    world: World,
}

/// What a master has done so far, on its own rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The bytes of blocks and queues written to the storage.
    pub spilled_bytes: u64,
    /// The bytes read back.
    pub loaded_bytes: u64,
    /// How often a block was loaded.
    pub load_count: u64,
    /// The number of exchanges.
    pub round_count: u64,
}

impl<B: Send> Master<B> {
    /// Starts to describe a master on `world`.
    pub fn builder(world: &World) -> MasterBuilder<B> {
        MasterBuilder::new(world)
    }

    pub(super) fn new(
        world: World,
        router: Arc<Router>,
        scheduler: Scheduler,
        pager: Option<Pager<B>>,
        assigner: Option<Assigner>,
    ) -> Self {
        let table = Table::new(Inbox::new(&router));
        let has_own_assigner = assigner.is_some();
        let assigner = assigner.unwrap_or_else(Assigner::round_robin);
        Self {
            table,
            pager,
            scheduler,
            router,
            assigner,
            has_own_assigner,
            grid: None,
            has_started_checkpoint: false,
            lent_local: None,
            round_count: 0,
            world,
        }
    }

    /// Adds one block on the rank that the assigner gives it, and returns its local index.
    ///
    /// # Errors
    /// If the block is already here or belongs to another rank, or does not fit the budget.
    pub fn add(&mut self, id: BlockId, block: B, link: Link) -> Result<usize> {
        if self.local_index(id).is_some() {
            return Err(Error::Usage(format!("block {id} has already been added")));
        }
        match self.assigner.rank_of(id, self.world.rank_count()) {
            Some(rank) if rank == self.world.rank() => {}
            Some(rank) => return Err(Error::Usage(format!("block {id} belongs to rank {rank}"))),
            None => return Err(unassigned(id)),
        }
        self.guard(|this| {
            let local = this.len();
            if let Some(pager) = &this.pager {
                pager.admit(&this.table, id, || pager.size_of(&block))?;
            }
            this.table.push(id, link);
            this.table.slots[local].held.get_mut().block = Some(block);
            this.lent_local = Some(local);
            Ok(local)
        })
    }

    /// Makes this rank's share of the blocks `0..block_count`, in parallel and within the budget.
    /// Every rank makes the same call, but none waits for another.
    ///
    /// # Errors
    /// If the master is not empty, the assigner misses a block, or `make` fails.
    pub fn add_all(
        &mut self,
        block_count: u32,
        mut link: impl FnMut(BlockId) -> Link,
        make: impl Fn(BlockId) -> Result<B> + Sync,
    ) -> Result<()> {
        if !self.is_empty() {
            return Err(Error::Usage(
                "a set of blocks can be added only to an empty master".into(),
            ));
        }
        if !self.has_own_assigner {
            self.assigner = Assigner::contiguous(block_count);
        }
        let rank = self.world.rank();
        let rank_count = self.world.rank_count();
        if let Some(id) = self.assigner.first_unassigned(rank_count, block_count) {
            return Err(unassigned(id));
        }
        self.grid = None;
        self.guard(|this| {
            let ids = this.assigner.blocks_of(rank, rank_count, block_count);
            for id in ids {
                this.table.push(id, link(id));
            }
            this.run_on(&[Pass::of(Work::Make(&|link| make(link.id())))], None)
        })
    }

    /// Makes this rank's share of the blocks of `grid`, as [`add_all`](Self::add_all) does. Each
    /// block is linked to all that it touches, and the master [keeps](Self::set_grid) the grid.
    ///
    /// # Errors
    /// Also if the grid cannot be cut as asked.
    pub fn add_grid<C: Coordinate, const D: usize>(
        &mut self,
        grid: &Grid<C, D>,
        make: impl Fn(&Cell<C, D>) -> Result<B> + Sync,
    ) -> Result<Decomposition<C, D>> {
        let grid = grid.decompose()?;
        self.add_all(grid.block_count(), |id| grid.link(id), |id| make(&grid.cell(id)))?;
        self.set_grid(&grid);
        Ok(grid)
    }

    /// Says which `grid` the blocks are the cells of, for [`Context::cell`], halos and whole
    /// arrays. A checkpoint stores it. [`add_grid`](Self::add_grid) calls this, and
    /// [`add_all`](Self::add_all), [`clear`](Self::clear) and [`partition`](Self::partition) undo
    /// it.
    pub fn set_grid<C: Coordinate, const D: usize>(&mut self, grid: &Decomposition<C, D>) {
        self.grid = Some(AnyGrid::new(grid));
    }

    /// Takes a block and its link out. Its delivered messages are dropped, and the last block takes
    /// its local index.
    ///
    /// # Errors
    /// If the block is not on this rank, or cannot be loaded.
    pub fn release(&mut self, id: BlockId) -> Result<(B, Link)> {
        let local = self.lend(id)?;
        self.lent_local = None;
        let (block, link) = self.guard(|this| this.remove(local))?;
        Ok((block.expect("a lent block is in memory"), link))
    }

    /// Drops all blocks, without loading any.
    ///
    /// # Errors
    /// If the world has failed.
    pub fn clear(&mut self) -> Result<()> {
        self.grid = None;
        self.guard(|this| {
            for local in (0..this.len()).rev() {
                this.remove(local)?;
            }
            Ok(())
        })
    }

    /// Returns the number of blocks on this rank.
    pub fn len(&self) -> usize {
        self.table.slots.len()
    }

    /// Returns whether this rank has no blocks.
    pub fn is_empty(&self) -> bool {
        self.table.slots.is_empty()
    }

    /// Lists this rank's blocks, by local index.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = BlockId> {
        self.table.slots.iter().map(|slot| slot.id)
    }

    /// Returns the block with this local index.
    ///
    /// # Panics
    /// If the index is not below [`len`](Self::len).
    pub fn id_at(&self, local_index: usize) -> BlockId {
        self.table.slots[local_index].id
    }

    /// Returns the local index of block `id`, if it is on this rank.
    pub fn local_index(&self, id: BlockId) -> Option<usize> {
        self.table.locals.get(id)
    }

    /// Borrows a block, and loads it if need be.
    ///
    /// # Errors
    /// If the block is not on this rank, or cannot be loaded.
    pub fn get(&mut self, id: BlockId) -> Result<&B> {
        let local = self.lend(id)?;
        Ok(self.table.slots[local]
            .held
            .get_mut()
            .block
            .as_ref()
            .expect("a lent block is in memory"))
    }

    /// Borrows a block to change it, and loads it if need be.
    ///
    /// # Errors
    /// If the block is not on this rank, or cannot be loaded.
    pub fn get_mut(&mut self, id: BlockId) -> Result<&mut B> {
        let local = self.lend(id)?;
        let held = self.table.slots[local].held.get_mut();
        held.spilled = None;
        Ok(held.block.as_mut().expect("a lent block is in memory"))
    }

    /// Returns the link of block `id`, if it is on this rank.
    pub fn link(&self, id: BlockId) -> Option<&Link> {
        self.local_index(id).map(|local| &self.table.slots[local].link)
    }

    /// Gives a block a new link, and returns the old one.
    ///
    /// # Errors
    /// If the block is not on this rank.
    pub fn replace_link(&mut self, id: BlockId, link: Link) -> Result<Link> {
        let local = self.find(id)?;
        Ok(std::mem::replace(&mut self.table.slots[local].link, link))
    }

    /// Runs `work` on each of this rank's blocks, now and in parallel. It waits for no other rank.
    ///
    /// # Errors
    /// If `work` fails or panics on a block, or the world has failed.
    pub fn for_each(
        &mut self,
        work: impl Fn(&mut B, &mut Context<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.guard(|this| this.run_on(&[Pass::of(Work::ChangeBorrowed(&work))], None))
    }

    /// Runs deferred `passes` together: each block is loaded at most once, for all of them in
    /// order.
    ///
    /// # Errors
    /// As for [`for_each`](Self::for_each).
    pub fn run<'f>(&mut self, passes: impl AsRef<[Pass<'f, B>]>) -> Result<()>
    where
        B: 'f,
    {
        self.guard(|this| this.run_on(passes.as_ref(), None))
    }

    /// Ends the round: delivers all that was sent since the last exchange. *Collective.*
    ///
    /// # Errors
    /// If a message is for a block that does not exist, or the world has failed.
    pub fn exchange(&mut self) -> Result<()> {
        let _span = tracing::info_span!("exchange", rank = self.world.rank().0).entered();
        self.round_count += 1;
        self.table.start_round();
        self.guard(Self::deliver)
    }

    /// Returns the rule that gives each block its rank.
    pub fn assigner(&self) -> &Assigner {
        &self.assigner
    }

    /// Returns the world.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// Returns the number of threads that run blocks.
    pub fn thread_count(&self) -> usize {
        self.scheduler.worker_count()
    }

    /// Returns the counters of this rank.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            spilled_bytes: self.router.store.written_bytes.load(Relaxed),
            loaded_bytes: self.router.store.read_bytes.load(Relaxed),
            load_count: self.pager.as_ref().map_or(0, |pager| pager.load_count.load(Relaxed)),
            round_count: self.round_count,
        }
    }

    /// Runs a step that cannot be undone, so that its failure must end the world.
    pub(super) fn guard<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = catch(|| {
            self.world.endpoint().check()?;
            if let (Some(local), Some(pager)) = (self.lent_local.take(), &self.pager) {
                pager.release(&self.table, &self.table.slots[local])?;
            }
            step(self)
        });
        self.world.abort_on_error(result)
    }

    /// Runs `passes` on the blocks with these local indices, or on all.
    pub(super) fn run_on(&mut self, passes: &[Pass<'_, B>], only: Option<&[u32]>) -> Result<()> {
        let table = &self.table;
        let pager = self.pager.as_ref();
        let assigner = &self.assigner;
        let grid = self.grid.as_ref();
        self.scheduler.run(&Sweep { table, pager, grid, assigner, passes, only })
    }

    /// Calls `callback` once on each worker, with all that it needs to run blocks but the passes.
    pub(super) fn work_on_all(
        &mut self,
        callback: impl Fn(&Sweep<'_, B>, &mut WorkerState) -> Result<()> + Sync,
    ) -> Result<()> {
        let table = &self.table;
        let pager = self.pager.as_ref();
        let assigner = &self.assigner;
        let sweep =
            Sweep { table, pager, grid: self.grid.as_ref(), assigner, passes: &[], only: None };
        self.scheduler.run_on_each(|worker_state| callback(&sweep, worker_state))
    }

    /// Counts `count` exchanges whose messages went from step to step without a barrier. `untaken`
    /// has the messages of the last step that no block has taken, which become the inbox.
    pub(super) fn skip_exchanges(&mut self, count: u32, untaken: MessageQueue) -> Result<()> {
        self.round_count += u64::from(count);
        if count == 0 {
            return Ok(());
        }
        self.table.inbox.get_mut().refill(&self.world, &self.table.locals, |queue| {
            *queue = untaken;
            Ok(())
        })
    }

    /// Lets the calling thread send in the name of block `id`, apart from that block's own
    /// messages.
    pub(super) fn send_as(
        &mut self,
        id: BlockId,
        send: impl FnOnce(&Table<B>, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { table, scheduler, assigner, world, .. } = self;
        let outbox = scheduler.outbox();
        let inbox = &table.inbox.read();
        let link = &Link::new();
        let rank_count = world.rank_count();
        let sent_count = &mut 0;
        let mut context = Context {
            id,
            local: 0,
            link,
            grid: None,
            assigner,
            rank_count,
            sent_count,
            outbox,
            inbox,
            inbox_index: 0,
            targets: None,
            scratch: None,
            route: None,
        };
        send(table, &mut context).and_then(|()| context.outbox.flush())
    }

    /// Delivers all that is under way, and drops what was delivered before. *Collective.*
    pub(super) fn deliver(&mut self) -> Result<()> {
        let Self { table, world, router, .. } = self;
        table.inbox.get_mut().refill(world, &table.locals, |queue| router.end_round(world, queue))
    }

    /// Returns whether the master has a budget, or a limit on the blocks in memory.
    pub(super) fn has_limits(&self) -> bool {
        self.pager.is_some()
    }

    fn find(&self, id: BlockId) -> Result<usize> {
        let absent = || Error::Usage(format!("block {id} is not on rank {}", self.world.rank()));
        self.local_index(id).ok_or_else(absent)
    }

    /// Brings a block into memory until the next call.
    fn lend(&mut self, id: BlockId) -> Result<usize> {
        let local = self.find(id)?;
        self.guard(|this| {
            if let Some(pager) = &this.pager {
                let spare = pager.admit(&this.table, id, || 0)?;
                pager.load(id, this.table.slots[local].held.get_mut(), spare)?;
                this.lent_local = Some(local);
            }
            Ok(local)
        })
    }

    pub(super) fn remove(&mut self, local: usize) -> Result<(Option<B>, Link)> {
        if let Some(pager) = &self.pager {
            pager.forget(self.id_at(local));
        }
        self.table.swap_remove(local)
    }
}

pub(super) fn unassigned(id: BlockId) -> Error {
    Error::Usage(format!("the assigner gives block {id} no rank"))
}

impl<B> Drop for Master<B> {
    fn drop(&mut self) {
        self.world.endpoint().close_channel(self.router.channel);
        if self.has_started_checkpoint {
            self.world.background_writer().wait();
        }
    }
}

impl<B> fmt::Debug for Master<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Master({} blocks on rank {})", self.table.slots.len(), self.world.rank())
    }
}
