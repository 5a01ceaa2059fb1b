//! Checkpoint and restart, through [`io`](crate::io).

mod format;
mod restore;
mod write;
