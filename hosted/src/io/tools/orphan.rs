//! Whether a set has lost its stub for good.
//!
//! A set is called an orphan only if no file that can be seen from here leads a reader to it, and
//! none is likely to have been its stub.

use std::path::{Path, PathBuf};

use crate::io::Options;
use crate::io::draft::{Leftover, is_hidden_name};
use crate::io::path::{entries, folder_of, keeps_inodes};
use crate::io::set::{self, Candidate, Config, Name};

pub(super) enum Verdict {
    /// A stub leads to it, or a draft is about to.
    InUse,
    Orphan,
    /// It may be an orphan. This says why that is not certain.
    Doubtful(String),
}

pub(super) fn judge(candidate: &Candidate) -> Verdict {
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
    if !(is_unmoved && keeps_inodes(home))
        && let Some(stub) = stub_without_set(&candidate.folder).or_else(|| stub_without_set(home))
    {
        return Verdict::Doubtful(format!("{stub:?} has no set, and may be its stub"));
    }
    Verdict::Orphan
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
    match named.try_exists() {
        Ok(true) if set::configs_of(&named, &options, false).iter().any(is_same) => true,
        Ok(_) => candidate.renamed_stub(home).is_some(),
        Err(_) => true,
    }
}

fn stub_without_set(home: &Path) -> Option<PathBuf> {
    let could_be_stub = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default();
        Name::parse(name).is_none()
            && !is_hidden_name(name)
            && path.is_file()
            && set::is_bare(path).unwrap_or(false)
    };
    let mut stubs = entries(home).map(|entry| entry.path()).filter(could_be_stub);
    stubs.find(|stub| set::configs_of(stub, &Options::new(), false).is_empty())
}
