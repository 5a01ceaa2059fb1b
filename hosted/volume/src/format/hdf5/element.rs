//! The numbers of an HDF5 type. One need not fill its bytes, and a float may have any fields.

use rust_hdf5::format::messages::datatype::{
    ByteOrder, DatatypeMessage, FloatNormalization, IeeeFormat,
};

use super::file::REPACK;
use crate::Dtype;
use crate::coding::{Coding, Sample, unsigned};
use crate::dtype::with_sample;
use crate::format::Problem;
use crate::format::problem::foreign_values;

/// Some of the bits of a number.
#[derive(Clone, Copy)]
struct Field {
    offset: u32,
    bit_count: u32,
}

impl Field {
    /// Creates the field. Returns `None` unless it lies within `bytes`.
    fn new(offset: impl Into<u32>, bit_count: impl Into<u32>, bytes: u32) -> Option<Self> {
        let (offset, bit_count) = (offset.into(), bit_count.into());
        let fits = bytes <= 8 && bit_count > 0 && offset + bit_count <= 8 * bytes;
        fits.then_some(Self { offset, bit_count })
    }

    fn unsigned(self, word: u64) -> u64 {
        word << (64 - self.offset - self.bit_count) >> (64 - self.bit_count)
    }

    fn signed(self, word: u64) -> i64 {
        (word << (64 - self.offset - self.bit_count)) as i64 >> (64 - self.bit_count)
    }
}

/// A float that is none of IEEE 754's three, such as bfloat16, but that follows their rules.
#[derive(Clone, Copy)]
struct Float {
    sign: Field,
    exponent: Field,
    mantissa: Field,
    bias: i64,
}

impl Float {
    fn of(datatype: &DatatypeMessage) -> Option<Self> {
        let &DatatypeMessage::FloatingPoint {
            size,
            sign_location,
            exponent_location,
            exponent_size: exponent_size @ ..=11,
            mantissa_location,
            mantissa_size,
            exponent_bias,
            normalization: FloatNormalization::Implied,
            ..
        } = datatype
        else {
            return None;
        };
        Some(Self {
            sign: Field::new(sign_location, 1_u8, size)?,
            exponent: Field::new(exponent_location, exponent_size, size)?,
            mantissa: Field::new(mantissa_location, mantissa_size, size)?,
            bias: exponent_bias.into(),
        })
    }

    /// Returns the biased exponent of infinity and NaN.
    fn top_exponent(self) -> i64 {
        (1 << self.exponent.bit_count) - 1
    }

    /// Returns whether a Rust float with these constants holds all of its values.
    fn fits(self, mantissa_digits: u32, min_exp: i32, max_exp: i32) -> bool {
        self.mantissa.bit_count < mantissa_digits
            && 2 - self.bias >= min_exp.into()
            && self.top_exponent() - self.bias <= max_exp.into()
    }

    fn value(self, word: u64) -> f64 {
        let exponent = self.exponent.unsigned(word) as i64;
        let fraction =
            self.mantissa.unsigned(word) as f64 / (1_u64 << self.mantissa.bit_count) as f64;
        let power = |exponent: i64| 2_f64.powi((exponent - self.bias) as i32);
        let magnitude = match exponent {
            _ if exponent == self.top_exponent() && fraction == 0.0 => f64::INFINITY,
            _ if exponent == self.top_exponent() => f64::NAN,
            0 => fraction * power(1),
            _ => (1.0 + fraction) * power(exponent),
        };
        if self.sign.unsigned(word) == 0 { magnitude } else { -magnitude }
    }
}

#[derive(Clone, Copy)]
enum Bits {
    /// The stored bytes are a sample.
    Whole,
    Unsigned(Field),
    Signed(Field),
    Float(Float),
}

/// How a dataset stores each of its numbers.
#[derive(Clone, Copy)]
pub(super) struct Element {
    /// What a number is once it is [unpacked](Self::unpack).
    pub(super) sample: Sample,
    pub(super) stored_bytes: usize,
    is_big_endian: bool,
    bits: Bits,
}

pub(super) fn is_text(datatype: &DatatypeMessage) -> bool {
    matches!(datatype, DatatypeMessage::FixedString { .. } | DatatypeMessage::VarLenString { .. })
}

impl Element {
    pub(super) fn of(datatype: &DatatypeMessage) -> Result<Self, Problem> {
        let (sample, bits) = match datatype {
            &DatatypeMessage::FixedPoint { size, signed, bit_offset, bit_precision, .. } => {
                integer(size, signed, Field::new(bit_offset, bit_precision, size))?
            }
            &DatatypeMessage::BitField { size, bit_offset, bit_precision, .. } => {
                integer(size, false, Field::new(bit_offset, bit_precision, size))?
            }
            DatatypeMessage::FloatingPoint { .. } => float(datatype)?,
            DatatypeMessage::Enum { base, members } => {
                let base = Self::of(base)?;
                let pairs = members.iter().map(|member| (&*member.name, &*member.value));
                let is_bool = pairs.eq([("FALSE", &[0][..]), ("TRUE", &[1][..])]);
                let sample = if is_bool { Sample::Plain(Dtype::Bool) } else { base.sample };
                return Ok(Self { sample, ..base });
            }
            DatatypeMessage::Compound { .. } => {
                return Err(foreign_values("records or complex numbers"));
            }
            _ if is_text(datatype) => return Err(foreign_values("text")),
            _ => return Err(foreign_values("lists, or other values that are no single numbers")),
        };
        let is_big_endian = match datatype.scalar_byte_order() {
            Some(ByteOrder::Vax) => return Err(foreign_values("floats of a VAX")),
            order => order == Some(ByteOrder::BigEndian),
        };
        Ok(Self { sample, stored_bytes: datatype.element_size() as usize, is_big_endian, bits })
    }

    /// Returns the coding of the stored bytes, if they need no unpacking.
    pub(super) fn coding(self) -> Option<Coding> {
        matches!(self.bits, Bits::Whole).then(|| Coding::new(self.sample, self.is_big_endian))
    }

    /// Turns `stored` numbers into samples in this machine's byte order.
    pub(super) fn unpack(self, mut stored: Vec<u8>) -> Vec<u8> {
        let words =
            stored.chunks_exact(self.stored_bytes).map(|bytes| unsigned(bytes, self.is_big_endian));
        with_sample!(self.sample.dtype(), T => match self.bits {
            Bits::Whole => {
                self.sample.make_native(self.is_big_endian, &mut stored);
                stored
            }
            Bits::Unsigned(field) => {
                words.flat_map(|word| (field.unsigned(word) as T).to_ne_bytes()).collect()
            }
            Bits::Signed(field) => {
                words.flat_map(|word| (field.signed(word) as T).to_ne_bytes()).collect()
            }
            Bits::Float(float) => {
                words.flat_map(|word| (float.value(word) as T).to_ne_bytes()).collect()
            }
        })
    }

    pub(super) fn numbers(self, stored: Vec<u8>) -> Vec<f64> {
        let samples = self.unpack(stored);
        samples.chunks_exact(self.sample.bytes()).map(|bytes| self.sample.decode(bytes)).collect()
    }

    /// Turns `stored` numbers into samples of the `wanted` type, as a virtual dataset does with
    /// those of its sources: it rounds them, and clamps them to its range.
    pub(super) fn convert(self, stored: Vec<u8>, wanted: Sample) -> Result<Vec<u8>, Problem> {
        const MAX_EXACT_INTEGER: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        if wanted == self.sample {
            return Ok(self.unpack(stored));
        }
        let own = self.sample;
        let numbers = self.numbers(stored);
        let is_exact =
            own.dtype().is_float() || numbers.iter().all(|number| number.abs() < MAX_EXACT_INTEGER);
        match wanted {
            Sample::Plain(dtype) if is_exact && dtype != Dtype::Bool => {
                Ok(with_sample!(dtype, T => {
                    numbers.into_iter().flat_map(|number| (number as T).to_ne_bytes()).collect()
                }))
            }
            _ => Err(Problem::new(format!("it turns {own} values into {wanted}"), REPACK)),
        }
    }
}

fn integer(bytes: u32, is_signed: bool, field: Option<Field>) -> Result<(Sample, Bits), Problem> {
    let kind = if is_signed { "int" } else { "uint" };
    let foreign = || foreign_values(format!("integers of {bytes} bytes"));
    let name = format!("{kind}{}", 8 * u64::from(bytes).next_power_of_two());
    let (dtype, _) = Dtype::parse_with_order(&name).map_err(|_| foreign())?;
    let field = field.ok_or("its integers have bits outside their bytes")?;
    let bits = match is_signed {
        _ if field.bit_count as usize == 8 * dtype.bytes() => Bits::Whole,
        true => Bits::Signed(field),
        false => Bits::Unsigned(field),
    };
    Ok((Sample::Plain(dtype), bits))
}

fn float(datatype: &DatatypeMessage) -> Result<(Sample, Bits), Problem> {
    let bytes = datatype.element_size();
    if bytes as usize > size_of::<f64>() {
        return Err(foreign_values(format!("floats of {bytes} bytes")));
    }
    let (dtype, bits) = match (datatype.ieee_format(), Float::of(datatype)) {
        (Some(IeeeFormat::Binary16), _) => return Ok((Sample::Half, Bits::Whole)),
        (Some(IeeeFormat::Binary32), _) => (Dtype::F32, Bits::Whole),
        (Some(IeeeFormat::Binary64), _) => (Dtype::F64, Bits::Whole),
        (_, Some(float))
            if bytes <= 4 && float.fits(f32::MANTISSA_DIGITS, f32::MIN_EXP, f32::MAX_EXP) =>
        {
            (Dtype::F32, Bits::Float(float))
        }
        (_, Some(float)) if float.fits(f64::MANTISSA_DIGITS, f64::MIN_EXP, f64::MAX_EXP) => {
            (Dtype::F64, Bits::Float(float))
        }
        _ => {
            return Err(foreign_values(format!(
                "floats of {bytes} bytes that float64 cannot hold"
            )));
        }
    };
    Ok((Sample::Plain(dtype), bits))
}
