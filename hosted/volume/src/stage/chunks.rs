//! Between a flat array and chunks. Chunks that lie side by side make one *tile*, so that the array
//! is read and written in long runs.

use std::path::{Path, PathBuf};

use gabion::Result;

use crate::Dtype;
use crate::array::Array;
use crate::coding::Coding;
use crate::error::unreadable;
use crate::format::Problem;
use crate::frame::{Frame, Region};
use crate::job::Job;

const MAX_TILE_BYTES: u64 = 64 << 20;
/// An interruption is noticed between tiles, so tiny chunks must not make one take long.
const MAX_TILE_CHUNK_COUNT: u64 = 1 << 14;
/// A tile of whole rows grows only to this.
const SMALL_TILE_BYTES: u64 = 1 << 20;
/// A chunk as it is stored, decoded and cropped, and a codec's own copy.
const COPY_COUNT: u64 = 4;
const BLOCKS_PER_WORKER: u64 = 4;

/// Gives the samples of the part of one chunk that lies in the volume, in C order.
pub(crate) type Reader<'a> = Box<dyn FnMut(&Region) -> Result<Vec<u8>, Problem> + 'a>;

/// A volume that is stored as a regular grid of chunks. Its regions have the volume's axes last.
pub(crate) trait Chunks: Sync {
    fn shape(&self) -> Vec<u64>;

    /// The voxels that decoding one chunk gives, if those are more than its shape says.
    fn stored_len(&self) -> u64 {
        0
    }

    /// The files and folders that it reads by itself, and not through an open input.
    fn own_files(&self) -> &[PathBuf] {
        &[]
    }

    /// One for each thread.
    fn reader(&self) -> Reader<'_>;
}

/// The least memory in which chunks of this `shape` can be packed or unpacked.
pub(crate) fn chunk_bytes(shape: &[u64], stored_len: u64, dtype: Dtype) -> u64 {
    let len = shape.iter().copied().fold(1, u64::saturating_mul).max(stored_len);
    len.saturating_mul((COPY_COUNT + 1) * dtype.bytes() as u64)
}

/// Has all ranks and threads go through the tiles of `array`. Each `work` gets a run of them.
fn sweep_tiles(
    job: &Job<'_>,
    array: &Array,
    (chunk, stored_len): ([u64; 3], u64),
    work: impl Fn(&mut dyn Iterator<Item = Region>) -> Result<()> + Sync,
) -> Result<()> {
    let (shape @ [z, y, x], size) = (Frame::padded(&array.shape).shape, array.dtype.bytes() as u64);
    let bytes_of = |shape: [u64; 3]| shape.into_iter().fold(size, u64::saturating_mul);
    let chunk_bytes = bytes_of(chunk).max(stored_len.saturating_mul(size));
    let mut tile = [0, 1, 2].map(|axis| chunk[axis].min(shape[axis]).max(1));
    let room_bytes = job.share_bytes().saturating_sub(chunk_bytes.saturating_mul(COPY_COUNT));
    let room_bytes = room_bytes.min(bytes_of(tile).saturating_mul(MAX_TILE_CHUNK_COUNT));
    tile[2] = x.min(tile[2] * (room_bytes.min(MAX_TILE_BYTES) / bytes_of(tile)).max(1)).max(1);
    if tile[2] == x {
        tile[1] =
            y.min(tile[1] * (room_bytes.min(SMALL_TILE_BYTES) / bytes_of(tile)).max(1)).max(1);
    }
    let tile_count: u64 = (0..3).map(|axis| shape[axis].div_ceil(tile[axis])).product();
    let (block_count, whole) =
        (tile_count.min(BLOCKS_PER_WORKER * job.worker_count()), Region([0..z, 0..y, 0..x]));
    let scratch_bytes = chunk_bytes.saturating_mul(COPY_COUNT).saturating_add(bytes_of(tile));
    job.expect(array.frame().len());
    job.sweeper(block_count, scratch_bytes)?.sweep(|id| {
        let [start, end] = [id.0, id.0 + 1]
            .map(|id| u128::from(id) * u128::from(tile_count) / u128::from(block_count));
        work(&mut whole.tiles(tile).take(end as usize).skip(start as usize))
    })?;
    job.world.barrier()
}

/// Fills `target` from `chunks`, whose samples have this `coding`.
pub(crate) fn unpack(
    job: &Job<'_>,
    path: &Path,
    chunks: &dyn Chunks,
    coding: &Coding,
    target: &Array,
) -> Result<()> {
    let (frame, chunk, dtype) =
        (Frame::padded(&target.shape), Frame::padded(&chunks.shape()).shape, target.dtype);
    if chunk.contains(&0) {
        return Err(unreadable(path, "its chunks are empty"));
    }
    sweep_tiles(job, target, (chunk, chunks.stored_len()), |tiles| {
        let (mut read, mut bytes) = (chunks.reader(), Vec::new());
        for tile in tiles {
            bytes.resize(tile.len() * dtype.bytes(), 0);
            for part in tile.tiles(chunk) {
                let samples = read(&part).map_err(|problem| unreadable(path, problem))?;
                tile.copy(&mut bytes, &part, &samples, coding.sample.bytes());
            }
            coding.decode(&mut bytes);
            target.write_bytes(frame.rows(&tile), &bytes)?;
            job.advance(tile.len())?;
        }
        Ok(())
    })
}

/// Gives `store` each whole chunk, with zeros where it lies outside the volume.
pub(crate) fn pack(
    job: &Job<'_>,
    source: &Array,
    chunk: &[u64],
    store: impl Fn(&Region, &[u8]) -> Result<()> + Sync,
) -> Result<()> {
    let (frame, chunk, size) =
        (Frame::padded(&source.shape), Frame::padded(chunk).shape, source.dtype.bytes());
    sweep_tiles(job, source, (chunk, 0), |tiles| {
        let (mut bytes, mut one) = (Vec::new(), Vec::new());
        for tile in tiles {
            bytes.resize(tile.len() * size, 0);
            source.read_ranges(frame.rows(&tile), &mut bytes)?;
            for corner in tile.tiles(chunk).map(|part| part.corner()) {
                let whole = Region([0, 1, 2].map(|axis| corner[axis]..corner[axis] + chunk[axis]));
                one.clear();
                one.resize(whole.len() * size, 0);
                whole.copy(&mut one, &tile, &bytes, size);
                store(&whole, &one)?;
            }
            job.advance(tile.len())?;
        }
        Ok(())
    })
}
