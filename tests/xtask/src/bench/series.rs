//! What a benchmark measures: one value for each run, which is printed as its range.

use std::fmt;
use std::ops::{Div, Mul};

use anyhow::Result;

use super::Options;

/// The values of one figure, in the order of the runs.
#[derive(Clone, Debug)]
pub(super) struct Series(Vec<f64>);

/// Calls `run` as often as the options say, and returns a series for each of its figures.
pub(super) fn repeat<const N: usize>(
    options: &Options,
    mut run: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Series; N]> {
    let runs = (0..options.runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| Series(runs.iter().map(|run| run[index]).collect())))
}

/// Returns the one of `peers` whose median time is least, with its name.
pub(super) fn fastest<'a>(
    peers: impl IntoIterator<Item = (&'a str, &'a Series)>,
) -> (&'a str, &'a Series) {
    let has_run = peers.into_iter().filter(|(_, seconds)| !seconds.median().is_nan());
    has_run.min_by(|a, b| a.1.median().total_cmp(&b.1.median())).expect("one peer has run")
}

impl Series {
    pub(super) fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    }

    /// Returns the values of all of `parts` as one series.
    pub(super) fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }
}

/// Divides the values of the same run, so that a slow moment of the machine cancels out.
impl Div for &Series {
    type Output = Series;

    fn div(self, divisors: Self) -> Series {
        Series(self.0.iter().zip(&divisors.0).map(|(value, divisor)| value / divisor).collect())
    }
}

/// Divides the one time of a slow peer by each value.
impl Div<&Series> for f64 {
    type Output = Series;

    fn div(self, divisors: &Series) -> Series {
        Series(divisors.0.iter().map(|divisor| self / divisor).collect())
    }
}

impl Mul<f64> for &Series {
    type Output = Series;

    fn mul(self, factor: f64) -> Series {
        Series(self.0.iter().map(|value| value * factor).collect())
    }
}

/// Rounds `value` to two significant digits, but drops none before the point. A value from 1 to 2
/// gets a third, because a ratio often lies there.
fn rounded(value: f64) -> String {
    let decimal_count = if (1.0..2.0).contains(&value) {
        2
    } else {
        (1.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize
    };
    format!("{value:.decimal_count$}")
}

/// Prints the least and the greatest value, or nothing if the figure was not measured.
impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.median().is_nan() {
            return Ok(());
        }
        let least = rounded(self.0.iter().copied().fold(f64::INFINITY, f64::min));
        let greatest = rounded(self.0.iter().copied().fold(f64::NEG_INFINITY, f64::max));
        if least == greatest {
            write!(formatter, "{least}")
        } else {
            write!(formatter, "{least} to {greatest}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_taken_within_each_run_and_printed_as_its_range() {
        let peer = Series(vec![4.0, 30.0, 6.0]);
        let own = Series(vec![2.0, 20.0, 0.25]);
        assert_eq!((&peer / &own).to_string(), "1.50 to 24");
        assert_eq!(Series(vec![0.0421, 0.0419]).to_string(), "0.042");
    }

    #[test]
    fn a_peer_that_has_not_run_is_not_the_fastest() {
        let [absent, slow, quick] = [f64::NAN, 2.0, 1.0].map(|seconds| Series(vec![seconds]));
        assert_eq!(fastest([("absent", &absent), ("slow", &slow), ("quick", &quick)]).0, "quick");
    }
}
