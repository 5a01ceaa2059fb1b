//! Volume files. A format only has to say where its voxels lie, or how to decode a box of them.

mod codec;
mod extension;
mod foreign;
mod geometry;
mod handle;
mod hdf5;
mod input;
mod json;
mod mrc;
mod nifti;
mod npy;
mod nrrd;
mod output;
mod packing;
mod problem;
mod raw;
mod source;
mod tiff;
mod zarr;

use std::ops::Range;
use std::path::PathBuf;

pub(crate) use extension::require_extension;
pub(crate) use geometry::Geometry;
pub use input::Input;
pub(crate) use output::Output;
pub(crate) use problem::Problem;
pub(crate) use source::Source;

use crate::coding::{Coding, Scale};
use crate::frame::Region;
use crate::stage::Chunks;

/// What a file says about its volume. The axes are those that its Python library shows.
struct Description {
    shape: Vec<u64>,
    coding: Coding,
    voxels: Voxels,
    geometry: Geometry,
    stated_scale: Option<StatedScale>,
    /// What the user should know about the file, as words that follow its name.
    warnings: Vec<String>,
}

/// A scale that a file states, but that is applied only if the user asks for it.
struct StatedScale {
    /// What the file says, as words that follow its name.
    statement: String,
    /// `None` if Gabion cannot apply it.
    scale: Option<Scale>,
}

enum Voxels {
    Flat(Flat),
    Chunked(Box<dyn Chunks>),
}

/// One array after a header.
#[derive(Clone, Copy, Debug, Default)]
struct Flat {
    offset: u64,
    /// Whether the first axis is the fastest.
    is_fortran: bool,
    /// Whether a file that goes on after the array must have another shape.
    is_all: bool,
}

impl Description {
    fn new(shape: Vec<u64>, coding: Coding, voxels: Voxels) -> Self {
        let geometry = Geometry::default();
        Self { shape, coding, voxels, geometry, stated_scale: None, warnings: Vec::new() }
    }

    /// The files and folders that its chunks are read from with calls of their own.
    fn own_files(&self) -> &[PathBuf] {
        match &self.voxels {
            Voxels::Flat(_) => &[],
            Voxels::Chunked(chunks) => chunks.own_files(),
        }
    }
}

/// Which axes of a stored array are the volume's. The others have length one.
#[derive(Clone, Debug)]
struct Axes {
    stored_count: usize,
    kept: Vec<usize>,
}

impl Axes {
    /// Drops the axes of length one: all of them, or only if there are too many.
    fn of(shape: &[u64], drops_always: bool) -> Result<Self, Problem> {
        let drops = drops_always || shape.len() > 3;
        let mut kept = Vec::from_iter((0..shape.len()).filter(|&axis| !drops || shape[axis] != 1));
        if kept.is_empty() {
            kept.extend(shape.len().checked_sub(1));
        }
        match kept.len() {
            1..=3 => Ok(Self { stored_count: shape.len(), kept }),
            _ => Err(wrong_axis_count(shape)),
        }
    }

    fn pick<T: Copy>(&self, stored: &[T]) -> Vec<T> {
        self.kept.iter().map(|&axis| stored[axis]).collect()
    }

    /// The box along every stored axis.
    fn expand(&self, region: &Region) -> Vec<Range<u64>> {
        let mut ranges = vec![0..1; self.stored_count];
        let own = self.kept.iter().zip(&region.0[3 - self.kept.len()..]);
        own.for_each(|(&axis, range)| ranges[axis] = range.clone());
        ranges
    }
}

fn wrong_axis_count(shape: &[u64]) -> Problem {
    let count = shape.len();
    if count == 0 {
        let cause = "it is a single number, with 0 axes, and a volume has 1 to 3";
        return Problem::new(cause, "choose an array");
    }
    Problem::new(
        format!("it has {count} axes ({}), and a volume has 1 to 3", show_shape(shape)),
        "save each frame or channel by itself",
    )
}

/// A shape as people write it: `76 x 94 x 79`.
fn show_shape(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ")
}

/// The first few `names`, in order.
fn listing(mut names: Vec<String>) -> String {
    names.sort();
    let rest = names.split_off(names.len().min(12));
    format!("{names:?}{}", if rest.is_empty() { "" } else { " and more" })
}

/// The one of some arrays' `names`, or an error that lists them.
fn only(mut names: Vec<String>) -> Result<String, Problem> {
    match names.len() {
        0 => Err(Problem::new("it holds no array", "name a file or store that has one")),
        1 => Ok(names.remove(0)),
        count => Err(Problem::new(
            format!("it holds {count} arrays"),
            format!("choose one with --dataset: {}", listing(names)),
        )),
    }
}
