//! Decides whether a set has lost its stub for good.
//!
//! A set is called an orphan only if no file that can be seen from here leads a reader to it, and
//! none is likely to have been its stub.

use std::path::{Path, PathBuf};

use crate::io::Options;
use crate::io::draft::{Leftover, is_hidden_name};
use crate::io::sets::{self, Candidate, Config, Name};
use crate::io::storage::path::{entries, folder_of, keeps_inodes};
use crate::io::storage::stamp::Stamp;

pub(crate) enum Verdict {
    /// A stub leads to the set, or a draft is about to.
    InUse,
    Orphan,
    /// The set may be an orphan. The text says why that is not certain.
    Doubtful(String),
}

/// Decides whether the set of this config is an orphan. `elsewhere` has the files with the name or
/// the inode of its stub, in all the searched folders.
pub(crate) fn judge(candidate: &Candidate, elsewhere: &[PathBuf]) -> Verdict {
    if sets::has_inode(&candidate.folder.join(&candidate.name.stub), candidate.name.id) {
        return Verdict::InUse;
    }
    let config = match Config::read(&candidate.path()) {
        Ok(config) => config,
        Err(error) => return Verdict::Doubtful(error.to_string()),
    };
    let recorded_home = config.stub.as_deref().map(folder_of);
    let was_apart = recorded_home != config.subfile_dir.as_deref()
        || recorded_home
            .is_some_and(|home| home.is_dir() && !is_same_folder(home, &candidate.folder));
    let mut homes = vec![candidate.folder.as_path()];
    homes.extend(candidate.folder.parent());
    homes.extend(recorded_home.filter(|_| was_apart));
    // A draft's journal goes only after its stub has its name, so the journals are looked at first.
    if homes.iter().any(|home| is_drafted(candidate, home) || has_stub(candidate, home)) {
        return Verdict::InUse;
    }
    let home = match recorded_home {
        Some(home) if was_apart && home.read_dir().is_err() => {
            return Verdict::Doubtful(format!("its stub was in {home:?}, which cannot be listed"));
        }
        Some(home) if was_apart => home,
        _ => &candidate.folder,
    };
    // Where inode numbers have changed, nothing ties a renamed stub to its set.
    let is_unmoved = config.subfile_dir.is_some_and(|old| is_same_folder(&old, &candidate.folder));
    let has_own_inodes = is_unmoved && keeps_inodes(home) && !is_restored(candidate);
    let beside = [&candidate.folder, home].into_iter().filter(|_| !has_own_inodes);
    let beside = beside.flat_map(entries).map(|entry| entry.path());
    let mut suspects = beside.filter(|path| is_loose_stub(path, candidate));
    let is_moved_stub = |path: &&PathBuf| {
        if path.file_name() != Some(&candidate.name.stub) {
            return candidate.is_renamed_to(path);
        }
        sets::has_inode(path, candidate.name.id) || is_loose_stub(path, candidate)
    };
    match suspects.next().or_else(|| elsewhere.iter().find(is_moved_stub).cloned()) {
        Some(stub) => Verdict::Doubtful(format!("{stub:?} may be its stub")),
        None => Verdict::Orphan,
    }
}

/// Returns whether the config may have come back from an archive, which keeps times but not inodes.
fn is_restored(candidate: &Candidate) -> bool {
    let stamp = Stamp::at(&candidate.path());
    !stamp.is_ok_and(|stamp| stamp.born.is_some_and(|born| born <= stamp.modified))
}

/// Returns whether `path` is a bare stub that no inode number ties to a set.
fn is_loose_stub(path: &Path, beside: &Candidate) -> bool {
    let name = path.file_name().unwrap_or_default();
    if Name::parse(name).is_some() || is_hidden_name(name) || !path.is_file() {
        return false;
    }
    let options = Options::new().config_dir(&beside.folder);
    let is_tied = |config: &Candidate| sets::has_inode(path, config.name.id);
    sets::may_be_bare(path) && !sets::configs_of(path, &options, false).iter().any(is_tied)
}

fn is_same_folder(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn is_drafted(candidate: &Candidate, home: &Path) -> bool {
    let is_config = |path: &PathBuf| path.file_name() == Some(&candidate.name.config());
    Leftover::all_in(home).iter().any(|draft| draft.paths().iter().any(is_config))
}

fn has_stub(candidate: &Candidate, home: &Path) -> bool {
    let named = home.join(&candidate.name.stub);
    let options = Options::new().config_dir(&candidate.folder);
    let is_same = |other: &Candidate| {
        other.name == candidate.name && is_same_folder(&other.folder, &candidate.folder)
    };
    match Stamp::at(&named) {
        Ok(_) if sets::configs_of(&named, &options, false).iter().any(is_same) => true,
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => true,
        _ => candidate.renamed_stub(home).is_some() || is_rival(candidate, home),
    }
}

/// Returns whether a stub of another name could mean this set, as after a `mv` that kept its inode
/// number.
fn is_rival(candidate: &Candidate, home: &Path) -> bool {
    if keeps_inodes(home) {
        return false;
    }
    let mut stubs = sets::configs_in(home).into_iter().map(|other| home.join(other.name.stub));
    stubs.any(|stub| {
        stub.is_file() && sets::configs_of(&stub, &Options::new(), false).contains(candidate)
    })
}
