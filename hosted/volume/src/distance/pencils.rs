//! Exchanges the arrays of a row of boxes for *pencils*: bundles of lines that go through all of
//! them.
//!
//! Each box [scatters](Pencils::scatter) its array. In the next round some boxes of the row
//! [change](Pencils::change) a pencil each, and in the round after that each box
//! [gathers](Pencils::gather) its array again.

use std::ops::Range;

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::{BlockId, Context};

use crate::engine::BlockIds;
use crate::region::{flatten, unflatten};

/// A box does not cut its array into pieces much shorter than this.
const MIN_PIECE_LEN: u64 = 8 << 10;

/// The lines of an array in C order along one of its axes.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub(super) count: usize,
    pub(super) len: usize,
    /// The distance from one value of a line to the next.
    stride: usize,
}

impl Lines {
    pub(super) fn new(shape: [usize; 3], axis: usize) -> Self {
        let stride = shape[axis + 1..].iter().product();
        Self { count: shape[..axis].iter().product::<usize>() * stride, len: shape[axis], stride }
    }

    /// Returns where the first value of the line with this `index` lies.
    fn start(self, index: usize) -> usize {
        index / self.stride * self.stride * self.len + index % self.stride
    }

    fn read<V: Copy>(self, array: &[V], index: usize, line: &mut [V]) {
        let values = array[self.start(index)..].iter().step_by(self.stride);
        for (to, &value) in line.iter_mut().zip(values) {
            *to = value;
        }
    }

    fn write<V: Copy>(self, array: &mut [V], index: usize, line: &[V]) {
        for (to, &value) in array[self.start(index)..].iter_mut().step_by(self.stride).zip(line) {
            *to = value;
        }
    }

    /// Has `change` work on each line of `array`.
    pub(super) fn change<V: Pod>(self, array: &mut [V], mut change: impl FnMut(&mut [V])) {
        if self.stride == 1 {
            return array.chunks_mut(self.len).for_each(change);
        }
        let mut line = vec![V::zeroed(); self.len];
        for index in 0..self.count {
            self.read(array, index, &mut line);
            change(&mut line);
            self.write(array, index, &line);
        }
    }
}

/// Returns how many pencils a row of `box_count` boxes makes of `line_count` lines, which are `len`
/// long in a whole box.
pub(super) fn pencil_count(line_count: u64, len: u64, box_count: u64) -> u64 {
    line_count.saturating_mul(len).div_ceil(MIN_PIECE_LEN).min(box_count).min(line_count).max(1)
}

/// One box's part in the exchange along an axis.
pub(super) struct Pencils {
    pub(super) ids: BlockIds,
    /// The boxes along each axis.
    pub(super) counts: [u64; 3],
    pub(super) axis: usize,
    /// This box's index.
    pub(super) index: u32,
    pub(super) lines: Lines,
    /// The length of the lines in a box that is not the last.
    pub(super) whole_len: u64,
}

impl Pencils {
    /// Returns the lines of the pencil that the box at this `place` of the row works on.
    fn lines_of(&self, place: u64) -> Range<usize> {
        let line_count = self.lines.count as u64;
        let count = pencil_count(line_count, self.whole_len, self.counts[self.axis]);
        let first_of = |place: u64| (place.min(count) * line_count / count) as usize;
        first_of(place)..first_of(place + 1)
    }

    /// Lists each pencil's block and lines, in order.
    fn pencils(&self) -> impl Iterator<Item = (BlockId, Range<usize>)> {
        let pencil_at = |place: u64| {
            let mut other = unflatten(self.index.into(), self.counts);
            other[self.axis] = place;
            (self.ids.id(0, flatten(other, self.counts) as u32), self.lines_of(place))
        };
        (0..).map(pencil_at).take_while(|(_, lines)| !lines.is_empty())
    }

    pub(super) fn scatter<V: Pod>(&self, array: &[V], context: &mut Context<'_>) -> Result<()> {
        for (block, indices) in self.pencils() {
            context.send_with(block, indices.len() * self.lines.len, |piece: &mut [V]| {
                for (index, line) in indices.zip(piece.chunks_mut(self.lines.len)) {
                    self.lines.read(array, index, line);
                }
            })?;
        }
        Ok(())
    }

    /// Has `change` work on each whole line of this box's pencil, and sends the pieces back.
    pub(super) fn change<V: Pod + Send + Sync>(
        &self,
        context: &mut Context<'_>,
        mut change: impl FnMut(&mut [V]),
    ) -> Result<()> {
        let line_count = self.lines_of(unflatten(self.index.into(), self.counts)[self.axis]).len();
        let mut pieces = Vec::new();
        for message in context.messages()? {
            let message = message?;
            pieces.push((message.sender().block(), message.into_vec::<V>()?));
        }
        let mut line = Vec::new();
        for index in 0..line_count {
            let own = |piece: &[V]| {
                let len = piece.len() / line_count;
                index * len..(index + 1) * len
            };
            line.clear();
            for (_, piece) in &pieces {
                line.extend_from_slice(&piece[own(piece)]);
            }
            change(&mut line);
            let mut rest = &line[..];
            for (_, piece) in &mut pieces {
                let range = own(piece);
                let (values, later) = rest.split_at(range.len());
                piece[range].copy_from_slice(values);
                rest = later;
            }
        }
        pieces.into_iter().try_for_each(|(block, piece)| context.send(block, piece))
    }

    pub(super) fn gather<V: Pod>(&self, context: &mut Context<'_>) -> Result<Vec<V>> {
        let mut array = vec![V::zeroed(); self.lines.count * self.lines.len];
        let mut next_index = 0;
        context.receive(|_, piece: &[V]| {
            for line in piece.chunks(self.lines.len) {
                self.lines.write(&mut array, next_index, line);
                next_index += 1;
            }
        })?;
        assert_eq!(next_index, self.lines.count);
        Ok(array)
    }
}
