//! The type of a voxel, under NumPy's names.

use std::fmt;

use gabion_accel::Sample;
use serde::{Serialize, Serializer};

use crate::VolumeError;

/// The type of a voxel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the Rust type of that name")]
pub enum Dtype {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

/// Each type with its name and its code, in the enum's order.
const NAMES: [(Dtype, &str, &str); 11] = [
    (Dtype::Bool, "bool", "b1"),
    (Dtype::U8, "uint8", "u1"),
    (Dtype::I8, "int8", "i1"),
    (Dtype::U16, "uint16", "u2"),
    (Dtype::I16, "int16", "i2"),
    (Dtype::U32, "uint32", "u4"),
    (Dtype::I32, "int32", "i4"),
    (Dtype::U64, "uint64", "u8"),
    (Dtype::I64, "int64", "i8"),
    (Dtype::F32, "float32", "f4"),
    (Dtype::F64, "float64", "f8"),
];

/// Evaluates `$body` with `$sample` standing for the Rust type of `$dtype`.
macro_rules! with_sample {
    ($dtype:expr, $sample:ident => $body:expr) => {
        with_sample!(@ $dtype, $sample, $body;
            Bool u8, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32,
 U64 u64, I64 i64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $sample:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {$(
            $crate::Dtype::$variant => {
                type $sample = $type;
                $body
            }
        )*}
    };
}
pub(crate) use with_sample;

/// Evaluates `$body` with `$bits` standing for the unsigned integer that is as wide as `$dtype`.
macro_rules! with_bits {
    ($dtype:expr, $bits:ident => $body:expr) => {
        with_bits!(@ $dtype, $bits, $body; 1 u8, 2 u16, 4 u32, 8 u64)
    };
    (@ $dtype:expr, $bits:ident, $body:expr; $($bytes:literal $type:ty),*) => {
        match $dtype.bytes() {
            $($bytes => {
                type $bits = $type;
                $body
            })*
            _ => unreachable!("no type has another size"),
        }
    };
}
pub(crate) use with_bits;

/// Returns the bits of a voxel, as an unsigned number.
#[inline(always)]
pub(crate) fn bits_of<T: bytemuck::Pod>(voxel: T) -> u64 {
    match size_of::<T>() {
        1 => bytemuck::cast::<T, u8>(voxel).into(),
        2 => bytemuck::cast::<T, u16>(voxel).into(),
        4 => bytemuck::cast::<T, u32>(voxel).into(),
        _ => bytemuck::cast(voxel),
    }
}

impl Dtype {
    /// Returns the size of one voxel.
    pub fn bytes(self) -> usize {
        with_sample!(self, T => size_of::<T>())
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Returns the least and the greatest value of bool or an integer type. For floats they are 0
    /// and 1.
    pub(crate) fn range(self) -> [i128; 2] {
        match self {
            Self::Bool | Self::F32 | Self::F64 => [0, 1],
            _ => with_sample!(self, T => [T::MIN as i128, T::MAX as i128]),
        }
    }

    /// Returns the number at the start of `bytes`.
    pub(crate) fn decode(self, bytes: &[u8], is_big_endian: bool) -> f64 {
        with_sample!(self, T => {
            let decode = if is_big_endian { T::from_be_bytes } else { T::from_le_bytes };
            decode(*bytes.first_chunk().expect("the bytes hold a number")).to_f64()
        })
    }

    /// Returns the nearest number, in this machine's byte order.
    pub(crate) fn encode(self, number: f64) -> Vec<u8> {
        with_sample!(self, T => (number as T).to_ne_bytes().into())
    }

    /// Changes the byte order of the voxels in `bytes`.
    pub(crate) fn swap_if(self, is_swapped: bool, bytes: &mut [u8]) {
        if is_swapped {
            with_sample!(self, T => {
                let swap = |voxel: &mut _| *voxel = T::from_be_bytes(*voxel).to_le_bytes();
                bytes.as_chunks_mut().0.iter_mut().for_each(swap);
            });
        }
    }

    /// Returns NumPy's code without a byte order, such as `f4`.
    pub(crate) fn code(self) -> &'static str {
        NAMES[self as usize].2
    }

    /// Reads a name such as `float32`, or a code such as `>u2`, and says if it is big-endian.
    ///
    /// # Errors
    /// If the text names no type that a volume can have.
    pub fn parse_with_order(text: &str) -> Result<(Self, bool), VolumeError> {
        let text = text.trim();
        let names = NAMES.map(|(_, name, _)| name);
        let bare = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
        let found =
            NAMES.iter().find(|(_, name, code)| bare.eq_ignore_ascii_case(name) || bare == *code);
        let unknown = || format!("the type {text:?} is none of {}", names.join(", "));
        let &(dtype, ..) = found.ok_or_else(|| VolumeError::Argument(unknown()))?;
        Ok((dtype, text.starts_with('>')))
    }
}

impl std::str::FromStr for Dtype {
    type Err = VolumeError;

    /// Reads one of NumPy's names or codes, and leaves its byte order aside.
    fn from_str(text: &str) -> Result<Self, VolumeError> {
        Self::parse_with_order(text).map(|(dtype, _)| dtype)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(NAMES[*self as usize].1)
    }
}

impl Serialize for Dtype {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
