//! Questions about names in a file system, and the calls on them that several modules share.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;

const MAX_LINK_COUNT: usize = 40;

const EXT4_KIND: u32 = 0xef53;
/// What `statfs` calls ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs and overlayfs.
const LOCAL_KINDS: [u32; 8] = [
    EXT4_KIND,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0xca45_1a4e,
    0x0102_1994,
    0x794c_7630,
];
const FUSE_KIND: u32 = 0x6573_5546;

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Returns the entries of `folder` that can be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn file_system_kind(path: &Path) -> Option<u32> {
    rustix::fs::statfs(path).ok().map(|found| found.f_type as u32)
}

/// Returns whether `path` is known to lie on this host's own disk, where a lock is seen by every
/// writer.
pub(crate) fn is_local(path: &Path) -> bool {
    file_system_kind(path).is_some_and(|kind| LOCAL_KINDS.contains(&kind))
}

pub(crate) fn is_on_ext4(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type as u32 == EXT4_KIND)
}

/// Returns whether a rename keeps a file's inode number at `path`. A FUSE file system need not.
pub(crate) fn keeps_inodes(path: &Path) -> bool {
    file_system_kind(path).is_some_and(|kind| kind != FUSE_KIND)
}

/// Returns the absolute name that a write to `path` would reach, whether or not a file has it yet.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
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

/// Returns the file at `path`, if there is one and a new file may take its place.
pub(crate) fn replaceable(path: &Path) -> io::Result<Option<Metadata>> {
    let old = match path.metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        old => require_regular(old?)?,
    };
    // A rename would replace even a file that its owner has protected.
    rustix::fs::access(path, Access::WRITE_OK)?;
    Ok(Some(old))
}

pub(crate) fn require_regular(metadata: Metadata) -> io::Result<Metadata> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

/// Treats a call on a name that no file has as a success.
pub(crate) fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{InvalidFilename, NotFound};
    match outcome {
        Err(cause) if matches!(cause.kind(), NotFound | InvalidFilename) => Ok(()),
        outcome => outcome,
    }
}

/// Removes the file, link or whole folder at `path`, if there is one.
pub(crate) fn remove_all(path: &Path) -> io::Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !is_folder {
        return unless_missing(fs::remove_file(path));
    }
    // The first call needs no descriptor, and a run may be failing for want of one.
    unless_missing(fs::remove_dir(path).or_else(|_| fs::remove_dir_all(path)))
}

/// Calls `visit` on every entry below `root` but its folders. It follows no link.
pub(crate) fn visit_files(root: &Path, mut visit: impl FnMut(&fs::DirEntry)) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else {
                visit(&entry);
            }
        }
    }
    Ok(())
}
