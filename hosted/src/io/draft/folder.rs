//! The draft of a folder.
//!
//! A rename cannot replace a folder that holds anything. The two are exchanged where the file
//! system can do that. NFS, Lustre and FUSE systems cannot, and there the old one first steps
//! aside.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{Draft, Durability, explain_loss, loss, recover};
use crate::io::storage::path::{
    entries, remove_all, resolve, sync_folder, unless_missing, visit_files,
};
use crate::io::storage::stamp::{Stamp, is_there};

/// How often other runs may put their folder at the destination just before this one does.
const MAX_TRY_COUNT: usize = 8;
const OWNER_MAY_DO_ALL: u32 = 0o700;

#[derive(Debug)]
pub(crate) struct FolderDraft(Draft);

impl FolderDraft {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let destination = resolve(path.components().as_path())?;
        recover(&destination)?;
        let draft = Draft::beside(destination);
        fs::create_dir(draft.path())?;
        if let Ok(old) = draft.destination().metadata()
            && old.is_dir()
        {
            let mode = old.permissions().mode() | OWNER_MAY_DO_ALL;
            fs::set_permissions(draft.path(), fs::Permissions::from_mode(mode))?;
        }
        Ok(Self(draft))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn destination(&self) -> &Path {
        self.0.destination()
    }

    /// Checks that none of the `file_count` files that were written has been removed.
    pub(crate) fn require_whole(&self, file_count: u64) -> io::Result<()> {
        let mut found_count = 0;
        visit_files(self.path(), |_| found_count += 1).map_err(explain_loss)?;
        if found_count < file_count { Err(loss()) } else { Ok(()) }
    }

    /// Gives the folder its name. An older one is removed, unless `may_replace` refuses that.
    pub(crate) fn publish(
        mut self,
        may_replace: impl Fn(&Path) -> io::Result<()>,
        durability: Durability,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for _ in 0..MAX_TRY_COUNT {
            // File systems differ in the error that they give for a folder in the way.
            outcome = self.0.publish(durability);
            if self.0.is_published || !is_there(self.path()) {
                break;
            }
            if !self.is_occupied() {
                continue;
            }
            let old = Stamp::at(self.destination()).ok();
            if let Err(cause) = may_replace(self.destination()) {
                // Another run may have replaced it while it was being looked at.
                if Stamp::at(self.destination()).ok() == old {
                    return Err(cause);
                }
                continue;
            }
            match renameat_with(CWD, self.path(), CWD, self.destination(), RenameFlags::EXCHANGE) {
                // The old folder now has the draft's name, and is dropped as one.
                Ok(()) if durability == Durability::Synced => {
                    return sync_folder(self.0.names.folder());
                }
                Ok(()) => return Ok(()),
                Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => self.move_old_aside()?,
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        outcome
    }

    /// Returns whether the destination is a folder that holds anything.
    pub(crate) fn is_occupied(&self) -> bool {
        entries(self.destination()).next().is_some()
    }

    fn move_old_aside(&self) -> io::Result<()> {
        let old = self.0.names.old();
        self.0.write_journal()?;
        remove_all(&old)?;
        unless_missing(fs::rename(self.destination(), old))
    }
}
