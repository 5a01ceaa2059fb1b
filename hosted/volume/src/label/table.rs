//! A line of figures for each component, as CSV.
//!
//! Each slab sends what it has of a component to the *page* with that label, which adds the parts.
//! No sum depends on their order, so none changes with the blocks. Pages are blocks too, and so the
//! table may be larger than the memory.

use std::collections::HashMap;
use std::io::Write;

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Context, Pass, Peek, Tally};
use gabion_accel::Kernels;
use gabion_accel::steps::Sum;

use super::block::Block;
use super::grid::{Grid, Role};
use super::rounds::Rounds;
use crate::error::argument;
use crate::region::{Region, X, spatial};
use crate::table::TableFile;

const LABELS_PER_PAGE: u64 = 1024;
/// A slab sends its parts whenever it has this many.
const MAX_PART_COUNT: usize = 1024;
/// The memory of a slab's parts, their index, and their copy in a message.
pub(super) const MEASURING_BYTES: u64 = 3 * (MAX_PART_COUNT * size_of::<Part>()) as u64;
/// The memory of a page's sums, their text, and a message.
pub(super) const PAGE_BYTES: u64 = 1 << 20;

/// Some voxels of one component.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    sum: Sum,
    /// Twice the sum of the voxels' indices along each axis.
    place_sums: [u128; 3],
    label: u64,
    size: u64,
    starts: [u64; 3],
    stops: [u64; 3],
    max: f64,
    padding: u64,
}

impl Part {
    fn empty(label: u64) -> Self {
        Self { label, starts: [u64::MAX; 3], max: f64::NAN, ..Self::zeroed() }
    }

    /// Adds `values` that lie along x from `corner` on.
    fn add_run(&mut self, kernels: Kernels, corner @ [z, y, x]: [u64; 3], values: &[f64]) {
        let size = values.len() as u64;
        self.size += size;
        self.widen(
            corner,
            [z + 1, y + 1, x + size],
            values.iter().copied().fold(f64::NAN, f64::max),
        );
        for (sum, twice_middle) in self.place_sums.iter_mut().zip([2 * z, 2 * y, 2 * x + size - 1])
        {
            *sum += u128::from(twice_middle) * u128::from(size);
        }
        self.sum.add_slice(kernels, values);
    }

    fn widen(&mut self, starts: [u64; 3], stops: [u64; 3], max: f64) {
        for axis in 0..3 {
            self.starts[axis] = self.starts[axis].min(starts[axis]);
            self.stops[axis] = self.stops[axis].max(stops[axis]);
        }
        // Adding zero turns the negative zero, which `max` may or may not choose, into the
        // positive.
        self.max = self.max.max(max) + 0.0;
    }

    fn add(&mut self, other: &Self) {
        self.size += other.size;
        self.widen(other.starts, other.stops, other.max);
        self.sum.absorb(other.sum);
        for (own, theirs) in self.place_sums.iter_mut().zip(other.place_sums) {
            *own += theirs;
        }
    }

    fn print(&self, axis_count: usize, text: &mut Vec<u8>) -> std::io::Result<()> {
        let first = 3 - axis_count;
        let size = self.size as f64;
        let sum = self.sum.value();
        write!(text, "{},{}", self.label, self.size)?;
        for end in self.starts[first..].iter().chain(&self.stops[first..]) {
            write!(text, ",{end}")?;
        }
        for &twice_sum in &self.place_sums[first..] {
            write!(text, ",{:?}", twice_sum as f64 / 2.0 / size)?;
        }
        writeln!(text, ",{sum:?},{:?},{:?}", sum / size, self.max)
    }

    fn page(&self) -> u32 {
        ((self.label - 1) / LABELS_PER_PAGE) as u32
    }
}

/// Collects the parts that one slab has.
pub(super) struct Measurer {
    grid: Grid,
    parts: Vec<Part>,
    /// The index of each label among the parts.
    indices: HashMap<u64, usize>,
}

impl Measurer {
    pub(super) fn new(grid: Grid) -> Self {
        Self { grid, parts: Vec::new(), indices: HashMap::new() }
    }

    /// Adds the voxels of `batch`, which have these `labels` and `values`.
    pub(super) fn measure<L: Copy + Into<u64>>(
        &mut self,
        kernels: Kernels,
        batch: &Region,
        labels: &[L],
        values: &[f64],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let width = batch.shape()[X];
        let first_x = batch.0[X].start;
        let rows = labels.chunks(width).zip(values.chunks(width));
        for (place, (labels, values)) in batch.with(X, first_x..first_x + 1).places().zip(rows) {
            let [z, y, _] = spatial(&place);
            let mut start = 0;
            for run in labels.chunk_by(|&a, &b| a.into() == b.into()) {
                let label = run[0].into();
                if label != 0 {
                    let part = self.part(label, context)?;
                    part.add_run(
                        kernels,
                        [z, y, first_x + start as u64],
                        &values[start..][..run.len()],
                    );
                }
                start += run.len();
            }
        }
        Ok(())
    }

    fn part(&mut self, label: u64, context: &mut Context<'_>) -> Result<&mut Part> {
        if let Some(&index) = self.indices.get(&label) {
            return Ok(&mut self.parts[index]);
        }
        if self.parts.len() == MAX_PART_COUNT {
            self.flush(context)?;
        }
        self.indices.insert(label, self.parts.len());
        Ok(self.parts.push_mut(Part::empty(label)))
    }

    /// Sends the parts to their pages.
    pub(super) fn flush(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.parts.sort_unstable_by_key(|part| part.label);
        for parts in self.parts.chunk_by(|a, b| a.page() == b.page()) {
            context.send(
                self.grid.id(Role::Page(parts[0].page())),
                bytemuck::cast_slice::<_, u8>(parts),
            )?;
        }
        self.parts.clear();
        self.indices.clear();
        Ok(())
    }
}

/// Returns the columns of the table of a volume of `axis_count` spatial axes.
pub(super) fn column_names(axis_count: usize) -> Vec<String> {
    let mut names = vec!["label".into(), "size".into()];
    for name in ["start", "stop", "centroid"] {
        names.extend((0..axis_count).map(|axis| format!("{name}_{axis}")));
    }
    names.extend(["sum", "mean", "max"].map(String::from));
    names
}

impl Rounds<'_> {
    /// Adds the pages for `count` components to the master. That comes before the slabs measure.
    pub(super) fn add_pages(&mut self, count: u64) -> Result<()> {
        const MAX_PAGE_COUNT: u64 = 1 << 30;
        match count.div_ceil(LABELS_PER_PAGE) {
            page_count @ ..=MAX_PAGE_COUNT => self.add(page_count as u32, &[Role::Page]),
            _ => Err(argument("there are too many components for a table")),
        }
    }

    /// Adds up the parts that the slabs have sent, and writes the lines of `frame`. *Collective.*
    pub(super) fn write_table(
        &mut self,
        table: &mut TableFile,
        frame: &Region,
        axis_count: usize,
    ) -> Result<()> {
        let job = self.job;
        let grid = self.grid;
        let prefix = table.prefix(frame);
        let is_no_page = |peek: &Peek<'_>| !matches!(grid.role(peek.id), Role::Page(_));
        let lengths = Tally::new();
        let print = Pass::new(|block, context| {
            let text = print_page(context, &prefix, axis_count)?;
            lengths.add(context.id(), text.len() as u64);
            *block = Block::Page(text);
            Ok(())
        });
        self.blocks.run([print.skip(is_no_page).scratch_bytes(|_| PAGE_BYTES / 2)])?;
        let offsets = table.reserve(job, lengths)?;
        let write = Pass::read_only(|block, context| {
            let Block::Page(text) = block else { unreachable!("the others are skipped") };
            job.attempt(|| table.write(&offsets, context.id(), text))
        });
        self.blocks.run([write.skip(is_no_page)])?;
        job.end_pass()
    }
}

/// Returns the lines of the page that `context` belongs to. Each starts with `prefix`.
fn print_page(context: &mut Context<'_>, prefix: &str, axis_count: usize) -> Result<Vec<u8>> {
    let mut wholes = vec![Part::empty(0); LABELS_PER_PAGE as usize];
    context.receive(|_, bytes: &[u8]| {
        for part in bytes.chunks(size_of::<Part>()).map(bytemuck::pod_read_unaligned::<Part>) {
            let whole = &mut wholes[((part.label - 1) % LABELS_PER_PAGE) as usize];
            whole.label = part.label;
            whole.add(&part);
        }
    })?;
    let mut text = Vec::new();
    for whole in wholes.iter().filter(|whole| whole.size > 0) {
        text.extend(prefix.as_bytes());
        whole.print(axis_count, &mut text)?;
    }
    text.shrink_to_fit();
    Ok(text)
}
