//! The pages of one file, as a volume.

use tiff::tags::Tag;

use super::directory::{Directory, TiffFile};
use super::notes::{Array, Notes};
use super::page::{OpenPage, Page, first_image};
use crate::coding::Coding;
use crate::format::handle::Handle;
use crate::format::{Axes, Description, Flat, Problem, Voxels};
use crate::frame::Region;
use crate::stage::{Chunks, Reader};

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
        if planes.slabs.len() == 1 && first.offset.is_some() && !notes.is_ome {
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

    /// The shape that tifffile gave its array, as far as the pages can be read in it.
    fn shape(&self, array: Option<&Array>) -> Result<Vec<u64>, Problem> {
        let [_, height, width] = self.first.shape;
        let pages = Vec::from(&[self.count, height, width][usize::from(self.count == 1)..]);
        let Some(Array { shape, .. }) = array else { return Ok(pages) };
        if self.has_appended || shape.contains(&0) {
            return Ok(pages);
        }
        if self.flat_offset.is_some() {
            return Ok(Axes::of(shape, false)?.pick(shape));
        }
        let fits_pages = shape.len() <= 3 && shape.ends_with(&pages);
        Ok(if fits_pages { shape.clone() } else { pages })
    }
}

pub(in crate::format) fn describe(handle: Handle) -> Result<Description, Problem> {
    let file = TiffFile::shared(handle)?;
    let directory = first_image(&file)?;
    let first = Page::of(&directory)?;
    let mut notes = Notes::of(&directory, &first)?;
    let planes = Planes::find(&file, first, &notes)?;
    if planes.slabs.len() > 1 && notes.is_shuffled {
        let cause = "its OME description puts its pages in another order";
        return Err(Problem::new(cause, "write it again with bfconvert"));
    }
    if planes.has_other_names {
        notes
            .warnings
            .push("it holds arrays of different names, which are read as one stack".into());
    }
    let shape = planes.shape(notes.array.as_ref())?;
    let sample = notes.calibration(&first).sample;
    let (coding, voxels) = match planes.flat_offset {
        Some(offset) => {
            let flat = Flat { offset, ..Flat::default() };
            (Coding::new(sample, file.is_big_endian), Voxels::Flat(flat))
        }
        None => {
            let stack = Stack { file, planes, axis_count: shape.len() };
            (Coding::native(sample), Voxels::Chunked(Box::new(stack)))
        }
    };
    Ok(super::description(shape, coding, voxels, notes))
}

struct Stack {
    file: TiffFile,
    planes: Planes,
    axis_count: usize,
}

impl Stack {
    /// `open` is the page that was read last, with the index of its slab.
    fn read(
        &self,
        region: &Region,
        open: &mut Option<(usize, OpenPage)>,
    ) -> Result<Vec<u8>, Problem> {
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

impl Chunks for Stack {
    fn shape(&self) -> Vec<u64> {
        let Page { shape, mut chunk, .. } = self.planes.first;
        // A chunk must not reach into the next page.
        if self.planes.slabs.len() > 1 && !shape[0].is_multiple_of(chunk[0]) {
            chunk[0] = 1;
        }
        chunk[3 - self.axis_count..].into()
    }

    fn stored_len(&self) -> u64 {
        self.planes.max_chunk_len
    }

    fn reader(&self) -> Reader<'_> {
        let mut open = None;
        Box::new(move |region| self.read(region, &mut open))
    }
}
