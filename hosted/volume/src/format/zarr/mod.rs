//! Zarr 2 and 3, and OME-Zarr: which array of a store is the volume, and what its axes mean.
//!
//! `zarrs` is not used, because its Blosc needs a C++ compiler and its thread pool cannot be left out.

mod array;
mod metadata;
mod replace;
mod write;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::array::ZarrArray;
pub(super) use self::replace::require_replaceable;
pub(super) use self::write::{chunk_shape, write};
use super::geometry::unit_named;
use super::{Axes, Description, Geometry, Problem, Voxels, channels, only, time_series};

const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_NODE_COUNT: usize = 10_000;

pub(super) fn is_node(path: &Path) -> bool {
    ["zarr.json", ".zarray", ".zgroup"].iter().any(|name| path.join(name).is_file())
}

/// `Null` if there is no such file.
fn read_json(folder: &Path, name: &str) -> Result<Value, Problem> {
    let path = folder.join(name);
    let read =
        || match path.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len()) {
            None => Ok(Value::Null),
            Some(0..=MAX_METADATA_BYTES) => Ok(serde_json::from_str(
                std::fs::read_to_string(&path)?.trim_start_matches('\u{feff}'),
            )?),
            Some(_) => Err(format!("it has over {MAX_METADATA_BYTES} bytes").into()),
        };
    read().map_err(|cause: Problem| format!("in {name}: {cause}").into())
}

struct Node {
    folder: PathBuf,
    /// `None` for a group.
    array: Option<Value>,
    attributes: Value,
}

impl Node {
    fn read(folder: PathBuf) -> Result<Self, Problem> {
        let (array, attributes) = match read_json(&folder, "zarr.json")? {
            Value::Null => (
                Some(read_json(&folder, ".zarray")?).filter(|found| !found.is_null()),
                read_json(&folder, ".zattrs")?,
            ),
            node => (
                Some(node.clone()).filter(|node| node["node_type"] != "group"),
                node["attributes"].clone(),
            ),
        };
        Ok(Self { folder, array, attributes })
    }

    /// An OME image's description.
    fn pyramid(&self) -> Option<&Value> {
        self.attributes.get("ome").unwrap_or(&self.attributes)["multiscales"].get(0)
    }

    /// The paths of the arrays and OME images below a group.
    fn contents(&self) -> Result<Vec<String>, Problem> {
        let (mut groups, mut found, mut count) = (vec![self.folder.clone()], Vec::new(), 0);
        while let Some(group) = groups.pop() {
            for path in
                group.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| is_node(path))
            {
                count += 1;
                match Self::read(path)? {
                    _ if count > MAX_NODE_COUNT => {
                        return Err(format!(
                            "it has over {MAX_NODE_COUNT} members, so choose with --dataset"
                        )
                        .into());
                    }
                    node if node.array.is_none() && node.pyramid().is_none() => {
                        groups.push(node.folder)
                    }
                    node => found.push(
                        node.folder.strip_prefix(&self.folder)?.to_string_lossy().into_owned(),
                    ),
                }
            }
        }
        Ok(found)
    }

    fn member(&self, name: &str) -> Result<Self, Problem> {
        let folder = self.folder.join(name.trim_matches('/'));
        if self.array.is_some() || !is_node(&folder) {
            return Err(format!("it has no dataset {name:?}").into());
        }
        Self::read(folder)
    }
}

pub(super) fn describe(path: &Path, dataset: Option<&str>) -> Result<Description, Problem> {
    let mut node = Node::read(path.canonicalize()?)?;
    if let Some(name) = dataset {
        node = node.member(name)?;
    }
    if node.array.is_none() && node.pyramid().is_none() {
        node = node.member(&only(node.contents()?)?)?;
    }
    let parent = match node.pyramid().filter(|_| node.array.is_none()) {
        Some(pyramid) => {
            let level = node.member(
                pyramid["datasets"][0]["path"].as_str().ok_or("its OME image has no level")?,
            )?;
            Some(std::mem::replace(&mut node, level))
        }
        None => node
            .folder
            .parent()
            .filter(|parent| is_node(parent))
            .map(|parent| Node::read(parent.into()))
            .transpose()?,
    };
    let metadata = node.array.as_ref().ok_or("its OME level is no array")?;
    let stored = metadata::parse(metadata)?;
    let is_own = |parent: &Node, level: &Value| {
        level["path"].as_str().is_some_and(|name| parent.folder.join(name) == node.folder)
    };
    let image = parent.as_ref().and_then(|parent| {
        let pyramid = parent.pyramid()?;
        Some((pyramid, pyramid["datasets"].as_array()?.iter().find(|level| is_own(parent, level))?))
    });
    let old_axes = serde_json::json!(["t", "c", "z", "y", "x"]);
    let names = match image {
        Some((pyramid, _)) => {
            pyramid.get("axes").or(Some(&old_axes).filter(|_| stored.shape.len() == 5))
        }
        None => metadata.get("dimension_names").or(node.attributes.get("_ARRAY_DIMENSIONS")),
    };
    require_space(names.unwrap_or_default(), &stored.shape)?;
    let axes = Axes::of(&stored.shape, true)?;
    let geometry =
        image.map(|(pyramid, level)| geometry(pyramid, level, &axes)).unwrap_or_default();
    let (shape, dtype) = (axes.pick(&stored.shape), stored.dtype);
    Ok(Description {
        shape,
        dtype,
        geometry,
        voxels: Voxels::Chunked(Box::new(ZarrArray { folder: node.folder.clone(), stored, axes })),
    })
}

fn require_space(axes: &Value, shape: &[u64]) -> Result<(), Problem> {
    for (axis, width) in
        axes.as_array().into_iter().flatten().zip(shape).filter(|(_, width)| **width > 1)
    {
        match axis["type"].as_str().or(axis["name"].as_str()).or(axis.as_str()) {
            Some("t" | "time") => return Err(time_series(width)),
            Some("c" | "channel") => return Err(channels(width)),
            _ => {}
        }
    }
    Ok(())
}

fn geometry(pyramid: &Value, level: &Value, axes: &Axes) -> Geometry {
    let length = |&axis: &usize| {
        let steps = [level, pyramid].map(|owner| owner["coordinateTransformations"].as_array());
        let scales =
            steps.into_iter().flatten().flatten().filter_map(|step| step["scale"][axis].as_f64());
        (
            scales.reduce(|a, b| a * b).unwrap_or(0.0),
            pyramid["axes"][axis]["unit"].as_str().and_then(unit_named),
        )
    };
    Geometry::of_lengths(&Vec::from_iter(axes.kept.iter().map(length)))
}
