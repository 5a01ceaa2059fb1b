//! Finds what no name leads to any more, and removes it unless there is a sign that it is wanted.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::inspect::as_text;
use super::orphan::{self, Verdict};
use super::remove::Named;
use crate::io::Options;
use crate::io::draft::{Leftover, Liveness, is_hidden_name};
use crate::io::offload::{Call, Catalog};
use crate::io::sets::{self, Candidate, Members, Name, Set};
use crate::io::storage::path::{entries, visit_files};
use crate::io::storage::stamp::is_there;
use crate::{Error, Result};

/// Lists the orphans and drafts below a folder, and can remove them. It works on this rank's own
/// file system, or on that of the job's offload service.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Collector {
    removes: bool,
    dead_after: Option<Duration>,
}

/// What kind of thing a [`Collector`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GarbageKind {
    /// A set without a stub.
    Orphan,
    /// An output that was never finished.
    Draft,
    /// Subfiles without a config.
    Subfiles,
}

/// One thing that a [`Collector`] has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Garbage {
    /// What kind of thing was found.
    pub kind: GarbageKind,
    /// An orphan's config, a draft's hidden name, or one of the subfiles.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// The sum of the lengths of all its files.
    pub bytes: u64,
    /// Why the files are not to be removed: they are in use, or may be. It is `None` if they can
    /// go.
    pub kept_because: Option<String>,
    /// Whether this run has removed the files.
    pub is_removed: bool,
    /// Why this run could not remove the files, if it tried.
    pub failure: Option<String>,
}

/// The total length of some files and folders, and when one of them last changed.
struct Usage {
    bytes: u64,
    modified: SystemTime,
}

impl Usage {
    fn of(paths: &[PathBuf]) -> Self {
        let mut usage = Self { bytes: 0, modified: SystemTime::UNIX_EPOCH };
        for path in paths {
            let Ok(found) = path.symlink_metadata() else { continue };
            usage.add(&found);
            if found.is_dir() {
                // What goes or cannot be read meanwhile is not counted.
                let _ = visit_files(path, |entry| {
                    if let Ok(found) = entry.metadata() {
                        usage.add(&found);
                    }
                });
            }
        }
        usage
    }

    fn add(&mut self, found: &Metadata) {
        if !found.is_dir() {
            self.bytes += found.len();
        }
        self.modified = self.modified.max(found.modified().unwrap_or(SystemTime::now()));
    }
}

/// The folders below a root, but for drafts, and the files of sets in them.
#[derive(Default)]
struct Survey {
    folders: Vec<PathBuf>,
    configs: Vec<Candidate>,
    subfiles: Vec<PathBuf>,
}

impl Survey {
    fn of(root: PathBuf) -> Self {
        let mut survey = Self::default();
        let mut unlisted = vec![root];
        while let Some(folder) = unlisted.pop() {
            for entry in entries(&folder).filter(|entry| !is_hidden_name(&entry.file_name())) {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    unlisted.push(entry.path());
                } else if let Some(config) = Candidate::at(&entry.path()) {
                    survey.configs.push(config);
                } else if Name::parse(&entry.file_name()).is_some() {
                    survey.subfiles.push(entry.path());
                }
            }
            survey.folders.push(folder);
        }
        survey
    }
}

/// Lists, for each of `configs`, the files in `folders` that have the name or the inode of its
/// stub.
fn namesakes(configs: &[Candidate], folders: &[PathBuf]) -> Vec<Vec<PathBuf>> {
    let mut by_name = HashMap::<&OsStr, Vec<usize>>::new();
    let mut by_inode = HashMap::<u64, Vec<usize>>::new();
    for (index, Candidate { folder, name }) in configs.iter().enumerate() {
        if !sets::has_inode(&folder.join(&name.stub), name.id) {
            by_name.entry(&name.stub).or_default().push(index);
            by_inode.entry(name.id).or_default().push(index);
        }
    }
    let mut found = vec![Vec::new(); configs.len()];
    if by_name.is_empty() {
        return found;
    }
    for entry in folders.iter().flat_map(|folder| entries(folder)) {
        let name = entry.file_name();
        if Name::parse(&name).is_none() {
            for &index in
                by_name.get(&*name).into_iter().chain(by_inode.get(&entry.ino())).flatten()
            {
                found[index].push(entry.path());
            }
        }
    }
    found
}

/// What has been found so far.
#[derive(Default)]
struct Findings {
    garbage: Vec<Garbage>,
    /// The files of the drafts, and of the sets that have a config.
    accounted: HashSet<PathBuf>,
}

impl Collector {
    /// Creates a collector that only lists.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the collector removes what can go.
    pub fn remove(self, removes: bool) -> Self {
        Self { removes, ..self }
    }

    /// Takes another host's draft for dead once it has not changed for this long. By default such a
    /// draft is kept. Should its writer live after all, that fails, and publishes nothing.
    pub fn dead_after(self, idle: Duration) -> Self {
        Self { dead_after: Some(idle), ..self }
    }

    /// Searches `folder` and all folders below it, without following links.
    ///
    /// # Errors
    /// If `folder` cannot be listed. What cannot be removed is listed with its failure.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<Vec<Garbage>> {
        if let Some(catalog) = Catalog::serving(folder.as_ref(), &Options::new()) {
            let Self { removes, dead_after } = *self;
            return catalog.call(Call::Collect { removes, dead_after }, &[folder.as_ref()]);
        }
        let failure = |cause| Error::file("list", folder.as_ref(), cause);
        let root = folder.as_ref().canonicalize().map_err(failure)?;
        root.read_dir().map_err(failure)?;
        let Survey { folders, configs, mut subfiles } = Survey::of(root);
        let mut findings = Findings::default();
        for folder in &folders {
            self.collect_drafts(folder, &mut findings);
        }
        let namesakes = namesakes(&configs, &folders);
        for (config, namesakes) in configs.iter().zip(&namesakes) {
            self.collect_set(config, namesakes, &mut findings);
        }
        subfiles.retain(|path| !findings.accounted.contains(path));
        findings.garbage.extend(group_strays(subfiles));
        findings.garbage.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(findings.garbage)
    }

    fn collect_drafts(&self, folder: &Path, findings: &mut Findings) {
        for draft in Leftover::all_in(folder) {
            let paths = draft.paths();
            let Some(path) = paths.first().cloned() else { continue };
            let usage = Usage::of(&paths);
            let idle = usage.modified.elapsed().unwrap_or_default();
            let doubt = match draft.liveness() {
                Liveness::Dead => None,
                Liveness::Running => Some(format!("{} is writing it", draft.writer())),
                Liveness::Unknown if self.dead_after.is_some_and(|limit| idle >= limit) => None,
                Liveness::Unknown => Some(format!(
                    "{} may still be writing it; it last changed {} s ago",
                    draft.writer(),
                    idle.as_secs()
                )),
            };
            let remove =
                || draft.settle().map(drop).map_err(|cause| Error::file("remove", &path, cause));
            let garbage = Garbage::new(GarbageKind::Draft, path.clone(), usage.bytes, doubt);
            findings.garbage.push(self.dispose(garbage, remove));
            findings.accounted.extend(paths);
        }
    }

    fn collect_set(&self, candidate: &Candidate, namesakes: &[PathBuf], findings: &mut Findings) {
        let folder = &candidate.folder;
        let config = candidate.path();
        if !is_there(&config) {
            return;
        }
        let set = Set::locate(&config, &Options::new()).ok();
        let list = |set: &Set| Members::of(set, folder).paths(folder);
        let paths = set.as_ref().map_or(vec![config.clone()], list);
        findings.accounted.extend(paths.iter().cloned());
        let doubt = match orphan::judge(candidate, namesakes) {
            Verdict::InUse => return,
            Verdict::Orphan => None,
            Verdict::Doubtful(reason) => Some(reason),
        };
        // A copy of a config leads to the subfiles of its original.
        if let Some(set) = &set
            && set.subfile_dir != *folder
            && (set.is_linked() || set.subfile_dir.join(candidate.name.config()).exists())
        {
            return;
        }
        let garbage = Garbage::new(GarbageKind::Orphan, config, Usage::of(&paths).bytes, doubt);
        let remove = || Named::files_of(set).remove().map(drop);
        findings.garbage.push(self.dispose(garbage, remove));
    }

    fn dispose(&self, mut garbage: Garbage, remove: impl FnOnce() -> Result<()>) -> Garbage {
        if self.removes && garbage.kept_because.is_none() {
            match remove() {
                Ok(()) => garbage.is_removed = true,
                Err(error) => garbage.failure = Some(error.to_string()),
            }
        }
        garbage
    }
}

impl Garbage {
    fn new(kind: GarbageKind, path: PathBuf, bytes: u64, kept_because: Option<String>) -> Self {
        Self { kind, path, bytes, kept_because, is_removed: false, failure: None }
    }
}

/// Returns one finding for the `subfiles` of each set. Their config may lie in a folder that was
/// not searched.
fn group_strays(mut subfiles: Vec<PathBuf>) -> Vec<Garbage> {
    subfiles.sort();
    let mut sets = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    for path in subfiles {
        if let Some((name, _)) = path.file_name().and_then(Name::parse) {
            sets.entry(path.with_file_name(name.config())).or_default().push(path);
        }
    }
    let garbage = |paths: Vec<PathBuf>| {
        let doubt = Some("their config may lie elsewhere, or be written yet".to_owned());
        Garbage::new(GarbageKind::Subfiles, paths[0].clone(), Usage::of(&paths).bytes, doubt)
    };
    sets.into_values().map(garbage).collect()
}
