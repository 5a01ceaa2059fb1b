//! The median of a box. Of an even number of voxels it is the upper of the two in the middle.

use std::array::from_fn;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::steps::{self, Key, KeyWindows, SELECTION_LEN};
use gabion_accel::{Kernels, Sample};

use crate::dtype::with_sample;
use crate::error::argument;
use crate::region::voxel_count;
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};

/// The time for a voxel grows with its box.
const MAX_BOX_LEN: u64 = 1 << 20;
/// The time that a selection takes for each byte of a box.
const SELECTION_BYTE_NS: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Median {
    sizes: [usize; 3],
    mode: Mode,
}

impl Median {
    pub(super) fn new(sizes: [u64; 3], mode: Mode) -> Result<Self> {
        if voxel_count(&sizes) > MAX_BOX_LEN {
            return Err(argument(format!("a box has at most {MAX_BOX_LEN} voxels")));
        }
        Ok(Self { sizes: sizes.map(|size| size as usize), mode })
    }

    fn row_count(&self) -> usize {
        self.sizes[0] * self.sizes[1]
    }

    fn box_len(&self) -> usize {
        self.row_count() * self.sizes[2]
    }

    /// Returns whether a network of comparisons serves its box.
    fn has_network(&self) -> bool {
        self.sizes[2] == 3 && [3, 9].contains(&self.row_count())
    }

    /// Returns the row with this `index` of the boxes of the row `[z, y]`.
    fn row<'a, T: Pod>(&self, input: &Window<'a>, [z, y]: [usize; 2], index: usize) -> &'a [T] {
        input.row(z + index / self.sizes[1], y + index % self.sizes[1])
    }

    /// Filters with boxes of three or nine rows of three.
    fn by_network<T: Sample + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>) {
        let kernels = Kernels::best();
        let [depth, height, _] = output.shape();
        for z in 0..depth {
            for y in 0..height {
                let row = |index| self.row::<T>(input, [z, y], index);
                if self.row_count() == 9 {
                    steps::median_of_27(kernels, from_fn(row), output.row_mut(z, y));
                } else {
                    steps::median_of_9(kernels, from_fn(row), output.row_mut(z, y));
                }
            }
        }
    }

    /// Filters with any boxes. `K` holds the key of a `T`, and the number of voxels in a box.
    fn by_selection<T: Sample + Pod, K: Key + Pod>(
        &self,
        input: &Window<'_>,
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) {
        let kernels = Kernels::best();
        let [depth, height, width] = output.shape();
        let row_len = SELECTION_LEN + self.sizes[2] - 1;
        let keys: &mut [K] = &mut bytemuck::cast_slice_mut(scratch)[..self.row_count() * row_len];
        let [rank, box_len] = [self.box_len() / 2, self.box_len()].map(|n| K::from_key(n as u64));
        // The greatest key of a float is that of a NaN.
        let nan_key = K::from_key(u64::MAX);
        let bit_count = 8 * size_of::<T>() as u32;
        let key_of = |value: T| match value.partial_cmp(&value) {
            Some(_) => K::from_key(value.to_key()),
            None => nan_key,
        };
        for [z, y] in (0..depth).flat_map(|z| (0..height).map(move |y| [z, y])) {
            for start in (0..width).step_by(SELECTION_LEN) {
                for (index, row_keys) in keys.chunks_mut(row_len).enumerate() {
                    let values = &self.row::<T>(input, [z, y], index)[start..];
                    for (key, &value) in row_keys.iter_mut().zip(values) {
                        *key = key_of(value);
                    }
                }
                let windows = KeyWindows { keys, width: self.sizes[2] };
                let mut medians = steps::select(kernels, windows, rank, bit_count);
                if input.dtype().is_float() {
                    let number_counts = steps::count_below(kernels, windows, nan_key);
                    for (median, count) in medians.iter_mut().zip(number_counts) {
                        if count < box_len {
                            *median = nan_key;
                        }
                    }
                }
                for (voxel, median) in output.row_mut(z, y)[start..].iter_mut().zip(medians) {
                    *voxel = T::from_key(median.to_key());
                }
            }
        }
    }
}

impl LocalStep for Median {
    fn name(&self) -> &str {
        "median"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        let halo = self.sizes.map(|size| size as u64 / 2);
        let stencil = Stencil::new(input.dtype).halo(halo).modes([self.mode; 3]);
        if self.has_network() {
            return Ok(stencil);
        }
        let box_bytes = self.box_len() * input.dtype.bytes();
        Ok(stencil.with_cost_ns(SELECTION_BYTE_NS * box_bytes as f64))
    }

    /// Returns the keys of the boxes that are searched at once.
    fn scratch_bytes(&self, _: [u64; 3]) -> u64 {
        (self.row_count() * (SELECTION_LEN + self.sizes[2]) * size_of::<u64>()) as u64
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let input = &inputs[0];
        let dtype = output.dtype();
        if self.has_network() {
            with_sample!(dtype, T => self.by_network::<T>(input, output));
            return Ok(());
        }
        let is_small = self.box_len() <= u16::MAX.into();
        let select = match dtype {
            Dtype::Bool | Dtype::U8 if is_small => Self::by_selection::<u8, u16>,
            Dtype::I8 if is_small => Self::by_selection::<i8, u16>,
            Dtype::U16 if is_small => Self::by_selection::<u16, u16>,
            Dtype::I16 if is_small => Self::by_selection::<i16, u16>,
            Dtype::Bool | Dtype::U8 => Self::by_selection::<u8, u32>,
            Dtype::I8 => Self::by_selection::<i8, u32>,
            Dtype::U16 => Self::by_selection::<u16, u32>,
            Dtype::I16 => Self::by_selection::<i16, u32>,
            Dtype::U32 => Self::by_selection::<u32, u32>,
            Dtype::I32 => Self::by_selection::<i32, u32>,
            Dtype::F32 => Self::by_selection::<f32, u32>,
            Dtype::U64 => Self::by_selection::<u64, u64>,
            Dtype::I64 => Self::by_selection::<i64, u64>,
            Dtype::F64 => Self::by_selection::<f64, u64>,
        };
        select(self, input, output, scratch);
        Ok(())
    }
}
