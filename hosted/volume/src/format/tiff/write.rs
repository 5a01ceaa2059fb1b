//! Writes TIFF. All directories come first, so that a file without compression is a header and one
//! flat array.

use std::io::Write;

use gabion::Result;
use tiff::tags::Tag;

use super::directory::MAX_DIRECTORY_COUNT;
use super::ome;
use crate::Metadata;
use crate::engine::{Extent, Order};
use crate::format::Problem;
use crate::format::compressor::{Compressor, Encoder, Kind};
use crate::format::output::{Chunking, Header, Layout, NextExtent};
use crate::region::{C, Shape, T, X, Y, Z};

/// A compressed strip has about this many voxels.
const STRIP_LEN: u64 = 64 << 10;
const VOXEL_ALIGNMENT: u64 = 64;
const ENTRY_COUNT: u64 = 13;
/// The two resolutions, where they do not fit their entries.
const RESOLUTIONS_BYTES: u64 = 16;
/// The types of values.
const ASCII: u16 = 2;
const SHORT: u16 = 3;
const LONG: u16 = 4;
const RATIONAL: u16 = 5;
const LONG8: u16 = 16;

/// Which description a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::format) enum Flavour {
    ImageJ,
    Ome,
}

/// Returns how a volume lies in a TIFF file.
pub(in crate::format) fn layout(
    metadata: &Metadata,
    flavour: Flavour,
    compressor: Compressor,
) -> Result<Layout, Problem> {
    let (leading, description) = match flavour {
        Flavour::ImageJ => ([T, Z, C], imagej_description(metadata, metadata.full_shape())),
        Flavour::Ome => {
            let own_order =
                Order::ending_in(metadata.slots()).0.into_iter().filter(|&slot| slot < Y);
            let leading =
                Vec::from_iter(own_order).try_into().expect("three slots are before the rows");
            (leading, ome::describe(metadata, leading)?)
        }
    };
    let pages = Pages::new(metadata, metadata.full_shape(), description, compressor)?;
    let chunk = [1, 1, 1, pages.strip_height, pages.width];
    Ok(Layout {
        order: Order::ending_in(leading.into_iter().chain([Y, X])),
        dtype: metadata.dtype,
        chunking: pages.is_compressed().then_some(Chunking {
            chunk,
            is_sparse: false,
            compressor: pages.compressor,
        }),
        header: Box::new(pages),
    })
}

/// Returns what makes the file of one slice of a volume out of its voxels.
pub(in crate::format) fn slice(
    metadata: &Metadata,
    compressor: Compressor,
) -> Result<impl FnMut(&[u8], &mut Vec<u8>) -> Result<()> + use<>, Problem> {
    let [.., height, width] = metadata.full_shape();
    let shape = [1, 1, 1, height, width];
    let pages = Pages::new(metadata, shape, imagej_description(metadata, shape), compressor)?;
    let mut encoder = Encoder::new(pages.compressor, metadata.dtype.bytes())?;
    Ok(move |voxels: &[u8], file: &mut Vec<u8>| {
        file.clear();
        file.resize(pages.bytes() as usize, 0);
        let mut extents = Vec::new();
        for strip in voxels.chunks((pages.strip_height * pages.row_bytes()) as usize) {
            let packed = encoder.encode(strip)?;
            extents.push(Extent { offset: file.len() as u64, bytes: packed.len() as u64 });
            file.extend_from_slice(packed);
        }
        let mut extents = extents.into_iter();
        let file_bytes = file.len() as u64;
        pages.write(&mut &mut file[..], file_bytes, &mut || {
            Ok(extents.next().expect("each strip has an extent"))
        })
    })
}

/// Returns the description of a stack of this `shape`, which is a part of the volume or all of it.
fn imagej_description(metadata: &Metadata, shape: Shape) -> String {
    let mut text = format!("ImageJ=1.11a\nimages={}\n", shape[T] * shape[C] * shape[Z]);
    if shape[T] * shape[C] > 1 {
        text += &format!(
            "channels={}\nframes={}\nhyperstack=true\nmode=grayscale\n",
            shape[C], shape[T]
        );
        text.extend(metadata.time_step_seconds.map(|seconds| format!("finterval={seconds}\n")));
    }
    text += &format!("slices={}\n", shape[Z]);
    let geometry = &metadata.geometry;
    let unit = geometry.unit.map_or("pixel", |unit| unit.imagej_name());
    text.extend(geometry.size_from_end(0).map(|_| format!("unit={unit}\n")));
    text.extend(geometry.size_from_end(2).map(|size| format!("spacing={size}\n")));
    text
}

/// The directories of a file. Each is followed by its values that do not fit an entry.
struct Pages {
    count: u64,
    height: u64,
    width: u64,
    strip_height: u64,
    sample_bytes: u64,
    sample_format: u64,
    compressor: Compressor,
    compression_code: u64,
    /// The resolution along x and y.
    resolutions: [[u32; 2]; 2],
    /// The description. It ends in a zero, and has an even length.
    description: Vec<u8>,
    /// The size of an offset: 4, or 8 in BigTIFF.
    word_bytes: u64,
}

/// Returns one over `size`, as a fraction with as many digits as fit.
fn per_unit(size: f64) -> [u32; 2] {
    let count = 10f64.powi(9 - size.log10().ceil().clamp(0.0, 9.0) as i32);
    [count as u32, ((count * size).round() as u32).max(1)]
}

impl Pages {
    fn new(
        metadata: &Metadata,
        shape: Shape,
        description: String,
        compressor: Compressor,
    ) -> Result<Self, Problem> {
        let [times, channels, depth, height, width] = shape;
        let count = times * channels * depth;
        if count > MAX_DIRECTORY_COUNT as u64 || height.max(width) > u32::MAX.into() {
            return Err(format!(
                "Gabion writes at most {MAX_DIRECTORY_COUNT} TIFF pages, each under 2^32 wide"
            )
            .into());
        }
        let (compressor, compression_code) = match compressor.kind {
            Kind::None => (compressor, 1),
            Kind::Lzw => (compressor, 5),
            Kind::Gzip | Kind::Zlib => (Compressor { kind: Kind::Zlib, ..compressor }, 8),
            Kind::Zstd => (compressor, 50_000),
            Kind::Blosc => {
                return Err("the compressors of TIFF are gzip, lzw, zstd and none".into());
            }
        };
        let mut description = description.into_bytes();
        description.resize((description.len() + 1).next_multiple_of(2), 0);
        let kinds =
            ["bu", "i", "f"].iter().position(|kinds| kinds.contains(&metadata.dtype.code()[..1]));
        let mut pages = Self {
            count,
            height,
            width,
            strip_height: if compressor.kind == Kind::None {
                height
            } else {
                (STRIP_LEN / width).clamp(1, height)
            },
            sample_bytes: metadata.dtype.bytes() as u64,
            sample_format: 1 + kinds.unwrap_or(0) as u64,
            compressor,
            compression_code,
            resolutions: [0, 1]
                .map(|count| per_unit(metadata.geometry.size_from_end(count).unwrap_or(1.0))),
            description,
            word_bytes: 4,
        };
        let strip_bytes = compressor.bound(pages.strip_height * pages.row_bytes());
        if (count * pages.strip_count()).saturating_mul(strip_bytes).saturating_add(pages.bytes())
            > u32::MAX.into()
        {
            pages.word_bytes = 8;
        }
        Ok(pages)
    }

    fn is_compressed(&self) -> bool {
        self.compressor.kind != Kind::None
    }

    fn row_bytes(&self) -> u64 {
        self.width * self.sample_bytes
    }

    fn strip_count(&self) -> u64 {
        self.height.div_ceil(self.strip_height)
    }

    /// Returns the size of the directory of the page with this `index`.
    fn directory_bytes(&self, index: u64) -> u64 {
        let count_bytes = if self.word_bytes == 8 { 8 } else { 2 };
        let entry_bytes = 4 + 2 * self.word_bytes;
        count_bytes + (ENTRY_COUNT + u64::from(index == 0)) * entry_bytes + self.word_bytes
    }

    /// Returns where the directory of the page with this `index` lies.
    fn offset_of(&self, index: u64) -> u64 {
        let values_bytes = RESOLUTIONS_BYTES + 2 * self.word_bytes * self.strip_count();
        let first_extra_bytes =
            self.directory_bytes(0) - self.directory_bytes(1) + self.description.len() as u64;
        let before_bytes = index * (self.directory_bytes(1) + values_bytes);
        2 * self.word_bytes + before_bytes + if index > 0 { first_extra_bytes } else { 0 }
    }

    /// Returns the lowest `len` bytes of `number`, in this machine's byte order.
    fn number(number: u64, len: u64) -> Vec<u8> {
        let bytes = number.to_ne_bytes();
        let len = len as usize;
        if cfg!(target_endian = "big") { &bytes[8 - len..] } else { &bytes[..len] }.into()
    }

    /// Returns the directory and the values of the page with this `index`, whose strips lie at
    /// `extents`.
    fn encode(&self, index: u64, extents: &[Extent]) -> Vec<u8> {
        let short = |tag: Tag, value: u64| (tag, SHORT, 1, Self::number(value, 2));
        let long = |tag: Tag, value: u64| (tag, LONG, 1, Self::number(value, 4));
        let words = |tag: Tag, value: fn(&Extent) -> u64| {
            let bytes =
                extents.iter().flat_map(|extent| Self::number(value(extent), self.word_bytes));
            (tag, if self.word_bytes == 8 { LONG8 } else { LONG }, extents.len(), bytes.collect())
        };
        let fraction = |tag: Tag, axis: usize| {
            (tag, RATIONAL, 1, bytemuck::cast_slice(&self.resolutions[axis]).to_vec())
        };
        let mut entries = vec![
            long(Tag::ImageWidth, self.width),
            long(Tag::ImageLength, self.height),
            short(Tag::BitsPerSample, 8 * self.sample_bytes),
            short(Tag::Compression, self.compression_code),
            short(Tag::PhotometricInterpretation, 1),
            words(Tag::StripOffsets, |extent| extent.offset),
            short(Tag::SamplesPerPixel, 1),
            long(Tag::RowsPerStrip, self.strip_height),
            words(Tag::StripByteCounts, |extent| extent.bytes),
            fraction(Tag::XResolution, 0),
            fraction(Tag::YResolution, 1),
            short(Tag::ResolutionUnit, 1),
            short(Tag::SampleFormat, self.sample_format),
        ];
        if index == 0 {
            entries.push((
                Tag::ImageDescription,
                ASCII,
                self.description.len(),
                self.description.clone(),
            ));
            entries.sort_by_key(|(tag, ..)| tag.to_u16());
        }
        let values_offset = self.offset_of(index) + self.directory_bytes(index);
        let mut bytes =
            Self::number(entries.len() as u64, if self.word_bytes == 8 { 8 } else { 2 });
        let mut values = Vec::new();
        for (tag, kind, count, mut value) in entries {
            bytes.extend([tag.to_u16(), kind].map(u16::to_ne_bytes).as_flattened());
            bytes.extend(Self::number(count as u64, self.word_bytes));
            if value.len() as u64 > self.word_bytes {
                let offset = Self::number(values_offset + values.len() as u64, self.word_bytes);
                values.extend(std::mem::replace(&mut value, offset));
            }
            value.resize(self.word_bytes as usize, 0);
            bytes.extend(value);
        }
        let next = if index + 1 < self.count { self.offset_of(index + 1) } else { 0 };
        bytes.extend(Self::number(next, self.word_bytes));
        bytes.extend(values);
        bytes.resize((self.offset_of(index + 1) - self.offset_of(index)) as usize, 0);
        bytes
    }
}

impl Header for Pages {
    fn bytes(&self) -> u64 {
        self.offset_of(self.count).next_multiple_of(VOXEL_ALIGNMENT)
    }

    fn write(&self, out: &mut dyn Write, _: u64, next_extent: &mut NextExtent<'_>) -> Result<()> {
        out.write_all(if cfg!(target_endian = "big") { b"MM" } else { b"II" })?;
        let version: &[u16] = if self.word_bytes == 8 { &[43, 8, 0] } else { &[42] };
        out.write_all(bytemuck::cast_slice(version))?;
        out.write_all(&Self::number(self.offset_of(0), self.word_bytes))?;
        let page_bytes = self.height * self.row_bytes();
        for index in 0..self.count {
            let extents = if self.is_compressed() {
                (0..self.strip_count()).map(|_| next_extent()).collect::<Result<_>>()?
            } else {
                vec![Extent { offset: self.bytes() + index * page_bytes, bytes: page_bytes }]
            };
            out.write_all(&self.encode(index, &extents))?;
        }
        Ok(out.write_all(&vec![0; (self.bytes() - self.offset_of(self.count)) as usize])?)
    }
}
