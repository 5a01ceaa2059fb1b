//! Turns the stored bytes of a strip or tile into samples.
//!
//! Samples stay as they are stored, as tifffile gives them: a palette's indices are not looked up,
//! and an image in which zero is white is not inverted.

use tiff::tags::Tag;
use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

use super::directory::{Directory, TiffFile};
use crate::Dtype;
use crate::coding::{Coding, Sample};
use crate::format::Problem;
use crate::format::codec::{Codec, packed_limit_bytes};
use crate::format::problem::{foreign_values, missing};

const SAVE_PLAINLY: &str = "save it with Deflate or LZW, for example with `tiffcp -c zip:1`";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    None,
    Lzw,
    PackBits,
    Codec(Codec),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Predictor {
    None,
    /// Each sample is stored as its difference from the one to its left.
    Horizontal,
    /// A row's bytes are sorted by their significance, and stored as differences.
    Float,
}

/// How a page stores its samples.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub(super) sample: Sample,
    /// The bits of a stored sample. Each row starts with a new byte.
    bit_count: u64,
    compression: Compression,
    predictor: Predictor,
    /// Whether the page names a predictor that only some programs use with its compression.
    is_predictor_in_doubt: bool,
    is_big_endian: bool,
    /// Whether each stored byte has its bits in the reverse order.
    is_reversed: bool,
}

impl Encoding {
    pub(super) fn of(directory: &Directory<'_>) -> Result<Self, Problem> {
        let number = |tag| directory.number(tag).map(|number| number.unwrap_or(1));
        let bit_count = number(Tag::BitsPerSample)?;
        let sample = sample(number(Tag::SampleFormat)?, bit_count)?;
        let compression = match number(Tag::Compression)? {
            1 => Compression::None,
            5 => Compression::Lzw,
            32_773 => Compression::PackBits,
            8 | 32_946 => Compression::Codec(Codec::Zlib),
            34_926 | 50_000 => Compression::Codec(Codec::Zstd),
            other => {
                let feature = format!("the compression {}", compression_name(other));
                return Err(missing(feature, SAVE_PLAINLY));
            }
        };
        let is_packed = bit_count != 8 * sample.bytes() as u64;
        let predictor_code = number(Tag::Predictor)?;
        let is_predictor_in_doubt =
            predictor_code != 1 && matches!(compression, Compression::None | Compression::PackBits);
        // libtiff predicts only for its other compressions, but tifffile does for PackBits too.
        let is_predictor_ignored = is_predictor_in_doubt
            && (compression == Compression::None || !is_of_tifffile(directory.file)?);
        let predictor = match predictor_code {
            _ if is_predictor_ignored => Predictor::None,
            1 => Predictor::None,
            2 if !is_packed => Predictor::Horizontal,
            3 if sample.dtype().is_float() => Predictor::Float,
            other => {
                let feature = format!("the predictor {other} for {sample} in {bit_count} bits");
                return Err(missing(feature, SAVE_PLAINLY));
            }
        };
        let is_big_endian = directory.file.is_big_endian;
        let is_reversed = number(Tag::FillOrder)? == 2;
        Ok(Self {
            sample,
            bit_count,
            compression,
            predictor,
            is_predictor_in_doubt,
            is_big_endian,
            is_reversed,
        })
    }

    /// Warns if libtiff and tifffile disagree about the predictor, and says whose way is taken.
    pub(super) fn warning(&self) -> Option<&'static str> {
        match (self.is_predictor_in_doubt, self.predictor) {
            (false, _) => None,
            (true, Predictor::None) => {
                Some("its predictor does not go with its compression, and is ignored as in libtiff")
            }
            (true, _) => {
                Some("its predictor is undone as in tifffile, but libtiff would ignore it")
            }
        }
    }

    fn is_packed(&self) -> bool {
        self.bit_count != 8 * self.sample.bytes() as u64
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.compression != Compression::None
    }

    /// Returns whether the samples lie in the file as they would in memory, but for their byte
    /// order.
    pub(super) fn is_plain(&self) -> bool {
        !self.is_compressed() && !self.is_packed() && !self.is_reversed
    }

    pub(super) fn row_bytes(&self, width: u64) -> u64 {
        width.saturating_mul(self.bit_count).div_ceil(8)
    }

    /// Gives the first `row_count` rows of `width` samples, in this machine's byte order. With its
    /// padding, the chunk that is `stored` has `chunk_bytes`.
    pub(super) fn decode(
        &self,
        mut stored: Vec<u8>,
        width: u64,
        row_count: u64,
        chunk_bytes: usize,
    ) -> Result<Vec<u8>, Problem> {
        if self.is_reversed {
            for byte in stored.iter_mut() {
                *byte = byte.reverse_bits();
            }
        }
        let row_bytes = self.row_bytes(width) as usize;
        let needed_bytes = row_count as usize * row_bytes;
        let mut bytes = match self.compression {
            Compression::None => stored,
            Compression::Lzw => lzw(&stored, needed_bytes)?,
            Compression::PackBits => pack_bits(&stored, needed_bytes),
            Compression::Codec(codec) => codec.decode(&stored, packed_limit_bytes(chunk_bytes))?,
        };
        if bytes.len() < needed_bytes {
            return Err(format!("it holds {} bytes, and not {needed_bytes}", bytes.len()).into());
        }
        bytes.truncate(needed_bytes);
        if self.is_packed() {
            return Ok(self.unpack_bits(&bytes, width as usize));
        }
        // The float predictor leaves the most significant byte first, whatever the file's order.
        let is_big_endian = self.is_big_endian || self.predictor == Predictor::Float;
        if self.predictor == Predictor::Float {
            undo_float_predictor(&mut bytes, row_bytes, self.sample.bytes());
        }
        self.sample.make_native(is_big_endian, &mut bytes);
        if self.predictor == Predictor::Horizontal {
            for row in bytes.chunks_exact_mut(row_bytes) {
                sum_up(row, self.sample.bytes());
            }
        }
        Ok(bytes)
    }

    /// Widens samples of under 16 bits, which are packed with their most significant bit first.
    fn unpack_bits(&self, bytes: &[u8], width: usize) -> Vec<u8> {
        let rows = bytes.chunks_exact(self.row_bytes(width as u64) as usize);
        let mut samples = Vec::with_capacity(rows.len() * width * self.sample.bytes());
        let is_signed = matches!(self.sample.dtype(), Dtype::I8 | Dtype::I16);
        let bit_count = self.bit_count as usize;
        for row in rows {
            for first_bit in (0..width).map(|column| column * bit_count) {
                let byte = |index: usize| row.get(first_bit / 8 + index).copied().unwrap_or(0);
                let word = u32::from_be_bytes([byte(0), byte(1), byte(2), 0]) << (first_bit % 8);
                let value = if is_signed {
                    (word.cast_signed() >> (32 - bit_count)) as u16
                } else {
                    (word >> (32 - bit_count)) as u16
                };
                match self.sample.bytes() {
                    1 => samples.push(value as u8),
                    _ => samples.extend(value.to_ne_bytes()),
                }
            }
        }
        samples
    }
}

fn is_of_tifffile(file: &TiffFile) -> Result<bool, Problem> {
    let Some(first) = file.chain()?.next()? else { return Ok(false) };
    Ok(first.text(Tag::Software)?.starts_with("tifffile"))
}

/// Returns the name of a compression that is not read.
fn compression_name(code: u64) -> String {
    let name = match code {
        2..=4 => "Fax",
        6 | 7 | 34_892 => "JPEG",
        33_003 | 33_005 | 34_712 => "JPEG 2000",
        22_610 | 34_934 => "JPEG XR",
        50_002 | 52_546 => "JPEG XL",
        34_887 => "LERC",
        34_925 => "LZMA",
        34_933 => "PNG",
        34_927 | 50_001 => "WebP",
        _ => return code.to_string(),
    };
    name.into()
}

/// Returns the type that holds `bit_count` bits of the `format` that the tag `SampleFormat` names.
fn sample(format: u64, bit_count: u64) -> Result<Sample, Problem> {
    let kind = match format {
        1 | 4 if bit_count == 1 => return Ok(Sample::Plain(Dtype::Bool)),
        1 | 4 => "uint",
        2 => "int",
        3 => "float",
        _ => return Err(foreign_values("complex numbers")),
    };
    let is_packed = kind != "float" && (1..16).contains(&bit_count);
    let whole_bit_count = if is_packed { bit_count.next_multiple_of(8) } else { bit_count };
    let name = format!("{kind}{whole_bit_count}");
    let coding = Coding::parse(&name).map_err(|_| foreign_values(format!("{name} values")))?;
    Ok(coding.sample)
}

/// Unpacks at most `len` bytes.
fn lzw(packed: &[u8], len: usize) -> Result<Vec<u8>, Problem> {
    // Before version 5 of TIFF, the bits of a code ran the other way. Its first code tells.
    let configuration = match packed {
        [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
        _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
    };
    let mut decoder = configuration.with_yield_on_full_buffer(true).build();
    let mut bytes = vec![0; len];
    let (mut read_bytes, mut written_bytes) = (0, 0);
    while written_bytes < len {
        let step = decoder.decode_bytes(&packed[read_bytes..], &mut bytes[written_bytes..]);
        read_bytes += step.consumed_in;
        written_bytes += step.consumed_out;
        // The decoder may report no progress while it still has bytes to give.
        match step.status.map_err(|cause| cause.to_string())? {
            LzwStatus::Done => break,
            LzwStatus::NoProgress if step.consumed_in + step.consumed_out == 0 => break,
            LzwStatus::NoProgress | LzwStatus::Ok => {}
        }
    }
    bytes.truncate(written_bytes);
    Ok(bytes)
}

/// Unpacks until it has `len` bytes, or `packed` ends.
fn pack_bits(mut packed: &[u8], len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 128);
    while bytes.len() < len
        && let [code, rest @ ..] = packed
    {
        packed = rest;
        match code.cast_signed() {
            i8::MIN => {}
            count @ 0.. => {
                let Some(literal) = packed.split_off(..=count as usize) else { break };
                bytes.extend_from_slice(literal);
            }
            count => {
                let Some(&repeated) = packed.split_off_first() else { break };
                bytes.resize(bytes.len() + 1 + usize::from(count.unsigned_abs()), repeated);
            }
        }
    }
    bytes
}

/// Replaces each integer of `sample_bytes` in `row` by its sum with all before it.
fn sum_up(row: &mut [u8], sample_bytes: usize) {
    macro_rules! sum_as {
        ($integer:ty) => {{
            let mut sum: $integer = 0;
            for sample in row.as_chunks_mut().0 {
                sum = sum.wrapping_add(<$integer>::from_ne_bytes(*sample));
                *sample = sum.to_ne_bytes();
            }
        }};
    }
    match sample_bytes {
        1 => sum_as!(u8),
        2 => sum_as!(u16),
        4 => sum_as!(u32),
        _ => sum_as!(u64),
    }
}

fn undo_float_predictor(bytes: &mut [u8], row_bytes: usize, sample_bytes: usize) {
    let mut sorted = vec![0; row_bytes];
    for row in bytes.chunks_exact_mut(row_bytes) {
        sorted.copy_from_slice(row);
        sum_up(&mut sorted, 1);
        for (significance, plane) in sorted.chunks_exact(row_bytes / sample_bytes).enumerate() {
            for (sample, &byte) in row.chunks_exact_mut(sample_bytes).zip(plane) {
                sample[significance] = byte;
            }
        }
    }
}
