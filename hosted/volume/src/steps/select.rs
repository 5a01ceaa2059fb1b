//! Takes a part of a volume, as an index does in NumPy.

use std::ops::Range;
use std::sync::Arc;

use gabion::Result;

use super::Downsample;
use crate::chain::{Operation, Walk};
use crate::engine::{Placement, Stream};
use crate::error::argument;
use crate::format::Original;
use crate::metadata::{Naming, Resampling, complete, show_shape};
use crate::region::{C, Region, T, Z, spatial, voxel_count};
use crate::{Axis, Metadata, Step};

/// Planes that lie this far apart are computed one by one. Closer ones share most of their input,
/// so all are computed and some dropped.
const MIN_SKIPPING_STEP: u64 = 8;

/// Takes a range or one place along each axis, at any point of a chain. Local steps before it
/// compute only what it needs. The origin and the voxel size follow.
///
/// ```
/// // As `volume[100, 10:50:2, 0:64]` in NumPy.
/// let plane = gabion_volume::Select::new().index(100).range(10..50, 2).range(0..64, 1);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Select {
    picks: Vec<Pick>,
}

/// What is taken along one axis.
#[derive(Clone, Debug, PartialEq)]
struct Pick {
    range: Range<u64>,
    step: u64,
    keeps_axis: bool,
}

impl Pick {
    fn span(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }
}

impl Select {
    /// Creates the step. It needs an index or a range for each axis, slowest first, and must keep
    /// an axis in space.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes one place along the next axis, and drops the axis.
    pub fn index(mut self, index: u64) -> Self {
        self.picks.push(Pick { range: index..index.saturating_add(1), step: 1, keeps_axis: false });
        self
    }

    /// Takes every `step`th place of a `range` along the next axis. It must not be empty.
    pub fn range(mut self, range: Range<u64>, step: u64) -> Self {
        self.picks.push(Pick { range, step, keeps_axis: true });
        self
    }

    fn check(&self, whole: &Metadata) -> Result<()> {
        let suits =
            |(pick, &len): (&Pick, &u64)| pick.span() > 0 && pick.range.end <= len && pick.step > 0;
        if self.picks.len() != whole.shape.len() || !self.picks.iter().zip(&whole.shape).all(suits)
        {
            let ranges = Vec::from_iter(self.picks.iter().map(|pick| &pick.range));
            let shape = show_shape(&whole.shape);
            return Err(argument(format!("{ranges:?} is no part of {shape} voxels")));
        }
        let mut axes = self.picks.iter().zip(&whole.axes);
        if !axes.any(|(pick, axis)| pick.keeps_axis && axis.is_spatial()) {
            return Err(argument("no axis in space is left"));
        }
        Ok(())
    }

    /// Returns the part of `whole` that it takes.
    pub(crate) fn apply_to(&self, whole: Stream) -> Result<Stream> {
        self.check(&whole.metadata)?;
        let absent = Pick { range: 0..1, step: 1, keeps_axis: false };
        let picks = whole.metadata.expand(&self.picks, absent);
        let mut placement = Placement::at(picks.each_ref().map(|pick| pick.range.start));
        placement.frame_steps = [T, C].map(|slot| picks[slot].step.min(picks[slot].span()));
        let mut steps = [1; 3];
        let mut free_slot = picks.len();
        for slot in (Z..picks.len()).rev() {
            placement.slots[slot] = None;
            if picks[slot].keeps_axis {
                free_slot -= 1;
                placement.slots[slot] = Some(free_slot);
                steps[free_slot - Z] = picks[slot].step.min(picks[slot].span());
            }
        }
        if free_slot == Z && steps[0] >= MIN_SKIPPING_STEP {
            placement.plane_step = std::mem::replace(&mut steps[0], 1);
        }
        let mut metadata = box_of(&whole.metadata, &picks, placement.plane_step);
        self.drop_axes(&mut metadata);
        let part = whole.placed(metadata, placement);
        if steps == [1; 3] { Ok(part) } else { stride(part, steps) }
    }

    fn drop_axes(&self, metadata: &mut Metadata) {
        let named_picks = Vec::from_iter(self.picks.iter().zip(metadata.axes.clone()));
        let in_space = named_picks.iter().filter(|(_, axis)| axis.is_spatial());
        let kept = in_space.enumerate().filter(|(_, (pick, _))| pick.keeps_axis);
        let kept = Vec::from_iter(kept.map(|(index, _)| index));
        if kept.len() < metadata.spatial_count() {
            metadata.geometry = metadata.geometry.clone().pick(&kept);
            metadata.geometry.original = Original::None;
        }
        for (pick, axis) in named_picks {
            if !pick.keeps_axis {
                metadata.drop_axis(axis);
            }
        }
        if metadata.naming == Naming::Guessed && !metadata.is_series() {
            metadata.naming = Naming::Usual;
        }
        // Axes in space that nobody has named are called by their places from the end.
        if metadata.naming != Naming::Stated {
            let frame_name = |axis: &Axis| Some(*axis).filter(|axis| !axis.is_spatial());
            metadata.axes = complete(&Vec::from_iter(metadata.axes.iter().map(frame_name))).0;
        }
    }
}

/// Returns the metadata of the box that `picks` span in space, with the frames that they take, and
/// one plane in every `plane_step`.
fn box_of(whole: &Metadata, picks: &[Pick; 5], plane_step: u64) -> Metadata {
    let region = Region(picks.each_ref().map(|pick| pick.range.clone()));
    let mut shape = region.extent();
    for slot in [T, C] {
        shape[slot] = shape[slot].div_ceil(picks[slot].step);
    }
    shape[Z] = shape[Z].div_ceil(plane_step);
    let mut metadata = Metadata { chunks: None, ..whole.clone() };
    let resampling = |first: u64| Resampling { first: first as f64, step: 1.0 };
    let mut axes = spatial(&region.corner()).map(resampling);
    axes[0].step = plane_step as f64;
    metadata.resample(shape, axes);

    let channels = whole.channels.iter().skip(picks[C].range.start as usize);
    metadata.channels =
        channels.step_by(picks[C].step as usize).take(shape[C] as usize).cloned().collect();
    metadata.first_time += picks[T].range.start;
    if picks[T].step > 1 {
        let step = picks[T].step as f64;
        metadata.time_step_seconds = whole.time_step_seconds.map(|seconds| seconds * step);
        metadata.time_origin_steps = (whole.time_origin_steps + metadata.first_time as f64) / step;
        metadata.first_time = 0;
    }
    metadata
}

/// Takes every so many voxels, which means the same whatever the axes are called.
fn stride(mut stream: Stream, steps: [u64; 3]) -> Result<Stream> {
    let naming = std::mem::replace(&mut stream.metadata.naming, Naming::Stated);
    let mut result = Downsample::stride(stream, steps)?;
    result.metadata.naming = naming;
    Ok(result)
}

impl Operation for Select {
    fn name(&self) -> &str {
        "select"
    }

    fn input_need(&self, _: u64) -> u64 {
        voxel_count(&Vec::from_iter(self.picks.iter().map(Pick::span)))
    }

    fn as_select(&self) -> Option<&Select> {
        Some(self)
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        self.apply_to(input)
    }
}

impl From<Select> for Step {
    fn from(select: Select) -> Self {
        Self(Arc::new(select))
    }
}
