//! What one directory says about its image, and where the strips or tiles of that lie.

use tiff::tags::Tag;

use super::chunk::Encoding;
use super::directory::{Directory, TiffFile};
use crate::Dtype;
use crate::format::codec::packed_limit_bytes;
use crate::format::problem::channels;
use crate::format::{Problem, show_shape};
use crate::region::{Region, tile_counts};
use crate::strided::copy_overlap;

/// SGI's tags, with which a page is a volume by itself.
const IMAGE_DEPTH: Tag = Tag::Unknown(32_997);
const TILE_DEPTH: Tag = Tag::Unknown(32_998);
/// Bits of the tag `NewSubfileType`.
const REDUCED: u64 = 1;
const MASK: u64 = 4;
/// A tile may be larger than its page, but not by any amount.
const MAX_TILE_PADDING_LEN: u64 = 1 << 24;

const FLAT_CHUNK_LEN: u64 = 64 << 10;

/// Returns a shape in planes, rows and columns.
fn shape(directory: &Directory<'_>) -> Result<[u64; 3], Problem> {
    let width = |tag| match directory.number(tag)? {
        Some(width @ 1..=0xffff_ffff) => Ok(width),
        _ => Err(Problem::from(format!("a page has no valid {tag:?}"))),
    };
    let depth = if directory.count(IMAGE_DEPTH).is_some() { width(IMAGE_DEPTH)? } else { 1 };
    Ok([depth, width(Tag::ImageLength)?, width(Tag::ImageWidth)?])
}

/// Returns the first directory that is neither a thumbnail nor a mask, or else the very first.
pub(super) fn first_image(file: &TiffFile) -> Result<Directory<'_>, Problem> {
    let mut chain = file.chain()?;
    while let Some(directory) = chain.next()? {
        if directory.number(Tag::NewSubfileType)?.unwrap_or(0) & (REDUCED | MASK) == 0 {
            return Ok(directory);
        }
    }
    file.chain()?.next()?.ok_or_else(|| "it has no page".into())
}

#[derive(Clone, Copy)]
pub(super) struct Page {
    /// The page's planes, rows and columns. Nearly every page has one plane.
    pub(super) shape: [u64; 3],
    /// The shape of a strip or tile.
    pub(super) chunk: [u64; 3],
    pub(super) encoding: Encoding,
    /// Where its samples lie, if they are one flat array.
    pub(super) offset: Option<u64>,
    is_tiled: bool,
}

impl Page {
    pub(super) fn of(directory: &Directory<'_>) -> Result<Self, Problem> {
        if let Some(count @ 2..) = directory.number(Tag::SamplesPerPixel)? {
            return Err(channels(count));
        }
        let shape @ [_, height, width] = shape(directory)?;
        let tile_width = directory.number(Tag::TileWidth)?;
        let chunk = match tile_width {
            Some(tile_width) => {
                let tile_depth = directory.number(TILE_DEPTH)?.unwrap_or(1);
                [tile_depth, directory.number(Tag::TileLength)?.unwrap_or(0), tile_width]
            }
            None => {
                let row_count = directory.number(Tag::RowsPerStrip)?.filter(|&count| count > 0);
                [1, row_count.unwrap_or(height).min(height), width]
            }
        };
        let max_chunk_len = len(shape).saturating_mul(8).saturating_add(MAX_TILE_PADDING_LEN);
        if !(1..=max_chunk_len).contains(&len(chunk)) {
            return Err(format!("its tiles cannot be {}", show_shape(&chunk)).into());
        }
        let encoding = Encoding::of(directory)?;
        let mut page =
            Self { shape, chunk, encoding, offset: None, is_tiled: tile_width.is_some() };
        if encoding.is_plain() && !page.is_tiled {
            page.offset = page.flat_offset(&Extents::of(directory, &page)?);
        }
        // Any rows of a flat page can be read by themselves, however long its strips are.
        if page.offset.is_some() {
            page.chunk = [1, (FLAT_CHUNK_LEN / width).clamp(1, height), width];
        }
        Ok(page)
    }

    /// Returns where the first strip lies, if all are there and each follows the one before.
    fn flat_offset(&self, extents: &Extents) -> Option<u64> {
        let [_, height, width] = self.shape;
        let row_bytes = self.encoding.row_bytes(width);
        let start = extents.get(0)?.offset;
        let mut due = start;
        for (index, strip) in self.whole().tiles(self.chunk).enumerate() {
            let extent = extents.get(index as u64)?;
            let strip_bytes = (strip.0[1].end - strip.0[1].start).checked_mul(row_bytes)?;
            // Programs give a page's only strip all kinds of wrong lengths.
            let is_whole = extent.len >= strip_bytes || self.chunk[1] == height;
            if extent.offset != due || !is_whole {
                return None;
            }
            due = due.checked_add(strip_bytes)?;
        }
        Some(start)
    }

    /// Returns whether `directory` holds a thumbnail or a mask that only goes with this page.
    pub(super) fn is_accompanied_by(&self, directory: &Directory<'_>) -> Result<bool, Problem> {
        let kind = directory.number(Tag::NewSubfileType)?.unwrap_or(0);
        Ok(kind & MASK != 0 || (kind & REDUCED != 0 && shape(directory)? != self.shape))
    }

    fn whole(&self) -> Region<3> {
        Region(self.shape.map(|width| 0..width))
    }

    pub(super) fn plane_len(&self) -> u64 {
        self.shape[1] * self.shape[2]
    }

    pub(super) fn plane_bytes(&self) -> u64 {
        self.plane_len().saturating_mul(self.encoding.sample.bytes() as u64)
    }

    /// Returns the memory of its list of strips or tiles, while that is read.
    pub(super) fn extents_bytes(&self) -> u64 {
        const CHUNK_BYTES: u64 = 24;
        len(tile_counts(self.shape, self.chunk)).saturating_mul(CHUNK_BYTES)
    }

    pub(super) fn chunk_len(&self) -> u64 {
        len(self.chunk)
    }

    /// Checks that `other`, which goes by `name`, can be in one stack with this page.
    pub(super) fn require_like(&self, other: &Self, name: &str) -> Result<(), Problem> {
        if (self.shape, self.encoding.sample) == (other.shape, other.encoding.sample) {
            return Ok(());
        }
        let show = |page: &Self| {
            let axes = &page.shape[usize::from(page.shape[0] == 1)..];
            format!("{} {}", show_shape(axes), page.encoding.sample)
        };
        let cause = format!("{name} is {}, but the first is {}", show(other), show(self));
        Err(Problem::new(cause, "save the images that are alike by themselves"))
    }
}

fn len(shape: [u64; 3]) -> u64 {
    shape.into_iter().fold(1, u64::saturating_mul)
}

/// Where a strip or tile lies in its file.
struct Extent {
    offset: u64,
    len: u64,
}

/// The extents of all strips or tiles of a page, in C order.
#[derive(Default)]
struct Extents {
    offsets: Vec<u64>,
    lens: Vec<u64>,
}

impl Extents {
    fn of(directory: &Directory<'_>, page: &Page) -> Result<Self, Problem> {
        // Old programs list their tiles under the tags of strips.
        let [offsets, lens] = match directory.count(Tag::TileOffsets) {
            Some(_) if page.is_tiled => [Tag::TileOffsets, Tag::TileByteCounts],
            _ => [Tag::StripOffsets, Tag::StripByteCounts],
        };
        let offsets = directory.numbers(offsets)?;
        let mut lens = directory.numbers(lens)?;
        let count = len([0, 1, 2].map(|axis| page.shape[axis].div_ceil(page.chunk[axis])));
        let lacks_lens = lens.is_empty() || lens == [0];
        if lacks_lens && !page.encoding.is_compressed() {
            lens = vec![u64::MAX; offsets.len()];
        }
        let listed_count = offsets.len().min(lens.len()) as u64;
        if listed_count < count {
            let cause = format!("a page lists {listed_count} of its {count} strips or tiles");
            return Err(cause.into());
        }
        Ok(Self { offsets, lens })
    }

    /// Returns where a strip or tile lies, or `None` if it was never written.
    fn get(&self, index: u64) -> Option<Extent> {
        let (offset, len) = (self.offsets[index as usize], self.lens[index as usize]);
        (offset > 0 && len > 0).then_some(Extent { offset, len })
    }
}

/// A page that is being read.
pub(super) struct OpenPage {
    pub(super) page: Page,
    extents: Extents,
    /// The index and the samples of the chunk that was decoded last, if more of it may be wanted.
    cached: Option<(u64, Vec<u8>)>,
    /// The sample of a strip or tile that was never written.
    fill: Vec<u8>,
}

impl OpenPage {
    pub(super) fn of(directory: &Directory<'_>) -> Result<Self, Problem> {
        let page = Page::of(directory)?;
        // GDAL leaves out the tiles that hold only this value.
        let no_data = directory.text(Tag::GdalNodata)?;
        let sample = page.encoding.sample;
        let fill = match (sample.dtype(), no_data.parse::<i128>()) {
            // A float64 would not hold every such integer.
            (Dtype::I64 | Dtype::U64, Ok(whole)) => (whole as u64).to_ne_bytes().into(),
            _ => sample.encode(no_data.parse().unwrap_or(0.0)),
        };
        let extents =
            if page.offset.is_some() { Extents::default() } else { Extents::of(directory, &page)? };
        Ok(Self { page, extents, cached: None, fill })
    }

    /// Returns the samples of `region`, in this machine's byte order. In a flat page it may reach
    /// into planes that follow the page without directories of their own.
    pub(super) fn read(&mut self, file: &TiffFile, region: &Region<3>) -> Result<Vec<u8>, Problem> {
        let Page { shape, chunk, encoding, offset, .. } = self.page;
        if let Some(offset) = offset {
            return self.read_flat(file, offset, region);
        }
        let size = encoding.sample.bytes();
        let mut samples = Vec::new();
        let cover = Region([0, 1, 2].map(|axis| {
            let (range, step) = (&region.0[axis], chunk[axis]);
            range.start / step * step..range.end.next_multiple_of(step).min(shape[axis])
        }));
        for part in cover.tiles(chunk) {
            let corner = part.corner();
            let index = (0..3).fold(0, |index, axis| {
                index * shape[axis].div_ceil(chunk[axis]) + corner[axis] / chunk[axis]
            });
            let decoded = match self.cached.take() {
                Some((cached_index, decoded)) if cached_index == index => decoded,
                _ => self.decode(file, index, &part)?,
            };
            if part == *region {
                return Ok(decoded);
            }
            samples.resize(region.len() * size, 0);
            copy_overlap((&part, &decoded), (region, &mut samples), size);
            self.cached = Some((index, decoded));
        }
        Ok(samples)
    }

    /// Returns the samples of `part`, which is all that the page has of the chunk with this
    /// `index`.
    fn decode(&self, file: &TiffFile, index: u64, part: &Region<3>) -> Result<Vec<u8>, Problem> {
        let Page { chunk, encoding, is_tiled, .. } = self.page;
        let Some(extent) = self.extents.get(index) else { return Ok(self.fill.repeat(part.len())) };
        let [depth, height, width] = part.shape().map(|width| width as u64);
        let row_count = (depth - 1) * chunk[1] + height;
        let row_bytes = encoding.row_bytes(chunk[2]);
        let chunk_bytes = (chunk[0] * chunk[1] * row_bytes) as usize;
        let max_stored_bytes = if encoding.is_compressed() {
            2 * packed_limit_bytes(chunk_bytes) as u64
        } else {
            row_count * row_bytes
        };
        let stored = file.read(extent.offset, extent.len.min(max_stored_bytes))?;
        let name = if is_tiled { "tile" } else { "strip" };
        let rows = encoding
            .decode(stored, chunk[2], row_count, chunk_bytes)
            .map_err(|problem| problem.within(format!("{name} {index} is damaged")))?;
        if width == chunk[2] && row_count == depth * height {
            return Ok(rows);
        }
        let corner = part.corner();
        let padded = Region([0, 1, 2].map(|axis| corner[axis]..corner[axis] + chunk[axis]));
        let mut samples = vec![0; part.len() * encoding.sample.bytes()];
        copy_overlap((&padded, &rows), (part, &mut samples), encoding.sample.bytes());
        Ok(samples)
    }

    fn read_flat(
        &self,
        file: &TiffFile,
        offset: u64,
        region: &Region<3>,
    ) -> Result<Vec<u8>, Problem> {
        let sample = self.page.encoding.sample;
        let size = sample.bytes() as u64;
        let mut samples = Vec::new();
        for range in region.stretches([u64::MAX, self.page.shape[1], self.page.shape[2]]) {
            let start = offset.saturating_add(range.start.saturating_mul(size));
            samples.append(&mut file.read(start, (range.end - range.start) * size)?);
        }
        sample.make_native(file.is_big_endian, &mut samples);
        Ok(samples)
    }
}
