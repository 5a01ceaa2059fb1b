//! Smooths one tile by streaming through it along z.
//!
//! Each input plane is read once, filtered along x and y, and kept in a ring just long enough for
//! the filter along z. So the memory is a few planes of the tile, however deep the volume is.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::{Kernels, Real, Tap};

use super::reach::Reach;
use super::tiling::BATCH_COUNT;
use super::{Filter, Tiling};
use crate::array::Array;
use crate::dtype::with_sample;
use crate::frame::Region;
use crate::job::Job;

const LINE_BYTES: usize = 64;
/// A strip of this many values from each plane of the ring fits the first-level cache.
const STRIP_LEN: usize = 256;

/// Smooths `region`, and gives `sink` the result one part of a plane at a time.
pub(crate) fn smooth_region<R: Real + Pod>(
    job: &Job<'_>,
    filter: &Filter,
    tiling: &Tiling,
    input: &Array,
    region: &Region,
    mut sink: impl FnMut(&Region, &[R]) -> Result<()>,
) -> Result<()> {
    let mut tiles = region.tiles([u64::MAX, tiling.shape[0], tiling.shape[1]]);
    tiles.try_for_each(|tile| smooth_tile(job, filter, input, &tile, &mut sink))
}

fn smooth_tile<R: Real + Pod>(
    job: &Job<'_>,
    filter: &Filter,
    input: &Array,
    tile: &Region,
    sink: &mut impl FnMut(&Region, &[R]) -> Result<()>,
) -> Result<()> {
    let (Region([zs, ys, xs]), depth) = (tile, input.frame().shape[0]);
    let (radius, plane_len) = (filter.radii()[0] as i64, tile.len() / tile.shape()[0]);
    let (stride, batch_count) = (padded::<R>(plane_len), BATCH_COUNT.min(depth as usize));
    // One more slot than these stays zero.
    let mut held = vec![None; (2 * radius as usize + batch_count).min(depth as usize)];
    let mut ring = Aligned::<R>::zeros((held.len() + 1) * stride);
    let mut batch = Aligned::<R>::zeros(batch_count * stride);
    let (mut planes, mut offsets) = (Planes::new(job.kernels, filter, input, tile), Vec::new());
    let mut taps = vec![taps_of::<R>(&filter.weights[0]); batch_count];
    for first in zs.clone().step_by(batch_count) {
        let count = batch_count.min((zs.end - first) as usize);
        offsets.clear();
        for place in first as i64 - radius..first as i64 + count as i64 + radius {
            let source = filter.modes[0].source(place, depth);
            let slot = match source {
                None => held.len(),
                Some(source) if held.len() as u64 == depth => source as usize,
                Some(_) => place.rem_euclid(held.len() as i64) as usize,
            };
            if let Some(z) = source.filter(|&z| held[slot].replace(z) != Some(z)) {
                planes.filter(z, &mut ring[slot * stride..][..plane_len])?;
                job.advance(0)?;
            }
            offsets.push(slot * stride);
        }
        taps.iter_mut()
            .enumerate()
            .take(count)
            .for_each(|(plane, taps)| aim(taps, &offsets[plane..]));
        for start in (0..plane_len).step_by(STRIP_LEN) {
            for (taps, out) in taps.iter().zip(batch.chunks_mut(stride)).take(count) {
                job.kernels.filter(
                    &ring[start..],
                    taps,
                    &mut out[start..plane_len.min(start + STRIP_LEN)],
                );
            }
        }
        for (z, out) in (first..).zip(batch.chunks_mut(stride)).take(count) {
            if filter.scale != 1.0 {
                out.iter_mut()
                    .for_each(|value| *value = R::from_sample(value.to_f64() * filter.scale));
            }
            sink(&Region([z..z + 1, ys.clone(), xs.clone()]), &out[..plane_len])?;
        }
    }
    Ok(())
}

/// Reads the tile's part of a plane, and filters it along x and y.
struct Planes<'a, R> {
    kernels: Kernels,
    input: &'a Array,
    rows: Reach,
    columns: Reach,
    /// The voxels as they were read. Words keep them aligned.
    raw: Vec<u64>,
    /// One row with its ghosts.
    line: Vec<R>,
    /// The rows after the filter along x, and then one of zeros.
    filtered: Aligned<R>,
    /// Where in `filtered` each row lies, from the first ghost to the last.
    row_offsets: Vec<usize>,
    x_taps: Vec<Tap<R>>,
    y_taps: Vec<Tap<R>>,
}

impl<'a, R: Real + Pod> Planes<'a, R> {
    fn new(kernels: Kernels, filter: &Filter, input: &'a Array, tile: &Region) -> Self {
        let [rows, columns] = [1, 2].map(|axis| {
            Reach::new(
                &tile.0[axis],
                filter.radii()[axis],
                input.frame().shape[axis],
                filter.modes[axis],
            )
        });
        let (row_count, stride) = (rows.len(), padded::<R>(columns.core.len()));
        Self {
            kernels,
            input,
            raw: vec![0; (row_count * columns.len() * input.dtype.bytes()).div_ceil(8)],
            line: vec![R::default(); columns.core.len() + filter.weights[2].len() - 1],
            filtered: Aligned::zeros((row_count + 1) * stride),
            row_offsets: rows.places().map(|row| row.unwrap_or(row_count) * stride).collect(),
            x_taps: taps_of(&filter.weights[2]),
            y_taps: taps_of(&filter.weights[1]),
            rows,
            columns,
        }
    }

    fn filter(&mut self, z: u64, out: &mut [R]) -> Result<()> {
        let Self { kernels, input, rows, columns, line, filtered, .. } = self;
        let (frame, width) = (input.frame(), columns.core.len());
        let row_bytes = columns.len() * input.dtype.bytes();
        let raw = &mut bytemuck::cast_slice_mut(&mut self.raw)[..rows.len() * row_bytes];
        let starts = rows.ranges.iter().cloned().flatten().map(|y| frame.index([z, y, 0]));
        let ranges =
            starts.flat_map(|at| columns.ranges.iter().map(move |x| at + x.start..at + x.end));
        input.read_ranges(ranges, raw)?;

        for (row, out) in raw.chunks(row_bytes).zip(filtered.chunks_mut(padded::<R>(width))) {
            let (before, rest) = line.split_at_mut(columns.ghosts[0].len());
            let (core, after) = rest.split_at_mut(width);
            with_sample!(input.dtype, T => {
                let row: &[T] = bytemuck::cast_slice(row);
                kernels.convert(&row[columns.core.clone()], core);
                for (side, ghosts) in [before, after].into_iter().zip(&columns.ghosts) {
                    for (value, ghost) in side.iter_mut().zip(ghosts) {
                        *value = ghost.map_or(R::default(), |at| R::from_sample(row[at]));
                    }
                }
            });
            kernels.filter(line, &self.x_taps, &mut out[..width]);
        }
        for (y, out) in out.chunks_mut(width).enumerate() {
            aim(&mut self.y_taps, &self.row_offsets[y..]);
            kernels.filter(filtered, &self.y_taps, out);
        }
        Ok(())
    }
}

/// Taps on adjacent values.
fn taps_of<R: Real>(weights: &[f64]) -> Vec<Tap<R>> {
    weights
        .iter()
        .enumerate()
        .map(|(offset, &weight)| Tap { offset, weight: R::from_sample(weight) })
        .collect()
}

fn aim<R>(taps: &mut [Tap<R>], offsets: &[usize]) {
    taps.iter_mut().zip(offsets).for_each(|(tap, &offset)| tap.offset = offset);
}

/// Rounds `len` up to an odd number of cache lines, so that equal places in successive rows or
/// planes fall into different sets of the cache.
fn padded<R>(len: usize) -> usize {
    let line_len = LINE_BYTES / size_of::<R>();
    (len.div_ceil(line_len) | 1) * line_len
}

/// Values that start on a cache line, so that no vector load straddles two.
struct Aligned<R> {
    values: Vec<R>,
    range: std::ops::Range<usize>,
}

impl<R: Pod> Aligned<R> {
    fn zeros(len: usize) -> Self {
        let values: Vec<R> = bytemuck::zeroed_vec(len + LINE_BYTES / size_of::<R>());
        let start = values.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<R>();
        Self { values, range: start..start + len }
    }
}

impl<R> Deref for Aligned<R> {
    type Target = [R];

    fn deref(&self) -> &[R] {
        &self.values[self.range.clone()]
    }
}

impl<R> DerefMut for Aligned<R> {
    fn deref_mut(&mut self) -> &mut [R] {
        &mut self.values[self.range.clone()]
    }
}
