//! A new folder that all ranks fill together.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gabion_core::Rank;

use super::draft::{Durability, FolderDraft, explain_loss};
use super::head::{combine_at_head, run_at_head};
use super::storage::descriptor;
use super::storage::stamp::Stamp;
use crate::collective::Call;
use crate::error::Cause;
use crate::{Error, Result, World};

/// Says why the folder at a path may not be replaced, if that is so.
type Guard = fn(&Path) -> io::Result<()>;

/// A new folder of files, such as a chunked store, on a file system that all ranks share.
///
/// It takes its name when it is [closed](Self::close), whole, and vanishes if it is dropped.
#[derive(Debug)]
pub struct Folder {
    world: World,
    path: PathBuf,
    /// Where the files go until the folder is closed.
    hidden: PathBuf,
    /// Whether `hidden` is the caller's own folder, which outlives a run that fails.
    is_adopted: bool,
    /// The draft, on the head.
    draft: Option<FolderDraft>,
    may_replace: Guard,
    /// How many files this rank has written.
    file_count: AtomicU64,
}

impl Folder {
    /// Starts an empty folder that is to become `path`. *Collective.*
    ///
    /// An older folder there that holds anything is removed only if `may_replace` accepts it, both
    /// now and at the close.
    ///
    /// # Errors
    /// On every rank alike, if no folder can be made there, or `may_replace` refuses.
    pub fn create(
        world: &World,
        path: impl AsRef<Path>,
        may_replace: fn(&Path) -> io::Result<()>,
    ) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let mut draft = None;
        let id = world.io().next_file_id();
        let hidden: OsString = run_at_head(world, Call::OpenFile, id, || {
            if super::is_served(&path) {
                let problem = "the job's offload service keeps files and sets, and no folders";
                return Err(Error::file("create", &path, io::Error::other(problem)));
            }
            let created = FolderDraft::create(&path).and_then(|created| {
                let old = created.destination();
                if old.is_file() {
                    return Err(rustix::io::Errno::NOTDIR.into());
                }
                // A folder that another run is just replacing is judged at the close.
                let before = Stamp::at(old).ok();
                if created.is_occupied()
                    && let Err(cause) = may_replace(old)
                    && Stamp::at(old).ok() == before
                {
                    return Err(cause);
                }
                Ok(created)
            });
            let created = created.map_err(|cause| Error::file("write", &path, cause))?;
            Ok(draft.insert(created).path().into())
        })?;
        let world = world.clone();
        let file_count = AtomicU64::new(0);
        let hidden = hidden.into();
        Ok(Self { world, path, hidden, is_adopted: false, draft, may_replace, file_count })
    }

    /// Has the files go into the folder `kept`, which exists on the same file system and may hold
    /// the work of an earlier run. That folder takes the name at the close, and otherwise stays.
    pub fn adopt(self, kept: impl Into<PathBuf>) -> Self {
        Self { hidden: kept.into(), is_adopted: true, ..self }
    }

    /// Returns where the files lie until the close, for reading them back.
    pub fn draft_path(&self) -> &Path {
        &self.hidden
    }

    /// Makes the file `name`, which may lie in subfolders, with `bytes`. Any thread may call this.
    ///
    /// # Errors
    /// If `name` leads out of the folder or has been written before, or the storage refuses.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        self.write_with(name.as_ref(), OpenOptions::new().create_new(true), 0, bytes)
    }

    /// Writes `bytes` at `offset` of the file `name`, which may exist. A write at offset 0 makes a
    /// file that is missing, so a file can grow piece by piece. Any thread may call this.
    ///
    /// # Errors
    /// If `name` leads out of the folder, or the storage refuses.
    pub fn write_at(&self, name: impl AsRef<Path>, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_with(name.as_ref(), OpenOptions::new().create(offset == 0), offset, bytes)
    }

    fn write_with(
        &self,
        name: &Path,
        options: &mut OpenOptions,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::usage(format!("{name:?} is not a plain name inside a folder")));
        }
        let mut write = || {
            let file = self.open_file(name, options.write(true))?;
            if offset == 0 && file.metadata()?.len() == 0 {
                self.file_count.fetch_add(1, Relaxed);
            }
            file.write_all_at(bytes, offset)?;
            descriptor::close(file)
        };
        write().map_err(|cause| Error::file("write", &self.path, cause))
    }

    /// Makes the subfolders that are missing, but never the draft itself.
    fn open_file(&self, name: &Path, options: &OpenOptions) -> io::Result<fs::File> {
        let path = self.hidden.join(name);
        match options.open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            created => return created,
        }
        let mut folder = self.hidden.clone();
        for part in name.parent().unwrap_or(Path::new("")) {
            folder.push(part);
            match fs::create_dir(&folder) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                created => created.map_err(|cause| self.explain(cause))?,
            }
        }
        options.open(&path).map_err(|cause| self.explain(cause))
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        if cause.kind() == io::ErrorKind::NotFound && self.world.rank() != Rank::HEAD {
            return io::Error::other("its hidden draft was removed, or not all ranks can see it");
        }
        explain_loss(cause)
    }

    /// Gives the folder its name. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if a file has gone from it, or the name cannot be given. An older
    /// folder is then as it was.
    pub fn close(self) -> Result<()> {
        self.finish(Durability::Cached)
    }

    /// Closes the folder as [`close`](Self::close) does. The files and the name are on the medium
    /// when it returns.
    pub fn close_synced(self) -> Result<()> {
        self.finish(Durability::Synced)
    }

    fn finish(mut self, durability: Durability) -> Result<()> {
        let (call, flushed) = match durability {
            Durability::Cached => (Call::CloseFile, Ok(())),
            Durability::Synced => (Call::SyncFile, self.sync_file_system()),
        };
        let own = flushed.map(|()| self.file_count.load(Relaxed)).map_err(|e| Cause::from(&e));
        let sum = |a: Result<u64, Cause>, b: Result<u64, Cause>| Ok(a? + b?);
        combine_at_head(&self.world, call, self.world.io().next_file_id(), own, sum, |file_count| {
            let draft = self.draft.take().expect("the head has the draft");
            let publish = || {
                if self.is_adopted {
                    fs::rename(&self.hidden, draft.path()).map_err(explain_loss)?;
                }
                draft.require_whole(file_count?)?;
                draft.publish(self.may_replace, durability)
            };
            publish().map_err(|cause| Error::file("write", &self.path, cause))
        })
    }

    /// Puts the files that this host has written so far on the medium.
    ///
    /// # Errors
    /// If the storage refuses.
    pub fn sync(&self) -> Result<()> {
        self.sync_file_system().map_err(|cause| Error::file("sync", &self.path, cause))
    }

    fn sync_file_system(&self) -> io::Result<()> {
        let folder = fs::File::open(&self.hidden).map_err(|cause| self.explain(cause))?;
        Ok(rustix::fs::syncfs(folder)?)
    }
}
