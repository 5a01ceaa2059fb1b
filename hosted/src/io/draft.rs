//! A new file that takes its name only when it is whole.
//!
//! Until then it has no name at all, so it vanishes however the process ends. A file system that
//! cannot do that, such as NFS, gets a hidden name in the same folder, and so does every file for
//! the moment before its rename. Hidden names are numbered from 0, and a draft is locked while its
//! writer lives. The next draft in a folder thus finds what a killed run left, without a listing.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

use super::descriptor;

const HIDDEN_PREFIX: &str = ".gabion-partial-";
const DEFAULT_MODE: u32 = 0o666;
/// The search for dead drafts ends after this many unused numbers.
const MAX_GAP_COUNT: usize = 8;
const MAX_HIDDEN_COUNT: usize = 1 << 16;
const MAX_LINK_COUNT: usize = 40;

#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) file: Arc<File>,
    destination: PathBuf,
    hidden_name: Option<TempPath>,
}

impl Draft {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Self::start(path, false)
    }

    /// A draft that another process can open by its [hidden name](Self::hidden_name) if `is_named`.
    pub(super) fn start(path: &Path, is_named: bool) -> io::Result<Self> {
        let destination = resolve(path)?;
        let old = replaceable(&destination)?;
        let (folder, flags) =
            (folder_of(&destination), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        remove_dead_drafts(folder);
        let open_unnamed = || rustix::fs::open(folder, flags, Mode::from_raw_mode(DEFAULT_MODE));
        let (file, hidden_name) = match (!is_named).then(open_unnamed) {
            Some(Ok(descriptor)) => (lock(descriptor.into())?, None),
            None | Some(Err(Errno::OPNOTSUPP | Errno::ISDIR)) => {
                let (file, name) = hide(folder, |name| {
                    let file = lock(File::create_new(name)?)?;
                    // Before the lock, another writer may have taken it for dead.
                    has_name(&file, name).then_some(file).ok_or(Errno::EXIST.into())
                })?;
                (file, Some(name))
            }
            Some(Err(errno)) => return Err(errno.into()),
        };
        if let Some(old) = old {
            File::set_permissions(&file, old.permissions())?;
        }
        Ok(Self { file: Arc::new(file), destination, hidden_name })
    }

    pub(super) fn hidden_name(&self) -> Option<&Path> {
        self.hidden_name.as_deref()
    }

    /// Gives the file its name, in one step. If `is_durable`, both reach the medium.
    pub(crate) fn publish(self, is_durable: bool) -> io::Result<()> {
        if is_durable {
            self.file.sync_all()?;
        }
        descriptor::close(self.file.try_clone()?)?;
        let folder = folder_of(&self.destination);
        let link = |name: &Path| {
            let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            Ok(rustix::fs::linkat(CWD, source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let name = match self.hidden_name {
            Some(name) => name,
            None => hide(folder, link)?.1,
        };
        name.persist(&self.destination)?;
        if is_durable { sync_folder(folder) } else { Ok(()) }
    }
}

fn hidden_names(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (0..MAX_HIDDEN_COUNT).map(|number| folder.join(format!("{HIDDEN_PREFIX}{number}")))
}

/// Calls `claim` on one hidden name after another, until it finds one free.
fn hide<T>(folder: &Path, claim: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    for name in hidden_names(folder) {
        match claim(&name) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            claimed => return Ok((claimed?, TempPath::try_from_path(name)?)),
        }
    }
    Err(Errno::EXIST.into())
}

/// On a file system without locks this does nothing, and no draft is ever taken for dead.
fn lock(file: File) -> io::Result<File> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Errno::EXIST.into()),
        _ => Ok(file),
    }
}

fn has_name(file: &File, name: &Path) -> bool {
    let inodes = file.metadata().ok().zip(name.symlink_metadata().ok());
    inodes.is_some_and(|(open, named)| open.ino() == named.ino())
}

fn remove_dead_drafts(folder: &Path) {
    let (mut options, mut gap_count) = (File::options(), 0);
    options
        .read(true)
        .write(true)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    for name in hidden_names(folder) {
        match options.open(&name) {
            // Whatever cannot be removed is somebody else's.
            Ok(file) if file.try_lock().is_ok() && has_name(&file, &name) => {
                _ = fs::remove_file(name)
            }
            Ok(_) => {}
            Err(_) if gap_count == MAX_GAP_COUNT => return,
            Err(_) => gap_count += 1,
        }
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub(super) fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// The absolute name that a write to `path` would reach, whether or not a file has it yet.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINK_COUNT {
        match (path.canonicalize(), fs::read_link(&path), path.file_name()) {
            (Ok(resolved), ..) => return Ok(resolved),
            (_, Ok(target), _) => path = folder_of(&path).join(target),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(Errno::ISDIR.into());
            }
            (_, _, Some(name)) => return Ok(folder_of(&path).canonicalize()?.join(name)),
            (Err(cause), ..) => return Err(cause),
        }
    }
    Err(Errno::LOOP.into())
}

/// The file at `path`, if there is one and a new file may take its place.
pub(super) fn replaceable(path: &Path) -> io::Result<Option<fs::Metadata>> {
    let old = match path.metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        old => require_regular(old?)?,
    };
    // A rename would replace even a file that its owner has protected.
    rustix::fs::access(path, Access::WRITE_OK)?;
    Ok(Some(old))
}

pub(super) fn require_regular(metadata: fs::Metadata) -> io::Result<fs::Metadata> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}
