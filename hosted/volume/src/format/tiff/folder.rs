//! A folder of files, as a volume. Each file is one slice, or where the names count only channels
//! or time points, one stack.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::calibration::Calibration;
use super::directory::{Directory, TiffFile};
use super::notes::Notes;
use super::numbering::{self, Numbering};
use super::page::{OpenPage, Page, first_image};
use super::stack::{LastPage, Stack};
use super::{Dimensions, scattered};
use crate::Axis;
use crate::coding::Coding;
use crate::engine::{Chunk, ChunkReader, Chunks};
use crate::format::{Description, Problem, Voxels, show_shape};
use crate::region::Region;

/// One file of the folder.
struct Member {
    first: Page,
    notes: Notes,
    planes: Planes,
}

enum Planes {
    Slice(TiffFile, OpenPage),
    Stack(Stack, LastPage),
}

/// Returns whether the file with this first `directory` and `page` has further planes.
fn is_stack(directory: &Directory<'_>, page: &Page, notes: &Notes) -> Result<bool, Problem> {
    let file = directory.file;
    let depth = notes.depth.or(notes.array.as_ref().map(|array| array.depth(page)));
    // A slice may keep the description of its stack, as each file of an OME image does.
    let has_room = |offset: u64| {
        let end = offset.saturating_add(page.plane_bytes().saturating_mul(2));
        file.read(end - 1, 1).is_ok()
    };
    let has_more_planes =
        depth > Some(1) && notes.ome.is_none() && page.offset.is_some_and(has_room);
    let mut is_stack = has_more_planes || page.shape[0] > 1;
    let mut chain = file.chain()?;
    while !is_stack && let Some(other) = chain.next()? {
        is_stack = other.offset != directory.offset && !page.is_accompanied_by(&other)?;
    }
    Ok(is_stack)
}

impl Member {
    fn open(path: &Path, may_be_stack: bool) -> Result<Self, Problem> {
        let file = TiffFile::open(path)?;
        let directory = first_image(&file)?;
        let page = OpenPage::of(&directory)?;
        let first = page.page;
        let notes = Notes::of(&directory, &page.page)?;
        if !is_stack(&directory, &first, &notes)? {
            return Ok(Self { first, notes, planes: Planes::Slice(file, page) });
        }
        if !may_be_stack || notes.leading.is_some() {
            let shape = show_shape(&first.shape[1..]);
            let cause = format!("it is a stack, and a slice is one page of {shape}");
            return Err(Problem::new(cause, "name that file itself, or move it out of the folder"));
        }
        let planes = Planes::Stack(Stack::new(file, first, &notes)?, None);
        Ok(Self { first, notes, planes })
    }

    fn calibration(&self) -> Calibration {
        self.notes.calibration(&self.first)
    }

    fn plane_count(&self) -> u64 {
        if let Planes::Stack(stack, _) = &self.planes { stack.plane_count() } else { 1 }
    }

    fn read(&mut self, region: &Region<3>) -> Result<Vec<u8>, Problem> {
        match &mut self.planes {
            Planes::Slice(file, page) => page.read(file, region),
            Planes::Stack(stack, last_page) => stack.read(region, last_page),
        }
    }
}

pub(super) fn in_file(path: &Path, problem: Problem) -> Problem {
    problem.within(format!("in {:?}", path.file_name().unwrap_or_default()))
}

/// Returns the notes of the file at `path`, if it says in which other files the planes of a series
/// or of several stacks are.
fn scattered_notes(path: &Path) -> Result<Option<(TiffFile, Notes)>, Problem> {
    let file = TiffFile::open(path)?;
    let directory = first_image(&file)?;
    let page = Page::of(&directory)?;
    let notes = Notes::of(&directory, &page)?;
    let has_other_files = notes.ome.as_ref().is_some_and(|image| image.has_other_files());
    let counts =
        has_other_files && (notes.leading.is_some() || is_stack(&directory, &page, &notes)?);
    Ok(counts.then_some((file, notes)))
}

/// Describes the files at `paths`, which are in natural order, by the first of them.
pub(in crate::format) fn describe_folder(paths: Vec<PathBuf>) -> Result<Description, Problem> {
    if let Some((file, notes)) =
        scattered_notes(&paths[0]).map_err(|problem| in_file(&paths[0], problem))?
    {
        return scattered::describe(Some(file), notes);
    }
    let Numbering { paths, mut leading, warnings } = numbering::read(paths)?;
    let may_be_stack = leading.iter().all(|(axis, _)| !axis.is_spatial());
    let member =
        Member::open(&paths[0], may_be_stack).map_err(|problem| in_file(&paths[0], problem))?;
    let first = member.first;
    let calibration = member.calibration();
    let depth = member.plane_count();
    let mut notes = member.notes;
    notes.warnings.extend(warnings);
    if depth > 1 {
        leading.push((Axis::Z, depth));
    }
    let dimensions = Dimensions::of_planes(&leading, [first.shape[1], first.shape[2]]);
    let coding = Coding::native(calibration.sample);
    let folder = Folder { paths, first, calibration, depth, dimensions: dimensions.clone() };
    Ok(super::description(
        "tiff-folder",
        dimensions,
        coding,
        Voxels::Chunked(Arc::new(folder)),
        notes,
    ))
}

struct Folder {
    paths: Vec<PathBuf>,
    first: Page,
    calibration: Calibration,
    /// The planes of each file.
    depth: u64,
    dimensions: Dimensions,
}

impl Folder {
    fn open(&self, path: &Path) -> Result<Member, Problem> {
        let member = Member::open(path, self.depth > 1)?;
        self.first.require_like(&member.first, "it")?;
        self.calibration.require_same(&member.calibration())?;
        if member.plane_count() != self.depth {
            let cause = format!(
                "it has {} planes, but the first file has {}",
                member.plane_count(),
                self.depth
            );
            return Err(Problem::new(cause, "move it out of the folder"));
        }
        Ok(member)
    }

    /// Reads from the folder's files. `open` is the file that was read last, with its index.
    fn read(
        &self,
        region: &Region<3>,
        open: &mut Option<(usize, Member)>,
    ) -> Result<Vec<u8>, Problem> {
        let index = (region.0[0].start / self.depth) as usize;
        let plane = region.0[0].start % self.depth;
        let in_own = |problem| in_file(&self.paths[index], problem);
        let mut member = match open.take() {
            Some((open_index, member)) if open_index == index => member,
            _ => self.open(&self.paths[index]).map_err(in_own)?,
        };
        let samples = member.read(&region.with(0, plane..plane + 1));
        *open = Some((index, member));
        samples.map_err(in_own)
    }
}

impl Chunks for Folder {
    fn shape(&self) -> Vec<u64> {
        self.dimensions.chunk([1, self.first.chunk[1], self.first.chunk[2]])
    }

    fn stored_len(&self) -> u64 {
        self.first.chunk_len()
    }

    fn index_bytes(&self) -> u64 {
        self.first.extents_bytes()
    }

    fn own_files(&self) -> &[PathBuf] {
        &self.paths
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut open = None;
        Box::new(move |ranges, chunk: &mut Chunk| {
            chunk.samples = self.read(&self.dimensions.locate(ranges), &mut open)?;
            chunk.set_dense(ranges.iter().map(|range| range.end - range.start));
            Ok(())
        })
    }
}
