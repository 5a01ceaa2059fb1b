//! Turns what steps ask for into passes, and runs those.
//!
//! A chain is walked twice. The first walk is *dry*: it checks every option, chooses every pass and
//! adds up memory, scratch and progress, but reads no voxels. The second does the work.

use std::sync::Arc;

use gabion::Result;
use gabion::blocks::trim_heap_above;
use gabion::io::File;
use serde::Serialize;

use super::copy::CopyPass;
use super::route::Route;
use super::scratch::{Scratch, has_room};
use super::{Demand, Destination, Level, OutputShape, PassOutput, Producer, Stream, Tiling};
use crate::job::Job;
use crate::steps::Downsample;
use crate::{Metadata, VolumeError};

/// A resumable pass has at least this many tasks, so that a kill loses little.
const MIN_RESUMABLE_TASK_COUNT: u64 = 48;
/// A pass writes one more level of a pyramid if that makes it at most this much slower.
const MAX_LEVEL_SLOWDOWN: f64 = 2.0;

/// The most steps that fuse. Planning and reading both recurse along them.
const MAX_FUSED_STEP_COUNT: usize = 128;

/// What a run would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The passes over the voxels, in order.
    pub passes: Vec<PlannedPass>,
    /// The most memory that a process would use, besides the 32 MiB that any may.
    pub peak_memory_bytes: u64,
    /// The room for scratch arrays before compression, on all nodes together. Blocks that do not
    /// fit the budget spill in addition.
    pub scratch_bytes: u64,
}

/// One pass of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedPass {
    /// The steps of the pass, and where their result goes.
    pub description: String,
    /// The shape of a block, along the axes of the volume.
    pub block_shape: Vec<u64>,
    /// The number of blocks.
    pub blocks: u64,
    /// The threads of each rank.
    pub threads: usize,
    /// The most memory that a process would use.
    pub memory_bytes: u64,
}

/// The route of a pass that writes the next `level_count` levels of a destination.
struct LevelsRoute {
    level_count: usize,
    route: Route,
}

pub(crate) struct Planner<'a> {
    pub(crate) job: &'a Job<'a>,
    pub(crate) is_dry: bool,
    plan: Plan,
    work_count: u64,
    /// The least budget that serves all passes, if one of them does not fit.
    sufficient_bytes: Option<u64>,
    /// The tasks of the last pass that a step asked for.
    pub(crate) block_count: u64,
    scratch_files: Vec<Arc<File>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn dry(job: &'a Job<'a>) -> Self {
        Self {
            job,
            is_dry: true,
            plan: Plan::default(),
            work_count: 0,
            sufficient_bytes: None,
            block_count: 0,
            scratch_files: Vec::new(),
        }
    }

    /// Ends the dry walk, and gets ready for the real one. Fails unless every pass fits.
    pub(crate) fn end_dry_walk(&mut self) -> Result<Plan> {
        self.require_fit()?;
        self.job.expect(self.work_count);
        self.is_dry = false;
        Ok(std::mem::take(&mut self.plan))
    }

    fn require_fit(&self) -> Result<()> {
        let Some(sufficient_bytes) = self.sufficient_bytes else { return Ok(()) };
        Err(VolumeError::Memory { budget_bytes: self.job.budget.process_bytes, sufficient_bytes }
            .into())
    }

    /// Notes a pass in which one thread unpacks a file to this many `bytes` of scratch.
    pub(crate) fn note_unpacking(&mut self, description: String, bytes: u64) {
        self.plan.scratch_bytes = self.plan.scratch_bytes.saturating_add(bytes);
        let pass = PlannedPass {
            description,
            block_shape: Vec::new(),
            blocks: 1,
            threads: 1,
            memory_bytes: 0,
        };
        self.plan.passes.push(pass);
    }

    /// Has `run` read `inputs`, in a pass called `name` that advances the job by `work_count`.
    /// Returns `None` in a dry walk. *Collective.*
    pub(crate) fn read<V>(
        &mut self,
        name: &str,
        inputs: &[Stream],
        demand: &Demand<'_>,
        work_count: u64,
        run: impl FnOnce(&[Stream], &Tiling) -> Result<V>,
    ) -> Result<Option<V>> {
        let route = Route::choose(self.job, inputs, demand)?;
        let description = describe(inputs, Some(name));
        self.pass(description, inputs, route, work_count, run)
    }

    /// Writes `stream` to `destination`. *Collective.*
    pub(crate) fn write(
        &mut self,
        stream: Stream,
        destination: &mut dyn Destination,
    ) -> Result<()> {
        self.produce(&mut CopyPass([stream]), destination)
    }

    /// Has `producer` fill `destination`: directly, or through scratch if the two cannot agree on a
    /// shape for their tasks. *Collective.*
    pub(crate) fn produce(
        &mut self,
        producer: &mut dyn Producer,
        destination: &mut dyn Destination,
    ) -> Result<()> {
        let metadata = producer.metadata().clone();
        let levels = destination.levels(self.job, &metadata)?;
        let mut output =
            PassOutput { destination, metadata, levels, current: 0..0, targets: Vec::new() };
        let direct = self.route_to(producer, &output)?;
        let scratch_copy = CopyPass([Scratch::planned(&output.metadata)]);
        let is_indirect = !direct.route.is_good() && {
            let onward = self.route_to(&scratch_copy, &output)?.route;
            self.route_to_scratch(producer)?.total.and(onward.total).beats(direct.route.total)
        };
        if is_indirect {
            let mut copy = CopyPass([self.keep(producer)?]);
            let onward = self.route_to(&copy, &output)?;
            self.fill(&mut copy, onward, &mut output)?;
        } else {
            self.fill(producer, direct, &mut output)?;
        }
        let block_count = self.block_count;
        while output.current.end < output.levels.len() {
            let mut copy = CopyPass([self.next_level(&output)?]);
            let route = self.route_to(&copy, &output)?;
            self.fill(&mut copy, route, &mut output)?;
        }
        self.block_count = block_count;
        Ok(())
    }

    /// Has `producer` fill a scratch array, and returns that. *Collective.*
    pub(crate) fn keep(&mut self, producer: &mut dyn Producer) -> Result<Stream> {
        let route = self.route_to_scratch(producer)?;
        self.fill_scratch(producer, route)
    }

    /// Gives `stream` to readers that take `read_count` times its voxels together. It is first
    /// computed into scratch if that is cheaper than computing it for each. *Collective.*
    pub(crate) fn share(&mut self, stream: Stream, read_count: f64) -> Result<Stream> {
        let step_count = stream.step_count();
        let is_too_long = step_count > MAX_FUSED_STEP_COUNT;
        let is_cheaper = step_count > 0 && Scratch::is_worthwhile(&stream, read_count);
        if !is_cheaper && !is_too_long {
            return Ok(stream);
        }
        let mut copy = CopyPass([stream]);
        let route = self.route_to_scratch(&copy)?;
        if is_too_long || (route.total.fits && has_room(self.job, copy.metadata().byte_count())?) {
            return self.fill_scratch(&mut copy, route);
        }
        let CopyPass([stream]) = copy;
        Ok(stream)
    }

    fn route_to_scratch(&self, producer: &dyn Producer) -> Result<Route> {
        let levels = &Scratch::level(producer.metadata());
        let dtype = producer.metadata().dtype;
        Route::choose(self.job, producer.inputs(), &producer.demand(OutputShape { levels, dtype }))
    }

    fn fill_scratch(&mut self, producer: &mut dyn Producer, route: Route) -> Result<Stream> {
        let mut scratch = Scratch::default();
        let metadata = producer.metadata().clone();
        self.plan.scratch_bytes = self.plan.scratch_bytes.saturating_add(metadata.byte_count());
        let levels = Scratch::level(&metadata);
        let mut output = PassOutput {
            destination: &mut scratch,
            metadata,
            levels,
            current: 0..0,
            targets: Vec::new(),
        };
        self.fill(producer, LevelsRoute { level_count: 1, route }, &mut output)?;
        let metadata = output.metadata;
        if self.is_dry {
            return Ok(Scratch::planned(&metadata));
        }
        let stream = scratch.read_back(self.job, 0, metadata)?;
        self.scratch_files.extend(scratch.into_file(self.job));
        Ok(stream)
    }

    /// Chooses how many of the remaining levels of `output` the next pass writes, and its route.
    fn route_to(&self, producer: &dyn Producer, output: &PassOutput<'_>) -> Result<LevelsRoute> {
        let rest = &output.levels[output.current.end..];
        let is_resumable =
            output.current.end == 0 && producer.is_resumable() && output.destination.is_resumable();
        let route = |level_count: usize, task| {
            let shape =
                OutputShape { levels: &rest[..level_count], dtype: producer.metadata().dtype };
            let min_task_count = if is_resumable { MIN_RESUMABLE_TASK_COUNT } else { 1 };
            Route::choose(
                self.job,
                producer.inputs(),
                &Demand { min_task_count, task, ..producer.demand(shape) },
            )
        };
        // A run that resumes must cut the pass as the earlier run did.
        if is_resumable
            && let Some(cut) = output.destination.journal().and_then(|journal| journal.earlier)
            && cut.level_count <= rest.len()
        {
            let route = route(cut.level_count, Some(cut.task))?;
            return Ok(LevelsRoute { level_count: cut.level_count, route });
        }
        let mut best = LevelsRoute { level_count: 1, route: route(1, None)? };
        let limit_ns = MAX_LEVEL_SLOWDOWN * best.route.total.cost_ns;
        for level_count in 2..=rest.len() {
            let more = route(level_count, None)?;
            let has_few_tasks = is_resumable
                && more.tiling.task_count()
                    < best.route.tiling.task_count().min(MIN_RESUMABLE_TASK_COUNT);
            if !more.total.fits
                || more.is_staged != best.route.is_staged
                || more.total.cost_ns > limit_ns
                || has_few_tasks
            {
                break;
            }
            best = LevelsRoute { level_count, route: more };
        }
        Ok(best)
    }

    /// Returns the first level of `output` that is still to be written, as a stream from the one
    /// before.
    fn next_level(&self, output: &PassOutput<'_>) -> Result<Stream> {
        let index = output.current.end;
        let [Level { shape, storage, .. }, next] = &output.levels[index - 1..=index] else {
            unreachable!("a range has two ends")
        };
        let with_shape =
            |shape| Metadata { shape: output.metadata.contract(shape), ..output.metadata.clone() };
        let finer = if self.is_dry {
            Stream::planned(with_shape(shape), storage.chunk(*shape), storage.latency())
        } else {
            output.destination.read_back(self.job, index - 1, with_shape(shape))?
        };
        let coarser = finer.then(Downsample::for_pyramid(
            next.factor,
            output.metadata.dtype,
            next.is_labels,
        ))?;
        Ok(coarser.part(with_shape(&next.shape), [0; 5]))
    }

    /// Has `producer` write the next `level_count` levels of `output`.
    fn fill(
        &mut self,
        producer: &mut dyn Producer,
        LevelsRoute { level_count, route }: LevelsRoute,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        output.current = output.current.end..output.current.end + level_count;
        let mut description = describe(producer.inputs(), producer.name());
        description += &format!(" into {}", output.destination.name());
        if output.levels.len() > 1 {
            let indices = Vec::from_iter(output.current.clone().map(|index| index.to_string()));
            description += &format!(", level {}", indices.join(" and "));
        }
        let job = self.job;
        let inputs = producer.inputs().to_vec();
        let work_count = producer.work_count();
        let run = |inputs: &[Stream], tiling: &Tiling| producer.run(job, inputs, tiling, output);
        self.pass(description, &inputs, route, work_count, run).map(drop)
    }

    fn pass<V>(
        &mut self,
        description: String,
        inputs: &[Stream],
        Route { tiling, is_staged, .. }: Route,
        work_count: u64,
        run: impl FnOnce(&[Stream], &Tiling) -> Result<V>,
    ) -> Result<Option<V>> {
        let mut inputs = inputs.to_vec();
        if is_staged {
            for input in &mut inputs {
                *input = input.replace_chunked(&mut |leaf| {
                    let route = Route::for_staging(self.job, leaf);
                    self.fill_scratch(&mut CopyPass([leaf.clone()]), route)
                })?;
            }
        }
        self.note(description, &inputs[0].metadata, &tiling, work_count);
        if self.is_dry {
            return Ok(None);
        }
        self.require_fit()?;
        self.close_scratch()?;
        // glibc keeps in RAM the small allocations that earlier passes have freed, and maps new
        // memory for the large buffers of this pass. Together the two could exceed the budget.
        let spare_bytes = self.job.budget.process_bytes.saturating_sub(tiling.peak_bytes);
        trim_heap_above(spare_bytes);
        tiling.with_caches(&inputs, || run(&inputs, &tiling)).map(Some)
    }

    fn note(&mut self, description: String, metadata: &Metadata, tiling: &Tiling, work_count: u64) {
        if !tiling.fits {
            self.sufficient_bytes = self.sufficient_bytes.max(Some(tiling.needed_bytes));
        }
        self.work_count = self.work_count.saturating_add(work_count);
        self.block_count = tiling.task_count();
        self.plan.peak_memory_bytes = self.plan.peak_memory_bytes.max(tiling.peak_bytes);
        self.plan.passes.push(PlannedPass {
            description,
            block_shape: metadata.contract(&tiling.task),
            blocks: tiling.task_count(),
            threads: tiling.worker_count,
            memory_bytes: tiling.peak_bytes,
        });
    }

    /// Closes the scratch files that no stream reads any more. A network file system may report
    /// only now that one did not fit. *Collective.*
    pub(crate) fn close_scratch(&mut self) -> Result<()> {
        for file in self.scratch_files.extract_if(.., |file| Arc::strong_count(file) == 1) {
            if let Some(file) = Arc::into_inner(file) {
                file.close()?;
            }
        }
        Ok(())
    }
}

/// Returns the steps of a pass, as the command line joins them.
fn describe(inputs: &[Stream], last_step: Option<&str>) -> String {
    let mut names = inputs[0].step_names();
    names.extend(last_step);
    names.dedup();
    if names.is_empty() { "copy".into() } else { names.join(" ! ") }
}
