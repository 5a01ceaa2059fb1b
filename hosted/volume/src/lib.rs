//! Operations on volumes of one to three axes, within a memory budget, on threads or MPI.
//!
//! Results follow NumPy and SciPy, and do not change by a bit with threads, ranks, blocks or memory.
//! Every `run` is collective: all ranks of the world make the same call.
//!
//! ```
//! use gabion::World;
//! use gabion_volume::{Dtype, Input, Label, Runtime};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (raw, out) = (folder.path().join("in.raw"), folder.path().join("out.npy"));
//! std::fs::write(&raw, [9, 9, 0, 0, 0, 9])?;
//! let input = Input::new(&raw).shape([2, 3]).dtype(Dtype::U8);
//! let runtime = Runtime::new(&World::from_env()?).memory_bytes(64 << 20);
//! let components = Label::new(5.0).run(&runtime, &input, &out)?;
//! assert_eq!(components.largest, [2, 1]);
//! # Ok::<(), gabion::Error>(())
//! ```

#![deny(unsafe_code)]

mod array;
mod coding;
mod convert;
mod dtype;
mod error;
mod format;
mod frame;
mod job;
mod label;
mod runtime;
mod smooth;
mod stage;
mod stats;

pub use convert::Convert;
pub use dtype::Dtype;
pub use error::VolumeError;
pub use format::Input;
pub use job::Run;
pub use label::{Components, Connectivity, Label};
pub use runtime::Runtime;
pub use smooth::{Mode, Smooth};
pub use stats::{Histogram, Number, Quantiles, Stats, Summary};
