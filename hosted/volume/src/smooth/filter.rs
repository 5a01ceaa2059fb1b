//! The weights of a Gaussian along each axis.

use gabion::Result;

use super::{Mode, Smooth};
use crate::Dtype;
use crate::array::Array;
use crate::error::argument;

const MAX_RADIUS: f64 = 16_384.0;
/// SciPy leaves an axis alone below this.
const MIN_SIGMA: f64 = 1e-15;

pub(crate) struct Filter {
    /// For z, y and x: an odd number of weights that add up to one.
    pub(super) weights: [Vec<f64>; 3],
    pub(super) modes: [Mode; 3],
    /// What axes of length one leave of a value. It is below one only between zeros.
    pub(super) scale: f64,
    /// The type that it computes in.
    pub(crate) dtype: Dtype,
}

impl Filter {
    /// The axes that `periodic` marks wrap, whatever the mode.
    pub(crate) fn new(options: &Smooth, input: &Array, periodic: &[bool]) -> Result<Self> {
        let (&Smooth { truncate, mode, .. }, axis_count) = (options, input.shape.len());
        let sigmas = match options.sigmas[..] {
            [sigma] => vec![sigma; axis_count],
            _ => options.sigmas.clone(),
        };
        if sigmas.len() != axis_count {
            return Err(argument(format!(
                "there are {} sigmas for a volume of {axis_count} axes",
                sigmas.len()
            )));
        }
        if !sigmas.iter().chain([&truncate]).all(|value| value.is_finite() && *value >= 0.0) {
            return Err(argument("sigma and truncate must be finite and not negative"));
        }
        if sigmas.iter().any(|sigma| sigma * truncate > MAX_RADIUS) {
            return Err(argument(format!(
                "sigma times truncate must be at most {MAX_RADIUS} voxels"
            )));
        }
        let mode_of = |axis| if periodic.get(axis) == Some(&true) { Mode::Wrap } else { mode };
        let modes: Vec<_> = (0..axis_count).map(mode_of).collect();
        let lone_axes =
            (0..axis_count).filter(|&axis| input.shape[axis] == 1 && modes[axis] == Mode::Constant);
        let middle = |weights: Vec<f64>| weights[weights.len() / 2];
        Ok(Self {
            weights: input.frame().arrange(&sigmas).map(|sigma| gaussian(sigma, truncate)),
            scale: lone_axes.map(|axis| middle(gaussian(sigmas[axis], truncate))).product(),
            modes: input.frame().arrange(&modes),
            dtype: if input.dtype == Dtype::F64 { Dtype::F64 } else { Dtype::F32 },
        })
    }

    pub(super) fn radii(&self) -> [u64; 3] {
        self.weights.each_ref().map(|weights| weights.len() as u64 / 2)
    }
}

fn gaussian(sigma: f64, truncate: f64) -> Vec<f64> {
    if sigma <= MIN_SIGMA {
        return vec![1.0];
    }
    let radius = (truncate * sigma + 0.5) as i32;
    let heights = (-radius..=radius).map(|at| (-0.5 / (sigma * sigma) * f64::from(at * at)).exp());
    let total: f64 = heights.clone().sum();
    heights.map(|height| height / total).collect()
}
