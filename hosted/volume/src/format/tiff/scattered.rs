//! An OME-TIFF whose planes lie in several files, or out of turn.

use std::path::PathBuf;
use std::sync::Arc;

use super::Dimensions;
use super::directory::{MAX_TEXT_BYTES, TiffFile};
use super::folder::in_file;
use super::notes::Notes;
use super::ome::{Image, Plane};
use super::page::{OpenPage, Page};
use crate::coding::Coding;
use crate::engine::{Chunk, ChunkReader, Chunks};
use crate::format::handle::Handle;
use crate::format::{Description, Problem, Voxels};

/// Describes the image of a file that is OME-XML by itself.
pub(in crate::format) fn describe_companion(handle: &Handle) -> Result<Description, Problem> {
    let bytes = handle.peek(0, MAX_TEXT_BYTES as usize)?;
    describe(None, Notes::of_ome(Image::parse(&String::from_utf8_lossy(&bytes), &handle.path)?))
}

/// Describes the volume. `own` is the file that was named, if that is a TIFF.
pub(super) fn describe(own: Option<TiffFile>, mut notes: Notes) -> Result<Description, Problem> {
    let no_planes =
        || Problem::new("its OME description lists no planes in TIFF files", "save it as OME-TIFF");
    let image =
        notes.ome.as_mut().filter(|image| !image.planes.is_empty()).ok_or_else(no_planes)?;
    if let Some(path) = image.other_files.iter().find(|path| !path.is_file()) {
        let cause = format!(
            "some of its planes are in {:?}, which is missing",
            path.file_name().unwrap_or_default()
        );
        return Err(Problem::new(
            cause,
            "put all files of the image into one folder, under their own names",
        ));
    }
    let planes = Option::<Vec<_>>::from_iter(std::mem::take(&mut image.planes));
    let planes = planes.ok_or(Problem::new(
        "its OME description leaves out some planes",
        "write it again with bfconvert",
    ))?;
    let mut paths = std::mem::take(&mut image.other_files);
    paths.extend(image.metadata_file.take());
    paths.extend(own.as_ref().map(|file| file.path.clone()));
    let files = Files { own, paths, planes };
    let first = Cursor::default().open(&files, 0)?.1.page;
    let dimensions = Dimensions::of_planes(&image.leading, [first.shape[1], first.shape[2]]);
    let voxels =
        Voxels::Chunked(Arc::new(Scattered { files, first, dimensions: dimensions.clone() }));
    Ok(super::description(
        "ome-tiff",
        dimensions,
        Coding::native(first.encoding.sample),
        voxels,
        notes,
    ))
}

struct Files {
    own: Option<TiffFile>,
    /// The other files with planes, and then those that are only to be watched.
    paths: Vec<PathBuf>,
    planes: Vec<Plane>,
}

/// What one reader has open.
#[derive(Default)]
struct Cursor {
    file: Option<OpenFile>,
    /// The last page, with the index of its plane.
    page: Option<(usize, OpenPage)>,
}

struct OpenFile {
    index: Option<u32>,
    /// The file that is open, or `None` for the file that was named.
    other: Option<TiffFile>,
    directory_offsets: Vec<u64>,
}

impl OpenFile {
    fn new(files: &Files, index: Option<u32>) -> Result<Self, Problem> {
        let other = index.map(|index| TiffFile::open(&files.paths[index as usize])).transpose()?;
        let file = other
            .as_ref()
            .or(files.own.as_ref())
            .ok_or("its OME description names no file for a plane")?;
        let mut chain = file.chain()?;
        let mut directory_offsets = Vec::new();
        while let Some(directory) = chain.next()? {
            directory_offsets.push(directory.offset);
        }
        Ok(Self { index, other, directory_offsets })
    }
}

impl Cursor {
    /// Returns the file and the page of the plane with this `index`.
    fn open<'a>(
        &'a mut self,
        files: &'a Files,
        index: usize,
    ) -> Result<(&'a TiffFile, &'a mut OpenPage), Problem> {
        let Plane { file: file_index, directory } = files.planes[index];
        if self.file.as_ref().is_none_or(|open| open.index != file_index) {
            self.file = Some(OpenFile::new(files, file_index)?);
        }
        let open = self.file.as_ref().expect("it has been opened");
        let file = open.other.as_ref().or(files.own.as_ref()).expect("it has been read");
        if self.page.as_ref().is_none_or(|(open_index, _)| *open_index != index) {
            let count = open.directory_offsets.len();
            let offset = open.directory_offsets.get(directory as usize);
            let offset = offset
                .ok_or(format!("its OME description names page {directory}, but it has {count}"))?;
            self.page = Some((index, OpenPage::of(&file.directory(*offset)?)?));
        }
        Ok((file, &mut self.page.as_mut().expect("it has been opened").1))
    }
}

struct Scattered {
    files: Files,
    first: Page,
    dimensions: Dimensions,
}

impl Chunks for Scattered {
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
        &self.files.paths
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut cursor = Cursor::default();
        Box::new(move |ranges, chunk: &mut Chunk| {
            let region = self.dimensions.locate(ranges);
            let index = region.0[0].start as usize;
            let read = cursor.open(&self.files, index).and_then(|(file, page)| {
                self.first.require_like(&page.page, "a page")?;
                page.read(file, &region.with(0, 0..1))
            });
            chunk.samples = read.map_err(|problem| match self.files.planes[index].file {
                Some(file) => in_file(&self.files.paths[file as usize], problem),
                None => problem,
            })?;
            chunk.set_dense(ranges.iter().map(|range| range.end - range.start));
            Ok(())
        })
    }
}
