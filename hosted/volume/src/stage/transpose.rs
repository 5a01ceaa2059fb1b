//! Between Fortran order and C order.
//!
//! Operations read whole planes. In Fortran order a plane is one value out of each row of the
//! file, so reading planes in place would read the whole file again and again.

use bytemuck::Pod;
use gabion::Result;

use crate::array::Array;
use crate::dtype::with_sample;
use crate::frame::{Frame, Region};
use crate::job::Job;

const MIN_TILE_BYTES: u64 = 16 << 10;
/// The least that it needs.
pub(crate) const TRANSPOSE_BYTES: u64 = 2 * MIN_TILE_BYTES;
const MAX_TILE_BYTES: u64 = 8 << 20;
/// A square of this width is turned at a time, so that both of its copies stay in the cache.
const SQUARE_WIDTH: usize = 16;

/// `source` holds an array of this `shape` in Fortran order, whatever its own shape says.
pub(crate) fn transpose(
    job: &Job<'_>,
    shape: &[u64],
    source: &Array,
    target: &Array,
) -> Result<()> {
    // With two axes, the frame's first has length one. Here it must be the middle one.
    let mut frame = Frame::new(shape);
    if frame.shape[0] == 1 {
        frame.shape.swap(0, 1);
    }
    let tile_bytes = (job.share_bytes() / 2).clamp(MIN_TILE_BYTES, MAX_TILE_BYTES);
    let ([z, y, x], len) = (frame.shape, tile_bytes / source.dtype.bytes() as u64);
    // The file's rows run along z and the copy's along x, so those two sides should be long.
    let tile_x = x.min(len / z.min(len.isqrt()));
    let tile_z = z.min(len / tile_x);
    let tile = [tile_z, y.min(len / (tile_z * tile_x)), tile_x];
    let (whole, block_count) = (Region([0..z, 0..y, 0..x]), job.worker_count());
    job.expect(frame.len());
    job.sweeper(block_count, 2 * tile_bytes)?.sweep(|id| {
        let tiles = whole.tiles(tile).skip(id.0 as usize).step_by(block_count as usize);
        with_sample!(source.dtype, T => copy_tiles::<T>(job, source, target, frame, tiles))
    })?;
    job.world.barrier()
}

fn copy_tiles<T: Pod>(
    job: &Job<'_>,
    source: &Array,
    target: &Array,
    frame: Frame,
    tiles: impl Iterator<Item = Region>,
) -> Result<()> {
    let (mut stored, mut turned, mut reversed) = (Vec::new(), Vec::new(), frame);
    reversed.shape.reverse();
    for tile in tiles {
        stored.resize(tile.len(), T::zeroed());
        turned.resize(tile.len(), T::zeroed());
        let mut stored_tile = tile.clone();
        stored_tile.0.reverse();
        source.read_ranges(reversed.rows(&stored_tile), bytemuck::cast_slice_mut(&mut stored))?;
        turn(&stored, tile.shape(), &mut turned);
        target.write_ranges(frame.rows(&tile), &turned)?;
        job.advance(tile.len())?;
    }
    Ok(())
}

fn turn<T: Copy>(stored: &[T], [depth, height, width]: [usize; 3], turned: &mut [T]) {
    let squares =
        |len: usize| (0..len).step_by(SQUARE_WIDTH).map(move |at| at..len.min(at + SQUARE_WIDTH));
    for (y, zs) in (0..height).flat_map(|y| squares(depth).map(move |zs| (y, zs))) {
        for xs in squares(width) {
            for z in zs.clone() {
                for x in xs.clone() {
                    turned[(z * height + y) * width + x] = stored[(x * height + y) * depth + z];
                }
            }
        }
    }
}
