//! The pages of one file, as a volume.

use std::sync::Arc;

use tiff::tags::Tag;

use super::directory::{Directory, TiffFile};
use super::notes::{Array, Notes};
use super::page::{OpenPage, Page, first_image};
use super::{Dimensions, scattered};
use crate::Axis;
use crate::coding::Coding;
use crate::engine::{Chunk, ChunkReader, Chunks};
use crate::format::handle::Handle;
use crate::format::{Axes, Description, Flat, Problem, Voxels};
use crate::region::Region;

/// The planes that one directory stands for: its own, and any that follow them without one.
struct Slab {
    directory_offset: u64,
    first_plane: u64,
}

/// What has been found of a file's planes.
struct Planes {
    first: Page,
    slabs: Vec<Slab>,
    count: u64,
    /// Where the planes start, for as long as each has followed the one before.
    flat_offset: Option<u64>,
    max_chunk_len: u64,
    /// How many planes the descriptions so far call for.
    promised_count: u64,
    /// Whether tifffile has appended further arrays to the first.
    has_appended: bool,
    has_other_names: bool,
}

impl Planes {
    fn find(file: &TiffFile, first: Page, notes: &Notes) -> Result<Self, Problem> {
        let mut planes = Self {
            first,
            slabs: Vec::new(),
            count: 0,
            flat_offset: first.offset,
            max_chunk_len: 0,
            promised_count: notes.depth.unwrap_or(0),
            has_appended: false,
            has_other_names: false,
        };
        let mut chain = file.chain()?;
        let mut index = 0;
        while let Some(directory) = chain.next()? {
            if !first.is_accompanied_by(&directory)? {
                let page = Page::of(&directory)?;
                first.require_like(&page, &format!("page {index}"))?;
                if planes.count > 0 {
                    let checked = notes.require_same_calibration(&directory, &page);
                    checked.map_err(|problem| problem.within(format!("in page {index}")))?;
                }
                planes.add(&directory, &page, notes)?;
            }
            index += 1;
        }
        // Where the first page is flat, all but OME may leave out the other directories.
        if planes.slabs.len() == 1 && first.offset.is_some() && notes.ome.is_none() {
            planes.count = planes.count.max(planes.promised_count);
        }
        let Self { count, promised_count, .. } = planes;
        if count == 0
            || count < promised_count
            || notes.depth.is_some_and(|depth| depth > 1 && depth != count)
        {
            return Err(Problem::new(
                format!("its description promises {promised_count} pages, but it has {count}"),
                "if its other pages are files of their own, name their folder; \
                else copy it again, or save each of its series by itself",
            ));
        }
        Ok(planes)
    }

    fn add(
        &mut self,
        directory: &Directory<'_>,
        page: &Page,
        notes: &Notes,
    ) -> Result<(), Problem> {
        let mut plane_count = page.shape[0];
        // Once one of tifffile's arrays is whole, the next page may describe another.
        if let Some(first_array) = &notes.array
            && self.count >= self.promised_count
        {
            self.has_appended |= self.count > 0;
            if let Some(array) = Array::of(&directory.text(Tag::ImageDescription)?, page)? {
                Axes::of(&array.shape, false)?;
                self.promised_count = self.count.saturating_add(array.depth(page));
                self.has_other_names |= array.name != first_array.name;
                if array.is_truncated && page.offset.is_some() {
                    plane_count = plane_count.max(array.depth(page));
                }
            }
        }
        let distance = self.count.saturating_mul(page.plane_bytes());
        if page.offset != self.flat_offset.map(|start| start.saturating_add(distance)) {
            self.flat_offset = None;
        }
        self.slabs.push(Slab { directory_offset: directory.offset, first_plane: self.count });
        self.count = self.count.saturating_add(plane_count);
        self.max_chunk_len = self.max_chunk_len.max(page.chunk_len());
        Ok(())
    }

    /// Returns the axes that the `notes` give, as far as the pages can be read in them.
    fn dimensions(&self, notes: &Notes) -> Result<Dimensions, Problem> {
        let [_, height, width] = self.first.shape;
        if let Some(leading) = &notes.leading {
            return Ok(Dimensions::of_planes(leading, [height, width]));
        }
        let depth = (self.count > 1).then_some((Axis::Z, self.count));
        let pages = Dimensions::of_planes(depth.as_slice(), [height, width]);
        let Some(Array { shape, names, .. }) = &notes.array else { return Ok(pages) };
        if shape.contains(&0) {
            return Ok(pages);
        }
        let axes = Axes::of(shape, false)?;
        let own = Dimensions { shape: axes.pick(shape), names: axes.pick(names) };
        let is_series =
            own.shape.len() > 3 || own.names.iter().flatten().any(|axis| !axis.is_spatial());
        let fits_pages = own.shape.ends_with(&[height, width])
            && (is_series || own.shape.ends_with(&pages.shape));
        match (self.has_appended, self.flat_offset.is_some() || fits_pages) {
            (false, true) => Ok(own),
            _ if is_series => {
                let cause = "it holds several arrays of channels or times, or its pages do not \
                    suit its axes";
                Err(Problem::new(cause, "save it as one ImageJ hyperstack or OME-TIFF"))
            }
            _ => Ok(pages),
        }
    }
}

pub(in crate::format) fn describe(handle: Handle) -> Result<Description, Problem> {
    let file = TiffFile::shared(handle)?;
    let directory = first_image(&file)?;
    let first = Page::of(&directory)?;
    let mut notes = Notes::of(&directory, &first)?;
    if notes.ome.as_ref().is_some_and(|image| image.is_scattered()) {
        return scattered::describe(Some(file), notes);
    }
    let planes = Planes::find(&file, first, &notes)?;
    if planes.has_other_names {
        notes
            .warnings
            .push("it holds arrays of different names, which are read as one stack".into());
    }
    let dimensions = planes.dimensions(&notes)?;
    let sample = notes.calibration(&first).sample;
    let (coding, voxels) = match planes.flat_offset {
        Some(offset) => {
            let flat = Flat { offset, ..Flat::default() };
            (Coding::new(sample, file.is_big_endian), Voxels::Flat(flat))
        }
        None => {
            let chunks =
                StackChunks { stack: Stack { file, planes }, dimensions: dimensions.clone() };
            (Coding::native(sample), Voxels::Chunked(Arc::new(chunks)))
        }
    };
    let format = if notes.ome.is_some() { "ome-tiff" } else { "tiff" };
    Ok(super::description(format, dimensions, coding, voxels, notes))
}

/// The planes of one file.
pub(super) struct Stack {
    file: TiffFile,
    planes: Planes,
}

/// The page of a stack that was read last, with the index of its slab.
pub(super) type LastPage = Option<(usize, OpenPage)>;

impl Stack {
    /// Finds the planes of `file`, whose `first` page has these `notes`.
    pub(super) fn new(file: TiffFile, first: Page, notes: &Notes) -> Result<Self, Problem> {
        Ok(Self { planes: Planes::find(&file, first, notes)?, file })
    }

    pub(super) fn plane_count(&self) -> u64 {
        self.planes.count
    }

    pub(super) fn read(&self, region: &Region<3>, open: &mut LastPage) -> Result<Vec<u8>, Problem> {
        let Region([zs, ys, xs]) = region;
        let slabs = &self.planes.slabs;
        let index = slabs.partition_point(|slab| slab.first_plane <= zs.start) - 1;
        let Slab { directory_offset, first_plane } = slabs[index];
        let mut page = match open.take() {
            Some((open_index, page)) if open_index == index => page,
            _ => OpenPage::of(&self.file.directory(directory_offset)?)?,
        };
        self.planes.first.require_like(&page.page, "a page")?;
        let inside = Region([zs.start - first_plane..zs.end - first_plane, ys.clone(), xs.clone()]);
        let samples = page.read(&self.file, &inside);
        *open = Some((index, page));
        samples.map_err(|problem| problem.within(format!("in page {index}")))
    }
}

struct StackChunks {
    stack: Stack,
    dimensions: Dimensions,
}

impl Chunks for StackChunks {
    fn shape(&self) -> Vec<u64> {
        let Planes { first: Page { shape, mut chunk, .. }, ref slabs, .. } = self.stack.planes;
        // A chunk must not reach into the next page, or the next time point.
        let is_series = self.dimensions.shape.len() > 3;
        if is_series || (slabs.len() > 1 && !shape[0].is_multiple_of(chunk[0])) {
            chunk[0] = 1;
        }
        self.dimensions.chunk(chunk)
    }

    fn stored_len(&self) -> u64 {
        self.stack.planes.max_chunk_len
    }

    fn index_bytes(&self) -> u64 {
        self.stack.planes.first.extents_bytes()
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut open = None;
        Box::new(move |ranges, chunk: &mut Chunk| {
            chunk.samples = self.stack.read(&self.dimensions.locate(ranges), &mut open)?;
            chunk.set_dense(ranges.iter().map(|range| range.end - range.start));
            Ok(())
        })
    }
}
