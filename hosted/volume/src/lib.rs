//! Operations on volumes of up to five axes, within a memory budget, on threads or MPI.
//!
//! Results follow NumPy and SciPy, and do not change by a bit with threads, ranks, blocks or
//! memory. Every call that takes a [`Runtime`] is collective: all ranks of the world make the same
//! call.
//!
//! A [`Volume`] is an input and a chain of steps. Nothing is read until it is written:
//!
//! ```
//! use gabion::World;
//! use gabion_volume::{Dtype, Input, Label, Output, Runtime, Threshold, Volume};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (raw, out) = (folder.path().join("in.raw"), folder.path().join("out.zarr"));
//! std::fs::write(&raw, [9, 9, 0, 0, 0, 9])?;
//! let scan = Volume::open(Input::new(&raw).shape([2, 3]).dtype(Dtype::U8));
//! let labels = scan.then(Threshold::new().above(5.0)).then(Label::of_mask());
//! let runtime = Runtime::new(&World::from_env()?).memory_bytes(64 << 20);
//! let report = labels.write(&runtime, &Output::new(&out))?;
//! assert_eq!(report.components.unwrap().largest, [2, 1]);
//! # Ok::<(), gabion::Error>(())
//! ```
//!
//! Your own code joins in as a [`Source`], a [`LocalStep`] or a [`Sink`].
//!
//! # Errors
//! A call fails on all ranks or on none, and leaves an older output as it was. The world stands
//! after a wrong option or path, a budget that is too small, and a
//! [cancellation](Runtime::cancel_on). A failure in the middle of the work, such as a full disk,
//! ends a world of several ranks, so that none works on for nothing.

#![deny(unsafe_code)]

mod budget;
mod buffer;
mod chain;
mod coding;
mod convert;
mod distance;
mod dtype;
mod engine;
mod error;
mod flood;
mod format;
mod job;
mod label;
mod measure;
mod metadata;
mod parabolas;
mod preview;
mod region;
mod runtime;
mod stats;
mod steps;
mod strided;
mod table;

pub use chain::{Components, Crop, Figures, Finding, Info, Report, Sink, Step, Volume};
pub use convert::Convert;
pub use distance::{Distance, Spacing};
pub use dtype::Dtype;
pub use engine::{LocalStep, Mode, Plan, PlannedPass, Source, Stencil, Tile, Window};
pub use error::VolumeError;
pub use flood::{Maxima, Separate, Watershed};
pub use format::{Compressor, Input, Levels, Output};
pub use job::Run;
pub use label::{ClearBorder, Connectivity, FillHoles, Label};
pub use measure::{Column, Measure};
pub use metadata::{Axis, Lengths, Metadata, Unit};
pub use runtime::Runtime;
pub use stats::{FrameSummary, Histogram, Number, Quantiles, Stats, Summary};
pub use steps::{BoxFilter, Cast, Cutoff, Derivative, Downsample, Mask, Method, Morphology};
pub use steps::{Select, Smooth, Threshold};
