//! All directories come first, so that a TIFF file too is a header and one flat array.

use std::io::Cursor;

use tiff::encoder::{Rational, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::Tag;

use crate::Dtype;
use crate::format::{Geometry, Problem};

/// The directories are in memory together.
const MAX_PAGE_COUNT: u64 = 1 << 16;
const MAX_DIRECTORY_BYTES: u64 = 512;

/// The directories of an ImageJ stack, which is BigTIFF if it must be.
pub(in crate::format) fn header(
    shape: &[u64],
    dtype: Dtype,
    geometry: &Geometry,
) -> Result<Vec<u8>, Problem> {
    let width = |count| shape.iter().rev().nth(count).copied().unwrap_or(1);
    let (Ok(x), Ok(y), z @ ..=MAX_PAGE_COUNT) =
        (u32::try_from(width(0)), u32::try_from(width(1)), width(2))
    else {
        return Err(format!(
            "Gabion writes at most {MAX_PAGE_COUNT} TIFF pages, each under 2^32 wide"
        )
        .into());
    };
    let stack = Stack { depth: z, size: [y, x], dtype, geometry };
    let is_big = z * (stack.page_bytes() + MAX_DIRECTORY_BYTES) >= u32::MAX.into();
    let encode =
        if is_big { Stack::encode::<TiffKindBig> } else { Stack::encode::<TiffKindStandard> };
    let encode = |offset| encode(&stack, offset).map_err(|cause| cause.to_string());
    let offset = encode(0)?.len().next_multiple_of(64);
    let mut bytes = encode(offset as u64)?;
    bytes.resize(offset, 0);
    Ok(bytes)
}

struct Stack<'a> {
    depth: u64,
    size: [u32; 2],
    dtype: Dtype,
    geometry: &'a Geometry,
}

impl Stack<'_> {
    fn page_bytes(&self) -> u64 {
        u64::from(self.size[0]) * u64::from(self.size[1]) * self.dtype.bytes() as u64
    }

    fn description(&self) -> String {
        let mut text = format!("ImageJ=1.11a\nimages={0}\nslices={0}\n", self.depth);
        let unit = self.geometry.unit_names().map_or("pixel", |[_, name]| name);
        text.extend(self.geometry.size_from_end(0).map(|_| format!("unit={unit}\n")));
        text.extend(self.geometry.size_from_end(2).map(|size| format!("spacing={size}\n")));
        text
    }

    fn encode<K: TiffKind>(&self, offset: u64) -> tiff::TiffResult<Vec<u8>> {
        let mut bytes = Cursor::new(Vec::new());
        let mut encoder = TiffEncoder::<_, K>::new_generic(&mut bytes)?;
        let format =
            ["bu", "i", "f"].iter().position(|kinds| kinds.contains(&self.dtype.code()[..1]));
        for z in 0..self.depth {
            let mut page = encoder.image_directory()?;
            for (tag, value) in [
                (Tag::ImageLength, self.size[0]),
                (Tag::RowsPerStrip, self.size[0]),
                (Tag::ImageWidth, self.size[1]),
            ] {
                page.write_tag(tag, value)?;
            }
            for (tag, value) in [
                (Tag::BitsPerSample, 8 * self.dtype.bytes() as u16),
                (Tag::SampleFormat, 1 + format.unwrap_or(0) as u16),
                (Tag::Compression, 1),
                (Tag::PhotometricInterpretation, 1),
                (Tag::SamplesPerPixel, 1),
                (Tag::ResolutionUnit, 1),
            ] {
                page.write_tag(tag, value)?;
            }
            page.write_tag(Tag::StripOffsets, K::convert_offset(offset + z * self.page_bytes())?)?;
            page.write_tag(Tag::StripByteCounts, K::convert_offset(self.page_bytes())?)?;
            for (tag, count) in [(Tag::XResolution, 0), (Tag::YResolution, 1)] {
                page.write_tag(tag, per_unit(self.geometry.size_from_end(count).unwrap_or(1.0)))?;
            }
            if z == 0 {
                page.write_tag(Tag::ImageDescription, &*self.description())?;
            }
            page.finish()?;
        }
        Ok(bytes.into_inner())
    }
}

/// One over `size`, with as many digits as fit.
fn per_unit(size: f64) -> Rational {
    let count = 10f64.powi(9 - size.log10().ceil().clamp(0.0, 9.0) as i32);
    Rational { n: count as u32, d: ((count * size).round() as u32).max(1) }
}
