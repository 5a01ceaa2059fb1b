//! The metadata of a group or an array.
//!
//! Attributes can be vast, and a tree of JSON values takes a hundred times the room of its text. So
//! only the members that Gabion reads are parsed.

use serde_json::Value;

use super::location::{Location, Part, is_node, join_keys};
use crate::format::json::{self, Member, Members};
use crate::format::{Problem, listing};

pub(super) const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_NODE_COUNT: usize = 10_000;

const OME: Members = &[
    Member("multiscales", None),
    Member("omero", None),
    Member("image-label", Some(&[])),
    Member("labels", None),
    Member("version", None),
];
const ATTRIBUTES: Members = &[
    Member("ome", Some(OME)),
    Member("multiscales", None),
    Member("omero", None),
    Member("image-label", Some(&[])),
    Member("labels", None),
    Member("_ARRAY_DIMENSIONS", None),
    Member("scale_factor", None),
    Member("add_offset", None),
    Member("_Unsigned", None),
    Member("_FillValue", None),
    Member("missing_value", None),
];
/// The members of `zarr.json` and of `.zarray`.
const NODE: Members = &[
    Member("attributes", Some(ATTRIBUTES)),
    Member("zarr_format", None),
    Member("node_type", None),
    Member("shape", None),
    Member("data_type", None),
    Member("dtype", None),
    Member("chunk_grid", None),
    Member("chunks", None),
    Member("chunk_key_encoding", None),
    Member("dimension_separator", None),
    Member("storage_transformers", None),
    Member("fill_value", None),
    Member("codecs", None),
    Member("filters", None),
    Member("compressor", None),
    Member("order", None),
    Member("dimension_names", None),
];

/// Returns the `members` of the file `name` at `location`, or `Null` if there is no such file.
fn read_json(location: &Location, name: &str, members: Members) -> Result<Value, Problem> {
    let read = || {
        if let Location::Folder(folder) = location {
            match folder.join(name).metadata().ok().filter(std::fs::Metadata::is_file) {
                None => return Ok(Value::Null),
                Some(file) if file.len() > MAX_METADATA_BYTES => {
                    return Err(format!("it has over {MAX_METADATA_BYTES} bytes").into());
                }
                Some(_) => {}
            }
        }
        let mut bytes = Vec::new();
        if !location.read(name, Part::Whole, MAX_METADATA_BYTES, &mut bytes)? {
            return Ok(Value::Null);
        }
        Ok(json::parse_members(bytes, members).map_err(|cause| cause.to_string())?)
    };
    read().map_err(|problem: Problem| problem.within(format!("in {name}")))
}

pub(super) struct Node {
    pub(super) location: Location,
    /// The path to this node from the one that was read first.
    pub(super) path: String,
    /// The array's metadata, or `None` for a group.
    pub(super) array: Option<Value>,
    pub(super) attributes: Value,
    pub(super) version: u8,
}

impl Node {
    /// Reads the node at a location. Returns `None` if there is neither a group nor an array.
    pub(super) fn read(location: Location) -> Result<Option<Self>, Problem> {
        if matches!(&location, Location::Folder(folder) if !is_node(folder)) {
            return Ok(None);
        }
        let (array, attributes, version) = match read_json(&location, "zarr.json", NODE)? {
            Value::Null => {
                let array =
                    Some(read_json(&location, ".zarray", NODE)?).filter(|found| !found.is_null());
                if array.is_none() && read_json(&location, ".zgroup", &[])?.is_null() {
                    return Ok(None);
                }
                (array, read_json(&location, ".zattrs", ATTRIBUTES)?, 2)
            }
            mut node => {
                let attributes = node.get_mut("attributes").map(Value::take).unwrap_or_default();
                (Some(node).filter(|node| node["node_type"] != "group"), attributes, 3)
            }
        };
        Ok(Some(Self { location, path: String::new(), array, attributes, version }))
    }

    /// Returns what OME says about it. Version 0.5 has that under a key of its own.
    pub(super) fn ome(&self) -> &Value {
        self.attributes.get("ome").unwrap_or(&self.attributes)
    }

    /// Returns an OME image's description.
    pub(super) fn pyramid(&self) -> Option<&Value> {
        self.ome()["multiscales"].get(0)
    }

    pub(super) fn axis_names(&self) -> Option<&Value> {
        self.array
            .as_ref()?
            .get("dimension_names")
            .filter(|names| !names.is_null())
            .or(self.attributes.get("_ARRAY_DIMENSIONS"))
    }

    /// Returns whether the node holds the coordinates along an axis. xarray names such an array
    /// after its axis.
    fn is_coordinate(&self) -> bool {
        let own_name = self.path.rsplit('/').next();
        self.axis_names() == Some(&serde_json::json!([own_name]))
    }

    fn child(&self, name: &str) -> Result<Option<Self>, Problem> {
        let path = join_keys(&self.path, name);
        Ok(Self::read(self.location.join(name))?.map(|node| Self { path, ..node }))
    }

    /// Returns the paths of the arrays and OME images below a group. Coordinates count only if
    /// there is nothing else.
    pub(super) fn contents(&self) -> Result<Vec<String>, Problem> {
        let mut groups = Vec::<Self>::new();
        let mut arrays = Vec::new();
        let mut coordinates = Vec::new();
        let (mut count, mut group) = (0, None);
        loop {
            let parent: &Self = group.as_ref().unwrap_or(self);
            let unlisted = || {
                Problem::new(
                    "it is a group on a server that does not list it",
                    "name an array with --dataset",
                )
            };
            for name in parent.location.children()?.ok_or_else(unlisted)? {
                let Some(node) = parent.child(&name)? else { continue };
                count += 1;
                if count > MAX_NODE_COUNT {
                    return Err(Problem::new(
                        format!("it has over {MAX_NODE_COUNT} members"),
                        "choose one with --dataset",
                    ));
                }
                let name = node.path[self.path.len()..].trim_start_matches('/').to_owned();
                if node.array.is_none() && node.pyramid().is_none() {
                    groups.push(Self { attributes: Value::Null, ..node });
                } else if node.is_coordinate() {
                    coordinates.push(name);
                } else {
                    arrays.push(name);
                }
            }
            group = groups.pop();
            if group.is_none() {
                return Ok(if arrays.is_empty() { coordinates } else { arrays });
            }
        }
    }

    pub(super) fn member(&self, name: &str) -> Result<Self, Problem> {
        let cause = format!("it has no dataset {name:?}");
        if self.array.is_some() {
            return Err(Problem::new(cause, "it is one array, so leave out --dataset"));
        }
        match self.child(name)? {
            Some(node) => Ok(node),
            None => Err(Problem::new(
                cause,
                self.contents()
                    .map_or("check its name".into(), |names| format!("it has {}", listing(names))),
            )),
        }
    }
}
