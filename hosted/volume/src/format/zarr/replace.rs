//! Whether an output may take the place of a folder. It may if that holds one Zarr volume and
//! nothing else.

use std::io;
use std::path::{Path, PathBuf};

use super::location::Location;
use super::node::Node;

/// The Finder of macOS leaves the last of these in any folder that it shows.
const METADATA_NAMES: [&str; 6] =
    ["zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata", ".DS_Store"];

/// Checks that `path` holds one array, or the levels of one OME image.
pub(super) fn require_replaceable(path: &Path) -> io::Result<()> {
    let Some(stranger) = first_stranger(path)? else { return Ok(()) };
    let name = stranger.strip_prefix(path).unwrap_or(&stranger);
    Err(io::Error::other(format!(
        "it is a folder with more or other than one Zarr volume, and {name:?} would be lost"
    )))
}

/// Returns a file or folder in `folder` that is no part of its volume.
fn first_stranger(folder: &Path) -> io::Result<Option<PathBuf>> {
    let node = read_node(folder)?;
    if node.as_ref().is_some_and(|node| node.array.is_some()) {
        return first_stranger_in_array(folder, node.as_ref());
    }
    let Some(levels) =
        node.as_ref().and_then(Node::pyramid).and_then(|pyramid| pyramid["datasets"].as_array())
    else {
        return Ok(folder.read_dir()?.next().transpose()?.map(|entry| entry.path()));
    };
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        if is_metadata(&entry)? {
            continue;
        }
        if !levels.iter().any(|level| level["path"].as_str() == name.to_str()) {
            return Ok(Some(entry.path()));
        }
        let level = read_node(&entry.path())?;
        if let Some(stranger) = first_stranger_in_array(&entry.path(), level.as_ref())? {
            return Ok(Some(stranger));
        }
    }
    Ok(None)
}

fn read_node(folder: &Path) -> io::Result<Option<Node>> {
    Node::read(Location::Folder(folder.into())).map_err(|problem| io::Error::other(problem.cause()))
}

fn is_metadata(entry: &std::fs::DirEntry) -> io::Result<bool> {
    Ok(METADATA_NAMES.iter().any(|name| entry.file_name() == *name) && !entry.file_type()?.is_dir())
}

fn first_stranger_in_array(root: &Path, node: Option<&Node>) -> io::Result<Option<PathBuf>> {
    let shape = node.and_then(|node| node.array.as_ref()?["shape"].as_array());
    let axis_count = shape.map_or(0, Vec::len);
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            let key = path.strip_prefix(root).ok().and_then(Path::to_str);
            let kind = entry.file_type()?;
            match key.and_then(index_count) {
                _ if is_metadata(&entry)? => {}
                Some(count) if kind.is_dir() && count < axis_count => folders.push(path),
                // A link may stand for a chunk or for a folder of them. Its target is not removed.
                Some(count) if kind.is_symlink() && count <= axis_count => {}
                Some(count) if kind.is_file() && count.max(1) == axis_count.max(1) => {}
                _ => return Ok(Some(path)),
            }
        }
    }
    Ok(None)
}

/// Returns whether the object `name` of a remote store is metadata or a chunk of the volume of
/// `root`. Without a root, it is judged as what a failed run may have left.
pub(super) fn is_part_of_volume(root: Option<&Node>, name: &str) -> bool {
    let is_in_array = |name: &str| METADATA_NAMES.contains(&name) || index_count(name).is_some();
    let (folder, rest) = name.split_once('/').unwrap_or((name, ""));
    let Some(root) = root else {
        return is_in_array(name) || (index_count(folder) == Some(1) && is_in_array(rest));
    };
    if root.array.is_some() {
        return is_in_array(name);
    }
    let mut levels =
        root.pyramid().and_then(|pyramid| pyramid["datasets"].as_array()).into_iter().flatten();
    root.pyramid().is_some()
        && (METADATA_NAMES.contains(&name)
            || (levels.any(|level| level["path"] == folder) && is_in_array(rest)))
}

/// Returns how many indices `key` has, if it is a chunk's key or the start of one: `c/1/2`, `c.1.2`
/// or `1.2`.
fn index_count(key: &str) -> Option<usize> {
    let mut parts = Vec::from_iter(key.split(['/', '.']));
    if parts[0] == "c" {
        parts.remove(0);
    }
    let is_index = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    parts.iter().all(is_index).then_some(parts.len())
}
