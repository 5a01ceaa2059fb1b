//! The folder in which a run that may resume keeps its work.
//!
//! It is `OUT.resume/run-FINGERPRINT-TOKEN`, and holds `journal` and `data`. A run takes over the
//! folder with its own fingerprint by renaming it, and removes the others. A run that has lost its
//! folder in this way can no longer publish it, even where locks are local to a host.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

use gabion::Result;

use crate::engine::Journal;
use crate::error::unwritable;
use crate::format::real_path;
use crate::job::Job;

const PREFIX: &str = "run-";
const HEX_DIGIT_COUNT: usize = 16;

pub(super) struct ResumeFolder {
    /// The output, without links.
    pub(super) destination: PathBuf,
    folder: PathBuf,
    pub(super) journal: Journal,
    /// The lock that rank 0 holds, so that a second run on this host does not write into the
    /// folder.
    _lock: Option<fs::File>,
}

/// Returns the fingerprint in the name of a folder that a run has made.
fn fingerprint_of(name: &std::ffi::OsStr) -> Option<u64> {
    let (fingerprint, token) = name.to_str()?.strip_prefix(PREFIX)?.split_once('-')?;
    let parse = |digits: &str| {
        u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == HEX_DIGIT_COUNT)
    };
    parse(token).and(parse(fingerprint))
}

/// Locks the work in `folder`. A file system without locks counts as locked.
fn lock(folder: &Path) -> io::Result<fs::File> {
    let file = fs::File::options().append(true).create(true).open(folder.join("journal"))?;
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another run is working on it")),
        _ => Ok(file),
    }
}

/// Gives `folder` the work with this `fingerprint`, or else makes it empty. Returns its lock.
fn take_over(
    folder: &Path,
    fingerprint: u64,
    create_data: fn(&Path) -> io::Result<()>,
) -> io::Result<fs::File> {
    let home = folder.parent().expect("the folder lies in another");
    if !home.is_dir() {
        fs::create_dir(home)?;
    }
    for entry in Vec::from_iter(home.read_dir()?) {
        let entry = entry?;
        let Some(own) = fingerprint_of(&entry.file_name()) else { continue };
        let is_usable =
            own == fingerprint && !folder.exists() && entry.path().join("data").exists();
        drop(lock(&entry.path())?);
        if is_usable {
            fs::rename(entry.path(), folder)
        } else {
            fs::remove_dir_all(entry.path())
        }?;
    }
    if !folder.exists() {
        fs::create_dir(folder)?;
        create_data(&folder.join("data"))?;
    }
    lock(folder)
}

impl ResumeFolder {
    /// Takes the work for `output`. `create_data` makes its empty file or folder. *Collective.*
    pub(super) fn take(
        job: &Job<'_>,
        output: &Path,
        fingerprint: u64,
        create_data: fn(&Path) -> io::Result<()>,
    ) -> Result<Self> {
        let mut lock = None;
        let [destination, folder] = job
            .at_head(|| {
                let destination = real_path(output);
                let token = RandomState::new().hash_one(0);
                let home = destination.with_added_extension("resume");
                let folder = home.join(format!("{PREFIX}{fingerprint:016x}-{token:016x}"));
                lock = Some(
                    take_over(&folder, fingerprint, create_data)
                        .map_err(|cause| unwritable(&home, cause))?,
                );
                Ok([destination, folder].map(PathBuf::into_os_string))
            })?
            .map(PathBuf::from);
        let journal = Journal::open(job, &folder.join("journal"))?;
        Ok(Self { destination, folder, journal, _lock: lock })
    }

    pub(super) fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Has a later run start afresh, before the data is rearranged. *Collective.*
    pub(super) fn forget_tasks(&self, job: &Job<'_>) -> Result<()> {
        let lost = || unwritable(&self.destination, "another run has taken over its work");
        job.at_head(|| if self.folder.exists() { Ok(()) } else { Err(lost()) })?;
        self.journal.clear(job)
    }

    /// Removes what is left once the data has been published. *Collective.*
    pub(super) fn remove(self, job: &Job<'_>) -> Result<()> {
        let Self { folder, journal, _lock: lock, .. } = self;
        journal.close()?;
        drop(lock);
        job.at_head(|| {
            fs::remove_dir_all(&folder).map_err(|cause| unwritable(&folder, cause))?;
            // It stays if the user has put anything there.
            let _ = fs::remove_dir(folder.with_file_name(""));
            Ok(())
        })
    }
}
