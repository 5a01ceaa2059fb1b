//! TIFF stacks, with tifffile's axes: pages, rows and columns.

mod notes;
mod page;
mod slices;
mod write;

use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::io::File;
use tiff::decoder::Decoder;

use self::notes::Notes;
use self::page::{Page, Stream, decoder};
pub(super) use self::slices::slices_in;
pub(super) use self::write::header;
use super::handle::Handle;
use super::{Axes, Description, Flat, Problem, Voxels, show_shape};
use crate::frame::Region;
use crate::stage::{Chunks, Reader};

pub(super) fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

enum Place {
    /// A file, and which of its directories are the pages.
    File(Arc<File>, Vec<usize>),
    Folder(Vec<PathBuf>),
}

struct Stack {
    place: Place,
    first: Page,
    axis_count: usize,
}

pub(super) fn describe(handle: &Handle) -> Result<Description, Problem> {
    describe_file(handle).map_err(explain)
}

fn explain(problem: Problem) -> Problem {
    match problem.downcast_ref() {
        Some(tiff::TiffError::IoError(cause)) if cause.kind() == ErrorKind::UnexpectedEof => {
            "it is truncated".into()
        }
        _ => problem,
    }
}

fn describe_file(handle: &Handle) -> Result<Description, Problem> {
    let mut decoder = decoder(Box::new(BufReader::new(handle.file.cursor())))?;
    let (first, mut notes) = (Page::of(&mut decoder)?, Notes::of(&mut decoder)?);
    let (mut indices, mut offset) = (vec![0], first.offset);
    for index in 1.. {
        if !decoder.more_images() {
            break;
        }
        decoder.next_image()?;
        if !page::is_thumbnail(&mut decoder)? {
            let page = first.require_like(Page::of(&mut decoder)?, &format!("page {index}"))?;
            let due = offset.and_then(|first_offset| {
                first.bytes().checked_mul(indices.len() as u64)?.checked_add(first_offset)
            });
            offset = offset.filter(|_| page.offset == due);
            indices.push(index);
        }
    }
    if indices.len() > 1 && notes.is_shuffled {
        return Err("its OME description puts its pages in another order".into());
    } else if indices.len() > 1 && notes.depth(&first) == Some(1) {
        // Where pages were appended one by one, each describes only itself.
        notes.shape = None;
    }
    let depth = notes.depth(&first).unwrap_or(indices.len() as u64);
    // Where the first page is flat, ImageJ and tifffile may leave out the other directories.
    if depth != indices.len() as u64 && (indices.len() > 1 || offset.is_none() || notes.is_ome) {
        return Err(format!(
            "its description promises {depth} pages, but it has {}: it has several series, or is not whole",
            indices.len()
        )
        .into());
    }
    let pages = Vec::from(&[depth, first.shape[0], first.shape[1]][usize::from(depth == 1)..]);
    let shape = match (&notes.shape, offset) {
        (Some(shape), Some(_)) => Axes::of(shape, false)?.pick(shape),
        (Some(shape), None) if shape.len() <= 3 && shape.ends_with(&pages) => shape.clone(),
        (Some(shape), None) => Axes::of(shape, false).map(|_| pages)?,
        (None, _) => pages,
    };
    let voxels = match offset {
        Some(offset) => {
            Voxels::Flat(Flat { offset, is_big_endian: first.is_big_endian, ..Flat::default() })
        }
        None => Voxels::Chunked(Box::new(Stack {
            place: Place::File(handle.file.clone(), indices),
            first,
            axis_count: shape.len(),
        })),
    };
    Ok(Description { geometry: notes.geometry(shape.len()), shape, dtype: first.dtype, voxels })
}

pub(super) fn describe_folder(paths: Vec<PathBuf>) -> Result<Description, Problem> {
    let look = || {
        let mut decoder = open_slice(&paths[0])?;
        Ok((Page::of(&mut decoder)?, Notes::of(&mut decoder)?))
    };
    let (first, notes) = look().map_err(|problem| in_slice(&paths[0], problem))?;
    let shape = vec![paths.len() as u64, first.shape[0], first.shape[1]];
    let voxels =
        Voxels::Chunked(Box::new(Stack { place: Place::Folder(paths), first, axis_count: 3 }));
    Ok(Description { geometry: notes.geometry(3), shape, dtype: first.dtype, voxels })
}

fn open_slice<'a>(path: &Path) -> Result<Decoder<Stream<'a>>, Problem> {
    if !path.metadata()?.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut decoder = decoder(Box::new(BufReader::new(std::fs::File::open(path)?)))?;
    let (page, notes) = (Page::of(&mut decoder)?, Notes::of(&mut decoder)?);
    let mut is_stack = !notes.is_ome && notes.depth(&page).is_some_and(|depth| depth > 1);
    while decoder.more_images() && !is_stack {
        decoder.next_image()?;
        is_stack = !page::is_thumbnail(&mut decoder)?;
    }
    if is_stack {
        return Err(format!(
            "it is a stack, and a slice is one page of {}",
            show_shape(&page.shape)
        )
        .into());
    }
    decoder.seek_to_image(0)?;
    Ok(decoder)
}

fn in_slice(path: &Path, problem: Problem) -> Problem {
    format!("in {:?}: {}", path.file_name().unwrap_or_default(), explain(problem)).into()
}

impl Chunks for Stack {
    fn shape(&self) -> Vec<u64> {
        [1, self.first.chunk[0], self.first.chunk[1]][3 - self.axis_count..].into()
    }

    fn own_files(&self) -> &[PathBuf] {
        match &self.place {
            Place::File(..) => &[],
            Place::Folder(paths) => paths,
        }
    }

    fn reader(&self) -> Reader<'_> {
        let mut open: Option<(u64, Decoder<Stream<'_>>, Page)> = None;
        let mut read = move |region: &Region| {
            let z = region.0[0].start;
            if open.as_ref().is_none_or(|open| open.0 != z) {
                let mut decoder = match (&self.place, open.take()) {
                    (Place::Folder(paths), _) => open_slice(&paths[z as usize])?,
                    (Place::File(..), Some((_, decoder, _))) => decoder,
                    (Place::File(file, _), None) => {
                        decoder(Box::new(BufReader::new(file.cursor())))?
                    }
                };
                if let Place::File(_, indices) = &self.place {
                    decoder.seek_to_image(indices[z as usize])?;
                }
                let page = self.first.require_like(Page::of(&mut decoder)?, "it")?;
                open = Some((z, page::allow_large_strips(decoder), page));
            }
            let (_, decoder, page) = open.as_mut().expect("the page has been opened");
            page.read(decoder, region)
        };
        Box::new(move |region| match &self.place {
            Place::Folder(paths) => read(region)
                .map_err(|problem| in_slice(&paths[region.0[0].start as usize], problem)),
            Place::File(..) => read(region).map_err(explain),
        })
    }
}
