//! Notices that files have changed, or have gone, while a run used them.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gabion_core::Rank;
use hashbrown::HashSet;

use super::orders::execute::Order;
use super::storage::stamp::{FileTime, Stamp};
use crate::{Error, Result, World};

/// The longest step of the kernel's clock for file times.
const TICK: Duration = Duration::from_millis(10);
/// The step of a file system that keeps whole seconds, such as Lustre.
const COARSE_TICK: Duration = Duration::from_secs(1);

fn changed(path: &Path) -> Error {
    Error::file("read", path, io::Error::other("it changed while it was being read"))
}

pub(super) fn removed(path: &Path) -> Error {
    Error::file("write", path, io::Error::other("it was removed or replaced while it was open"))
}

/// Waits until a further change to a file must get a later time than `newest`.
fn wait_for_later_time(newest: FileTime) {
    let tick = if newest.nanoseconds == 0 { COARSE_TICK + TICK } else { TICK };
    let since_epoch = Duration::new(newest.seconds.max(0) as u64, newest.nanoseconds as u32);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    // A server's clock may be far ahead of ours.
    std::thread::sleep(since_epoch.saturating_add(tick).saturating_sub(now).min(tick));
}

/// Notices whether files or folders change while a program reads them with calls of its own.
///
/// It compares their names, lengths and times. For a [`File`](super::File), use
/// [`Options::watch`](super::Options::watch).
#[derive(Debug)]
pub struct Watch {
    digests: Vec<(PathBuf, u64)>,
}

impl Watch {
    /// Notes the state of each of `paths`, and of all that lies in or is linked into a folder.
    ///
    /// # Errors
    /// If one of `paths` is missing.
    pub fn start(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut digests = Vec::new();
        let mut newest = None;
        for path in paths {
            let path = path.as_ref();
            let failure = |cause| Error::file("read", path, cause);
            let survey = Survey::of(path).map_err(failure)?;
            newest = newest.max(Some(survey.newest));
            digests.push((std::path::absolute(path).map_err(failure)?, survey.digest));
        }
        if let Some(newest) = newest {
            wait_for_later_time(newest);
        }
        Ok(Self { digests })
    }

    /// Returns a number that stands for the state at the start. A later watch of the same paths, by
    /// the same program, has the same number only if nothing has changed.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.digests.hash(&mut hasher);
        hasher.finish()
    }

    /// Checks that all is as it was at the start.
    ///
    /// # Errors
    /// If anything was written, added, moved or removed since.
    pub fn check(&self) -> Result<()> {
        for (path, digest) in &self.digests {
            if !Survey::of(path).is_ok_and(|now| now.digest == *digest) {
                return Err(changed(path));
            }
        }
        Ok(())
    }
}

/// The names and stamps of a file or a whole folder.
struct Survey {
    /// A sum of one hash for each entry, so that the order of a listing does not count.
    digest: u64,
    newest: FileTime,
}

impl Survey {
    fn of(root: &Path) -> io::Result<Self> {
        let mut survey = Self { digest: 0, newest: Stamp::at(root)?.changed };
        let mut folders = Vec::from_iter(survey.add(root, Path::new("")));
        // Links may lead in a circle.
        let mut seen = HashSet::new();
        while let Some(folder) = folders.pop() {
            if !seen.insert(root.join(&folder).canonicalize()?) {
                continue;
            }
            // A folder that cannot be listed may still hold no file that the reader wants.
            for entry in super::storage::path::entries(&root.join(&folder)) {
                folders.extend(survey.add(&entry.path(), &folder.join(entry.file_name())));
            }
        }
        Ok(survey)
    }

    /// Counts the entry at `path` under `name`. Returns `name` if the entry is a folder.
    fn add(&mut self, path: &Path, name: &Path) -> Option<PathBuf> {
        let stamp = Stamp::at(path).ok();
        let mut hasher = DefaultHasher::new();
        (name, stamp.map(without_identity)).hash(&mut hasher);
        self.digest = self.digest.wrapping_add(hasher.finish());
        let stamp = stamp?;
        self.newest = self.newest.max(stamp.changed);
        stamp.is_folder.then(|| name.to_owned())
    }
}

/// Clears the parts of a stamp that say which file it is. Some FUSE file systems number a file anew
/// whenever the kernel has forgotten it.
fn without_identity(stamp: Stamp) -> Stamp {
    Stamp { inode: 0, born: None, ..stamp }
}

/// The files behind an open [`File`](super::File), each with the rank that can see it.
pub(super) struct FileWatch {
    world: World,
    shares: Vec<Share>,
    /// The stamp of each file, in the order of `shares`. A file that is missing has none.
    stamps: Vec<Option<Stamp>>,
}

/// The files that one rank looks at.
pub(super) struct Share {
    pub(super) rank: Rank,
    pub(super) paths: Vec<PathBuf>,
}

impl Share {
    pub(super) fn at_head(paths: Vec<PathBuf>) -> Self {
        Self { rank: Rank::HEAD, paths }
    }
}

impl FileWatch {
    /// Notes the files of a writer, which may change but must stay.
    pub(super) fn for_writer(world: &World, shares: Vec<Share>) -> Result<Self> {
        let mut watch = Self { world: world.clone(), shares, stamps: Vec::new() };
        watch.stamps = watch.look()?;
        Ok(watch)
    }

    /// Notes the files of a reader, which must not change.
    pub(super) fn for_reader(world: &World, shares: Vec<Share>) -> Result<Self> {
        let watch = Self::for_writer(world, shares)?;
        if let Some(newest) = watch.stamps.iter().flatten().map(|stamp| stamp.changed).max() {
            wait_for_later_time(newest);
        }
        Ok(watch)
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for stamp in &self.stamps {
            stamp.map(without_identity).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub(super) fn require_unchanged(&self) -> Result<()> {
        match self.first_that_differs(without_identity)? {
            Some(path) => Err(changed(path)),
            None => Ok(()),
        }
    }

    pub(super) fn require_present(&self) -> Result<()> {
        match self.first_that_differs(|stamp| stamp.inode)? {
            Some(path) => Err(removed(path)),
            None => Ok(()),
        }
    }

    fn first_that_differs<T: PartialEq>(&self, key: fn(Stamp) -> T) -> Result<Option<&PathBuf>> {
        let paths = self.shares.iter().flat_map(|share| &share.paths);
        let mut pairs = paths.zip(self.stamps.iter().zip(self.look()?));
        Ok(pairs.find(|(_, (then, now))| then.map(key) != now.map(key)).map(|(path, _)| path))
    }

    fn look(&self) -> Result<Vec<Option<Stamp>>> {
        let order = |share: &Share| {
            (share.rank, Order::Stamp { paths: share.paths.iter().map(OsString::from).collect() })
        };
        let orders = self.shares.iter().map(order);
        let answers: Vec<Vec<_>> = self.world.io().command(self.world.endpoint(), orders)?;
        Ok(answers.concat())
    }
}

/// An open descriptor of a file that is written in place, or of its stub. It shows whether the file
/// still exists, even if the file is renamed.
pub(super) struct Pin {
    path: PathBuf,
    file: File,
    stamp: Stamp,
}

impl Pin {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let pin = || {
            let file = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
            Ok(Self { path: path.to_owned(), stamp: Stamp::of(&file)?, file })
        };
        pin().map_err(|cause| Error::file("open", path, cause))
    }

    /// Checks that the file still has a name.
    pub(super) fn require_present(&self) -> Result<()> {
        self.require(|now| now.inode == self.stamp.inode)
    }

    /// Checks that the file still has a name, and that nobody has written to it.
    pub(super) fn require_unwritten(&self) -> Result<()> {
        self.require(|now| now.modified == self.stamp.modified)
    }

    fn require(&self, is_same: impl Fn(Stamp) -> bool) -> Result<()> {
        match Stamp::of(&self.file) {
            Ok(now) if now.has_name && is_same(now) => Ok(()),
            _ => Err(removed(&self.path)),
        }
    }
}
