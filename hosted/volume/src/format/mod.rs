//! Volume files. A format only has to say where its voxels lie, or how to decode a box of them.

mod codec;
mod compressor;
mod extension;
mod foreign;
mod handle;
mod hdf5;
mod input;
mod json;
mod mrc;
mod nifti;
mod npy;
mod nrrd;
mod opened;
mod output;
mod packing;
mod problem;
mod raw;
mod recognize;
mod tiff;
mod zarr;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::compressor::Compressor;
pub(crate) use self::extension::require_png;
pub use self::input::Input;
pub(crate) use self::opened::{Opened, real_path};
pub(crate) use self::output::Draft;
pub use self::output::{Levels, Output};
pub(crate) use self::problem::Problem;
pub(crate) use self::zarr::is_address;
use crate::Axis;
use crate::coding::{Coding, Scale};
use crate::engine::Chunks;
use crate::metadata::{Channel, Geometry, Resampling, show_shape};

/// What a file says about its volume. The axes are those that its Python library shows.
struct Description {
    /// The name of the format in `gabion info`.
    format: &'static str,
    shape: Vec<u64>,
    /// The name of each axis, as far as the file has one. It may be empty.
    names: Vec<Option<Axis>>,
    /// Which of the stored axes the volume has, if some have been dropped.
    kept: Option<Axes>,
    coding: Coding,
    voxels: Voxels,
    /// The voxel size and the pose. Its lists have an entry for each axis, or else end with those
    /// of the spatial axes.
    geometry: Geometry,
    time_step_seconds: Option<f64>,
    time_origin_steps: f64,
    channels: Vec<Channel>,
    is_labels: bool,
    stated_scale: Option<StatedScale>,
    /// What the user should know about the file, as words that follow its name.
    warnings: Vec<String>,
}

/// What a file says about its place in space that only a file of the same format can hold.
#[derive(Clone, Debug, Default)]
pub(crate) enum Original {
    #[default]
    None,
    Nifti(nifti::Forms),
    Mrc(Box<::mrc::Header>),
}

impl Original {
    /// Moves the description to a grid that has been cropped or coarsened.
    pub(crate) fn resample(&mut self, axes: &[Resampling]) {
        match self {
            Self::Nifti(forms) => forms.resample(axes),
            _ => *self = Self::None,
        }
    }
}

/// A scale that a file states, but that is applied only if the user asks for it.
struct StatedScale {
    /// What the file says, as words that follow its name.
    statement: String,
    /// The scale, or `None` if Gabion cannot apply it.
    scale: Option<Scale>,
}

enum Voxels {
    Flat(Flat),
    Chunked(Arc<dyn Chunks>),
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
    fn new(format: &'static str, shape: Vec<u64>, coding: Coding, voxels: Voxels) -> Self {
        Self {
            format,
            shape,
            names: Vec::new(),
            kept: None,
            coding,
            voxels,
            geometry: Geometry::default(),
            time_step_seconds: None,
            time_origin_steps: 0.0,
            channels: Vec::new(),
            is_labels: false,
            stated_scale: None,
            warnings: Vec::new(),
        }
    }

    /// Returns the files and folders that its chunks are read from with calls of their own.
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
            1..=5 => Ok(Self { stored_count: shape.len(), kept }),
            _ => Err(wrong_axis_count(shape)),
        }
    }

    fn pick<T: Copy>(&self, stored: &[T]) -> Vec<T> {
        self.kept.iter().map(|&axis| stored[axis]).collect()
    }

    /// Turns a range for each kept axis into one for every stored axis.
    fn expand(&self, own: &[Range<u64>]) -> Vec<Range<u64>> {
        let mut ranges = vec![0..1; self.stored_count];
        for (&axis, range) in self.kept.iter().zip(own) {
            ranges[axis] = range.clone();
        }
        ranges
    }
}

fn wrong_axis_count(shape: &[u64]) -> Problem {
    let count = shape.len();
    if count == 0 {
        let cause = "it is a single number, with 0 axes, and a volume has 1 to 5";
        return Problem::new(cause, "choose an array");
    }
    Problem::new(
        format!("it has {count} axes ({}), and a volume has 1 to 5", show_shape(shape)),
        "save each part of at most five axes by itself",
    )
}

/// Returns the seconds in a unit of time that has this `name`.
fn seconds_in(name: &str) -> Option<f64> {
    match name.trim() {
        "s" | "sec" | "second" => Some(1.0),
        "ms" | "msec" | "millisecond" => Some(1e-3),
        "us" | "µs" | "microsecond" => Some(1e-6),
        "min" | "minute" => Some(60.0),
        "h" | "hour" => Some(3600.0),
        _ => None,
    }
}

/// Returns the first few `names`, in order.
fn listing(mut names: Vec<String>) -> String {
    names.sort();
    let rest = names.split_off(names.len().min(12));
    format!("{names:?}{}", if rest.is_empty() { "" } else { " and more" })
}

/// Returns the one of some arrays' `names`, or an error that lists them.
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
