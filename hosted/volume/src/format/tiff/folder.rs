//! A folder of files with one page each, as a volume.

use std::path::{Path, PathBuf};

use super::calibration::Calibration;
use super::directory::TiffFile;
use super::notes::Notes;
use super::numbering;
use super::page::{OpenPage, Page, first_image};
use crate::coding::Coding;
use crate::format::{Description, Problem, Voxels, show_shape};
use crate::frame::Region;
use crate::stage::{Chunks, Reader};

struct Slice {
    file: TiffFile,
    page: OpenPage,
    notes: Notes,
}

impl Slice {
    fn open(path: &Path) -> Result<Self, Problem> {
        let file = TiffFile::open(path)?;
        let directory = first_image(&file)?;
        let page = OpenPage::of(&directory)?;
        let notes = Notes::of(&directory, &page.page)?;
        let depth = notes.depth.or(notes.array.as_ref().map(|array| array.depth(&page.page)));
        // A slice may keep the description of its stack, as each file of an OME image does.
        let has_room = |offset: u64| {
            let end = offset.saturating_add(page.page.plane_bytes().saturating_mul(2));
            file.read(end - 1, 1).is_ok()
        };
        let has_more_planes =
            depth > Some(1) && !notes.is_ome && page.page.offset.is_some_and(has_room);
        let mut is_stack = has_more_planes || page.page.shape[0] > 1;
        let mut chain = file.chain()?;
        while !is_stack && let Some(other) = chain.next()? {
            is_stack = other.offset != directory.offset && !page.page.is_accompanied_by(&other)?;
        }
        if is_stack {
            let shape = show_shape(&page.page.shape[1..]);
            let cause = format!("it is a stack, and a slice is one page of {shape}");
            return Err(Problem::new(cause, "name that file itself, or move it out of the folder"));
        }
        Ok(Self { file, page, notes })
    }

    fn calibration(&self) -> Calibration {
        self.notes.calibration(&self.page.page)
    }
}

fn in_slice(path: &Path, problem: Problem) -> Problem {
    problem.within(format!("in {:?}", path.file_name().unwrap_or_default()))
}

/// Describes the slices at `paths`, by the first of them.
pub(in crate::format) fn describe_folder(paths: Vec<PathBuf>) -> Result<Description, Problem> {
    let slice = Slice::open(&paths[0]).map_err(|problem| in_slice(&paths[0], problem))?;
    let (first, calibration) = (slice.page.page, slice.calibration());
    let mut notes = slice.notes;
    notes.warnings.extend(numbering::warning(&paths));
    let shape = vec![paths.len() as u64, first.shape[1], first.shape[2]];
    let coding = Coding::native(calibration.sample);
    let voxels = Voxels::Chunked(Box::new(Folder { paths, first, calibration }));
    Ok(super::description(shape, coding, voxels, notes))
}

struct Folder {
    paths: Vec<PathBuf>,
    first: Page,
    calibration: Calibration,
}

impl Folder {
    /// `open` is the slice that was read last, with its index.
    fn read(&self, region: &Region, open: &mut Option<(u64, Slice)>) -> Result<Vec<u8>, Problem> {
        let Region([zs, ys, xs]) = region;
        let mut slice = match open.take() {
            Some((index, slice)) if index == zs.start => slice,
            _ => Slice::open(&self.paths[zs.start as usize])?,
        };
        self.first.require_like(&slice.page.page, "it")?;
        self.calibration.require_same(&slice.calibration())?;
        let samples = slice.page.read(&slice.file, &Region([0..1, ys.clone(), xs.clone()]));
        *open = Some((zs.start, slice));
        samples
    }
}

impl Chunks for Folder {
    fn shape(&self) -> Vec<u64> {
        vec![1, self.first.chunk[1], self.first.chunk[2]]
    }

    fn stored_len(&self) -> u64 {
        self.first.chunk_len()
    }

    fn own_files(&self) -> &[PathBuf] {
        &self.paths
    }

    fn reader(&self) -> Reader<'_> {
        let mut open = None;
        Box::new(move |region| {
            let path = &self.paths[region.0[0].start as usize];
            self.read(region, &mut open).map_err(|problem| in_slice(path, problem))
        })
    }
}
