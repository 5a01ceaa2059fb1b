//! Replaces each box of voxels by one.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::Sample;

use crate::chain::{Operation, Walk};
use crate::dtype::with_sample;
use crate::engine::Stream;
use crate::metadata::Resampling;
use crate::region::voxel_count;
use crate::{Dtype, LocalStep, Metadata, Stencil, Step, Tile, VolumeError, Window};

/// What stands for a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// The mean. That of integers is rounded to even.
    Mean,
    /// The most frequent value, and of several the least.
    Mode,
    /// The greatest value, or NaN if there is one.
    Max,
    /// The value of the first voxel.
    First,
}

impl FromStr for Method {
    type Err = VolumeError;

    fn from_str(name: &str) -> Result<Self, VolumeError> {
        match &*name.trim().to_ascii_lowercase() {
            "mean" => Ok(Self::Mean),
            "mode" => Ok(Self::Mode),
            "max" => Ok(Self::Max),
            "first" => Ok(Self::First),
            _ => Err(VolumeError::Argument("the methods are mean, mode, max and first".into())),
        }
    }
}

/// Makes a volume smaller by whole factors. The boxes at the far edges may be smaller than the
/// others. The type stays, and the voxel size and the origin follow.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Downsample {
    factors: Vec<u64>,
    method: Option<Method>,
}

impl Downsample {
    /// Creates the step with one factor for all spatial axes, or one for each.
    pub fn new(factors: impl Into<Vec<u64>>) -> Self {
        Self { factors: factors.into(), method: None }
    }

    /// Sets what stands for a box. The default is the mode for masks and labels, and else the mean.
    pub fn method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Returns the step from one level of a pyramid to the next.
    pub(crate) fn for_pyramid(factor: [u64; 3], dtype: Dtype, is_labels: bool) -> Boxes {
        let method = if is_labels || dtype == Dtype::Bool { Method::Mode } else { Method::Mean };
        Boxes { factor, method }
    }

    /// Takes every so many voxels of `input`, from the first on.
    pub(crate) fn stride(input: Stream, steps: [u64; 3]) -> Result<Stream> {
        Boxes { factor: steps, method: Method::First }.apply_to(input)
    }
}

impl Operation for Downsample {
    fn name(&self) -> &str {
        "downsample"
    }

    fn input_need(&self, own_need: u64) -> u64 {
        let factors =
            if let [factor] = self.factors[..] { &[factor; 3] } else { &self.factors[..] };
        own_need.saturating_mul(voxel_count(factors))
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let metadata = &input.metadata;
        let factor = metadata.spread(&self.factors, 1, "factors")?;
        let usual = Self::for_pyramid(factor, metadata.dtype, metadata.is_labels);
        Boxes { factor, method: self.method.unwrap_or(usual.method) }.apply_to(input)
    }
}

impl From<Downsample> for Step {
    fn from(downsample: Downsample) -> Self {
        Self(Arc::new(downsample))
    }
}

#[derive(Debug)]
pub(crate) struct Boxes {
    factor: [u64; 3],
    method: Method,
}

impl Boxes {
    fn apply_to(self, input: Stream) -> Result<Stream> {
        let mut metadata = input.metadata.clone();
        let Self { factor, method } = self;
        let mut result = input.then(Self { factor, method })?;
        // A new voxel then lies on the first of its box, and not in the middle.
        if method == Method::First {
            let resampling = |step: u64| Resampling { first: 0.0, step: step as f64 };
            metadata.resample(result.metadata.full_shape(), factor.map(resampling));
            result.metadata.geometry = metadata.geometry;
        }
        Ok(result)
    }

    /// Returns the input that the voxel at `index` stands for along `axis`, in a window of this
    /// `len`.
    #[inline(always)]
    fn range(&self, axis: usize, index: usize, len: usize) -> Range<usize> {
        let factor = self.factor[axis] as usize;
        index * factor..len.min((index + 1) * factor)
    }

    /// Sets each voxel to what `reduce` makes of its box. That gets the rows and the columns.
    #[inline(always)]
    fn for_each_box<T: Pod>(
        &self,
        input: &Window<'_>,
        output: &mut Tile<'_>,
        mut reduce: impl FnMut(&[&[T]], Range<usize>) -> T,
    ) {
        let ([depth, height, _], shape) = (output.shape(), input.shape());
        let mut rows = Vec::new();
        for z in 0..depth {
            for y in 0..height {
                rows.clear();
                for plane in self.range(0, z, shape[0]) {
                    rows.extend(self.range(1, y, shape[1]).map(|row| input.row::<T>(plane, row)));
                }
                for (x, voxel) in output.row_mut(z, y).iter_mut().enumerate() {
                    *voxel = reduce(&rows, self.range(2, x, shape[2]));
                }
            }
        }
    }

    fn reduce<T: Sample + Pod>(
        &self,
        input: &Window<'_>,
        output: &mut Tile<'_>,
        scratch: &mut [u8],
        from_real: fn(f64) -> T,
    ) {
        fn values<'a, T: Copy>(
            rows: &'a [&[T]],
            columns: Range<usize>,
        ) -> impl Iterator<Item = T> + 'a {
            rows.iter().flat_map(move |row| row[columns.clone()].iter().copied())
        }
        match self.method {
            Method::First => {
                self.for_each_box(input, output, |rows: &[&[T]], columns| rows[0][columns.start])
            }
            Method::Max => self.for_each_box(input, output, |rows: &[&[T]], columns| {
                let greater = |most: T, value: T| {
                    if value > most || value.to_f64().is_nan() { value } else { most }
                };
                values(rows, columns).reduce(greater).expect("a box has a voxel")
            }),
            Method::Mode => self.for_each_box(input, output, |rows: &[&[T]], columns| {
                mode(values(rows, columns), bytemuck::cast_slice_mut(scratch))
            }),
            Method::Mean if input.dtype().is_float() => {
                self.for_each_box(input, output, |rows: &[&[T]], columns| {
                    let count = (rows.len() * columns.len()) as f64;
                    from_real(values(rows, columns).map(T::to_f64).sum::<f64>() / count)
                })
            }
            Method::Mean => self.for_each_box(input, output, |rows: &[&[T]], columns| {
                let count = (rows.len() * columns.len()) as u64;
                // A key is the value less the type's least, which is even.
                T::from_key(rounded_mean(
                    values(rows, columns).map(|value| u128::from(value.to_key())).sum(),
                    count,
                ))
            }),
        }
    }
}

#[inline(always)]
fn rounded_mean(sum: u128, count: u64) -> u64 {
    let (floor, rest) = match u64::try_from(sum) {
        Ok(sum) if count.is_power_of_two() => (sum >> count.ilog2(), sum & (count - 1)),
        Ok(sum) => (sum / count, sum % count),
        Err(_) => ((sum / u128::from(count)) as u64, (sum % u128::from(count)) as u64),
    };
    floor + u64::from(2 * rest + floor % 2 > count)
}

/// Returns the most frequent of `values`. `keys` has room for all of them.
#[inline(always)]
fn mode<T: Sample>(values: impl Iterator<Item = T>, keys: &mut [u64]) -> T {
    let mut count = 0;
    for value in values {
        // The two zeros are one value.
        keys[count] = if value == T::default() { T::default() } else { value }.to_key();
        count += 1;
    }
    let keys = &mut keys[..count];
    if keys.iter().any(|&key| key != keys[0]) {
        keys.sort_unstable();
    }
    let longest = keys.chunk_by(u64::eq).min_by_key(|run| std::cmp::Reverse(run.len()));
    T::from_key(longest.expect("a box has a voxel")[0])
}

impl LocalStep for Boxes {
    fn name(&self) -> &str {
        "downsample"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype).factor(self.factor))
    }

    fn scratch_bytes(&self, _: [u64; 3]) -> u64 {
        let key_bytes = if self.method == Method::Mode { size_of::<u64>() as u64 } else { 0 };
        voxel_count(&self.factor).saturating_mul(key_bytes)
    }

    fn apply(
        &self,
        inputs: &[Window<'_>],
        output: &mut Tile<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        with_sample!(output.dtype(), T => {
            self.reduce::<T>(&inputs[0], output, scratch, |real| real as T);
        });
        Ok(())
    }
}
