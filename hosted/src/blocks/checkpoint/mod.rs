//! Checkpoint and restart, through [`io`](crate::io).

mod background;
mod format;
mod restore;
mod snapshot;
mod verify;
mod write;

pub(crate) use verify::verify_checkpoint;
