//! Where a group or an array of a store is: in a folder, or at an address.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::Problem;
use crate::job::Job;

/// The files that make a folder or a prefix a group or an array.
pub(super) const NODE_NAMES: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

/// Returns whether `path` is really an address such as `s3://bucket/key`.
pub(crate) fn is_address(path: &Path) -> bool {
    let scheme = path.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| {
        scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// Returns whether the folder at `path` is a group or an array.
pub(in crate::format) fn is_node(path: &Path) -> bool {
    NODE_NAMES.iter().any(|name| path.join(name).is_file())
}

/// The part of a file or an object that is wanted.
#[derive(Clone, Debug)]
pub(super) enum Part {
    Whole,
    Range(Range<u64>),
    /// This many bytes at the end.
    Tail(u64),
}

pub(super) fn wrong_length() -> Problem {
    "it is cut off, or far too long".into()
}

/// An object store, or a web server.
pub(super) trait Bucket: Send + Sync {
    /// Replaces `bytes` by a part of the object `key`, of at most `limit_bytes`. Returns what tells
    /// this version of the object from others, or `None` if there is no such object.
    fn get(
        &self,
        key: &str,
        part: Part,
        limit_bytes: u64,
        bytes: &mut Vec<u8>,
    ) -> Result<Option<String>, Problem>;

    /// Returns the names of the first objects and folders just below `prefix`, unless it cannot
    /// list them.
    fn children(&self, prefix: &str) -> Result<Option<Vec<String>>, Problem>;

    /// Shows `visit` the keys of all objects below `prefix`, some at a time.
    fn list(
        &self,
        prefix: &str,
        visit: &mut dyn FnMut(Vec<String>) -> Result<(), Problem>,
    ) -> Result<(), Problem>;

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Problem>;

    /// Copies the object of each first key to the second.
    fn copy(&self, pairs: Vec<[String; 2]>) -> Result<(), Problem>;

    fn delete(&self, keys: Vec<String>) -> Result<(), Problem>;
}

#[derive(Clone)]
pub(super) enum Location {
    Folder(PathBuf),
    /// A location at an address. Its key has no slash at either end.
    Remote(Arc<dyn Bucket>, String),
}

/// Returns the key of `name` below `prefix`.
pub(super) fn join_keys(prefix: &str, name: &str) -> String {
    let parts = prefix.split('/').chain(name.split('/'));
    Vec::from_iter(parts.filter(|part| !part.is_empty() && *part != ".")).join("/")
}

impl Location {
    pub(super) fn of(job: &Job<'_>, path: &Path) -> Result<Self, Problem> {
        if is_address(path) {
            connect(job, &path.to_string_lossy())
        } else {
            Ok(Self::Folder(path.canonicalize()?))
        }
    }

    pub(super) fn join(&self, name: &str) -> Self {
        match self {
            Self::Folder(folder) => {
                Self::Folder(folder.join(name.trim_matches('/')).components().collect())
            }
            Self::Remote(bucket, key) => Self::Remote(bucket.clone(), join_keys(key, name)),
        }
    }

    /// Returns the location above, and its own name in that.
    pub(super) fn split(&self) -> Option<(Self, String)> {
        match self {
            Self::Folder(folder) => Some((
                Self::Folder(folder.parent()?.into()),
                folder.file_name()?.to_string_lossy().into(),
            )),
            Self::Remote(_, key) if key.is_empty() => None,
            Self::Remote(bucket, key) => {
                let (parent, name) = key.rsplit_once('/').unwrap_or(("", key));
                Some((Self::Remote(bucket.clone(), parent.into()), name.into()))
            }
        }
    }

    /// Returns the names in it, unless it cannot list them. At an address they may be only the
    /// first.
    pub(super) fn children(&self) -> Result<Option<Box<dyn Iterator<Item = String>>>, Problem> {
        Ok(match self {
            Self::Folder(folder) => {
                let names = folder
                    .read_dir()?
                    .flatten()
                    .map(|entry| entry.file_name().to_string_lossy().into_owned());
                Some(Box::new(names))
            }
            Self::Remote(bucket, key) => {
                bucket.children(key)?.map(|names| Box::new(names.into_iter()) as _)
            }
        })
    }

    /// Replaces `bytes` by a part of the file `name`, of at most `limit_bytes`. Returns whether
    /// there is such a file.
    pub(super) fn read(
        &self,
        name: &str,
        part: Part,
        limit_bytes: u64,
        bytes: &mut Vec<u8>,
    ) -> Result<bool, Problem> {
        let folder = match self {
            Self::Folder(folder) => folder,
            Self::Remote(bucket, key) => {
                return Ok(bucket.get(&join_keys(key, name), part, limit_bytes, bytes)?.is_some());
            }
        };
        let path = folder.join(name);
        let file_bytes = match path.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return require_never_written(folder, &path).map(|()| false);
            }
            found => Some(found?)
                .filter(std::fs::Metadata::is_file)
                .ok_or("it is not a regular file")?
                .len(),
        };
        let range = match part {
            Part::Whole => 0..file_bytes,
            Part::Range(range) => range,
            Part::Tail(len) => file_bytes.checked_sub(len).ok_or_else(wrong_length)?..file_bytes,
        };
        if range.end > file_bytes || range.end - range.start > limit_bytes {
            return Err(wrong_length());
        }
        bytes.resize((range.end - range.start) as usize, 0);
        File::open(path)?.read_exact_at(bytes, range.start)?;
        Ok(true)
    }
}

/// Checks that the file at `path`, which cannot be found, is absent from a `folder` that is there.
fn require_never_written(folder: &Path, path: &Path) -> Result<(), Problem> {
    for part in path.ancestors().take_while(|part| part.starts_with(folder)) {
        match part.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(cause.into()),
            Ok(found) if found.is_symlink() && !part.exists() => {
                return Err(format!("{part:?} is a link that leads nowhere").into());
            }
            Ok(_) => return Ok(()),
        }
    }
    Err("the store was moved or removed while it was being read".into())
}

#[cfg(feature = "remote")]
use super::remote::connect;

#[cfg(not(feature = "remote"))]
fn connect(_: &Job<'_>, _: &str) -> Result<Location, Problem> {
    Err(Problem::new(
        "it is an address, and this build cannot reach those",
        "build Gabion with the feature `remote`",
    ))
}
