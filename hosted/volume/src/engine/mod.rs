//! The streaming engine.
//!
//! A [`Stream`] fills any region of a volume on demand. It is a *leaf*, which reads a file, a store
//! or memory, or it is a local step on other streams. A *pass* cuts the volume into *tasks*: boxes,
//! each of which one worker streams through along z, a *batch* of planes at a time. A step keeps
//! the planes of its halo in a ring, and a chunked leaf one layer of chunks. The memory of a worker
//! thus depends on the cross-section of its task, and not on its depth.
//!
//! What a pass makes goes to a [`Destination`]: the output, or a scratch array that a later pass
//! reads. The [`Planner`] alone chooses the passes and their tasks, and adds up their memory.

mod boxes;
mod cache;
mod chunked;
mod copy;
mod deep;
mod dense;
mod destination;
mod estimate;
mod flat;
mod journal;
mod local;
mod mode;
mod order;
mod packing;
mod part;
mod pass_output;
mod planner;
mod producer;
mod reader;
mod ring;
mod route;
mod scratch;
mod slots;
mod source;
mod stencil;
mod stream;
mod target;
mod tasks;
mod tiling;
mod window;

pub(crate) use self::boxes::{BlockIds, BoxGrid, Boxes, Direction, Round};
pub(crate) use self::boxes::{direction_of, directions};
pub(crate) use self::chunked::{Chunk, ChunkReader, Chunks, Latency};
pub(crate) use self::destination::{Destination, Level, Storage};
pub(crate) use self::estimate::Estimate;
pub(crate) use self::flat::FlatArray;
pub(crate) use self::journal::Journal;
pub use self::local::LocalStep;
pub use self::mode::Mode;
pub(crate) use self::order::{Order, slab};
pub(crate) use self::part::Placement;
pub(crate) use self::pass_output::{OutputShape, PassOutput, SharedOutput};
pub(crate) use self::planner::Planner;
pub use self::planner::{Plan, PlannedPass};
pub(crate) use self::producer::Producer;
pub(crate) use self::reader::Reader;
pub(crate) use self::scratch::require_room;
pub(crate) use self::slots::{Extent, Slots};
pub use self::source::Source;
pub use self::stencil::Stencil;
pub(crate) use self::stream::Stream;
pub(crate) use self::target::{ChunkStore, ChunkWriter, ChunkedTarget, FlatTarget, Target, Writer};
pub(crate) use self::tasks::{TaskReader, run_tasks};
pub(crate) use self::tiling::{Demand, Tiling};
pub use self::window::{Tile, Window};
