//! One directory of a TIFF file, and its strips or tiles.

use std::io::{Read, Seek};

use tiff::decoder::{ChunkType, Decoder, Limits};
use tiff::tags::{ByteOrder, Tag};

use crate::Dtype;
use crate::format::{Problem, channels, foreign_values, show_shape};
use crate::frame::Region;

const WHITE_IS_ZERO: u16 = 0;
const PALETTE: u16 = 3;
const UNCOMPRESSED: u16 = 1;
/// LZW, Deflate under both its numbers, PackBits and zstd.
const COMPRESSIONS: [u16; 6] = [UNCOMPRESSED, 5, 8, 32_946, 32_773, 50_000];

pub(super) trait Bytes: Read + Seek {}

impl<T: Read + Seek> Bytes for T {}

pub(super) type Stream<'a> = Box<dyn Bytes + 'a>;

pub(super) fn decoder(stream: Stream<'_>) -> Result<Decoder<Stream<'_>>, Problem> {
    Ok(Decoder::new(stream)?.with_limits(limits(Limits::default().decoding_buffer_size)))
}

/// The budget decides how large a strip may be. The same limit guards the count of a tag, so it is
/// lifted only once all directories have been read.
pub(super) fn allow_large_strips(decoder: Decoder<Stream<'_>>) -> Decoder<Stream<'_>> {
    decoder.with_limits(limits(1 << 32))
}

fn limits(buffer_bytes: usize) -> Limits {
    let mut limits = Limits::unlimited();
    (limits.ifd_value_size, limits.decoding_buffer_size) = (16 << 20, buffer_bytes);
    limits
}

pub(super) fn is_thumbnail(decoder: &mut Decoder<Stream<'_>>) -> Result<bool, Problem> {
    Ok(decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.is_some_and(|kind| kind & 1 == 1))
}

#[derive(Clone, Copy)]
pub(super) struct Page {
    pub(super) shape: [u64; 2],
    pub(super) chunk: [u64; 2],
    pub(super) dtype: Dtype,
    pub(super) is_big_endian: bool,
    /// Where its voxels lie, if they are one flat array.
    pub(super) offset: Option<u64>,
    is_inverted: bool,
}

impl Page {
    pub(super) fn of(decoder: &mut Decoder<Stream<'_>>) -> Result<Self, Problem> {
        let mut number = |tag, default| {
            let values = decoder.find_tag_unsigned_vec::<u16>(tag)?;
            Ok::<_, Problem>(values.and_then(|values| values.first().copied()).unwrap_or(default))
        };
        if let count @ 2.. = number(Tag::SamplesPerPixel, 1)? {
            return Err(channels(count));
        }
        let (bits, compression) =
            (number(Tag::BitsPerSample, 1)?, number(Tag::Compression, UNCOMPRESSED)?);
        let name = match (number(Tag::SampleFormat, 1)?, bits) {
            (1, 1) => "bool".into(),
            (kind @ 1..=3, _) => format!("{}{bits}", ["uint", "int", "float"][kind as usize - 1]),
            _ => "complex or untyped".into(),
        };
        let (dtype, _) =
            Dtype::parse_with_order(&name).map_err(|_| foreign_values(format!("{name} values")))?;
        let photometric = number(Tag::PhotometricInterpretation, 1)?;
        let is_plain = compression == UNCOMPRESSED && number(Tag::Predictor, 1)? == 1 && bits >= 8;
        if number(Tag::FillOrder, 1)? != 1 || number(Tag::Unknown(32_997), 1)? != 1 {
            return Err("its pages have reversed bits, or a depth of their own".into());
        } else if !COMPRESSIONS.contains(&compression) {
            let name = tiff::tags::CompressionMethod::from_u16_exhaustive(compression);
            return Err(
                format!("it needs the compression {name:?}, which Gabion does not have").into()
            );
        }
        let ((width, height), (chunk_width, chunk_height)) =
            (decoder.dimensions()?, decoder.chunk_dimensions());
        let (shape, chunk) = (
            [height, width].map(u64::from),
            [chunk_height.min(height), chunk_width].map(u64::from),
        );
        let (is_big_endian, is_inverted) =
            (decoder.byte_order() == ByteOrder::BigEndian, photometric == WHITE_IS_ZERO);
        let mut page = Self { shape, chunk, dtype, is_big_endian, offset: None, is_inverted };
        if is_plain && decoder.get_chunk_type() == ChunkType::Strip {
            let offsets = decoder.get_tag_u64_vec(Tag::StripOffsets)?;
            let strip_bytes = (chunk[0] * chunk[1]).saturating_mul(dtype.bytes() as u64);
            let is_flat =
                offsets.array_windows().all(|[a, b]| b.checked_sub(*a) == Some(strip_bytes));
            page.offset = offsets.first().copied().filter(|&offset| is_flat && offset > 0);
        }
        if page.offset.is_none() && (photometric == PALETTE || is_inverted && dtype.is_float()) {
            return Err("it is compressed with a colour palette, or with inverted floats".into());
        }
        Ok(page)
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.shape[0] * self.shape[1]).saturating_mul(self.dtype.bytes() as u64)
    }

    /// Returns `other`, which goes by `name`, if it can be in one stack with this page.
    pub(super) fn require_like(&self, other: Self, name: &str) -> Result<Self, Problem> {
        let show = |page: &Self| format!("{} {}", show_shape(&page.shape), page.dtype);
        if (self.shape, self.dtype) == (other.shape, other.dtype) {
            return Ok(other);
        }
        Err(format!("{name} is {}, but the first is {}", show(&other), show(self)).into())
    }

    /// The voxels of `region`, in this machine's byte order.
    pub(super) fn read(
        &self,
        decoder: &mut Decoder<Stream<'_>>,
        region: &Region,
    ) -> Result<Vec<u8>, Problem> {
        let (Region([z, ys, xs]), size) = (region, self.dtype.bytes());
        let mut bytes = vec![0; region.len() * size];
        if let Some(offset) = self.offset.filter(|_| *xs == (0..self.shape[1])) {
            decoder
                .goto_offset_u64(offset.saturating_add(ys.start * self.shape[1] * size as u64))?;
            decoder
                .inner()
                .read_exact(&mut bytes)
                .map_err(|cause| format!("it is truncated: {cause}"))?;
            self.dtype.swap_if(self.is_big_endian != cfg!(target_endian = "big"), &mut bytes);
            return Ok(bytes);
        }
        let ([height, width], [rows, columns]) = (self.shape, self.chunk);
        let from_corner = |range: &std::ops::Range<u64>, step, end: u64| {
            range.start / step * step..end.min(range.end.next_multiple_of(step))
        };
        let cover =
            Region([z.clone(), from_corner(ys, rows, height), from_corner(xs, columns, width)]);
        for part in cover.tiles([1, rows, columns]) {
            let [_, y, x] = part.corner();
            let mut decoded =
                decoder.read_chunk((y / rows * width.div_ceil(columns) + x / columns) as u32)?;
            let mut decoded = decoded.as_buffer(0);
            let decoded = decoded.as_bytes_mut();
            // The crate shows white as the greatest value, and tifffile what is stored.
            self.is_inverted.then(|| decoded.iter_mut().for_each(|byte| *byte = !*byte));
            if self.dtype == Dtype::Bool {
                let len = part.shape()[2];
                let bits = decoded
                    .chunks(len.div_ceil(8))
                    .flat_map(|row| (0..len).map(|at| row[at / 8] >> (7 - at % 8) & 1));
                region.copy(&mut bytes, &part, &Vec::from_iter(bits), 1);
            } else {
                region.copy(&mut bytes, &part, decoded, size);
            }
        }
        Ok(bytes)
    }
}
