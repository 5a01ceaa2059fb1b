//! Erosion and dilation of a mask by a ball.
//!
//! A dilation marks the voxels that have a voxel of the mask within the radius. An erosion does the
//! same for the background. Either is thus a distance transform that stops at the radius: first
//! along z, and then within each plane.

mod depth;
mod plane;

use std::sync::Arc;

use gabion::Result;

use self::depth::DepthDistance;
use self::plane::PlaneReach;
use super::NotZero;
use crate::chain::{Operation, Walk};
use crate::engine::Stream;
use crate::error::argument;
use crate::region::spatial;
use crate::{Lengths, Metadata, Step};

const MAX_RADIUS: f64 = 16_384.0;
/// A voxel on the surface of an ellipsoid counts as inside, however its sum of squares is rounded.
const TOLERANCE: f64 = 1e-9;
/// The squares up to this are exact in float32, and so are the sums of three.
const MAX_NARROW_SQUARE: f64 = (1 << 22) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Erode,
    Dilate,
    Opening,
    Closing,
}

/// Morphology of a mask with a ball, as `skimage.morphology.isotropic_erosion` and its like. What
/// lies beyond the edges has no effect.
///
/// The radius is in voxels unless it has a unit. One for each spatial axis gives an ellipsoid.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Morphology {
    kind: Kind,
    radius: Lengths,
}

impl Morphology {
    /// Keeps the voxels that have no background within `radius`.
    pub fn erode(radius: Lengths) -> Self {
        Self { kind: Kind::Erode, radius }
    }

    /// Marks the voxels that have a voxel of the mask within `radius`.
    pub fn dilate(radius: Lengths) -> Self {
        Self { kind: Kind::Dilate, radius }
    }

    /// Erodes, and then dilates. That removes what is thinner than the ball.
    pub fn opening(radius: Lengths) -> Self {
        Self { kind: Kind::Opening, radius }
    }

    /// Dilates, and then erodes. That fills the gaps that are narrower than the ball.
    pub fn closing(radius: Lengths) -> Self {
        Self { kind: Kind::Closing, radius }
    }

    fn step_name(&self) -> &'static str {
        match self.kind {
            Kind::Erode => "erode",
            Kind::Dilate => "dilate",
            Kind::Opening => "opening",
            Kind::Closing => "closing",
        }
    }
}

/// The steps along z, y and x whose weighted squares add up to at most a limit.
#[derive(Clone, Copy, Debug)]
struct Ball {
    weights: [f64; 3],
    limit: f64,
    /// The longest step along each axis that stays in the volume.
    reach: [u64; 3],
    /// Whether the ball's sums need float64.
    is_wide: bool,
}

impl Ball {
    fn new(radius: &Lengths, input: &Metadata) -> Result<Self> {
        let radii = input.in_voxels(radius, "radii")?;
        if !radii.iter().all(|radius| (0.0..=MAX_RADIUS).contains(radius)) {
            return Err(argument(format!("a radius is 0 to {MAX_RADIUS} voxels")));
        }
        let longest = radii.into_iter().fold(0.0, f64::max);
        let is_round = radii.iter().all(|&radius| radius == longest || radius < 1.0);
        let slack = if is_round && radius.unit.is_none() { 1.0 } else { 1.0 + TOLERANCE };
        let mut limit = (longest * slack).powi(2);
        let mut weights = radii.map(|radius| (longest / radius.max(f64::EPSILON)).powi(2));
        if is_round {
            // scikit-image compares the root of a whole number with the radius.
            limit = limit.round();
            if limit.sqrt() > longest * slack {
                limit -= 1.0;
            }
            weights = [1.0; 3];
        }
        let shape = spatial(&input.full_shape());
        let reach =
            [0, 1, 2].map(|axis| ((radii[axis] * slack) as u64).min(shape[axis].saturating_sub(1)));
        Ok(Self { weights, limit, reach, is_wide: !is_round || limit > MAX_NARROW_SQUARE })
    }
}

impl Operation for Morphology {
    fn name(&self) -> &str {
        self.step_name()
    }

    fn apply(&self, _: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        input.metadata.require_named_axes()?;
        let name = self.step_name();
        let ball = Ball::new(&self.radius, &input.metadata)?;
        let seeds: &[u8] = match self.kind {
            Kind::Erode => &[0],
            Kind::Dilate => &[1],
            Kind::Opening => &[0, 1],
            Kind::Closing => &[1, 0],
        };
        let mut mask = NotZero::of(input)?;
        for &seed in seeds {
            let distances = mask.then(DepthDistance { name, seed, reach: ball.reach[0] as u16 })?;
            mask = distances.then(PlaneReach { name, seed, ball })?;
        }
        Ok(mask)
    }
}

impl From<Morphology> for Step {
    fn from(morphology: Morphology) -> Self {
        Self(Arc::new(morphology))
    }
}
