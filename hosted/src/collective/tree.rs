//! The collectives that run up the binomial tree of rank 0, and down again.

use gabion_core::Rank;
use gabion_core::driver::group::Edge;

use super::operation::Operation;
use crate::{Error, Result};

/// A rank sends its items on once it has this much of them. Each edge has one such batch under way.
const BATCH_BYTES: usize = 256 << 10;
/// An item's key and length.
const ITEM_HEADER_BYTES: usize = 12;

/// Bytes, and the key by which rank 0 gets them.
pub(crate) struct Item {
    pub(crate) key: u32,
    pub(crate) bytes: Vec<u8>,
}

/// The items of this rank, or of the subtree below one of its edges, in order of their keys.
#[derive(Default)]
struct Stream {
    /// Where more batches come from, unless the last one is here.
    edge: Option<Edge>,
    batch: Vec<u8>,
    /// Where the batch's next item starts.
    start: usize,
}

impl Stream {
    fn first(&self) -> Option<(u32, &[u8])> {
        let (key, rest) = self.batch[self.start..].split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        Some((u32::from_le_bytes(*key), rest.get(..u64::from_le_bytes(*len) as usize)?))
    }
}

fn append(batch: &mut Vec<u8>, key: u32, bytes: &[u8]) {
    batch.extend_from_slice(&key.to_le_bytes());
    batch.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
    batch.extend_from_slice(bytes);
}

impl Operation<'_> {
    pub(super) fn is_head(&self) -> bool {
        self.endpoint.rank() == Rank::HEAD
    }

    /// Gives every rank the `bytes` of rank 0.
    pub(super) fn announce(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let cube = self.team.cube;
        if let Some(parent) = cube.parent(Rank::HEAD) {
            bytes = self.receive(parent)?.to_vec();
        }
        for child in cube.children(Rank::HEAD).rev() {
            self.send(child, &bytes);
        }
        Ok(bytes)
    }

    /// Calls `each` on rank 0 with all ranks' items, in order of key and then of rank. This rank's
    /// `items` must be in that order. No rank holds more than two batches from each of its
    /// children.
    pub(super) fn stream_to_head(
        &mut self,
        items: impl IntoIterator<Item = Result<Item>>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let cube = self.team.cube;
        let mut own = Stream::default();
        for item in items {
            let Item { key, bytes } = item?;
            append(&mut own.batch, key, &bytes);
        }
        let below =
            cube.children(Rank::HEAD).map(|edge| Stream { edge: Some(edge), ..Stream::default() });
        let mut streams = Vec::from_iter([own].into_iter().chain(below));
        for stream in &mut streams {
            self.refill(stream)?;
        }
        let parent = cube.parent(Rank::HEAD);
        let mut batch = Vec::new();
        loop {
            let firsts = streams.iter().zip(0..).filter_map(|(own, at)| Some((own.first()?, at)));
            let Some(((key, bytes), index)) = firsts.min_by_key(|&((key, _), _)| key) else {
                break;
            };
            match parent {
                Some(parent) if batch.len() >= BATCH_BYTES => {
                    self.send_batch(parent, &mut batch, true);
                    self.receive(parent)?;
                    continue;
                }
                Some(_) => append(&mut batch, key, bytes),
                None => each(bytes)?,
            }
            let item_bytes = ITEM_HEADER_BYTES + bytes.len();
            let stream: &mut Stream = &mut streams[index];
            stream.start += item_bytes;
            self.refill(stream)?;
        }
        if let Some(parent) = parent {
            self.send_batch(parent, &mut batch, false);
        }
        Ok(())
    }

    fn send_batch(&mut self, parent: Edge, batch: &mut Vec<u8>, has_more: bool) {
        batch.push(has_more.into());
        self.send(parent, batch);
        batch.clear();
    }

    /// Gives `stream` its next batch if it has run out, and lets the child go on.
    fn refill(&mut self, stream: &mut Stream) -> Result<()> {
        let damaged = || Error::transport("a batch of values is damaged");
        if stream.start < stream.batch.len() {
            return stream.first().map(drop).ok_or_else(damaged);
        }
        let Some(edge) = stream.edge else { return Ok(()) };
        let (&has_more, batch) = self.receive(edge)?.split_last().ok_or_else(damaged)?;
        *stream = Stream { edge: None, batch: batch.to_vec(), start: 0 };
        if has_more != 0 {
            stream.edge = Some(edge);
            self.send(edge, &[]);
        }
        Ok(())
    }
}
