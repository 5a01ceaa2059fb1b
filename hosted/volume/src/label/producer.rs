//! `label` as the planner sees it: what it reads, what a block takes, and the loop over the frames.

use std::sync::Arc;

use gabion::Result;
use gabion::io::File;

use super::grid::Grid;
use super::needs::{MAX_BLOCK_LEN, Needs};
use super::output::{Observers, observing_bytes};
use super::preview::Preview;
use super::rounds::Rounds;
use super::table::{PAGE_BYTES, Table};
use super::{Label, Totals};
use crate::chain::Walk;
use crate::engine::{Demand, Estimate, Outlet, OutletShape, Producer, Stream, Tiling};
use crate::error::argument;
use crate::format::require_png;
use crate::job::Job;
use crate::region::{Shape, X, Y, spatial, voxel_count};
use crate::steps::{Comparison, NotZero};
use crate::{Dtype, Figures, Finding, Metadata};

/// What a master keeps outside its budget of the two blocks of a box, and of each of their
/// messages.
const BOX_BYTES: u64 = 1024;
const MESSAGE_BYTES: u64 = 128;
/// What it takes to label a voxel, to merge a voxel of a face, and to take a box through all
/// rounds.
const VOXEL_NS: f64 = 1.5;
const FACE_VOXEL_NS: f64 = 30.0;
const BOX_NS: f64 = 50_000.0;
/// The tables of a longer block fall out of the cache.
const MAX_CACHED_LEN: u64 = 8 << 20;
const CACHE_MISS_NS: f64 = 0.5;
/// The ids of all blocks must fit 32 bits.
const MAX_BOX_COUNT: u64 = 1 << 29;

pub(super) struct Labelling<'a> {
    options: &'a Label,
    /// The mask, and then the values if a table or a preview needs them.
    inputs: Vec<Stream>,
    metadata: Metadata,
    /// Its blocks are not yet chosen.
    grid: Grid,
    table: Option<Arc<File>>,
    preview: Option<Arc<File>>,
    /// What each frame has.
    totals: Vec<Totals>,
}

impl<'a> Labelling<'a> {
    pub(super) fn new(options: &'a Label, walk: &mut Walk<'_>, values: Stream) -> Result<Self> {
        values.metadata.require_named_axes()?;
        let periodic = periodic_flags(options, values.metadata.spatial_count())?;
        let smoothed = match &options.smooth {
            Some(smooth) => smooth.smooth(values.clone(), periodic)?,
            None => values.clone(),
        };
        let mask = match options.threshold {
            Some(threshold) if threshold.is_nan() => {
                return Err(argument("the threshold must be a number"));
            }
            Some(threshold) => smoothed.then(Comparison::everywhere(Some(threshold), None))?,
            None => NotZero::of(smoothed)?,
        };
        if let Some(path) = &options.preview {
            require_png(path)?;
        }
        let shape = spatial(&values.metadata.full_shape());
        // At most every second voxel starts a component.
        let may_be_wide = voxel_count(&shape).div_ceil(2) > options.narrow_limit;
        let dtype = if may_be_wide { Dtype::U64 } else { Dtype::U32 };
        let metadata =
            Metadata { is_labels: true, chunks: None, ..values.metadata.with_new_values(dtype) };
        let is_observed = options.table.is_some() || options.preview.is_some();
        let rank_count = walk.planner.job.world.rank_count();
        Ok(Self {
            options,
            inputs: [mask].into_iter().chain(is_observed.then_some(values)).collect(),
            metadata,
            grid: Grid {
                shape,
                block: shape,
                periodic,
                reach: options.connectivity as u32,
                rank_count,
            },
            table: options.table.as_ref().and_then(|path| walk.side_file(path)),
            preview: options.preview.as_ref().and_then(|path| walk.side_file(path)),
            totals: Vec::new(),
        })
    }

    /// Gives the `walk` what has been found.
    pub(super) fn report(self, walk: &mut Walk<'_>) {
        let mut all = Totals::default();
        for (frame, totals) in self.metadata.whole().frames().zip(self.totals) {
            all.merge(totals.clone());
            let Totals { count, voxel_count, largest } = totals;
            let figures = Figures::Label { count, foreground: voxel_count, largest };
            walk.findings.push(Finding::new(&self.metadata, &frame, figures));
        }
        walk.totals = Some(all);
    }

    fn estimate(&self, outlet: OutletShape<'_>, task: Shape, batch_depth: u64) -> Estimate {
        let (block, len) = (spatial(&task), voxel_count(&task));
        if len > MAX_BLOCK_LEN || voxel_count(&self.grid.shape) / len > MAX_BOX_COUNT {
            return Estimate::new(u64::MAX, 0.0);
        }
        let needs = Needs::of(&Grid { block, ..self.grid }, block);
        let mut writing = outlet.estimate(task, batch_depth);
        if self.inputs.len() > 1 {
            writing = writing + Estimate::new(observing_bytes(task, batch_depth), 0.0);
        }
        let batch_bytes = batch_depth * task[Y] * task[X];
        let block_bytes =
            needs.worst_bytes(batch_bytes, writing.bytes, outlet.dtype.bytes() as u64);
        let page_bytes = if self.options.table.is_some() { PAGE_BYTES } else { 0 };
        let voxel_ns = VOXEL_NS + if len > MAX_CACHED_LEN { CACHE_MISS_NS } else { 0.0 };
        let cost_ns = BOX_NS + voxel_ns * len as f64 + FACE_VOXEL_NS * needs.face_len() as f64;
        Estimate::new(block_bytes.max(page_bytes), cost_ns + writing.cost_ns)
    }
}

fn periodic_flags(options: &Label, axis_count: usize) -> Result<[bool; 3]> {
    let all = Vec::from_iter(0..axis_count);
    let mut flags = [false; 3];
    for &axis in options.periodic_axes.as_ref().unwrap_or(&all) {
        if axis >= axis_count {
            let last = axis_count - 1;
            return Err(argument(format!(
                "axis {axis} cannot be periodic: the axes are 0 to {last}"
            )));
        }
        flags[3 - axis_count + axis] = true;
    }
    Ok(flags)
}

impl Producer for Labelling<'_> {
    fn name(&self) -> Option<&str> {
        Some("label")
    }

    fn inputs(&self) -> &[Stream] {
        &self.inputs
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Each voxel is read, labelled and written.
    fn work_count(&self) -> u64 {
        self.metadata.voxel_count().saturating_mul(3)
    }

    fn demand<'a>(&'a self, outlet: OutletShape<'a>) -> Demand<'a> {
        let message_count = Grid { block: [0; 3], ..self.grid }.directions().count() as u64;
        let has_preview = self.options.preview.is_some();
        Demand {
            alignment: outlet.alignment(),
            is_per_frame: true,
            block_bytes: Some(BOX_BYTES + MESSAGE_BYTES * message_count),
            reserved_bytes: if has_preview {
                Preview::new(&self.metadata).bytes() / u64::from(self.grid.rank_count)
            } else {
                0
            },
            is_remote: outlet.is_remote(),
            ..Demand::new(move |task, batch_depth| self.estimate(outlet, task, batch_depth))
        }
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let grid = Grid { block: spatial(&tiling.task), ..self.grid };
        let start_table = |file| Table::start(job, file, &self.metadata);
        let mut table = self.table.take().map(start_table).transpose()?;
        let preview = self.preview.is_some().then(|| Preview::new(&self.metadata));
        for frame in self.metadata.whole().frames() {
            let mut rounds = Rounds::start(job, tiling, grid, &frame, &inputs[0])?;
            let totals = rounds.merge(self.options.min_size)?;
            if !self.metadata.is_series() && totals.count <= self.options.narrow_limit {
                self.metadata.dtype = Dtype::U32;
            }
            outlet.start(job, self.metadata.dtype)?;
            if table.is_some() {
                Table::add_pages(&mut rounds, totals.count)?;
            }
            let preview = preview.as_ref().filter(|_| self.totals.is_empty());
            rounds.write(
                outlet.open(),
                Observers { values: inputs.get(1), has_table: table.is_some(), preview },
            )?;
            if let Some(table) = &mut table {
                table.write(&mut rounds, &frame)?;
            }
            job.count_spill(rounds.blocks.statistics().spilled_bytes);
            self.totals.push(totals);
        }
        // A volume without voxels has no frames, but still an output.
        outlet.start(job, self.metadata.dtype)?;
        match preview.zip(self.preview.take()) {
            Some((preview, file)) => preview.write(job, &file),
            None => Ok(()),
        }
    }
}
