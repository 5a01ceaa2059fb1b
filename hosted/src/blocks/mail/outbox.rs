//! One worker's unfilled chunks. Sending a small message takes no lock and allocates nothing.

use std::mem;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::blocks::{Envelope, Notice, Record};
use hashbrown::HashMap;

use super::{MIN_PARCEL_BYTES, Post};
use crate::transport::Buffer;
use crate::{Result, World};

const MIN_CHUNK_BYTES: usize = 4 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_OPEN_BYTES: u64 = 16 << 20;

#[derive(Default)]
struct Lane {
    chunk: Buffer,
    record_count: u64,
    /// Doubles with each chunk that fills, so that only busy lanes hold large ones.
    chunk_bytes: usize,
    is_listed: bool,
}

pub(crate) struct Outbox {
    world: World,
    post: Arc<Post>,
    lanes: HashMap<Rank, Lane>,
    /// The lanes that have had a chunk since the last flush, in the order of their first.
    open_ranks: Vec<Rank>,
    open_bytes: u64,
    open_limit_bytes: u64,
    /// Whether a parcel must not overtake the small messages before it.
    pub(crate) keeps_order: bool,
    /// The step that gets the messages, if no exchange will deliver them.
    pub(crate) step: Option<u32>,
}

impl Outbox {
    pub(crate) fn new(world: &World, post: &Arc<Post>, worker_count: usize) -> Self {
        let open_limit_bytes = (post.open_chunk_bytes() / worker_count as u64).min(MAX_OPEN_BYTES);
        let (world, post) = (world.clone(), post.clone());
        Self {
            world,
            post,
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
        if bytes >= MIN_PARCEL_BYTES {
            let mut body = self.world.endpoint().buffer_to(to, &self.post.pool, bytes);
            fill(body.grow(bytes));
            return self.send_parcel(to, envelope, body);
        }
        let size = Record::size_for(bytes);
        let lane = match self.lanes.get_mut(&to) {
            Some(lane) if size <= lane.chunk.spare_bytes() => lane,
            _ => self.renew(to, size)?,
        };
        let (header, payload) = lane.chunk.grow(size).split_at_mut(Record::HEADER_BYTES);
        header.copy_from_slice(&Record::header(&envelope, bytes as u16));
        fill(&mut payload[..bytes]);
        lane.record_count += 1;
        Ok(())
    }

    pub(crate) fn send_parcel(&mut self, to: Rank, envelope: Envelope, body: Buffer) -> Result<()> {
        if let Some(lane) = self.lanes.get_mut(&to).filter(|_| self.keeps_order) {
            self.open_bytes -= lane.chunk.memory_bytes();
            seal(&self.world, &self.post, self.step, to, lane)?;
        }
        let notice = |round| match self.step {
            Some(step) => Notice::StepParcel { step, envelope },
            None => Notice::Parcel { round, envelope },
        };
        self.post.submit(self.world.endpoint(), to, notice, body)
    }

    /// Posts the lane's chunk, and gives it one with room for a record of `size`.
    #[cold]
    fn renew(&mut self, to: Rank, size: usize) -> Result<&mut Lane> {
        let mut full = mem::take(self.lanes.entry(to).or_default());
        if !full.is_listed {
            self.open_ranks.push(to);
        }
        let largest = (self.open_limit_bytes as usize / 2).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let growth = if full.chunk.is_empty() { 1 } else { 2 };
        let chunk_bytes = (full.chunk_bytes * growth).clamp(MIN_CHUNK_BYTES, largest);
        self.open_bytes -= full.chunk.memory_bytes();
        seal(&self.world, &self.post, self.step, to, &mut full)?;
        if self.open_bytes + chunk_bytes as u64 > self.open_limit_bytes {
            self.flush()?;
            self.open_ranks.push(to);
        }
        let chunk = self.world.endpoint().buffer_to(to, &self.post.pool, chunk_bytes.max(size));
        self.open_bytes += chunk.memory_bytes();
        let lane = Lane { chunk, record_count: 0, chunk_bytes, is_listed: true };
        Ok(self.lanes.entry(to).insert(lane).into_mut())
    }

    /// Posts every chunk.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.open_bytes = 0;
        let Self { world, post, step, lanes, open_ranks, .. } = self;
        for to in open_ranks.drain(..) {
            let lane = lanes.entry(to).or_default();
            lane.is_listed = false;
            seal(world, post, *step, to, lane)?;
        }
        Ok(())
    }
}

fn seal(world: &World, post: &Post, step: Option<u32>, to: Rank, lane: &mut Lane) -> Result<()> {
    let (chunk, record_count) = (mem::take(&mut lane.chunk), mem::take(&mut lane.record_count));
    if record_count == 0 {
        return Ok(());
    }
    let notice = |round| match step {
        Some(step) => Notice::StepChunk { step },
        None => Notice::Chunk { round, record_count },
    };
    post.submit(world.endpoint(), to, notice, chunk)
}
