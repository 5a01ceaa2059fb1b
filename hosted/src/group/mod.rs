//! Broadcast, fence and attribute exchange along a tree of nodes, with failures as events.
//!
//! Each rank joins a launch as a [`Process`]: a member of a job, or a tool. The lowest rank of each
//! node also hosts that node's daemon, which relays. Processes meet in [`Group`]s.
//!
//! ```
//! use gabion::{World, group::Process};
//!
//! World::builder().ranks(4).ranks_per_node(2).run(|world| {
//!     let process = Process::builder(world).join()?;
//!     process.set_attribute("port", (7000 + process.name().vpid).to_string());
//!     process.job()?.modex()?;
//!     let last = process.name().job.process(3);
//!     assert_eq!(process.attribute(last, "port").unwrap(), "7003");
//!     Ok(())
//! })?;
//! # Ok::<(), gabion::Error>(())
//! ```

mod builder;
mod directory;
mod fence;
mod file;
mod forecast;
mod overlay;
mod process;

pub use builder::ProcessBuilder;
pub use bytes::Bytes;
pub use fence::{Fence, Group, PendingFence};
pub use file::{Copied, FileBroadcast};
pub use forecast::{Forecast, forecast};
use gabion_core::driver::group::Frames;
pub use gabion_core::group::{
    Contributions, Delivery, Event, FenceKind, GroupError, JobId, Mode, ModeRule, Name,
    ParseModeError, Purpose, Tag,
};
pub(crate) use overlay::Overlay;
pub use process::Process;

use crate::{Error, Result};

fn sorted(frames: Frames, count: u32) -> Result<Contributions> {
    frames.sorted(count).ok_or_else(|| Error::transport("a fence's contributions are damaged"))
}
