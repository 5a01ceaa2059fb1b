//! The last pass of a frame: each slab writes its labels, and measures them for a table or a
//! preview.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Context;

use super::block::on_slabs;
use super::grid::Grid;
use super::paint::Painter;
use super::preview::Preview;
use super::rounds::Rounds;
use super::slab::Slab;
use super::table::{self, Measurer};
use crate::Dtype;
use crate::buffer::Buffer;
use crate::engine::{OpenOutlet, Stream, TaskReader, Tiling};
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, voxel_count};

/// What looks at the labels besides the output.
#[derive(Clone, Copy)]
pub(super) struct Observers<'a> {
    /// The values that they measure, if there is any of them.
    pub(super) values: Option<&'a Stream>,
    pub(super) has_table: bool,
    pub(super) preview: Option<&'a Preview>,
}

/// What a table or a preview takes for a `task`: a batch of values, as they come and as float64.
pub(super) fn observing_bytes(task: Shape, batch_depth: u64) -> u64 {
    voxel_count(&[batch_depth, task[Y], task[X], 2 * size_of::<f64>() as u64])
        .saturating_add(table::MEASURING_BYTES)
}

struct Writing<'a> {
    job: &'a Job<'a>,
    tiling: &'a Tiling,
    grid: Grid,
    outlet: OpenOutlet<'a>,
    observers: Observers<'a>,
}

impl Rounds<'_> {
    /// The slabs must have been [merged](Self::merge).
    pub(super) fn write(&mut self, outlet: OpenOutlet<'_>, observers: Observers<'_>) -> Result<()> {
        let (job, tiling, grid, task_of) = (self.job, self.tiling, self.grid, self.tasks());
        let writing = Writing { job, tiling, grid, outlet, observers };
        let dtype = outlet.shape.dtype;
        let write = on_slabs(job, &grid, |index, slab, link| match dtype {
            Dtype::U64 => writing.write::<u64>(&task_of(index), &std::mem::take(slab), link),
            _ => writing.write::<u32>(&task_of(index), &std::mem::take(slab), link),
        });
        let mut buffer_bytes = outlet.shape.estimate(tiling.task, tiling.batch_depth).bytes;
        if observers.values.is_some() {
            buffer_bytes += tiling.reader_bytes + observing_bytes(tiling.task, tiling.batch_depth);
        }
        let palette_bytes = |local: usize| self.counts[local].load(Relaxed) * dtype.bytes() as u64;
        self.blocks
            .run([write.scratch_bytes(|peek| palette_bytes(peek.local_index) + buffer_bytes)])?;
        self.blocks.exchange()?;
        job.end_pass()
    }
}

impl Writing<'_> {
    fn write<L: Pod + TryFrom<u64> + Into<u64>>(
        &self,
        task: &Region,
        slab: &Slab,
        link: &mut Context<'_>,
    ) -> Result<()> {
        let Self { job, tiling, observers, .. } = *self;
        let messages = link.messages()?.collect::<Result<Vec<_>>>()?;
        let [labels, bases] = &messages[..] else { unreachable!("a forest sends two lists") };
        let mut painter =
            Painter::<L>::new(slab, task.shape()[X], labels.as_slice()?, bases.as_slice()?);
        drop(messages);
        let preview = observers.preview.filter(|preview| preview.shows(task));
        let is_measured = observers.has_table && !slab.components.is_empty();
        let values = observers.values.filter(|_| is_measured || preview.is_some());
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
                if is_measured {
                    measurer.measure(job.kernels, &batch, labels, &reals, link)?;
                }
                if let Some(preview) = preview {
                    preview.sample(&batch, labels, &reals);
                }
            }
            Ok(())
        })?;
        measurer.flush(link)
    }
}
