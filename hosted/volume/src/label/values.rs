//! The runs of a block whose voxels join only where their values are equal.

use bytemuck::Pod;
use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use gabion_accel::steps::find_run_ends;
use gabion_accel::{Kernels, Sample};

use crate::Dtype;
use crate::dtype::bits_of;

/// The bits of a voxel. They are two words, so that they can lie anywhere in a face's message.
pub(super) type Value = [u32; 2];

/// Which runs that touch are joined.
#[derive(Clone, Copy, Debug)]
pub(super) struct Equality {
    pub(super) dtype: Dtype,
    /// The bits of a value whose voxels join only by their faces.
    pub(super) faces_only: Option<u64>,
}

impl Equality {
    /// Returns whether voxels with these values join, if their places differ along `axis_count`
    /// axes.
    #[inline(always)]
    pub(super) fn joins(&self, ours: Value, theirs: Value, axis_count: u32) -> bool {
        if ours != theirs {
            return false;
        }
        let bits: u64 = bytemuck::cast(ours);
        match self.dtype {
            Dtype::F32 => !f32::from_bits(bits as u32).is_nan(),
            Dtype::F64 => !f64::from_bits(bits).is_nan(),
            _ => axis_count == 1 || self.faces_only != Some(bits),
        }
    }
}

/// The runs of equal values that are not zero. Unlike those of a mask, they may be adjacent.
#[derive(Default)]
pub(super) struct ValueRuns {
    /// Where each row's runs start, and then where the last row's end.
    pub(super) row_starts: Vec<u32>,
    /// The start and the end of each run.
    pub(super) ends: Vec<u32>,
    pub(super) values: Vec<Value>,
}

impl ValueRuns {
    /// The memory of one run.
    pub(super) const RUN_BYTES: u64 = 16;

    /// Creates the runs of a block of `len` voxels in `row_count` rows, before its first row.
    pub(super) fn new(len: usize, row_count: usize) -> Self {
        let mut row_starts = Vec::with_capacity(row_count + 1);
        row_starts.push(0);
        Self { row_starts, ends: Vec::with_capacity(2 * len), values: Vec::with_capacity(len) }
    }

    /// Adds `rows` of this `width`.
    pub(super) fn add_rows<T: Sample + Pod>(&mut self, kernels: Kernels, rows: &[T], width: usize) {
        let mut ends = vec![0; width];
        for row in rows.chunks(width) {
            let count = find_run_ends(kernels, row, &mut ends);
            let mut start = 0;
            for &end in &ends[..count] {
                let value = row[start as usize];
                if value != T::default() {
                    self.ends.extend([start, end]);
                    self.values.push(bytemuck::cast(bits_of(value)));
                }
                start = end;
            }
            self.row_starts.push(self.values.len() as u32);
        }
    }

    /// Gives back the room that its runs have not taken.
    pub(super) fn finish(&mut self) {
        self.ends.shrink_to_fit();
        self.values.shrink_to_fit();
    }

    /// Returns the starts and the ends of the runs of a `row`.
    pub(super) fn ends_of(&self, row: usize) -> &[u32] {
        &self.ends[2 * self.row_starts[row] as usize..2 * self.row_starts[row + 1] as usize]
    }
}

impl Spill for ValueRuns {
    fn memory_bytes(&self) -> u64 {
        self.row_starts.memory_bytes() + self.ends.memory_bytes() + self.values.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.row_starts)?;
        out.put_slice(&self.ends)?;
        out.put_slice(&self.values)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self {
            row_starts: input.take_vec()?,
            ends: input.take_vec()?,
            values: input.take_vec()?,
        })
    }
}
