//! A labelling as the planner sees it: what it reads, what a block takes, and the loop over the
//! frames.

use std::sync::Arc;

use gabion::Result;
use gabion::io::File;

use super::grid::{Grid, KIND_COUNT};
use super::needs::Needs;
use super::output::{Purpose, measuring_bytes};
use super::rounds::{Choice, Rounds};
use super::table::{PAGE_BYTES, column_names};
use super::values::Equality;
use super::{Foreground, Label, Totals};
use crate::chain::Walk;
use crate::engine::{
    BlockIds, Demand, Estimate, OutputShape, PassOutput, Producer, Stream, Tiling,
};
use crate::error::argument;
use crate::job::Job;
use crate::region::{Shape, X, Y, spatial, voxel_count};
use crate::steps::{Comparison, NotZero};
use crate::table::TableFile;
use crate::{Dtype, Figures, Finding, Metadata};

/// The time to label a voxel, and the time to merge a voxel of a face.
const VOXEL_NS: f64 = 1.5;
const FACE_VOXEL_NS: f64 = 30.0;
/// The tables of a longer block fall out of the cache.
const MAX_CACHED_LEN: u64 = 8 << 20;
const CACHE_MISS_NS: f64 = 0.5;

pub(crate) struct Labelling {
    purpose: Purpose,
    choice: Choice,
    /// The most components that uint32 serves for.
    narrow_limit: u64,
    /// What is labelled, and then the values if a table needs them.
    inputs: Vec<Stream>,
    metadata: Metadata,
    /// The grid of a frame, before the shape of its blocks is chosen.
    grid: Grid,
    table: Option<Arc<File>>,
    /// The totals of each frame.
    totals: Vec<Totals>,
}

impl Label {
    /// Returns what is labelled of `values`: a mask, or the values themselves.
    fn foreground_of(&self, values: Stream, periodic: [bool; 3]) -> Result<Stream> {
        let smoothed = match &self.smooth {
            Some(_) if self.foreground == Foreground::ByValue => {
                return Err(argument("values that have been smoothed cannot be labelled by value"));
            }
            Some(smooth) => smooth.smooth(values, periodic)?,
            None => values,
        };
        match self.foreground {
            Foreground::Above(threshold) if threshold.is_nan() => {
                Err(argument("the threshold must be a number"))
            }
            Foreground::Above(threshold) => {
                smoothed.then(Comparison::everywhere(Some(threshold), None))
            }
            Foreground::NotZero => NotZero::of(smoothed),
            Foreground::ByValue => Ok(smoothed),
        }
    }
}

impl Labelling {
    pub(super) fn new(options: &Label, walk: &mut Walk<'_>, values: Stream) -> Result<Self> {
        values.metadata.require_named_axes()?;
        if options.min_size > options.max_size {
            return Err(argument("the least size is above the greatest"));
        }
        let periodic = options.periodic.flags(values.metadata.spatial_count())?;
        let foreground = options.foreground_of(values.clone(), periodic)?;
        let equality = match options.foreground {
            Foreground::ByValue => {
                Some(Equality { dtype: values.metadata.dtype, faces_only: None })
            }
            _ => None,
        };
        let shape = spatial(&values.metadata.full_shape());
        // At most every second voxel of a mask starts a component.
        let most_count = voxel_count(&shape).div_ceil(if equality.is_some() { 1 } else { 2 });
        let dtype = if most_count > options.narrow_limit { Dtype::U64 } else { Dtype::U32 };
        let metadata =
            Metadata { is_labels: true, chunks: None, ..values.metadata.with_new_values(dtype) };
        let reach = options.connectivity as u32;
        let ids = BlockIds::new(walk.planner.job, KIND_COUNT);
        Ok(Self {
            purpose: Purpose::Number,
            choice: Choice { sizes: options.min_size..=options.max_size, border_axes: None },
            narrow_limit: options.narrow_limit,
            inputs: if options.table.is_some() {
                vec![foreground, values]
            } else {
                vec![foreground]
            },
            metadata,
            grid: Grid { shape, block: shape, periodic, reach, equality, ids },
            table: options.table.as_ref().and_then(|path| walk.side_file(path)),
            totals: Vec::new(),
        })
    }

    /// Creates the labelling in which the sizes of `options` count pieces on the border.
    pub(super) fn of_border(
        options: &Label,
        walk: &mut Walk<'_>,
        input: Stream,
        purpose: Purpose,
    ) -> Result<Self> {
        let metadata = Metadata { chunks: None, ..input.metadata.clone() };
        let mut labelling = Self { purpose, metadata, ..Self::new(options, walk, input)? };
        let first_axis = 3 - labelling.metadata.spatial_count();
        labelling.choice.border_axes = Some([0, 1, 2].map(|axis| axis >= first_axis));
        Ok(labelling)
    }

    /// Creates the labelling by value of the `basins` of a watershed. The voxels with the
    /// `unreached_label` join only by their faces, as its floods do. A table measures `values`.
    pub(crate) fn of_basins(
        options: &Label,
        walk: &mut Walk<'_>,
        basins: Stream,
        values: Stream,
        unreached_label: u64,
    ) -> Result<Self> {
        let equality = Equality { dtype: basins.metadata.dtype, faces_only: Some(unreached_label) };
        let mut labelling = Self::new(options, walk, basins)?;
        labelling.grid.equality = Some(equality);
        if let Some(measured) = labelling.inputs.get_mut(1) {
            *measured = values;
        }
        Ok(labelling)
    }

    /// Gives the `walk` what has been found.
    pub(crate) fn report(self, walk: &mut Walk<'_>) {
        let mut all = Totals::default();
        for (frame, totals) in self.metadata.whole().frames().zip(self.totals) {
            all.merge(totals.clone());
            let Totals { count, voxel_count, largest } = totals;
            let figures = Figures::Label { count, foreground: voxel_count, largest };
            walk.findings.push(Finding::new(&self.metadata, &frame, figures));
        }
        walk.totals = Some(all);
    }

    /// Estimates what a `task` takes. `writing` is what it takes to write it.
    fn estimate(&self, task: Shape, batch_depth: u64, mut writing: Estimate) -> Estimate {
        let block = spatial(&task);
        let len = voxel_count(&task);
        let needs = Needs::of(&Grid { block, ..self.grid }, block);
        let mut page_bytes = 0;
        if self.inputs.len() > 1 {
            writing = writing + Estimate::new(measuring_bytes(task, batch_depth), 0.0);
            page_bytes = PAGE_BYTES;
        }
        let batch_bytes =
            batch_depth * task[Y] * task[X] * self.inputs[0].metadata.dtype.bytes() as u64;
        let block_bytes =
            needs.worst_bytes(batch_bytes, writing.bytes, self.metadata.dtype.bytes() as u64);
        let voxel_ns = VOXEL_NS + if len > MAX_CACHED_LEN { CACHE_MISS_NS } else { 0.0 };
        let cost_ns = voxel_ns * len as f64 + FACE_VOXEL_NS * needs.face_len() as f64;
        writing.with_bytes(block_bytes.max(page_bytes)) + Estimate::new(0, cost_ns)
    }
}

impl Producer for Labelling {
    fn name(&self) -> Option<&str> {
        Some(match self.purpose {
            Purpose::Number => "label",
            Purpose::FillHoles => "fill-holes",
            Purpose::ClearBorder => "clear-border",
        })
    }

    fn inputs(&self) -> &[Stream] {
        &self.inputs
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Counts each voxel three times, because it is read, labelled and written.
    fn work_count(&self) -> u64 {
        self.metadata.voxel_count().saturating_mul(3)
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a> {
        let message_count = Grid { block: [0; 3], ..self.grid }.directions().count() as u64;
        let estimate = |task, batch_depth, writing| self.estimate(task, batch_depth, writing);
        Demand::of_boxes(self.metadata.full_shape(), output, message_count, estimate)
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        let grid = Grid { block: spatial(&tiling.task), ..self.grid };
        let axis_count = self.metadata.spatial_count();
        let start_table =
            |file| TableFile::start(job, file, &self.metadata, &column_names(axis_count));
        let mut table = self.table.take().map(start_table).transpose()?;
        let may_narrow = self.purpose == Purpose::Number && !self.metadata.is_series();
        for frame in self.metadata.whole().frames() {
            let mut rounds = Rounds::start(job, tiling, grid, &frame, &inputs[0])?;
            let totals = rounds.merge(&self.choice)?;
            if may_narrow && totals.count <= self.narrow_limit {
                self.metadata.dtype = Dtype::U32;
            }
            output.start(job, self.metadata.dtype)?;
            if table.is_some() {
                rounds.add_pages(totals.count)?;
            }
            rounds.write(output.open(), self.purpose, inputs.get(1))?;
            if let Some(table) = &mut table {
                rounds.write_table(table, &frame, axis_count)?;
            }
            job.count_spill(rounds.blocks.statistics().spilled_bytes);
            self.totals.push(totals);
        }
        // A volume without voxels has no frames, but still an output.
        output.start(job, self.metadata.dtype)
    }
}
