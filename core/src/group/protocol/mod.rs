//! The protocols. [`Process`] joins the parts, each of which has one duty.
//!
//! | Whose duty | Parts |
//! |---|---|
//! | Every process's | `outbox`, `inbox`, `fences`, `attributes`, `fetches`, `view` |
//! | A daemon's | `relay`, `gather`, `depot` |
//! | The head's | `sequencer` |

mod attributes;
mod depot;
mod error;
mod fences;
mod fetches;
mod frames;
mod gather;
mod inbox;
mod links;
mod message;
mod outbox;
mod piece;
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
