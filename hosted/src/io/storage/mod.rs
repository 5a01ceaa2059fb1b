//! This rank's own file system: open subfiles, the system calls on them, and questions about names.

pub(super) mod calls;
pub(super) mod descriptor;
pub(super) mod path;
pub(super) mod preallocation;
pub(super) mod stamp;
