//! The rounds that transform one frame, and what a box needs for them.
//!
//! The axes here are those of the frame, with the slowest that is longer than one moved to the
//! front. That changes no layout in memory, and the axis whose lines need not fit the budget is
//! then always the first.

use std::marker::PhantomData;

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Context;
use gabion_accel::Kernels;
use gabion_accel::steps::Float;

use super::columns::{self, ColumnSweep, GROUP_DEPTH, Seeds};
use super::pencils::{Lines, Pencils, pencil_count};
use crate::buffer::Buffer;
use crate::engine::{BlockIds, BoxGrid, Boxes, Estimate, Round, SharedOutput, Stream};
use crate::engine::{TaskReader, Tiling};
use crate::job::Job;
use crate::parabolas::{LineTransform, Metric, PlaneTransform};
use crate::parabolas::{line_scratch_len, plane_scratch_len};
use crate::region::{Region, Shape, X, Y, spatial, tile_counts, voxel_count};

/// The time to transform a voxel, and the time to send a value to its pencil and get it back.
const VOXEL_NS: f64 = 2.0;
const EXCHANGE_NS: f64 = 10.0;
/// The memory that a box keeps about one piece of its pencil.
const PIECE_BYTES: u64 = 128;
/// Values are held twice: as they come, and as they go.
const IN_AND_OUT: u64 = 2;
/// Each column has two ends: its first seed and its last.
const END_COUNT: u64 = 2;
/// A box that is exchanged holds its squares as an array, and as messages that come and go.
const SQUARES_COPY_COUNT: u64 = 3;

/// The parameters of the transform, which are the same for all frames.
pub(super) struct Transform {
    /// The axis of the frame that has become the first.
    first_axis: usize,
    shape: [u64; 3],
    metrics: [Metric; 3],
    /// Each distance is multiplied by this.
    scale: f64,
}

impl Transform {
    pub(super) fn new(mut shape: [u64; 3], mut sizes: [f64; 3], scale: f64) -> Self {
        let first_axis = shape.iter().position(|&len| len > 1).unwrap_or(0);
        shape.swap(0, first_axis);
        sizes.swap(0, first_axis);
        let metric = |axis: usize| Metric {
            weight: sizes[axis] * sizes[axis],
            reach: shape[axis].saturating_sub(1),
        };
        Self { first_axis, shape, metrics: [0, 1, 2].map(metric), scale }
    }

    /// Puts a value for each of the engine's axes into the order of this module.
    fn arrange<V: Clone>(&self, values: &[V; 5]) -> [V; 3] {
        let mut arranged = spatial(values);
        arranged.swap(0, self.first_axis);
        arranged
    }
}

/// The memory of a box in each round, besides the engine's readers and writers.
pub(super) struct Needs {
    words_bytes: u64,
    reading_bytes: u64,
    /// The memory for a pencil of the ends of columns, or of squares.
    pencil_bytes: u64,
    /// The memory for the squares of the box, or for those of one plane if the box is never
    /// exchanged.
    squares_bytes: u64,
    cost_ns: f64,
}

impl Needs {
    pub(super) fn new(
        transform: &Transform,
        task: Shape,
        batch_depth: u64,
        value_bytes: u64,
    ) -> Self {
        let shape = transform.shape;
        let extent = transform.arrange(&task);
        let counts = tile_counts(shape.map(|len| len.max(1)), extent);
        let len = voxel_count(&extent);
        let plane_len = extent[1] * extent[2];
        let word_count = extent[0].div_ceil(GROUP_DEPTH as u64) * plane_len;
        // The pieces of a pencil, as they come and as they go, and one of its lines.
        let pencil_bytes = |axis: usize, line_count: u64, own_len: u64| {
            let pencil_line_count =
                line_count.div_ceil(pencil_count(line_count, own_len, counts[axis]));
            let line_len = own_len * counts[axis];
            let pieces_len = IN_AND_OUT * pencil_line_count * line_len;
            let line_buffers_len = IN_AND_OUT * line_len + line_scratch_len(line_len);
            let values = pieces_len + line_buffers_len;
            values.saturating_mul(value_bytes).saturating_add(PIECE_BYTES * counts[axis])
        };
        let cut_axes = || [1, 2].into_iter().filter(|&axis| counts[axis] > 1);
        let of_squares =
            cut_axes().map(|axis| pencil_bytes(axis, len / extent[axis], extent[axis]));
        // The ends of the columns as messages and as an array, and the seeds after each group.
        let ends_len = END_COUNT * plane_len;
        let sweep_len = IN_AND_OUT * ends_len + word_count;
        let squares_len = match cut_axes().count() {
            0 => plane_scratch_len([extent[1], extent[2]]),
            _ => SQUARES_COPY_COUNT * len + IN_AND_OUT * line_scratch_len(extent[1].max(extent[2])),
        };
        let exchanged_len = ends_len + cut_axes().count() as u64 * len;
        Self {
            words_bytes: word_count * size_of::<u32>() as u64,
            reading_bytes: batch_depth * task[Y] * task[X] + IN_AND_OUT * ends_len * value_bytes,
            pencil_bytes: of_squares.fold(pencil_bytes(0, plane_len, END_COUNT), u64::max),
            squares_bytes: (sweep_len + squares_len) * value_bytes,
            cost_ns: VOXEL_NS * len as f64 + EXCHANGE_NS * exchanged_len as f64,
        }
    }

    /// Returns the most memory and the time that a box takes. `writing` is what it takes to write
    /// it.
    pub(super) fn estimate(&self, writing: Estimate) -> Estimate {
        let last_bytes = self.squares_bytes.saturating_add(writing.bytes);
        let most_bytes = self.reading_bytes.max(self.pencil_bytes).max(last_bytes);
        writing.with_bytes(most_bytes.saturating_add(self.words_bytes))
            + Estimate::new(0, self.cost_ns)
    }
}

/// One frame, whose squares are of the type `R`.
struct Frame<'a, R> {
    job: &'a Job<'a>,
    transform: &'a Transform,
    grid: BoxGrid<'a>,
    square: PhantomData<R>,
}

/// Writes the distances of a `frame` of `mask`. *Collective.*
pub(super) fn run<R: Float + Pod>(
    job: &Job<'_>,
    transform: &Transform,
    mask: &Stream,
    tiling: &Tiling,
    frame: &Region,
    output: SharedOutput<'_>,
) -> Result<()> {
    let grid = BoxGrid::new(tiling, frame, BlockIds::new(job, 1));
    let frame = Frame::<R> { job, transform, grid, square: PhantomData };
    let needs = Needs::new(transform, tiling.task, tiling.batch_depth, size_of::<R>() as u64);
    let all = |scratch_bytes| Round::of_all(0).scratch_bytes(scratch_bytes);
    // The master counts the messages that come by itself, so these leave them out.
    let pencils = Round::of_addressed(0).scratch_bytes(needs.pencil_bytes / IN_AND_OUT);
    let exchanging_bytes = needs.squares_bytes * (SQUARES_COPY_COUNT - 1) / SQUARES_COPY_COUNT;

    let mut boxes = Boxes::<Vec<u32>>::new(job, &grid)?;
    boxes.add(0, grid.box_count(), Vec::new)?;
    let reading_bytes = tiling.reader_bytes + needs.reading_bytes + needs.words_bytes;
    boxes
        .run(all(reading_bytes), |index, words, context| frame.read(mask, index, words, context))?;
    boxes.relay(pencils, |index, context| {
        frame.pencils(index, 0).change(context, columns::look_beyond::<R>)
    })?;
    // The messages of a box hold its results along this axis.
    let mut done_axis = 0;
    for axis in [1, 2] {
        if transform.arrange(&tiling.counts())[axis] == 1 {
            continue;
        }
        boxes.run(all(exchanging_bytes), |index, words, context| {
            let squares = frame.squares(index, &std::mem::take(words), done_axis..axis, context)?;
            frame.pencils(index, axis).scatter(&squares, context)
        })?;
        boxes.relay(pencils, |index, context| {
            let mut lines =
                LineTransform::<R>::new(transform.shape[axis] as usize, transform.metrics[axis]);
            frame.pencils(index, axis).change(context, |line| lines.transform(line))
        })?;
        done_axis = axis;
    }
    let writing_bytes = output.shape.estimate(tiling.task, tiling.batch_depth).bytes;
    let own_bytes = if done_axis == 0 { needs.squares_bytes } else { exchanging_bytes };
    boxes.run(all(own_bytes + writing_bytes), |index, words, context| {
        let words = std::mem::take(words);
        if done_axis == 0 {
            return frame.write_planes(index, &words, context, output);
        }
        frame.write_squares(index, &frame.squares(index, &words, done_axis..3, context)?, output)
    })
}

impl<R: Float + Pod> Frame<'_, R> {
    fn shape_of(&self, index: u32) -> [usize; 3] {
        self.transform.arrange(&self.grid.task(index).shape())
    }

    fn seeds<'w>(&self, index: u32, words: &'w [u32]) -> Seeds<'w> {
        let [_, height, width] = self.shape_of(index);
        let corner = self.grid.task(index).corner();
        Seeds { words, plane_len: height * width, first_place: self.transform.arrange(&corner)[0] }
    }

    /// Describes a box's part in the exchange along an `axis`. Along the first axis, a box sends
    /// only the two ends of each column.
    fn pencils(&self, index: u32, axis: usize) -> Pencils {
        let mut shape = self.shape_of(index);
        let tiling = self.grid.tiling;
        let mut whole_len = self.transform.arrange(&tiling.task)[axis];
        if axis == 0 {
            (shape[0], whole_len) = (2, 2);
        }
        let counts = self.transform.arrange(&tiling.counts());
        let lines = Lines::new(shape, axis);
        Pencils { ids: self.grid.ids, counts, axis, index, lines, whole_len }
    }

    /// Reads the seeds of a box, and sends off the ends of its columns.
    fn read(
        &self,
        mask: &Stream,
        index: u32,
        words: &mut Vec<u32>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let tiling = self.grid.tiling;
        let [depth, height, width] = self.shape_of(index);
        let mut reader = TaskReader::new(self.job, mask, tiling);
        let mut marks = Buffer::default();
        *words = vec![0; depth.div_ceil(GROUP_DEPTH) * height * width];
        let mut z = 0;
        for batch in tiling.batches(&self.grid.task(index)) {
            marks.resize(batch.len());
            reader.read(&batch, &mut marks)?;
            for plane in marks.chunks(height * width) {
                columns::add_plane(self.job.kernels, words, z, plane);
                z += 1;
            }
            self.job.advance(batch.len())?;
        }
        self.pencils(index, 0).scatter(&self.seeds(index, words).ends::<R>(), context)
    }

    fn column_sweep<'w>(
        &self,
        index: u32,
        words: &'w [u32],
        context: &mut Context<'_>,
    ) -> Result<ColumnSweep<'w, R>> {
        let beyond = self.pencils(index, 0).gather(context)?;
        Ok(ColumnSweep::new(self.seeds(index, words), beyond, self.transform.metrics[0].weight))
    }

    /// Returns the squares of a box along these `axes` and all before them. Its messages have the
    /// results of the first, and the others are not cut.
    fn squares(
        &self,
        index: u32,
        words: &[u32],
        axes: std::ops::Range<usize>,
        context: &mut Context<'_>,
    ) -> Result<Vec<R>> {
        let shape = self.shape_of(index);
        let mut squares;
        if axes.start == 0 {
            let mut sweep = self.column_sweep(index, words, context)?;
            squares = vec![R::default(); shape.iter().product()];
            for plane in squares.chunks_mut(shape[1] * shape[2]) {
                sweep.next_plane(self.job.kernels, plane);
            }
        } else {
            squares = self.pencils(index, axes.start).gather(context)?;
        }
        for axis in axes.skip(1).filter(|&axis| shape[axis] > 1) {
            let mut lines = LineTransform::new(shape[axis], self.transform.metrics[axis]);
            Lines::new(shape, axis).change(&mut squares, |line| lines.transform(line));
        }
        Ok(squares)
    }

    /// Finishes and writes a box of whole planes, one plane after the other.
    fn write_planes(
        &self,
        index: u32,
        words: &[u32],
        context: &mut Context<'_>,
        output: SharedOutput<'_>,
    ) -> Result<()> {
        let Self { job, transform, .. } = self;
        let [_, height, width] = self.shape_of(index);
        let mut sweep = self.column_sweep(index, words, context)?;
        let mut scratch = Buffer::default();
        scratch.resize(plane_scratch_len([height as u64, width as u64]) as usize * size_of::<R>());
        let metrics = [transform.metrics[1], transform.metrics[2]];
        let mut plane =
            PlaneTransform::new([height, width], metrics, bytemuck::cast_slice_mut(&mut scratch));
        output.writer(self.grid.tiling)?.write(&self.grid.task(index), |layer, bytes| {
            for distances in bytemuck::cast_slice_mut(bytes).chunks_mut(height * width) {
                sweep.next_plane(job.kernels, plane.squares_mut());
                plane.transform(|y, squares| {
                    let row = &mut distances[y * width..][..width];
                    take_roots(job.kernels, squares, transform.scale, row);
                });
            }
            job.advance(layer.len())
        })
    }

    fn write_squares(&self, index: u32, mut squares: &[R], output: SharedOutput<'_>) -> Result<()> {
        output.writer(self.grid.tiling)?.write(&self.grid.task(index), |layer, bytes| {
            let own = squares.split_off(..layer.len()).expect("the box holds its layers");
            take_roots(
                self.job.kernels,
                own,
                self.transform.scale,
                bytemuck::cast_slice_mut(bytes),
            );
            self.job.advance(layer.len())
        })
    }
}

/// Sets each of `distances` to `scale` times the root of its square.
fn take_roots<R: Float>(kernels: Kernels, squares: &[R], scale: f64, distances: &mut [f32]) {
    let pairs = distances.iter_mut().zip(squares);
    kernels.vectorize(
        #[inline(always)]
        move || {
            // The root of a float32 rounds as it would by way of float64, and is faster.
            if size_of::<R>() == size_of::<f32>() && scale == 1.0 {
                for (distance, square) in pairs {
                    *distance = square.to_f32().sqrt();
                }
                return;
            }
            for (distance, square) in pairs {
                *distance = (square.to_f64().sqrt() * scale) as f32;
            }
        },
    );
}
