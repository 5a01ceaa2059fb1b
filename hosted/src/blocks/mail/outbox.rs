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
}

pub(crate) struct Outbox {
    world: World,
    post: Arc<Post>,
    lanes: HashMap<Rank, Lane>,
    open_bytes: u64,
    open_limit_bytes: u64,
    /// Whether a parcel must not overtake the small messages before it.
    pub(crate) keeps_order: bool,
}

impl Outbox {
    pub(crate) fn new(world: &World, post: &Arc<Post>, worker_count: usize) -> Self {
        let open_limit_bytes = (post.open_chunk_bytes() / worker_count as u64).min(MAX_OPEN_BYTES);
        let (world, post) = (world.clone(), post.clone());
        Self {
            world,
            post,
            lanes: HashMap::new(),
            open_bytes: 0,
            open_limit_bytes,
            keeps_order: false,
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
            let mut body = self.post.pool.take(bytes);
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
            seal(&self.world, &self.post, to, lane)?;
        }
        self.post.submit(
            self.world.endpoint(),
            to,
            |round| Notice::Parcel { round, envelope },
            body,
        )
    }

    /// Posts the lane's chunk, and gives it one with room for a record of `size`.
    #[cold]
    fn renew(&mut self, to: Rank, size: usize) -> Result<&mut Lane> {
        let mut full = mem::take(self.lanes.entry(to).or_default());
        let largest = (self.open_limit_bytes as usize / 2).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let growth = if full.chunk.is_empty() { 1 } else { 2 };
        let chunk_bytes = (full.chunk_bytes * growth).clamp(MIN_CHUNK_BYTES, largest);
        self.open_bytes -= full.chunk.memory_bytes();
        seal(&self.world, &self.post, to, &mut full)?;
        if self.open_bytes + chunk_bytes as u64 > self.open_limit_bytes {
            self.flush()?;
        }
        let chunk = self.post.pool.take(chunk_bytes.max(size));
        self.open_bytes += chunk.memory_bytes();
        Ok(self.lanes.entry(to).insert(Lane { chunk, record_count: 0, chunk_bytes }).into_mut())
    }

    /// Posts every chunk.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if mem::take(&mut self.open_bytes) == 0 {
            return Ok(());
        }
        self.lanes.iter_mut().try_for_each(|(&to, lane)| seal(&self.world, &self.post, to, lane))
    }
}

fn seal(world: &World, post: &Post, to: Rank, lane: &mut Lane) -> Result<()> {
    let (chunk, record_count) = (mem::take(&mut lane.chunk), mem::take(&mut lane.record_count));
    if record_count == 0 {
        return Ok(());
    }
    post.submit(world.endpoint(), to, |round| Notice::Chunk { round, record_count }, chunk)
}
