//! The objects that can be reached from an HDF5 file, by links that may lead into other files.
//!
//! Opening a file is collective, so all ranks follow the same links in the same order.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use gabion::Rank;
use serde::{Deserialize, Serialize};

use super::file::File;
use super::group::{self, Link, Links};
use super::object::Object;
use crate::format::Problem;
use crate::format::handle::Handle;
use crate::job::Job;

/// The soft and external links that one path may lead through, as in HDF5.
const MAX_LINK_COUNT: usize = 16;
/// The message that says that the newest metadata is in an image of the writer's cache.
const MSG_CACHE_IMAGE: u16 = 0x18;

/// The place of an object.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) file: Arc<File>,
    address: u64,
}

/// Tells objects apart, whichever links lead to them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeId {
    file_index: usize,
    address: u64,
}

impl Node {
    pub(super) fn root_of(file: &Arc<File>) -> Self {
        Self { file: file.clone(), address: file.root }
    }

    pub(super) fn id(&self) -> NodeId {
        NodeId { file_index: self.file.index, address: self.address }
    }

    pub(super) fn object(&self) -> Result<Object, Problem> {
        Object::read(&self.file, self.address).map_err(|problem| self.file.blame(problem))
    }
}

/// Where a path or a link leads.
pub(super) enum Target {
    Node(Node),
    Nothing,
    /// It leads into another file, which is missing or lacks the object.
    Lost(Problem),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

pub(super) struct Tree<'a, 'w> {
    job: &'a Job<'w>,
    /// The open files. The one that the user named is the first.
    files: Vec<Arc<File>>,
    indices: HashMap<FileId, usize>,
    groups: HashMap<NodeId, Rc<Links>>,
}

impl<'a, 'w> Tree<'a, 'w> {
    /// Creates the tree whose root is in the file of `handle`. *Collective.*
    pub(super) fn new(job: &'a Job<'w>, handle: Handle) -> Result<Self, Problem> {
        let id = job.world.broadcast(Rank::HEAD, || Ok(FileId::of(&handle.path)))?;
        let indices = HashMap::from_iter(id.map(|id| (id, 0)));
        let mut tree = Self { job, files: Vec::new(), indices, groups: HashMap::new() };
        tree.add(handle)?;
        Ok(tree)
    }

    fn add(&mut self, handle: Handle) -> Result<Arc<File>, Problem> {
        let file = Arc::new(File::new(handle, self.files.len())?);
        if let Some(address) = file.extension
            && Object::read(&file, address)?.has(MSG_CACHE_IMAGE)
        {
            return Err(Problem::new(
                "it has a metadata cache image",
                "remove that with h5clear -m",
            ));
        }
        self.files.push(file.clone());
        Ok(file)
    }

    pub(super) fn root(&self) -> Node {
        Node::root_of(&self.files[0])
    }

    pub(super) fn links(&mut self, group: &Node) -> Result<Rc<Links>, Problem> {
        if let Some(links) = self.groups.get(&group.id()) {
            return Ok(links.clone());
        }
        let links = group::links(&group.object()?).map_err(|problem| group.file.blame(problem))?;
        let links = Rc::new(links);
        self.groups.insert(group.id(), links.clone());
        Ok(links)
    }

    /// Follows `path` from `group`. *Collective.*
    pub(super) fn find(&mut self, group: &Node, path: &str) -> Result<Target, Problem> {
        let mut links_left = MAX_LINK_COUNT;
        self.find_within(group, path, &mut links_left)
    }

    /// Follows a `link` of `group`. *Collective.*
    pub(super) fn follow(&mut self, group: &Node, link: &Link) -> Result<Target, Problem> {
        let mut links_left = MAX_LINK_COUNT;
        self.follow_within(group, link, &mut links_left)
    }

    fn find_within(
        &mut self,
        group: &Node,
        path: &str,
        links_left: &mut usize,
    ) -> Result<Target, Problem> {
        let mut node =
            if path.starts_with('/') { Node::root_of(&group.file) } else { group.clone() };
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let links = self.links(&node)?;
            let Some(link) = links.get(name) else { return Ok(Target::Nothing) };
            match self.follow_within(&node, link, links_left)? {
                Target::Node(next) => node = next,
                dead_end => return Ok(dead_end),
            }
        }
        Ok(Target::Node(node))
    }

    fn follow_within(
        &mut self,
        group: &Node,
        link: &Link,
        links_left: &mut usize,
    ) -> Result<Target, Problem> {
        match link {
            &Link::Hard { address } => Ok(Target::Node(Node { file: group.file.clone(), address })),
            Link::Foreign => Ok(Target::Nothing),
            _ if *links_left == 0 => Ok(Target::Nothing),
            Link::Soft { path } => {
                *links_left -= 1;
                self.find_within(group, path, links_left)
            }
            Link::External { file: name, path } => {
                *links_left -= 1;
                let Some(file) = self.open(&group.file, name, "HDF5_EXT_PREFIX")? else {
                    return Ok(Target::Lost(missing_file(name)));
                };
                match self.find_within(&Node::root_of(&file), path, links_left)? {
                    Target::Nothing => Ok(Target::Lost(missing_dataset(name, path))),
                    target => Ok(target),
                }
            }
        }
    }

    /// Opens the file that `parent` calls `name`, if it can be found. The environment variable
    /// `prefixes` names more folders to look in. *Collective.*
    pub(super) fn open(
        &mut self,
        parent: &File,
        name: &Path,
        prefixes: &str,
    ) -> Result<Option<Arc<File>>, Problem> {
        let found = self.job.world.broadcast(Rank::HEAD, || {
            let mut paths = places(&parent.handle.path, name, prefixes).into_iter();
            Ok(paths.find_map(|path| Some((FileId::of(&path)?, OsString::from(path)))))
        })?;
        let Some((id, path)) = found else { return Ok(None) };
        if let Some(&index) = self.indices.get(&id) {
            return Ok(Some(self.files[index].clone()));
        }
        let handle = Handle::open(self.job, Path::new(&path))?;
        let file = self.add(handle).map_err(|problem| problem.within(format!("in {path:?}")))?;
        self.indices.insert(id, file.index);
        Ok(Some(file))
    }

    /// Names the files that no writer has closed.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.files.iter().filter(|file| file.is_unfinished).map(|file| {
            let name =
                if file.index == 0 { "it".into() } else { format!("{:?}", file.handle.path) };
            format!(
                "{name} is still open for writing, or its writer died, so values may be missing"
            )
        })
    }

    /// Returns all open files, with `first` at the front.
    pub(super) fn into_handles(self, first: &File) -> Vec<Handle> {
        let mut handles = Vec::from_iter(self.files.iter().map(|file| file.handle.clone()));
        handles.swap(0, first.index);
        handles
    }
}

/// Returns the paths at which HDF5 looks for the file that `parent` calls `name`, in its order.
fn places(parent: &Path, name: &Path, prefixes: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut relative = name;
    if name.is_absolute() {
        paths.push(name.to_owned());
        relative = name.file_name().map_or(name, Path::new);
    }
    let folder = parent.parent().unwrap_or(Path::new(""));
    for prefix in std::env::var_os(prefixes).iter().flat_map(std::env::split_paths) {
        let prefix =
            prefix.strip_prefix("${ORIGIN}").map_or(prefix.clone(), |rest| folder.join(rest));
        paths.push(prefix.join(relative));
    }
    paths.push(folder.join(relative));
    paths.push(relative.to_owned());
    paths.extend(parent.canonicalize().map(|real| real.with_file_name(relative)));
    paths
}

pub(super) fn missing_file(name: &Path) -> Problem {
    Problem::new(format!("it needs the file {name:?}, which is missing"), "put that file beside it")
}

pub(super) fn missing_dataset(file: &Path, path: &str) -> Problem {
    let cause = format!("it needs {path:?} of the file {file:?}, which has no such dataset");
    Problem::new(cause, "check that these files belong together")
}
