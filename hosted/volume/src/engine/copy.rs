//! The pass that takes a stream to a destination.

use gabion::Result;

use super::{Demand, OutputShape, PassOutput, Producer, Stream, TaskReader, Tiling, run_tasks};
use crate::Metadata;
use crate::job::Job;
use crate::region::{Region, Z};

pub(super) struct CopyPass(pub(super) [Stream; 1]);

impl Producer for CopyPass {
    fn name(&self) -> Option<&str> {
        None
    }

    fn inputs(&self) -> &[Stream] {
        &self.0
    }

    fn metadata(&self) -> &Metadata {
        &self.0[0].metadata
    }

    fn work_count(&self) -> u64 {
        self.metadata().voxel_count()
    }

    fn is_resumable(&self) -> bool {
        true
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a> {
        let demand = Demand::new(move |task, batch_depth| output.estimate(task, batch_depth));
        Demand { alignment: output.alignment(), is_remote: output.is_remote(), ..demand }
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        output.start(job, inputs[0].metadata.dtype)?;
        // Later levels of a pyramid are a small part of the work, and are made anew.
        let journal = if output.current.start == 0 { output.destination.journal() } else { None };
        if let Some(journal) = journal {
            journal.begin(job, tiling.task, output.current.len())?;
        }
        let output = output.open();
        // A journal knows only whole tasks, and several ranks each have a last round of their own.
        // Deep tiles are cut to suit a whole task.
        let may_halve =
            journal.is_none() && job.world.rank_count() == 1 && !inputs[0].has_deep_tiles();
        let tasks = SplitTasks::new(tiling, output.shape.alignment()[Z], may_halve);
        run_tasks(job, tiling, 0..tasks.count(), |indices| {
            let mut reader = TaskReader::new(job, &inputs[0], tiling);
            let mut writer = output.writer(tiling)?;
            for index in indices {
                let Some(task) = tasks.at(index) else { continue };
                if let Some(journal) = journal
                    && journal.is_done(index)?
                {
                    job.advance(task.len())?;
                    continue;
                }
                writer.write(&task, |layer, bytes| {
                    reader.read(layer, bytes)?;
                    job.advance(layer.len())
                })?;
                if let Some(journal) = journal {
                    journal.record(index, || {
                        output.targets.iter().try_for_each(|target| target.sync())
                    })?;
                }
            }
            Ok(())
        })
    }
}

/// The tasks of a pass. If the last round would leave workers idle, its tasks are halved along z.
struct SplitTasks<'a> {
    tiling: &'a Tiling,
    /// How many tasks stay whole.
    whole_count: u64,
    /// The depth of a first half is a multiple of this.
    depth_unit: u64,
}

impl<'a> SplitTasks<'a> {
    fn new(tiling: &'a Tiling, depth_unit: u64, may_halve: bool) -> Self {
        let task_count = tiling.task_count();
        let halved_count = if may_halve { task_count % tiling.worker_count as u64 } else { 0 };
        Self { tiling, whole_count: task_count - halved_count, depth_unit }
    }

    fn count(&self) -> u64 {
        self.whole_count + 2 * (self.tiling.task_count() - self.whole_count)
    }

    /// Returns the piece with this `index`. A task that is too thin to halve has no second half.
    fn at(&self, index: u64) -> Option<Region> {
        let Some(half) = index.checked_sub(self.whole_count) else {
            return Some(self.tiling.task_at(index));
        };
        let task = self.tiling.task_at(self.whole_count + half / 2);
        let mut shape = [u64::MAX; 5];
        shape[Z] = task.extent()[Z].div_ceil(2).div_ceil(self.depth_unit) * self.depth_unit;
        task.tiles(shape).nth((half % 2) as usize)
    }
}
