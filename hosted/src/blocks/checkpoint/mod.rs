//! Checkpoint and restart, through [`io`](crate::io).

mod background;
mod format;
mod restore;
mod snapshot;
mod write;
