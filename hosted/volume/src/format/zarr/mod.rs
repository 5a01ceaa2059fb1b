//! Zarr 2 and 3, and OME-Zarr: which array of a store is the volume, and what its axes mean.
//!
//! The `zarrs` crate is not used. The manual's page on formats has the measurement behind that.

mod array;
mod attributes;
mod codecs;
mod delta;
mod fields;
mod image;
mod labels;
mod location;
mod metadata;
mod node;
mod plan;
#[cfg(feature = "remote")]
mod remote;
mod replace;
mod upload;
mod write;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::array::ZarrArray;
use self::attributes::Attributes;
use self::image::ImageLevel;
pub(super) use self::labels::image_of_labels;
use self::location::Location;
pub(crate) use self::location::is_address;
pub(super) use self::location::is_node;
use self::metadata::Separator;
use self::node::Node;
pub(super) use self::write::StoreDraft;
use super::{Axes, Description, Problem, Voxels, only, packing};
use crate::error::unreadable;
use crate::job::Job;

/// What rank 0 finds out about the array, and tells the others.
#[derive(Serialize, Deserialize)]
struct Found {
    /// The array's path, from the path that the user gave.
    path: String,
    array: Value,
    attributes: Value,
    axis_names: Value,
    image: Option<ImageLevel>,
    separator: Separator,
}

/// Describes the array `dataset` of the store at `path`, or else its only one. *Collective.*
pub(super) fn describe(
    job: &Job<'_>,
    path: &Path,
    dataset: Option<&str>,
) -> gabion::Result<Description> {
    let refusal = |problem| job.runtime.check().err().unwrap_or_else(|| unreadable(path, problem));
    let root = job.agree(Location::of(job, path).map_err(refusal))?;
    let found: Found = job.at_head(|| find(root.clone(), dataset).map_err(refusal))?;
    job.agree(found.describe(&root).map_err(refusal))
}

fn find(root: Location, dataset: Option<&str>) -> Result<Found, Problem> {
    let absent =
        || Problem::new("there is no Zarr store", "only those can be read from an address");
    let mut node = Node::read(root)?.ok_or_else(absent)?;
    if let Some(name) = dataset {
        node = node.member(name)?;
    }
    if node.array.is_none() && node.pyramid().is_none() {
        node = node.member(&only(node.contents()?)?)?;
    }
    let group = match node.pyramid().filter(|_| node.array.is_none()) {
        Some(pyramid) => {
            let name = pyramid["datasets"][0]["path"]
                .as_str()
                .ok_or("its OME image has no level")?
                .to_owned();
            let level = node.member(&name)?;
            Some((std::mem::replace(&mut node, level), name))
        }
        None => group_above(&node.location)?,
    };
    let image = group.and_then(|(group, name)| {
        let pyramid = group.pyramid()?;
        let is_own = |level: &&Value| {
            level["path"].as_str().is_some_and(|path| Path::new(path) == Path::new(&name))
        };
        let level = pyramid["datasets"].as_array()?.iter().find(is_own)?.clone();
        let is_labels = group.ome().get("image-label").is_some();
        Some(ImageLevel {
            pyramid: pyramid.clone(),
            level,
            omero: group.ome()["omero"].clone(),
            is_labels,
        })
    });
    let axis_names = node.axis_names().cloned().unwrap_or_default();
    let array = node.array.ok_or("its OME level is no array")?;
    let separator = metadata::parse(&array)?.find_separator(&node.location)?;
    Ok(Found { path: node.path, array, attributes: node.attributes, axis_names, image, separator })
}

/// Returns the group that holds the array at `location`, and the array's name in it.
fn group_above(location: &Location) -> Result<Option<(Node, String)>, Problem> {
    let Some((parent, name)) = location.split() else { return Ok(None) };
    // The keys that open an array need not open what lies above it.
    let is_remote = matches!(parent, Location::Remote(..));
    match Node::read(parent) {
        Err(_) if is_remote => Ok(None),
        group => Ok(group?.map(|group| (group, name))),
    }
}

impl Found {
    fn describe(self, root: &Location) -> Result<Description, Problem> {
        let mut stored = metadata::parse(&self.array)?;
        let warning = stored.set_separator(self.separator);
        let axes = Axes::of(&stored.shape, true)?;
        let stored_names = match &self.image {
            Some(image) => image::axes_of(&image.pyramid, stored.shape.len()),
            None => self.axis_names,
        };
        let names =
            Vec::from_iter(axes.kept.iter().map(|&axis| image::axis_of(&stored_names[axis])));
        let shape = axes.pick(&stored.shape);
        let coding = stored.coding.clone();
        let attributes = Attributes { metadata: &self.array, own: &self.attributes };
        let stated_scale = packing::stated_scale(&attributes, coding.dtype());
        let array = ZarrArray::open(root.join(&self.path), stored, axes.clone())?;
        let format = if self.image.is_some() { "ome-zarr" } else { "zarr" };
        let mut description = Description {
            names,
            stated_scale,
            warnings: Vec::from_iter(warning),
            ..Description::new(format, shape, coding, Voxels::Chunked(Arc::new(array)))
        };
        if let Some(image) = &self.image {
            image.describe(&axes, &mut description);
        }
        Ok(Description { kept: Some(axes), ..description })
    }
}
