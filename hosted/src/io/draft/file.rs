//! The draft of a plain file.
//!
//! Where the file system allows, it has no name until the moment before it is published, and so
//! vanishes however its process ends. NFS and most FUSE systems do not allow that.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::{Draft, Durability, explain_loss};
use crate::io::Options;
use crate::io::sets::{Members, Set};
use crate::io::storage::descriptor;
use crate::io::storage::path::{folder_of, replaceable, resolve};

const DEFAULT_MODE: u32 = 0o666;
const PRIVATE_MODE: u32 = 0o600;

#[derive(Debug)]
pub(crate) struct FileDraft {
    /// The open draft. It must be closed before the draft is removed, or NFS and FUSE would keep it
    /// under another name.
    pub(crate) file: Arc<File>,
    draft: Draft,
    has_name: bool,
}

impl FileDraft {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Self::start(path, false)
    }

    /// Creates a draft for `path`. If `is_named`, another process can open it by its [hidden
    /// name](Self::hidden_name).
    pub(crate) fn start(path: &Path, is_named: bool) -> io::Result<Self> {
        let destination = resolve(path)?;
        let old = replaceable(&destination)?;
        let draft = Draft::beside(destination);
        let unnamed =
            if is_named { None } else { create_unnamed(folder_of(draft.path()), DEFAULT_MODE)? };
        let has_name = unnamed.is_none();
        let file = match unnamed {
            Some(file) => file,
            None => File::create_new(draft.path())?,
        };
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file: Arc::new(file), draft, has_name })
    }

    pub(crate) fn hidden_name(&self) -> Option<&Path> {
        self.has_name.then(|| self.draft.path())
    }

    pub(crate) fn destination(&self) -> &Path {
        self.draft.destination()
    }

    /// Has the set of `members` removed once the file is published.
    pub(in crate::io) fn supersede(&mut self, members: Members) {
        self.draft.supersede(members);
    }

    /// Has the set that now belongs to the destination, if any, removed once the file is published.
    pub(crate) fn supersede_old_set(&mut self, options: &Options) {
        if let Some(old) = Set::replaced_at(self.destination(), options) {
            self.supersede(Members::of(&old, folder_of(self.destination())));
        }
    }

    /// Gives the file its name, in one step.
    pub(crate) fn publish(mut self, durability: Durability) -> io::Result<()> {
        if durability == Durability::Synced {
            self.file.sync_all()?;
        }
        descriptor::close(self.file.try_clone()?)?;
        if !self.has_name {
            let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, source, CWD, self.draft.path(), AtFlags::SYMLINK_FOLLOW)
                .map_err(|errno| explain_loss(errno.into()))?;
        }
        drop(self.file);
        self.draft.publish(durability)
    }
}

/// Makes a file in `folder` that has no name. Where the file system needs one for a moment, the
/// file gets a draft's.
pub(crate) fn create_scratch(folder: &Path) -> io::Result<File> {
    if let Some(file) = create_unnamed(folder, PRIVATE_MODE)? {
        return Ok(file);
    }
    let draft = Draft::beside(folder.canonicalize()?.join("scratch"));
    File::options().read(true).write(true).create_new(true).mode(PRIVATE_MODE).open(draft.path())
}

/// Makes a file without a name in `folder`. Returns `None` if the file system has no such files.
fn create_unnamed(folder: &Path, mode: u32) -> io::Result<Option<File>> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    match rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)) {
        Ok(descriptor) => Ok(Some(descriptor.into())),
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
