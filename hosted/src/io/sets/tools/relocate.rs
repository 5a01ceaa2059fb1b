//! Copies and moves a set or a plain file.
//!
//! A set is moved by hard links to its subfiles, which make a draft like any other. The old names
//! go once that is published, so a run that is killed leaves the whole set under one name at least.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gabion_core::Rank;
use rustix::io::Errno;

use super::Copier;
use super::copy::Source;
use super::remote::at_service;
use super::remove::Named;
use crate::io::draft::{self, Durability, Leftover};
use crate::io::file::close_action::CloseAction;
use crate::io::offload::Call;
use crate::io::sets::{self, Candidate, Length, Members, Name, Set, SetDraft};
use crate::io::storage::path::{folder_of, resolve, sync_folder};
use crate::io::storage::stamp::{is_same_file, is_there};
use crate::io::{File, Options};
use crate::{Error, Result};

impl Copier {
    /// Copies the set or plain file `from` to `to`, or into `to` if that is a folder. A set keeps
    /// its layout and its checksums. Returns the copy's path. *Collective.*
    ///
    /// # Errors
    /// If a file cannot be used, or `from` is damaged or changes meanwhile. An older file or set at
    /// `to` is then as it was.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<PathBuf> {
        let copy = || {
            let call = Call::Copy { is_synced: self.is_synced };
            let paths = [from.as_ref(), to.as_ref()];
            if let Some(to) = at_service::<OsString>(&self.world, &self.options, call, &paths)? {
                return Ok(to.into());
            }
            let to = self.target(from.as_ref(), to.as_ref(), "copy")?;
            self.duplicate(from.as_ref(), &to, false).map(|()| to)
        };
        self.world.abort_on_error(copy())
    }

    /// Moves the set or plain file `from` to `to`, or into `to` if that is a folder. Returns its
    /// new path. *Collective.*
    ///
    /// No data is copied, unless `to` is on another file system, or a set on one without hard
    /// links.
    ///
    /// # Errors
    /// As for [`copy`](Self::copy), or if a stub holds other data than its set. Nothing has then
    /// moved.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<PathBuf> {
        self.world.abort_on_error(self.try_rename(from.as_ref(), to.as_ref()))
    }

    fn try_rename(&self, from: &Path, to: &Path) -> Result<PathBuf> {
        let call = Call::Rename { is_synced: self.is_synced };
        if let Some(to) = at_service::<OsString>(&self.world, &self.options, call, &[from, to])? {
            return Ok(to.into());
        }
        let to = self.target(from, to, "move")?;
        let mut named = None;
        let has_moved = self.world.broadcast(Rank::HEAD, || {
            if finish_earlier_move(from, &to)? {
                return Ok(true);
            }
            let named = named.insert(Named::find(from, &self.options, "move")?);
            let has_moved = match &named.set {
                Some(_) if to.is_symlink() => false,
                Some(set) => self.link_set(set, named.file.as_deref(), &to)?,
                None => self.rename_plain(from, &to)?,
            };
            // A draft would take the place of the file that the link leads to.
            if !has_moved && to.is_symlink() {
                let problem =
                    format!("{to:?} is a link; remove it, or name the file that it leads to");
                return Err(Error::file("move", from, io::Error::other(problem)));
            }
            Ok(has_moved)
        })?;
        if !has_moved {
            self.duplicate(from, &to, true)?;
            self.world.broadcast(Rank::HEAD, || {
                let named = named.expect("the head has found it");
                if named.set.is_none() {
                    keep_times_and_mode(from, &to)
                        .map_err(|cause| Error::file("write", &to, cause))?;
                }
                named.remove().map(drop)
            })?;
        }
        Ok(to)
    }

    /// Returns the name that `from` gets, by the head's look at `to`.
    fn target(&self, from: &Path, to: &Path, action: &'static str) -> Result<PathBuf> {
        let target: OsString = self.world.broadcast(Rank::HEAD, || {
            let refusal = |problem: String| Error::file(action, from, io::Error::other(problem));
            if from.is_dir() {
                return Err(refusal("it is a folder; name a file or a set".into()));
            }
            let source = match Candidate::at(from) {
                Some(_) => Some(Set::locate(from, &self.options)?),
                None => None,
            };
            let file = source.as_ref().map_or(from, |set| &set.stub);
            let mut target = to.to_owned();
            if to.is_dir() {
                target.push(file.file_name().unwrap_or_default());
            }
            if is_same_file(file, &target) && !source.as_ref().is_some_and(Set::is_displaced) {
                return Err(refusal(format!("{target:?} is the same file")));
            }
            if source.is_none() && self.has_lost_its_set(from)? {
                let problem = "it looks like a stub, but its set cannot be found; name the set's \
                               config, or its folder in H5FD_SUBFILING_SUBFILE_PREFIX";
                return Err(refusal(problem.into()));
            }
            Ok(target.into())
        })?;
        Ok(target.into())
    }

    /// Returns whether `file` has no set, and is a lone superblock, or is empty beside a set
    /// without a stub.
    fn has_lost_its_set(&self, file: &Path) -> Result<bool> {
        let Some(found) = file.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            return Ok(false);
        };
        if !sets::is_bare(file)? || Set::behind(file, &self.options)?.is_some() {
            return Ok(false);
        }
        Ok(found.len() > 0 || !sets::configs_of(&resolve(file)?, &self.options, true).is_empty())
    }

    /// Copies the bytes of `from` to `to`. For a move, the copy is on the medium before the
    /// original may go.
    fn duplicate(&self, from: &Path, to: &Path, is_move: bool) -> Result<()> {
        let source = Source::open(self, from)?;
        let copy = File::start(&self.world, |opener| {
            let (route, close_action) = match &source.set {
                Some(set) => opener.create_set(&self.options_like(set), to)?,
                None => opener.create(&self.options, to)?,
            };
            keep_permissions(&source, &close_action, is_move)?;
            Ok((route, close_action))
        })?;
        let bytes = self.world.broadcast(Rank::HEAD, || source.file.size())?;
        self.transfer(&source, &copy, bytes)?;
        // The flush can take long, so the last look at the original comes after it.
        let is_durable = is_move || self.is_synced;
        self.world.broadcast(Rank::HEAD, || if is_durable { copy.sync() } else { Ok(()) })?;
        source.file.close()?;
        if is_durable { copy.close_synced() } else { copy.close() }
    }

    fn options_like(&self, set: &Set) -> Options {
        let layout = set.config.layout;
        let options =
            self.options.clone().checksums(self.options.has_checksums || set.config.has_checksums);
        options.stripe_bytes(layout.stripe_bytes()).subfiles(layout.subfile_count())
    }

    /// Renames a plain file. Returns false if it must be copied instead.
    fn rename_plain(&self, from: &Path, to: &Path) -> Result<bool> {
        // As with `mv`, a link is replaced, and not the file that it leads to.
        let (destination, old) = if to.is_symlink() {
            (to.to_owned(), None)
        } else {
            let destination = sets::destination(to)?;
            let old = Set::replaced_at(&destination, &self.options);
            (destination, old)
        };
        match fs::rename(from, &destination) {
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => return Ok(false),
            renamed => renamed.map_err(|cause| Error::file("move", from, cause))?,
        }
        if self.is_synced || old.is_some() {
            sync_folder(folder_of(&destination)).map_err(|cause| Error::file("sync", to, cause))?;
        }
        Named::files_of(old).remove().map(|_| true)
    }

    /// Moves `set`, and `stub` with it. Returns false if it must be copied.
    fn link_set(&self, set: &Set, stub: Option<&Path>, to: &Path) -> Result<bool> {
        let (logical_bytes, mut problems) = set.check_here();
        problems.extend(set.missing_checksums());
        if !set.is_displaced() {
            problems.extend(set.stub_problem());
        }
        set.require_whole(&problems)?;
        let destination = sets::destination(to)?;
        let home = folder_of(&destination);
        let original =
            if stub.is_some() { Members::with_stub(set, home) } else { Members::of(set, home) };
        let mut options = self.options.clone().checksums(set.config.has_checksums);
        if home == folder_of(&set.stub) {
            options = options.subfile_dir(&set.subfile_dir).config_dir(&set.config_dir);
        }
        let is_stub_needed = set.has_user_block_in_stub() || !set.has_bare_stub()?;
        let content = if is_stub_needed { stub } else { None };
        let (layout, concentrator_count) = (set.config.layout, set.config.concentrator_count);
        let mut draft = match SetDraft::create(to, &options, layout, concentrator_count, content) {
            Err(Error::File { cause, .. }) if content.is_some() && cannot_link(&cause) => {
                return Ok(false);
            }
            draft => draft?,
        };
        for index in set.indices() {
            let mut links = vec![(set.subfile(index), draft.set.subfile(index))];
            if set.config.has_checksums {
                links.push((set.checksums(index), draft.set.checksums(index)));
            }
            for (old, new) in links {
                match fs::hard_link(&old, new) {
                    Err(cause) if cannot_link(&cause) => return Ok(false),
                    linked => linked.map_err(|cause| Error::file("move", &old, cause))?,
                }
            }
        }
        draft.supersede(original);
        let length = match set.config.length {
            Length::Open => Length::Open,
            Length::Unrecorded | Length::Closed(_) => Length::Closed(logical_bytes),
        };
        draft.publish(length, Durability::Synced).map(|()| true)
    }
}

/// Completes a move to `to` that was killed. Returns whether that has left nothing at `from`.
fn finish_earlier_move(from: &Path, to: &Path) -> Result<bool> {
    let Ok(destination) = resolve(to) else { return Ok(false) };
    // Only a move of this very set has its files in the journal.
    let is_original = |path: &PathBuf| {
        let name = path.file_name().and_then(Name::parse);
        path.file_name() == from.file_name()
            || name.is_some_and(|(name, _)| Some(&*name.stub) == from.file_name())
    };
    let drafts = Leftover::all_in(folder_of(&destination));
    let was_listed = drafts.iter().any(|draft| draft.paths().iter().any(is_original));
    let published =
        draft::recover(&destination).map_err(|cause| Error::file("write", to, cause))?;
    Ok(was_listed && published.is_some() && !is_there(from))
}

fn keep_times_and_mode(original: &Path, copy: &Path) -> io::Result<()> {
    let found = original.metadata()?;
    let times =
        fs::FileTimes::new().set_modified(found.modified()?).set_accessed(found.accessed()?);
    let copy = fs::File::open(copy)?;
    copy.set_times(times)?;
    copy.set_permissions(fs::Permissions::from_mode(found.permissions().mode() & 0o777))
}

/// Returns whether a hard link failed for where it was to be, and not for a fault.
fn cannot_link(cause: &io::Error) -> bool {
    let errno = Errno::from_io_error(cause);
    matches!(errno, Some(Errno::XDEV | Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS))
}

/// Makes a copy no more open to others than its original is. A file that is moved keeps its
/// permissions.
fn keep_permissions(source: &Source, close_action: &CloseAction, is_move: bool) -> Result<()> {
    const OWNER_READS_AND_WRITES: u32 = 0o600;
    const EXECUTABLE: u32 = 0o111;
    let original = source.set.as_ref().and_then(|set| set.subfiles().next());
    let original = original.as_deref().unwrap_or(source.file.path());
    // The first subfile may lie on another node's own disk.
    let Ok(found) = original.metadata() else { return Ok(()) };
    let permissions = |usual_mode: u32| {
        let allowed = if is_move { 0o777 } else { usual_mode | EXECUTABLE };
        let mode = found.permissions().mode() & allowed & 0o777;
        fs::Permissions::from_mode(mode | OWNER_READS_AND_WRITES)
    };
    match close_action {
        CloseAction::NewSet { draft, .. } => draft.set_permissions(&permissions(draft.mode()?)),
        CloseAction::Plain { draft, .. } => {
            let usual = draft.file.metadata().map(|found| found.permissions().mode());
            let set = usual.and_then(|usual| draft.file.set_permissions(permissions(usual)));
            set.map_err(|cause| Error::file("create", draft.destination(), cause))
        }
        _ => Ok(()),
    }
}
