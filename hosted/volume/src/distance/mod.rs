//! The exact Euclidean distance from each voxel of a mask to the background.
//!
//! Squared distances are found along one axis after the other. Along the first, a box keeps one bit
//! for each voxel, and learns from the others only where each column's nearest background lies
//! before it and after it. If the boxes are whole planes, that is all they exchange, and each plane
//! is finished just before it is written. Along any other axis that is cut, the boxes exchange
//! their values so that each holds whole lines, transform those, and exchange them back.

mod columns;
mod frame;
mod pencils;

use std::str::FromStr;

use gabion::Result;

use self::frame::{Needs, Transform};
use crate::chain::{GlobalStep, Walk};
use crate::engine::{Demand, OutputShape, PassOutput, Producer, Stream, Tiling};
use crate::error::argument;
use crate::job::Job;
use crate::region::spatial;
use crate::steps::NotZero;
use crate::{Dtype, Lengths, Metadata, Step, VolumeError};

/// Squares up to this are exact in float32.
const MAX_NARROW_SQUARE: u128 = 1 << f32::MANTISSA_DIGITS;
/// A size beyond these could make a distance overflow or vanish in float32.
const SIZES: std::ops::RangeInclusive<f64> = 1e-24..=1e24;
/// A box gets about this many messages in a round, from the boxes in line with it.
const MESSAGE_COUNT: u64 = 16;

/// The length of a step along each axis. It is read from text such as `2,0.5,0.5` or `auto`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Spacing {
    /// Each step counts 1.
    #[default]
    Voxels,
    /// The volume's voxel size, in its unit.
    Auto,
    /// One size for all spatial axes, or one for each. Distances are in the same unit.
    Sizes(Vec<f64>),
}

impl FromStr for Spacing {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(|lengths: Lengths| Self::Sizes(lengths.values))
    }
}

impl Spacing {
    /// Returns the sizes along z, y and x of `input`. An axis that it lacks gets that of x.
    fn sizes(&self, input: &Metadata) -> Result<[f64; 3]> {
        let sizes = match self {
            Self::Voxels => vec![1.0],
            Self::Sizes(sizes) => sizes.clone(),
            Self::Auto => {
                Option::from_iter(input.voxel_size().iter().copied()).ok_or_else(|| {
                    argument(
                        "the voxel size is not known along every axis; state it with --voxel-size",
                    )
                })?
            }
        };
        if !sizes.iter().all(|size| SIZES.contains(size)) {
            return Err(argument(format!("a spacing is {:e} to {:e}", SIZES.start(), SIZES.end())));
        }
        Ok(input.spread(&sizes, sizes.last().copied().unwrap_or(1.0), "spacings")?)
    }
}

/// The distance from each voxel to the nearest that is zero, as float32. It equals
/// `scipy.ndimage.distance_transform_edt`, and is infinite if no voxel is zero.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Distance {
    spacing: Spacing,
}

impl Distance {
    /// Creates the step. It measures in voxels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the length of a step along each axis.
    pub fn spacing(self, spacing: Spacing) -> Self {
        Self { spacing }
    }
}

impl GlobalStep for Distance {
    type Pass = DistancePass;

    fn name(&self) -> &str {
        "distance"
    }

    fn pass(&self, _: &mut Walk<'_>, input: Stream) -> Result<DistancePass> {
        input.metadata.require_named_axes()?;
        let sizes = self.spacing.sizes(&input.metadata)?;
        let shape = spatial(&input.metadata.full_shape());
        let diagonal_square: u128 = shape.iter().map(|&len| u128::from(len).pow(2)).sum();
        let is_isotropic = sizes == [sizes[0]; 3];
        let scale = if is_isotropic { sizes[0] } else { 1.0 };
        Ok(DistancePass {
            metadata: Metadata { chunks: None, ..input.metadata.with_new_values(Dtype::F32) },
            mask: [NotZero::of(input)?],
            transform: Transform::new(shape, sizes.map(|size| size / scale), scale),
            is_wide: !is_isotropic || diagonal_square > MAX_NARROW_SQUARE,
        })
    }
}

impl From<Distance> for Step {
    fn from(distance: Distance) -> Self {
        Self::global(distance)
    }
}

pub(crate) struct DistancePass {
    mask: [Stream; 1],
    metadata: Metadata,
    transform: Transform,
    /// Whether the squared distances need float64.
    is_wide: bool,
}

impl Producer for DistancePass {
    fn name(&self) -> Option<&str> {
        Some("distance")
    }

    fn inputs(&self) -> &[Stream] {
        &self.mask
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Counts each voxel twice, because it is read and written.
    fn work_count(&self) -> u64 {
        self.metadata.voxel_count().saturating_mul(2)
    }

    fn demand<'a>(&'a self, output: OutputShape<'a>) -> Demand<'a> {
        let value_bytes = if self.is_wide { size_of::<f64>() } else { size_of::<f32>() };
        let estimate = move |task, batch_depth, writing| {
            Needs::new(&self.transform, task, batch_depth, value_bytes as u64).estimate(writing)
        };
        Demand::of_boxes(self.metadata.full_shape(), output, MESSAGE_COUNT, estimate)
    }

    fn run(
        &mut self,
        job: &Job<'_>,
        inputs: &[Stream],
        tiling: &Tiling,
        output: &mut PassOutput<'_>,
    ) -> Result<()> {
        output.start(job, Dtype::F32)?;
        let run = if self.is_wide { frame::run::<f64> } else { frame::run::<f32> };
        for frame in self.metadata.whole().frames() {
            run(job, &self.transform, &inputs[0], tiling, &frame, output.open())?;
        }
        Ok(())
    }
}
