//! A label image: `IMAGE/labels/NAME`, with the axes and the levels of its image.

use std::array::from_fn;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::field;
use super::image::{axes_of, axis_of};
use super::location::{Location, Part};
use super::node::{MAX_METADATA_BYTES, Node};
use super::plan::{ArrayPlan, group_files};
use crate::format::{Problem, json};
use crate::metadata::{complete, letters};
use crate::region::{Shape, T, Z, one_frame, spatial, tile_counts};
use crate::{Axis, Dtype, Metadata};

/// Returns the image that an output at `path` would be a label image of, by its name.
pub(in crate::format) fn image_of_labels(path: &Path) -> Option<PathBuf> {
    let labels = path.parent().filter(|parent| parent.file_name() == Some("labels".as_ref()))?;
    let image = labels.parent()?;
    let is_zarr = |part: &Path| {
        part.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zarr"))
    };
    image.ancestors().any(is_zarr).then(|| image.to_owned())
}

/// What a label image takes over from its image.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parent {
    pub(super) version: u8,
    pyramid: Value,
    /// The slot of each stored axis.
    slots: Vec<usize>,
    names: Vec<String>,
    /// The shape of each level.
    shapes: Vec<Shape>,
}

impl Parent {
    pub(super) fn read(location: Location) -> Result<Self, Problem> {
        let group = Node::read(location)?.filter(|group| group.pyramid().is_some());
        let group = group.ok_or("a label image needs an OME image around it, and there is none")?;
        let pyramid = group.pyramid().expect("it has one");
        let mut shapes = Vec::new();
        for level in pyramid["datasets"].as_array().into_iter().flatten() {
            let array = group.member(level["path"].as_str().unwrap_or_default())?.array;
            shapes.push(field::<Vec<u64>>(&array.ok_or("its OME level is no array")?, "shape")?);
        }
        let first = shapes.first().ok_or("its OME image has no level")?;
        let axes = axes_of(pyramid, first.len());
        let has_axes = axes
            .as_array()
            .is_some_and(|axes| axes.iter().all(Value::is_object) && (2..=5).contains(&axes.len()));
        if !has_axes
            || shapes.iter().any(|shape| {
                Some(shape.len()) != axes.as_array().map(Vec::len) || shape.contains(&0)
            })
        {
            return Err("its image is not one of OME-Zarr 0.4 or 0.5; convert that first".into());
        }
        let (named, _) =
            complete(&Vec::from_iter((0..first.len()).map(|axis| axis_of(&axes[axis]))));
        let model = Metadata::new(first.clone(), Dtype::U8)
            .and_then(|model| model.with_axes(named))
            .map_err(|cause| cause.to_string())?;
        Ok(Self {
            version: group.version,
            pyramid: pyramid.clone(),
            slots: model.slots(),
            names: (0..first.len())
                .map(|axis| axes[axis]["name"].as_str().unwrap_or_default().into())
                .collect(),
            shapes: shapes.iter().map(|shape| model.expand(shape, 1)).collect(),
        })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    /// Returns the stored axes of labels with this `metadata`: those of the image.
    pub(super) fn slots_for(&self, metadata: &Metadata) -> Result<Vec<usize>, String> {
        let own = metadata.full_shape();
        let image = self.shapes[0];
        let fits = |slot: usize| {
            self.slots.contains(&slot) && (slot >= Z || own[slot] == 1 || own[slot] == image[slot])
        };
        if !metadata.slots().into_iter().all(fits) {
            let own = letters(&metadata.axes);
            let theirs = self.names.concat();
            return Err(format!(
                "the axes {own} of the labels do not suit those of the image, {theirs}"
            ));
        }
        let has_unit = |axis: usize| self.pyramid["axes"][axis]["unit"].is_string();
        let is_measured = (0..).zip(&self.slots).any(|(axis, &slot)| slot >= Z && has_unit(axis));
        if !self.has_shape_of(metadata) && is_measured && metadata.unit().is_none() {
            return Err("the labels have another shape than the image, and no voxel size that \
                would place them in it"
                .into());
        }
        Ok(self.slots.clone())
    }

    /// Returns whether the image has the spatial shape of `metadata`.
    pub(super) fn has_shape_of(&self, metadata: &Metadata) -> bool {
        spatial(&metadata.full_shape()) == spatial(&self.shapes[0])
    }

    /// Returns the names of the image's last `count` axes, if they are the usual letters.
    pub(super) fn last_axes(&self, count: usize) -> Option<Vec<Axis>> {
        let names = self.names.get(self.names.len().checked_sub(count)?..)?;
        names.iter().map(|name| Axis::named(name)).collect()
    }

    /// Returns the shape and the factor of each level of labels that have this `shape`.
    pub(super) fn levels_for(&self, shape: Shape) -> Vec<(Shape, [u64; 3])> {
        let mut levels = vec![(shape, [1; 3])];
        for [finer, coarser] in self.shapes.array_windows() {
            let (own, _) = levels[levels.len() - 1];
            let ratio = |axis: usize| finer[Z + axis] as f64 / coarser[Z + axis] as f64;
            // A short axis tells its factor only roughly: 3 may have been halved to 2, or to 1.
            let is_halved = |axis: usize| {
                finer[Z + axis] > 1 && finer[Z + axis].abs_diff(2 * coarser[Z + axis]) <= 1
            };
            let factor: [u64; 3] =
                from_fn(
                    |axis| if is_halved(axis) { 2 } else { ratio(axis).round().max(1.0) as u64 },
                );
            let mut next = tile_counts(own, one_frame(factor));
            // Some programs leave out the smaller boxes at the far edges.
            for slot in Z..5 {
                if own[slot] == finer[slot] && coarser[slot] == own[slot] / factor[slot - Z] {
                    next[slot] = coarser[slot];
                }
            }
            levels.push((next, factor));
        }
        levels
    }

    /// Returns the image's own description, if the `arrays` of the labels have its shapes. Their
    /// first time point is its `first_time`.
    pub(super) fn pyramid_for(&self, arrays: &[ArrayPlan], first_time: u64) -> Option<Value> {
        if arrays
            .iter()
            .zip(&self.shapes)
            .any(|(array, shape)| spatial(&array.shape) != spatial(shape))
        {
            return None;
        }
        let mut pyramid = json!({
            "axes": self.pyramid["axes"], "datasets": self.pyramid["datasets"], "type": "mode",
        });
        let time_axis = self.slots.iter().position(|&slot| slot == T && self.shapes[0][T] > 1);
        for (index, level) in pyramid["datasets"].as_array_mut()?.iter_mut().enumerate() {
            level.as_object_mut()?.insert("path".into(), json!(index.to_string()));
            if let Some(axis) = time_axis.filter(|_| first_time > 0) {
                shift(level, axis, first_time as f64)?;
            }
        }
        if let Some(steps) =
            self.pyramid.get("coordinateTransformations").filter(|steps| !steps.is_null())
        {
            pyramid["coordinateTransformations"] = steps.clone();
        }
        Some(pyramid)
    }
}

/// Moves a `level` of a pyramid by this many `steps` along a stored `axis`, if it has a scale.
fn shift(level: &mut Value, axis: usize, steps: f64) -> Option<()> {
    let transforms = level.get_mut("coordinateTransformations")?.as_array_mut()?;
    let scale = transforms.first()?["scale"].as_array()?.clone();
    if transforms.len() == 1 {
        transforms.push(json!({"type": "translation", "translation": vec![0.0; scale.len()]}));
    }
    let place = transforms[1].get_mut("translation")?.get_mut(axis)?;
    *place = json!(place.as_f64()? + steps * scale.get(axis)?.as_f64()?);
    Some(())
}

/// Returns the files that make the group at `labels` list the label image `name`. What else it says
/// stays.
pub(super) fn listing_files(
    labels: &Location,
    version: u8,
    name: &str,
) -> Result<Vec<(String, Value)>, Problem> {
    let mut files = group_files(version, json!({"labels": []}));
    let (file_name, content) = &mut files[0];
    let mut bytes = Vec::new();
    if labels.read(file_name, Part::Whole, MAX_METADATA_BYTES / 256, &mut bytes)? {
        let old = json::parse(&String::from_utf8_lossy(&bytes))
            .map_err(|cause| format!("in labels/{file_name}: {cause}"))?;
        let pointer = if version == 2 { "/labels" } else { "/attributes/ome/labels" };
        if old.pointer(pointer).is_some_and(Value::is_array) {
            *content = old;
        }
    }
    let ome = if version == 2 { content } else { &mut content["attributes"]["ome"] };
    let names = ome["labels"].as_array_mut().expect("it is a list");
    if !names.contains(&json!(name)) {
        names.push(json!(name));
    }
    Ok(files)
}
