//! Changes the type of the voxels.

use gabion::Result;
use gabion_accel::{Kernels, Sample};

use crate::dtype::with_sample;
use crate::error::argument;
use crate::{Dtype, LocalStep, Metadata, Stencil, Tile, Window};

/// Values pass through float64 this many at a time.
const PIECE_LEN: usize = 1024;
/// Adding this to a float64 of under 2^51 rounds it to an integer, which is then the sum's low
/// bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// A change of type. Values are rounded to even, and those beyond the type get its nearest. For an
/// integer type NaN becomes 0. Bool means "not zero".
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Cast {
    dtype: Dtype,
    range: Option<[f64; 2]>,
}

impl Cast {
    /// Creates the cast to `dtype`.
    pub fn to(dtype: Dtype) -> Self {
        Self { dtype, range: None }
    }

    /// First maps `low` to the least value of the type, and `high` to the greatest. For floats and
    /// bool those are 0 and 1. What lies beyond is clipped.
    pub fn range(self, low: f64, high: f64) -> Self {
        Self { range: Some([low, high]), ..self }
    }

    /// Maps the range onto the type's.
    #[inline(always)]
    fn stretch(&self, values: &mut [f64]) {
        let Some([low, high]) = self.range else { return };
        let [least, greatest] = self.dtype.range().map(|end| end as f64);
        for value in values {
            *value =
                ((*value - low) / (high - low) * (greatest - least) + least).clamp(least, greatest);
        }
    }

    /// Stores `values` as voxels in `bytes`.
    #[inline(always)]
    fn store(&self, values: &[f64], bytes: &mut [u8]) {
        #[inline(always)]
        fn map<T: bytemuck::Pod>(values: &[f64], bytes: &mut [u8], convert: impl Fn(f64) -> T) {
            for (to, &value) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(values) {
                *to = convert(value);
            }
        }
        let [least, greatest] = self.dtype.range().map(|end| end as f64);
        let limit = f64::from(f32::MAX);
        match self.dtype {
            Dtype::Bool if self.range.is_none() => {
                map(values, bytes, |value| u8::from(value != 0.0))
            }
            Dtype::F64 => map(values, bytes, |value| value),
            Dtype::F32 => map(values, bytes, |value| {
                (if value.is_finite() { value.clamp(-limit, limit) } else { value }) as f32
            }),
            Dtype::I64 => map(values, bytes, |value| value.round_ties_even() as i64),
            Dtype::U64 => map(values, bytes, |value| value.round_ties_even() as u64),
            narrow => with_sample!(narrow, T => map(values, bytes, |value| {
                let within = if value.is_nan() { 0.0 } else { value.clamp(least, greatest) };
                (within + ROUNDER).to_bits() as T
            })),
        }
    }
}

impl LocalStep for Cast {
    fn name(&self) -> &str {
        "cast"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        if self.range.is_some_and(|[low, high]| !(high - low).is_normal()) {
            return Err(argument("the ends of the range must be finite, and differ"));
        }
        Ok(Stencil::new(self.dtype).keeps_labels(self.range.is_none() && !self.dtype.is_float()))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let input = &inputs[0];
        let kernels = Kernels::best();
        let to_bytes = self.dtype.bytes();
        let from = input.dtype();
        let keeps_bytes = from == self.dtype || (from == Dtype::Bool && to_bytes == 1);
        // A float64 would not hold every 64-bit integer.
        let stays_wide =
            matches!((from, self.dtype), (Dtype::I64, Dtype::U64) | (Dtype::U64, Dtype::I64));
        let mut reals = [0.0; PIECE_LEN];
        output.map_bytes_from(input, |source, target| match self.range {
            None if keeps_bytes => target.copy_from_slice(source),
            None if stays_wide => {
                change_sign(from, bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target))
            }
            _ => {
                let pieces = source.chunks(PIECE_LEN * from.bytes());
                for (source, target) in pieces.zip(target.chunks_mut(PIECE_LEN * to_bytes)) {
                    let reals = &mut reals[..target.len() / to_bytes];
                    from.convert_to_reals(kernels, source, reals);
                    kernels.vectorize(
                        #[inline(always)]
                        || {
                            self.stretch(reals);
                            self.store(reals, target);
                        },
                    );
                }
            }
        });
        Ok(())
    }
}

/// Turns int64 into uint64, or back. Values with the highest bit set fit only one of them.
fn change_sign(from: Dtype, source: &[i64], target: &mut [i64]) {
    let nearest = if from == Dtype::I64 { 0 } else { i64::MAX };
    for (to, &bits) in target.iter_mut().zip(source) {
        *to = if bits < 0 { nearest } else { bits };
    }
}

impl Dtype {
    /// Sets `reals` to the nearest float64 of each voxel in `bytes`.
    pub(crate) fn convert_to_reals(self, kernels: Kernels, bytes: &[u8], reals: &mut [f64]) {
        fn convert<T: Sample + bytemuck::Pod>(kernels: Kernels, bytes: &[u8], reals: &mut [f64]) {
            kernels.convert::<T, f64>(bytemuck::cast_slice(bytes), reals);
        }
        with_sample!(self, T => convert::<T>(kernels, bytes, reals));
    }
}
