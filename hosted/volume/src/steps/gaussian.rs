//! The weights of a Gaussian and of its derivatives, as `scipy.ndimage` samples them.

use gabion::Result;

use crate::error::argument;
use crate::{Dtype, Lengths, Metadata, Mode};

const MAX_RADIUS: f64 = 16_384.0;
/// SciPy leaves an axis alone below this.
const MIN_SIGMA: f64 = 1e-15;

/// The options of a filter with a Gaussian.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct GaussianOptions {
    sigmas: Lengths,
    pub(super) truncate: f64,
    pub(super) mode: Mode,
}

impl GaussianOptions {
    pub(super) fn new(sigmas: Lengths) -> Self {
        Self { sigmas, truncate: 4.0, mode: Mode::Reflect }
    }

    /// Returns the Gaussian along z, y and x of `input`.
    pub(super) fn along_axes(&self, input: &Metadata) -> Result<[Gaussian; 3]> {
        input.require_named_axes()?;
        let sigmas = input.in_voxels(&self.sigmas, "sigmas")?;
        if !sigmas.iter().chain([&self.truncate]).all(|value| value.is_finite() && *value >= 0.0) {
            return Err(argument("sigma and truncate must be finite and not negative"));
        }
        if sigmas.iter().any(|sigma| sigma * self.truncate > MAX_RADIUS) {
            return Err(argument(format!(
                "sigma times truncate must be at most {MAX_RADIUS} voxels"
            )));
        }
        Ok(sigmas.map(|sigma| Gaussian { sigma, truncate: self.truncate }))
    }
}

/// Returns the type that a filter with a Gaussian computes in and writes.
pub(super) fn result_dtype(input: &Metadata) -> Dtype {
    if input.dtype == Dtype::F64 { Dtype::F64 } else { Dtype::F32 }
}

/// A Gaussian along one axis, in voxels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gaussian {
    sigma: f64,
    truncate: f64,
}

impl Gaussian {
    /// Returns whether the Gaussian is so narrow that the axis is left alone.
    pub(super) fn is_point(self) -> bool {
        self.sigma <= MIN_SIGMA
    }

    pub(super) fn radius(self) -> i32 {
        if self.is_point() { 0 } else { (self.truncate * self.sigma + 0.5) as i32 }
    }

    /// Returns an odd number of weights that add up to one.
    pub(super) fn weights(self) -> Vec<f64> {
        if self.is_point() {
            return vec![1.0];
        }
        let height = |at: i32| (-0.5 / (self.sigma * self.sigma) * f64::from(at * at)).exp();
        let heights = (-self.radius()..=self.radius()).map(height);
        let total: f64 = heights.clone().sum();
        heights.map(|height| height / total).collect()
    }

    /// Returns the weights of its first or its second derivative.
    pub(super) fn derivative_weights(self, is_second: bool) -> Vec<f64> {
        let variance = self.sigma * self.sigma;
        let derive = |(at, weight): (i32, f64)| {
            let slope = f64::from(at) / variance;
            weight * if is_second { slope * slope - 1.0 / variance } else { slope }
        };
        (-self.radius()..).zip(self.weights()).map(derive).collect()
    }
}
