//! What one block needs in each pass.
//!
//! The planner is told the worst case: a checkerboard, with a component for every second voxel. A
//! pass then sets aside only what a block's real runs need, so ordinary data spills less.

use super::face::run_word_count;
use super::forest::Forest;
use super::grid::Grid;
use super::notes::NOTES_BYTES;
use super::runs::Span;
use super::slab::{Node, Segment};
use super::values::ValueRuns;
use crate::engine::Direction;
use crate::region::voxel_count;

/// The memory that a slab keeps for each run: its component, and the fate of that.
const KEPT_RUN_BYTES: u64 = 5;
/// The memory of a run while it is labelled: what is kept, its span, and a component's size.
const RUN_BYTES: u64 = KEPT_RUN_BYTES + (size_of::<Span>() + size_of::<u32>()) as u64;
/// The bytes of a row in the message of a face.
const FACE_ROW_BYTES: u64 = 4;
const MESSAGE_HEADER_BYTES: u64 = 64;
/// Messages below 16 KiB are loaded together. A forest gets at most 54.
const SMALL_MESSAGES_BYTES: u64 = 54 << 14;
/// The memory of a segment: in a slab, in a forest, and in the notes of the block that counts it.
const SEGMENT_BYTES: u64 = 96;
/// The memory of the notes that a node gets in a round.
const NODE_NOTES_BYTES: u64 = 64;
/// What a slab sends is held twice: as it is built, and in its message.
const SENT_COPY_COUNT: u64 = 2;

/// The layer of a block that lies in one direction.
struct LayerSize {
    direction: Direction,
    row_count: u64,
    run_count: u64,
}

/// The needs of a block of one shape.
pub(super) struct Needs {
    shape: [u64; 3],
    layers: Vec<LayerSize>,
    segment_count: u64,
    periodic: [bool; 3],
    has_values: bool,
}

/// Returns the most runs in a row of this `width`.
fn most_runs_in(width: u64, has_values: bool) -> u64 {
    if has_values { width } else { width.div_ceil(2) }
}

impl Needs {
    pub(super) fn of(grid: &Grid, shape: [u64; 3]) -> Self {
        let has_values = grid.equality.is_some();
        let layer = |direction: Direction| {
            let [z, y, x] =
                [0, 1, 2].map(|axis| if direction[axis] == 0 { shape[axis] } else { 1 });
            LayerSize {
                direction,
                row_count: z * y,
                run_count: z * y * most_runs_in(x, has_values),
            }
        };
        let segment_count = shape[0] * shape[1] / grid.segment_row_count(shape);
        Self {
            shape,
            layers: grid.directions().map(layer).collect(),
            segment_count,
            periodic: grid.periodic,
            has_values,
        }
    }

    /// Returns the most memory that a slab has after it has been read.
    pub(super) fn voxels_bytes(&self) -> u64 {
        let [depth, height, width] = self.shape;
        if self.has_values {
            ValueRuns::RUN_BYTES * self.most_runs()
                + size_of::<u32>() as u64 * (depth * height + width + 1)
        } else {
            voxel_count(&self.shape) / u64::from(u8::BITS)
        }
    }

    /// Returns what a run takes in the message of a face.
    fn face_run_bytes(&self) -> u64 {
        (size_of::<u32>() * run_word_count(self.has_values)) as u64
    }

    /// Returns the voxels on all faces that have a neighbour.
    pub(super) fn face_len(&self) -> u64 {
        self.layers.iter().map(|layer| layer.run_count + layer.row_count).sum()
    }

    fn most_runs(&self) -> u64 {
        self.shape[0] * self.shape[1] * most_runs_in(self.shape[2], self.has_values)
    }

    fn most_nodes(&self, run_count: u64) -> u64 {
        run_count.min(self.layers.iter().map(|layer| layer.run_count).sum())
    }

    pub(super) fn segments_bytes(&self) -> u64 {
        SEGMENT_BYTES * self.segment_count
    }

    /// Returns the scratch memory for labelling a block that has `run_count` runs.
    pub(super) fn labelling_bytes(&self, run_count: u64) -> u64 {
        // A node, its copy in a message, and its run in the face that is being built.
        let node_bytes = SENT_COPY_COUNT * size_of::<Node>() as u64 + self.face_run_bytes();
        let rows_bytes = SENT_COPY_COUNT * FACE_ROW_BYTES * self.shape[0] * self.shape[1];
        // The list of segments also has room to grow.
        let segments_bytes =
            (SENT_COPY_COUNT + 1) * size_of::<Segment>() as u64 * self.segment_count.min(run_count);
        RUN_BYTES * run_count
            + rows_bytes
            + node_bytes * self.most_nodes(run_count)
            + segments_bytes
    }

    /// Returns the most that a forest can need, which is while it reads its faces.
    fn forest_bytes(&self) -> u64 {
        let node_count = self.most_nodes(self.most_runs());
        // Only across a periodic boundary can a step forward lead to an earlier block.
        let can_lead_back = |layer: &&LayerSize| {
            layer.direction < [0; 3]
                || (0..3).any(|axis| layer.direction[axis] > 0 && self.periodic[axis])
        };
        let face_bytes = |layer: &LayerSize| {
            FACE_ROW_BYTES * layer.row_count + self.face_run_bytes() * layer.run_count
        };
        let faces =
            self.layers.iter().filter(can_lead_back).flat_map(|layer| [face_bytes(layer); 2]);
        let own = [
            size_of::<Node>() as u64 * node_count,
            size_of::<Segment>() as u64 * self.segment_count,
        ];
        let messages = faces.chain(own).map(|bytes| bytes + MESSAGE_HEADER_BYTES);
        let all_bytes = messages.clone().sum::<u64>();
        let largest_bytes = messages.max().unwrap_or(0);
        let reload_bytes = all_bytes.min(largest_bytes + SMALL_MESSAGES_BYTES);
        // Later rounds bring a note for each node, which comes back from the disk in small pieces.
        let notes_bytes = SMALL_MESSAGES_BYTES.min(NODE_NOTES_BYTES * node_count) + NOTES_BYTES;
        Forest::NODE_BYTES * node_count
            + self.segments_bytes()
            + (all_bytes + reload_bytes).max(notes_bytes)
            + NOTES_BYTES
    }

    /// Returns the most that any pass can need, if reading takes `reading_bytes` and writing
    /// `writing_bytes` with labels of `label_bytes`.
    pub(super) fn worst_bytes(
        &self,
        reading_bytes: u64,
        writing_bytes: u64,
        label_bytes: u64,
    ) -> u64 {
        let run_count = self.most_runs();
        let labels_bytes = SENT_COPY_COUNT * size_of::<u64>() as u64 * self.most_nodes(run_count)
            + self.segments_bytes();
        let painting_bytes = ((KEPT_RUN_BYTES + label_bytes) * run_count + labels_bytes)
            .saturating_add(writing_bytes);
        let slab_bytes = reading_bytes.max(self.labelling_bytes(run_count)).max(painting_bytes);
        self.forest_bytes().max(slab_bytes.saturating_add(self.voxels_bytes()))
    }
}
