//! The group protocols. [`Process`] joins the parts, each of which has one job.
//!
//! | Who runs them | Parts |
//! |---|---|
//! | Every process | `outbox`, `inbox`, `fences`, `attributes`, `fetches`, `view` |
//! | Daemons | `relay`, `gather`, `modex_server` |
//! | The head | `sequencer` |

mod attributes;
mod error;
mod fences;
mod fetches;
mod fragment;
mod frames;
mod gather;
mod inbox;
mod links;
mod message;
mod modex_server;
mod outbox;
mod process;
mod relay;
mod roster;
mod scope;
mod sequencer;
mod view;
mod wire;

pub use error::GroupError;
pub use fences::{FenceId, GroupId};
pub use fetches::FetchId;
pub use frames::{Contributions, Frames};
pub use inbox::Delivery;
pub use links::Transmit;
pub use process::{Event, Process};
pub use roster::Roster;
pub use scope::{FenceKind, Purpose, Scope};

use super::{DaemonIndex, JobId, Mode, ModeRule, Name, Tag, Tree};

/// The longest broadcast, and the longest result of a fence.
pub const MAX_MESSAGE_BYTES: u64 = 64 << 30;
/// How many fences of one group a process may start while its oldest has not ended.
pub const MAX_OPEN_FENCES: u64 = 1024;
