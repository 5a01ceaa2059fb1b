//! A new file that takes its name only when it is whole.
//!
//! Until then it has no name at all, so it vanishes however the process ends. A file system that
//! cannot do that, such as NFS, gets a hidden name in the same folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

const HIDDEN_PREFIX: &str = ".gabion-partial-";
const DEFAULT_MODE: u32 = 0o666;
const MAX_LINK_COUNT: usize = 40;

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) file: Arc<File>,
    destination: PathBuf,
    hidden_name: Option<TempPath>,
}

impl Draft {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let destination = follow_links(path)?;
        let old = match fs::metadata(&destination) {
            Ok(old) => Some(require_regular(old)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let (folder, flags) =
            (folder_of(&destination), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        let (file, hidden_name) =
            match rustix::fs::open(folder, flags, Mode::from_raw_mode(DEFAULT_MODE)) {
                Ok(descriptor) => (descriptor.into(), None),
                Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                    let named = hidden()
                        .permissions(Permissions::from_mode(DEFAULT_MODE))
                        .tempfile_in(folder)?;
                    let (file, name) = named.into_parts();
                    (file, Some(name))
                }
                Err(errno) => return Err(errno.into()),
            };
        if let Some(old) = old {
            // A rename would replace even a file that its owner has protected.
            rustix::fs::access(&destination, Access::WRITE_OK)?;
            File::set_permissions(&file, old.permissions())?;
        }
        Ok(Self { file: Arc::new(file), destination, hidden_name })
    }

    /// Gives the file its name, in one step. If `is_durable`, both reach the medium.
    pub(super) fn publish(self, is_durable: bool) -> io::Result<()> {
        if is_durable {
            self.file.sync_all()?;
        }
        // Network file systems report a full disk when any descriptor of the file is closed.
        // SAFETY: The descriptor is a fresh duplicate that nothing else owns.
        if unsafe { libc::close(self.file.try_clone()?.into_raw_fd()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let folder = folder_of(&self.destination);
        let link = |name: &Path| {
            let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            Ok(rustix::fs::linkat(CWD, source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let name = match self.hidden_name {
            Some(name) => name,
            None => hidden().make_in(folder, link)?.into_temp_path(),
        };
        name.persist(&self.destination)?;
        if is_durable { File::open(folder)?.sync_all() } else { Ok(()) }
    }
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(HIDDEN_PREFIX);
    builder
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The name that a write to `path` would reach, whether or not a file has it yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINK_COUNT {
        match fs::read_link(&path) {
            Ok(target) => path = folder_of(&path).join(target),
            Err(_) if path.as_os_str().is_empty() => return Err(Errno::NOENT.into()),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(Errno::ISDIR.into());
            }
            Err(_) => return Ok(path),
        }
    }
    Err(Errno::LOOP.into())
}

pub(super) fn require_regular(metadata: fs::Metadata) -> io::Result<fs::Metadata> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}
