//! The input planes that a local step needs, with its halo and its edge mode.
//!
//! A plane stays in the ring for as long as later batches of the same task need it, so each is
//! computed once. A ghost plane or row is only a second entry in a table of offsets. Ghosts along x
//! are copied, so that a row is one slice.

use std::ops::Range;

use gabion::Result;

use super::estimate::{CACHE_BYTES, CACHE_MISS_NS, Estimate, Footprint};
use super::mode::Reach;
use super::{Mode, Reader, Stencil, Stream, Tile, Window};
use crate::buffer::{Buffer, CACHE_LINE_BYTES};
use crate::dtype::with_bits;
use crate::job::Job;
use crate::region::{C, Region, T, X, Y, Z, spatial, voxel_count};

/// The memory of the offset tables for each plane, row and ghost.
const TABLE_BYTES: u64 = 48;

pub(super) struct Ring<'a> {
    job: &'a Job<'a>,
    input: &'a Stream,
    stencil: &'a Stencil,
    footprint: Footprint,
    /// A reader for each combination of the inner and the far rows with the inner and the far
    /// columns.
    readers: [Option<Box<dyn Reader + 'a>>; 4],
    /// The frame and the cross-section that the ring is laid out for, without any planes.
    column: Option<Region>,
    /// The plane after the last batch.
    next_z: u64,
    rows: Reach,
    columns: Reach,
    /// The distance between rows, in voxels. `plane_stride` is that between planes.
    row_stride: usize,
    plane_stride: usize,
    buffer: Buffer,
    /// The plane in each slot. In the mode `constant`, one more slot stays zero.
    held: Vec<Option<u64>>,
    /// The place along z that has the first slot.
    first_place: i64,
    plane_offsets: Vec<usize>,
    row_offsets: Vec<usize>,
}

/// A plane that is to be read into a slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    z: u64,
    slot: usize,
}

/// Rounds `len` voxels up to an odd number of cache lines if a step reads across such strides.
/// Equal places in successive rows or planes then fall into different sets of the cache.
fn stride(len: u64, halo: u64, voxel_bytes: usize) -> u64 {
    let line_len = (CACHE_LINE_BYTES / voxel_bytes) as u64;
    if halo == 0 || len < line_len {
        len
    } else {
        (len.div_ceil(line_len) | 1).saturating_mul(line_len)
    }
}

fn slot_count(input: &Stream, stencil: &Stencil, batch_depth: u64) -> u64 {
    input.metadata.full_shape()[Z].min(batch_depth * stencil.factor[0] + 2 * stencil.halo[0])
}

/// Returns whether a row or a plane of zeros is needed along an `axis` of z, y and x.
fn needs_zeros(stencil: &Stencil, axis: usize) -> bool {
    stencil.halo[axis] > 0 && stencil.modes[axis] == Mode::Constant
}

impl<'a> Ring<'a> {
    /// Returns what a ring takes, with all that feeds it, if its step computes tiles of the shape
    /// `batch`.
    pub(super) fn estimate(
        input: &Stream,
        stencil: &Stencil,
        batch: [u64; 3],
        footprint: &Footprint,
    ) -> Estimate {
        let voxel_bytes = input.metadata.dtype.bytes();
        let halo = stencil.halo;
        let wraps = |axis: usize| {
            halo[axis] > 0 && stencil.modes[axis] == Mode::Wrap && footprint.is_cut(Z + axis)
        };
        let far_width = if wraps(2) { halo[2].min(footprint.extent[X]) } else { 0 };
        let width = footprint.extent[X].min(batch[2] * stencil.factor[2]) + 2 * halo[2] + far_width;
        let row_count = footprint.extent[Y] + u64::from(needs_zeros(stencil, 1));
        let plane_len = row_count.saturating_mul(stride(width, halo[1], voxel_bytes));
        let plane_count = slot_count(input, stencil, batch[0]) + u64::from(needs_zeros(stencil, 0));
        let ring_bytes = voxel_count(&[
            plane_count,
            stride(plane_len, halo[0], voxel_bytes),
            voxel_bytes as u64,
        ]);
        let table_bytes = TABLE_BYTES * (plane_count + row_count + 2 * halo.iter().sum::<u64>());
        let miss_ns =
            if ring_bytes > CACHE_BYTES { CACHE_MISS_NS * voxel_bytes as f64 } else { 0.0 };
        let own = Estimate::new(
            ring_bytes.saturating_add(table_bytes),
            miss_ns * footprint.voxel_count() as f64,
        );
        let reader_count = (1 + u64::from(wraps(1))) * (1 + u64::from(wraps(2)));
        let frame_count = footprint.extent[T] * footprint.extent[C];
        own.times_memory(frame_count) + input.estimate(footprint).times_memory(reader_count)
    }

    pub(super) fn new(
        job: &'a Job<'a>,
        input: &'a Stream,
        stencil: &'a Stencil,
        batch_depth: u64,
        footprint: Footprint,
    ) -> Self {
        Self {
            job,
            input,
            stencil,
            footprint,
            readers: Default::default(),
            column: None,
            next_z: 0,
            rows: Reach::default(),
            columns: Reach::default(),
            row_stride: 0,
            plane_stride: 0,
            buffer: Buffer::default(),
            held: vec![None; slot_count(input, stencil, batch_depth) as usize],
            first_place: 0,
            plane_offsets: Vec::new(),
            row_offsets: Vec::new(),
        }
    }

    /// Returns the input for one `batch` of the step's result.
    pub(super) fn window(&mut self, batch: &Region) -> Result<Window<'_>> {
        let depth = self.input.metadata.full_shape()[Z];
        let places = self.stencil.places(0, &batch.0[Z], depth);
        let column = batch.with(Z, 0..0);
        let is_same_column = self.column.as_ref() == Some(&column);
        let is_continued = is_same_column && self.next_z == batch.0[Z].start;
        self.next_z = batch.0[Z].end;
        if !is_same_column {
            self.lay_out(&column);
            self.column = Some(column);
            self.first_place = places.start;
        }
        let mut loads = self.assign_slots(places, depth);
        loads.sort_unstable();
        let follows = |a: &Load, b: &Load| b.z == a.z + 1 && b.slot == a.slot + 1;
        for run in loads.chunk_by(follows) {
            let Load { z, slot } = run[0];
            self.load(&batch.with(Z, z..z + run.len() as u64), slot)?;
        }
        Ok(Window {
            bytes: &self.buffer,
            dtype: self.input.metadata.dtype,
            plane_offsets: &self.plane_offsets,
            row_offsets: &self.row_offsets,
            width: self.columns.inner_len() + self.columns.ghost_count(),
            is_continued,
        })
    }

    /// Empties the ring, and shapes it for the cross-section of `column`.
    fn lay_out(&mut self, column: &Region) {
        let (stencil, metadata) = (self.stencil, &self.input.metadata);
        let shape = spatial(&metadata.full_shape());
        let voxel_bytes = metadata.dtype.bytes();
        [self.rows, self.columns] = [1, 2].map(|axis| {
            let places = stencil.places(axis, &column.0[Z + axis], shape[axis]);
            Reach::new(places, shape[axis], stencil.modes[axis])
        });
        let width = self.columns.voxel_count() + self.columns.ghost_count();
        self.row_stride = stride(width as u64, stencil.halo[1], voxel_bytes) as usize;
        let zero_row = self.rows.voxel_count();
        let plane_len = (zero_row + usize::from(needs_zeros(stencil, 1))) * self.row_stride;
        self.plane_stride = stride(plane_len as u64, stencil.halo[0], voxel_bytes) as usize;
        let plane_count = self.held.len() + usize::from(needs_zeros(stencil, 0));
        self.buffer.resize(plane_count * self.plane_stride * voxel_bytes);
        if (0..3).any(|axis| needs_zeros(stencil, axis)) {
            self.buffer.fill(0);
        }
        self.held.fill(None);
        self.row_offsets.clear();
        self.row_offsets
            .extend(self.rows.indices().map(|row| row.unwrap_or(zero_row) * self.row_stride));
    }

    /// Gives each of `places` a slot, and returns the planes that are not yet in theirs.
    fn assign_slots(&mut self, places: Range<i64>, depth: u64) -> Vec<Load> {
        let mode = self.stencil.modes[0];
        let slot_count = self.held.len();
        let mut loads = Vec::new();
        self.plane_offsets.clear();
        for place in places {
            let Some(z) = mode.source(place, depth) else {
                self.plane_offsets.push(slot_count * self.plane_stride);
                continue;
            };
            // The planes of a window are neighbours, unless the window wraps around the volume.
            let unwrapped = if mode == Mode::Wrap { place } else { z as i64 };
            let slot = (unwrapped - self.first_place).rem_euclid(slot_count as i64) as usize;
            self.plane_offsets.push(slot * self.plane_stride);
            if self.held[slot] != Some(z) {
                self.held[slot] = Some(z);
                loads.push(Load { z, slot });
            }
        }
        loads
    }

    /// Reads the frame and the planes of `planes` into the slots from `first_slot` on.
    fn load(&mut self, planes: &Region, first_slot: usize) -> Result<()> {
        let Self { rows, columns, row_stride, plane_stride, .. } = self;
        let dtype = self.input.metadata.dtype;
        let row_pieces = [(&rows.inner, 0), (&rows.far, rows.inner_len())];
        let far_start = columns.inner_len() + columns.ghost_count();
        let column_pieces = [(&columns.inner, columns.before.len()), (&columns.far, far_start)];
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let (ys, first_row) = row_pieces[index / 2];
            let (xs, first_column) = column_pieces[index % 2];
            if ys.is_empty() || xs.is_empty() {
                continue;
            }
            let offset = first_slot * *plane_stride + first_row * *row_stride + first_column;
            let mut tile = Tile {
                bytes: &mut self.buffer[offset * dtype.bytes()..],
                dtype,
                region: planes.with(Y, ys.clone()).with(X, xs.clone()),
                plane_stride: *plane_stride,
                row_stride: *row_stride,
            };
            let reader = reader.get_or_insert_with(|| self.input.reader(self.job, &self.footprint));
            reader.read(&mut tile)?;
        }
        if self.columns.ghost_count() > 0 && self.stencil.modes[2] != Mode::Constant {
            let slots = first_slot..first_slot + planes.shape()[Z];
            with_bits!(dtype, B => self.copy_ghosts::<B>(slots));
        }
        Ok(())
    }

    /// Fills the ghosts along x. A row holds those before, the inner columns, those after, and then
    /// the far columns.
    fn copy_ghosts<V: bytemuck::Pod>(&mut self, slots: Range<usize>) {
        let Reach { before, after, .. } = &self.columns;
        let inner_len = self.columns.inner_len();
        let column_of =
            |index: usize| index + before.len() + if index < inner_len { 0 } else { after.len() };
        let ghosts = (0..).zip(before).chain((before.len() + inner_len..).zip(after));
        let copies =
            Vec::from_iter(ghosts.filter_map(|(to, from)| Some((to, column_of((*from)?)))));
        let values: &mut [V] = bytemuck::cast_slice_mut(&mut self.buffer);
        for slot in slots {
            let rows = values[slot * self.plane_stride..].chunks_mut(self.row_stride);
            for row in rows.take(self.rows.voxel_count()) {
                for &(to, from) in &copies {
                    row[to] = row[from];
                }
            }
        }
    }
}
