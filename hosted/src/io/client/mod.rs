//! A rank as a client: the commands of its calls, their buffers, and their way to other ranks.

pub(super) mod completion;
pub(super) mod groups;
pub(super) mod remote;
pub(super) mod subrequest;
