//! Where a volume's voxels are in space, as far as its file says.

use std::array::from_fn;

use super::Unit;
use crate::format::Original;

/// The size and the place of a volume's voxels. All its lists have one entry for each spatial axis,
/// in the array's order. A file that says nothing leaves them empty, until they are
/// [picked](Self::pick).
#[derive(Clone, Debug, Default)]
pub(crate) struct Geometry {
    /// The size of a voxel, where it is known.
    pub(crate) spacing: Vec<Option<f64>>,
    /// The middle of the first voxel. Where the spacing is not known, it counts voxels.
    pub(crate) origin: Vec<f64>,
    pub(crate) unit: Option<Unit>,
    pub(crate) pose: Option<Pose>,
    /// What only a file of the same format can hold.
    pub(crate) original: Original,
}

/// The place and the orientation of a volume, in a space whose axes point right, forward and up.
#[derive(Clone, Debug)]
pub(crate) struct Pose {
    /// The step from one voxel to the next, along each axis.
    pub(crate) steps: Vec<[f64; 3]>,
    pub(crate) origin: [f64; 3],
}

/// How a new grid lies on an old one along one axis, in old voxels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resampling {
    /// The middle of the first new voxel.
    pub(crate) first: f64,
    pub(crate) step: f64,
}

impl Pose {
    pub(crate) fn resample(&mut self, axes: &[Resampling]) {
        for (step, resampling) in self.steps.iter_mut().zip(axes) {
            self.origin = from_fn(|part| self.origin[part] + resampling.first * step[part]);
            *step = step.map(|part| part * resampling.step);
        }
    }

    /// Returns the direction of space that each axis runs along, unless one is flipped or turned.
    pub(crate) fn upright_directions(&self) -> Option<Vec<usize>> {
        let direction = |step: &[f64; 3]| {
            let is_straight = step.iter().filter(|&&part| part != 0.0).count() == 1;
            step.iter().position(|&part| is_straight && part > 0.0)
        };
        self.steps.iter().map(direction).collect()
    }
}

impl Geometry {
    /// Creates a geometry from the voxel `sizes`. Files mark a size that they do not know as 0 or
    /// NaN.
    pub(crate) fn new(sizes: Vec<f64>, unit: Option<Unit>) -> Self {
        let known = |size: f64| size.is_normal().then_some(size.abs());
        Self { spacing: sizes.into_iter().map(known).collect(), unit, ..Self::default() }
    }

    /// Creates a geometry from sizes that each have a unit of their own. It takes the last unit.
    pub(crate) fn of_lengths(lengths: &[(f64, Option<Unit>)]) -> Self {
        let unit = lengths.iter().rev().find_map(|&(_, unit)| unit);
        let convert = |&(size, own): &(f64, Option<Unit>)| {
            size * own.zip(unit).map_or(1.0, |(own, last)| own.over(last))
        };
        Self::new(lengths.iter().map(convert).collect(), unit)
    }

    /// Keeps these `axes`, and gives all lists their full length.
    pub(crate) fn pick(mut self, axes: &[usize]) -> Self {
        self.spacing = axes.iter().map(|&axis| *self.spacing.get(axis).unwrap_or(&None)).collect();
        self.origin = axes.iter().map(|&axis| *self.origin.get(axis).unwrap_or(&0.0)).collect();
        self.pose = self.pose.and_then(|Pose { steps, origin }| {
            let steps = axes.iter().map(|&axis| steps.get(axis).copied());
            Some(Pose { steps: steps.collect::<Option<_>>()?, origin })
        });
        if let Some(pose) = &self.pose
            && let Some(directions) = pose.upright_directions()
        {
            self.origin = directions.iter().map(|&direction| pose.origin[direction]).collect();
        }
        if self.spacing.iter().all(Option::is_none) {
            self.unit = None;
        }
        self
    }

    /// Moves the geometry to a grid that has been cropped or coarsened.
    pub(crate) fn resample(&mut self, axes: &[Resampling]) {
        if axes.iter().all(|axis| axis.first == 0.0 && axis.step == 1.0) {
            return;
        }
        for (axis, resampling) in axes.iter().enumerate() {
            match &mut self.spacing[axis] {
                Some(size) => {
                    self.origin[axis] += resampling.first * *size;
                    *size *= resampling.step;
                }
                None => {
                    self.origin[axis] = (self.origin[axis] + resampling.first) / resampling.step
                }
            }
        }
        if let Some(pose) = &mut self.pose {
            pose.resample(axes);
        }
        self.original.resample(axes);
    }

    /// Replaces the spacing. The directions of the axes stay, and so does the origin.
    pub(crate) fn set_spacing(&mut self, sizes: &[f64], unit: Option<Unit>) {
        if let Some(unit) = unit {
            *self = self.in_unit(unit);
            self.unit = Some(unit);
        }
        for (axis, &size) in sizes.iter().enumerate() {
            if self.spacing[axis].is_none() {
                self.origin[axis] *= size;
            }
            self.spacing[axis] = Some(size);
        }
        for (step, size) in self.pose.iter_mut().flat_map(|pose| &mut pose.steps).zip(sizes) {
            let length = step.iter().map(|part| part * part).sum::<f64>().sqrt();
            *step = step.map(|part| part / length.max(f64::MIN_POSITIVE) * size);
        }
        self.original = Original::None;
    }

    /// Converts the geometry to `unit`. Sizes without a unit stay as they are.
    pub(crate) fn in_unit(&self, unit: Unit) -> Self {
        let factor = self.unit.map_or(1.0, |own| own.over(unit));
        let mut converted = self.clone();
        for (size, origin) in converted.spacing.iter_mut().zip(&mut converted.origin) {
            if let Some(size) = size {
                *size *= factor;
                *origin *= factor;
            }
        }
        if let Some(Pose { steps, origin }) = &mut converted.pose {
            for length in steps.iter_mut().chain([origin]).flatten() {
                *length *= factor;
            }
        }
        Self { unit: self.unit.map(|_| unit), ..converted }
    }

    /// Returns the pose. Without one, an origin other than zero gives a pose that is neither
    /// flipped nor turned. That has x along the last axis if `is_x_last`, and else along the first.
    pub(crate) fn pose_or_upright(&self, is_x_last: bool) -> Option<Pose> {
        if self.pose.is_some() || self.origin.iter().all(|&origin| origin == 0.0) {
            return self.pose.clone();
        }
        let count = self.spacing.len();
        let mut pose = Pose { steps: vec![[0.0; 3]; count], origin: [0.0; 3] };
        for axis in 0..count {
            let direction = if is_x_last { count - 1 - axis } else { axis };
            pose.steps[axis][direction] = self.spacing[axis].unwrap_or(1.0);
            pose.origin[direction] = self.origin[axis];
        }
        Some(pose)
    }

    /// Returns the size along the axis that is `count` from the last.
    pub(crate) fn size_from_end(&self, count: usize) -> Option<f64> {
        self.spacing.iter().rev().nth(count).copied().flatten()
    }
}
