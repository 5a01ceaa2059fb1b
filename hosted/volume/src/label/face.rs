//! The layer of a block that borders another: a face, an edge or a corner.
//!
//! The two layers that meet have the same shape, because the grid is regular. The forest of the
//! later block gets both.

use super::runs::{Runs, row_steps, step_row};
use super::values::Equality;
use crate::engine::Direction;

/// The layer of a block of `shape` that lies in `direction`.
pub(super) struct Layer {
    pub(super) shape: [usize; 3],
    pub(super) direction: Direction,
}

impl Layer {
    fn range(&self, axis: usize) -> std::ops::Range<usize> {
        match self.direction[axis] {
            0 => 0..self.shape[axis],
            1.. => self.shape[axis] - 1..self.shape[axis],
            _ => 0..1,
        }
    }

    /// Lists the layer's rows, as the indices of the block's runs that reach into the layer.
    pub(super) fn rows(&self, runs: Runs<'_>) -> impl Iterator<Item = std::ops::Range<usize>> {
        let rows =
            self.range(0).flat_map(move |z| self.range(1).map(move |y| z * self.shape[1] + y));
        rows.map(move |row| {
            let all = runs.of_row(row);
            let width = self.shape[2] as u32;
            match self.direction[2] {
                _ if all.is_empty() => all,
                0 => all,
                1.. => all.end - usize::from(runs.spans[all.end - 1][1] == width)..all.end,
                _ => all.start..all.start + usize::from(runs.spans[all.start][0] == 0),
            }
        })
    }

    /// Returns the layer as a message: its depth and height, its row starts, its spans, each run's
    /// node, and each run's value if it has one.
    pub(super) fn encode(
        &self,
        runs: Runs<'_>,
        node_of: impl Fn(usize) -> u32,
        tag: u32,
    ) -> Vec<u32> {
        let (depth, height) = (self.range(0).len(), self.range(1).len());
        let run_count: usize = self.rows(runs).map(|row| row.len()).sum();
        let header = [tag, depth as u32, height as u32, 0];
        let runs_len = run_word_count(!runs.values.is_empty()) * run_count;
        let mut words = Vec::with_capacity(header.len() + depth * height + runs_len);
        words.extend(header);
        let mut row_end = 0;
        for row in self.rows(runs) {
            row_end += row.len() as u32;
            words.push(row_end);
        }
        for run in self.rows(runs).flatten() {
            words.extend(if self.direction[2] == 0 { runs.spans[run] } else { [0, 1] });
        }
        words.extend(self.rows(runs).flatten().map(node_of));
        if !runs.values.is_empty() {
            words.extend(self.rows(runs).flatten().flat_map(|run| runs.values[run]));
        }
        words
    }
}

/// Returns the words of a message for each run.
pub(super) fn run_word_count(has_values: bool) -> usize {
    const SPAN_AND_NODE_WORD_COUNT: usize = 3;
    const VALUE_WORD_COUNT: usize = 2;
    SPAN_AND_NODE_WORD_COUNT + if has_values { VALUE_WORD_COUNT } else { 0 }
}

/// A layer as its receiver reads it.
pub(super) struct Face<'a> {
    rows: [usize; 2],
    runs: Runs<'a>,
    nodes: &'a [u32],
}

impl<'a> Face<'a> {
    /// Reads what [`Layer::encode`] wrote.
    pub(super) fn decode(words: &'a [u32]) -> Self {
        let rows = [words[1] as usize, words[2] as usize];
        let (row_starts, rest) = words[3..].split_at(rows[0] * rows[1] + 1);
        let run_count = row_starts[rows[0] * rows[1]] as usize;
        let (spans, rest) = rest.split_at(2 * run_count);
        let (nodes, values) = rest.split_at(run_count);
        Self {
            rows,
            runs: Runs { row_starts, spans: spans.as_chunks().0, values: values.as_chunks().0 },
            nodes,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Calls `join` with the nodes of each two runs that touch, ours first. `other` lies in
    /// `direction`, which uses up some of the `reach`.
    pub(super) fn for_each_touch(
        &self,
        other: &Self,
        direction: Direction,
        reach: u32,
        equality: Option<&Equality>,
        mut join: impl FnMut(u32, u32),
    ) {
        let steps = row_steps(reach, direction.map(|step| step == 0));
        for row in 0..self.rows[0] * self.rows[1] {
            for &(step, contact) in &steps {
                if let Some(other_row) =
                    step_row([row / self.rows[1], row % self.rows[1]], step, self.rows)
                {
                    let join =
                        |ours: usize, theirs: usize| join(self.nodes[ours], other.nodes[theirs]);
                    self.runs.for_each_touch(row, &other.runs, other_row, contact, equality, join);
                }
            }
        }
    }
}

/// Names a layer by the direction from the later block to the earlier, and by which of the two it
/// belongs to. Sorted by tag, the layers that meet are adjacent.
pub(super) fn tag(direction: Direction, side: u32) -> u32 {
    2 * direction.iter().fold(0, |code, step| 3 * code + (step + 1) as u32) + side
}
