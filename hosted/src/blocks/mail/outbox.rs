//! One worker's unfilled batches. Sending a small message takes no lock and allocates nothing.

use std::mem;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::blocks::{Envelope, Notice, Record};
use hashbrown::HashMap;

use super::{MIN_LARGE_BYTES, Router};
use crate::transport::Buffer;
use crate::{Result, World};

const MIN_BATCH_BYTES: usize = 4 << 10;
const MAX_BATCH_BYTES: usize = 256 << 10;
const MAX_OPEN_BYTES: u64 = 16 << 20;

/// The batch that a worker is filling for one rank.
#[derive(Default)]
struct Lane {
    batch: Buffer,
    record_count: u64,
    /// The size of the next batch. It doubles with each batch that fills, so that only busy lanes
    /// hold large ones.
    batch_bytes: usize,
    is_listed: bool,
}

pub(crate) struct Outbox {
    world: World,
    router: Arc<Router>,
    lanes: HashMap<Rank, Lane>,
    /// The lanes that have had a batch since the last flush, in the order of their first.
    open_ranks: Vec<Rank>,
    open_bytes: u64,
    open_limit_bytes: u64,
    /// Whether a large message must not overtake the small messages before it.
    pub(crate) keeps_order: bool,
    /// The step that gets the messages, if no exchange will deliver them.
    pub(crate) step: Option<u32>,
}

impl Outbox {
    pub(crate) fn new(world: &World, router: &Arc<Router>, worker_count: usize) -> Self {
        let open_limit_bytes =
            (router.open_batch_bytes() / worker_count as u64).min(MAX_OPEN_BYTES);
        let (world, router) = (world.clone(), router.clone());
        Self {
            world,
            router,
            lanes: HashMap::new(),
            open_ranks: Vec::new(),
            open_bytes: 0,
            open_limit_bytes,
            keeps_order: false,
            step: None,
        }
    }

    /// Sends a message of `bytes`, which `fill` writes.
    #[inline]
    pub(crate) fn send(
        &mut self,
        to: Rank,
        envelope: Envelope,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        if bytes >= MIN_LARGE_BYTES {
            let mut body = self.world.endpoint().buffer_to(to, &self.router.pool, bytes);
            fill(body.grow(bytes));
            return self.send_large(to, envelope, body);
        }
        let size = Record::size_for(bytes);
        let lane = match self.lanes.get_mut(&to) {
            Some(lane) if size <= lane.batch.spare_bytes() => lane,
            _ => self.renew(to, size)?,
        };
        let (header, payload) = lane.batch.grow(size).split_at_mut(Record::HEADER_BYTES);
        header.copy_from_slice(&Record::header(&envelope, bytes as u16));
        fill(&mut payload[..bytes]);
        lane.record_count += 1;
        Ok(())
    }

    pub(crate) fn send_large(&mut self, to: Rank, envelope: Envelope, body: Buffer) -> Result<()> {
        if self.keeps_order
            && let Some(lane) = self.lanes.get_mut(&to)
        {
            self.open_bytes -= lane.batch.memory_bytes();
            seal(&self.world, &self.router, self.step, to, lane)?;
        }
        let notice = |round| match self.step {
            Some(step) => Notice::StepLarge { step, envelope },
            None => Notice::Large { round, envelope },
        };
        self.router.submit(self.world.endpoint(), to, notice, body)
    }

    /// Submits the batch for rank `to`, and starts a new one with room for a record of `size`.
    #[cold]
    fn renew(&mut self, to: Rank, size: usize) -> Result<&mut Lane> {
        let mut full = mem::take(self.lanes.entry(to).or_default());
        if !full.is_listed {
            self.open_ranks.push(to);
        }
        let largest = (self.open_limit_bytes as usize / 2).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        let growth = if full.batch.is_empty() { 1 } else { 2 };
        let batch_bytes = (full.batch_bytes * growth).clamp(MIN_BATCH_BYTES, largest);
        self.open_bytes -= full.batch.memory_bytes();
        seal(&self.world, &self.router, self.step, to, &mut full)?;
        if self.open_bytes + batch_bytes as u64 > self.open_limit_bytes {
            self.flush()?;
            self.open_ranks.push(to);
        }
        let batch = self.world.endpoint().buffer_to(to, &self.router.pool, batch_bytes.max(size));
        self.open_bytes += batch.memory_bytes();
        let lane = Lane { batch, record_count: 0, batch_bytes, is_listed: true };
        Ok(self.lanes.entry(to).insert(lane).into_mut())
    }

    /// Submits every batch to the router.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.open_bytes = 0;
        let Self { world, router, step, lanes, open_ranks, .. } = self;
        for to in open_ranks.drain(..) {
            let lane = lanes.entry(to).or_default();
            lane.is_listed = false;
            seal(world, router, *step, to, lane)?;
        }
        Ok(())
    }
}

fn seal(
    world: &World,
    router: &Router,
    step: Option<u32>,
    to: Rank,
    lane: &mut Lane,
) -> Result<()> {
    let mut batch = mem::take(&mut lane.batch);
    let record_count = mem::take(&mut lane.record_count);
    if record_count == 0 {
        return Ok(());
    }
    // Flow control counts the length of a batch, and not its capacity. Batches that are mostly
    // empty could therefore hold many times the budget while they wait for their receiver.
    if router.has_budget() && batch.spare_bytes() > batch.len() {
        let mut fitted = world.endpoint().buffer_to(to, &router.pool, batch.len());
        fitted.extend(&batch);
        batch = fitted;
    }
    let notice = |round| match step {
        Some(step) => Notice::StepBatch { step },
        None => Notice::Batch { round, record_count },
    };
    router.submit(world.endpoint(), to, notice, batch)
}
