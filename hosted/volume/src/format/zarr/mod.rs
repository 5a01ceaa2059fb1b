//! Zarr 2 and 3, and OME-Zarr: which array of a store is the volume, and what its axes mean.
//!
//! `zarrs` is not used, because its Blosc needs a C++ compiler and its thread pool cannot be left
//! out.

mod array;
mod attributes;
mod codecs;
mod delta;
mod metadata;
mod replace;
mod write;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::array::ZarrArray;
use self::attributes::Attributes;
pub(super) use self::replace::require_replaceable;
pub(super) use self::write::{chunk_shape, write};
use super::geometry::unit_named;
use super::problem::{channels, time_series};
use super::{Axes, Description, Geometry, Problem, Voxels, json, listing, only, packing};

const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_NODE_COUNT: usize = 10_000;

pub(super) fn is_node(path: &Path) -> bool {
    ["zarr.json", ".zarray", ".zgroup"].iter().any(|name| path.join(name).is_file())
}

/// `Null` if there is no such file.
fn read_json(folder: &Path, name: &str) -> Result<Value, Problem> {
    let path = folder.join(name);
    let Some(file) = path.metadata().ok().filter(std::fs::Metadata::is_file) else {
        return Ok(Value::Null);
    };
    let read = || {
        if file.len() > MAX_METADATA_BYTES {
            return Err(Problem::from(format!("it has over {MAX_METADATA_BYTES} bytes")));
        }
        let bytes = std::fs::read(&path)?;
        Ok(json::parse(&String::from_utf8_lossy(&bytes)).map_err(|cause| cause.to_string())?)
    };
    read().map_err(|problem| problem.within(format!("in {name}")))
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

    fn axis_names(&self) -> Option<&Value> {
        self.array.as_ref()?.get("dimension_names").or(self.attributes.get("_ARRAY_DIMENSIONS"))
    }

    /// Whether it holds the coordinates along an axis. xarray names such an array after its axis.
    fn is_coordinate(&self) -> bool {
        let own_name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        self.axis_names() == Some(&serde_json::json!([own_name]))
    }

    /// The paths of the arrays and OME images below a group. Coordinates count only if there is
    /// nothing else.
    fn contents(&self) -> Result<Vec<String>, Problem> {
        let mut groups = vec![self.folder.clone()];
        let (mut arrays, mut coordinates) = (Vec::new(), Vec::new());
        let mut count = 0;
        while let Some(group) = groups.pop() {
            let paths = group.read_dir()?.flatten().map(|entry| entry.path());
            for path in paths.filter(|path| is_node(path)) {
                count += 1;
                if count > MAX_NODE_COUNT {
                    let cause = format!("it has over {MAX_NODE_COUNT} members");
                    return Err(Problem::new(cause, "choose one with --dataset"));
                }
                let node = Self::read(path)?;
                let name = node.folder.strip_prefix(&self.folder).unwrap_or(&node.folder);
                let name = name.to_string_lossy().into_owned();
                if node.array.is_none() && node.pyramid().is_none() {
                    groups.push(node.folder);
                } else if node.is_coordinate() {
                    coordinates.push(name);
                } else {
                    arrays.push(name);
                }
            }
        }
        Ok(if arrays.is_empty() { coordinates } else { arrays })
    }

    fn member(&self, name: &str) -> Result<Self, Problem> {
        let folder = self.folder.join(name.trim_matches('/'));
        if self.array.is_some() || !is_node(&folder) {
            let advice = match self.array {
                Some(_) => "it is one array, so leave out --dataset".into(),
                None => format!("it has {}", listing(self.contents()?)),
            };
            return Err(Problem::new(format!("it has no dataset {name:?}"), advice));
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
    let mut stored = metadata::parse(metadata)?;
    let warning = stored.find_separator(&node.folder)?;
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
        None => node.axis_names(),
    };
    require_space(names.unwrap_or_default(), &stored.shape)?;
    let axes = Axes::of(&stored.shape, true)?;
    let geometry =
        image.map(|(pyramid, level)| geometry(pyramid, level, &axes)).unwrap_or_default();
    let (shape, coding) = (axes.pick(&stored.shape), stored.coding.clone());
    let stated_scale =
        packing::stated_scale(&Attributes { metadata, own: &node.attributes }, coding.dtype());
    let chunks = ZarrArray { folder: node.folder.clone(), stored, axes };
    Ok(Description {
        geometry,
        stated_scale,
        warnings: Vec::from_iter(warning),
        ..Description::new(shape, coding, Voxels::Chunked(Box::new(chunks)))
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
