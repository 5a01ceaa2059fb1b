//! The folder of an output that has many files.

use std::path::Path;
use std::sync::Arc;

use gabion::Result;
use gabion::io::Folder;

use super::resume_folder::ResumeFolder;
use crate::engine::Journal;
use crate::error::as_unwritable;
use crate::job::Job;

pub(in crate::format) struct FolderClaim {
    pub(in crate::format) folder: Arc<Folder>,
    resume_folder: Option<ResumeFolder>,
}

impl FolderClaim {
    /// Starts the folder that is to become `path`. A run that may resume has a `fingerprint`.
    /// *Collective.*
    pub(in crate::format) fn new(
        job: &Job<'_>,
        path: &Path,
        may_replace: fn(&Path) -> std::io::Result<()>,
        fingerprint: Option<u64>,
    ) -> Result<Self> {
        let mut folder = Folder::create(job.world, path, may_replace).map_err(as_unwritable)?;
        let take = |fingerprint| {
            ResumeFolder::take(job, path, fingerprint, |data| std::fs::create_dir(data))
        };
        let resume_folder = fingerprint.map(take).transpose()?;
        if let Some(resume_folder) = &resume_folder {
            folder = folder.adopt(resume_folder.data());
        }
        Ok(Self { folder: Arc::new(folder), resume_folder })
    }

    pub(in crate::format) fn journal(&self) -> Option<&Journal> {
        self.resume_folder.as_ref().map(|resume_folder| &resume_folder.journal)
    }

    /// Gives the folder its name. *Collective.*
    pub(in crate::format) fn publish(self, job: &Job<'_>) -> Result<()> {
        let folder = Arc::into_inner(self.folder).expect("its targets have ended");
        if job.runtime.is_synced { folder.close_synced() } else { folder.close() }
            .map_err(as_unwritable)?;
        self.resume_folder.map_or(Ok(()), |resume_folder| resume_folder.remove(job))
    }
}
