//! How the numbers that a file stores stand for voxels.

use std::fmt;

use crate::{Dtype, VolumeError};

/// What Fiji adds to a signed 16-bit value in order to store it without a sign.
const BIAS: u16 = 1 << 15;

/// Reads `bytes` as one unsigned integer. Of more than eight, only the lowest eight count.
pub(crate) fn unsigned(bytes: &[u8], is_big_endian: bool) -> u64 {
    let push = |high: u64, &byte: &u8| high << 8 | u64::from(byte);
    if is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
}

/// The type of a stored number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sample {
    Plain(Dtype),
    /// Float16, which is read as float32.
    Half,
    /// Int16 that is stored as uint16, with [`BIAS`] added.
    Biased,
}

impl Sample {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Plain(dtype) => dtype.bytes(),
            Self::Half | Self::Biased => 2,
        }
    }

    /// Returns the type of the voxel that it stands for.
    pub(crate) fn dtype(self) -> Dtype {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Half => Dtype::F32,
            Self::Biased => Dtype::I16,
        }
    }

    /// Returns the sample that is nearest to `number`, in this machine's byte order.
    pub(crate) fn encode(self, number: f64) -> Vec<u8> {
        match self {
            Self::Plain(dtype) => dtype.encode(number),
            Self::Half => half::f16::from_f64(number).to_ne_bytes().into(),
            Self::Biased => Dtype::U16.encode(number + f64::from(BIAS)),
        }
    }

    /// Returns the number that the sample at the start of `bytes` stands for, in this machine's
    /// byte order.
    pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
        match self {
            Self::Plain(dtype) => dtype.decode(bytes, cfg!(target_endian = "big")),
            Self::Half => half::f16::from_ne_bytes([bytes[0], bytes[1]]).to_f64(),
            Self::Biased => Self::Plain(Dtype::U16).decode(bytes) - f64::from(BIAS),
        }
    }

    /// Changes the byte order of the samples in `bytes`.
    pub(crate) fn swap_if(self, is_swapped: bool, bytes: &mut [u8]) {
        let same_size = if let Self::Plain(dtype) = self { dtype } else { Dtype::U16 };
        same_size.swap_if(is_swapped, bytes);
    }

    /// Gives this machine's byte order to samples in `bytes` that have the stated one.
    pub(crate) fn make_native(self, is_big_endian: bool, bytes: &mut [u8]) {
        self.swap_if(is_big_endian != cfg!(target_endian = "big"), bytes);
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Half => formatter.pad("float16"),
            other => other.dtype().fmt(formatter),
        }
    }
}

/// Turns a stored value into a float64: times the slope, plus the intercept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scale {
    pub(crate) slope: f64,
    pub(crate) intercept: f64,
    /// The stored values that stand for no value. They become NaN.
    pub(crate) missing: Vec<f64>,
    /// What is first added to a negative value, where a signed type stands for an unsigned one.
    pub(crate) unsigned_span: f64,
}

impl Scale {
    pub(crate) fn new(slope: f64, intercept: f64) -> Self {
        Self { slope, intercept, missing: Vec::new(), unsigned_span: 0.0 }
    }

    fn apply(&self, stored: f64) -> f64 {
        if self.missing.contains(&stored) {
            return f64::NAN;
        }
        let value = if stored < 0.0 { stored + self.unsigned_span } else { stored };
        value * self.slope + self.intercept
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Coding {
    pub(crate) sample: Sample,
    pub(crate) is_big_endian: bool,
    pub(crate) scale: Option<Scale>,
}

impl Coding {
    pub(crate) fn new(sample: Sample, is_big_endian: bool) -> Self {
        Self { sample, is_big_endian, scale: None }
    }

    /// Creates the coding of samples in this machine's byte order.
    pub(crate) fn native(sample: Sample) -> Self {
        Self::new(sample, cfg!(target_endian = "big"))
    }

    /// Creates the coding of voxels that are stored as they are in memory.
    pub(crate) fn plain(dtype: Dtype) -> Self {
        Self::native(Sample::Plain(dtype))
    }

    /// Reads one of NumPy's names, such as `float16`, or one of its codes, such as `>u2`.
    pub(crate) fn parse(text: &str) -> Result<Self, VolumeError> {
        let text = text.trim();
        let bare = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
        if bare == "f2" || bare.eq_ignore_ascii_case("float16") {
            return Ok(Self::new(Sample::Half, text.starts_with('>')));
        }
        let (dtype, is_big_endian) = Dtype::parse_with_order(text)?;
        Ok(Self::new(Sample::Plain(dtype), is_big_endian))
    }

    /// Returns the type of a decoded voxel, which is never smaller than a sample.
    pub(crate) fn dtype(&self) -> Dtype {
        if self.scale.is_some() { Dtype::F64 } else { self.sample.dtype() }
    }

    /// Returns whether the samples' byte order differs from this machine's.
    pub(crate) fn is_swapped(&self) -> bool {
        self.is_big_endian != cfg!(target_endian = "big")
    }

    /// Fills `bytes` with voxels, from as many samples, which lie at its start.
    pub(crate) fn decode(&self, bytes: &mut [u8]) {
        let count = bytes.len() / self.dtype().bytes();
        let samples = &mut bytes[..count * self.sample.bytes()];
        self.sample.swap_if(self.is_swapped(), samples);
        // Where voxels grow as they are decoded, the last must come first.
        let indices = (0..count).rev();
        match self.sample {
            // NumPy takes any byte but zero as true.
            Sample::Plain(Dtype::Bool) => {
                for byte in samples.iter_mut() {
                    *byte = (*byte).min(1);
                }
            }
            Sample::Plain(_) => {}
            Sample::Biased => {
                for voxel in samples.as_chunks_mut().0 {
                    *voxel = u16::from_ne_bytes(*voxel).wrapping_sub(BIAS).to_ne_bytes();
                }
            }
            Sample::Half => {
                for index in indices.clone() {
                    let half = half::f16::from_ne_bytes([bytes[2 * index], bytes[2 * index + 1]]);
                    bytes[4 * index..][..4].copy_from_slice(&half.to_f32().to_ne_bytes());
                }
            }
        }
        let Some(scale) = &self.scale else { return };
        let stored = self.sample.dtype();
        for index in indices {
            let value =
                stored.decode(&bytes[index * stored.bytes()..], cfg!(target_endian = "big"));
            bytes[8 * index..][..8].copy_from_slice(&scale.apply(value).to_ne_bytes());
        }
    }
}
