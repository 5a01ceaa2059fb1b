//! The minimum, maximum or sum of a window that slides along one axis.
//!
//! Along y and z this is the method of van Herk, Gil and Werman. The axis is cut into *segments* as
//! long as the window. A window is then the end of one segment and the start of the next, and costs
//! three operations whatever its size. The segments are counted from the edge of the volume, so a
//! sum is rounded in the same way in any tile.
//!
//! Along x the lanes of a vector are neighbours, which that method cannot use. A minimum or maximum
//! doubles its window there in each vector pass, and a sum goes through the segments one by one.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gabion::Result;
use gabion_accel::steps::{self, Addition, Maximum, Minimum, Reduction};
use gabion_accel::{Kernels, Sample};

use crate::dtype::with_sample;
use crate::region::voxel_count;
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduce {
    Minimum,
    Maximum,
    /// The sum, which is only for float64.
    Sum,
}

#[derive(Debug)]
pub(super) struct Sliding {
    pub(super) name: &'static str,
    pub(super) axis: usize,
    pub(super) size: usize,
    /// Whether a window of an even size reaches further forward, and not back.
    pub(super) is_mirrored: bool,
    pub(super) mode: Mode,
    pub(super) reduce: Reduce,
    pub(super) dtype: Dtype,
}

/// The kernels of one reduction and type, on the bytes of rows.
#[derive(Clone, Copy)]
struct RowKernels {
    combine: fn(&[u8], &[u8], &mut [u8]),
    accumulate: fn(&[u8], &mut [u8]),
}

impl RowKernels {
    fn new(reduce: Reduce, dtype: Dtype) -> Self {
        match reduce {
            Reduce::Minimum => with_sample!(dtype, T => Self::of::<T, Minimum>()),
            Reduce::Maximum => with_sample!(dtype, T => Self::of::<T, Maximum>()),
            Reduce::Sum => Self::of::<f64, Addition>(),
        }
    }

    fn of<T: Sample + Pod, R: Reduction<T>>() -> Self {
        Self {
            combine: |first, second, out| {
                let (first, second) = (cast_slice(first), cast_slice(second));
                steps::combine::<T, R>(Kernels::best(), first, second, cast_slice_mut(out));
            },
            accumulate: |values, totals| {
                let values = cast_slice(values);
                let totals = cast_slice_mut(totals);
                steps::accumulate::<T, R>(Kernels::best(), values, totals);
            },
        }
    }
}

/// The state of a window that slides across rows.
struct Segments<'a> {
    kernels: RowKernels,
    size: usize,
    /// The reduction of the rows of the next segment that the window has reached.
    prefix: &'a mut [u8],
    /// For each row of the current segment, the reduction of it and those after it.
    suffixes: &'a mut [u8],
}

impl Segments<'_> {
    fn suffix_range(&self, phase: usize) -> Range<usize> {
        phase * self.prefix.len()..(phase + 1) * self.prefix.len()
    }

    /// Sets `out` to the reduction of the window that starts at the row `phase` of its segment.
    /// `row` gives its rows. `follows` says whether the last call had the window before it.
    fn reduce<'r>(
        &mut self,
        phase: usize,
        follows: bool,
        row: impl Fn(usize) -> &'r [u8],
        out: &mut [u8],
    ) {
        let own_count = self.size - phase;
        let mut first_new = self.size - 1;
        if phase == 0 || !follows {
            let last = self.suffix_range(self.size - 1);
            self.suffixes[last].copy_from_slice(row(own_count - 1));
            for index in (0..own_count - 1).rev() {
                let Range { start, end } = self.suffix_range(phase + index);
                let (own, later) = self.suffixes.split_at_mut(end);
                (self.kernels.combine)(row(index), later, &mut own[start..]);
            }
            first_new = own_count;
        }
        for index in first_new..self.size {
            if index == own_count {
                self.prefix.copy_from_slice(row(index));
            } else {
                (self.kernels.accumulate)(row(index), self.prefix);
            }
        }
        let suffix = &self.suffixes[self.suffix_range(phase)];
        if phase == 0 {
            out.copy_from_slice(suffix);
        } else {
            (self.kernels.combine)(suffix, self.prefix, out);
        }
    }
}

impl Sliding {
    /// Returns where the window of a tile's first voxel starts in its input.
    fn lead(&self) -> usize {
        usize::from(self.is_mirrored && self.size.is_multiple_of(2))
    }

    /// Returns where the window of a tile's first voxel starts in its segment.
    fn first_phase(&self, output: &Tile<'_>) -> usize {
        (output.corner()[self.axis] % self.size as u64) as usize
    }

    fn across_rows(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let shape = output.shape();
        let axis = self.axis;
        let kernels = RowKernels::new(self.reduce, self.dtype);
        let row_bytes = shape[2] * self.dtype.bytes();
        // Along z each row keeps its state for the next tile. Along y the planes share one.
        let is_continued = axis == 0 && input.is_continued();
        let first_phase = self.first_phase(output);
        for other in 0..shape[1 - axis] {
            let state_start = if axis == 0 { other * (self.size + 1) * row_bytes } else { 0 };
            let (prefix, suffixes) = scratch[state_start..].split_at_mut(row_bytes);
            let mut segments = Segments { kernels, size: self.size, prefix, suffixes };
            let row_at = |place: usize| if axis == 0 { [place, other] } else { [other, place] };
            for place in 0..shape[axis] {
                let row = |index: usize| {
                    let [z, y] = row_at(self.lead() + place + index);
                    input.row_bytes(z, y)
                };
                let [z, y] = row_at(place);
                let phase = (first_phase + place) % self.size;
                segments.reduce(phase, place > 0 || is_continued, row, output.row_bytes_mut(z, y));
            }
        }
    }

    fn along_rows(&self, input: &Window<'_>, output: &mut Tile<'_>, scratch: &mut [u8]) {
        let [depth, height, _] = output.shape();
        let first_phase = self.first_phase(output);
        let kernels = RowKernels::new(self.reduce, self.dtype);
        for z in 0..depth {
            for y in 0..height {
                let row = &input.row_bytes(z, y)[self.lead() * self.dtype.bytes()..];
                if self.reduce == Reduce::Sum {
                    let row = cast_slice(row);
                    let scratch = cast_slice_mut(scratch);
                    self.add_along(row, first_phase, scratch, output.row_mut(z, y));
                } else {
                    self.double_along(kernels, row, scratch, output.row_bytes_mut(z, y));
                }
            }
        }
    }

    /// Finds the minimum or the maximum of each window from two shorter ones, which may overlap.
    fn double_along(&self, kernels: RowKernels, row: &[u8], scratch: &mut [u8], out: &mut [u8]) {
        let (mut current, mut next) = scratch.split_at_mut(row.len());
        let voxel_bytes = self.dtype.bytes();
        let mut span = 1;
        while 2 * span < self.size {
            let source = if span == 1 { row } else { &*current };
            let result_bytes = row.len() - (2 * span - 1) * voxel_bytes;
            (kernels.combine)(source, &source[span * voxel_bytes..], &mut next[..result_bytes]);
            (current, next) = (next, current);
            span *= 2;
        }
        let source = if span == 1 { row } else { &*current };
        (kernels.combine)(source, &source[(self.size - span) * voxel_bytes..], out);
    }

    /// Adds up each window of `row`. The first starts at the place `first_phase` of its segment.
    fn add_along(&self, row: &[f64], first_phase: usize, scratch: &mut [f64], out: &mut [f64]) {
        let (suffixes, prefixes) = scratch.split_at_mut(row.len());
        let (mut start, mut end) = (0, self.size - first_phase);
        while start < row.len() {
            let segment = start..end.min(row.len());
            let (mut prefix, mut suffix) = (0.0, 0.0);
            for (forward, backward) in segment.clone().zip(segment.rev()) {
                // A prefix leaves out its own voxel, so that a whole segment is not added twice.
                prefixes[forward] = prefix;
                prefix += row[forward];
                suffix += row[backward];
                suffixes[backward] = suffix;
            }
            prefixes[end.min(row.len())] = if end > row.len() { prefix } else { 0.0 };
            (start, end) = (end, end + self.size);
        }
        steps::combine::<f64, Addition>(Kernels::best(), suffixes, &prefixes[self.size..], out);
    }
}

impl LocalStep for Sliding {
    fn name(&self) -> &str {
        self.name
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let mut halo = [0; 3];
        halo[self.axis] = self.size as u64 / 2;
        Ok(Stencil::new(self.dtype).halo(halo).modes([self.mode; 3]).with_fixed_cost())
    }

    fn scratch_bytes(&self, [_, height, width]: [u64; 3]) -> u64 {
        let size = self.size as u64;
        let voxel_bytes = self.dtype.bytes() as u64;
        match self.axis {
            0 => voxel_count(&[height, size + 1, width, voxel_bytes]),
            1 => voxel_count(&[size + 1, width, voxel_bytes]),
            _ => 2 * (width + size + 1) * voxel_bytes,
        }
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        match self.axis {
            2 => self.along_rows(&inputs[0], output, scratch),
            _ => self.across_rows(&inputs[0], output, scratch),
        }
        Ok(())
    }
}
