//! Makes a mask of the voxels above or below a value.

mod comparison;
mod methods;

use std::str::FromStr;
use std::sync::Arc;

use gabion::Result;

use self::comparison::Bounds;
pub(crate) use self::comparison::{Comparison, IsZero, NotZero};
use crate::chain::{ALL_VOXELS, Operation, Walk};
use crate::engine::Stream;
use crate::error::argument;
use crate::region::C;
use crate::stats::{Scanner, Stats};
use crate::{Figures, Finding, Step, Volume, VolumeError};

/// What a [`Threshold`] compares with. All but a number are computed from the finite voxels, for
/// each time point and channel by itself.
///
/// It is read from text such as `200`, `p99.5` or `otsu`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cutoff {
    /// This number.
    Value(f64),
    /// This percentile, from 0 to 100, by NumPy's default rule. Infinities count.
    Percentile(f64),
    /// As `skimage.filters.threshold_otsu`.
    Otsu,
    /// As `skimage.filters.threshold_li`.
    Li,
    /// As `skimage.filters.threshold_triangle`.
    Triangle,
}

impl From<f64> for Cutoff {
    fn from(value: f64) -> Self {
        Self::Value(value)
    }
}

impl FromStr for Cutoff {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        let text = text.trim().to_ascii_lowercase();
        let cutoff = match (&*text, text.strip_prefix('p')) {
            ("otsu", _) => Ok(Self::Otsu),
            ("li", _) => Ok(Self::Li),
            ("triangle", _) => Ok(Self::Triangle),
            (_, Some(percent)) => percent.parse().map(Self::Percentile),
            (number, None) => number.parse().map(Self::Value),
        };
        let problem = "a threshold is a number, a percentile such as p99, otsu, li or triangle";
        cutoff.map_err(|_| VolumeError::Argument(problem.into()))
    }
}

impl Cutoff {
    fn check(self) -> Result<()> {
        match self {
            Self::Value(value) if value.is_nan() => Err(argument("the threshold must be a number")),
            Self::Percentile(percent) if !(0.0..=100.0).contains(&percent) => {
                Err(argument("a percentile is 0 to 100"))
            }
            _ => Ok(()),
        }
    }

    fn number(self) -> Option<f64> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// Makes a mask of the voxels that lie strictly above one value, below another, or between both.
/// They are compared as float64, and NaN is never in the mask.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Threshold {
    above: Option<Cutoff>,
    below: Option<Cutoff>,
    within: Option<Volume>,
}

impl Threshold {
    /// Creates the step. It needs at least one cutoff.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the lower cutoff.
    pub fn above(self, cutoff: impl Into<Cutoff>) -> Self {
        Self { above: Some(cutoff.into()), ..self }
    }

    /// Sets the upper cutoff.
    pub fn below(self, cutoff: impl Into<Cutoff>) -> Self {
        Self { below: Some(cutoff.into()), ..self }
    }

    /// Computes the cutoffs only from the voxels where `mask` is not zero. All voxels are compared
    /// with them; a [`Mask`](crate::Mask) can follow.
    pub fn within(self, mask: Volume) -> Self {
        Self { within: Some(mask), ..self }
    }

    /// Returns whether a cutoff depends on the voxels.
    fn is_computed(&self) -> bool {
        self.above.iter().chain(&self.below).any(|cutoff| cutoff.number().is_none())
    }

    /// Returns the bounds of each frame of `input`. A dry walk has none.
    fn compute(&self, walk: &mut Walk<'_>, input: &Stream) -> Result<Vec<Bounds>> {
        let mut inputs = vec![input.clone()];
        if let Some(mask) = &self.within {
            inputs.push(NotZero::of(walk.side_input(mask, &input.metadata, "--within")?)?);
        }
        let (job, metadata) = (walk.planner.job, &input.metadata);
        let demand = Scanner::demand(metadata, &Stats::new());
        let bounds = walk.planner.read(
            "histogram",
            &inputs,
            &demand,
            metadata.voxel_count(),
            |inputs, tiling| {
                let bounds_of = |frame| {
                    let scanner = Scanner::new(job, inputs, tiling, Some(frame));
                    let value = |cutoff: Option<Cutoff>| {
                        cutoff.map(|cutoff| methods::value(cutoff, &scanner)).transpose()
                    };
                    Ok(Bounds { above: value(self.above)?, below: value(self.below)? })
                };
                metadata.whole().frames().map(bounds_of).collect()
            },
        )?;
        Ok(bounds.unwrap_or_default())
    }
}

impl Operation for Threshold {
    fn name(&self) -> &str {
        "threshold"
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.within.iter().collect()
    }

    fn input_need(&self, own_need: u64) -> u64 {
        if self.is_computed() { ALL_VOXELS } else { own_need }
    }

    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let cutoffs = Vec::from_iter(self.above.into_iter().chain(self.below));
        if cutoffs.is_empty() {
            return Err(argument("give --above, --below or both"));
        }
        cutoffs.iter().try_for_each(|cutoff| cutoff.check())?;
        let [above, below] = [self.above, self.below].map(|cutoff| cutoff.and_then(Cutoff::number));
        if above.zip(below).is_some_and(|(above, below)| above >= below) {
            return Err(argument("no value is both above the one and below the other"));
        }
        if !self.is_computed() {
            if self.within.is_some() {
                let problem = "--within only says where a threshold such as otsu is computed; \
                    to clear what lies outside a mask, add the step mask --with FILE";
                return Err(argument(problem));
            }
            if !walk.planner.is_dry {
                walk.findings.push(Finding {
                    t: None,
                    c: None,
                    figures: Figures::Threshold { above, below },
                });
            }
            return input.then(Comparison::everywhere(above, below));
        }
        input.metadata.require_named_axes()?;
        // The comparison reads it once more.
        let read_count = Scanner::usual_pass_count(&input.metadata) + 1.0;
        let input = walk.planner.share(input, read_count)?;
        let bounds = self.compute(walk, &input)?;
        for (frame, &Bounds { above, below }) in input.metadata.whole().frames().zip(&bounds) {
            walk.findings.push(Finding::new(
                &input.metadata,
                &frame,
                Figures::Threshold { above, below },
            ));
        }
        let channel_count = input.metadata.full_shape()[C];
        input.then(Comparison { bounds, channel_count })
    }
}

impl From<Threshold> for Step {
    fn from(threshold: Threshold) -> Self {
        Self(Arc::new(threshold))
    }
}
