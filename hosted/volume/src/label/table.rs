//! A line of figures for each component, as CSV.
//!
//! The volume is read in pieces that depend on its size alone. Each piece sends what it has of a
//! component to the block that owns that label, which adds the parts in order. So no sum changes
//! with the threads, the ranks or the budget, and the table may be larger than the memory.

use std::collections::BTreeMap;
use std::io::Write;

use bytemuck::{Pod, Zeroable};
use gabion::blocks::{BlockId, Context, Link, Pass, Tally};
use gabion::io::File;
use gabion::{Rank, Result};

use crate::array::Array;
use crate::error::argument;
use crate::frame::Frame;
use crate::job::Job;

const PIECE_LEN: u64 = 16 << 10;
const LABELS_PER_BLOCK: u64 = 2048;
const READERS_PER_WORKER: u64 = 4;
/// A piece with a component in every second voxel, or a block's rows and their text.
pub(super) const SCRATCH_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    label: u64,
    size: u64,
    starts: [u64; 3],
    stops: [u64; 3],
    place_sums: [f64; 3],
    sum: f64,
    max: f64,
}

impl Row {
    /// Of `values` that lie along x from `corner` on.
    fn of(label: u64, corner @ [z, y, x]: [u64; 3], values: &[f64]) -> Self {
        let size = values.len() as u64;
        let middle = [z as f64, y as f64, x as f64 + (size - 1) as f64 / 2.0];
        let (sum, max) = (values.iter().sum(), values.iter().copied().fold(f64::NAN, f64::max));
        Self {
            label,
            size,
            starts: corner,
            stops: [z + 1, y + 1, x + size],
            place_sums: middle.map(|at| at * size as f64),
            sum,
            max,
        }
    }

    fn add(&mut self, other: &Self) {
        if self.size == 0 {
            *self = *other;
            return;
        }
        for axis in 0..3 {
            self.starts[axis] = self.starts[axis].min(other.starts[axis]);
            self.stops[axis] = self.stops[axis].max(other.stops[axis]);
            self.place_sums[axis] += other.place_sums[axis];
        }
        (self.size, self.sum, self.max) =
            (self.size + other.size, self.sum + other.sum, self.max.max(other.max));
    }

    fn print(&self, axis_count: usize, text: &mut Vec<u8>) -> std::io::Result<()> {
        let (first, size) = (3 - axis_count, self.size as f64);
        write!(text, "{},{}", self.label, self.size)?;
        self.starts[first..]
            .iter()
            .chain(&self.stops[first..])
            .try_for_each(|end| write!(text, ",{end}"))?;
        self.place_sums[first..].iter().try_for_each(|sum| write!(text, ",{:?}", sum / size))?;
        writeln!(text, ",{:?},{:?},{:?}", self.sum, self.sum / size, self.max)
    }
}

fn heading(axis_count: usize) -> String {
    let by_axis = ["start", "stop", "centroid"]
        .map(|name| String::from_iter((0..axis_count).map(|axis| format!(",{name}_{axis}"))));
    format!("label,size{},sum,mean,max\n", by_axis.concat())
}

/// Measures the `count` components of `labels` on `values`.
pub(super) fn write(
    job: &Job<'_>,
    [labels, values]: [&Array; 2],
    count: u64,
    file: &File,
) -> Result<()> {
    let (axis_count, len) = (labels.shape.len(), labels.frame().len());
    let (piece_count, reader_count) =
        (len.div_ceil(PIECE_LEN), READERS_PER_WORKER * job.worker_count());
    let block_count = reader_count.max(count.div_ceil(LABELS_PER_BLOCK));
    job.require(SCRATCH_BYTES, block_count)?;
    job.expect(len);
    let mut blocks = job.master::<Vec<u8>>(block_count).build()?;
    let too_many = |_| argument("there are too many components for a table");
    blocks.add_all(
        block_count.try_into().map_err(too_many)?,
        |_| Link::new(),
        |_| Ok(Vec::new()),
    )?;
    let read = Pass::read_only(|_, link| {
        let [start, end] =
            [0, 1].map(|more| (u64::from(link.id().0) + more) * piece_count / reader_count);
        let mut buffers = Default::default();
        (start..end).try_for_each(|piece| measure(job, [labels, values], piece, &mut buffers, link))
    });
    blocks.run([read
        .skip(|peek| u64::from(peek.id.0) >= reader_count)
        .scratch_bytes(|_| SCRATCH_BYTES)])?;
    blocks.exchange()?;
    let lengths = Tally::new();
    let merge = Pass::new(|text: &mut Vec<u8>, link| {
        let mut rows = vec![Row::zeroed(); LABELS_PER_BLOCK as usize];
        link.receive(|_, parts: &[Row]| {
            parts
                .iter()
                .for_each(|part| rows[((part.label - 1) % LABELS_PER_BLOCK) as usize].add(part));
        })?;
        rows.iter().filter(|row| row.size > 0).try_for_each(|row| row.print(axis_count, text))?;
        text.shrink_to_fit();
        lengths.add(link.id(), text.len() as u64);
        Ok(())
    });
    blocks.run([merge.scratch_bytes(|_| SCRATCH_BYTES / 2)])?;
    let (heading, lengths) = (heading(axis_count), lengths.all_gather(job.world)?);
    let offsets = lengths
        .iter()
        .scan(heading.len() as u64, |end, (_, len)| Some(std::mem::replace(end, *end + len)));
    let offsets = Vec::from_iter(offsets);
    blocks.run([Pass::read_only(|text: &Vec<u8>, link| {
        file.write_at(offsets[link.id().0 as usize], text)
    })])?;
    job.count_spill(blocks.statistics().spilled_bytes);
    if job.world.rank() == Rank::HEAD { file.write_at(0, heading.as_bytes()) } else { Ok(()) }
}

fn measure(
    job: &Job<'_>,
    arrays: [&Array; 2],
    piece: u64,
    [labels, values]: &mut [Vec<f64>; 2],
    link: &mut Context<'_>,
) -> Result<()> {
    let frame = Frame::padded(&arrays[0].shape);
    let (range, [_, height, width]) =
        (piece * PIECE_LEN..frame.len().min((piece + 1) * PIECE_LEN), frame.shape);
    arrays[0].read_reals(job, std::iter::once(range.clone()), labels)?;
    arrays[1].read_reals(job, std::iter::once(range.clone()), values)?;
    let (mut rows, mut at) = (BTreeMap::<u64, Row>::new(), 0);
    while let Some(skipped) = labels[at..].iter().position(|&label| label != 0.0) {
        at += skipped;
        let (index, label) = (range.start + at as u64, labels[at]);
        let corner @ [.., x] = [index / width / height, index / width % height, index % width];
        let len = labels[at..]
            .iter()
            .take((width - x) as usize)
            .take_while(|&&other| other == label)
            .count();
        rows.entry(label as u64).or_insert_with(Row::zeroed).add(&Row::of(
            label as u64,
            corner,
            &values[at..at + len],
        ));
        at += len;
    }
    let (rows, owner) = (Vec::from_iter(rows.into_values()), |row: &Row| {
        BlockId(((row.label - 1) / LABELS_PER_BLOCK) as u32)
    });
    rows.chunk_by(|a, b| owner(a) == owner(b))
        .try_for_each(|rows| link.send(owner(&rows[0]), rows))?;
    job.advance(labels.len())
}
