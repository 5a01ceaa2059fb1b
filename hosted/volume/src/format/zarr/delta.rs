//! The delta filter of numcodecs, which stores each value's difference from the one before.

use half::f16;
use serde_json::Value;

use super::fields::REWRITE;
use super::metadata::coding;
use crate::Dtype;
use crate::coding::{Coding, Sample};
use crate::dtype::with_sample;
use crate::format::Problem;
use crate::format::problem::missing;

pub(super) struct Delta {
    values: Coding,
    differences: Coding,
}

impl Delta {
    pub(super) fn parse(configuration: &Value) -> Result<Self, Problem> {
        let values = coding(&configuration["dtype"])?;
        let differences = match &configuration["astype"] {
            Value::Null => values.clone(),
            name => coding(name)?,
        };
        let is_integer = |dtype: Dtype| !dtype.is_float() && dtype != Dtype::Bool;
        let are_integers = is_integer(values.dtype()) && is_integer(differences.dtype());
        let are_floats = values.dtype().is_float() && values.sample == differences.sample;
        if !are_integers && !are_floats {
            let (from, to) = (values.sample, differences.sample);
            return Err(missing(format!("the delta filter from {from} to {to}"), REWRITE));
        }
        Ok(Self { values, differences })
    }

    /// Gives both sides the byte order of the chunks, as version 3 does.
    pub(super) fn set_big_endian(&mut self, is_big_endian: bool) -> Result<(), Problem> {
        if self.values.is_big_endian {
            return Err(missing("the delta filter with a big-endian type in Zarr 3", REWRITE));
        }
        self.values.is_big_endian = is_big_endian;
        self.differences.is_big_endian = is_big_endian;
        Ok(())
    }

    pub(super) fn encoded_bytes(&self, value_bytes: usize) -> usize {
        (value_bytes / self.values.sample.bytes()).saturating_mul(self.differences.sample.bytes())
    }

    /// Sums up `differences`. As in NumPy, integers wrap, and floats are rounded at each step.
    pub(super) fn decode(
        &self,
        mut differences: Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Vec<u8>, Problem> {
        let stored = self.differences.sample;
        let is_whole = differences.len().is_multiple_of(stored.bytes());
        if !is_whole || differences.len() > self.encoded_bytes(limit_bytes) {
            return Err(
                format!("its delta filter cannot have made {} bytes", differences.len()).into()
            );
        }
        stored.swap_if(self.differences.is_swapped(), &mut differences);
        let mut values = match self.values.sample {
            Sample::Plain(Dtype::F32) => {
                sum_floats(differences, f32::from_ne_bytes, f32::to_ne_bytes)
            }
            Sample::Plain(Dtype::F64) => {
                sum_floats(differences, f64::from_ne_bytes, f64::to_ne_bytes)
            }
            Sample::Half => sum_floats(differences, f16::from_ne_bytes, f16::to_ne_bytes),
            integer => sum_integers(&differences, stored.dtype(), integer.bytes()),
        };
        self.values.sample.swap_if(self.values.is_swapped(), &mut values);
        Ok(values)
    }
}

fn sum_floats<const N: usize, T: std::ops::Add<Output = T>>(
    mut bytes: Vec<u8>,
    decode: impl Fn([u8; N]) -> T,
    encode: impl Fn(T) -> [u8; N],
) -> Vec<u8> {
    let numbers = bytes.as_chunks_mut().0;
    for index in 1..numbers.len() {
        numbers[index] = encode(decode(numbers[index - 1]) + decode(numbers[index]));
    }
    bytes
}

/// Gives the running sums of `differences`, each cut to `value_bytes`.
fn sum_integers(differences: &[u8], dtype: Dtype, value_bytes: usize) -> Vec<u8> {
    let low_bytes = if cfg!(target_endian = "big") { 8 - value_bytes..8 } else { 0..value_bytes };
    let mut values = Vec::with_capacity(differences.len() / dtype.bytes() * value_bytes);
    let mut sum = 0i64;
    with_sample!(dtype, T => {
        for &difference in differences.as_chunks().0 {
            // Only the low 64 bits of a difference count, whatever its type.
            sum = sum.wrapping_add(T::from_ne_bytes(difference) as i128 as i64);
            values.extend_from_slice(&sum.to_ne_bytes()[low_bytes.clone()]);
        }
    });
    values
}
