//! The last pass of a frame: each slab writes its voxels, and measures them for a table.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Context;

use super::block::on_slabs;
use super::grid::Grid;
use super::paint::{Painter, palette};
use super::producer::Purpose;
use super::rounds::Rounds;
use super::slab::Slab;
use super::table::{self, Measurer};
use crate::buffer::Buffer;
use crate::dtype::with_bits;
use crate::engine::{OpenOutlet, Stream, TaskReader, Tiling};
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, voxel_count};

/// What a table takes for a `task`: a batch of values, as they come and as float64.
pub(super) fn measuring_bytes(task: Shape, batch_depth: u64) -> u64 {
    voxel_count(&[batch_depth, task[Y], task[X], 2 * size_of::<f64>() as u64])
        .saturating_add(table::MEASURING_BYTES)
}

struct Writing<'a> {
    job: &'a Job<'a>,
    tiling: &'a Tiling,
    grid: Grid,
    outlet: OpenOutlet<'a>,
    purpose: Purpose,
    /// The values that a table measures, if there is one.
    measured: Option<&'a Stream>,
}

impl Rounds<'_> {
    /// The slabs must have been [merged](Self::merge). `measured` has the values for a table.
    pub(super) fn write(
        &mut self,
        outlet: OpenOutlet<'_>,
        purpose: Purpose,
        measured: Option<&Stream>,
    ) -> Result<()> {
        let (job, tiling, grid, task_of) = (self.job, self.tiling, self.grid, self.tasks());
        let writing = Writing { job, tiling, grid, outlet, purpose, measured };
        let dtype = outlet.shape.dtype;
        let write = on_slabs(job, &grid, |index, slab, link| {
            let (task, slab) = (task_of(index), std::mem::take(slab));
            with_bits!(dtype, B => writing.write(&task, &slab, link, |bits| bits as B))
        });
        let mut buffer_bytes = outlet.shape.estimate(tiling.task, tiling.batch_depth).bytes;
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
        link: &mut Context<'_>,
        narrow: impl Fn(u64) -> L,
    ) -> Result<Painter<'s, L>> {
        let messages = link.messages()?.collect::<Result<Vec<_>>>()?;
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

    /// `narrow` drops the upper bits of a label or a value.
    fn write<L: Pod + Into<u64>>(
        &self,
        task: &Region,
        slab: &Slab,
        link: &mut Context<'_>,
        narrow: impl Fn(u64) -> L,
    ) -> Result<()> {
        let Self { job, tiling, .. } = *self;
        let mut painter = self.painter(slab, task.shape()[X], link, narrow)?;
        let values = self.measured.filter(|_| !slab.components.is_empty());
        let mut reader =
            values.map(|values| (TaskReader::new(job, values, tiling), values.metadata.dtype));
        let (mut measurer, mut stored, mut reals) =
            (Measurer::new(self.grid), Buffer::default(), Vec::new());
        self.outlet.writer(tiling)?.write(task, |layer, bytes| {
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
                measurer.measure(job.kernels, &batch, labels, &reals, link)?;
            }
            Ok(())
        })?;
        measurer.flush(link)
    }
}
