//! The rounds that flood one frame, and what a box needs for them.

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::Context;
use gabion_accel::Sample;

use super::basins::Basins;
use super::block::Block;
use super::cost::Height;
use super::relay::{KIND_COUNT, RELAY, Relay, VOXELS};
use super::relief::Relief;
use crate::buffer::{Buffer, is_zero};
use crate::dtype::{bits_of, with_bits, with_sample};
use crate::engine::{BlockIds, BoxGrid, Boxes, Estimate, Round, SharedOutput, Stream};
use crate::engine::{TaskReader, Tiling};
use crate::flood::layout::{Changes, Layout, Update};
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, voxel_count};

/// The memory that a box may keep for a voxel between rounds: a marker's place and label, and a
/// ledge.
const KEPT_BYTES: u64 = 16;
/// The most memory that the lists of a flood take for a voxel, whether it is a marker or not. That
/// is besides the heap, and leaves room for a list to grow.
const LISTS_BYTES: u64 = 20;
/// The time to flood a voxel, and the added time for a voxel of a face.
const VOXEL_NS: f64 = 15.0;
const FACE_VOXEL_NS: f64 = 100.0;
/// Markers are looked for in stretches of this many voxels.
const STRETCH_LEN: usize = 32;

/// The memory of a box.
pub(super) struct Needs {
    /// The memory of the box if it has no markers.
    relief_bytes: u64,
    /// The most memory that the markers and any round add to that, besides the messages.
    flooding_bytes: u64,
    reading_bytes: u64,
    /// The memory for the lists of the faces as they grow, and for the messages that are made of
    /// them.
    relay_bytes: u64,
    messages_bytes: u64,
    cost_ns: f64,
}

impl Needs {
    pub(super) fn new(inputs: &[Stream], layout: &Layout, task: Shape, batch_depth: u64) -> Self {
        let bytes_of = |input: &Stream| input.metadata.dtype.bytes() as u64;
        let len = layout.len as u64;
        let height_bytes = bytes_of(&inputs[0]);
        // A cost is a height and a count of steps that is as wide.
        let cost_bytes = 2 * height_bytes;
        // The lists of a relay may be copied while they grow.
        let relay_bytes = 2 * Relay::KEPT_BYTES * layout.face_len();
        // An entry of the heap is a cost and a place, and is padded to the size of two costs.
        let queues_bytes = (2 * cost_bytes + LISTS_BYTES) * len;
        let batch_len = voxel_count(&[batch_depth, task[Y], task[X]]);
        Self {
            relief_bytes: (height_bytes + cost_bytes) * len + Changes::bytes(layout),
            flooding_bytes: queues_bytes + relay_bytes,
            reading_bytes: batch_len * inputs.iter().map(bytes_of).sum::<u64>(),
            relay_bytes,
            messages_bytes: layout.messages_bytes(),
            cost_ns: VOXEL_NS * len as f64 + FACE_VOXEL_NS * layout.face_len() as f64,
        }
    }

    /// Returns the most memory and the time that a box takes. `writing` is what it takes to write
    /// it.
    pub(super) fn estimate(&self, writing: Estimate) -> Estimate {
        let own_bytes = self.flooding_bytes + self.reading_bytes.max(writing.bytes);
        // A relay that runs also holds its lists from the round before, which are half as large.
        let relaying_bytes = self.relay_bytes + self.relay_bytes / 2;
        let most_bytes = (self.relief_bytes + own_bytes).max(relaying_bytes);
        writing.with_bytes(most_bytes) + Estimate::new(self.messages_bytes, self.cost_ns)
    }
}

/// What the boxes of a frame share.
pub(super) struct Frame<'a> {
    job: &'a Job<'a>,
    inputs: &'a [Stream],
    grid: BoxGrid<'a>,
    layout: &'a Layout,
}

/// Writes the labels of a frame. *Collective.*
pub(super) fn run<H: Height>(
    frame: &Frame<'_>,
    unreached_label: u64,
    output: SharedOutput<'_>,
) -> Result<()> {
    let &Frame { job, inputs, ref grid, layout } = frame;
    let (tiling, ids) = (grid.tiling, grid.ids);
    let needs = Needs::new(inputs, layout, tiling.task, tiling.batch_depth);
    let mut boxes = Boxes::<Block<H>>::new(job, grid)?;
    boxes.add(VOXELS, grid.box_count(), || Block::Relief(Relief::default()))?;
    boxes.add(RELAY, grid.box_count(), || Block::Relay(Relay::default()))?;

    let reading_bytes = tiling.reader_bytes + needs.reading_bytes + needs.relief_bytes;
    let reading = Round::of_all(VOXELS).scratch_bytes(reading_bytes + needs.flooding_bytes);
    boxes.run(reading, |index, block, context| {
        let relief = block.relief();
        *relief = frame.read(index)?;
        relief.start(layout);
        relief.send_changes(layout, grid, context)
    })?;
    let flood = |block: &mut Block<H>, context: &mut Context<'_>| {
        block.relief().resume(layout, context)?;
        block.relief().send_changes(layout, grid, context)
    };
    // What a box has kept is counted with its block.
    let flooding_bytes = needs.flooding_bytes - KEPT_BYTES * layout.len as u64;
    boxes.run(Round::of_all(VOXELS).scratch_bytes(flooding_bytes), |index, block, context| {
        flood(block, context)?;
        job.advance(grid.task(index).len())
    })?;
    let flooding = Round::of_addressed(VOXELS).scratch_bytes(flooding_bytes);
    boxes.settle(flooding, |_, block, context| flood(block, context))?;

    boxes.run(Round::of_all(VOXELS).scratch_bytes(flooding_bytes), |index, block, context| {
        let basins = Basins::of(
            std::mem::take(block.relief()),
            layout,
            grid,
            index,
            unreached_label,
            context,
        )?;
        *block = Block::Basins(basins);
        job.advance(grid.task(index).len())
    })?;
    let relaying = Round::of_addressed(RELAY).scratch_bytes(needs.relay_bytes);
    boxes.settle(relaying, |_, block, context| block.relay().pass_on(ids, context))?;
    // A relay only sends in this round, which takes half of the memory for messages.
    let sending_bytes = needs.messages_bytes / 2;
    boxes.run(Round::of_all(RELAY).scratch_bytes(sending_bytes), |_, block, context| {
        std::mem::take(block.relay()).finish(ids, context)
    })?;

    let writing_bytes = output.shape.estimate(tiling.task, tiling.batch_depth).bytes;
    boxes.run(Round::of_all(VOXELS).scratch_bytes(writing_bytes), |index, block, context| {
        let Block::Basins(basins) = block else { unreachable!("all basins have been found") };
        context.receive(|_, updates: &[Update]| basins.label_ghosts(updates))?;
        frame.write(index, &std::mem::take(basins), output)
    })
}

impl<'a> Frame<'a> {
    pub(super) fn new(
        job: &'a Job<'a>,
        inputs: &'a [Stream],
        tiling: &'a Tiling,
        frame: &Region,
        layout: &'a Layout,
    ) -> Self {
        Self {
            job,
            inputs,
            grid: BoxGrid::new(tiling, frame, BlockIds::new(job, KIND_COUNT)),
            layout,
        }
    }

    fn read<H: Height>(&self, index: u32) -> Result<Relief<H>> {
        let &Self { job, inputs, ref grid, layout } = self;
        let task = grid.task(index);
        let marker_dtype = inputs[1].metadata.dtype;
        let width = task.shape()[X];
        let mut relief = Relief::new(layout, Changes::new(layout, grid, index));
        let open = |input| (TaskReader::new(job, input, grid.tiling), Buffer::default());
        let mut readers = Vec::from_iter(inputs.iter().map(open));
        for batch in grid.tiling.batches(&task) {
            for ((reader, bytes), input) in readers.iter_mut().zip(inputs) {
                bytes.resize(batch.len() * input.metadata.dtype.bytes());
                reader.read(&batch, bytes)?;
            }
            let heights: &[H::Float] = bytemuck::cast_slice(&readers[0].1);
            for (row, start) in layout.rows(&task, &batch).enumerate() {
                let range = row * width..(row + 1) * width;
                let mask = readers.get(2).map(|(_, marks)| &marks[range.clone()]);
                job.kernels.vectorize(
                    #[inline(always)]
                    || relief.fill(start, &heights[range.clone()], mask),
                );
                with_sample!(marker_dtype, T => {
                    let markers = &bytemuck::cast_slice::<u8, T>(&readers[1].1)[range];
                    add_markers(&mut relief, start, markers);
                });
            }
            job.advance(batch.len())?;
        }
        Ok(relief)
    }

    fn write(&self, index: u32, basins: &Basins, output: SharedOutput<'_>) -> Result<()> {
        let task = self.grid.task(index);
        let dtype = output.shape.dtype;
        output.writer(self.grid.tiling)?.write(&task, |layer, bytes| {
            let rows = bytes.chunks_mut(layer.shape()[X] * dtype.bytes());
            for (start, row) in self.layout.rows(&task, layer).zip(rows) {
                with_bits!(dtype, B => {
                    basins.paint(start, bytemuck::cast_slice_mut(row), |bits| bits as B);
                });
            }
            self.job.advance(layer.len())
        })
    }
}

/// Adds the voxels of a row of `markers` that are not zero. It starts at the place `start`.
fn add_markers<H: Height, T: Sample + Pod>(relief: &mut Relief<H>, start: usize, markers: &[T]) {
    for (first, stretch) in (start..).step_by(STRETCH_LEN).zip(markers.chunks(STRETCH_LEN)) {
        if is_zero(bytemuck::cast_slice(stretch)) {
            continue;
        }
        for (place, &marker) in (first..).zip(stretch) {
            if marker != T::default() {
                relief.add_marker(place, bits_of(marker));
            }
        }
    }
}
