//! The last pass of a frame: each slab writes its voxels, and measures them for a table.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Context;

use super::block::on_slabs;
use super::grid::Grid;
use super::paint::{Painter, palette};
use super::rounds::Rounds;
use super::slab::Slab;
use super::table::{self, Measurer};
use crate::buffer::Buffer;
use crate::dtype::with_bits;
use crate::engine::{SharedOutput, Stream, TaskReader, Tiling};
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, voxel_count};

/// Returns what a table takes for a `task`: a batch of values, as they come and as float64.
pub(super) fn measuring_bytes(task: Shape, batch_depth: u64) -> u64 {
    voxel_count(&[batch_depth, task[Y], task[X], 2 * size_of::<f64>() as u64])
        .saturating_add(table::MEASURING_BYTES)
}

/// What is written of the components that are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Their labels.
    Number,
    /// The mask of all other voxels.
    FillHoles,
    /// Their own values.
    ClearBorder,
}

struct Writing<'a> {
    job: &'a Job<'a>,
    tiling: &'a Tiling,
    grid: Grid,
    output: SharedOutput<'a>,
    purpose: Purpose,
    /// The values that a table measures, if there is one.
    measured: Option<&'a Stream>,
}

impl Rounds<'_> {
    /// Writes the labels of all slabs, which must have been [merged](Self::merge). `measured` has
    /// the values for a table.
    pub(super) fn write(
        &mut self,
        output: SharedOutput<'_>,
        purpose: Purpose,
        measured: Option<&Stream>,
    ) -> Result<()> {
        let job = self.job;
        let tiling = self.tiling;
        let grid = self.grid;
        let task_of = self.tasks();
        let writing = Writing { job, tiling, grid, output, purpose, measured };
        let dtype = output.shape.dtype;
        let write = on_slabs(job, &grid, |index, slab, context| {
            let task = task_of(index);
            let slab = std::mem::take(slab);
            with_bits!(dtype, B => writing.write(&task, &slab, context, |bits| bits as B))
        });
        let mut buffer_bytes = output.shape.estimate(tiling.task, tiling.batch_depth).bytes;
        if measured.is_some() {
            buffer_bytes += tiling.reader_bytes + measuring_bytes(tiling.task, tiling.batch_depth);
        }
        let palette_bytes = |local: usize| self.counts[local].load(Relaxed) * dtype.bytes() as u64;
        self.blocks
            .run([write.scratch_bytes(|peek| palette_bytes(peek.local_index) + buffer_bytes)])?;
        self.blocks.exchange()?;
        job.end_pass()
    }
}

impl Writing<'_> {
    /// Creates the painter of `slab`, from the labels that its forest has sent.
    fn painter<'s, L: Pod + Into<u64>>(
        &self,
        slab: &'s Slab,
        width: usize,
        context: &mut Context<'_>,
        narrow: impl Fn(u64) -> L,
    ) -> Result<Painter<'s, L>> {
        let messages = context.messages()?.collect::<Result<Vec<_>>>()?;
        let [labels, bases] = &messages[..] else { unreachable!("a forest sends two lists") };
        let (labels, bases) = (labels.as_slice()?, bases.as_slice()?);
        let mut palette = match self.purpose {
            Purpose::Number => palette(slab, labels, bases, &narrow),
            Purpose::FillHoles => palette(slab, labels, bases, |label| narrow((label == 0).into())),
            Purpose::ClearBorder => {
                palette(slab, labels, bases, |label| narrow((label > 0).into()))
            }
        };
        if self.purpose == Purpose::ClearBorder {
            for (&component, &value) in slab.components.iter().zip(&slab.value_runs.values) {
                let kept = &mut palette[component as usize];
                if (*kept).into() != 0 {
                    *kept = narrow(bytemuck::cast(value));
                }
            }
        }
        let background = narrow((self.purpose == Purpose::FillHoles).into());
        Ok(Painter::new(slab, width, palette, background))
    }

    /// Paints and writes the box `task`. `narrow` drops the upper bits of a label or a value.
    fn write<L: Pod + Into<u64>>(
        &self,
        task: &Region,
        slab: &Slab,
        context: &mut Context<'_>,
        narrow: impl Fn(u64) -> L,
    ) -> Result<()> {
        let Self { job, tiling, .. } = *self;
        let mut painter = self.painter(slab, task.shape()[X], context, narrow)?;
        let values = if slab.components.is_empty() { None } else { self.measured };
        let mut reader =
            values.map(|values| (TaskReader::new(job, values, tiling), values.metadata.dtype));
        let mut measurer = Measurer::new(self.grid);
        let mut stored = Buffer::default();
        let mut reals = Vec::new();
        self.output.writer(tiling)?.write(task, |layer, bytes| {
            let mut canvas: &mut [L] = bytemuck::cast_slice_mut(bytes);
            for batch in tiling.batches(layer) {
                let labels =
                    canvas.split_off_mut(..batch.len()).expect("the layer holds its batches");
                painter.paint(job.kernels, labels);
                job.advance(batch.len())?;
                let Some((reader, dtype)) = &mut reader else { continue };
                stored.resize(batch.len() * dtype.bytes());
                reader.read(&batch, &mut stored)?;
                reals.resize(batch.len(), 0.0);
                dtype.convert_to_reals(job.kernels, &stored, &mut reals);
                measurer.measure(job.kernels, &batch, labels, &reals, context)?;
            }
            Ok(())
        })?;
        measurer.flush(context)
    }
}
