//! The figures of an object, as a line of the table.

use std::f64::consts::PI;
use std::io::{self, Write};

use gabion_accel::Sample;

use super::Space;
use super::part::{AXIS_PAIRS, Geometry};
use super::unwrap::Object;
use crate::Dtype;
use crate::dtype::with_sample;

/// No line is longer than this, unless its label is a huge float.
pub(super) const MAX_LINE_BYTES: u64 = 640;
/// Jacobi's method is exact to rounding after half as many sweeps.
const SWEEP_COUNT: usize = 12;

/// What the columns of a table depend on.
pub(super) struct Columns {
    pub(super) space: Space,
    pub(super) label_dtype: Dtype,
    /// The area that a share of one of the surface stands for.
    pub(super) surface_unit: f64,
    pub(super) has_intensity: bool,
}

impl Columns {
    pub(super) fn names(&self) -> Vec<String> {
        let axis_count = self.space.axes().len();
        let one = |name: &str| vec![name.to_owned()];
        let many = |name: &str, count| Vec::from_iter((0..count).map(|at| format!("{name}-{at}")));
        let mut groups = vec![
            one("label"),
            one("num_pixels"),
            one("area"),
            many("centroid", axis_count),
            many("bbox", 2 * axis_count),
            one("equivalent_diameter_area"),
            many("inertia_tensor_eigvals", axis_count),
        ];
        let of_shape = [
            "axis_major_length",
            "axis_minor_length",
            "touches_border",
            "surface_area",
            "sphericity",
        ];
        groups.extend(of_shape.map(one));
        if self.has_intensity {
            groups.extend(
                ["intensity_min", "intensity_max", "intensity_mean", "intensity_std"].map(one),
            );
            groups.push(many("centroid_weighted", axis_count));
        }
        groups.concat()
    }

    /// Appends the line of `object`.
    pub(super) fn print(&self, object: &Object, text: &mut Vec<u8>) -> io::Result<()> {
        let (space, geometry) = (&self.space, &object.whole.geometry);
        let count = geometry.size as f64;
        let axis_count = space.axes().len();
        let volume = count * space.voxel_volume();
        with_sample!(self.label_dtype, T => write!(text, "{:.0}", T::from_key(geometry.key)))?;
        write!(text, ",{},{volume:?}", geometry.size)?;
        for axis in space.axes() {
            let centroid = geometry.first_moments[axis] as f64 / count;
            write!(text, ",{:?}", self.position(centroid, axis))?;
        }
        for ends in [geometry.starts, geometry.stops] {
            space.axes().try_for_each(|axis| write!(text, ",{}", ends[axis]))?;
        }
        let (diameter, ball_surface) = ball_of(volume, axis_count);
        write!(text, ",{diameter:?}")?;

        let variances = &principal_variances(geometry, space)[space.first_axis..];
        for axis in 0..axis_count {
            let others = variances.iter().enumerate().filter(|&(other, _)| other != axis);
            write!(text, ",{:?}", others.fold(0.0, |sum, (_, variance)| sum + variance))?;
        }
        // The axes of the solid ellipsoid that has the same variances.
        for variance in [variances[axis_count - 1], variances[0]] {
            write!(text, ",{:?}", 2.0 * ((axis_count + 2) as f64 * variance).sqrt())?;
        }
        let touches = |axis: usize| {
            !space.periodic[axis]
                && (geometry.starts[axis] == 0 || geometry.stops[axis] == space.shape[axis])
        };
        let surface = geometry.surface as f64 * self.surface_unit;
        let touches_border = u8::from(space.axes().any(touches));
        write!(text, ",{touches_border},{surface:?},{:?}", ball_surface / surface)?;

        if self.has_intensity {
            let intensity = &object.whole.intensity;
            let mean = intensity.sum.value() / count;
            let deviation = intensity.deviation(count);
            write!(text, ",{:?},{:?},{mean:?},{deviation:?}", intensity.min, intensity.max)?;
            for axis in space.axes() {
                write!(text, ",{:?}", self.position(object.weighted_centroid(space, axis), axis))?;
            }
        }
        writeln!(text)
    }

    /// Returns a `place` along an `axis` as a length. One that was unwrapped is brought into the
    /// volume.
    fn position(&self, place: f64, axis: usize) -> f64 {
        let len = self.space.shape[axis] as f64;
        let is_beyond = self.space.periodic[axis] && place >= len;
        (if is_beyond { place - len } else { place }) * self.space.sizes[axis]
    }
}

/// Returns the diameter and the surface of the ball of this `volume`.
fn ball_of(volume: f64, axis_count: usize) -> (f64, f64) {
    let diameter = match axis_count {
        1 => volume,
        2 => (4.0 * volume / PI).sqrt(),
        _ => libm::cbrt(6.0 * volume / PI),
    };
    (diameter, 2.0 * axis_count as f64 * volume / diameter)
}

/// Returns the variances of an object along its principal axes, least first. Axes that the space
/// lacks add zeros.
fn principal_variances(geometry: &Geometry, space: &Space) -> [f64; 3] {
    // About a voxel near the middle the moments are small, and floats lose nothing of them.
    let mut central = *geometry;
    central.shift_moments(geometry.first_moments.map(|sum| -sum / i128::from(geometry.size)));
    let mean = |sum: i128| sum as f64 / geometry.size as f64;
    let mut matrix = [[0.0; 3]; 3];
    for ([a, b], sum) in AXIS_PAIRS.into_iter().zip(central.second_moments) {
        let covariance =
            mean(sum) - mean(central.first_moments[a]) * mean(central.first_moments[b]);
        matrix[a][b] = covariance * space.sizes[a] * space.sizes[b];
        matrix[b][a] = matrix[a][b];
    }
    let mut variances = eigenvalues(matrix).map(|variance| variance.max(0.0) + 0.0);
    variances.sort_unstable_by(f64::total_cmp);
    variances
}

/// Returns the eigenvalues of a symmetric matrix, by Jacobi's rotations.
fn eigenvalues(mut matrix: [[f64; 3]; 3]) -> [f64; 3] {
    for [p, q, other] in [[0, 1, 2], [0, 2, 1], [1, 2, 0]].into_iter().cycle().take(3 * SWEEP_COUNT)
    {
        let coupling = matrix[p][q];
        if coupling == 0.0 {
            continue;
        }
        let cotangent = (matrix[q][q] - matrix[p][p]) / (2.0 * coupling);
        let tangent = cotangent.signum() / (cotangent.abs() + (cotangent * cotangent + 1.0).sqrt());
        let cosine = 1.0 / (tangent * tangent + 1.0).sqrt();
        let sine = tangent * cosine;
        matrix[p][p] -= tangent * coupling;
        matrix[q][q] += tangent * coupling;
        let (with_p, with_q) = (matrix[other][p], matrix[other][q]);
        let rotated = [
            (p, q, 0.0),
            (other, p, cosine * with_p - sine * with_q),
            (other, q, sine * with_p + cosine * with_q),
        ];
        for (row, column, value) in rotated {
            matrix[row][column] = value;
            matrix[column][row] = value;
        }
    }
    [0, 1, 2].map(|axis| matrix[axis][axis])
}
