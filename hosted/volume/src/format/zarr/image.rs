//! What an OME image says about one of its levels: its axes, its place in space and its channels.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::format::{Axes, Description, seconds_in};
use crate::metadata::{Channel, Geometry};
use crate::{Axis, Unit};

#[derive(Serialize, Deserialize)]
pub(super) struct ImageLevel {
    pub(super) pyramid: Value,
    /// Its entry among the pyramid's datasets.
    pub(super) level: Value,
    pub(super) omero: Value,
    pub(super) is_labels: bool,
}

/// Returns the axis that an entry of OME's `axes`, or a plain name, stands for.
pub(super) fn axis_of(entry: &Value) -> Option<Axis> {
    let named = entry["name"].as_str().or(entry.as_str()).and_then(Axis::named);
    match entry["type"].as_str() {
        Some("time") => Some(Axis::T),
        Some("channel") => Some(Axis::C),
        Some(_) => named.filter(|axis| axis.is_spatial()),
        None => named,
    }
}

/// Returns the `axes` of a pyramid whose arrays have `axis_count`. Before version 0.3 they were
/// implied.
pub(super) fn axes_of(pyramid: &Value, axis_count: usize) -> Value {
    match pyramid.get("axes") {
        Some(axes) => axes.clone(),
        None if axis_count == 5 => json!(["t", "c", "z", "y", "x"]),
        None => Value::Null,
    }
}

impl ImageLevel {
    /// Returns the scale and the translation along a stored `axis`, if it has a scale.
    fn placement(&self, axis: usize) -> Option<(f64, f64)> {
        let steps =
            [&self.level, &self.pyramid].map(|owner| owner["coordinateTransformations"].as_array());
        let (mut scale, mut translation) = (None, 0.0);
        for step in steps.into_iter().flatten().flatten() {
            if let Some(factor) = step["scale"][axis].as_f64() {
                scale = Some(scale.unwrap_or(1.0) * factor);
                translation *= factor;
            }
            translation += step["translation"][axis].as_f64().unwrap_or(0.0);
        }
        Some((scale.filter(|scale| scale.is_normal())?, translation))
    }

    fn unit_name(&self, axis: usize) -> Option<&str> {
        self.pyramid["axes"][axis]["unit"].as_str()
    }

    /// Adds what the image says to the `description` of the array, which keeps these `axes`.
    pub(super) fn describe(&self, axes: &Axes, description: &mut Description) {
        let stored_axis = |name: Axis| {
            Some(axes.kept[description.names.iter().position(|&own| own == Some(name))?])
        };
        description.time_step_seconds = stored_axis(Axis::T)
            .and_then(|axis| Some(self.placement(axis)?.0 * seconds_in(self.unit_name(axis)?)?));
        if let Some((step, origin)) = stored_axis(Axis::T).and_then(|axis| self.placement(axis)) {
            description.time_origin_steps = origin / step;
        }
        let channel_count = description
            .names
            .iter()
            .position(|&own| own == Some(Axis::C))
            .map_or(1, |axis| description.shape[axis]);
        let channels =
            Vec::from_iter(self.omero["channels"].as_array().into_iter().flatten().map(channel));
        if channels.len() as u64 == channel_count {
            description.channels = channels;
        }
        let is_spatial = |index: usize| {
            description.names.get(index).copied().flatten().is_none_or(Axis::is_spatial)
        };
        let spatial = Vec::from_iter(
            (0..axes.kept.len()).map(|index| is_spatial(index).then_some(axes.kept[index])),
        );
        description.geometry = self.geometry(&spatial);
        description.is_labels = self.is_labels;
    }

    /// Reads the voxel size and the origin. `axes` has the stored axis of each spatial axis, and
    /// `None` for the others.
    fn geometry(&self, axes: &[Option<usize>]) -> Geometry {
        let unit_of = |axis: usize| self.unit_name(axis).and_then(Unit::named);
        let unit = axes.iter().flatten().rev().find_map(|&axis| unit_of(axis));
        // The standard wants a scale for every axis, so one that nobody knows is 1 without a unit.
        let is_known = |axis: usize| match unit {
            Some(_) => {
                unit_of(axis).is_some()
                    || self.placement(axis).is_some_and(|(scale, _)| scale != 1.0)
            }
            None => axes
                .iter()
                .flatten()
                .any(|&axis| self.placement(axis).is_some_and(|(scale, _)| scale != 1.0)),
        };
        let mut geometry = Geometry { unit, ..Geometry::default() };
        for &axis in axes {
            let (size, origin) = match axis.and_then(|axis| Some((axis, self.placement(axis)?))) {
                Some((axis, (scale, translation))) if is_known(axis) => {
                    let factor = unit_of(axis).zip(unit).map_or(1.0, |(own, last)| own.over(last));
                    (Some(scale.abs() * factor), translation * factor)
                }
                Some((_, (_, translation))) => (None, translation),
                None => (None, 0.0),
            };
            geometry.spacing.push(size);
            geometry.origin.push(origin);
        }
        geometry
    }
}

fn channel(entry: &Value) -> Channel {
    let text = |name: &str| entry[name].as_str().map(str::to_owned);
    let is_colour = |digits: &String| {
        digits.len() == 6 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let window = entry["window"]["start"].as_f64().zip(entry["window"]["end"].as_f64());
    Channel {
        name: text("label"),
        colour: text("color").filter(is_colour),
        window: window.map(<[f64; 2]>::from),
    }
}
